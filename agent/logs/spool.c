#define _GNU_SOURCE
#include "agent/logs/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/files.h"
#include "common/io.h"
#include "common/text.h"
#include "common/thread.h"

#define SEGMENT_SUFFIX ".v1"
#define READ_BYTES (256 * KIB)
#define MEMORY_SEGMENT_BYTES MIB
#define URGENT_BYTES (16 * KIB)

/* A restarted agent cannot know how far readers had got in what it held only in memory. So it
 * starts a new era of offsets, and none is ever used twice. */
#define ERA_BYTES ((uint64_t)1 << 48)

enum {
    SEGMENTS_IN_LIMIT = 16,
    MEMORY_SEGMENTS = 4,
    SEGMENT_SLOTS = 64
};

struct segment {
    uint64_t start, size;
    int fd;
    bool in_memory;
};

struct spool {
    struct monitor lock;
    struct pool pool;
    const char *folder;
    uint64_t limit, end, version;
    struct segment segments[SEGMENT_SLOTS];
    size_t count;
    bool last_is_open;
    uint32_t attempt;
    int64_t attempt_began;
    struct buf record;

    struct monitor urgency; /* apart from the lock, so that a mere line wakes no gatherer */
    uint64_t urges;
};

static void urge(struct spool *spool)
{
    HOLD(&spool->urgency);
    spool->urges++;
    monitor_notify(&spool->urgency);
}

static char *segment_path(struct pool *pool, const struct spool *spool, uint64_t start)
{
    return pool_printf(pool, "%s/%016" PRIx64 SEGMENT_SUFFIX, spool->folder, start);
}

static void drop_segment(struct spool *spool, size_t index)
{
    AUTO(pool_free) struct pool pool = {0};
    struct segment *segment = &spool->segments[index];
    unlink(segment_path(&pool, spool, segment->start));
    io_close(&segment->fd);
    memmove(segment, segment + 1, (--spool->count - index) * sizeof *segment);
}

static void make_room(struct spool *spool, bool in_memory, size_t needed)
{
    for (;;) {
        size_t oldest = 0, alike = 0;
        uint64_t bytes = needed;
        for (size_t i = spool->count; i-- > 0;) {
            if (spool->segments[i].in_memory == in_memory) {
                oldest = i;
                alike++;
                bytes += spool->segments[i].size;
            }
        }
        bool over = in_memory ? alike >= MEMORY_SEGMENTS : alike && bytes > spool->limit;
        if (!over && spool->count < SEGMENT_SLOTS)
            return;
        drop_segment(spool, oldest);
    }
}

static size_t segment_capacity(const struct spool *spool, bool in_memory)
{
    return in_memory ? MEMORY_SEGMENT_BYTES : spool->limit / SEGMENTS_IN_LIMIT;
}

static bool append_to_last(struct spool *spool)
{
    struct segment *last = &spool->segments[spool->count - 1];
    if (io_write_all(last->fd, spool->record.data, spool->record.len, NEVER) < 0)
        return false;
    last->size += spool->record.len;
    return true;
}

static bool append_to_new(struct spool *spool, bool in_memory)
{
    AUTO(pool_free) struct pool pool = {0};
    make_room(spool, in_memory, segment_capacity(spool, in_memory));
    int fd = in_memory ? memfd_create("dtrain-log", MFD_CLOEXEC)
                       : open(segment_path(&pool, spool, spool->end),
                              O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0)
        return false;
    spool->segments[spool->count++] = (struct segment){spool->end, 0, fd, in_memory};
    if (append_to_last(spool))
        return true;
    drop_segment(spool, spool->count - 1);
    return false;
}

/* Returns whether this record was the first for which the disk had no room. */
static bool append(struct spool *spool)
{
    const struct segment *last = spool->count ? &spool->segments[spool->count - 1] : NULL;
    bool was_in_memory = last && last->in_memory;
    bool fits = last && spool->last_is_open &&
                last->size + spool->record.len <= segment_capacity(spool, was_in_memory);
    spool->last_is_open = (fits && append_to_last(spool)) || append_to_new(spool, false) ||
                          append_to_new(spool, true);
    spool->end += spool->record.len;
    return !was_in_memory && spool->count && spool->segments[spool->count - 1].in_memory;
}

static bool write_record(struct spool *spool, int32_t source, const char *data, size_t size)
{
    uint64_t elapsed = (uint64_t)(clock_ms() - spool->attempt_began);
    spool->record.len = 0;
    log_record_add(&spool->record,
                   &(struct log_record){source, spool->attempt, elapsed, data, size});
    return append(spool);
}

void spool_write(struct spool *spool, int32_t source, const char *data, size_t size)
{
    static const char full[] = "the disk is full: only the newest output is kept, in memory\n";
    HOLD(&spool->lock);
    uint64_t began = spool->end;
    for (size_t at = 0; at < size; at += LOG_DATA_LIMIT)
        if (write_record(spool, source, data + at, MIN(size - at, LOG_DATA_LIMIT)))
            write_record(spool, LOG_SOURCE_NOTE, full, strlen(full));
    spool->version++;
    monitor_notify(&spool->lock);
    if (source == LOG_SOURCE_NOTE || began / URGENT_BYTES != spool->end / URGENT_BYTES)
        urge(spool);
}

