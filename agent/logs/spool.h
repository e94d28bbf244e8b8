/* A job's output on this node: log records in segment files, addressed by one growing offset.
 *
 * Writing never waits for a reader. Past the limit the oldest segment goes; on a full disk a few
 * MiB are kept in memory. Either way a reader is told how many bytes it missed. Any thread may
 * call any of these. */
#pragma once

#include "common/err.h"
#include "lib/job/log_record.h"

struct spool;

/* Takes up the segments that `folder` already holds. */
struct spool *spool_open(const char *folder, uint64_t limit);
void spool_close(struct spool *spool);

/* Later records belong to this attempt, and their times count from now. */
void spool_begin_attempt(struct spool *spool, uint32_t attempt);
void spool_write(struct spool *spool, int32_t source, const char *data, size_t size);
/* One line from the agent itself. */
void spool_note(struct spool *spool, const char *format, ...) PRINTF_LIKE(2, 3);

struct spool_reader {
    uint64_t offset;
    uint64_t lost_bytes; /* just before the records last read */
    bool caught_up;
};

/* Replaces `records` with the next whole records, and moves the reader on. */
void spool_read(struct spool *spool, struct spool_reader *reader, struct buf *records);
uint64_t spool_end(struct spool *spool);
/* The offsets at which segments start, oldest first, appended as uint64_t. */
void spool_list_starts(struct spool *spool, struct buf *starts);

/* A number that changes with every write and every spool_wake(). */
uint64_t spool_version(struct spool *spool);
void spool_wait(struct spool *spool, uint64_t seen_version, int64_t deadline);
/* Sleeps through a few lines, but not a note, a flood or spool_wake(). `seen_urges` starts at 0. */
void spool_gather(struct spool *spool, uint64_t *seen_urges, int64_t deadline);
void spool_wake(struct spool *spool);
