#include "tests/unit/unit.h"

#include "coordinator/code/env_file.h"

TEST(the_usual_forms_are_read)
{
    struct strings env = {0};
    setenv("FROM_LAPTOP", "here", 1);
    assert_int_equal(
        env_file_parse(&pool,
                       "# comment\n\n  export A = plain text  # note\nB=\"x \\\"y\\\"\\n\"\n"
                       "C='$raw\\n'\nD=a#b\nE=\nF=\"two\nlines\"\nA2= # none\nFROM_LAPTOP\n"
                       "export=1\nD=last=wins",
                       &env, &err),
        0);
    assert_string_equal(strings_join(&pool, &env, "|"),
                        "A=plain text|B=x \"y\"\n|C=$raw\\n|D=last=wins|E=|F=two\nlines|A2=|"
                        "FROM_LAPTOP=here|export=1");
}

TEST(an_error_gives_the_line_and_never_the_value)
{
    const char *bad[] = {"A=1\nsk-secret\n", "A=1\nB=\"sk-secret\nC=1\n", "\nB='a'sk-secret",
                         "\n1B=sk-secret"};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        assert_int_equal(env_file_parse(&pool, bad[i], &(struct strings){0}, &err), -1);
        assert_contains(err.msg, "line 2: ");
        assert_null(strstr(err.msg, "secret"));
    }
}

TEST(references_are_expanded_as_by_dotenv)
{
    struct strings env = {0};
    setenv("FROM_LAPTOP", "here", 1);
    setenv("ROOT", "overruled", 1);
    assert_int_equal(
        env_file_parse(&pool,
                       "ROOT=/big\nA=${ROOT}/hf # note\nB=\"${A} ${FROM_LAPTOP}\"\n"
                       "C='${ROOT}'\nD=\"\\${ROOT}\"\nE=$ROOT${\nF=${UNSET_:-a b}${ROOT:-c}\n"
                       "G=<${UNSET_}>\nROOT=${ROOT}/more",
                       &env, &err),
        0);
    assert_string_equal(strings_join(&pool, &env, "|"),
                        "ROOT=/big/more|A=/big/hf|B=/big/hf here|C=${ROOT}|D=${ROOT}|E=$ROOT${|"
                        "F=a b/big|G=<>");
}

TEST(references_cannot_multiply_without_limit)
{
    AUTO(buf_free) struct buf text = {0};
    buf_add_text(&text, "A=x\n");
    for (int i = 0; i < 60; i++)
        buf_add_text(&text, "A=${A}${A}\n");
    assert_int_equal(env_file_parse(&pool, buf_text(&text), &(struct strings){0}, &err), -1);
    assert_contains(err.msg, "A is longer than 128 KiB");
}

RUN_TESTS(CASE(the_usual_forms_are_read), CASE(references_are_expanded_as_by_dotenv),
          CASE(references_cannot_multiply_without_limit),
          CASE(an_error_gives_the_line_and_never_the_value))
