#include "agent/checkpoint/seats.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/clock.h"

#define GONE_MS 3000
#define LONGEST_BURST_MS SECONDS(5)

enum {
    WHOLE_COPIES = 2 /* the first members hold every version whole */
};

struct registrar *registrar_new(size_t members, const Dt__JobSpec *spec,
                                const Dt__CheckpointSettings *settings, struct file_layout layout)
{
    struct registrar *registrar = xcalloc(1, sizeof *registrar);
    registrar->epoch = spec->epoch->counter;
    registrar->job_id = spec->id;
    registrar->settings = settings;
    registrar->layout = layout;
    registrar->habits.settle_ms =
        settings->settle_ms < 0 ? LONGEST_BURST_MS : MIN(settings->settle_ms, LONGEST_BURST_MS);
    registrar->seats = xcalloc(members, sizeof *registrar->seats);
    registrar->count = members;
    registrar->numbers_itself = spec->epoch->counter == 0;
    registrar->knows_bucket = !settings->store;
    return registrar;
}

void registrar_free(struct registrar *registrar)
{
    if (!registrar)
        return;
    for (size_t i = 0; i < registrar->count; i++) {
        pool_free(&registrar->seats[i].report_pool);
        pool_free(&registrar->seats[i].changes_pool);
    }
    pool_free(&registrar->base_pool);
    pool_free(&registrar->newest_pool);
    habits_free(&registrar->habits);
    free(registrar->seats);
    free(registrar);
}

void registrar_begin(struct registrar *registrar, uint32_t attempt, const Dt__Manifest *base,
                     int64_t now)
{
    pool_free(&registrar->base_pool);
    registrar->base = base ? message_copy(&registrar->base_pool, base) : NULL;
    registrar->attempt = attempt;
    registrar->began_at = now;
    registrar->sequence = registrar->request = registrar->request_judged = 0;
    registrar->request_proposed = 0;
    registrar->proposal = NO_PROPOSAL;
    registrar->judge_again_at = registrar->saved_at = 0;
    registrar->first_step = 0;
    registrar->has_judged_steps = registrar->has_started_over = false;
    registrar->steps = (struct steps){0};
    registrar->highest_saved_step =
        MAX(registrar->highest_saved_step, base ? base->version->step : 0);
    *registrar->doubt = *registrar->doubted = *registrar->refusal = '\0';
    habits_load(&registrar->habits, base, registrar->count);
    for (struct vault_seat *seat = registrar->seats; seat < registrar->seats + registrar->count;
         seat++) {
        seat->judged = seat->wishes = seat->wishes_proposed = seat->wishes_met = 0;
        seat->writes_heard = 0;
        seat->changes = NULL;
        /* It may once have looked after its folder, whose files another now reports. */
        if (seat->report && seat->report->is_passenger)
            habits_forget_writer(&registrar->habits, seat->report->position);
    }
}

const Dt__Holding *seat_holding(const struct vault_seat *seat, const Dt__Version *version)
{
    for (size_t i = 0; seat->report && i < seat->report->n_holdings; i++)
        if (version && version_compare(seat->report->holdings[i]->version, version) == 0)
            return seat->report->holdings[i];
    return NULL;
}

static bool is_complete(const struct registrar *registrar, const Dt__Holding *holding)
{
    AUTO(pool_free) struct pool pool = {0};
    Dt__Holding all = *holding;
    all.files.data = pool_alloc(&pool, all.files.len);
    for (size_t i = 0; i < registrar->count; i++) {
        const Dt__Holding *part = seat_holding(&registrar->seats[i], holding->version);
        all.is_whole |= part && part->is_whole;
        for (size_t k = 0; part && k < MIN(part->files.len, all.files.len); k++)
            all.files.data[k] |= part->files.data[k];
    }
    return holding_is_whole(&all);
}

