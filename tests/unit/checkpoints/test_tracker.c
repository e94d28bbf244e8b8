/* Telling saves from logs and streams, even if the script acts in the middle of a look. */
#include <fcntl.h>
#include <unistd.h>

#include "agent/checkpoint/notices.h"
#include "agent/checkpoint/tracker.h"
#include "common/clock.h"
#include "common/text.h"
#include "tests/unit/unit.h"

#define SETTLE_MS MINUTES(1)
#define RECORD "\1\2\3\4 some bytes of no known format"

static int model = -1;
static bool finishes_during_the_look;

static void open_model(void)
{
    model = open(path_join(&pool, scratch, "model"), O_WRONLY | O_CREAT, 0600);
    assert_true(lseek(model, 0, SEEK_END) >= 0);
}

static void write_model(const char *bytes)
{
    assert_int_equal(write(model, bytes, strlen(bytes)), strlen(bytes));
}

static void finish_model(const char *bytes)
{
    write_model(bytes);
    close(model);
}

/* The Makefile has the linker send this call here. */
// NOLINTBEGIN(bugprone-reserved-identifier)
struct file_list __real_notices_open_files(struct pool *list_pool);
struct file_list __wrap_notices_open_files(struct pool *list_pool);
struct file_list __wrap_notices_open_files(struct pool *list_pool)
{
    if (finishes_during_the_look)
        finish_model(RECORD);
    finishes_during_the_look = false;
    return __real_notices_open_files(list_pool);
}
// NOLINTEND(bugprone-reserved-identifier)

static struct tracker *track_scratch(void)
{
    static struct scope_root root;
    static const Dt__StoredWorkspace record = DT__STORED_WORKSPACE__INIT;
    static const Dt__StoredStamps staged = DT__STORED_STAMPS__INIT;
    static const struct scope scope = {&root, .root_count = 1, .state_folder = "/nonexistent",
                                       .record = &record, .staged = &staged};
    root = (struct scope_root){"", path_real(&pool, scratch)};
    return tracker_new(&scope, (struct file_list){0}, (struct file_list){0}, SETTLE_MS);
}

static void look(struct tracker *tracker)
{
    /* A look passes over what has changed in its own millisecond. */
    for (int64_t began_at = clock_ms(); clock_ms() == began_at;) {
    }
    assert_int_equal(tracker_look(tracker, (struct steps){0}, WITH_A_WALK, &err), 0);
}

static Dt__FileUse use_in_the_end(struct tracker *tracker)
{
    look(tracker);
    assert_null(tracker_view(tracker)->being_saved);
    struct file_list files = tracker_files(tracker, &pool);
    tracker_free(tracker);
    return file_list_find(&files, "model")->use;
}

TEST(a_save_that_ends_just_after_a_walk_has_found_it_is_no_log)
{
    struct tracker *tracker = track_scratch();
    open_model();
    write_model(RECORD);
    finishes_during_the_look = true;
    look(tracker);
    assert_false(finishes_during_the_look);
    assert_int_equal(use_in_the_end(tracker), DT__FILE_USE__USE_SAVED);
}

TEST(a_save_that_ends_while_open_files_are_reviewed_is_no_log)
{
    struct tracker *tracker = track_scratch();
    open_model();
    write_model(RECORD);
    look(tracker);
    finishes_during_the_look = true;
    look(tracker);
    assert_false(finishes_during_the_look);
    assert_int_equal(use_in_the_end(tracker), DT__FILE_USE__USE_SAVED);
}

/* Only walks see what another machine appends in a shared folder, and it is never open here. */
TEST(a_file_that_changes_during_a_look_and_is_not_open_holds_up_no_save)
{
    struct tracker *tracker = track_scratch();
    open_model();
    write_model(RECORD);
    finishes_during_the_look = true;
    look(tracker);
    assert_null(tracker_view(tracker)->being_saved);
    open_model();
    finish_model(RECORD);
    assert_int_equal(use_in_the_end(tracker), DT__FILE_USE__USE_APPENDED);
}

static Dt__FileUse use_after_two_closes(const char *first, const char *second)
{
    struct tracker *tracker = track_scratch();
    open_model();
    finish_model(first);
    look(tracker);
    open_model();
    finish_model(second);
    return use_in_the_end(tracker);
}

/* As when each rank writes the same file, and one closes it while another has just begun. */
TEST(an_archive_that_was_closed_half_written_is_no_log)
{
    assert_int_equal(use_after_two_closes("PK\3\4" RECORD, "PK\5\6"), DT__FILE_USE__USE_SAVED);
}

TEST(a_file_that_grows_from_one_close_to_the_next_is_a_log)
{
    assert_int_equal(use_after_two_closes(RECORD, RECORD), DT__FILE_USE__USE_APPENDED);
}

static bool random_names_are_restless(int count)
{
    struct tracker *tracker = track_scratch();
    for (int i = 0; i < count; i++) {
        const char *name = pool_printf(&pool, "chunk-%c%c", 'a' + i / 26, 'a' + i % 26);
        close(open(path_join(&pool, scratch, name), O_WRONLY | O_CREAT, 0600));
    }
    look(tracker);
    bool are_restless = tracker_review_restless(tracker, true) != NULL;
    tracker_free(tracker);
    return are_restless;
}

TEST(a_slow_save_with_some_random_names_is_no_stream)
{
    assert_false(random_names_are_restless(50));
}

TEST(hundreds_of_random_names_with_no_pause_are_a_stream)
{
    assert_true(random_names_are_restless(500));
}

TEST(a_log_behind_a_link_is_measured_before_a_copy_even_if_walks_are_dear)
{
    for (int i = 0; i < 20000; i++)
        close(open(pool_printf(&pool, "%s/%d", scratch, i), O_WRONLY | O_CREAT, 0600));
    const char *outside = pool_printf(&pool, "%s-outside", scratch);
    model = open(outside, O_WRONLY | O_CREAT | O_APPEND, 0600);
    assert_int_equal(symlink(outside, path_join(&pool, scratch, "log")), 0);
    struct tracker *tracker = track_scratch();
    write_model("1\n");
    look(tracker);
    finish_model("2\n");
    assert_int_equal(tracker_look(tracker, (struct steps){0}, BEFORE_COPYING, &err), 0);
    struct file_list files = tracker_files(tracker, &pool);
    tracker_free(tracker);
    unlink(outside);
    assert_int_equal(file_list_find(&files, "log")->size, strlen("1\n2\n"));
}

RUN_TESTS(CASE(a_log_behind_a_link_is_measured_before_a_copy_even_if_walks_are_dear),
          CASE(a_save_that_ends_just_after_a_walk_has_found_it_is_no_log),
          CASE(a_save_that_ends_while_open_files_are_reviewed_is_no_log),
          CASE(a_file_that_changes_during_a_look_and_is_not_open_holds_up_no_save),
          CASE(a_slow_save_with_some_random_names_is_no_stream),
          CASE(hundreds_of_random_names_with_no_pause_are_a_stream),
          CASE(an_archive_that_was_closed_half_written_is_no_log),
          CASE(a_file_that_grows_from_one_close_to_the_next_is_a_log))