void spool_note(struct spool *spool, const char *format, ...)
{
    AUTO(pool_free) struct pool pool = {0};
    va_list args;
    va_start(args, format);
    const char *line = pool_printf(&pool, "%s\n", pool_vprintf(&pool, format, args));
    va_end(args);
    spool_write(spool, LOG_SOURCE_NOTE, line, strlen(line));
}

void spool_begin_attempt(struct spool *spool, uint32_t attempt)
{
    HOLD(&spool->lock);
    spool->attempt = attempt;
    spool->attempt_began = clock_ms();
}

static size_t whole_records(const char *data, size_t size)
{
    size_t whole = 0;
    struct log_record record;
    for (size_t length; (length = log_record_parse(data + whole, size - whole, &record));)
        whole += length;
    return whole;
}

static void skip_to(struct spool_reader *reader, uint64_t offset)
{
    if (offset <= reader->offset)
        return;
    uint64_t era_start = offset / ERA_BYTES * ERA_BYTES;
    reader->lost_bytes += offset - MAX(reader->offset, era_start);
    reader->offset = offset;
}

void spool_read(struct spool *spool, struct spool_reader *reader, struct buf *records)
{
    HOLD(&spool->lock);
    records->len = reader->lost_bytes = 0;
    for (size_t i = 0; i < spool->count && records->len == 0; i++) {
        const struct segment *segment = &spool->segments[i];
        uint64_t end = segment->start + segment->size;
        if (end <= reader->offset)
            continue;
        skip_to(reader, segment->start);
        size_t size = MIN(end - reader->offset, READ_BYTES);
        ssize_t got = pread(segment->fd, buf_reserve(records, size), size,
                            (off_t)(reader->offset - segment->start));
        records->len = whole_records(records->data, (size_t)MAX(got, 0));
        reader->offset += records->len;
        if (records->len == 0) /* torn by a crash */
            skip_to(reader, end);
    }
    if (records->len == 0)
        skip_to(reader, spool->end);
    reader->caught_up = reader->offset >= spool->end;
}

uint64_t spool_end(struct spool *spool)
{
    HOLD(&spool->lock);
    return spool->end;
}

void spool_list_starts(struct spool *spool, struct buf *starts)
{
    HOLD(&spool->lock);
    for (size_t i = 0; i < spool->count; i++)
        buf_add(starts, &spool->segments[i].start, sizeof(uint64_t));
}

static void take_up_segments(struct spool *spool)
{
    struct strings names;
    struct dt_err ignored;
    folder_list(&spool->pool, AT_FDCWD, spool->folder, &names, &ignored);
    for (size_t i = 0; i < names.count; i++) {
        uint64_t start = strtoull(names.items[i], NULL, 16);
        int fd = open(segment_path(&spool->pool, spool, start), O_RDONLY | O_CLOEXEC);
        if (fd < 0)
            continue;
        if (spool->count == SEGMENT_SLOTS)
            drop_segment(spool, 0);
        off_t size = lseek(fd, 0, SEEK_END);
        spool->segments[spool->count++] =
            (struct segment){start, (uint64_t)MAX(size, 0), fd, false};
        spool->end = (start / ERA_BYTES + 1) * ERA_BYTES;
    }
}

struct spool *spool_open(const char *folder, uint64_t limit)
{
    struct spool *spool = xcalloc(1, sizeof *spool);
    monitor_init(&spool->lock);
    monitor_init(&spool->urgency);
    spool->folder = pool_string(&spool->pool, folder);
    spool->limit = limit;
    spool->attempt_began = clock_ms();
    struct dt_err memory_will_do;
    folder_make(folder, 0700, &memory_will_do);
    take_up_segments(spool);
    return spool;
}

void spool_close(struct spool *spool)
{
    for (size_t i = 0; i < spool->count; i++)
        io_close(&spool->segments[i].fd);
    buf_free(&spool->record);
    pool_free(&spool->pool);
    monitor_destroy(&spool->lock);
    monitor_destroy(&spool->urgency);
    free(spool);
}

uint64_t spool_version(struct spool *spool)
{
    HOLD(&spool->lock);
    return spool->version;
}

void spool_wait(struct spool *spool, uint64_t seen_version, int64_t deadline)
{
    HOLD(&spool->lock);
    while (spool->version == seen_version && monitor_wait(&spool->lock, deadline)) {
    }
}

void spool_gather(struct spool *spool, uint64_t *seen_urges, int64_t deadline)
{
    HOLD(&spool->urgency);
    while (spool->urges == *seen_urges && monitor_wait(&spool->urgency, deadline)) {
    }
    *seen_urges = spool->urges;
}

void spool_wake(struct spool *spool)
{
    HOLD(&spool->lock);
    spool->version++;
    monitor_notify(&spool->lock);
    urge(spool);
}
