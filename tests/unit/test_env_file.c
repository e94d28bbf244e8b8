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

RUN_TESTS(CASE(the_usual_forms_are_read), CASE(an_error_gives_the_line_and_never_the_value))
