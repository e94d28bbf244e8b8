#include "tests/unit/unit.h"

#include "common/text.h"
#include "coordinator/sweep/trials_file.h"

/* As "a=1 b=2/a=3 b=4", or the error. */
static const char *read_trials(const char *text)
{
    const char *path = path_join(&pool, scratch, "trials");
    struct rows rows = {0};
    struct strings lines = {0};
    assert_int_equal(file_replace(path, text, strlen(text), 0600, SURVIVES_CRASH, &err), 0);
    if (trials_file_read(&pool, path, &rows, &err) < 0)
        return err.msg;
    for (size_t i = 0; i < rows.count; i++)
        strings_add(&pool, &lines, strings_join(&pool, &rows.items[i], " "));
    return strings_join(&pool, &lines, "/");
}

TEST(files_as_people_save_them_read_alike)
{
    static const char *const files[] = {
        "lr,note\n1e-3,a b\n0.10,=1+1\n",
        "\xef\xbb\xbflr,note\r\n1e-3,a b\r\n0.10,=1+1",
        "lr;note;\r1e-3;a b;\r;;\r0.10;=1+1;\r",
        "\nlr\tnote\n1e-3\t a b \n\n0.10\t=1+1\n  \n",
        "sep=|\n\"lr\"|\"note\"\n\"1e-3\"|\"a b\"\n\"0.10\"|\"=1+1\"\n",
        " lr , note \n1e-3, a b\nlr,note\n0.10, \"=1+1\"\n",
        "{\"lr\": 1e-3, \"note\": \"a b\"}\r\n\r\n{\"lr\": 0.10, \"note\": \"=1+1\"}\r\n",
        "[\n {\"lr\": \"1e-3\",\n  \"note\": \"a b\"},\n {\"lr\": 0.10, \"note\": \"=1+1\"}\n]\n",
    };
    for (size_t i = 0; i < COUNT_OF(files); i++)
        assert_string_equal(read_trials(files[i]), "lr=1e-3 note=a b/lr=0.10 note==1+1");
}

TEST(a_value_may_hold_any_separator)
{
    assert_string_equal(read_trials("v\na; b\nc|d\n\"e, \"\"f\"\"\"\n\"\"\"\"\n"),
                        "v=a; b/v=c|d/v=e, \"f\"/v=\"");
    assert_string_equal(read_trials("{\"v\": [1, 2], \"w\": true}"), "v=[1, 2] w=true");
}

TEST(what_is_ambiguous_or_broken_is_refused_by_its_line)
{
    static const char *const cases[][2] = {
        {"lr;n\n0,001;1\n", "line 2: lr is 0,001, which may be"},
        {"lr,n\n1,2\n\n0,001,1\n", "line 4: there are 3 values for 2 names"},
        {"lr,n\n1\n", "line 2: n has no value"},
        {"lr,n\n\"1,2\n", "line 2: a quote is never closed"},
        {"0.1,1\n0.2,2\n", "line 1: the first line must name the parameters"},
        {"lr,lr\n1,2\n", "lr is given twice"},
        {"lr\n", "it has no trials"},
        {"{\"lr\": 1}\n{\"lr\": null}\n", "line 2: no command line can hold null"},
        {"{\"lr\": 1}\n{\"lr\": 2\n", "expected a comma or a closing brace"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_contains(read_trials(cases[i][0]), cases[i][1]);
}

TEST(too_many_trials_are_refused)
{
    AUTO(buf_free) struct buf text = {0};
    buf_add_text(&text, "n\n");
    for (int i = 0; i <= 10000; i++)
        buf_printf(&text, "%d\n", i);
    assert_contains(read_trials(buf_text(&text)), "at most 10000 trials");
}

RUN_TESTS(CASE(files_as_people_save_them_read_alike), CASE(a_value_may_hold_any_separator),
          CASE(what_is_ambiguous_or_broken_is_refused_by_its_line),
          CASE(too_many_trials_are_refused))
