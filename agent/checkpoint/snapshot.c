/* Copying the job's files aside. */
#include "agent/checkpoint/internal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "agent/checkpoint/formats.h"
#include "common/io.h"

#define RETRY_MS 20
#define CLOCK_TICK_NS 20000000 /* a change within one may leave a file's time as it was */

enum {
    OPEN_AT_ONCE = 512,
    READING_TRIES = 8,
    MOST_IN_A_UNIT = 1 + COUNT_OF(database_suffixes)
};

struct copying {
    struct checkpoints *checkpoints;
    const struct known_files *known;
    struct snapshot *snapshot;
    const char **unsteady;
};

struct batch {
    Dt__File *files[OPEN_AT_ONCE];
    int fds[OPEN_AT_ONCE];
    size_t count;
};

static void batch_close(struct batch *batch)
{
    while (batch->count)
        io_close(&batch->fds[--batch->count]);
}

const Dt__File *known_find(const struct known_files *known, const char *path, uint64_t stamp)
{
    for (size_t i = 0; i < COUNT_OF(known->lists); i++) {
        const Dt__File *file = file_list_find(&known->lists[i], path);
        if (file && (!stamp || file->stamp == stamp))
            return file;
    }
    return NULL;
}

static void take_contents(struct pool *pool, Dt__File *file, const Dt__File *known)
{
    file->hash =
        (ProtobufCBinaryData){known->hash.len, pool_copy(pool, known->hash.data, known->hash.len)};
    file->size = known->size;
    file->format = known->format;
    file->parts = NULL;
    file->n_parts = 0;
    for (size_t i = 0; i < known->n_parts; i++)
        POOL_APPEND(pool, file->parts, file->n_parts, message_copy(pool, known->parts[i]));
}

/* The version that it may have grown from. A save is written afresh, so looking would be waste. */
static const Dt__File *earlier_of(const struct copying *copying, const Dt__File *file)
{
    const Dt__File *earlier = known_find(copying->known, file->path, 0);
    bool may_share = earlier && earlier->hash.len && (file->use || file->size > earlier->size);
    return may_share ? earlier : NULL;
}

static int open_into(struct batch *batch, Dt__File *file, struct stat *info, struct dt_err *err)
{
    int fd = tree_open(file->origin);
    if (fd < 0 || fstat(fd, info) < 0) {
        bool has_changed = errno == ENOENT || errno == EWOULDBLOCK;
        io_close(&fd);
        dt_err_set_errno(err, "cannot read %s", file->path);
        if (has_changed)
            err->code = DT_ESTATE;
        return -1;
    }
    batch->files[batch->count] = file;
    batch->fds[batch->count++] = fd;
    return 0;
}

static int add(const struct copying *copying, int fd, Dt__File *file, struct dt_err *err)
{
    if (checkpoints_are_closed(copying->checkpoints))
        return dt_fail(err, DT_ESTATE, NULL, "the job has been closed");
    meter_add(checkpoints_local_meter(copying->checkpoints), file->size);
    return checkpoint_cache_add(&copying->snapshot->pool, copying->checkpoints->cache, fd, file,
                                earlier_of(copying, file), err);
}

static int copy_batch(const struct copying *copying, struct batch *batch, struct dt_err *err)
{
    for (size_t i = 0; i < batch->count; i++) {
        Dt__File *file = batch->files[i];
        struct stat info;
        Dt__FileFormat format = format_of(batch->fds[i], file->size);
        if (add(copying, batch->fds[i], file, err) < 0)
            return -1;
        if (fstat(batch->fds[i], &info) < 0 || !file_matches(file, &info))
            return dt_fail(err, DT_ESTATE, NULL, "%s changed while it was being copied",
                           file->path);
        if (format)
            file->format = format;
    }
    batch_close(batch);
    return 0;
}

static int compare_sizes(const void *left, const void *right)
{
    uint64_t a = (*(Dt__File *const *)left)->size, b = (*(Dt__File *const *)right)->size;
    return (a > b) - (a < b);
}

/* All are opened before any is read, so the script may meanwhile replace or delete them. Small ones
 * go first, as they are the ones that it rewrites often. */
