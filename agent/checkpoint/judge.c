#include "agent/checkpoint/judge.h"

#include "common/clock.h"
#include "common/text.h"
#include "common/units.h"
#include "lib/checkpoint/save_choice.h"
#include "lib/checkpoint/save_layout.h"

#define LONGEST_PAUSE_MS SECONDS(30) /* that is waited out in a first save */
#define NO_DOUBT ((struct doubt){0})

enum {
    PAUSE_SETTLE_TIMES = 6,
    LEAST_IN_A_STREAM = 3
};

static bool is_confirmed(const struct file_role *role, const struct state *state)
{
    return role->at <= state->went_on_at;
}

static bool has_long_been_quiet(const struct habits *habits, const struct file_role *role,
                                const struct state *state)
{
    return state->seen_until != NEVER &&
           state->seen_until - role->at >=
               MIN(PAUSE_SETTLE_TIMES * habits->settle_ms, LONGEST_PAUSE_MS);
}

/* A tenth is let pass, unless its writer may have been stopped short. */
static bool is_too_short(const struct file_role *role, const Dt__File *file)
{
    bool is_much_shorter = role->size < role->size_before - role->size_before / 10;
    bool is_size_no_sign = role->was_renamed || (role->size_varies && role->size);
    if (is_size_no_sign || role->size >= role->size_before)
        return false;
    /* torch.save closes its archive properly even when an exception cuts it short. */
    if (file_has_tensors(file))
        return is_much_shorter && role->may_be_cut;
    return file->format == DT__FILE_FORMAT__FORMAT_UNKNOWN && (is_much_shorter || role->may_be_cut);
}

static const char *doubt_file(const struct file_role *role, const struct state *state,
                              struct pool *pool)
{
    const Dt__File *file = role_file(role, &state->files);
    if (!file || file->born != state->number || is_confirmed(role, state))
        return NULL;
    if (file->format == DT__FILE_FORMAT__FORMAT_CUT)
        return pool_printf(pool, "%s was not written to its end", role->path);
    if (role->is_draft && !role->moved_at)
        return pool_printf(pool, "%s has not been renamed into place", role->path);
    if (is_too_short(role, file))
        return pool_printf(pool, "%s has %s, where it had %s", role->path,
                           format_size(role->size).text, format_size(role->size_before).text);
    return NULL;
}

/* Only for the newest save in each framework's style: one node may have deleted its part of an
 * older one. */
static struct doubt doubt_marker(const struct habits *habits, const struct state *state,
                                 struct pool *pool)
{
    const struct file_role *newest = NULL;
    struct end_marker missing = {0};
    for (const struct file_role *role = habits->roles; role < habits->roles + habits->count;
         role++) {
        const Dt__File *file = role_file(role, &state->files);
        if (!file || file->born != state->number || (newest && role->order < newest->order))
            continue;
        struct end_marker marker = layout_missing_marker(pool, &state->files, role->path);
        if (marker.path) {
            newest = role;
            missing = marker;
        }
    }
    if (!newest)
        return NO_DOUBT;
    for (const struct file_role *role = habits->roles; role < habits->roles + habits->count; role++)
        if (role->order > newest->order && role->shape == path_shape(missing.path))
            return NO_DOUBT; /* a later save has its marker */
    bool never_comes = is_confirmed(newest, state) &&
                       (!missing.is_background || has_long_been_quiet(habits, newest, state));
    return never_comes ? NO_DOUBT
                       : (struct doubt){pool_printf(pool, "%s has not been written", missing.path),
                                        newest->path, false};
}

/* The first file in step-20/ may be a draft, or any other that earlier saves did not show. */
static struct doubt doubt_new_folder(const struct habits *habits, const struct state *state,
                                     struct pool *pool)
{
    const struct file_role *end = habits->roles + habits->count, *last = NULL;
    for (const struct file_role *role = habits->roles; role < end; role++)
        if (!last || role->order > last->order)
            last = role;
    if (!last || last->group || !last->writes_in_attempt || is_confirmed(last, state) ||
        has_long_been_quiet(habits, last, state))
        return NO_DOUBT;
    const char *folder = path_parent(pool, last->path);
    for (const struct file_role *role = habits->roles; role < end; role++) {
        const char *other = path_parent(pool, role->path);
        bool is_in_sibling_folder =
            path_shape(other) == path_shape(folder) && !text_equal(other, folder);
        bool is_owed = role->writer == last->writer && !role->is_draft && !role->is_optional;
        if (is_in_sibling_folder && is_owed && role_file(role, &state->before))
            return (struct doubt){
                pool_printf(pool, "%s has no %s yet", folder, path_base(role->path)), last->path,
                false};
    }
    return NO_DOUBT;
}

