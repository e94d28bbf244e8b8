/* Files' contents on their way into a cache, and out of it. */
#include "lib/checkpoint/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/text.h"
#include "lib/files/file_receive.h"

#define CHUNK_BYTES (256 * KIB)
#define TO_THE_END UINT64_MAX
#define SMALLEST_PART_BYTES (4 * KIB)
#define LARGEST_MERGED_BYTES (512 * KIB)

struct range {
    int fd;
    uint64_t offset, size;
};

/* Leaves in `range->size` how much there was. */
static int pour_range(struct range *range, int to, crypto_generichash_state *hash,
                      struct transfer_meter meter)
{
    AUTO(buf_free) struct buf room = {0};
    uint64_t left = range->size;
    char *chunk = buf_reserve(&room, MIN(left, CHUNK_BYTES) + 1);
    crypto_generichash_init(hash, NULL, 0, CONTENT_HASH_BYTES);
    for (range->size = 0; left;) {
        ssize_t got =
            pread(range->fd, chunk, MIN(left, CHUNK_BYTES), (off_t)(range->offset + range->size));
        if (got < 0 || (to >= 0 && io_write_all(to, chunk, (size_t)got, NEVER) < 0))
            return -1;
        if (got == 0)
            break;
        crypto_generichash_update(hash, (uint8_t *)chunk, (size_t)got);
        range->size += (uint64_t)got;
        left -= (uint64_t)got;
        meter_add(meter, (uint64_t)got);
    }
    return 0;
}

int checkpoint_cache_pour(int from, int to, crypto_generichash_state *hash, uint64_t *bytes)
{
    struct range range = {from, 0, TO_THE_END};
    if (pour_range(&range, to, hash, (struct transfer_meter){0}) < 0)
        return -1;
    *bytes = range.size;
    return lseek(from, (off_t)range.size, SEEK_SET) < 0 ? -1 : 0;
}

bool checkpoint_cache_hash_matches(crypto_generichash_state *hash, const Dt__File *file)
{
    uint8_t digest[CONTENT_HASH_BYTES];
    crypto_generichash_final(hash, digest, sizeof digest);
    return file->hash.len == sizeof digest && memcmp(digest, file->hash.data, sizeof digest) == 0;
}

static ProtobufCBinaryData finish_hash(struct pool *pool, crypto_generichash_state *hash)
{
    ProtobufCBinaryData digest = {CONTENT_HASH_BYTES, pool_alloc(pool, CONTENT_HASH_BYTES)};
    crypto_generichash_final(hash, digest.data, digest.len);
    return digest;
}

static int range_matches(int fd, uint64_t offset, const Dt__File *content)
{
    crypto_generichash_state hash;
    struct range range = {fd, offset, content->size};
    if (pour_range(&range, -1, &hash, (struct transfer_meter){0}) < 0)
        return -1;
    return range.size == content->size && checkpoint_cache_hash_matches(&hash, content);
}

int file_begins_with(int fd, const Dt__File *file)
{
    AUTO(pool_free) struct pool pool = {0};
    struct file_list contents = file_contents(&pool, file);
    uint64_t offset = 0;
    int matches = 1;
    for (size_t i = 0; i < contents.count && matches > 0; offset += contents.files[i++]->size)
        matches = range_matches(fd, offset, contents.files[i]);
    return matches;
}

/* Nothing is flushed to the disk, as every use of contents checks their hash. */
static int store_range(struct pool *pool, const char *cache, struct range range, Dt__File *content,
                       struct dt_err *err)
{
    AUTO(pool_free) struct pool scratch = {0};
    content->hash.len = 0;
    const char *draft =
        pool_printf(&scratch, "%snew-%s", checkpoint_cache_content_path(&scratch, cache, content),
                    text_random_hex(&scratch, 8));
    AUTO(io_close) int copy = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    crypto_generichash_state hash;
    content->size = range.size;
    if (copy < 0 || pour_range(&range, copy, &hash, (struct transfer_meter){0}) < 0) {
        dt_err_set_errno(err, "cannot copy %s", content->path);
    } else if (range.size != content->size) {
        dt_err_set(err, DT_ESTATE, NULL, "%s changed while it was being copied", content->path);
    } else {
        content->hash = finish_hash(pool, &hash);
        if (rename(draft, checkpoint_cache_content_path(&scratch, cache, content)) == 0)
            return 0;
        dt_err_set_errno(err, "cannot keep a copy of %s", content->path);
    }
    unlink(draft);
    return -1;
}

