#include "tests/unit/unit.h"

#include <unistd.h>

#include "common/words.h"
#include "coordinator/job/job_file.h"

/* Reading a file fills no field, so no offset is given. */
static const struct option_spec job_flags[] = {
    {.name = "script", .kind = OPTION_TEXT},
    {.name = "workdir", .kind = OPTION_TEXT},
    {.name = "setup", .kind = OPTION_TEXT},
    {.name = "force-setup", .kind = OPTION_SWITCH},
    {.name = "env", .letter = 'e', .kind = OPTION_REPEATED},
    {.name = "secret", .kind = OPTION_REPEATED},
    {.name = "env-file", .kind = OPTION_REPEATED},
    {.name = "results", .kind = OPTION_WORDS},
    {.name = "grace", .kind = OPTION_DURATION},
    {0},
};
static const struct option_spec rent_flags[] = {
    {.name = "nodes", .letter = 'n', .kind = OPTION_TEXT},
    {.name = "region", .kind = OPTION_TEXT},
    {.name = "max-price", .kind = OPTION_DECIMAL, .offset = 4096},
    {.name = "ssh-key", .kind = OPTION_TEXT},
    {.name = "yes", .letter = 'y', .kind = OPTION_SWITCH},
    {0},
};
static const struct option_spec *const tables[] = {job_flags, rent_flags, NULL};
static struct job_file file;

static int read_bytes(const char *path, const char *data, size_t size)
{
    assert_int_equal(chdir(scratch), 0);
    assert_int_equal(folder_make(path_parent(&pool, path), 0700, &err), 0);
    assert_int_equal(file_replace(path, data, size, 0600, SURVIVES_CRASH, &err), 0);
    return job_file_read(&pool, path, tables, &file, &err);
}

static const char *joined(const struct strings *list)
{
    return strings_join(&pool, list, "|");
}

static const char *flags_of(const char *text)
{
    if (read_bytes("dtrain.yaml", text, strlen(text)) < 0)
        fail_msg("%s", err.msg);
    return joined(&file.flags);
}

static void assert_refused(const char *text, const char *cause)
{
    if (read_bytes("dtrain.yaml", text, strlen(text)) == 0)
        fail_msg("accepted: %s", text);
    assert_int_equal(err.code, DT_EUSAGE);
    assert_contains(err.msg, "dtrain.yaml");
    assert_contains(err.msg, cause);
}

TEST(values_become_flags_as_written)
{
    assert_string_equal(flags_of("version: 1\nn: 2:4\nregion: NO\nmax_price: 0.40\nsetup: 007\n"),
                        "--nodes=2:4|--region=NO|--max-price=0.40|--setup=007");
    assert_string_equal(flags_of("setup: |\n  a\n  b\nregion: 'null'"),
                        "--setup=a\nb|--region=null");
    assert_string_equal(flags_of("force-setup: oN"), "--force-setup");
    assert_string_equal(flags_of("force-setup: False"), "");
    assert_string_equal(flags_of("results: [a b, -c]\nenv: A=1"),
                        "--results=a b|--results=-c|--env=A=1");
    assert_string_equal(flags_of("env:\n  B_c: off\n  A: ''"), "--env=B_c=off|--env=A=");
}

TEST(args_and_names_are_kept_apart)
{
    assert_string_equal(flags_of("args: [--lr, 1e-3, '', a b]\nquery: a b\nhosts: [c, d]"), "");
    assert_string_equal(joined(&file.args), "--lr|1e-3||a b");
    assert_string_equal(joined(&file.names), "a b|c|d");
    flags_of("args: |\n  --name 'a b' \\\n  --out $HOME\n");
    assert_string_equal(joined(&file.args), "--name|a b|--out|$HOME");
}

TEST(paths_start_from_the_file)
{
    const char *text = "script: a.py\nworkdir: /w\nenv-file: [../e]\nssh-key: ~/k\nresults: out";
    setenv("HOME", "/home/u", 1);
    assert_int_equal(read_bytes("job/d.yaml", text, strlen(text)), 0);
    assert_string_equal(joined(&file.flags), "--script=job/a.py|--workdir=/w|--env-file=job/../e|"
                                             "--ssh-key=/home/u/k|--results=out");
    unsetenv("HOME");
    assert_refused(text, "line 4: ssh-key: the path starts with ~");
}

TEST(untidy_files_read_like_clean_ones)
{
    assert_string_equal(flags_of(""), "");
    assert_string_equal(flags_of("# nothing\n---\n"), "");
    assert_string_equal(flags_of("\ufeffn :  2 \r\nregion: EU\r\n"), "--nodes=2|--region=EU");
    assert_int_equal(read_bytes("d.yaml", "\xff\xfen\0:\0 \0x\0", 10), 0);
    assert_string_equal(joined(&file.flags), "--nodes=x");
}

