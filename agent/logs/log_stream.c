#include "agent/logs/log_stream.h"

#include <string.h>

#include "common/clock.h"

#define LIFE_SIGN_MS SECONDS(2)
#define SHORTEST_GATHER_MS 5
#define LONGEST_GATHER_MS 250
#define FLOOD_BYTES (16 * KIB)

/* Drops the other records in place. Returns how many line ends the workers wrote in the rest, if
 * `count_lines`. */
static uint64_t keep_selected(const Dt__LogRequest *request, struct buf *records, bool count_lines)
{
    uint64_t lines = 0;
    size_t kept = 0;
    struct log_record record;
    for (size_t at = 0, length; at < records->len; at += length) {
        length = log_record_parse(records->data + at, records->len - at, &record);
        if (!log_is_selected(request, record.source))
            continue;
        for (size_t i = 0; count_lines && record.source >= 0 && i < record.size; i++)
            lines += record.data[i] == '\n';
        if (kept != at)
            memmove(records->data + kept, records->data + at, length);
        kept += length;
    }
    records->len = kept;
    return lines;
}

struct landmark {
    uint64_t offset, lines;
};

/* The start of the latest batch that has more than the wanted lines from there on. */
static uint64_t find_tail(const Dt__LogRequest *request, struct spool *spool, struct buf *records)
{
    AUTO(buf_free) struct buf starts = {0};
    spool_list_starts(spool, &starts);
    uint64_t lines = 0, end = UINT64_MAX;
    for (size_t segment = starts.len / sizeof end; segment-- > 0;) {
        AUTO(buf_free) struct buf landmarks = {0};
        struct spool_reader reader = {.offset = ((uint64_t *)starts.data)[segment]};
        while (reader.offset < end && !reader.caught_up) {
            struct landmark landmark = {reader.offset, 0};
            spool_read(spool, &reader, records);
            landmark.lines = keep_selected(request, records, true);
            buf_add(&landmarks, &landmark, sizeof landmark);
        }
        for (size_t i = landmarks.len / sizeof(struct landmark); i-- > 0;) {
            const struct landmark *landmark = (struct landmark *)landmarks.data + i;
            end = landmark->offset;
            if ((lines += landmark->lines) > request->tail_lines)
                return end;
        }
    }
    return 0;
}

struct gathering {
    int64_t pause_ms, ended_at;
    uint64_t urges;
};

/* A message costs far more than a line, so a follower that has caught up lets some gather, and for
 * longer as long as they keep coming. */
static void gather(struct gathering *gathering, struct spool *spool, size_t bytes_sent)
{
    bool is_steady = clock_ms() - gathering->ended_at < LONGEST_GATHER_MS;
    gathering->pause_ms =
        is_steady ? MIN(gathering->pause_ms * 3 / 2, LONGEST_GATHER_MS) : SHORTEST_GATHER_MS;
    if (bytes_sent >= FLOOD_BYTES)
        clock_sleep(SHORTEST_GATHER_MS);
    else
        spool_gather(spool, &gathering->urges, clock_after(gathering->pause_ms));
    gathering->ended_at = clock_ms();
}

int log_stream_serve(struct rpc_call *call, const Dt__LogRequest *request, struct spool *spool,
                     int (*is_over)(void *context, Dt__LogUntil until), void *context,
                     struct dt_err *err)
{
    AUTO(buf_free) struct buf records = {0};
    struct spool_reader reader = {.offset = request->offset};
    if (request->tail_lines && !request->offset)
        reader.offset = find_tail(request, spool, &records);
    uint64_t end = request->until == DT__LOG_UNTIL__UNTIL_NOW ? spool_end(spool) : UINT64_MAX;
    bool told_caught_up = false;
    struct gathering gathering = {.pause_ms = SHORTEST_GATHER_MS};
    for (int64_t life_sign_at = clock_after(LIFE_SIGN_MS);;) {
        uint64_t version = spool_version(spool);
        int over = end == UINT64_MAX ? is_over(context, request->until) : 0;
        if (over < 0)
            return dt_fail(err, DT_EUNAVAILABLE, NULL, "the job is changing its members");
        if (over)
            end = spool_end(spool);
        spool_read(spool, &reader, &records);
        keep_selected(request, &records, false);
        if (records.len || reader.lost_bytes || (reader.caught_up && !told_caught_up) ||
            clock_left(life_sign_at) == 0) {
            Dt__LogBatch batch = DT__LOG_BATCH__INIT;
            batch.records = (ProtobufCBinaryData){records.len, (uint8_t *)records.data};
            batch.next_offset = reader.offset;
            batch.lost_bytes = reader.lost_bytes;
            batch.caught_up = told_caught_up = reader.caught_up;
            if (rpc_send(call, &batch, err) < 0)
                return -1;
            life_sign_at = clock_after(LIFE_SIGN_MS);
        }
        if (reader.offset >= end)
            return 0;
        if (reader.caught_up && records.len)
            gather(&gathering, spool, records.len);
        if (reader.caught_up)
            spool_wait(spool, version, life_sign_at);
    }
}
