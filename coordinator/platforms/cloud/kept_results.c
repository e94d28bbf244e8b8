#include "coordinator/platforms/cloud/kept_results.h"

#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "common/text.h"
#include "common/units.h"
#include "lib/files/file_receive.h"
#include "lib/job/results_store.h"

#define NO_NODE (-1) /* the script has put it there itself */

struct entry {
    Dt__Object *object;
    int64_t node;
    const char *path; /* as that node had it */
};

struct tally {
    bool is_marked;
    int64_t marked_files, marked_bytes;
    uint64_t files, bytes;
};

bool kept_results_are_declined(const char *given)
{
    return given && text_equal(given, NO_RESULTS_STORE);
}

int kept_results_place(struct platform *platform, const char *given, struct submission *submission,
                       struct dt_err *err)
{
    const char *store = platform->ops->results->choose(platform, given, submission->is_dry, err);
    if (!store)
        return dt_wrap(err, "%s",
                       given ? "the results' bucket" : "making a bucket for the results");
    submission->results = path_join(platform->pool, store, submission->id);
    return 0;
}

int kept_results_probe(struct platform *platform, const struct submission *submission,
                       struct dt_err *err)
{
    Dt__DataSet nothing = DT__DATA_SET__INIT;
    if (submission->is_dry ||
        platform->ops->results->list(platform, submission->results, &nothing, err) == 0)
        return 0;
    return dt_wrap(err, "cannot read %s", path_parent(platform->pool, submission->results));
}

/* The node that the name starts with, and what follows its number. */
static int64_t read_node(struct pool *pool, const char *name, int64_t nodes, const char **rest)
{
    const char *number = text_after(name, RESULTS_NODE_FOLDER);
    size_t length = number ? strspn(number, "0123456789") : 0;
    int64_t node;
    if (!length || !parse_count(pool_copy(pool, number, length), &node) || node >= nodes)
        return NO_NODE;
    *rest = number + length;
    return node;
}

static void read_mark(struct pool *pool, const char *name, int64_t nodes, struct tally *tallies)
{
    const char *rest = "";
    int64_t node = read_node(pool, name, nodes, &rest);
    if (node == NO_NODE || !text_after(rest, RESULTS_WHOLE_MARK))
        return;
    char *bytes = pool_string(pool, text_after(rest, RESULTS_WHOLE_MARK));
    const char *files = text_split(&bytes, '.');
    tallies[node].is_marked = bytes && parse_count(files, &tallies[node].marked_files) &&
                              parse_count(bytes, &tallies[node].marked_bytes);
}

static int compare_entries(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    int order = strcmp(a->path, b->path);
    return order ? order : (a->node > b->node) - (a->node < b->node);
}

static int compare_objects(const void *left, const void *right)
{
    return strcmp((*(Dt__Object *const *)left)->path, (*(Dt__Object *const *)right)->path);
}

static bool is_same_file(const Dt__Object *a, const Dt__Object *b)
{
    return a->size == b->size && a->hash.len && a->hash.len == b->hash.len &&
           memcmp(a->hash.data, b->hash.data, a->hash.len) == 0;
}

/* As on machines: where two nodes have different files of one name, the later stays in node-N/. */
static void merge(struct pool *pool, struct entry *entries, size_t count, const char *wanted,
                  Dt__DataSet *set)
{
    if (count)
        qsort(entries, count, sizeof *entries, compare_entries);
    for (size_t i = 0, first = 0; i < count; i++) {
        Dt__Object *object = entries[i].object;
        if (!text_equal(entries[first].path, entries[i].path))
            first = i;
        if (i == first)
            object->path = (char *)entries[i].path;
        bool is_wanted = file_path_is_within(wanted, entries[i].path) ||
                         file_path_is_within(wanted, object->path);
        if (is_wanted && (i == first || !is_same_file(entries[first].object, object)))
            POOL_APPEND(pool, set->objects, set->n_objects, object);
    }
    if (set->n_objects)
        qsort(set->objects, set->n_objects, sizeof(Dt__Object *), compare_objects);
}

int kept_results_list(struct platform *platform, const struct platform_job *job, const char *path,
                      struct kept_results *out, struct dt_err *err)
{
    struct pool *pool = platform->pool;
    Dt__DataSet all = DT__DATA_SET__INIT;
    if (platform->ops->results->list(platform, job->results, &all, err) < 0)
        return dt_wrap(err, "cannot read %s", job->results);
    struct entry *entries = POOL_NEW(pool, struct entry, all.n_objects + 1);
    struct tally *tallies = POOL_NEW(pool, struct tally, (size_t)job->nodes + 1);
    size_t count = 0;
    for (size_t i = 0; i < all.n_objects; i++) {
        Dt__Object *object = all.objects[i];
        const char *mark = path_below(RESULTS_MARKS_FOLDER, object->path), *rest = "";
        if (mark)
            read_mark(pool, mark, job->nodes, tallies);
        if (mark || text_after(path_base(object->path), PARTIAL_FILE_PREFIX))
            continue;
        int64_t node = read_node(pool, object->path, job->nodes, &rest);
        if (*rest != '/') {
            entries[count++] = (struct entry){object, NO_NODE, object->path};
            continue;
        }
        entries[count++] = (struct entry){object, node, rest + 1};
        tallies[node].files++;
        tallies[node].bytes += object->size;
    }
    *out = (struct kept_results){.files = DT__DATA_SET__INIT};
    out->files.source = (char *)job->results;
    merge(pool, entries, count, path_tidy(pool, path ? path : ""), &out->files);
    for (int64_t node = 0; node < job->nodes; node++) {
        const struct tally *tally = &tallies[node];
        if (!tally->is_marked || tally->files < (uint64_t)tally->marked_files ||
            tally->bytes < (uint64_t)tally->marked_bytes)
            strings_add(pool, &out->unfinished, pool_printf(pool, "%lld", (long long)node));
    }
    return 0;
}
