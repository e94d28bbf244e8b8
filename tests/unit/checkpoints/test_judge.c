/* Telling whole saves from unfinished ones, by what a script has been seen to do. */
#include "agent/checkpoint/judge.h"
#include "common/clock.h"
#include "common/text.h"
#include "tests/unit/unit.h"

#define SIZE 1000

static struct script {
    struct habits habits;
    struct state state;
    int64_t now;
} script;

static void begin(void)
{
    habits_free(&script.habits);
    script = (struct script){.habits.settle_ms = SECONDS(5),
                             .state = {.number = 1, .went_on_at = -NEVER / 2, .seen_until = NEVER}};
}

static void remove_file(const char *path)
{
    struct file_list left = {0};
    for (size_t i = 0; i < script.state.files.count; i++)
        if (!text_equal(script.state.files.files[i]->path, path))
            file_list_add(&pool, &left, script.state.files.files[i]);
    script.state.files = left;
    script.state.changed_at = script.now;
}

static Dt__File *put(const char *path, uint64_t size, const char *renamed_from, uint32_t writer)
{
    script.now += 10;
    remove_file(path);
    remove_file(renamed_from);
    Dt__File *file = NEW_MESSAGE(&pool, file);
    file->path = (char *)path;
    file->kind = DT__FILE_KIND__FILE_REGULAR;
    file->size = size;
    file->born = script.state.number;
    file_list_add(&pool, &script.state.files, file);
    file_list_sort(&script.state.files);
    Dt__Write write = {.path = file->path, .size = size, .renamed_from = (char *)renamed_from};
    habits_note(&script.habits, (struct noted_write){&write, writer, .at = script.now});
    return file;
}

static void save(const char *paths)
{
    char *rest = pool_string(&pool, paths);
    for (const char *path; (path = text_split(&rest, ' '));)
        put(path, SIZE, "", 0);
}

static const char *verdict(void)
{
    habits_tidy(&script.habits, &script.state.files, &script.state.before);
    habits_confirm(&script.habits, script.state.went_on_at);
    struct doubt doubt = judge_state(&script.habits, &script.state, &pool);
    return doubt.why ? doubt.why : "whole";
}

static void commit_and_wait(void)
{
    assert_string_equal(verdict(), "whole");
    script.state.before = script.state.files;
    script.state.number++;
    script.now += MINUTES(1);
}

TEST(a_save_is_unfinished_until_it_has_changed_all_that_the_last_one_changed)
{
    begin();
    save("model optim");
    commit_and_wait();
    save("model");
    script.now += MINUTES(5);
    assert_contains(verdict(), "model was written but not yet optim");
    save("optim");
    assert_string_equal(verdict(), "whole");
}

TEST(numbers_do_not_make_a_save_another_kind)
{
    begin();
    save("s-90/model s-90/optim");
    commit_and_wait();
    save("s-100/model");
    assert_contains(verdict(), "not yet s-90/optim");
    save("s-100/optim");
    assert_string_equal(verdict(), "whole");
}

TEST(a_new_numbered_folder_is_unfinished_until_it_has_what_the_last_one_had)
{
    begin();
    save("s-1/model");
    commit_and_wait();
    save("s-2/draft");
    assert_contains(verdict(), "s-2 has no model yet");
    put("s-2/model", SIZE, "s-2/draft", 0);
    assert_string_equal(verdict(), "whole");
}

TEST(every_nodes_shard_is_awaited)
{
    begin();
    put("shard-0", SIZE, "", 0);
    put("shard-1", SIZE, "", 1);
    commit_and_wait();
    put("shard-1", SIZE, "", 1);
    assert_contains(verdict(), "not yet shard-0");
}

TEST(a_file_that_only_some_saves_write_is_not_awaited_once_training_goes_on)
{
    begin();
    save("last best");
    commit_and_wait();
    save("last");
    script.state.went_on_at = script.now;
    commit_and_wait();
    save("last");
    assert_string_equal(verdict(), "whole");
}

TEST(nor_is_it_once_a_silent_script_has_saved_again_without_it)
{
    begin();
    save("last best");
    commit_and_wait();
    save("last");
    script.now += MINUTES(1);
    save("last");
    assert_string_equal(verdict(), "whole");
}

TEST(a_best_model_that_opens_a_later_save_is_not_awaited_after_it)
{
    begin();
    save("last");
    commit_and_wait();
    save("best last");
    assert_string_equal(verdict(), "whole");
}

TEST(shards_of_one_node_are_awaited_in_any_order)
{
    begin();
    save("shard-0 shard-1");
    commit_and_wait();
    save("shard-1");
    assert_contains(verdict(), "not yet shard-0");
}

TEST(a_survivors_part_of_a_first_save_is_not_enough)
{
    begin();
    put("model-0", SIZE, "", 0);
    put("model-1", SIZE, "", 1);
    script.state.present = (struct presence){(uint32_t[]){0}, 1};
    assert_contains(verdict(), "may have had a part beside model-0");
    begin();
    save("model");
    script.state.present = (struct presence){(uint32_t[]){0}, 1};
    assert_string_equal(verdict(), "whole");
}

TEST(settings_that_came_before_the_first_save_are_no_part_of_it)
{
    begin();
    save("config model");
    commit_and_wait();
    save("model");
    assert_string_equal(verdict(), "whole");
}