const Dt__Version *newest_complete(const struct registrar *registrar, const Dt__Version *before)
{
    const Dt__Version *best = NULL;
    for (size_t i = 0; i < registrar->count; i++) {
        const Dt__CheckpointReport *report = registrar->seats[i].report;
        for (size_t k = 0; report && k < report->n_holdings; k++) {
            const Dt__Version *version = report->holdings[k]->version;
            bool is_too_new = before && (version_compare(version, before) > 0 ||
                                         version_same_save(version, before));
            if (!is_too_new && version_compare(version, best) > 0 &&
                is_complete(registrar, report->holdings[k]))
                best = version;
        }
    }
    return best;
}

uint32_t all_idle_for(const struct registrar *registrar)
{
    const Dt__Version *newest = registrar->newest ? registrar->newest->version : NULL;
    const Dt__CheckpointReport *first = registrar->seats[0].report;
    for (size_t i = 0; i < registrar->count; i++) {
        const Dt__CheckpointReport *report = registrar->seats[i].report;
        if (!report || report->idle_for != first->idle_for ||
            version_compare(report->known, newest) < 0)
            return 0;
    }
    return first->idle_for;
}

/* The attempt that all members wait for, with nothing left to commit; or 0. */
static uint32_t resting_for(const struct registrar *registrar)
{
    uint32_t attempt = all_idle_for(registrar);
    return attempt && commit_is_done(registrar) ? attempt : 0;
}

bool registrar_is_at_rest(const struct registrar *registrar)
{
    return resting_for(registrar);
}

bool registrar_is_deserted(const struct registrar *registrar, int64_t now)
{
    for (size_t i = 1; i < registrar->count; i++)
        if (now - registrar->seats[i].heard_at < GONE_MS)
            return false;
    return registrar->count > 1;
}

const Dt__Version *registrar_awaited_version(const struct registrar *registrar)
{
    const Dt__CheckpointSettings *settings = registrar->settings;
    if (version_compare(newest_complete(registrar, NULL), settings->awaited) < 0)
        return settings->awaited;
    return resume_lacks(registrar) == settings->earlier ? settings->earlier : NULL;
}

bool has_all_there_is(const struct registrar *registrar)
{
    const Dt__Version *newest = newest_complete(registrar, NULL);
    return registrar->knows_bucket && version_compare(newest, &registrar->in_bucket) >= 0 &&
           version_compare(newest, registrar->settings->awaited) >= 0;
}

void registrar_hear_bucket(struct registrar *registrar, const Dt__Version *newest,
                           const Dt__Version *earlier)
{
    registrar->knows_bucket = true;
    version_set(&registrar->in_bucket, newest);
    version_set(&registrar->earlier_in_bucket, earlier);
}

bool registrar_knows_bucket(const struct registrar *registrar)
{
    return registrar->knows_bucket;
}

const Dt__Version *registrar_lacks_buckets(const struct registrar *registrar)
{
    if (!resting_for(registrar))
        return NULL;
    if (version_compare(newest_complete(registrar, NULL), &registrar->in_bucket) < 0)
        return &registrar->in_bucket;
    const Dt__Version *earlier = resume_lacks(registrar);
    return earlier == &registrar->earlier_in_bucket ? earlier : NULL;
}

bool registrar_has_version(const struct registrar *registrar)
{
    return newest_complete(registrar, NULL);
}

const Dt__Version *registrar_safe_version(const struct registrar *registrar)
{
    const Dt__Version *safe = registrar->in_bucket.sequence ? &registrar->in_bucket : NULL;
    if (version_compare(registrar->settings->awaited, safe) > 0)
        safe = registrar->settings->awaited;
    for (size_t i = 0; i < registrar->count; i++) {
        const Dt__CheckpointReport *report = registrar->seats[i].report;
        if (report && version_compare(report->given, safe) > 0)
            safe = report->given;
        for (size_t k = 0; report && i && k < report->n_holdings; k++) {
            const Dt__Holding *holding = report->holdings[k];
            if (version_compare(holding->version, safe) > 0 && holding_is_whole(holding) &&
                holding_is_whole(seat_holding(registrar->seats, holding->version)))
                safe = holding->version;
        }
    }
    return safe;
}

