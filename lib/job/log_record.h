/* Log records, the same in the spool and on the wire: a 20-byte header, then the bytes as written.
 * The header holds length (4), source (4), attempt (4) and time (8), each little-endian. */
#pragma once

#include "proto/message.h"

enum {
    LOG_HEADER_BYTES = 20,
    LOG_DATA_LIMIT = 128 * 1024,
    /* Any other source is a rank. */
    LOG_SOURCE_SETUP = -1,
    LOG_SOURCE_NOTE = -2,
};

struct log_record {
    int32_t source;
    uint32_t attempt; /* 0 before the first */
    /* Since the attempt began on this node. The barrier makes that comparable between nodes. */
    uint64_t time_ms;
    const char *data;
    size_t size;
};

void log_record_add(struct buf *out, const struct log_record *record);
/* Returns the bytes that the record at `data` takes up, or 0 if it is cut short or damaged. */
size_t log_record_parse(const char *data, size_t size, struct log_record *record);
bool log_is_selected(const Dt__LogRequest *request, int32_t source);
/* Refuses records that do not lead past `offset`, which could come for ever. */
int log_batch_check(const Dt__LogBatch *batch, uint64_t offset, struct dt_err *err);
