#include "lib/checkpoint/manifest.h"

#include <string.h>

#include "common/text.h"
#include "lib/checkpoint/save_choice.h"

#define MANIFEST_BYTE_LIMIT (200 * MIB)                 /* it travels as one message */
#define LARGEST_FILE (INT64_MAX / 2 / FILE_COUNT_LIMIT) /* so that no sum of sizes overflows */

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
        copy.save = version->save;
        copy.step = version->step;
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

bool version_same_save(const Dt__Version *left, const Dt__Version *right)
{
    return version_compare(left, right) == 0 ||
           (left && right && left->save && left->save == right->save);
}

bool version_has_save(const Dt__Version *version)
{
    return version && version->sequence && version->save != NO_SAVE_YET;
}

static void add_contents(struct pool *pool, const Dt__File *file, struct file_list *contents)
{
    if (!file->n_parts)
        file_list_add(pool, contents, (Dt__File *)file);
    for (size_t i = 0; i < file->n_parts; i++) {
        Dt__File *part = pool_copy(pool, file, sizeof *file);
        part->hash = file->parts[i]->hash;
        part->size = file->parts[i]->size;
        part->n_parts = 0;
        file_list_add(pool, contents, part);
    }
}

struct file_list file_contents(struct pool *pool, const Dt__File *file)
{
    struct file_list contents = {0};
    add_contents(pool, file, &contents);
    return contents;
}

struct file_list manifest_contents(struct pool *pool, const Dt__Manifest *manifest)
{
    struct file_list contents = {0};
    for (size_t i = 0; manifest && i < manifest->n_files; i++)
        add_contents(pool, manifest->files[i], &contents);
    return contents;
}

struct file_list manifest_save(struct pool *pool, const Dt__Manifest *manifest)
{
    struct file_list files = manifest_files(manifest), save = {0};
    for (size_t i = 0; i < files.count && *manifest->resume; i++)
        if (!files.files[i]->use && files.files[i]->aside != DT__ASIDE__ASIDE_SPARE &&
            file_path_is_within(manifest->resume, file_own_path(files.files[i])))
            file_list_add(pool, &save, files.files[i]);
    uint32_t group = 0;
    for (size_t i = 0; manifest && i < manifest->n_habits; i++)
        if (manifest->habits[i]->group &&
            file_path_is_within(manifest->resume, manifest->habits[i]->path))
            group = manifest->habits[i]->group;
    /* Before its second save, all that a script has written once may belong to it. */
    for (size_t i = 0; manifest && i < manifest->n_habits; i++) {
        Dt__File *file = file_list_find(&files, manifest->habits[i]->path);
        if (file && manifest->habits[i]->group == group && !file->is_early &&
            (!*manifest->folder || manifest->habits[i]->is_named))
            file_list_add(pool, &save, file);
    }
    file_list_sort(&save);
    return save;
}

char *path_beside(struct pool *pool, struct strings named, const char *path, const char *suffix)
{
    for (size_t i = 0; i < named.count; i++)
        if (path_below(named.items[i], path))
            return pool_printf(pool, "%s%s/%s", named.items[i], suffix,
                               path_below(named.items[i], path));
    return pool_printf(pool, WORKSPACE_NAME "%s/%s", suffix, path);
}

char *path_of_own_copy(struct pool *pool, uint32_t writer, const char *path)
{
    return pool_printf(pool, "node-%u.kept/%s", writer, path);
}

const char *file_own_path(const Dt__File *file)
{
    const char *slash = file->aside ? strchr(file->path, '/') : NULL;
    return slash ? slash + 1 : file->path;
}

struct move {
    const char *from, *to;
    bool keeps_others;
};

/* NULL if it has no place there. */
static char *moved_path(struct pool *pool, const struct move *move, const char *path)
{
    if (text_equal(path, *move->from ? move->from : "."))
        return (char *)(*move->to ? move->to : ".");
    const char *below = *move->from ? path_below(move->from, path) : path;
    if (below)
        return path_join(pool, move->to, below);
    return move->keeps_others ? (char *)path : NULL;
}

static void move_files(struct pool *pool, Dt__Manifest *manifest, const struct move *move)
{
    struct file_list files = {0};
    for (size_t i = 0; i < manifest->n_files; i++) {
        Dt__File *file = manifest->files[i];
        const char *own = file_own_path(file), *path = moved_path(pool, move, own);
        if (!path || text_equal(path, "."))
            continue;
        file->path = pool_printf(pool, "%.*s%s", (int)(own - file->path), file->path, path);
        file_list_add(pool, &files, file);
    }
    file_list_sort(&files);
    manifest->files = files.files;
    manifest->n_files = files.count;
    size_t kept = 0;
    for (size_t i = 0; i < manifest->n_habits; i++)
        if ((manifest->habits[i]->path = moved_path(pool, move, manifest->habits[i]->path)))
            manifest->habits[kept++] = manifest->habits[i];
    manifest->n_habits = kept;
}