static int copy_saved(const struct copying *copying, struct file_list files, struct dt_err *err)
{
    AUTO(batch_close) struct batch batch = {.count = 0};
    if (files.count)
        qsort(files.files, files.count, sizeof(Dt__File *), compare_sizes);
    for (size_t i = 0; i < files.count; i++) {
        struct stat info;
        Dt__File now;
        if (open_into(&batch, files.files[i], &info, err) < 0)
            return -1;
        file_describe(&now, &info);
        if (now.stamp != files.files[i]->stamp)
            return dt_fail(err, DT_ESTATE, NULL, "%s has changed", files.files[i]->path);
        if ((i + 1 == files.count || batch.count == OPEN_AT_ONCE) &&
            copy_batch(copying, &batch, err) < 0)
            return -1;
    }
    return 0;
}

/* As far as it went when it was listed. Half a row would spoil the one that is appended next. */
static int copy_appended(const struct copying *copying, Dt__File *file, struct dt_err *err)
{
    AUTO(batch_close) struct batch batch = {.count = 0};
    struct stat info;
    if (open_into(&batch, file, &info, err) < 0)
        return -1;
    uint64_t listed = file->size;
    if (file->format == DT__FILE_FORMAT__FORMAT_CUT)
        file->size = format_whole_lines(batch.fds[0], listed);
    if (file->size != listed) /* so the next snapshot does not take it for the whole file */
        file->stamp = 0;
    file->format = DT__FILE_FORMAT__FORMAT_UNKNOWN;
    return add(copying, batch.fds[0], file, err);
}

/* A database with its journals, or any other file that is in use. */
struct unit {
    Dt__File *files[MOST_IN_A_UNIT];
    size_t count;
};

static bool has_unlisted_journal(const struct unit *unit)
{
    AUTO(pool_free) struct pool pool = {0};
    size_t present = 1;
    struct stat info;
    for (size_t i = 0; i < COUNT_OF(database_suffixes); i++)
        present += stat(pool_printf(&pool, "%s%s", unit->files[0]->origin, database_suffixes[i]),
                        &info) == 0;
    for (size_t i = 1; i < unit->count; i++)
        present -= unit->files[i]->hash.len > 0;
    return present > 1;
}

static bool is_unchanged(int fd, const Dt__File *file)
{
    struct stat info;
    bool is_settled = file->modified_ns < clock_wall_ms() * 1000000 - CLOCK_TICK_NS;
    return (is_settled && fstat(fd, &info) == 0 && file_matches(file, &info)) ||
           file_begins_with(fd, file) > 0;
}

/* If nothing changed from before the first was read until after the last, they are as a crash at
 * one moment would leave them, which is what a database is made to survive. */
static int try_unit(const struct copying *copying, const struct unit *unit, struct dt_err *err)
{
    AUTO(batch_close) struct batch batch = {.count = 0};
    for (size_t i = 0; i < unit->count; i++) {
        struct stat info;
        unit->files[i]->hash.len = 0;
        if (open_into(&batch, unit->files[i], &info, err) == 0)
            file_describe(unit->files[i], &info);
        else if (!i || err->code != DT_ESTATE)
            return -1;
    }
    for (size_t i = 0; i < batch.count; i++) {
        batch.files[i]->format = format_of(batch.fds[i], batch.files[i]->size);
        if (batch.files[i]->format == DT__FILE_FORMAT__FORMAT_CUT)
            return dt_fail(err, DT_EPROTO, NULL, "it is unfinished");
        if (add(copying, batch.fds[i], batch.files[i], err) < 0)
            return -1;
    }
    bool is_steady = !has_unlisted_journal(unit);
    for (size_t i = 0; i < batch.count && is_steady; i++)
        is_steady = is_unchanged(batch.fds[i], batch.files[i]);
    return is_steady ? 0 : dt_fail(err, DT_ESTATE, NULL, "it changed while it was being copied");
}

/* A save that is stuck half way may have been open for long enough to pass for a file in use. */
static bool is_a_stuck_save(const struct copying *copying, const Dt__File *file)
{
    const Dt__File *earlier = known_find(copying->known, file->path, 0);
    return file->format == DT__FILE_FORMAT__FORMAT_CUT && earlier && !earlier->use &&
           file->size < earlier->size;
}

static void fall_back(const struct copying *copying, const struct unit *unit)
{
    for (size_t i = 0; i < unit->count; i++) {
        Dt__File *file = unit->files[i];
        const Dt__File *known = known_find(copying->known, file->path, 0);
        file->hash.len = 0;
        if (!known || !known->hash.len)
            continue;
        take_contents(&copying->snapshot->pool, file, known);
        file->stamp = known->stamp;
        file->modified_ns = known->modified_ns;
        file->use = known->use;
    }
    if (file_exists(unit->files[0]->origin))
        *copying->unsteady = unit->files[0]->path;
}

