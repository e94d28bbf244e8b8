/* What a node's cache adds to its results, and takes from them. This needs no running job. */
#include "agent/checkpoint/internal.h"

#include <stdlib.h>

#include "agent/workspace/results.h"
#include "common/text.h"

#define JOINED_FOLDER "joined"

struct additions {
    const struct kept_request *request;
    struct pool *pool;
    struct file_list listed, added;
};

/* A file in parts has no one place in the cache until it is given one. */
static int add(struct additions *additions, const Dt__File *kept, const char *name,
               struct dt_err *err)
{
    struct pool *pool = additions->pool;
    const char *cache = additions->request->cache;
    if (kept->kind == DT__FILE_KIND__FILE_FOLDER || file_list_find(&additions->listed, name))
        return 0;
    Dt__File *file = pool_copy(pool, kept, sizeof *kept);
    file->path = (char *)name;
    file_list_add(pool, &additions->added, file);
    if (file->kind == DT__FILE_KIND__FILE_LINK)
        return 0;
    file->target = "";
    file->origin = checkpoint_cache_content_path(pool, cache, file);
    if (!file->n_parts)
        return 0;
    file->origin = pool_printf(pool, "%s/" JOINED_FOLDER "/%s", cache, path_base(file->origin));
    return file_exists(file->origin) ? 0
                                     : checkpoint_cache_extract(cache, kept, file->origin,
                                                                (struct transfer_meter){0}, err);
}

static bool is_in_place(const struct additions *additions, const Dt__File *file)
{
    AUTO(pool_free) struct pool pool = {0};
    struct stat info;
    const char *path = scope_locate(additions->request->scope, &pool, file->path);
    return file->kind != DT__FILE_KIND__FILE_REGULAR ||
           (stat(path, &info) == 0 && file_matches(file, &info));
}

/* All of a --checkpoint-dir, or else the newest save, unless the workspace has just that. */
static int add_committed(struct additions *additions, const Dt__Manifest *manifest,
                         struct dt_err *err)
{
    struct pool *pool = additions->pool;
    struct strings named = {(char **)&manifest->folder, *manifest->folder ? 1 : 0};
    struct file_list all = manifest_files(manifest), save = manifest_save(pool, manifest);
    for (size_t i = 0; i < all.count && named.count; i++)
        if (!all.files[i]->use && path_below(manifest->folder, all.files[i]->path))
            file_list_add(pool, &save, all.files[i]);
    file_list_sort(&save);
    bool is_as_committed = additions->request->record->left == DT__FOUND__FOUND_CLEAN;
    for (size_t i = 0; i < save.count && is_as_committed; i++)
        is_as_committed = is_in_place(additions, save.files[i]);
    for (size_t i = 0; i < save.count && !is_as_committed; i++) {
        const char *name = path_beside(pool, named, save.files[i]->path, COMMITTED_SUFFIX);
        if (!save.files[i]->aside && add(additions, save.files[i], name, err) < 0)
            return -1;
    }
    return 0;
}

/* Whether a member has it under the script's name, and so lists it itself. */
static bool is_on_a_member(const Dt__File *file, const Dt__Manifest *manifest,
                           const Dt__StoredCheckpointCache *record)
{
    bool is_of_last_attempt = manifest->made_in == record->attempt && record->restored &&
                              file->born > record->restored->number;
    return file->writer < record->members &&
           (file->aside == DT__ASIDE__ASIDE_OWN_COPY || is_of_last_attempt);
}

static const Dt__Manifest *in_own_layout(struct pool *pool, const Dt__Manifest *manifest,
                                         const Dt__StoredCheckpointCache *record)
{
    char *folder = text_equal(record->folder, ".") ? "" : record->folder;
    return manifest_in_layout(pool, manifest,
                              &(struct file_layout){true, folder, {&folder, *folder ? 1 : 0}});
}

