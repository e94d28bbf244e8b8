#include "agent/checkpoint/habits.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/text.h"
#include "lib/checkpoint/save_layout.h"

#define SAME_BURST_MS 200
#define LONG_AGO (INT64_MIN / 4)

enum {
    MOST_ROLES = 4096,
    MOST_OF_ONE_SHAPE = 64, /* on one node; more are a stream of outputs, not a save's shards */
    MOST_DEADLOCKED_ROUNDS = 4,
    NEWCOMERS = 0
};

#define EACH_ROLE(each, habits)                                                                    \
    for (struct file_role * (each) = (habits)->roles; (each) < (habits)->roles + (habits)->count;  \
         (each)++)

struct moment {
    int64_t at;
    uint64_t step;
};

static void set_path(struct file_role *role, const char *path)
{
    role->path = xrealloc(role->path, strlen(path) + 1);
    stpcpy(role->path, path);
    role->shape = path_shape(path);
}

static struct file_role *add_role(struct habits *habits, const char *path, uint32_t writer)
{
    habits->roles = xrealloc(habits->roles, (habits->count + 1) * sizeof(struct file_role));
    struct file_role *role = &habits->roles[habits->count++];
    *role = (struct file_role){.writer = writer, .at = LONG_AGO};
    set_path(role, path);
    return role;
}

static void drop_role(struct habits *habits, struct file_role *role)
{
    free(role->path);
    *role = habits->roles[--habits->count];
}

void habits_free(struct habits *habits)
{
    while (habits->count)
        drop_role(habits, habits->roles);
    free(habits->roles);
    *habits = (struct habits){.settle_ms = habits->settle_ms};
}

void habits_load(struct habits *habits, const Dt__Manifest *manifest, size_t members)
{
    habits_free(habits);
    for (size_t i = 0; manifest && i < MIN(manifest->n_habits, MOST_ROLES); i++) {
        const Dt__Habit *habit = manifest->habits[i];
        if (habit->writer >= members)
            continue;
        struct file_role *role = add_role(habits, habit->path, habit->writer);
        role->group = habit->group;
        role->writes = habit->writes;
        role->size = habit->size;
        role->is_draft = habit->is_draft;
        role->is_optional = habit->is_optional;
        role->is_named = habit->is_named;
        role->is_written = true;
        role->order = ++habits->order;
        habits->last_group = MAX(habits->last_group, habit->group);
    }
}

void habits_forget_writer(struct habits *habits, uint32_t writer)
{
    for (size_t i = habits->count; i-- > 0;)
        if (habits->roles[i].writer == writer)
            drop_role(habits, &habits->roles[i]);
}

static int compare_orders(const void *left, const void *right)
{
    uint64_t a = ((const struct file_role *)left)->order,
             b = ((const struct file_role *)right)->order;
    return (a > b) - (a < b);
}

void habits_store(const struct habits *habits, struct pool *pool, Dt__Manifest *manifest)
{
    struct file_role *roles = pool_copy(pool, habits->roles, habits->count * sizeof *roles);
    qsort(roles, habits->count, sizeof *roles, compare_orders);
    for (const struct file_role *role = roles; role < roles + habits->count; role++) {
        /* As settings that are written at each start, which would then look like a save's start. */
        bool stands_apart =
            !role->group && role->writes_in_attempt && name_is_settings(role->path) &&
            (role + 1 == roles + habits->count || role[1].at - role->at >= habits->settle_ms) &&
            (role == roles || name_is_settings(role[-1].path) ||
             role->at - role[-1].at >= habits->settle_ms);
        if (stands_apart)
            continue;
        Dt__Habit *habit = NEW_MESSAGE(pool, habit);
        habit->path = pool_string(pool, role->path);
        habit->writer = role->writer;
        habit->group = role->group;
        habit->writes = role->writes;
        habit->size = role->size;
        habit->is_draft = role->is_draft;
        habit->is_optional = role->is_optional;
        habit->is_named = role->is_named;
        POOL_APPEND(pool, manifest->habits, manifest->n_habits, habit);
    }
}

