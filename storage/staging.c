#include "storage/staging.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sodium.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/text.h"
#include "common/units.h"
#include "lib/files/file_receive.h"

#define PIECE_BYTES (8 * MIB)
#define OBJECT_LIMIT (8192 * GIB)
#define LOCK_NAME PARTIAL_FILE_PREFIX "lock"

enum {
    CONNECTIONS = 16,
    CHECKING_THREADS = 4
};

struct item {
    uint8_t *has; /* for each piece; NULL once the file is whole */
    atomic_size_t missing;
    struct shortcut *shortcut; /* for a file of several pieces, as the Hub counts each redirect */
};

struct staging {
    const Dt__DataSet *set;
    const char *folder;
    struct staging_watch watch;
    struct pool pool;
    int lock;
    struct item *items;
    _Atomic uint64_t total, done;
};

static size_t count_pieces(const Dt__Object *object)
{
    return object->has_no_ranges ? 1 : MAX((object->size + PIECE_BYTES - 1) / PIECE_BYTES, 1);
}

static uint64_t piece_length(const Dt__Object *object, size_t number)
{
    return object->has_no_ranges ? object->size
                                 : MIN(PIECE_BYTES, object->size - number * PIECE_BYTES);
}

static uint64_t identity(const Dt__Object *object)
{
    AUTO(buf_free) struct buf facts = {0};
    buf_printf(&facts, "%s\n%" PRIu64 "\n", object->path, object->size);
    if (object->hash.len)
        buf_add(&facts, object->hash.data, object->hash.len);
    else
        buf_printf(&facts, "%s\n%s\n%s\n%" PRId64, object->key, object->revision, object->etag,
                   object->modified_s);
    uint8_t hash[crypto_generichash_BYTES_MIN];
    crypto_generichash(hash, sizeof hash, (uint8_t *)facts.data, facts.len, NULL, 0);
    return le_get(hash, sizeof(uint64_t));
}

static long mark_of(const Dt__Object *object)
{
    return (long)(identity(object) % 999999999) + 1;
}

/* Some file systems keep whole seconds only. */
bool staging_has(const Dt__Object *object, const struct stat *file)
{
    long fraction = (long)(stat_modified_ns(file) % 1000000000);
    return S_ISREG(file->st_mode) &&
           (object->has_no_size || (uint64_t)file->st_size == object->size) &&
           (fraction == mark_of(object) ||
            (!fraction && object->modified_s && file->st_mtime == object->modified_s));
}

static void mark(int fd, const Dt__Object *object)
{
    struct timespec modified = {
        object->modified_s > 0 ? object->modified_s : clock_wall_ms() / 1000, mark_of(object)};
    futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, modified});
}

static char *partial_path(struct pool *pool, const struct staging *staging,
                          const Dt__Object *object)
{
    return pool_printf(pool, "%s/" PARTIAL_FILE_PREFIX "%016" PRIx64, staging->folder,
                       identity(object));
}

static bool has_right_hash(const struct staging *staging, const Dt__Object *object, int fd,
                           uint64_t size)
{
    struct digest digest;
    return digest_slice(object->hash_kind, (struct slice){fd, 0, size}, staging->watch.meter,
                        &digest, &(struct dt_err){0}) == 0 &&
           digest_matches(&digest, object->hash);
}

static int examine(void *context, struct web *unused, size_t index, struct dt_err *err)
{
    (void)unused;
    struct staging *staging = context;
    const Dt__Object *object = staging->set->objects[index];
    AUTO(pool_free) struct pool pool = {0};
    if (!file_path_is_safe(object->path) || object->size > OBJECT_LIMIT)
        return dt_fail(err, DT_EINVAL, NULL, "%.200s has an unsafe name, or is over 8 TiB",
                       object->path);
    const char *path = path_join(&pool, staging->folder, object->path);
    struct stat info;
    bool exists = stat(path, &info) == 0;
    meter_add(staging->watch.meter, 1);
    if (exists && staging_has(object, &info))
        return 0;
    bool may_be_it = exists && S_ISREG(info.st_mode) && object->hash_kind &&
                     (uint64_t)info.st_size == object->size;
    AUTO(io_close) int present = may_be_it ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (may_be_it && has_right_hash(staging, object, present, object->size)) {
        mark(present, object);
        return 0;
    }
    size_t count = count_pieces(object), missing = 0;
    uint8_t *has = staging->items[index].has = xcalloc(count, 1);
    AUTO(io_close)
    int partial = count > 1 ? open(partial_path(&pool, staging, object), O_RDONLY | O_CLOEXEC) : -1;
    if (partial >= 0 && pread(partial, has, count, (off_t)object->size) < 0)
        memset(has, 0, count);
    if (!memchr(has, 0, count)) /* so that something is left to finish it */
        has[count - 1] = 0;
    for (size_t i = 0; i < count; i++) {
        missing += !has[i];
        staging->total += has[i] ? 0 : piece_length(object, i);
    }
    staging->items[index].missing = missing;
    return 0;
}

