#include "lib/job/log_record.h"

void log_record_add(struct buf *out, const struct log_record *record)
{
    uint8_t header[LOG_HEADER_BYTES];
    le_put(header, record->size, 4);
    le_put(header + 4, (uint32_t)record->source, 4);
    le_put(header + 8, record->attempt, 4);
    le_put(header + 12, record->time_ms, 8);
    buf_add(out, header, sizeof header);
    buf_add(out, record->data, record->size);
}

size_t log_record_parse(const char *data, size_t size, struct log_record *record)
{
    if (size < LOG_HEADER_BYTES)
        return 0;
    *record = (struct log_record){
        .size = le_get(data, 4),
        .source = (int32_t)le_get(data + 4, 4),
        .attempt = (uint32_t)le_get(data + 8, 4),
        .time_ms = le_get(data + 12, 8),
        .data = data + LOG_HEADER_BYTES,
    };
    if (record->size == 0 || record->size > LOG_DATA_LIMIT || record->source < LOG_SOURCE_NOTE ||
        record->size > size - LOG_HEADER_BYTES)
        return 0;
    return LOG_HEADER_BYTES + record->size;
}

bool log_is_selected(const Dt__LogRequest *request, int32_t source)
{
    switch (request->selection) {
    case DT__LOG_SELECTION__LOG_ONE_RANK:
        return source >= 0 && (uint32_t)source == request->rank;
    case DT__LOG_SELECTION__LOG_NO_WORKERS:
        return source < 0;
    case DT__LOG_SELECTION__LOG_SETUP:
        return source == LOG_SOURCE_SETUP;
    case DT__LOG_SELECTION__LOG_NOTES:
        return source == LOG_SOURCE_NOTE;
    default:
        return true;
    }
}

int log_batch_check(const Dt__LogBatch *batch, uint64_t offset, struct dt_err *err)
{
    if (batch->records.len && batch->next_offset <= offset)
        return dt_fail(err, DT_EPROTO, NULL, "its log does not advance");
    return 0;
}
