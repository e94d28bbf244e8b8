/* Lists, contents and archives of files, as a node that is not trusted may send them. */
#include <fcntl.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/text.h"
#include "coordinator/platforms/ray/ray.h"
#include "lib/checkpoint/cache_transfer.h"
#include "lib/checkpoint/manifest.h"
#include "lib/checkpoint/save_choice.h"
#include "lib/checkpoint/save_layout.h"
#include "lib/files/file_receive.h"
#include "storage/stage_steps.h"
#include "tests/fuzz/scripted_link.h"
#include "tests/fuzz/targets.h"

/* As the agent's end, so that every refusal is the product's own. */
static struct rpc_call scripted_call(struct trial *trial, message_type *type)
{
    return (struct rpc_call){.link = scripted_link_new(trial),
                             .incoming_type = type,
                             .deadline = NEVER,
                             .patience_ms = NEVER};
}

static bool receive(struct trial *trial, struct rpc_call *call, struct file_list listed, int root)
{
    struct file_sink sink = {root, "", .untrusted = true, .pool = trial->pool};
    struct file_list wanted = {0};
    for (size_t i = 0; i < listed.count; i++) {
        if (listed.files[i]->kind == DT__FILE_KIND__FILE_REGULAR)
            file_list_add(trial->pool, &wanted, listed.files[i]);
        else if (!judged(trial, file_sink_make(&sink, listed.files[i], trial->err) == 0))
            return false;
    }
    bool is_whole = judged(trial, file_receive_all(call, &sink, &wanted, trial->err) == 0);
    REQUIRE(sink.written <= wanted.count);
    return is_whole && sink.written;
}

/* The frames of a list, then those of the contents. */
static bool fuzz_file_transfer(struct trial *trial)
{
    AUTO(rpc_call_free) struct rpc_call call = scripted_call(trial, &dt__transfer__descriptor);
    struct file_list listed = {0};
    Dt__ResultsSummary *summary;
    if (!judged(trial, file_list_receive(&call, trial->pool, &listed, &summary, trial->err) == 0))
        return false;
    for (size_t i = 0; i < listed.count; i++)
        REQUIRE(path_stays_inside(listed.files[i]->path));
    AUTO(io_close) int root = open(fenced_folder_make(trial), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool is_received = receive(trial, &call, listed, root);
    fenced_folder_remove(trial);
    return is_received;
}

static bool fuzz_manifest(struct trial *trial)
{
    struct part bytes = next_part(trial);
    const Dt__Manifest *manifest =
        message_unpack(trial->pool, &dt__manifest__descriptor, bytes.data, bytes.size);
    if (!judged(trial, manifest_check(manifest, trial->err) == 0))
        return false;
    struct file_list files = manifest_files(manifest);
    for (size_t i = 0; i < files.count; i++) {
        const Dt__File *file = files.files[i];
        REQUIRE(path_stays_inside(file->path) && file_list_find(&files, file->path) == file);
        REQUIRE(file->kind == DT__FILE_KIND__FILE_FOLDER || i + 1 == files.count ||
                !path_below(file->path, files.files[i + 1]->path));
    }
    return true;
}

/* An offer and its contents, then a taker's request for them. */
static bool fuzz_checkpoint_cache_transfer(struct trial *trial)
{
    AUTO(rpc_call_free) struct rpc_call call = scripted_call(trial, &dt__version_step__descriptor);
    const char *folder = fenced_folder_make(trial), *cache = path_join(trial->pool, folder, "v");
    struct transfer_meter unmetered = {0};
    judged(trial, checkpoint_cache_take(&call, cache, NULL, unmetered, trial->err) == 0);
    struct whole_saves saves, checked;
    REQUIRE(checkpoint_cache_find_whole(trial->pool, cache, &saves, trial->err) == 0);
    const Dt__Manifest *whole = saves.newest;
    if (whole) {
        REQUIRE(checkpoint_cache_verify(cache, whole, trial->err) == 0);
        REQUIRE(checkpoint_cache_find_whole(trial->pool, cache, &checked, trial->err) == 0 &&
                checked.newest);
        judged(trial,
               checkpoint_cache_give(&call, cache, whole->version, unmetered, trial->err) == 0);
        judged(trial,
               checkpoint_cache_export(cache, manifest_files(whole),
                                       path_join(trial->pool, folder, "out"), trial->err) == 0);
    }
    fenced_folder_remove(trial);
    return whole;
}

/* A path a part. */
static bool fuzz_checkpoint_names(struct trial *trial)
{
    struct file_list files = {0};
    while (has_part(trial)) {
        Dt__File *file = NEW_MESSAGE(trial->pool, file);
        file->path = next_text(trial);
        file->modified_ns = (int64_t)files.count;
        if (!file_path_is_safe(file->path))
            continue;
        REQUIRE(path_stays_inside(file->path));
        file_list_add(trial->pool, &files, file);
    }
    file_list_sort(&files);
    for (size_t i = 0; i < files.count; i++)
        layout_missing_marker(trial->pool, &files, files.files[i]->path);
    const char *newest = layout_newest_save(trial->pool, &files, (struct strings){0});
    REQUIRE(!*newest || text_equal(newest, ".") || path_stays_inside(newest));
    return *newest;
}

static bool fuzz_data_list(struct trial *trial)
{
    AUTO(rpc_call_free) struct rpc_call call = scripted_call(trial, &dt__stage_step__descriptor);
    const Dt__StageStep *list = steps_receive_list(&call, trial->pool, NULL, NULL, trial->err);
    if (!judged(trial, list) || !list)
        return false;
    REQUIRE(list->last && message_copy(trial->pool, list) != list);
    return list->set && list->set->n_objects;
}

static bool fuzz_ray_results(struct trial *trial)
{
    size_t files = 0;
    uint64_t bytes = 0;
    const char *archive = next_as_file(trial, "results.tar"), *folder = fenced_folder_make(trial);
    judged(trial, ray_unpack(archive, NULL, folder, &files, &bytes, trial->err) == 0);
    fenced_folder_remove(trial);
    return files;
}

const struct target file_targets[] = {
    TARGET(file_transfer),
    TARGET(manifest),
    TARGET(checkpoint_cache_transfer),
    TARGET(checkpoint_names),
    TARGET(data_list),
    TARGET(ray_results),
    {0},
};
