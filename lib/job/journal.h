/* A node's log and state as plain lines, for a platform that keeps nothing but a job's output:
 *
 *     [n0 a1 r3] a line of rank 3, on node 0, in attempt 1
 *     [n0 a0 setup]+a piece, of which the next line from that source has more
 *     [n0 a1 dtrain] a note
 *     [n0 a1 status] v1:NodeStatus in base64
 *
 * Platforms split long lines and mend bad text, so each line is short and printable: any other byte
 * is spelled \xNN. */
#pragma once

#include "lib/job/log_record.h"

#define JOURNAL_STATUS_MARK " status]"
#define JOURNAL_STATUS_START "v1:"
/* With --line-numbers, as in "#17 [n0 ...", for a platform that mixes up lines of the same time.
 * Its provider takes them off. */
#define JOURNAL_NUMBER_MARK "#"

enum {
    JOURNAL_SOURCE_STATUS = -3
};

void journal_add_record(struct buf *out, uint32_t node, const struct log_record *record);
void journal_add_status(struct buf *out, uint32_t node, const Dt__NodeStatus *status);

/* `line` has no newline. False if it is not the journal's. The record's data is kept in `scratch`,
 * and ends in a newline unless more is to come. */
bool journal_parse(const char *line, size_t size, uint32_t *node, struct log_record *record,
                   struct buf *scratch);
/* From all the data of one status. NULL if it is damaged. */
Dt__NodeStatus *journal_read_status(struct pool *pool, const struct buf *data);
