#include "agent/checkpoint/planner_state.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/clock.h"

#define GONE_MS 3000
#define LONGEST_BURST_MS SECONDS(5)

enum {
    WHOLE_COPIES = 2 /* the first members hold every version whole */
};

struct commit_planner *planner_new(size_t members, const Dt__JobSpec *spec,
                                   const Dt__CheckpointSettings *settings,
                                   struct file_layout layout)
{
    struct commit_planner *planner = xcalloc(1, sizeof *planner);
    planner->epoch = spec->epoch->counter;
    planner->job_id = spec->id;
    planner->settings = settings;
    planner->layout = layout;
    planner->habits.settle_ms =
        settings->settle_ms < 0 ? LONGEST_BURST_MS : MIN(settings->settle_ms, LONGEST_BURST_MS);
    planner->members = xcalloc(members, sizeof *planner->members);
    planner->count = members;
    planner->numbers_itself = spec->standalone || spec->epoch->counter == 0;
    planner->knows_bucket = !settings->store;
    return planner;
}

void planner_free(struct commit_planner *planner)
{
    if (!planner)
        return;
    for (size_t i = 0; i < planner->count; i++) {
        pool_free(&planner->members[i].report_pool);
        pool_free(&planner->members[i].changes_pool);
    }
    pool_free(&planner->base_pool);
    pool_free(&planner->newest_pool);
    habits_free(&planner->habits);
    free(planner->members);
    free(planner);
}

void planner_begin(struct commit_planner *planner, uint32_t attempt, const Dt__Manifest *base,
                   int64_t now)
{
    pool_free(&planner->base_pool);
    planner->base = base ? message_copy(&planner->base_pool, base) : NULL;
    planner->attempt = attempt;
    planner->began_at = now;
    planner->sequence = planner->request = planner->request_judged = 0;
    planner->request_proposed = 0;
    planner->proposal = NO_PROPOSAL;
    planner->judge_again_at = planner->saved_at = 0;
    planner->first_step = 0;
    planner->has_judged_steps = planner->has_started_over = false;
    planner->steps = (struct steps){0};
    planner->highest_saved_step = MAX(planner->highest_saved_step, base ? base->version->step : 0);
    *planner->doubt = *planner->doubted = *planner->refusal = '\0';
    habits_load(&planner->habits, base, planner->count);
    for (struct member_saves *member = planner->members; member < planner->members + planner->count;
         member++) {
        member->judged = member->wishes = member->wishes_proposed = member->wishes_met = 0;
        member->writes_heard = 0;
        member->changes = NULL;
        /* It may once have looked after its folder, whose files another now reports. */
        if (member->report && member->report->shares_folder)
            habits_forget_writer(&planner->habits, member->report->position);
    }
}

const Dt__Holding *member_holding(const struct member_saves *member, const Dt__Version *version)
{
    for (size_t i = 0; member->report && i < member->report->n_holdings; i++)
        if (version && version_compare(member->report->holdings[i]->version, version) == 0)
            return member->report->holdings[i];
    return NULL;
}

static bool is_complete(const struct commit_planner *planner, const Dt__Holding *holding)
{
    AUTO(pool_free) struct pool pool = {0};
    Dt__Holding all = *holding;
    all.files.data = pool_alloc(&pool, all.files.len);
    for (size_t i = 0; i < planner->count; i++) {
        const Dt__Holding *part = member_holding(&planner->members[i], holding->version);
        all.is_whole |= part && part->is_whole;
        for (size_t k = 0; part && k < MIN(part->files.len, all.files.len); k++)
            all.files.data[k] |= part->files.data[k];
    }
    return holding_is_whole(&all);
}

const Dt__Version *newest_complete(const struct commit_planner *planner, const Dt__Version *before)
{
    const Dt__Version *best = NULL;
    for (size_t i = 0; i < planner->count; i++) {
        const Dt__CheckpointReport *report = planner->members[i].report;
        for (size_t k = 0; report && k < report->n_holdings; k++) {
            const Dt__Version *version = report->holdings[k]->version;
            bool is_too_new = before && (version_compare(version, before) > 0 ||
                                         version_same_save(version, before));
            if (!is_too_new && version_compare(version, best) > 0 &&
                is_complete(planner, report->holdings[k]))
                best = version;
        }
    }
    return best;
}

uint32_t all_idle_for(const struct commit_planner *planner)
{
    const Dt__Version *newest = planner->newest ? planner->newest->version : NULL;
    const Dt__CheckpointReport *first = planner->members[0].report;
    for (size_t i = 0; i < planner->count; i++) {
        const Dt__CheckpointReport *report = planner->members[i].report;
        if (!report || report->idle_for != first->idle_for ||
            version_compare(report->known, newest) < 0)
            return 0;
    }
    return first->idle_for;
}

/* The attempt that all members wait for, with nothing left to commit; or 0. */
static uint32_t resting_for(const struct commit_planner *planner)
{
    uint32_t attempt = all_idle_for(planner);
    return attempt && commit_is_done(planner) ? attempt : 0;
}

bool planner_is_at_rest(const struct commit_planner *planner)
{
    return resting_for(planner);
}