int64_t registrar_unsafe_ms(const struct registrar *registrar, int64_t now)
{
    const Dt__Version *safe = registrar_safe_version(registrar);
    int64_t trained_ms = registrar->base ? registrar->base->version->trained_ms : 0;
    trained_ms += registrar->attempt ? now - registrar->began_at : 0;
    return MAX(trained_ms - (safe ? safe->trained_ms : 0), 0);
}

/* The attempt for which all is there that can be had; or 0. */
static uint32_t ready_for(const struct registrar *registrar)
{
    /* Members that may not talk of checkpoints will take theirs from the bucket. */
    bool bucket_is_behind =
        registrar->bucket_goes_first &&
        version_compare(newest_complete(registrar, NULL), &registrar->in_bucket) > 0;
    bool waits = !has_all_there_is(registrar) || bucket_is_behind || resume_lacks(registrar);
    return waits ? 0 : resting_for(registrar);
}

static uint32_t restoring_for(const struct registrar *registrar)
{
    uint32_t attempt = ready_for(registrar);
    return attempt && !resume_stranded_by(registrar) ? attempt : 0;
}

static void tell_of_impasse(struct registrar *registrar, struct registrar_news *news)
{
    uint32_t attempt = ready_for(registrar);
    const Dt__CheckpointReport *holder = attempt ? resume_stranded_by(registrar) : NULL;
    if (!holder || attempt <= registrar->announced)
        return;
    registrar->announced = attempt;
    snprintf(registrar->impasse, sizeof registrar->impasse,
             "cannot give the newest save, %.100s, to the other nodes: %.300s; try: a larger "
             "--disk, with --checkpoint-dir and --resume-from for that save in the results",
             holder->unkept_save, resume_first_problem(registrar));
    news->impasse = registrar->impasse;
}

/* A short attempt can end before a member's first report of it, and the one before says "done". */
static bool is_done(const struct registrar *registrar, const Dt__CheckpointReport *report,
                    int64_t now)
{
    bool is_outdated = report->attempt < registrar->attempt && now - registrar->began_at < GONE_MS;
    bool is_ahead_of_lead = report->attempt && !registrar->attempt && !*registrar->impasse;
    return report->is_done && !is_outdated && !is_ahead_of_lead;
}

static bool is_settled(const struct registrar *registrar, int64_t now)
{
    const Dt__Version *newest = registrar->newest ? registrar->newest->version : NULL;
    bool all_there = true;
    for (const struct vault_seat *seat = registrar->seats;
         seat < registrar->seats + registrar->count; seat++) {
        bool is_there =
            seat->report && (seat == registrar->seats || now - seat->heard_at < GONE_MS);
        all_there = all_there && is_there;
        if (is_there && (!is_done(registrar, seat->report, now) ||
                         version_compare(seat->report->known, newest) < 0))
            return false;
    }
    const Dt__Version *complete = newest_complete(registrar, NULL);
    return !all_there ||
           (!registrar->proposal &&
            (!complete || holding_is_whole(seat_holding(registrar->seats, complete))));
}

void registrar_put_bucket_first(struct registrar *registrar)
{
    registrar->bucket_goes_first = true;
}

static bool all_have_restored(const struct registrar *registrar, uint32_t attempt)
{
    const Dt__Version *version = resume_target(registrar);
    for (size_t i = 0; i < registrar->count; i++) {
        const Dt__CheckpointReport *report = registrar->seats[i].report;
        if (report->restored_for != attempt || version_compare(report->restored, version) != 0)
            return false;
    }
    return true;
}

