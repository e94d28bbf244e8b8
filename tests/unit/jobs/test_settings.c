#include "common/clock.h"
#include "common/text.h"
#include "coordinator/cli/args.h"
#include "coordinator/platforms/registry.h"
#include "lib/settings/job_settings.h"
#include "tests/unit/unit.h"

static int parse(const char *command, const char *line, struct settings *settings)
{
    const struct option_spec *tables[] = {
        settings_as_flags(&pool, command, (struct settings_taken){~0U, .names = "independent"}),
        NULL};
    struct strings words = {0};
    char *rest = pool_string(&pool, line);
    for (char *word; (word = text_split(&rest, ' '));)
        strings_add(&pool, &words, word);
    *settings = settings_defaults(&pool, command);
    return options_parse(&pool, tables, words.items, settings, &(struct operands){0}, &err);
}

static void assert_all_exist(const char *names)
{
    char *rest = names ? pool_string(&pool, names) : NULL;
    for (char *name; (name = text_split(&rest, ' '));)
        if (!setting_named(name))
            fail_msg("there is no setting named '%s'", name);
}

static void assert_sound(const char *command, const struct option_spec *flags)
{
    for (const struct option_spec *flag = flags; flag->name; flag++) {
        struct strings field = {0}; /* as large as any */
        if (flag->fallback && option_store(&pool, flag, flag->fallback, &field, &err) < 0)
            fail_msg("%s: the default of --%s %s", command, flag->name, err.msg);
        for (const struct option_spec *other = flags; other < flag; other++)
            if (text_equal(other->name, flag->name) ||
                (flag->letter && other->letter == flag->letter))
                fail_msg("%s: --%s clashes with --%s", command, flag->name, other->name);
    }
}

TEST(every_command_has_distinct_flags_with_sound_defaults)
{
    for (const struct command *const *command = all_commands; *command; command++) {
        const char *name = (*command)->name;
        assert_all_exist((*command)->settings.names);
        assert_sound(name,
                     options_join(&pool, command_own_flags(&pool, *command),
                                  settings_as_flags(&pool, name, command_settings(*command))));
    }
    assert_sound(AGENT_RUN, settings_as_flags(&pool, AGENT_RUN,
                                              (struct settings_taken){.groups = AGENT_SETTINGS}));
}

static bool is_a_command(const char *name)
{
    for (const struct command *const *command = all_commands; *command; command++)
        if (text_equal((*command)->name, name))
            return true;
    return text_equal(name, AGENT_RUN);
}

TEST(rows_name_only_what_exists_and_have_the_kinds_that_their_traits_need)
{
    for (const struct platform_ops *const *ops = all_platforms; *ops; ops++)
        assert_all_exist((*ops)->settings);
    EACH_SETTING (row) {
        for (size_t i = 0; i < COUNT_OF(row->variants) && row->variants[i].commands; i++) {
            char *rest = pool_string(&pool, row->variants[i].commands);
            for (char *name; (name = text_split(&rest, ' '));)
                assert_true(is_a_command(name));
        }
        if (row->honoured_by == SOME_PLATFORMS)
            assert_string_not_equal(platform_names(&pool, row, ","), "");
        if (row->groups & TARGET_SETTINGS)
            assert_int_equal(row->kind, OPTION_TEXT);
        if (row->traits & USES_LAPTOP)
            assert_true(row->kind == OPTION_TEXT || option_is_list(row->kind));
        if (row->traits & (ADDS_TO_FILE | SETS_VARIABLES))
            assert_true(option_is_list(row->kind));
        /* A path that travelled with the job would let a node choose what the laptop reads. */
        if (row->inherited && (row->traits & (IS_PATH | IS_PATH_OR_URL)))
            assert_true(row->traits & USES_LAPTOP);
    }
}

TEST(a_default_that_is_typed_counts_as_given)
{
    struct settings settings;
    assert_int_equal(parse("deploy", "--barrier-timeout 30m", &settings), 0);
    assert_true(settings.given.barrier_timeout_ms);
    assert_false(settings.given.grace_ms);
    assert_int_equal(settings.grace_ms, SECONDS(30));
    assert_int_equal(settings_defaults(&pool, AGENT_RUN).barrier_timeout_ms, MINUTES(15));
}