bool planner_is_deserted(const struct commit_planner *planner, int64_t now)
{
    for (size_t i = 1; i < planner->count; i++)
        if (now - planner->members[i].heard_at < GONE_MS)
            return false;
    return planner->count > 1;
}

const Dt__Version *planner_awaited_version(const struct commit_planner *planner)
{
    const Dt__CheckpointSettings *settings = planner->settings;
    if (version_compare(newest_complete(planner, NULL), settings->awaited) < 0)
        return settings->awaited;
    return resume_lacks(planner) == settings->earlier ? settings->earlier : NULL;
}

bool has_all_there_is(const struct commit_planner *planner)
{
    const Dt__Version *newest = newest_complete(planner, NULL);
    return planner->knows_bucket && version_compare(newest, &planner->in_bucket) >= 0 &&
           version_compare(newest, planner->settings->awaited) >= 0;
}

void planner_hear_bucket(struct commit_planner *planner, const Dt__Version *newest,
                         const Dt__Version *earlier)
{
    planner->knows_bucket = true;
    version_set(&planner->in_bucket, newest);
    version_set(&planner->earlier_in_bucket, earlier);
}

bool planner_knows_bucket(const struct commit_planner *planner)
{
    return planner->knows_bucket;
}

const Dt__Version *planner_lacks_buckets(const struct commit_planner *planner)
{
    if (!resting_for(planner))
        return NULL;
    if (version_compare(newest_complete(planner, NULL), &planner->in_bucket) < 0)
        return &planner->in_bucket;
    const Dt__Version *earlier = resume_lacks(planner);
    return earlier == &planner->earlier_in_bucket ? earlier : NULL;
}

bool planner_has_version(const struct commit_planner *planner)
{
    return newest_complete(planner, NULL);
}

const Dt__Version *planner_safe_version(const struct commit_planner *planner)
{
    const Dt__Version *safe = planner->in_bucket.sequence ? &planner->in_bucket : NULL;
    if (version_compare(planner->settings->awaited, safe) > 0)
        safe = planner->settings->awaited;
    for (size_t i = 0; i < planner->count; i++) {
        const Dt__CheckpointReport *report = planner->members[i].report;
        if (report && version_compare(report->given, safe) > 0)
            safe = report->given;
        /* A version is safe once it is whole both on the lead and on another member. */
        for (size_t k = 0; report && i && k < report->n_holdings; k++) {
            const Dt__Holding *holding = report->holdings[k];
            if (version_compare(holding->version, safe) > 0 && holding_is_whole(holding) &&
                holding_is_whole(member_holding(planner->members, holding->version)))
                safe = holding->version;
        }
    }
    return safe;
}

int64_t planner_unsafe_ms(const struct commit_planner *planner, int64_t now)
{
    const Dt__Version *safe = planner_safe_version(planner);
    int64_t trained_ms = planner->base ? planner->base->version->trained_ms : 0;
    trained_ms += planner->attempt ? now - planner->began_at : 0;
    return MAX(trained_ms - (safe ? safe->trained_ms : 0), 0);
}

/* The attempt for which all is there that can be had; or 0. */
static uint32_t ready_for(const struct commit_planner *planner)
{
    /* Members that may not talk of checkpoints will take theirs from the bucket. */
    bool bucket_is_behind =
        planner->bucket_goes_first &&
        version_compare(newest_complete(planner, NULL), &planner->in_bucket) > 0;
    bool waits = !has_all_there_is(planner) || bucket_is_behind || resume_lacks(planner);
    return waits ? 0 : resting_for(planner);
}

static uint32_t restoring_for(const struct commit_planner *planner)
{
    uint32_t attempt = ready_for(planner);
    return attempt && !resume_stranded_by(planner) ? attempt : 0;
}

static void tell_of_impasse(struct commit_planner *planner, struct planner_news *news)
{
    uint32_t attempt = ready_for(planner);
    const Dt__CheckpointReport *holder = attempt ? resume_stranded_by(planner) : NULL;
    if (!holder || attempt <= planner->announced)
        return;
    planner->announced = attempt;
    snprintf(planner->impasse, sizeof planner->impasse,
             "cannot give the newest save, %.100s, to the other nodes: %.300s; try: a larger "
             "--disk, with --checkpoint-dir and --resume-from for that save in the results",
             holder->unkept_save, resume_first_problem(planner));
    news->impasse = planner->impasse;
}

/* A short attempt can end before a member's first report of it, and the one before says "done". */
static bool is_done(const struct commit_planner *planner, const Dt__CheckpointReport *report,
                    int64_t now)
{
    bool is_outdated = report->attempt < planner->attempt && now - planner->began_at < GONE_MS;
    bool is_ahead_of_lead = report->attempt && !planner->attempt && !*planner->impasse;
    return report->is_done && !is_outdated && !is_ahead_of_lead;
}