/* A script may delete its save well before it writes the next. */
static struct doubt doubt_deletion(const struct habits *habits, const struct state *state,
                                   struct pool *pool)
{
    const struct file_role *gone = NULL;
    uint64_t lost = 0, gained = 0;
    for (const struct file_role *role = habits->roles; role < habits->roles + habits->count;
         role++) {
        const Dt__File *before = role_file(role, &state->before);
        if (before && !before->use && !role_file(role, &state->files)) {
            gone = role;
            lost += before->size + 1;
        }
    }
    for (size_t i = 0; gone && i < state->files.count; i++) {
        const Dt__File *file = state->files.files[i];
        if (file->born == state->number && !file->use && file->kind == DT__FILE_KIND__FILE_REGULAR)
            gained += file->size + 1;
    }
    bool is_replaced = 2 * gained >= lost,
         has_trained_since = state->changed_at <= state->went_on_at;
    if (!gone || is_replaced || has_trained_since)
        return NO_DOUBT;
    return (struct doubt){
        pool_printf(pool, "%s has been deleted, and nothing has taken its place", gone->path),
        gone->path, false};
}

static bool is_present(const struct state *state, uint32_t position)
{
    for (size_t i = 0; i < state->present.count; i++)
        if (state->present.positions[i] == position)
            return true;
    return !state->present.count;
}

static bool has_lost_sibling(const struct habits *habits, const struct state *state,
                             const struct file_role *role)
{
    for (const struct file_role *other = habits->roles; other < habits->roles + habits->count;
         other++)
        if (other->shape == role->shape && !is_present(state, other->writer) &&
            !text_equal(other->path, role->path))
            return true;
    return false;
}

/* Until a second save has shown who has a part in saves, rank 0 is taken to have one, and so is
 * every node if there are shards. */
static struct doubt doubt_lost_part(const struct habits *habits, const struct state *state,
                                    struct pool *pool)
{
    for (const struct file_role *role = habits->roles;
         state->present.count && role < habits->roles + habits->count; role++) {
        const Dt__File *file = role_file(role, &state->files);
        if (!file || file->born != state->number || role->group || is_confirmed(role, state))
            continue;
        if (!is_present(state, 0) || name_is_numbered_shard(role->path) ||
            has_lost_sibling(habits, state, role))
            return (struct doubt){
                pool_printf(pool, "a node that has gone may have had a part beside %s", role->path),
                role->path, false};
    }
    return NO_DOUBT;
}

/* New files keep coming between the steps, so the latest would always be in doubt. */
static bool has_stream(const struct habits *habits, const struct state *state)
{
    size_t recent = 0;
    int64_t from = state->went_on_at - LEAST_IN_A_STREAM * habits->settle_ms;
    uint64_t last_step = 0;
    for (const struct file_role *role = habits->roles; role < habits->roles + habits->count;
         role++) {
        if (role->writes != 1 || role->at < from || !is_confirmed(role, state) ||
            role->step == last_step)
            continue;
        recent++;
        last_step = role->step;
    }
    return recent >= LEAST_IN_A_STREAM;
}

/* Nothing is known yet of what a first save consists of, but steps that were coming have stopped.
 */
static struct doubt doubt_first_save(const struct habits *habits, const struct state *state)
{
    if (!state->shows_steps || state->seen_until == NEVER || has_stream(habits, state))
        return NO_DOUBT;
    for (const struct file_role *role = habits->roles; role < habits->roles + habits->count;
         role++) {
        bool is_first_of_its_kind = role->writes == 1 && role->writes_in_attempt && !role->group;
        bool is_known_whole = role->moved_at || is_confirmed(role, state);
        if (is_first_of_its_kind && !is_known_whole && !has_long_been_quiet(habits, role, state))
            return (struct doubt){"training has not gone on", role->path, true};
    }
    return NO_DOUBT;
}

struct doubt judge_state(const struct habits *habits, const struct state *state, struct pool *pool)
{
    for (const struct file_role *role = habits->roles; role < habits->roles + habits->count;
         role++) {
        const char *why = doubt_file(role, state, pool);
        if (why)
            return (struct doubt){why, role->path, false};
    }
    const struct file_role *written, *awaited = habits_awaited(habits, &written);
    if (awaited)
        return (struct doubt){
            pool_printf(pool, "%s was written but not yet %s, which earlier saves wrote with it",
                        written->path, awaited->path),
            written->path, false};
    struct doubt doubt = doubt_marker(habits, state, pool);
    if (!doubt.why)
        doubt = doubt_new_folder(habits, state, pool);
    if (!doubt.why)
        doubt = doubt_deletion(habits, state, pool);
    if (!doubt.why)
        doubt = doubt_lost_part(habits, state, pool);
    return doubt.why ? doubt : doubt_first_save(habits, state);
}
