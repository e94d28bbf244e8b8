#include "proto/vault.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/text.h"
#include "common/units.h"
#include "proto/file_receive.h"

#define VERSIONS "versions"
#define CONTENTS "contents"
#define CHUNK_BYTES (256 * KIB)
#define MOST_SPARE_BYTES GIB
#define SPARE_SHARE 20

enum {
    HASH_DIGITS = 2 * CONTENT_HASH_BYTES
};

/* The names sort as the versions do. */
static char *manifest_path(struct pool *pool, const char *vault, const Dt__Version *version)
{
    return pool_printf(pool, "%s/" VERSIONS "/%020" PRIu64 "-%010u-%010u", vault, version->epoch,
                       version->attempt, version->sequence);
}

static char *content_name(struct pool *pool, const Dt__File *file)
{
    return sodium_bin2hex(pool_alloc(pool, HASH_DIGITS + 1), HASH_DIGITS + 1, file->hash.data,
                          MIN(file->hash.len, CONTENT_HASH_BYTES));
}

char *vault_content_path(struct pool *pool, const char *vault, const Dt__File *file)
{
    return pool_printf(pool, "%s/" CONTENTS "/%s", vault, content_name(pool, file));
}

static int make_folders(const char *vault, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    if (folder_make(path_join(&pool, vault, VERSIONS), 0700, err) < 0)
        return -1;
    return folder_make(path_join(&pool, vault, CONTENTS), 0700, err);
}

int vault_save_manifest(const char *vault, const Dt__Manifest *manifest, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    if (manifest_check(manifest, err) < 0 || make_folders(vault, err) < 0)
        return -1;
    Dt__Manifest copy = *manifest;
    return message_save(manifest_path(&pool, vault, manifest->version), &copy, SURVIVES_POWER_LOSS,
                        err);
}

static Dt__Manifest *load(struct pool *pool, const char *path, struct dt_err *err)
{
    Dt__Manifest *manifest = message_load(pool, &dt__manifest__descriptor, path, err);
    return manifest && manifest_check(manifest, err) == 0 ? manifest : NULL;
}

Dt__Manifest *vault_load_manifest(struct pool *pool, const char *vault, const Dt__Version *version,
                                  struct dt_err *err)
{
    return load(pool, manifest_path(pool, vault, version), err);
}

struct manifests vault_manifests(struct pool *pool, const char *vault)
{
    struct manifests found = {0};
    struct strings names;
    struct dt_err ignored;
    const char *folder = path_join(pool, vault, VERSIONS);
    folder_list(pool, AT_FDCWD, folder, &names, &ignored);
    for (size_t i = names.count; i-- > 0;) {
        const char *name = names.items[i];
        Dt__Manifest *manifest =
            strchr(name, '.') ? NULL : load(pool, path_join(pool, folder, name), &ignored);
        if (manifest)
            POOL_APPEND(pool, found.items, found.count, manifest);
    }
    return found;
}

Dt__Holding *vault_holding(struct pool *pool, const char *vault, const Dt__Manifest *manifest)
{
    AUTO(pool_free) struct pool scratch = {0};
    Dt__Holding *holding = NEW_MESSAGE(pool, holding);
    holding->version = version_copy(pool, manifest->version);
    holding->file_count = (uint32_t)manifest->n_files;
    holding->files.len = (manifest->n_files + 7) / 8;
    holding->files.data = pool_alloc(pool, holding->files.len);
    for (size_t i = 0; i < manifest->n_files; i++) {
        const Dt__File *file = manifest->files[i];
        struct stat info;
        if (file->kind == DT__FILE_KIND__FILE_LINK ||
            (stat(vault_content_path(&scratch, vault, file), &info) == 0 &&
             (uint64_t)info.st_size == file->size))
            holding->files.data[i / 8] |= (uint8_t)(1 << i % 8);
    }
    return holding;
}

Dt__Manifest *vault_newest_whole(struct pool *pool, const char *vault)
{
    struct manifests all = vault_manifests(pool, vault);
    for (size_t i = 0; i < all.count; i++)
        if (holding_is_whole(vault_holding(pool, vault, all.items[i])))
            return all.items[i];
    return NULL;
}

static int compare_names(const void *left, const void *right)
{
    return strncmp(*(char *const *)left, *(char *const *)right, HASH_DIGITS);
}

static void add_names(struct pool *pool, struct strings *names, struct file_list files)
{
    for (size_t i = 0; i < files.count; i++)
        if (files.files[i]->hash.len)
            strings_add(pool, names, content_name(pool, files.files[i]));
}