static int copy_unit(const struct copying *copying, const struct unit *unit, struct dt_err *err)
{
    Dt__File *file = unit->files[0];
    if (is_a_stuck_save(copying, file))
        return dt_fail(err, DT_EPROTO, NULL, "it is unfinished");
    if (file->use == DT__FILE_USE__USE_APPENDED)
        return copy_appended(copying, file, err);
    for (int tries = 1;; tries++) {
        if (try_unit(copying, unit, err) == 0)
            return 0;
        bool was_being_written = err->code == DT_ESTATE && file->use == DT__FILE_USE__USE_LIVE;
        if (!was_being_written || tries == READING_TRIES || !file_exists(file->origin))
            return -1;
        clock_sleep(randombytes_uniform(RETRY_MS)); /* to fall out of step with the writer */
    }
}

static int copy_in_use(const struct copying *copying, Dt__File *file, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct unit unit = {{file}, 1};
    for (size_t i = 0; i < COUNT_OF(database_suffixes); i++) {
        Dt__File *journal =
            file_list_find(&copying->snapshot->files,
                           pool_printf(&pool, "%s%s", file->path, database_suffixes[i]));
        if (journal && journal->use == DT__FILE_USE__USE_LIVE)
            unit.files[unit.count++] = journal;
    }
    int result = copy_unit(copying, &unit, err);
    if (result < 0 && err->code != DT_ESTATE && err->code != DT_EPROTO)
        return -1;
    if (result < 0)
        fall_back(copying, &unit);
    return 0;
}

/* For a journal, its database, with which it is copied. */
static Dt__File *head_of(const struct file_list *files, Dt__File *file)
{
    AUTO(pool_free) struct pool pool = {0};
    size_t length = file->use == DT__FILE_USE__USE_LIVE ? format_database_length(file->path) : 0;
    Dt__File *database =
        length ? file_list_find(files, pool_copy(&pool, file->path, length)) : NULL;
    return database && database->use == DT__FILE_USE__USE_LIVE ? database : file;
}

struct changed {
    struct file_list saved, in_use;
    uint64_t bytes;
};

static int find_changed(const struct copying *copying, struct pool *pool, struct changed *changed,
                        struct dt_err *err)
{
    struct snapshot *snapshot = copying->snapshot;
    for (size_t i = 0; i < snapshot->files.count; i++) {
        Dt__File *file = snapshot->files.files[i];
        if (file->kind != DT__FILE_KIND__FILE_REGULAR)
            continue;
        const Dt__File *known = known_find(copying->known, file->path, file->stamp);
        int is_held = known && known->hash.len && known->size == file->size
                          ? checkpoint_cache_holds(copying->checkpoints->cache, known, err)
                          : 0;
        if (is_held < 0)
            return -1;
        if (is_held) {
            take_contents(&snapshot->pool, file, known);
            continue;
        }
        const Dt__File *earlier = file->use ? earlier_of(copying, file) : NULL;
        changed->bytes += file->size - (earlier ? MIN(earlier->size, file->size) : 0);
        file_list_add(pool, file->use ? &changed->in_use : &changed->saved,
                      head_of(&snapshot->files, file));
    }
    file_list_sort(&changed->in_use);
    return 0;
}

int snapshot_copy(struct checkpoints *checkpoints, const struct known_files *known,
                  struct snapshot *snapshot, const char **unsteady, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct copying copying = {checkpoints, known, snapshot, unsteady};
    struct changed changed = {0};
    if (find_changed(&copying, &pool, &changed, err) < 0 ||
        checkpoint_cache_check_room(checkpoints->cache, changed.bytes, changed.bytes, err) < 0 ||
        copy_saved(&copying, changed.saved, err) < 0)
        return -1;
    for (size_t i = 0; i < changed.in_use.count; i++)
        if (copy_in_use(&copying, changed.in_use.files[i], err) < 0)
            return -1;
    size_t kept = 0;
    for (size_t i = 0; i < snapshot->files.count; i++) {
        Dt__File *file = snapshot->files.files[i];
        file->origin = "";
        if (file->kind != DT__FILE_KIND__FILE_REGULAR || file->hash.len)
            snapshot->files.files[kept++] = file;
    }
    snapshot->files.count = kept;
    return 0;
}
