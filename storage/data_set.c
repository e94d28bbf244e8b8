#include "storage/data_set.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "common/io.h"
#include "common/text.h"
#include "lib/files/file_receive.h"

enum {
    MOST_WARNINGS = 5,
    LINK_DEPTH_LIMIT = 8
};

Dt__DataSet *data_set_parse(struct pool *pool, const char *text, struct dt_err *err)
{
    Dt__DataSet *set = NEW_MESSAGE(pool, data_set);
    char *from = set->source = text_trim(pool_string(pool, text));
    bool is_address = store_is_address(from), is_web = text_after(from, "http");
    if (is_address)
        from = strstr(from, "://") + 3;
    if (is_address && is_web) /* past any port */
        from += strcspn(from, "/");
    char *colon = strrchr(from, ':');
    if (colon && (is_address || !file_exists(set->source))) {
        *colon = '\0';
        set->destination = colon + 1;
    }
    AUTO(store_close) struct store *store = is_address ? store_open(set->source, err) : NULL;
    if (!*set->source)
        dt_err_set(err, DT_EUSAGE, NULL, "--data takes SOURCE[:DESTINATION]");
    return *set->source && (store || !is_address) ? set : NULL;
}

static int choose(void *context, const char *path, const struct stat *info, struct dt_err *err)
{
    (void)context, (void)err;
    if (text_after(path_base(path), PARTIAL_FILE_PREFIX) || text_equal(path_base(path), ".git"))
        return WALK_SKIP;
    return S_ISDIR(info->st_mode) ? WALK_ENTER : WALK_TAKE;
}

static void add_file(struct pool *pool, Dt__DataSet *set, const char *origin, const char *path,
                     const struct stat *info)
{
    Dt__File file;
    file_describe(&file, info);
    Dt__Object *object = NEW_MESSAGE(pool, object);
    object->key = object->path = (char *)path;
    object->origin = (char *)origin;
    object->size = file.size;
    object->stamp = file.stamp;
    object->modified_s = info->st_mtime;
    object->is_executable = (info->st_mode & S_IXUSR) != 0;
    POOL_APPEND(pool, set->objects, set->n_objects, object);
}

/* Links are followed, since caches such as Hugging Face's are made of them. */
static int add_folder(struct pool *pool, Dt__DataSet *set, const char *root, const char *start,
                      int depth, struct dt_err *err)
{
    AUTO(io_close) int fd = open(root, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct file_list files = {0};
    if (depth > LINK_DEPTH_LIMIT || set->n_objects > FILE_COUNT_LIMIT)
        return dt_fail(err, DT_ELIMIT, NULL, "%.200s: links go round, or there are over %d files",
                       start, FILE_COUNT_LIMIT);
    if (file_list_walk(pool, &(struct walk){fd, choose, NULL}, start, &files, err) < 0)
        return -1;
    for (size_t i = 0; i < files.count; i++) {
        const char *path = files.files[i]->path, *origin = path_join(pool, root, path);
        struct stat info;
        if (stat(origin, &info) < 0)
            return dt_fail_errno(err, "cannot read %s", path);
        if (S_ISREG(info.st_mode))
            add_file(pool, set, origin, path, &info);
        else if (S_ISDIR(info.st_mode) && add_folder(pool, set, root, path, depth + 1, err) < 0)
            return -1;
    }
    return 0;
}

static int list_here(struct pool *pool, Dt__DataSet *set, struct dt_err *err)
{
    const char *root = path_real(pool, set->source);
    struct stat info;
    if (!root || stat(root, &info) < 0)
        return dt_fail_errno(err, "cannot open it");
    if (S_ISREG(info.st_mode))
        add_file(pool, set, root, path_base(set->source), &info);
    return S_ISDIR(info.st_mode) ? add_folder(pool, set, root, "", 0, err) : 1;
}

static int compare_paths(const void *left, const void *right)
{
    return strcmp((*(Dt__Object *const *)left)->path, (*(Dt__Object *const *)right)->path);
}

Dt__Object *data_set_find(const Dt__DataSet *sorted, const char *path)
{
    Dt__Object wanted = {.path = (char *)path}, *key = &wanted;
    Dt__Object **found = sorted->n_objects ? bsearch(&key, sorted->objects, sorted->n_objects,
                                                     sizeof(Dt__Object *), compare_paths)
                                           : NULL;
    return found ? *found : NULL;
}

static char *without_empty_parts(struct pool *pool, char *path)
{
    return file_path_is_safe(path) ? path : path_tidy(pool, path);
}

static bool is_also_a_folder(const Dt__DataSet *set, size_t index)
{
    const char *path = set->objects[index]->path, *rest;
    for (size_t i = index + 1;
         i < set->n_objects && (rest = text_after(set->objects[i]->path, path)); i++)
        if ((unsigned char)*rest >= '/')
            return *rest == '/';
    return false;
}

static void leave_out_unusable(struct pool *pool, Dt__DataSet *set, struct strings *warnings)
{
    for (size_t i = 0; i < set->n_objects; i++)
        set->objects[i]->path = without_empty_parts(pool, set->objects[i]->path);
    if (set->n_objects)
        qsort(set->objects, set->n_objects, sizeof(Dt__Object *), compare_paths);
    size_t kept = 0, unusable = 0;
    for (size_t i = 0; i < set->n_objects; i++) {
        Dt__Object *object = set->objects[i];
        bool clashes = is_also_a_folder(set, i) ||
                       (kept && text_equal(set->objects[kept - 1]->path, object->path));
        bool marks_a_folder =
            !object->size && (text_ends_with(object->key, "/") || is_also_a_folder(set, i));
        if (marks_a_folder)
            continue;
        if (!clashes && file_path_is_safe(object->path))
            set->objects[kept++] = object;
        else if (++unusable <= MOST_WARNINGS)
            strings_add(pool, warnings,
                        pool_printf(pool, "'%.200s' is left out: %s", object->key,
                                    clashes ? "another object or a folder has its name"
                                            : "its name leads outside the folder, or is too long"));
    }
    if (unusable > MOST_WARNINGS)
        strings_add(pool, warnings,
                    pool_printf(pool, "and so are %zu more", unusable - MOST_WARNINGS));
    set->n_objects = kept;
}

/* As `cp -r` would name it. */
static char *last_name(struct pool *pool, const struct store *store, const char *source)
{
    const char *whole = store ? strstr(store->address, "://") + 3 : source;
    char *name = (char *)path_base(without_empty_parts(pool, pool_string(pool, whole)));
    return file_path_is_safe(name) ? name : "data";
}

int data_set_list(struct pool *pool, struct store *store, Dt__DataSet *set,
                  struct strings *warnings, struct dt_err *err)
{
    const char *shown = url_redact(pool, set->source);
    int is_one = store ? store_list(store, pool, set, err) : list_here(pool, set, err);
    if (is_one < 0)
        return dt_wrap(err, "%s", shown);
    leave_out_unusable(pool, set, warnings);
    if (!*set->destination)
        set->destination = is_one ? "." : last_name(pool, store, set->source);
    return set->n_objects ? 0 : dt_fail(err, DT_ENOTFOUND, NULL, "there are no files in %s", shown);
}

uint64_t data_set_bytes(const Dt__DataSet *set)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < set->n_objects; i++)
        bytes += set->objects[i]->size;
    return bytes;
}
