#include "agent/checkpoint/seats.h"

#include <stdlib.h>

#define GONE_MS 3000

enum {
    WHOLE_COPIES = 2 /* the first members hold every version whole */
};

struct registrar *registrar_new(size_t members, uint64_t epoch,
                                const Dt__CheckpointSettings *settings)
{
    struct registrar *registrar = xcalloc(1, sizeof *registrar);
    registrar->epoch = epoch;
    registrar->settings = settings;
    registrar->seats = xcalloc(members, sizeof *registrar->seats);
    registrar->count = members;
    registrar->numbers_itself = epoch == 0;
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
    registrar->is_proposing = false;
    for (struct vault_seat *seat = registrar->seats; seat < registrar->seats + registrar->count;
         seat++)
        seat->judged = seat->wishes = seat->wishes_proposed = seat->wishes_met = 0;
}

static const Dt__Holding *find_holding(const struct vault_seat *seat, const Dt__Version *version)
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
        const Dt__Holding *part = find_holding(&registrar->seats[i], holding->version);
        for (size_t k = 0; part && k < MIN(part->files.len, all.files.len); k++)
            all.files.data[k] |= part->files.data[k];
    }
    return holding_is_whole(&all);
}

/* The newest of which the members have every file between them, or NULL. */
static const Dt__Version *newest_complete(const struct registrar *registrar)
{
    const Dt__Version *best = NULL;
    for (size_t i = 0; i < registrar->count; i++) {
        const Dt__CheckpointReport *report = registrar->seats[i].report;
        for (size_t k = 0; report && k < report->n_holdings; k++)
            if (version_compare(report->holdings[k]->version, best) > 0 &&
                is_complete(registrar, report->holdings[k]))
                best = report->holdings[k]->version;
    }
    return best;
}

/* The attempt that all members wait for, with nothing left to commit; or 0. */
static uint32_t resting_for(const struct registrar *registrar)
{
    const Dt__Version *newest = registrar->newest ? registrar->newest->version : NULL;
    const Dt__CheckpointReport *first = registrar->seats[0].report;
    for (size_t i = 0; i < registrar->count; i++) {
        const Dt__CheckpointReport *report = registrar->seats[i].report;
        if (!report || report->idle_for != first->idle_for ||
            version_compare(report->known, newest) < 0)
            return 0;
    }
    return registrar->is_proposing ? 0 : first->idle_for;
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

bool registrar_awaits_version(const struct registrar *registrar)
{
    return version_compare(newest_complete(registrar), registrar->settings->awaited) < 0;
}

void registrar_hear_bucket(struct registrar *registrar, const Dt__Version *newest)
{
    registrar->knows_bucket = true;
    version_set(&registrar->in_bucket, newest);
}

bool registrar_knows_bucket(const struct registrar *registrar)
{
    return registrar->knows_bucket;
}

bool registrar_lacks_buckets(const struct registrar *registrar)
{
    return resting_for(registrar) &&
           version_compare(newest_complete(registrar), &registrar->in_bucket) < 0;
}

bool registrar_has_version(const struct registrar *registrar)
{
    return newest_complete(registrar);
}

static uint32_t restoring_for(const struct registrar *registrar)
{
    int to_bucket = version_compare(newest_complete(registrar), &registrar->in_bucket);
    /* Members that may not talk of checkpoints will take theirs from the bucket. */
    bool waits = !registrar->knows_bucket || to_bucket < 0 ||
                 (to_bucket > 0 && registrar->bucket_goes_first);
    return waits || registrar_awaits_version(registrar) ? 0 : resting_for(registrar);
}

/* A short attempt can end before a member's first report of it, and the one before says "done". */
static bool is_done(const struct registrar *registrar, const Dt__CheckpointReport *report,
                    int64_t now)
{
    bool is_outdated = report->attempt < registrar->attempt && now - registrar->began_at < GONE_MS;
    bool is_ahead_of_lead = report->attempt && !registrar->attempt;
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
    const Dt__Version *complete = newest_complete(registrar);
    return !all_there ||
           (!registrar->is_proposing &&
            (!complete || holding_is_whole(find_holding(registrar->seats, complete))));
}

void registrar_put_bucket_first(struct registrar *registrar)
{
    registrar->bucket_goes_first = true;
}

static bool all_have_restored(const struct registrar *registrar, uint32_t attempt)
{
    const Dt__Version *version = newest_complete(registrar);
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
    seat->heard_at = now;
    if (registrar->is_proposing && !seat->changes && report->changes &&
        report->changes->snapshot == seat->proposed) {
        pool_free(&seat->changes_pool);
        seat->changes = message_copy(&seat->changes_pool, report->changes);
    }
    if (report->attempt == registrar->attempt && report->wishes > seat->wishes) {
        seat->wishes = report->wishes;
        registrar->request++;
    }
    struct registrar_news news = {0};
    commit_step(registrar, &news, now);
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
            const Dt__Holding *holding = find_holding(&registrar->seats[source], order->fetch);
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
    if (seat->report->attempt == registrar->attempt) {
        order->wanted_snapshot = registrar->is_proposing && !seat->changes ? seat->proposed : 0;
        order->judged_snapshot = seat->judged;
        order->hungry = commit_is_hungry(registrar, now);
        order->request = registrar->request;
        order->wishes_met = seat->wishes_met;
    }
    const Dt__Version *newest = newest_complete(registrar);
    order->may_leave = is_settled(registrar, now);
    order->restore_for = restoring_for(registrar);
    if (order->restore_for || position < WHOLE_COPIES)
        order->fetch = version_copy(pool, newest);
    name_sources(registrar, position, order, pool);
    if (newest)
        POOL_APPEND(pool, order->keep, order->n_keep, version_copy(pool, newest));
    for (size_t i = 0; i < registrar->count; i++) {
        const struct vault_seat *other = &registrar->seats[i];
        if (other->report && other->report->fetching && i != position)
            POOL_APPEND(pool, order->keep, order->n_keep,
                        version_copy(pool, other->report->fetching));
        order->held_elsewhere |= i != position && holding_is_whole(find_holding(other, newest));
    }
    return order;
}
