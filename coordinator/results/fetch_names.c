#include "coordinator/results/fetch_names.h"

#include <fnmatch.h>
#include <stdlib.h>

#include "common/text.h"
#include "coordinator/cluster/jobs.h"

/* Only the node knows what an absolute path, or one with "..", comes to be called. */
static bool answers_to(const char *path, const char *asked)
{
    AUTO(pool_free) struct pool pool = {0};
    char *patterns = pool_string(&pool, asked), *names = pool_string(&pool, path);
    bool matches = true;
    for (char *pattern; (pattern = text_split(&patterns, '/'));) {
        if (*asked == '/' || text_equal(pattern, ".."))
            return true;
        if (!*pattern || text_equal(pattern, "."))
            continue;
        const char *name = text_split(&names, '/');
        matches = matches && name &&
                  (text_equal(pattern, name) || fnmatch(pattern, name, FNM_PERIOD) == 0);
    }
    return matches;
}

int fetch_check_listed(const struct strings *asked, const struct file_list *listed,
                       struct dt_err *err)
{
    for (size_t f = 0; f < listed->count; f++) {
        bool is_wanted = asked->count == 0;
        for (size_t i = 0; i < asked->count && !is_wanted; i++)
            is_wanted = answers_to(listed->files[f]->path, asked->items[i]);
        if (!is_wanted)
            return dt_fail(err, DT_EPROTO, NULL, "it offered %.200s, which was not asked for",
                           listed->files[f]->path);
    }
    return 0;
}

/* A restored copy is wanted only if no node has written that file, and then once. */
static void drop_spare_copies(struct fetch *fetch)
{
    for (size_t i = fetch->nodes.count; i-- > 0;) {
        struct haul *haul = &fetch->hauls[i];
        size_t kept = 0;
        for (size_t f = 0; f < haul->listed.count && !haul->node->failed; f++) {
            Dt__File *file = haul->listed.files[f];
            bool is_spare = false;
            for (size_t other = 0; other < fetch->nodes.count && file->inherited && !haul->apart;
                 other++)
                is_spare |= other != i && !fetch->hauls[other].node->failed &&
                            file_list_find(&fetch->hauls[other].listed, file->path);
            if (!is_spare)
                haul->listed.files[kept++] = file;
        }
        haul->listed.count = kept;
    }
}

uint64_t fetch_divide_names(struct fetch *fetch, size_t *files)
{
    uint64_t bytes = 0;
    drop_spare_copies(fetch);
    for (size_t i = 0; i < fetch->nodes.count; i++) {
        struct haul *haul = &fetch->hauls[i];
        for (size_t f = 0; f < haul->listed.count; f++) {
            Dt__File *file = haul->listed.files[f];
            const Dt__File *lower = NULL;
            for (size_t other = 0; other < i && !haul->apart && !lower; other++)
                lower = file_list_find(&fetch->hauls[other].listed, file->path);
            if (lower && lower->kind == file->kind && file->kind != DT__FILE_KIND__FILE_REGULAR &&
                text_equal(lower->target, file->target))
                continue;
            file_list_add(fetch->pool, lower ? &haul->repeats : &haul->firsts, file);
            *files += file->kind != DT__FILE_KIND__FILE_FOLDER;
            bytes += file->size;
        }
    }
    return bytes;
}

size_t haul_count(const struct haul *haul)
{
    return haul->firsts.count + haul->repeats.count;
}

const Dt__File *haul_file(const struct haul *haul, size_t index, struct pool *pool,
                          const char **path)
{
    bool is_repeat = index >= haul->firsts.count;
    const Dt__File *file =
        is_repeat ? haul->repeats.files[index - haul->firsts.count] : haul->firsts.files[index];
    *path = path_join(pool, is_repeat || haul->apart ? haul->own_folder : "", file->path);
    return file;
}

bool fetch_brings_file(const struct fetch *fetch, const char *path)
{
    for (const struct haul *haul = fetch->hauls; haul < fetch->hauls + fetch->nodes.count; haul++) {
        const Dt__File *file = haul->apart ? NULL : file_list_find(&haul->firsts, path);
        if (file && file->kind != DT__FILE_KIND__FILE_LINK)
            return true;
    }
    return false;
}

bool fetch_goes_apart(const struct fetch *fetch, size_t position, bool several_nodes)
{
    const Dt__JobStatus *job = fetch->nodes.items[position]->status->job;
    if (!job || job->n_member_ids == 1)
        return job ? job->cluster_size > 1 : several_nodes;
    for (size_t i = 0; i <= position; i++)
        if (i >= job->n_member_ids || fetch->nodes.items[i]->failed ||
            !text_equal(node_id(fetch->nodes.items[i]), job->member_ids[i]))
            return true;
    return false;
}

static int compare_indexes(const void *left, const void *right)
{
    unsigned one = *(const unsigned *)left, other = *(const unsigned *)right;
    return (one > other) - (one < other);
}

void fetch_name_folders_by_rank(struct fetch *fetch)
{
    unsigned *indexes = POOL_NEW(fetch->pool, unsigned, fetch->nodes.count + 1);
    size_t count = 0;
    for (; count < fetch->nodes.count && !fetch->hauls[count].apart; count++)
        indexes[count] = fetch->hauls[count].node->machine.index;
    qsort(indexes, count, sizeof *indexes, compare_indexes);
    for (size_t i = 0; i < count; i++)
        fetch->hauls[i].own_folder = pool_printf(fetch->pool, "node-%u", indexes[i]);
}

static size_t position_in_job(const struct node *node)
{
    const Dt__JobStatus *job = node->status->job;
    size_t at = 0;
    while (at < job->n_member_ids && !text_equal(job->member_ids[at], node_id(node)))
        at++;
    return at;
}

/* Names go to the job's latest members, in the order of their ranks. */
static bool has_precedence(const struct node *left, const struct node *right)
{
    const Dt__JobStatus *one = left->status->job, *other = right->status->job;
    if (!one || !other || one->standby != other->standby)
        return one && other && other->standby;
    int order = epoch_compare(one->epoch, other->epoch);
    return order ? order > 0 : position_in_job(left) < position_in_job(right);
}

void fetch_sort_by_precedence(struct nodes nodes)
{
    for (size_t i = 1; i < nodes.count; i++) {
        struct node *node = nodes.items[i];
        size_t at = i;
        for (; at > 0 && has_precedence(node, nodes.items[at - 1]); at--)
            nodes.items[at] = nodes.items[at - 1];
        nodes.items[at] = node;
    }
}