/* On a file system that cannot lock, or be written, it goes on without. */
static int take_turn(struct staging *staging, struct dt_err *err)
{
    const char *path = path_join(&staging->pool, staging->folder, LOCK_NAME);
    for (struct stat info;; io_close(&staging->lock)) {
        if (cancellation_is_due(staging->watch.cancellation))
            return dt_fail(err, DT_ECANCELLED, NULL, "stopped");
        staging->lock = file_lock(path, clock_after(200), err);
        if (staging->lock < 0 ? err->code != DT_ETIMEOUT
                              : fstat(staging->lock, &info) < 0 || info.st_nlink)
            return 0;
    }
}

static int check_room(const struct staging *staging, struct dt_err *err)
{
    struct statvfs disk;
    if (statvfs(staging->folder, &disk) < 0 || !disk.f_blocks ||
        (uint64_t)disk.f_bavail * disk.f_frsize >= staging->total)
        return 0;
    return dt_fail(err, DT_ELIMIT, "a larger --disk", "%s more are needed in %s, and %s are free",
                   format_size(staging->total).text, staging->folder,
                   format_size((uint64_t)disk.f_bavail * disk.f_frsize).text);
}

struct staging *staging_open(const Dt__DataSet *set, const char *folder, struct staging_watch watch,
                             struct dt_err *err)
{
    struct staging *staging = xcalloc(1, sizeof *staging);
    *staging = (struct staging){set, .watch = watch, .lock = -1};
    staging->folder = pool_string(&staging->pool, folder);
    staging->items = POOL_NEW(&staging->pool, struct item, set->n_objects);
    for (size_t i = 0; i < set->n_objects; i++)
        if (set->objects[i]->redirects && count_pieces(set->objects[i]) > 1)
            staging->items[i].shortcut = shortcut_new();
    if (folder_make(folder, 0777, err) < 0 || take_turn(staging, err) < 0 ||
        web_each(set->n_objects, CHECKING_THREADS, watch.cancellation, examine, staging, err) < 0 ||
        check_room(staging, err) < 0)
        staging_close(&staging);
    return staging;
}

void staging_close(struct staging **reference)
{
    struct staging *staging = *reference;
    if (!staging)
        return;
    if (staging->lock >= 0)
        unlink(path_join(&staging->pool, staging->folder, LOCK_NAME));
    io_close(&staging->lock);
    for (size_t i = 0; i < staging->set->n_objects; i++) {
        free(staging->items[i].has);
        shortcut_free(staging->items[i].shortcut);
    }
    pool_free(&staging->pool);
    free(staging);
    *reference = NULL;
}

struct ranges staging_missing(struct staging *staging, struct pool *pool)
{
    struct ranges ranges = {0};
    for (uint32_t i = 0; i < staging->set->n_objects; i++) {
        const Dt__Object *object = staging->set->objects[i];
        for (size_t k = 0; staging->items[i].missing && k < count_pieces(object); k++) {
            if (staging->items[i].has[k])
                continue;
            Dt__Range *range = NEW_MESSAGE(pool, range);
            range->object = i;
            range->offset = k * PIECE_BYTES;
            range->length = object->has_no_size ? UINT64_MAX : piece_length(object, k);
            POOL_APPEND(pool, ranges.items, ranges.count, range);
        }
    }
    return ranges;
}

uint64_t staging_total_bytes(const struct staging *staging)
{
    return staging->total;
}

uint64_t staging_done_bytes(const struct staging *staging)
{
    return staging->done;
}

int piece_begin(struct piece *piece, struct staging *staging, const Dt__Range *range,
                struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const Dt__Object *object = staging->set->objects[range->object];
    *piece = (struct piece){staging, range, .written = 0};
    piece->fd =
        open(partial_path(&pool, staging, object), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC,
             object->is_executable ? 0777 : 0666);
    if (piece->fd < 0 || lseek(piece->fd, (off_t)range->offset, SEEK_SET) < 0)
        return dt_fail_errno(err, "cannot write in %s", staging->folder);
    return 0;
}