int kept_list(const struct kept_request *request, struct pool *pool, struct file_list *list,
              struct dt_err *err)
{
    struct whole_saves whole;
    if (request->record->position)
        return 0;
    if (checkpoint_cache_find_whole(pool, request->cache, &whole, err) < 0)
        return -1;
    const Dt__Manifest *manifest = in_own_layout(pool, whole.newest, request->record);
    struct additions additions = {request, pool, *list, {0}};
    struct file_list all = manifest_files(manifest);
    struct file_list save =
        request->is_narrowed ? manifest_save(pool, manifest) : (struct file_list){0};
    for (size_t i = 0; i < save.count; i++)
        if (add(&additions, save.files[i], save.files[i]->path, err) < 0)
            return -1;
    for (size_t i = 0; i < all.count; i++) {
        const Dt__File *file = all.files[i];
        bool is_wanted = file->aside && (!request->is_narrowed || file->writer == UINT32_MAX);
        if (is_wanted && !is_on_a_member(file, manifest, request->record) &&
            add(&additions, file, file->path, err) < 0)
            return -1;
    }
    if (manifest && !request->has_succeeded && add_committed(&additions, manifest, err) < 0)
        return -1;
    for (size_t i = 0; i < additions.added.count; i++)
        file_list_add(pool, list, additions.added.files[i]);
    file_list_sort(list);
    return 0;
}

static int compare_stamps(const void *left, const void *right)
{
    uint64_t a = (*(Dt__File *const *)left)->stamp, b = (*(Dt__File *const *)right)->stamp;
    return (a > b) - (a < b);
}

/* Marks the files that were only restored here, and drops those that a later version has replaced.
 * They are told by their stamps, as results need not have the names that they have in a version. */
static int sift(const char *cache, const Dt__StoredCheckpointCache *record,
                const struct file_layout *layout, struct pool *pool, struct file_list *list,
                struct dt_err *err)
{
    struct manifests versions;
    if (!record->restored || !record->restored->n_files)
        return 0;
    if (checkpoint_cache_manifests(pool, cache, &versions, err) < 0)
        return -1;
    const Dt__Manifest *newest = versions.count ? versions.items[0] : NULL,
                       *placed = record->restored;
    if (layout)
        newest = manifest_in_layout(pool, newest, layout);
    else if (record->format > 1)
        newest = in_own_layout(pool, newest, record);
    struct file_list current = places_share(pool, newest, record->position);
    Dt__File **by_stamp = pool_copy(pool, placed->files, placed->n_files * sizeof(Dt__File *));
    qsort(by_stamp, placed->n_files, sizeof(Dt__File *), compare_stamps);
    /* After going back to an older save, what is here is what the job has run on. */
    bool is_later = newest && version_compare(newest->start, placed->version) == 0;
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++) {
        Dt__File *file = list->files[i];
        Dt__File **restored =
            bsearch(&file, by_stamp, placed->n_files, sizeof(Dt__File *), compare_stamps);
        const Dt__File *now = restored ? file_list_find(&current, (*restored)->path) : NULL;
        /* What its rank wrote on a lost machine is as good as its own. */
        file->inherited =
            restored && !(now && now->writer == record->position && record->format > 1);
        bool is_outdated =
            restored && (is_later || record->format == 1) && !manifest_same_file(*restored, now);
        if (!is_outdated)
            list->files[kept++] = file;
    }
    list->count = kept;
    return 0;
}

int checkpoints_sift_results(struct checkpoints *checkpoints, struct pool *pool,
                             struct file_list *list, struct dt_err *err)
{
    Dt__StoredCheckpointCache *record;
    Dt__StoredOwner *owner;
    if (cache_record_load(pool, checkpoints->cache, &record, &owner, err) < 0)
        return -1;
    return record ? sift(checkpoints->cache, record, &checkpoints->layout, pool, list, err) : 0;
}

int checkpoints_amend_results(struct workspace *workspace, const struct results_query *query,
                              bool is_over, struct pool *pool, struct file_list *list,
                              struct dt_err *err)
{
    struct scope scope = scope_of_workspace(pool, workspace, query->is_rented);
    const char *cache = path_join(pool, scope.state_folder, CHECKPOINT_CACHE_FOLDER);
    Dt__StoredCheckpointCache *record;
    Dt__StoredOwner *owner;
    if (cache_record_load(pool, cache, &record, &owner, err) < 0 ||
        (record && sift(cache, record, NULL, pool, list, err) < 0))
        return -1;
    bool was_fetched = record && record->attempt && record->left_at &&
                       scope.record->results_since >= record->left_at;
    if (!record || !is_over || was_fetched || query->others == NO_OTHERS)
        return 0;
    struct kept_request request = {cache, &scope, record,
                                   owner ? owner->has_succeeded : query->has_succeeded,
                                   query->others == EARLIER_JOBS};
    return kept_list(&request, pool, list, err);
}
