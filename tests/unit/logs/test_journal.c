#include <sodium.h>
#include <string.h>

#include "common/text.h"
#include "lib/job/journal.h"
#include "tests/unit/unit.h"

/* Appends the data of every line, after trimming it as a platform may. */
static void read_back(struct buf *lines, int32_t source, struct buf *data)
{
    AUTO(buf_free) struct buf held = {0};
    char *rest = buf_text(lines);
    assert_int_equal(strlen(rest), lines->len);
    for (char *line; (line = text_split(&rest, '\n')) && *line;) {
        struct log_record record;
        uint32_t node;
        assert_true(strlen(line) < 1000);
        assert_string_equal(line, text_printable(&pool, line));
        line = text_trim(line);
        assert_true(journal_parse(line, strlen(line), &node, &record, &held));
        assert_int_equal(node, 1023);
        assert_int_equal(record.source, source);
        buf_add(data, record.data, record.size);
    }
}

TEST(any_bytes_come_back_from_short_printable_lines)
{
    static const char awkward[] = "\\x41 \t\r\n\033[]+\xc3\xa9\xff";
    for (uint8_t round = 0; round < 200; round++) {
        AUTO(buf_free) struct buf lines = {0};
        AUTO(buf_free) struct buf data = {0};
        char written[3000];
        randombytes_buf_deterministic(written, sizeof written,
                                      (uint8_t[randombytes_SEEDBYTES]){round});
        for (size_t i = 0; i < sizeof written && round % 2; i++)
            written[i] = awkward[(uint8_t)written[i] % sizeof awkward];
        journal_add_record(&lines, 1023,
                           &(struct log_record){7, 2, .data = written, .size = sizeof written});
        read_back(&lines, 7, &data);
        assert_int_equal(data.len, sizeof written);
        assert_memory_equal(data.data, written, sizeof written);
    }
}

TEST(a_long_status_comes_back_and_a_cut_one_does_not)
{
    AUTO(buf_free) struct buf lines = {0};
    AUTO(buf_free) struct buf data = {0};
    Dt__NodeStatus status = DT__NODE_STATUS__INIT;
    status.hostname = pool_printf(&pool, "%05000d", 1);
    journal_add_status(&lines, 1023, &status);
    read_back(&lines, JOURNAL_SOURCE_STATUS, &data);
    assert_string_equal(journal_read_status(&pool, &data)->hostname, status.hostname);
    data.len -= 901;
    assert_null(journal_read_status(&pool, &data));
}

TEST(other_lines_are_not_taken_for_the_journals)
{
    static const char *const others[] = {"",
                                         "[n",
                                         "[n0 a1 r]",
                                         "[n0 a1 r2",
                                         "[n0 a1 other] x",
                                         "[n99999999999 a1 r0] x",
                                         "srun: [n0 a1 r0] x"};
    AUTO(buf_free) struct buf held = {0};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_false(journal_parse(others[i], strlen(others[i]), &(uint32_t){0},
                                   &(struct log_record){0}, &held));
}

RUN_TESTS(CASE(any_bytes_come_back_from_short_printable_lines),
          CASE(a_long_status_comes_back_and_a_cut_one_does_not),
          CASE(other_lines_are_not_taken_for_the_journals))