/* How the whole numbers in two paths of one shape differ. Fractions are losses and the like. */
struct difference {
    size_t count, first;
    bool counts_from_the_start; /* the last that differs has gone back to 0 or 1 */
};

static bool next_number(const char **text, uint64_t *number)
{
    for (char *end; *(*text += strcspn(*text, "0123456789"));) {
        *number = strtoull(*text, &end, 10);
        *text = end;
        if (*end != '.' || !isdigit((unsigned char)end[1]))
            return true;
        *text += 1 + strspn(end + 1, "0123456789");
    }
    return false;
}

static struct difference compare_numbers(const char *before, const char *after)
{
    struct difference difference = {0};
    uint64_t old, new;
    for (size_t at = 0; next_number(&before, &old) && next_number(&after, &new); at++) {
        if (old == new)
            continue;
        difference.first = difference.count++ ? difference.first : at;
        difference.counts_from_the_start = new < old &&new <= 1;
    }
    return difference;
}

struct kin {
    struct file_role *same;    /* whose file this is, or replaces */
    struct file_role *sibling; /* the latest of its shape, such as another shard */
    size_t count;
};

static struct kin find_kin(struct habits *habits, const char *path, uint32_t writer,
                           int64_t began_at)
{
    struct kin kin = {0};
    struct difference least = {SIZE_MAX, 0, false};
    uint64_t shape = path_shape(path);
    EACH_ROLE (role, habits) {
        if (role->writer != writer || role->shape != shape)
            continue;
        if (text_equal(role->path, path))
            return (struct kin){.same = role};
        kin.count++;
        if (!kin.sibling || role->order > kin.sibling->order)
            kin.sibling = role;
        struct difference difference = compare_numbers(role->path, path);
        bool is_of_this_save =
            role->is_written && !role->is_vouched_for && began_at - role->at < SAME_BURST_MS;
        bool is_nearer = difference.count != least.count ? difference.count < least.count
                                                         : difference.first < least.first;
        if (!is_of_this_save && !difference.counts_from_the_start && is_nearer) {
            kin.same = role;
            least = difference;
        }
    }
    return kin;
}

/* Those that were left out of the round stay together, or wait to be placed if they are new. */
static void end_round(struct habits *habits, uint32_t group)
{
    uint32_t split_off = ++habits->last_group;
    EACH_ROLE (role, habits) {
        if (role->group != group || role->is_written)
            continue;
        role->group = role->writes > 1 ? split_off : NEWCOMERS;
        role->is_written = true;
        role->is_optional = false;
    }
}

/* As a best model may, which is written just before a save that is not the first. */
static bool opens_next_save(const struct file_role *role, const struct file_role *first,
                            struct moment again)
{
    bool is_of_a_later_step = role->writer == first->writer && again.step > first->step &&
                              4 * role->step >= first->step + 3 * again.step;
    return is_of_a_later_step ||
           (again.at - role->at < SAME_BURST_MS && role->at - first->at >= SAME_BURST_MS);
}

/* Ranks write their shards in any order, but otherwise a script keeps to one. */
static bool came_before(const struct file_role *role, const struct file_role *other)
{
    return role->writer == other->writer && role->shape != other->shape &&
           role->order < other->order;
}

/* All that have been written once may belong with the first of them to be written again. One that
 * came long before it would have come again by now. */
static void found_group(struct habits *habits, const struct file_role *first, struct moment again)
{
    uint32_t group = ++habits->last_group;
    EACH_ROLE (role, habits) {
        bool is_of_a_later_attempt = role->writes_in_attempt && !first->writes_in_attempt;
        if (role->group != NEWCOMERS || role->is_draft || is_of_a_later_attempt ||
            opens_next_save(role, first, again))
            continue;
        bool came_long_before =
            role->shape != first->shape && role->at < first->at - habits->settle_ms;
        role->group = group;
        role->is_optional = came_long_before || role->is_named != first->is_named;
    }
}

