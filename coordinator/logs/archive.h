/* A node's log as a supervisor has received it, which outlives the node: its batches in a file.
 * An empty batch that has `caught_up` closes a log that was read to its end. Version 1 has none. */
#pragma once

#include "coordinator/runs/run.h"

struct archive {
    int fd;
    uint64_t size, next_offset;
    uint64_t unstated_loss; /* bytes, for the next batch that can be written to tell of */
};

/* "JOB.INDEX.NODE_ID.v2" in `folder`. */
char *archive_path(struct pool *pool, const char *folder, const char *job_id, uint32_t index,
                   const char *node_id);
/* Goes on after the last whole batch. */
int archive_open(struct archive *archive, const char *path, struct dt_err *err);
/* Past the limit it starts afresh, and a full disk loses the batch. Either loss is noted. */
void archive_add(struct archive *archive, const Dt__LogBatch *batch, uint64_t limit);
/* The node has said that there is no more. */
void archive_end(struct archive *archive);
void archive_close(struct archive *archive);
/* The next batch of a file that is open for reading, or NULL. */
Dt__LogBatch *archive_read(int fd, struct pool *pool);
/* Whether the log in that file was read to its end. */
bool archive_is_whole(const char *path);
/* Leaves out of a kept batch what lies before `offset` in the node's log. */
void archive_skip_to(Dt__LogBatch *batch, uint64_t offset);

struct archived {
    const char *path, *job_id, *node_id;
    uint32_t index;
    bool marks_its_end; /* if the log was read that far */
};

struct archives {
    struct archived *items;
    size_t count;
};

/* Of `past_run`, or with NULL of the cluster's latest. */
struct archives archives_find(struct pool *pool, const char *cluster, const struct run *past_run);
