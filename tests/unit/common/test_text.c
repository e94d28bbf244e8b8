#include "tests/unit/unit.h"

#include "common/text.h"
#include "common/units.h"

TEST(printable_text_cannot_steer_a_terminal)
{
    assert_string_equal(text_printable(&pool, "caf\xc3\xa9 \xe2\x96\x88\tok"),
                        "caf\xc3\xa9 \xe2\x96\x88\tok");
    assert_string_equal(text_printable(&pool, "\033[2J\033[31mred"), "red");
    assert_string_equal(text_printable(&pool, "\033]0;title\a"), "\\x1b]0;title\\x07");
    assert_string_equal(text_printable(&pool, "\xff\xc2\x9b\xe2\x96"), "\\xff\\xc2\\x9b\\xe2\\x96");
    AUTO(buf_free) struct buf kept = {0};
    text_add_printable(&kept, "\033[1;31ma\033[Ab\033[>4m", 17, KEEP_COLOURS);
    assert_string_equal(buf_text(&kept), "\033[1;31mab");
}

TEST(numbers_in_names_are_in_order_of_size)
{
    const char *const sorted[] = {"a-2", "e=1-s=9", "e=1-s=10", "e=1-s=10.pt", "e=2-s=1", "e=10"};
    for (size_t i = 0; i < COUNT_OF(sorted); i++)
        for (size_t j = 0; j < COUNT_OF(sorted); j++) {
            int order = text_compare_naturally(sorted[i], sorted[j]);
            assert_int_equal((order > 0) - (order < 0), (i > j) - (i < j));
        }
    assert_true(text_compare_naturally("step-0099", "step-0100") < 0);
}

TEST(line_ends_and_a_byte_order_mark_make_no_difference)
{
    static const char *const forms[] = {"a\n\u00e9\n", "a\r\n\u00e9\r\n", "\ufeffa\r\u00e9\r"};
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        AUTO(buf_free) struct buf out = {0};
        assert_int_equal(text_decode(forms[i], strlen(forms[i]), &out, &err), 0);
        assert_string_equal(buf_text(&out), "a\n\u00e9\n");
    }
}

TEST(what_is_not_utf8_is_refused_by_its_line)
{
    static const struct {
        const char *bytes;
        size_t size;
        const char *said;
    } forms[] = {{"a\0b", 3, "line 1"},
                 {"\xff\xfez\0", 4, "line 1"},
                 {"a\r\n\ncaf\xe9\n", 9, "line 3"},
                 {"a\n\xc3", 3, "line 2"}};
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        AUTO(buf_free) struct buf out = {0};
        assert_int_equal(text_decode(forms[i].bytes, forms[i].size, &out, &err), -1);
        assert_contains(err.msg, forms[i].said);
        assert_int_equal(out.len, 0);
    }
}

TEST(shortening_keeps_characters_whole)
{
    assert_string_equal(text_shorten(&pool, "\xc3\xa9\xc3\xa9\xc3\xa9\xc3\xa9\xc3\xa9\xc3\xa9", 5),
                        "\xc3\xa9\xc3\xa9...");
    assert_string_equal(text_shorten(&pool, "short", 5), "short");
}

TEST(durations_and_sizes_are_read_strictly)
{
    int64_t value;
    assert_true(parse_duration("90", &value) && value == 90000);
    assert_true(parse_duration("1.5h", &value) && value == 5400000);
    assert_true(parse_duration("1m30s", &value) && value == 90000);
    assert_true(parse_duration("250ms", &value) && value == 250);
    assert_true(parse_size("1.5K", &value) && value == 1536);
    assert_true(parse_size("256MiB", &value) && value == 256 << 20);
    const char *bad[] = {"",    "-1",   "1x",   "s",    "1e3",
                         "nan", "0x10", "1m30", "1..2", "9999999999999999d"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(parse_duration(bad[i], &value) || parse_size(bad[i], &value));
    assert_string_equal(format_duration(3725000).text, "1h02m");
    assert_string_equal(format_duration(65000).text, "1m05s");
    assert_string_equal(format_size(1536).text, "1.5 KiB");
}

RUN_TESTS(CASE(printable_text_cannot_steer_a_terminal), CASE(numbers_in_names_are_in_order_of_size),
          CASE(line_ends_and_a_byte_order_mark_make_no_difference),
          CASE(what_is_not_utf8_is_refused_by_its_line), CASE(shortening_keeps_characters_whole),
          CASE(durations_and_sizes_are_read_strictly))
