#include "proto/manifest.h"

#include <string.h>

#include "common/text.h"
#include "proto/file_receive.h"

#define MANIFEST_BYTE_LIMIT (3 * MIB)                      /* it travels in one frame */
#define LARGEST_FILE (INT64_MAX / 2 / MANIFEST_FILE_LIMIT) /* so that no sum of sizes overflows */

int version_compare(const Dt__Version *left, const Dt__Version *right)
{
    bool has_left = left && left->sequence, has_right = right && right->sequence;
    if (!has_left || !has_right)
        return has_left - has_right;
    if (left->epoch != right->epoch)
        return left->epoch < right->epoch ? -1 : 1;
    if (left->attempt != right->attempt)
        return left->attempt < right->attempt ? -1 : 1;
    return (left->sequence > right->sequence) - (left->sequence < right->sequence);
}

Dt__Version *version_copy(struct pool *pool, const Dt__Version *version)
{
    return version ? message_copy(pool, version) : NULL;
}

void version_set(Dt__Version *own, const Dt__Version *version)
{
    Dt__Version copy = DT__VERSION__INIT;
    if (version) {
        copy.epoch = version->epoch;
        copy.attempt = version->attempt;
        copy.sequence = version->sequence;
        copy.trained_ms = version->trained_ms;
    }
    *own = copy;
}

Dt__Version *version_if_set(struct pool *pool, const Dt__Version *own)
{
    return own->sequence ? version_copy(pool, own) : NULL;
}

char *version_name(struct pool *pool, const Dt__Version *version)
{
    return pool_printf(pool, "%u.%u", version->attempt, version->sequence);
}

static bool lies_below_an_entry(const struct file_list *files, const char *path)
{
    char parent[FILE_PATH_LIMIT + 1];
    text_copy(parent, sizeof parent, path);
    for (char *slash; (slash = strrchr(parent, '/'));) {
        *slash = '\0';
        if (file_list_find(files, parent))
            return true;
    }
    return false;
}

int manifest_check(const Dt__Manifest *manifest, struct dt_err *err)
{
    if (!manifest || !manifest->version || !manifest->version->sequence)
        return dt_fail(err, DT_EPROTO, NULL, "a checkpoint came without its manifest");
    if (manifest->n_files > MANIFEST_FILE_LIMIT ||
        protobuf_c_message_get_packed_size(&manifest->base) > MANIFEST_BYTE_LIMIT)
        return dt_fail(err, DT_ELIMIT, NULL, "a checkpoint may have %d files, with 3 MiB of names",
                       MANIFEST_FILE_LIMIT);
    struct file_list files = manifest_files(manifest);
    for (size_t i = 0; i < files.count; i++) {
        const Dt__File *file = files.files[i];
        bool sound = file->kind == DT__FILE_KIND__FILE_LINK
                         ? file_link_stays_inside(file)
                         : file->kind == DT__FILE_KIND__FILE_REGULAR &&
                               file->hash.len == CONTENT_HASH_BYTES && file->size < LARGEST_FILE;
        if (!file_path_is_safe(file->path) || !sound ||
            (i && strcmp(files.files[i - 1]->path, file->path) >= 0) ||
            lies_below_an_entry(&files, file->path))
            return dt_fail(err, DT_EPROTO, NULL, "a checkpoint cannot hold %.200s", file->path);
    }
    return 0;
}

bool manifest_same_file(const Dt__File *left, const Dt__File *right)
{
    return left && right && left->kind == right->kind && text_equal(left->path, right->path) &&
           text_equal(left->target, right->target) && left->hash.len == right->hash.len &&
           (!left->hash.len || memcmp(left->hash.data, right->hash.data, left->hash.len) == 0);
}

bool holding_has(const Dt__Holding *holding, size_t index)
{
    return holding && index / 8 < holding->files.len &&
           holding->files.data[index / 8] >> index % 8 & 1;
}

bool holding_is_whole(const Dt__Holding *holding)
{
    for (size_t i = 0; holding && i < holding->file_count; i++)
        if (!holding_has(holding, i))
            return false;
    return holding;
}