TEST(a_value_out_of_range_is_refused_with_the_range)
{
    const char *cases[][3] = {
        {"launch", "--nodes 0:4", "--nodes is from 1 to 1024, not '0:4'"},
        {"launch", "--nodes 4:2", "--nodes takes a MIN that is not above its MAX, not '4:2'"},
        {"rent", "--nodes 1:2", "--nodes takes a whole number, not '1:2'"},
        {"launch", "--budget 0", "--budget is above 0, not '0'"},
        {"launch", "--max-hours 1000001", "--max-hours is at most 1000000, not '1000001'"},
        {"launch", "--hang-timeout 1s", "--hang-timeout is 0, or at least 3s, not '1s'"},
        {"launch", "--idle-timeout 0", "--idle-timeout is at least 3s, not '0'"},
        {"launch", "--log-limit 5K", "--log-limit is at least 1M, not '5K'"},
        {"launch", "--mesh maybe", "--mesh takes auto, on or off, not 'maybe'"},
        {"launch", "--backend job", "--backend takes only local, not 'job'"},
        {AGENT_RUN, "--node-timeout 2", "--node-timeout is at least 3s, not '2'"},
    };
    struct settings settings;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(parse(cases[i][0], cases[i][1], &settings), -1);
        assert_string_equal(err.msg, cases[i][2]);
    }
    assert_int_equal(parse("launch", "--hang-timeout 0", &settings), 0);
    assert_int_equal(
        parse(AGENT_RUN, "--shutdown-timeout 48h --max-restarts 9999999999", &settings), 0);
    assert_int_equal(parse("rent", "--idle-timeout 0", &settings), 0);
}

static const char *sample_for(const struct setting *row)
{
    switch (row->kind) {
    case OPTION_CHOICE:
        return strrchr(row->value_name, '|') + 1;
    case OPTION_COUNT:
        return "7";
    case OPTION_DECIMAL:
        return "0.0625";
    case OPTION_DURATION:
        return "3661001ms";
    case OPTION_SIZE:
        return "1048577";
    default:
        return text_equal(row->name, "framework") ? "dask" : "-A=(.)\n\u00a0";
    }
}

/* So a new row needs no test of its own plumbing. */
TEST(every_inherited_setting_travels_with_the_job_or_is_withheld)
{
    EACH_SETTING (row) {
        if (!row->inherited)
            continue;
        const char *word = row->kind == OPTION_SWITCH
                               ? pool_printf(&pool, "--%s", row->name)
                               : pool_printf(&pool, "--%s=%s", row->name, sample_for(row));
        struct settings given, back;
        Dt__JobSpec *spec = NEW_MESSAGE(&pool, job_spec);
        assert_int_equal(parse("deploy", word, &given), 0);
        job_spec_apply_settings(&pool, spec, &given, &err); /* a sample need not make a sound job */
        assert_int_equal(settings_of_job(&pool, message_copy(&pool, spec), &back, &err), 0);
        bool is_withheld = row->traits & USES_LAPTOP;
        assert_int_equal(spec->settings->n_withheld, is_withheld);
        assert_int_equal(setting_is_given(row, &back), !is_withheld);
        struct strings words = {0};
        setting_add_words(&pool, row, &back, &words);
        assert_string_equal(strings_join(&pool, &words, "|"), is_withheld ? "" : word);
    }
}

TEST(a_node_cannot_name_the_laptops_files_or_credentials)
{
    char *lies[] = {"--workdir=/",
                    "--env-file=/e",
                    "--secret=KEY",
                    "--data=/root/.ssh",
                    "--checkpoint-store=s3://theirs",
                    "--notify=http://127.0.0.1/",
                    "--output=/"};
    for (size_t i = 0; i < COUNT_OF(lies); i++) {
        struct settings settings;
        Dt__JobSpec *spec = NEW_MESSAGE(&pool, job_spec);
        spec->settings = NEW_MESSAGE(&pool, job_settings);
        spec->settings->flags = &lies[i];
        spec->settings->n_flags = 1;
        assert_int_equal(settings_of_job(&pool, spec, &settings, &err), -1);
        assert_contains(err.msg, "unknown flag");
    }
}

TEST(the_agent_is_told_what_it_would_not_assume_in_its_own_spelling)
{
    struct settings settings;
    struct strings words = {0};
    assert_int_equal(parse("launch", "--results a b --grace 90s --resume --spot", &settings), 0);
    settings_add_agent_words(&pool, &settings, &words);
    assert_string_equal(strings_join(&pool, &words, " "),
                        "--result=a --result=b --max-restarts=3 --shutdown-timeout=90s "
                        "--barrier-timeout=30m --resume");
}

RUN_TESTS(CASE(every_command_has_distinct_flags_with_sound_defaults),
          CASE(rows_name_only_what_exists_and_have_the_kinds_that_their_traits_need),
          CASE(a_default_that_is_typed_counts_as_given),
          CASE(a_value_out_of_range_is_refused_with_the_range),
          CASE(every_inherited_setting_travels_with_the_job_or_is_withheld),
          CASE(a_node_cannot_name_the_laptops_files_or_credentials),
          CASE(the_agent_is_told_what_it_would_not_assume_in_its_own_spelling))