int piece_write(void *context, const char *data, size_t size, struct dt_err *err)
{
    struct piece *piece = context;
    struct staging *staging = piece->staging;
    if (io_write_all(piece->fd, data, size, NEVER) < 0)
        return dt_fail_errno(err, "cannot write in %s", staging->folder);
    piece->written += size;
    staging->done += size;
    meter_add(staging->watch.meter, size);
    return 0;
}

static int finish_file(const struct piece *piece, bool checks, struct dt_err *err)
{
    struct staging *staging = piece->staging;
    const Dt__Object *object = staging->set->objects[piece->range->object];
    AUTO(pool_free) struct pool pool = {0};
    const char *partial = partial_path(&pool, staging, object);
    const char *path = path_join(&pool, staging->folder, object->path);
    uint64_t size = object->has_no_size ? piece->written : object->size;
    if (checks && object->hash_kind && !has_right_hash(staging, object, piece->fd, size)) {
        unlink(partial);
        return dt_fail(err, DT_EPROTO, NULL, "its checksum is wrong");
    }
    if (ftruncate(piece->fd, (off_t)size) < 0)
        return dt_fail_errno(err, "cannot write it");
    mark(piece->fd, object);
    if (rename(partial, path) == 0)
        return 0;
    if (errno == ENOENT && folder_make(path_parent(&pool, path), 0777, err) < 0)
        return -1;
    return rename(partial, path) < 0 ? dt_fail_errno(err, "cannot write it") : 0;
}

int piece_finish(struct piece *piece, bool checks, struct dt_err *err)
{
    const Dt__Object *object = piece->staging->set->objects[piece->range->object];
    struct item *item = &piece->staging->items[piece->range->object];
    size_t count = count_pieces(object), number = piece->range->offset / PIECE_BYTES;
    /* With no checksum, nothing else would notice what a loss of power has undone. */
    if (count > 1 && ((!object->hash_kind && fsync(piece->fd) < 0) ||
                      pwrite(piece->fd, "\1", 1, (off_t)(object->size + number)) < 0))
        return dt_fail_errno(err, "cannot write it");
    item->has[number] = true;
    if (--item->missing || finish_file(piece, checks, err) == 0)
        return 0;
    memset(item->has, 0, count);
    item->missing = count;
    piece->staging->total += object->size;
    return -1;
}

void piece_close(struct piece *piece)
{
    if (piece->staging)
        io_close(&piece->fd);
}

struct round {
    struct staging *staging;
    struct store *store;
    struct ranges ranges;
    bool is_last;
};

/* Gives the error the code that says whose fault it is. */
static void assign_blame(const struct download *download, struct dt_err *err)
{
    if (err->code == DT_ECANCELLED)
        return;
    if (download->failure == SINK_FAILED)
        err->code = err->code == DT_ELIMIT ? DT_ELIMIT : DT_EFAILED;
    else if (download->failure == SOURCE_UNREACHED)
        err->code = DT_EUNAVAILABLE;
    else if (!dt_err_is_transient(err) && !staging_blames_source(err->code))
        err->code = DT_EINVAL;
}

bool staging_blames_source(enum dt_code code)
{
    return code == DT_EDENIED || code == DT_ENOTFOUND || code == DT_EINVAL;
}

static int download_piece(void *context, struct web *web, size_t index, struct dt_err *err)
{
    const struct round *round = context;
    const Dt__Range *range = round->ranges.items[index];
    const Dt__DataSet *set = round->staging->set;
    AUTO(piece_close) struct piece piece = {0};
    struct download download = {web,
                                round->store,
                                set->bearer,
                                set->objects[range->object],
                                range->offset,
                                range->length,
                                {piece_write, &piece},
                                .shortcut = round->staging->items[range->object].shortcut,
                                .failure = SINK_FAILED};
    if (!round->store && !*download.object->url)
        return 0;
    if (piece_begin(&piece, round->staging, range, err) == 0 &&
        download_range(&download, err) == 0) {
        if (piece_finish(&piece, !download.is_opaque, err) == 0 ||
            (!round->is_last && err->code == DT_EPROTO))
            return 0;
        download.failure = err->code == DT_EPROTO ? SOURCE_REFUSED : SINK_FAILED;
    }
    assign_blame(&download, err);
    return dt_wrap(err, "%.200s", download.object->path);
}

/* What arrives damaged gets a second try. */
int staging_download(struct staging *staging, struct store *store, struct dt_err *err)
{
    for (int tries = 1; tries <= 2; tries++) {
        AUTO(pool_free) struct pool pool = {0};
        struct round round = {staging, store, staging_missing(staging, &pool), tries == 2};
        if (web_each(round.ranges.count, CONNECTIONS, staging->watch.cancellation, download_piece,
                     &round, err) < 0)
            return -1;
    }
    return 0;
}