TEST(an_error_gives_the_line_the_key_and_the_cause)
{
    const char *cases[][2] = {
        {"max_price: $1", "line 2: max_price: takes a number"},
        {"grace: soon", "line 2: grace: takes a duration"},
        {"force-setup: 1", "line 2: force-setup: takes true or false"},
        {"nodes: 3", "line 2: nodes: nodes is given twice"},
        {"env:\n  A: 1\n  B: 2\n  A: 3", "line 5: env: A is given twice"},
        {"y: true", "line 2: y: --yes belongs on the command line"},
        {"file: a", "line 2: file: --file belongs on the command line"},
        {"script:\n\nregion: a", "line 2: script: the value is missing"},
        {"script: ~", "line 2: script: the value is null"},
        {"script: ''", "line 2: script: the value is empty"},
        {"results: []", "line 2: results: the list is empty"},
        {"script: \"a\\0b\"", "line 2: script: a NUL"},
        {"\"script\\0\": a", "line 2: in a key: a NUL"},
        {"script: [a]", "line 2: script: expected a single value, not a list"},
        {"args:\n- a\n- b: c", "line 4: args: expected a single value, not a mapping"},
        {"args:\n- a\n  - b", "line 3: args: this item runs on"},
        {"args: a 'b", "line 2: args: a single quote is never closed"},
        {"args: a \\\n  b", "line 2: args: backslashes continue"},
        {"env:\n  A=1\n  B=2", "line 3: env: several lines are not a list"},
        {"env: [A]", "line 2: env: expected NAME=value"},
        {"secret: A=b", "line 2: secret: takes a variable's name"},
        {"version: 0", "line 2: version: takes 1"},
        {"---\nn: 1", "line 2: a second document"},
        {"script: &a b", "line 2: anchors"},
        {"results: *a", "line 2: anchors"},
        {"setup: ! true", "line 2: tags"},
        {"env:\n\tA: 1", "line 3: YAML does not allow a tab"},
        {"region: \u201cEU\u201d", "line 2: region: curly quotes"},
        {"args: --name \u2018a b\u2019", "line 2: args: curly quotes"},
        {"region: 'EU\nscript: a\n", "line 2: a quote is never closed"},
        {"region:EU\nscript: a\n", "line 2: could not find expected ':'"},
        {"region:\u00a0EU", "line 2: a no-break space"},
        {"region:\u00a0EU\nscript: a", "line 2: a no-break space"},
        {"region: \u00a0EU", "line 2: a no-break space"},
        {"region: EU\u00a0", "line 2: a no-break space"},
        {"env:\n\u00a0\u00a0A: 1", "line 3: a no-break space"},
        {"env:\n \u00a0A: 1", "line 3: a no-break space"},
        {"env:\n  A:\u00a01\n  B: 2", "line 3: a no-break space"},
        {"env:\n  A: 1\n \u00a0 B: 2", "line 4: a no-break space"},
        {"args:\n-\u00a0a\n-\u00a0b", "line 3: a no-break space"},
        {"args:\n  -\u00a0a", "line 3: a no-break space"},
        {"setup: |\n\u00a0\u00a0true", "line 3: a no-break space"},
        {"region: caf\xe9 au lait", "line 2: invalid"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(pool_printf(&pool, "n: 2\n%s", cases[i][0]), cases[i][1]);
    assert_refused("```yaml\nn: 2\n```", "line 1: a Markdown code fence");
    assert_refused("- a", "line 1: expected a mapping");
}

TEST(hints_name_the_way_out)
{
    assert_refused("\nMax_Prize: 1", "line 2: Max_Prize: unknown key");
    assert_string_equal(err.hint, "max-price");
    assert_refused("novelty: 1\nversion: 2", "line 2: version: ");
    assert_string_equal(err.hint, "upgrade dtrain");
}

TEST(limits_are_enforced)
{
    char *text = memset(pool_alloc(&pool, 256 * KIB + 2), '[', 256 * KIB);
    assert_refused(text, "line 1: nested deeper than the limit of 8");
    assert_string_equal(flags_of(memset(text, '#', 256 * KIB)), "");
    assert_refused(memset(text, '#', 256 * KIB + 1), "larger than the limit");
}

TEST(words_are_split_as_a_shell_would)
{
    const char *cases[][2] = {
        {" \t\n", ""},
        {"a  'b c'\"d\" '' e\\ f", "a|b cd||e f"},
        {"'\\\"' \"\\\"\\$\\n'\" \\", "\\\"|\"$\\n'|\\"},
        {"a\\\nb \\\n c#d # note\n$E *", "ab|c#d|$E|*"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct strings words = {0};
        assert_int_equal(text_split_words(&pool, cases[i][0], &words, &err), 0);
        assert_string_equal(joined(&words), cases[i][1]);
    }
    struct strings words = {0};
    assert_int_equal(text_split_words(&pool, "a \"b\\\"", &words, &err), -1);
    assert_int_equal(words.count, 0);
}

RUN_TESTS(CASE(values_become_flags_as_written), CASE(args_and_names_are_kept_apart),
          CASE(paths_start_from_the_file), CASE(untidy_files_read_like_clean_ones),
          CASE(an_error_gives_the_line_the_key_and_the_cause), CASE(hints_name_the_way_out),
          CASE(limits_are_enforced), CASE(words_are_split_as_a_shell_would))
