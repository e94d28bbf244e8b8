#include "tests/unit/unit.h"

#include <unistd.h>

#include "agent/logs/tap.h"
#include "coordinator/logs/lines.h"

/* Appends what there is to `text`, and returns how many bytes were reported lost. */
static uint64_t read_on(struct spool *spool, struct spool_reader *reader, struct buf *text)
{
    AUTO(buf_free) struct buf records = {0};
    uint64_t lost = 0;
    do {
        spool_read(spool, reader, &records);
        lost += reader->lost_bytes;
        struct log_record record;
        for (size_t at = 0; at < records.len; at += LOG_HEADER_BYTES + record.size) {
            assert_true(log_record_parse(records.data + at, records.len - at, &record));
            buf_add(text, record.data, record.size);
        }
    } while (!reader->caught_up);
    return lost;
}

TEST(every_byte_is_read_or_reported_lost)
{
    struct spool *spool = spool_open(scratch, MIB);
    char line[1000 - LOG_HEADER_BYTES] = "";
    for (int i = 0; i < 5000; i++)
        spool_write(spool, 0, line, sizeof line);
    AUTO(buf_free) struct buf text = {0};
    uint64_t lost = read_on(spool, &(struct spool_reader){0}, &text);
    assert_int_equal(lost / 1000 + text.len / sizeof line, 5000);
    assert_in_range(5000000 - lost, MIB * 3 / 4, MIB);
    spool_close(spool);
}

TEST(a_reader_goes_on_across_a_crash)
{
    struct spool *spool = spool_open(scratch, MIB);
    struct spool_reader early = {0}, late = {0};
    AUTO(buf_free) struct buf text = {0};
    spool_write(spool, 0, "one\n", 4);
    read_on(spool, &early, &text);
    spool_write(spool, 0, "torn\n", 5);
    spool_close(spool);
    const char *segment = path_join(&pool, scratch, "0000000000000000.v1");
    assert_int_equal(truncate(segment, 2 * LOG_HEADER_BYTES + 6), 0);

    spool = spool_open(scratch, MIB);
    spool_write(spool, 0, "two\n", 4);
    assert_int_equal(read_on(spool, &early, &text), LOG_HEADER_BYTES + 2);
    read_on(spool, &late, &text);
    assert_string_equal(buf_text(&text), "one\ntwo\none\ntwo\n");
    spool_close(spool);
}

TEST(a_secret_is_masked_wherever_the_reads_split_it)
{
    char *secrets[] = {"hunter2", "hunter2-long", "two\nlines"};
    const char *input = "hunhunter2 hunter2-long two\nlines two\nhunter2-lo";
    for (size_t split = 0; split <= strlen(input); split++) {
        struct mask mask = {.secrets = secrets, .secret_count = COUNT_OF(secrets)};
        AUTO(buf_free) struct buf out = {0};
        mask_feed(&mask, input, split, &out);
        mask_feed(&mask, input + split, strlen(input) - split, &out);
        mask_finish(&mask, &out);
        assert_string_equal(buf_text(&out), "hun*** *** *** two\n***-lo");
    }
}

TEST(last_lines_are_as_a_terminal_leaves_them)
{
    struct tap tap = {.spool = spool_open(scratch, MIB)};
    const char *output = "first\nsecond\r\n\n10%\r50%\r99%\r";
    tap_feed(&tap, output, strlen(output));
    char lines[64], tiny[3];
    tap_last_lines(&tap, 2, lines, sizeof lines);
    assert_string_equal(lines, "second\n99%");
    tap_last_lines(&tap, 5, tiny, sizeof tiny);
    assert_string_equal(tiny, "9%");
    tap_close(&tap);
    spool_close(tap.spool);
}

static void collect(void *out, const char *line, size_t size)
{
    buf_add(out, line, size);
    buf_add_text(out, "|");
}

TEST(lines_come_back_wherever_the_records_split_them)
{
    const char *input = "plain\n\ndos\r\n\r10%\r90%\nopen";
    for (size_t split = 0; split <= strlen(input); split++) {
        AUTO(buf_free) struct buf out = {0};
        struct line_sink sink = {collect, &out};
        struct lines lines = {0};
        lines_feed(&lines, input, split, sink);
        lines_feed(&lines, input + split, strlen(input) - split, sink);
        lines_finish(&lines, sink);
        assert_string_equal(buf_text(&out), "plain||dos|90%|open|");
    }
}

RUN_TESTS(CASE(every_byte_is_read_or_reported_lost), CASE(a_reader_goes_on_across_a_crash),
          CASE(a_secret_is_masked_wherever_the_reads_split_it),
          CASE(last_lines_are_as_a_terminal_leaves_them),
          CASE(lines_come_back_wherever_the_records_split_them))