static void count_deadlocked_round(struct habits *habits, struct moment again)
{
    struct deadlock *deadlock = &habits->deadlock;
    bool runs_straight_on = false;
    EACH_ROLE (role, habits) {
        runs_straight_on |= role->group == deadlock->group && again.at - role->at < SAME_BURST_MS;
    }
    deadlock->rounds = runs_straight_on ? deadlock->rounds + deadlock->has_paused : 0;
    deadlock->has_paused = false;
}

static void begin_round(struct habits *habits, struct file_role *first, struct moment again)
{
    if (first->group != NEWCOMERS && first->group == habits->deadlock.group)
        count_deadlocked_round(habits, again);
    if (first->group == NEWCOMERS)
        found_group(habits, first, again);
    else
        end_round(habits, first->group);
    EACH_ROLE (role, habits) {
        if (role->group == first->group)
            role->is_written = false;
    }
}

/* What has been written only once, and has now missed its turn, need not come again. */
static void pass_over_earlier(struct habits *habits, const struct file_role *written)
{
    EACH_ROLE (role, habits) {
        if (role->group && role->group == written->group && !role->is_written && role->writes == 1)
            role->is_optional |= came_before(role, written);
    }
}

static bool is_awaited(const struct file_role *role)
{
    bool has_been_renamed_away = role->moved_at && role->writes == 1;
    return role->group && !role->is_written && !role->is_optional && !has_been_renamed_away;
}

/* A script may write one file twice in one save. A fast one's next save follows a whole round. */
static bool is_same_write(const struct habits *habits, const struct file_role *role,
                          int64_t began_at)
{
    bool follows_a_whole_round = false;
    EACH_ROLE (other, habits) {
        if (other->group != role->group)
            continue;
        if (is_awaited(other))
            return began_at - role->at < SAME_BURST_MS;
        follows_a_whole_round |= role->group && other->order > role->order;
    }
    return !follows_a_whole_round && began_at - role->at < SAME_BURST_MS;
}

static bool has_shrunk(const struct file_role *role)
{
    return role->size < role->size_before;
}

/* A draft is there for a shorter time than it is away. A save that is rotated is not. */
static void judge_if_draft(struct file_role *role, int64_t began_at)
{
    if (!role->moved_at)
        return;
    role->is_draft = began_at - role->moved_at > role->moved_at - role->at;
    role->group = role->is_draft ? NEWCOMERS : role->group;
    role->moved_at = 0;
}

static struct file_role *new_role(struct habits *habits, struct kin kin, const char *path,
                                  uint32_t writer, int64_t began_at)
{
    if (kin.count >= MOST_OF_ONE_SHAPE || habits->count == MOST_ROLES)
        return NULL;
    bool is_draft = kin.sibling && kin.sibling->is_draft;
    bool opens_a_save = kin.sibling && kin.sibling->group && kin.sibling->is_written &&
                        began_at - kin.sibling->at >= SAME_BURST_MS;
    if (opens_a_save)
        begin_round(habits, kin.sibling, (struct moment){began_at, 0});
    uint32_t group = kin.sibling ? kin.sibling->group : NEWCOMERS;
    bool is_of_a_stream = kin.sibling && kin.sibling->is_of_a_stream;
    struct file_role *role = add_role(habits, path, writer);
    role->group = is_of_a_stream ? ++habits->last_group : group;
    role->is_of_a_stream = is_of_a_stream;
    role->is_draft = is_draft;
    return role;
}

static void note_renamed_away(struct habits *habits, struct noted_write noted)
{
    const char *path = noted.write->renamed_from;
    struct kin kin = find_kin(habits, path, noted.writer, noted.at + SAME_BURST_MS);
    struct file_role *role = kin.same;
    bool was_seen = role && text_equal(role->path, path) && !role->moved_at;
    if (!role &&
        !(role = new_role(habits, (struct kin){.count = kin.count}, path, noted.writer, 0)))
        return;
    if (!was_seen) { /* it came and went between two looks */
        role->is_draft = role->is_written = true;
        role->group = NEWCOMERS;
        role->at = noted.at;
        set_path(role, path);
    }
    role->moved_at = noted.at;
}

