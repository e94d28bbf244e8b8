/* A job's output: as it is stored, as it travels, and what is read out of it. */
#include <fcntl.h>
#include <math.h>

#include "agent/group/failure.h"
#include "agent/logs/mask.h"
#include "agent/logs/spool.h"
#include "agent/vitals/figures.h"
#include "common/files.h"
#include "common/io.h"
#include "common/text.h"
#include "coordinator/logs/archive.h"
#include "coordinator/logs/lines.h"
#include "coordinator/submit/reports.h"
#include "lib/job/journal.h"
#include "tests/fuzz/targets.h"

/* Returns how many bytes were whole records, each of which must be written again as it was. */
static size_t read_records(const char *data, size_t size)
{
    struct log_record record;
    size_t at = 0;
    for (size_t used; (used = log_record_parse(data + at, size - at, &record)); at += used) {
        AUTO(buf_free) struct buf again = {0};
        log_record_add(&again, &record);
        REQUIRE(used <= size - at && same_bytes(again.data, again.len, data + at, used));
    }
    return at;
}

static bool fuzz_log_records(struct trial *trial)
{
    struct part bytes = next_part(trial);
    return read_records(bytes.data, bytes.size);
}

/* Two segments as a crash may have left them. A reader must get past both, to what is new. */
static bool fuzz_log_spool(struct trial *trial)
{
    AUTO(buf_free) struct buf records = {0};
    const char *folder = fenced_folder_make(trial);
    next_as_file(trial, path_join(trial->pool, folder, "0000000000000000.v1"));
    next_as_file(trial, path_join(trial->pool, folder, "0000000000004000.v1"));
    struct spool *spool = spool_open(folder, MIB);
    spool_note(spool, "new");
    size_t reads = 0;
    for (struct spool_reader reader = {0}; !reader.caught_up; reads++) {
        uint64_t before = reader.offset;
        spool_read(spool, &reader, &records);
        REQUIRE(reader.offset > before);
        REQUIRE(read_records(buf_text(&records), records.len) == records.len);
    }
    REQUIRE(records.len > 4 && same_bytes(records.data + records.len - 4, 4, "new\n", 4));
    spool_close(spool);
    fenced_folder_remove(trial);
    return reads > 1;
}

