#include "coordinator/data/pull.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "common/units.h"
#include "coordinator/ui/progress.h"
#include "coordinator/ui/say.h"
#include "storage/bucket_checkpoints.h"
#include "storage/data_set.h"
#include "storage/staging.h"

#define CHECKPOINT_CACHE_SUFFIX ".download"

static void say_pause(const char *origin, int64_t pause_ms)
{
    say("waiting %s for the rate limit of %s", format_duration(pause_ms).text, origin);
}

int data_list_saying(struct pool *pool, struct store *store, Dt__DataSet *set, struct dt_err *err)
{
    struct strings warnings = {0};
    web_announce_pauses(say_pause);
    int result = data_set_list(pool, store, set, &warnings, err);
    for (size_t i = 0; i < warnings.count; i++)
        say_warning("%s", warnings.items[i]);
    return result;
}

/* The --checkpoint-dir becomes `to`, which appears only when it is whole. The job's other files
 * go beside it. */
static int unpack(const char *cache, const Dt__Manifest *manifest, const char *to,
                  struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct file_list saved = {0}, others = {0};
    for (size_t i = 0; i < manifest->n_files; i++) {
        Dt__File *file = pool_copy(&pool, manifest->files[i], sizeof *file);
        char *below =
            *manifest->folder ? (char *)path_below(manifest->folder, file->path) : file->path;
        if (below)
            file->path = below;
        if (below || file->kind != DT__FILE_KIND__FILE_FOLDER)
            file_list_add(&pool, below ? &saved : &others, file);
    }
    const char *draft = path_join(&pool, cache, "unpacked"),
               *beside = pool_printf(&pool, "%s." WORKSPACE_NAME, to);
    if (checkpoint_cache_export(cache, saved, draft, err) < 0 ||
        (others.count && checkpoint_cache_export(cache, others, beside, err) < 0))
        return -1;
    if (others.count)
        say("the job's other files are beside it, in %s", path_base(beside));
    return rename(draft, to) < 0 ? dt_fail_errno(err, "cannot write %s", to) : 0;
}

static int pull_checkpoint(struct store *store, const char *to, struct pulled *pulled,
                           struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct bucket_access bucket = {.store = store};
    const Dt__BucketIndex *index = bucket_index_read(&bucket, false, &pool, err);
    if (!index)
        return -1;
    if (!index->n_versions)
        return dt_fail(err, DT_ENOTFOUND, NULL, "no checkpoint has reached %s", store->address);
    struct strings present;
    const char *cache = pool_printf(&pool, "%s" CHECKPOINT_CACHE_SUFFIX, to);
    struct file_list files = manifest_files(index->versions[0]);
    if (folder_list(&pool, AT_FDCWD, to, &present, err) < 0 || present.count)
        return dt_fail(err, DT_EEXISTS, "a new folder", "%s is in the way of the checkpoint", to);
    struct progress progress;
    progress_begin(&progress, "downloading");
    progress_expect(&progress, file_list_bytes(&files));
    bucket.meter = (struct transfer_meter){progress_advance, &progress};
    int result = bucket_checkpoint_get(&bucket, index, index->versions[0], cache, err);
    progress_end(&progress);
    size_t count = 0;
    for (size_t i = 0; i < files.count; i++)
        count += files.files[i]->kind != DT__FILE_KIND__FILE_FOLDER;
    *pulled = (struct pulled){count, file_list_bytes(&files), progress.done};
    return result < 0 || unpack(cache, index->versions[0], to, err) < 0 ? -1
                                                                        : path_remove(cache, err);
}

struct pull {
    struct staging *staging;
    struct progress progress;
};

static void note_pulled(void *context, uint64_t bytes)
{
    (void)bytes; /* which counts checking too */
    struct pull *pull = context;
    if (pull->staging)
        progress_reach(&pull->progress, staging_done_bytes(pull->staging),
                       staging_total_bytes(pull->staging));
}

int data_pull_listed(struct store *store, const Dt__DataSet *set, const char *to,
                     struct pulled *pulled, struct dt_err *err)
{
    struct pull pull = {0};
    progress_begin(&pull.progress, "downloading");
    AUTO(staging_close)
    struct staging *staging = pull.staging =
        staging_open(set, to, (struct staging_watch){.meter = {note_pulled, &pull}}, err);
    int result = staging ? staging_download(staging, store, err) : -1;
    progress_end(&pull.progress);
    if (result == 0)
        *pulled = (struct pulled){set->n_objects, data_set_bytes(set), staging_done_bytes(staging)};
    return result;
}

int data_pull(const char *from, const char *to, struct pulled *pulled, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(store_close) struct store *store = store_open(from, err);
    Dt__DataSet set = DT__DATA_SET__INIT;
    set.source = (char *)from;
    if (!store || data_list_saying(&pool, store, &set, err) < 0)
        return -1;
    while (text_ends_with(to, "/") && to[1])
        to = pool_copy(&pool, to, strlen(to) - 1);
    if (data_set_find(&set, BUCKET_CHECKPOINT_FOLDER "/index"))
        return pull_checkpoint(store, to, pulled, err);
    return data_pull_listed(store, &set, to, pulled, err);
}

static int compare_newest_first(const void *left, const void *right)
{
    const Dt__Object *one = *(Dt__Object *const *)left, *other = *(Dt__Object *const *)right;
    return one->modified_s != other->modified_s ? (one->modified_s < other->modified_s ? 1 : -1)
                                                : strcmp(other->path, one->path);
}

int data_list_folders(struct pool *pool, const char *from, struct strings *names,
                      struct dt_err *err)
{
    AUTO(store_close) struct store *store = store_open_bucket(from, err);
    Dt__DataSet set = DT__DATA_SET__INIT;
    set.source = (char *)from;
    *names = (struct strings){0};
    if (!store || data_set_list(pool, store, &set, &(struct strings){0}, err) < 0)
        return -1;
    if (set.n_objects)
        qsort(set.objects, set.n_objects, sizeof(Dt__Object *), compare_newest_first);
    for (size_t i = 0; i < set.n_objects; i++) {
        const char *path = set.objects[i]->path, *name = pool_copy(pool, path, strcspn(path, "/"));
        if (strchr(path, '/') && !strings_contain(names, name))
            strings_add(pool, names, name);
    }
    return names->count ? 0 : dt_fail(err, DT_ENOTFOUND, NULL, "there is nothing in %s", from);
}

int data_pull_checkpoints(const char *from, const char *to, struct pulled *pulled,
                          struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(store_close) struct store *store = store_open_bucket(from, err);
    Dt__DataSet set = DT__DATA_SET__INIT;
    set.source = (char *)from;
    if (!store || data_set_list(&pool, store, &set, &(struct strings){0}, err) < 0)
        return -1;
    *pulled = (struct pulled){0};
    for (size_t i = 0; i < set.n_objects; i++) {
        const char *path = set.objects[i]->path;
        if (!text_ends_with(path, BUCKET_CHECKPOINT_FOLDER "/index"))
            continue;
        const char *below =
            pool_copy(&pool, path, strlen(path) - strlen(BUCKET_CHECKPOINT_FOLDER "/index"));
        struct pulled one = {0};
        if (data_pull(path_join(&pool, from, below), path_join(&pool, to, below), &one, err) < 0)
            return -1;
        pulled->files += one.files;
        pulled->bytes += one.bytes;
    }
    return pulled->files ? 0
                         : dt_fail(err, DT_ENOTFOUND, NULL, "there is no checkpoint in %s", from);
}