/* The leading parts of `earlier` that the file still has, and that the cache holds. */
static int find_shared(struct pool *pool, const char *cache, struct range whole,
                       const Dt__File *earlier, struct file_list *shared, struct dt_err *err)
{
    struct file_list parts = file_contents(pool, earlier);
    uint64_t offset = 0;
    for (size_t i = 0; i < parts.count && parts.files[i]->size <= whole.size - offset; i++) {
        int matches = checkpoint_cache_holds(cache, parts.files[i], err);
        if (matches > 0 && (matches = range_matches(whole.fd, offset, parts.files[i])) < 0)
            dt_err_set_errno(err, "cannot read %s", earlier->path);
        if (matches <= 0)
            return matches;
        file_list_add(pool, shared, parts.files[i]);
        offset += parts.files[i]->size;
    }
    return 0;
}

/* Small parts are sent again with the tail, ever more rarely as they grow, so they stay few. */
static bool merges_with_tail(uint64_t part_bytes, uint64_t tail_bytes)
{
    return tail_bytes &&
           (part_bytes < SMALLEST_PART_BYTES ||
            (part_bytes <= 2 * tail_bytes && part_bytes + tail_bytes <= LARGEST_MERGED_BYTES));
}

static void set_parts(struct pool *pool, Dt__File *file, struct file_list parts)
{
    crypto_generichash_state hash;
    crypto_generichash_init(&hash, NULL, 0, CONTENT_HASH_BYTES);
    file->parts = NULL;
    file->n_parts = 0;
    for (size_t i = 0; i < parts.count; i++) {
        Dt__Part *part = NEW_MESSAGE(pool, part);
        part->size = parts.files[i]->size;
        part->hash = (ProtobufCBinaryData){
            CONTENT_HASH_BYTES, pool_copy(pool, parts.files[i]->hash.data, CONTENT_HASH_BYTES)};
        crypto_generichash_update(&hash, part->hash.data, part->hash.len);
        file->hash = part->hash;
        if (parts.count > 1)
            POOL_APPEND(pool, file->parts, file->n_parts, part);
    }
    if (parts.count > 1)
        file->hash = finish_hash(pool, &hash);
}

int checkpoint_cache_add(struct pool *pool, const char *cache, int fd, Dt__File *file,
                         const Dt__File *earlier, struct dt_err *err)
{
    AUTO(pool_free) struct pool scratch = {0};
    struct file_list parts = {0};
    if (earlier && earlier->kind == DT__FILE_KIND__FILE_REGULAR &&
        find_shared(&scratch, cache, (struct range){fd, 0, file->size}, earlier, &parts, err) < 0)
        return -1;
    uint64_t tail_bytes = file->size - file_list_bytes(&parts);
    while (parts.count && merges_with_tail(parts.files[parts.count - 1]->size, tail_bytes))
        tail_bytes += parts.files[--parts.count]->size;
    Dt__File tail = *file;
    if (tail_bytes || !parts.count) {
        struct range range = {fd, file->size - tail_bytes, tail_bytes};
        if (store_range(&scratch, cache, range, &tail, err) < 0)
            return -1;
        file_list_add(&scratch, &parts, &tail);
    }
    set_parts(pool, file, parts);
    return 0;
}

/* Copies it to `to` unless that is negative. Returns 0 after dropping it, if it is damaged. */
static int read_content(const char *cache, const Dt__File *content, int to,
                        struct transfer_meter meter)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *path = checkpoint_cache_content_path(&pool, cache, content);
    AUTO(io_close) int from = open(path, O_RDONLY | O_CLOEXEC);
    crypto_generichash_state hash;
    if (from < 0 || pour_range(&(struct range){from, 0, content->size}, to, &hash, meter) < 0)
        return -1;
    if (checkpoint_cache_hash_matches(&hash, content))
        return 1;
    return unlink(path) < 0 ? -1 : 0;
}

static int extract_contents(const char *cache, const Dt__File *file, const char *draft,
                            struct transfer_meter meter, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(io_close) int to = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    struct file_list contents = file_contents(&pool, file);
    for (size_t i = 0; i < contents.count; i++) {
        int is_sound = to < 0 ? -1 : read_content(cache, contents.files[i], to, meter);
        if (is_sound < 0)
            return dt_fail_errno(err, "cannot restore %s", file->path);
        if (!is_sound)
            return dt_fail(err, DT_ENOTFOUND, NULL, "the copy of %s is damaged", file->path);
    }
    /* Some scripts take the newest checkpoint by its time. */
    const int64_t billion = 1000000000, modified = MAX(file->modified_ns, 0);
    fchmod(to, (file->mode & 0755) | 0600);
    futimens(
        to, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, {modified / billion, modified % billion}});
    return 0;
}