static bool has_files_in(const Dt__Manifest *manifest, const char *folder)
{
    for (size_t i = 0; i < manifest->n_files; i++)
        if (path_below(folder, manifest->files[i]->path))
            return true;
    return false;
}

Dt__Manifest *manifest_in_layout(struct pool *pool, const Dt__Manifest *manifest,
                                 const struct file_layout *layout)
{
    if (!manifest)
        return NULL;
    Dt__Manifest *copy = message_copy(pool, manifest);
    bool is_other_folder = !text_equal(copy->folder, layout->folder);
    /* A script that is given another folder's name looks there for its saves. */
    bool is_renamed = *copy->folder && *layout->folder && !has_files_in(copy, layout->folder);
    if (is_other_folder && (copy->is_of_workspace != layout->is_of_workspace || is_renamed))
        move_files(pool, copy,
                   &(struct move){copy->folder, layout->folder, layout->is_of_workspace});
    struct file_list files = manifest_files(copy);
    if (is_other_folder || !copy->version->save)
        copy->resume = layout_newest_save(pool, &files, layout->named);
    copy->is_sure |= !copy->version->save;
    copy->is_of_workspace = layout->is_of_workspace;
    copy->folder = pool_string(pool, layout->folder);
    return copy;
}

static bool lies_below_a_file(const struct file_list *files, const char *path)
{
    char parent[FILE_PATH_LIMIT + 1];
    text_copy(parent, sizeof parent, path);
    for (char *slash; (slash = strrchr(parent, '/'));) {
        *slash = '\0';
        const Dt__File *entry = file_list_find(files, parent);
        if (entry && entry->kind != DT__FILE_KIND__FILE_FOLDER)
            return true;
    }
    return false;
}

static bool is_sound(const Dt__File *file)
{
    if (file->kind == DT__FILE_KIND__FILE_LINK || file->kind == DT__FILE_KIND__FILE_FOLDER)
        return !file->n_parts && !file->size;
    uint64_t bytes = 0;
    for (size_t i = 0; i < file->n_parts; i++) {
        const Dt__Part *part = file->parts[i];
        if (part->hash.len != CONTENT_HASH_BYTES || part->size > file->size - bytes)
            return false;
        bytes += part->size;
    }
    return file->kind == DT__FILE_KIND__FILE_REGULAR && file->hash.len == CONTENT_HASH_BYTES &&
           file->size < LARGEST_FILE && (!file->n_parts || bytes == file->size);
}

int manifest_check(const Dt__Manifest *manifest, struct dt_err *err)
{
    if (!manifest || !manifest->version || !manifest->version->sequence)
        return dt_fail(err, DT_EPROTO, NULL, "a checkpoint came without its manifest");
    if (manifest->format > message_format(&dt__manifest__descriptor))
        return dt_fail(err, DT_EUNSUPPORTED, "upgrade dtrain", "a checkpoint has format %u",
                       manifest->format);
    if (manifest->n_files > FILE_COUNT_LIMIT ||
        protobuf_c_message_get_packed_size(&manifest->base) > MANIFEST_BYTE_LIMIT)
        return dt_fail(err, DT_ELIMIT, NULL,
                       "a checkpoint may have %d files, with 200 MiB of names", FILE_COUNT_LIMIT);
    const char *resume = text_equal(manifest->resume, ".") ? "" : manifest->resume;
    if ((*manifest->folder && !file_path_is_safe(manifest->folder)) ||
        (*resume && !file_path_is_safe(resume)))
        return dt_fail(err, DT_EPROTO, NULL, "a checkpoint names a folder outside itself");
    struct file_list files = manifest_files(manifest);
    for (size_t i = 0; i < files.count; i++) {
        const Dt__File *file = files.files[i];
        if (!file_path_is_safe(file->path) || !is_sound(file) ||
            (i && strcmp(files.files[i - 1]->path, file->path) >= 0) ||
            lies_below_a_file(&files, file->path))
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
    if (holding && holding->is_whole)
        return true;
    return holding && index / 8 < holding->files.len &&
           holding->files.data[index / 8] >> index % 8 & 1;
}

bool holding_is_whole(const Dt__Holding *holding)
{
    for (size_t i = 0; holding && !holding->is_whole && i < holding->file_count; i++)
        if (!holding_has(holding, i))
            return false;
    return holding;
}