static bool is_settled(const struct commit_planner *planner, int64_t now)
{
    const Dt__Version *newest = planner->newest ? planner->newest->version : NULL;
    bool all_there = true;
    for (const struct member_saves *member = planner->members;
         member < planner->members + planner->count; member++) {
        bool is_there =
            member->report && (member == planner->members || now - member->heard_at < GONE_MS);
        all_there = all_there && is_there;
        if (is_there && (!is_done(planner, member->report, now) ||
                         version_compare(member->report->known, newest) < 0))
            return false;
    }
    if (!all_there) /* nothing more can be committed without it */
        return true;
    /* The members may hold the only parts of it, and so stay until the lead has it whole. */
    const Dt__Version *complete = newest_complete(planner, NULL);
    bool lead_has_newest =
        !complete || holding_is_whole(member_holding(planner->members, complete));
    return !planner->proposal && lead_has_newest;
}

void planner_put_bucket_first(struct commit_planner *planner)
{
    planner->bucket_goes_first = true;
}

static bool all_have_restored(const struct commit_planner *planner, uint32_t attempt)
{
    const Dt__Version *version = resume_target(planner);
    for (size_t i = 0; i < planner->count; i++) {
        const Dt__CheckpointReport *report = planner->members[i].report;
        if (report->restored_for != attempt || version_compare(report->restored, version) != 0)
            return false;
    }
    return true;
}

struct planner_news planner_hear(struct commit_planner *planner, const Dt__CheckpointReport *report,
                                 int64_t now)
{
    struct member_saves *member = &planner->members[report->position];
    Dt__CheckpointReport without_changes = *report;
    without_changes.changes = NULL;
    pool_free(&member->report_pool);
    member->report = message_copy(&member->report_pool, &without_changes);
    member->heard_at = planner->now = now;
    bool answers = report->changes && report->changes->snapshot == member->proposed &&
                   (!commit_wants_manifest(planner, member) ||
                    (report->changes->manifest && report->changes->manifest->version));
    if (commit_wants_changes(planner, member) && answers) {
        member->changes_at = now;
        pool_free(&member->changes_pool);
        member->changes = message_copy(&member->changes_pool, report->changes);
    }
    if (report->attempt == planner->attempt && report->wishes > member->wishes) {
        member->wishes = report->wishes;
        planner->request++;
    }
    struct planner_news news = {0};
    commit_step(planner, &news);
    tell_of_impasse(planner, &news);
    uint32_t attempt = restoring_for(planner);
    if (attempt > planner->announced && all_have_restored(planner, attempt))
        news.restored_for = planner->announced = attempt;
    return news;
}

static void name_sources(const struct commit_planner *planner, size_t position,
                         Dt__CheckpointOrder *order, struct pool *pool)
{
    /* Those that have it whole come first, and members take turns among them. */
    for (int whole = 1; whole >= 0; whole--) {
        for (size_t step = 1; step < planner->count; step++) {
            size_t source = (position + step) % planner->count;
            const Dt__Holding *holding = member_holding(&planner->members[source], order->fetch);
            if (holding && holding_is_whole(holding) == whole)
                POOL_APPEND(pool, order->sources, order->n_sources, (uint32_t)source);
        }
    }
}

Dt__CheckpointOrder *planner_order(const struct commit_planner *planner, size_t position,
                                   struct pool *pool, int64_t now)
{
    const struct member_saves *member = &planner->members[position];
    Dt__CheckpointOrder *order = NEW_MESSAGE(pool, checkpoint_order);
    if (planner->newest && version_compare(member->report->known, planner->newest->version) < 0)
        order->committed = message_copy(pool, planner->newest);
    if (commit_wants_changes(planner, member)) {
        order->wanted_snapshot = member->proposed;
        if (commit_wants_manifest(planner, member))
            order->wanted_manifest = version_copy(pool, &planner->leftovers_base);
    }
    if (member->report->attempt == planner->attempt) {
        order->judged_snapshot = member->judged;
        order->refusal = pool_string(pool, planner->refusal);
        order->hungry = commit_is_hungry(planner);
        order->request = planner->request;
        order->wishes_met = member->wishes_met;
    }
    const Dt__Version *newest = newest_complete(planner, NULL);
    order->doubted = pool_string(pool, planner->doubted);
    order->may_leave = is_settled(planner, now);
    order->restore_for = restoring_for(planner);
    const Dt__CheckpointReport *left = order->restore_for ? resume_in_place_of(planner) : NULL;
    order->leaves_files = left != NULL;
    if (left)
        order->left_save = pool_string(pool, left->unkept_save);
    if (order->restore_for)
        order->fetch = version_copy(pool, resume_target(planner));
    else if (position < WHOLE_COPIES)
        order->fetch = version_copy(pool, newest);
    name_sources(planner, position, order, pool);
    /* What another member is fetching must not be pruned under it. */
    if (newest)
        POOL_APPEND(pool, order->keep, order->n_keep, version_copy(pool, newest));
    for (size_t i = 0; i < planner->count; i++) {
        const struct member_saves *other = &planner->members[i];
        if (other->report && other->report->fetching && i != position)
            POOL_APPEND(pool, order->keep, order->n_keep,
                        version_copy(pool, other->report->fetching));
        order->copies_wait |= other->report && other->report->copies_wait;
        order->held_elsewhere |= i != position && holding_is_whole(member_holding(other, newest));
    }
    return order;
}