/* What is added to a damaged archive must be found after its last whole batch. */
static bool fuzz_log_archive(struct trial *trial)
{
    const char *path = next_as_file(trial, "archive.v1");
    struct archive archive;
    Dt__LogBatch added = DT__LOG_BATCH__INIT;
    added.records = (ProtobufCBinaryData){3, (uint8_t *)"new"};
    REQUIRE(archive_open(&archive, path, trial->err) == 0);
    archive_add(&archive, &added, MIB);
    archive_close(&archive);

    AUTO(io_close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    const Dt__LogBatch *last = NULL;
    size_t count = 0;
    for (const Dt__LogBatch *batch; (batch = archive_read(fd, trial->pool)); count++)
        last = batch;
    REQUIRE(last && same_bytes(last->records.data, last->records.len, "new", 3));
    return count > 1;
}

/* A line a part. */
static bool fuzz_journal_lines(struct trial *trial)
{
    AUTO(reports_free) struct reports reports = {.count = 2};
    AUTO(buf_free) struct buf scratch = {0};
    while (has_part(trial)) {
        struct part line = next_part(trial);
        struct log_record record;
        uint32_t node;
        if (!journal_parse(line.data, line.size, &node, &record, &scratch))
            continue;
        REQUIRE(record.source >= JOURNAL_SOURCE_STATUS && record.size <= line.size);
        reports_take(&reports, node, &record);
    }
    return reports_get(&reports, trial->pool, 0);
}

/* Any output must come back from the journal as it was written. */
static bool fuzz_journal_round_trip(struct trial *trial)
{
    AUTO(buf_free) struct buf journal = {0}, scratch = {0}, read_back = {0};
    struct part output = next_part(trial);
    journal_add_record(&journal, 7, &(struct log_record){3, 1, 0, output.data, output.size});
    char *rest = buf_text(&journal);
    for (char *line; (line = text_split(&rest, '\n')) && rest;) {
        struct log_record record;
        uint32_t node;
        REQUIRE(strlen(line) < 1024 && journal_parse(line, strlen(line), &node, &record, &scratch));
        REQUIRE(node == 7 && record.source == 3 && record.attempt == 1);
        buf_add(&read_back, record.data, record.size);
    }
    REQUIRE(same_bytes(read_back.data, read_back.len, output.data, output.size));
    return output.size;
}

static void count_line(void *count, const char *line, size_t size)
{
    REQUIRE(!size || (!memchr(line, '\n', size) && !memchr(line, '\r', size)));
    ++*(size_t *)count;
}

/* A read a part. */
static bool fuzz_log_lines(struct trial *trial)
{
    size_t count = 0;
    struct lines lines = {0};
    struct line_sink sink = {count_line, &count};
    while (has_part(trial)) {
        struct part piece = next_part(trial);
        lines_feed(&lines, piece.data, piece.size, sink);
        lines_show_bar(&lines, sink);
    }
    lines_finish(&lines, sink);
    return count;
}

/* A read a part. How the output is divided must make no difference. */
static bool fuzz_secret_mask(struct trial *trial)
{
    static char *const secrets[] = {"hunter22", "abababab"};
    AUTO(buf_free) struct buf whole = {0}, piecewise = {0}, at_once = {0};
    struct mask first = {.secrets = secrets, .secret_count = COUNT_OF(secrets)}, second = first;
    while (has_part(trial)) {
        const char *piece = next_text(trial);
        buf_add_text(&whole, piece);
        mask_feed(&first, piece, strlen(piece), &piecewise);
    }
    mask_finish(&first, &piecewise);
    mask_feed(&second, buf_text(&whole), whole.len, &at_once);
    mask_finish(&second, &at_once);
    REQUIRE(text_equal(buf_text(&piecewise), buf_text(&at_once)));
    for (size_t i = 0; i < COUNT_OF(secrets); i++)
        REQUIRE(!strstr(piecewise.data, secrets[i]));
    return !text_equal(piecewise.data, whole.data);
}

static bool fuzz_log_figures(struct trial *trial)
{
    struct figure_reader reader;
    bool has_any = false;
    figure_reader_open(&reader, NULL, 0);
    while (has_part(trial)) {
        struct part text = next_part(trial);
        has_any |= figure_reader_take(&reader, text.data, text.size);
        const struct figures *found = &reader.figures;
        REQUIRE(!isinf(found->step) && !isinf(found->total) && !isinf(found->rate));
        REQUIRE(!(found->step < 0) && !(found->total < 0));
    }
    figure_reader_close(&reader);
    return has_any;
}

/* The value of --metric, then output. */
static bool fuzz_metric(struct trial *trial)
{
    char *given = next_text(trial);
    if (!judged(trial, metrics_check(&given, 1, trial->err) == 0))
        return false;
    struct part text = next_part(trial);
    struct figure_reader reader;
    figure_reader_open(&reader, &given, 1);
    REQUIRE(reader.metric_count == 1);
    bool has_any = figure_reader_take(&reader, text.data, text.size);
    figure_reader_close(&reader);
    return has_any;
}

static bool fuzz_last_words(struct trial *trial)
{
    struct failure failure = {.kind = DT__FAILURE_KIND__FAILURE_EXIT, .code = 1};
    failure_take_output(&failure, next_text(trial));
    failure_classify(&failure);
    REQUIRE(!strchr(failure_summary(trial->pool, &failure), '\n'));
    return failure.secondary || failure.out_of_memory;
}

const struct target log_targets[] = {
    TARGET(log_records),
    TARGET(log_spool),
    TARGET(log_archive),
    TARGET(journal_lines),
    TARGET(journal_round_trip),
    TARGET(log_lines),
    TARGET(secret_mask),
    TARGET(log_figures),
    TARGET(metric),
    TARGET(last_words),
    {0},
};