void vault_prune(const char *vault, const struct vault_keep *keep)
{
    AUTO(pool_free) struct pool pool = {0};
    struct dt_err ignored;
    struct strings present, live = {0};
    /* Listed first, so that what arrives meanwhile, after its manifest, is left alone. */
    const char *folder = path_join(&pool, vault, CONTENTS);
    folder_list(&pool, AT_FDCWD, folder, &present, &ignored);
    struct manifests all = vault_manifests(&pool, vault);
    add_names(&pool, &live, keep->files);
    for (size_t i = 0, whole = 0; i < all.count; i++) {
        const Dt__Manifest *manifest = all.items[i];
        bool is_whole = holding_is_whole(vault_holding(&pool, vault, manifest));
        bool kept = (is_whole && whole++ < keep->newest) || i < keep->newest;
        for (size_t k = 0; k < keep->version_count; k++)
            kept = kept || version_compare(keep->versions[k], manifest->version) == 0;
        if (kept)
            add_names(&pool, &live, manifest_files(manifest));
        else
            unlink(manifest_path(&pool, vault, manifest->version));
    }
    if (live.count)
        qsort(live.items, live.count, sizeof(char *), compare_names);
    for (size_t i = 0; i < present.count; i++)
        if (!live.count ||
            !bsearch(&present.items[i], live.items, live.count, sizeof(char *), compare_names))
            unlink(path_join(&pool, folder, present.items[i]));
}

int vault_check_room(const char *vault, uint64_t bytes, uint64_t checkpoint_bytes,
                     struct dt_err *err)
{
    struct statvfs disk;
    if (make_folders(vault, err) < 0)
        return -1;
    if (bytes == 0 || statvfs(vault, &disk) < 0 || !disk.f_blocks) /* some mounts give no size */
        return 0;
    uint64_t free_bytes = (uint64_t)disk.f_bavail * disk.f_frsize;
    uint64_t spare = MIN((uint64_t)disk.f_blocks * disk.f_frsize / SPARE_SHARE, MOST_SPARE_BYTES);
    if (free_bytes >= bytes + checkpoint_bytes + spare)
        return 0;
    return dt_fail(err, DT_ELIMIT, "a larger --disk, or a smaller --keep-checkpoints",
                   "a copy of %s would leave too little of the disk", format_size(bytes).text);
}

int vault_pour(int from, int to, crypto_generichash_state *hash, uint64_t *bytes)
{
    AUTO(buf_free) struct buf room = {0};
    char *chunk = buf_reserve(&room, CHUNK_BYTES);
    crypto_generichash_init(hash, NULL, 0, CONTENT_HASH_BYTES);
    *bytes = 0;
    for (ssize_t got; (got = read(from, chunk, CHUNK_BYTES));) {
        if (got < 0 || (to >= 0 && io_write_all(to, chunk, (size_t)got, NEVER) < 0))
            return -1;
        crypto_generichash_update(hash, (uint8_t *)chunk, (size_t)got);
        *bytes += (uint64_t)got;
    }
    return 0;
}

bool vault_hash_matches(crypto_generichash_state *hash, const Dt__File *file)
{
    uint8_t digest[CONTENT_HASH_BYTES];
    crypto_generichash_final(hash, digest, sizeof digest);
    return file->hash.len == sizeof digest && memcmp(digest, file->hash.data, sizeof digest) == 0;
}

/* Nothing is flushed to the disk, as every use of contents checks their hash. */
int vault_add(struct pool *pool, const char *vault, int fd, Dt__File *file, struct dt_err *err)
{
    AUTO(pool_free) struct pool scratch = {0};
    const char *draft =
        pool_printf(&scratch, "%s/" CONTENTS "/new-%s", vault, text_random_hex(&scratch, 8));
    AUTO(io_close) int copy = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    crypto_generichash_state hash;
    uint64_t bytes;
    struct stat info;
    if (copy < 0 || vault_pour(fd, copy, &hash, &bytes) < 0 || fstat(fd, &info) < 0) {
        dt_err_set_errno(err, "cannot copy %s", file->path);
    } else if (bytes != file->size || !file_matches(file, &info)) {
        dt_err_set(err, DT_ESTATE, NULL, "%s changed while it was being copied", file->path);
    } else {
        file->hash =
            (ProtobufCBinaryData){CONTENT_HASH_BYTES, pool_alloc(pool, CONTENT_HASH_BYTES)};
        crypto_generichash_final(&hash, file->hash.data, file->hash.len);
        if (rename(draft, vault_content_path(&scratch, vault, file)) == 0)
            return 0;
        dt_err_set_errno(err, "cannot keep a copy of %s", file->path);
    }
    unlink(draft);
    return -1;
}