struct registrar_news registrar_hear(struct registrar *registrar,
                                     const Dt__CheckpointReport *report, int64_t now)
{
    struct vault_seat *seat = &registrar->seats[report->position];
    Dt__CheckpointReport without_changes = *report;
    without_changes.changes = NULL;
    pool_free(&seat->report_pool);
    seat->report = message_copy(&seat->report_pool, &without_changes);
    seat->heard_at = registrar->now = now;
    bool answers = report->changes && report->changes->snapshot == seat->proposed &&
                   (!commit_wants_manifest(registrar, seat) ||
                    (report->changes->manifest && report->changes->manifest->version));
    if (commit_wants_changes(registrar, seat) && answers) {
        seat->changes_at = now;
        pool_free(&seat->changes_pool);
        seat->changes = message_copy(&seat->changes_pool, report->changes);
    }
    if (report->attempt == registrar->attempt && report->wishes > seat->wishes) {
        seat->wishes = report->wishes;
        registrar->request++;
    }
    struct registrar_news news = {0};
    commit_step(registrar, &news);
    tell_of_impasse(registrar, &news);
    uint32_t attempt = restoring_for(registrar);
    if (attempt > registrar->announced && all_have_restored(registrar, attempt))
        news.restored_for = registrar->announced = attempt;
    return news;
}

static void name_sources(const struct registrar *registrar, size_t position,
                         Dt__CheckpointOrder *order, struct pool *pool)
{
    /* Those that have it whole come first, and members take turns among them. */
    for (int whole = 1; whole >= 0; whole--) {
        for (size_t step = 1; step < registrar->count; step++) {
            size_t source = (position + step) % registrar->count;
            const Dt__Holding *holding = seat_holding(&registrar->seats[source], order->fetch);
            if (holding && holding_is_whole(holding) == whole)
                POOL_APPEND(pool, order->sources, order->n_sources, (uint32_t)source);
        }
    }
}

Dt__CheckpointOrder *registrar_order(const struct registrar *registrar, size_t position,
                                     struct pool *pool, int64_t now)
{
    const struct vault_seat *seat = &registrar->seats[position];
    Dt__CheckpointOrder *order = NEW_MESSAGE(pool, checkpoint_order);
    if (registrar->newest && version_compare(seat->report->known, registrar->newest->version) < 0)
        order->committed = message_copy(pool, registrar->newest);
    if (commit_wants_changes(registrar, seat)) {
        order->wanted_snapshot = seat->proposed;
        if (commit_wants_manifest(registrar, seat))
            order->wanted_manifest = version_copy(pool, &registrar->leftovers_base);
    }
    if (seat->report->attempt == registrar->attempt) {
        order->judged_snapshot = seat->judged;
        order->refusal = pool_string(pool, registrar->refusal);
        order->hungry = commit_is_hungry(registrar);
        order->request = registrar->request;
        order->wishes_met = seat->wishes_met;
    }
    const Dt__Version *newest = newest_complete(registrar, NULL);
    order->doubted = pool_string(pool, registrar->doubted);
    order->may_leave = is_settled(registrar, now);
    order->restore_for = restoring_for(registrar);
    const Dt__CheckpointReport *left = order->restore_for ? resume_in_place_of(registrar) : NULL;
    order->leaves_files = left != NULL;
    if (left)
        order->left_save = pool_string(pool, left->unkept_save);
    if (order->restore_for)
        order->fetch = version_copy(pool, resume_target(registrar));
    else if (position < WHOLE_COPIES)
        order->fetch = version_copy(pool, newest);
    name_sources(registrar, position, order, pool);
    if (newest)
        POOL_APPEND(pool, order->keep, order->n_keep, version_copy(pool, newest));
    for (size_t i = 0; i < registrar->count; i++) {
        const struct vault_seat *other = &registrar->seats[i];
        if (other->report && other->report->fetching && i != position)
            POOL_APPEND(pool, order->keep, order->n_keep,
                        version_copy(pool, other->report->fetching));
        order->copies_wait |= other->report && other->report->copies_wait;
        order->held_elsewhere |= i != position && holding_is_whole(seat_holding(other, newest));
    }
    return order;
}