int checkpoint_cache_extract(const char *cache, const Dt__File *file, const char *path,
                             struct transfer_meter meter, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    if (file->kind == DT__FILE_KIND__FILE_FOLDER)
        return folder_make(path, 0777, err);
    const char *parent = path_parent(&pool, path);
    const char *draft =
        pool_printf(&pool, "%s/" PARTIAL_FILE_PREFIX "%s", parent, text_random_hex(&pool, 8));
    if (folder_make(parent, 0777, err) < 0)
        return -1;
    int result = 0;
    if (file->kind != DT__FILE_KIND__FILE_LINK)
        result = extract_contents(cache, file, draft, meter, err);
    else if (symlink(file->target, draft) < 0)
        result = dt_fail_errno(err, "cannot restore %s", file->path);
    rmdir(path); /* an empty folder may have its name */
    if (result == 0 && rename(draft, path) < 0)
        result = dt_fail_errno(err, "cannot restore %s", file->path);
    if (result < 0)
        unlink(draft);
    return result;
}

/* 1 if nothing has the name and only real folders lead to it, 0 if not, or -1. */
static int is_vacant(struct pool *pool, const char *folder, const char *name, struct dt_err *err)
{
    char *path = path_join(pool, folder, name);
    for (char *slash = path + strlen(path) - strlen(name);; *slash++ = '/') {
        if ((slash = strchr(slash, '/')))
            *slash = '\0';
        struct stat info;
        if (lstat(path, &info) < 0)
            return errno == ENOENT ? 1 : dt_fail_errno(err, "cannot look at %s", path);
        if (!slash || !S_ISDIR(info.st_mode))
            return 0;
    }
}

int checkpoint_cache_export(const char *cache, struct file_list files, const char *folder,
                            struct dt_err *err)
{
    if (folder_make(folder, 0777, err) < 0)
        return -1;
    for (size_t i = 0; i < files.count; i++) {
        AUTO(pool_free) struct pool pool = {0};
        const Dt__File *file = files.files[i];
        if (file->kind == DT__FILE_KIND__FILE_LINK && !file_link_stays_inside(file))
            continue;
        int has_room = is_vacant(&pool, folder, file->path, err);
        if (has_room < 0 ||
            (has_room && checkpoint_cache_extract(cache, file, path_join(&pool, folder, file->path),
                                                  (struct transfer_meter){0}, err) < 0))
            return -1;
    }
    return 0;
}

int checkpoint_cache_verify(const char *cache, const Dt__Manifest *manifest, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct file_list contents = manifest_contents(&pool, manifest);
    for (size_t i = 0; i < contents.count; i++) {
        const Dt__File *content = contents.files[i];
        if (content->kind == DT__FILE_KIND__FILE_REGULAR &&
            read_content(cache, content, -1, (struct transfer_meter){0}) < 0 && errno != ENOENT)
            return dt_fail_errno(err, "cannot check the copy of %s", content->path);
    }
    return 0;
}

static int flush_path(const char *path, struct dt_err *err)
{
    AUTO(io_close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    /* Some file systems cannot be asked to. */
    return fd >= 0 && (fsync(fd) == 0 || errno == EINVAL)
               ? 0
               : dt_fail_errno(err, "cannot write %s", path);
}

int checkpoint_cache_flush(const char *cache, const Dt__Manifest *manifest,
                           const Dt__Manifest *flushed, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct file_list before = manifest_files(flushed);
    for (size_t i = 0; i < manifest->n_files; i++) {
        const Dt__File *file = manifest->files[i];
        if (file->kind != DT__FILE_KIND__FILE_REGULAR ||
            manifest_same_file(file, file_list_find(&before, file->path)))
            continue;
        struct file_list contents = file_contents(&pool, file);
        for (size_t k = 0; k < contents.count; k++)
            if (flush_path(checkpoint_cache_content_path(&pool, cache, contents.files[k]), err) < 0)
                return -1;
    }
    return flush_path(checkpoint_cache_content_path(&pool, cache, &(Dt__File){0}), err);
}