TEST(a_draft_counts_once_it_is_renamed_into_place)
{
    begin();
    save("next");
    put("model", SIZE, "next", 0);
    commit_and_wait();
    save("next");
    assert_contains(verdict(), "next has not been renamed");
    put("model", SIZE / 2, "next", 0);
    assert_string_equal(verdict(), "whole");
}

TEST(a_file_that_is_much_shorter_than_before_is_doubted_until_training_goes_on)
{
    begin();
    save("model");
    commit_and_wait();
    put("model", SIZE / 2, "", 0);
    assert_contains(verdict(), "model has 500 B");
    script.state.went_on_at = script.now;
    assert_string_equal(verdict(), "whole");
}

TEST(a_file_without_its_formats_end_is_unfinished_even_in_a_first_save)
{
    begin();
    put("model", SIZE, "", 0)->format = DT__FILE_FORMAT__FORMAT_CUT;
    assert_contains(verdict(), "model was not written to its end");
}

TEST(a_save_that_was_deleted_stays_until_another_takes_its_place)
{
    begin();
    save("step-1");
    commit_and_wait();
    remove_file("step-1");
    assert_contains(verdict(), "step-1 has been deleted");
    save("step-2");
    assert_string_equal(verdict(), "whole");
}

TEST(a_first_save_waits_for_the_steps_to_go_on)
{
    begin();
    save("model");
    script.state.shows_steps = true;
    script.state.seen_until = script.now + SECONDS(10);
    assert_contains(verdict(), "training has not gone on");
    script.state.went_on_at = script.now;
    assert_string_equal(verdict(), "whole");
}

TEST(habits_outlast_the_attempt_that_showed_them)
{
    begin();
    save("model optim");
    commit_and_wait();
    Dt__Manifest *manifest = NEW_MESSAGE(&pool, manifest);
    habits_store(&script.habits, &pool, manifest);
    habits_load(&script.habits, manifest, 1);
    save("model");
    assert_contains(verdict(), "not yet optim");
}

static const char *verdict_in_a_pause(int64_t pause_ms)
{
    script.now += pause_ms;
    habits_note_pause(&script.habits);
    return verdict();
}

/* When the files are seen varies, as the agent looks only now and then. */
static int refusals_in_a_stream(int64_t pause_ms, int64_t jitter_ms)
{
    unsigned seed = (unsigned)jitter_ms;
    int refusals = 0;
    begin();
    for (int step = 1; step <= 100; step++) {
        save(pool_printf(&pool, "%d.png", step));
        script.now += rand_r(&seed) % jitter_ms;
        save("last.png");
        const char *said = verdict_in_a_pause(pause_ms - rand_r(&seed) % jitter_ms);
        refusals += !text_equal(said, "whole");
    }
    return refusals;
}

TEST(a_fast_stream_of_samples_holds_up_a_save_only_briefly)
{
    for (int pause_ms = 80; pause_ms < 400; pause_ms += 10)
        for (int jitter_ms = 1; jitter_ms < 60; jitter_ms += 5)
            assert_in_range(refusals_in_a_stream(pause_ms, jitter_ms), 0, 20);
}

static void assert_awaited_in_every_save(int64_t between_saves_ms, bool rests_between_saves)
{
    begin();
    save("model optim");
    commit_and_wait();
    for (int round = 0; round < 20; round++) {
        save("model");
        assert_contains(verdict_in_a_pause(SECONDS(10)), "not yet optim");
        save("optim");
        if (rests_between_saves)
            assert_string_equal(verdict_in_a_pause(0), "whole");
        script.now += between_saves_ms;
    }
}

TEST(a_save_that_always_stalls_in_the_middle_is_no_stream)
{
    assert_awaited_in_every_save(SECONDS(1), false);
    assert_awaited_in_every_save(100, true);
}

RUN_TESTS(CASE(a_new_numbered_folder_is_unfinished_until_it_has_what_the_last_one_had),
          CASE(a_save_is_unfinished_until_it_has_changed_all_that_the_last_one_changed),
          CASE(numbers_do_not_make_a_save_another_kind), CASE(every_nodes_shard_is_awaited),
          CASE(a_file_that_only_some_saves_write_is_not_awaited_once_training_goes_on),
          CASE(nor_is_it_once_a_silent_script_has_saved_again_without_it),
          CASE(a_best_model_that_opens_a_later_save_is_not_awaited_after_it),
          CASE(shards_of_one_node_are_awaited_in_any_order),
          CASE(a_survivors_part_of_a_first_save_is_not_enough),
          CASE(settings_that_came_before_the_first_save_are_no_part_of_it),
          CASE(a_draft_counts_once_it_is_renamed_into_place),
          CASE(a_file_that_is_much_shorter_than_before_is_doubted_until_training_goes_on),
          CASE(a_file_without_its_formats_end_is_unfinished_even_in_a_first_save),
          CASE(a_save_that_was_deleted_stays_until_another_takes_its_place),
          CASE(a_first_save_waits_for_the_steps_to_go_on),
          CASE(a_fast_stream_of_samples_holds_up_a_save_only_briefly),
          CASE(a_save_that_always_stalls_in_the_middle_is_no_stream),
          CASE(habits_outlast_the_attempt_that_showed_them))