static int extract_contents(const char *source, const Dt__File *file, const char *draft,
                            struct dt_err *err)
{
    AUTO(io_close) int from = open(source, O_RDONLY | O_CLOEXEC);
    AUTO(io_close)
    int to = from < 0 ? -1 : open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    crypto_generichash_state hash;
    uint64_t bytes;
    if (to < 0 || vault_pour(from, to, &hash, &bytes) < 0)
        return dt_fail_errno(err, "cannot restore %s", file->path);
    if (!vault_hash_matches(&hash, file)) {
        unlink(source);
        return dt_fail(err, DT_ENOTFOUND, NULL, "the copy of %s is damaged", file->path);
    }
    /* Some scripts take the newest checkpoint by its time. */
    const int64_t billion = 1000000000, modified = MAX(file->modified_ns, 0);
    fchmod(to, (file->mode & 0755) | 0600);
    futimens(
        to, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, {modified / billion, modified % billion}});
    return 0;
}

int vault_extract(const char *vault, const Dt__File *file, const char *folder, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *path = path_join(&pool, folder, file->path), *parent = path_parent(&pool, path);
    const char *draft =
        pool_printf(&pool, "%s/" PARTIAL_FILE_PREFIX "%s", parent, text_random_hex(&pool, 8));
    if (folder_make(parent, 0777, err) < 0)
        return -1;
    int result = 0;
    if (file->kind != DT__FILE_KIND__FILE_LINK)
        result = extract_contents(vault_content_path(&pool, vault, file), file, draft, err);
    else if (symlink(file->target, draft) < 0)
        result = dt_fail_errno(err, "cannot restore %s", file->path);
    rmdir(path); /* an empty folder may have its name */
    if (result == 0 && rename(draft, path) < 0)
        result = dt_fail_errno(err, "cannot restore %s", file->path);
    if (result < 0)
        unlink(draft);
    return result;
}

/* Links come last, so that nothing is written through one. */
int vault_export(const char *vault, const char *folder, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct file_list files = manifest_files(vault_newest_whole(&pool, vault));
    const char *draft = pool_printf(&pool, "%s.partial", folder);
    if (path_remove(draft, err) < 0 || folder_make(draft, 0777, err) < 0)
        return -1;
    for (size_t i = 0; i < files.count; i++) {
        const Dt__File *file = files.files[i];
        bool is_link = file->kind == DT__FILE_KIND__FILE_LINK;
        if ((is_link
                 ? folder_make(path_parent(&pool, path_join(&pool, draft, file->path)), 0777, err)
                 : vault_extract(vault, file, draft, err)) < 0)
            return -1;
    }
    for (size_t i = 0; i < files.count; i++)
        if (files.files[i]->kind == DT__FILE_KIND__FILE_LINK &&
            symlink(files.files[i]->target, path_join(&pool, draft, files.files[i]->path)) < 0)
            return dt_fail_errno(err, "cannot restore %s", files.files[i]->path);
    if (path_remove(folder, err) < 0)
        return -1;
    return rename(draft, folder) < 0 ? dt_fail_errno(err, "cannot write %s", folder) : 0;
}

void vault_verify(const char *vault, const Dt__Manifest *manifest)
{
    for (size_t i = 0; i < manifest->n_files; i++) {
        AUTO(pool_free) struct pool pool = {0};
        const char *path = vault_content_path(&pool, vault, manifest->files[i]);
        AUTO(io_close)
        int fd = manifest->files[i]->hash.len ? open(path, O_RDONLY | O_CLOEXEC) : -1;
        crypto_generichash_state hash;
        uint64_t bytes;
        if (fd >= 0 && (vault_pour(fd, -1, &hash, &bytes) < 0 ||
                        !vault_hash_matches(&hash, manifest->files[i])))
            unlink(path);
    }
}

void vault_flush(const char *vault, const Dt__Manifest *manifest)
{
    AUTO(pool_free) struct pool pool = {0};
    for (size_t i = 0; i < manifest->n_files; i++) {
        AUTO(io_close)
        int fd = open(vault_content_path(&pool, vault, manifest->files[i]), O_RDONLY | O_CLOEXEC);
        if (fd >= 0)
            fsync(fd);
    }
}