void habits_note(struct habits *habits, struct noted_write noted)
{
    const Dt__Write *write = noted.write;
    int64_t began_at = noted.at - MIN(MAX(write->took_ms, 0), INT32_MAX);
    if (*write->renamed_from && *write->renamed_from != '/')
        note_renamed_away(habits, noted);
    struct kin kin = find_kin(habits, write->path, noted.writer, began_at);
    struct file_role *role = kin.same;
    if (!role && !(role = new_role(habits, kin, write->path, noted.writer, began_at)))
        return;
    judge_if_draft(role, began_at);
    bool is_again = kin.same && role->is_written;
    if (!is_again || role->is_vouched_for || !is_same_write(habits, role, began_at)) {
        if (is_again && !role->is_draft)
            begin_round(habits, role,
                        (struct moment){began_at, write->step_is_own ? write->step : 0});
        if (kin.same)
            pass_over_earlier(habits, role);
        role->size_varies |= has_shrunk(role);
        role->size_before = kin.same ? role->size : noted.size_before;
        role->writes++;
        role->writes_in_attempt++;
        role->at = noted.at;
    }
    set_path(role, write->path);
    role->order = ++habits->order;
    role->size = write->size;
    role->step = write->step;
    role->is_written = true;
    role->is_optional = role->is_vouched_for = false;
    role->is_named = noted.is_named;
    role->was_renamed = *write->renamed_from;
    role->may_be_cut = write->may_be_cut;
}

void habits_confirm(struct habits *habits, int64_t time)
{
    EACH_ROLE (role, habits) {
        role->is_vouched_for |= time == NEVER;
        if (role->is_draft && !role->moved_at && role->writes_in_attempt && role->at <= time)
            role->is_draft = false;
        if (!role->group || role->is_written)
            continue;
        bool is_over = true;
        EACH_ROLE (other, habits) {
            is_over &= other->group != role->group || other->at <= time;
        }
        if (is_over)
            end_round(habits, role->group);
    }
}

void habits_note_pause(struct habits *habits)
{
    const struct file_role *written, *awaited = habits_awaited(habits, &written);
    if (!awaited || awaited->group != habits->deadlock.group)
        habits->deadlock = (struct deadlock){.group = awaited ? awaited->group : 0};
    habits->deadlock.has_paused = true;
    if (habits->deadlock.rounds < MOST_DEADLOCKED_ROUNDS)
        return;
    EACH_ROLE (role, habits) {
        if (role->group != habits->deadlock.group)
            continue;
        role->group = ++habits->last_group;
        role->is_written = role->is_of_a_stream = true;
    }
}

Dt__File *role_file(const struct file_role *role, const struct file_list *files)
{
    AUTO(pool_free) struct pool pool = {0};
    Dt__File *own = file_list_find(files, path_of_own_copy(&pool, role->writer, role->path));
    return own ? own : file_list_find(files, role->path);
}

void habits_tidy(struct habits *habits, const struct file_list *files,
                 const struct file_list *before)
{
    for (size_t i = habits->count; i-- > 0;) {
        struct file_role *role = &habits->roles[i];
        const Dt__File *file = role_file(role, files);
        bool has_gone = !file && !role_file(role, before) && !role->is_draft && !role->moved_at &&
                        (role->writes < 2 || role->is_written);
        if (has_gone || (file && file->use))
            drop_role(habits, role);
    }
}

const struct file_role *habits_awaited(const struct habits *habits,
                                       const struct file_role **written)
{
    EACH_ROLE (role, habits) {
        if (!is_awaited(role))
            continue;
        EACH_ROLE (other, habits) {
            if (other->group == role->group && other->is_written) {
                *written = other;
                return role;
            }
        }
    }
    return NULL;
}
