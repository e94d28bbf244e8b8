/* The checkpoints' life, and what the job and its callers ask of them. */
#include "agent/checkpoint/internal.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/env.h"
#include "common/io.h"
#include "common/text.h"
#include "lib/job/job_state.h"

#define SAME_READ_MS 20
#define OUTPUT_DELAY_MS 100 /* by which a line may be read after a file that was written later */

static void take_up_checkpoint_cache(struct checkpoints *checkpoints)
{
    struct dt_err *fault = &checkpoints->fault;
    int result = checkpoints->spec->standalone ? standalone_settle_in(checkpoints, fault) : 0;
    if (result == 0 && !checkpoints->shares_folder)
        result = take_over(checkpoints, fault);
    if (result == 0)
        fault->code = DT_OK;
    else
        dt_err_prefix(fault, "cannot keep checkpoints");
}

struct checkpoints *checkpoints_new(struct local_node *node, const Dt__JobSpec *spec,
                                    const Dt__CheckpointSettings *settings, size_t position,
                                    struct mesh *mesh, struct spool *spool,
                                    struct checkpoint_hooks hooks)
{
    struct checkpoints *checkpoints = xcalloc(1, sizeof *checkpoints);
    *checkpoints = (struct checkpoints){node,
                                        spec,
                                        settings,
                                        position,
                                        mesh,
                                        spool,
                                        hooks,
                                        .holdings_stale = true,
                                        .changed_at = clock_ms()};
    const Dt__StoreAccess *access = settings->store;
    bool confers = !job_spec_is_barrier_only(spec);
    places_choose(checkpoints);
    checkpoints->cache = path_join(&checkpoints->pool, node->state_folder, CHECKPOINT_CACHE_FOLDER);
    checkpoints->member_count = confers ? spec->n_members : position == 0;
    checkpoints->folder_lock = checkpoints->writers_lock = -1;
    checkpoints->order = NEW_MESSAGE(&checkpoints->order_pool, checkpoint_order);
    checkpoints->known = checkpoints->fetching = checkpoints->lent = checkpoints->given =
        checkpoints->restored = checkpoints->stored = checkpoints->moving =
            (Dt__Version)DT__VERSION__INIT;
    checkpoints->resume = "";
    monitor_init(&checkpoints->lock);
    monitor_init(&checkpoints->pace.lock);
    if (position == 0)
        checkpoints->planner =
            planner_new(checkpoints->member_count, spec, settings, checkpoints->layout);
    if (position == 0 && access && checkpoints->member_count < spec->n_members)
        planner_put_bucket_first(checkpoints->planner);
    if (checkpoints->member_count)
        take_up_checkpoint_cache(checkpoints);
    /* If it cannot be opened, each use of it fails and says so. */
    if (access && (!access->n_read_urls || access->tries_own_first))
        checkpoints->store = store_open_bucket(access->address, &(struct dt_err){0});
    return checkpoints;
}

void checkpoints_close(struct checkpoints *checkpoints)
{
    HOLD(&checkpoints->lock);
    checkpoints->closed = true;
    checkpoints_wake(checkpoints);
}

void checkpoints_free(struct checkpoints *checkpoints)
{
    for (size_t i = 0; i < checkpoints->snapshot_count; i++)
        pool_free(&checkpoints->snapshots[i].pool);
    planner_free(checkpoints->planner);
    store_close(&checkpoints->store);
    io_close(&checkpoints->folder_lock);
    io_close(&checkpoints->writers_lock);
    pool_free(&checkpoints->base_pool);
    pool_free(&checkpoints->placed_pool);
    pool_free(&checkpoints->order_pool);
    pool_free(&checkpoints->holdings_pool);
    pool_free(&checkpoints->pool);
    monitor_destroy(&checkpoints->lock);
    monitor_destroy(&checkpoints->pace.lock);
    free(checkpoints);
}

void checkpoints_wake(struct checkpoints *checkpoints)
{
    checkpoints->changes++;
    checkpoints->changed_at = clock_ms();
    monitor_notify(&checkpoints->lock);
}

bool checkpoints_pause(struct checkpoints *checkpoints, uint64_t *seen, int64_t pause_ms)
{
    HOLD(&checkpoints->lock);
    int64_t deadline = clock_after(pause_ms);
    while (checkpoints->changes == *seen && monitor_wait(&checkpoints->lock, deadline)) {
    }
    *seen = checkpoints->changes;
    return !checkpoints->closed;
}

void checkpoints_cache_changed(struct checkpoints *checkpoints)
{
    HOLD(&checkpoints->lock);
    checkpoints->holdings_stale = checkpoints->wants_pruning = true;
    checkpoints_wake(checkpoints);
}

bool checkpoints_are_closed(void *context)
{
    struct checkpoints *checkpoints = context;
    HOLD(&checkpoints->lock);
    return checkpoints->closed;
}

void checkpoints_fail(struct checkpoints *checkpoints, const struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    checkpoints->hooks.failed(
        checkpoints->hooks.context,
        pool_printf(&pool, "%s%s%s", err->msg, *err->hint ? "; try: " : "", err->hint));
}

void checkpoints_set_base(struct checkpoints *checkpoints, const Dt__Manifest *base,
                          const Dt__Manifest *placed)
{
    struct pool older = checkpoints->placed_pool; /* which the arguments may point into */
    checkpoints->placed_pool = (struct pool){0};
    checkpoints->placed = placed ? message_copy(&checkpoints->placed_pool, placed) : NULL;
    pool_free(&older);
    pool_free(&checkpoints->base_pool);
    Dt__Manifest summary = base ? *base : (Dt__Manifest)DT__MANIFEST__INIT;
    if (!checkpoints->planner) /* only the lead needs its files */
        summary.n_files = 0;
    checkpoints->base = base ? message_copy(&checkpoints->base_pool, &summary) : NULL;
    checkpoints->resume = base ? checkpoints->base->resume : "";
}

static bool same_workers(struct workers_state one, struct workers_state other)
{
    return one.awaited == other.awaited && one.busy == other.busy &&
           one.any_failed == other.any_failed && one.any_stopped == other.any_stopped &&
           one.has_succeeded == other.has_succeeded;
}

void checkpoints_follow(struct checkpoints *checkpoints, struct workers_state workers)
{
    HOLD(&checkpoints->lock);
    if (same_workers(checkpoints->workers, workers))
        return;
    /* At once, as the next job may come before the last save is committed. */
    struct dt_err err;
    bool looks_after_checkpoint_cache = checkpoints->member_count && !checkpoints->shares_folder;
    if (workers.has_succeeded && !checkpoints->workers.has_succeeded &&
        looks_after_checkpoint_cache && checkpoints->attempt &&
        cache_record_save_owner(checkpoints, true, &err) < 0)
        spool_note(checkpoints->spool, "%s", err.msg);
    if ((workers.any_failed || workers.any_stopped) && !checkpoints->ending_since)
        checkpoints->ending_since = clock_ms();
    standalone_tell_of_workers(checkpoints, workers);
    checkpoints->workers = workers;
    checkpoints_wake(checkpoints);
}

void checkpoints_note_signal(struct checkpoints *checkpoints)
{
    HOLD(&checkpoints->lock);
    checkpoints->was_signalled = true;
    if (!checkpoints->ending_since)
        checkpoints->ending_since = clock_ms();
}

uint64_t checkpoints_note_figures(struct checkpoints *checkpoints, double step, double loss,
                                  bool is_own)
{
    HOLD(&checkpoints->lock);
    struct steps *steps = &checkpoints->steps;
    bool has_step = step >= 0 && step < (double)INT64_MAX;
    bool has_moved = has_step ? !steps->count || (uint64_t)step != steps->latest
                              : isfinite(loss) && loss != checkpoints->last_loss;
    if (!has_moved || !checkpoints->workers.busy)
        return 0;
    checkpoints->last_loss = loss;
    steps->are_own = is_own;
    steps->wrap |= has_step && (uint64_t)step < steps->latest;
    /* Lines that are read together may both have waited, for longer than is allowed for. */
    if (!steps->count++ || clock_ms() - steps->read_at >= SAME_READ_MS) {
        steps->went_on_at = steps->read_at ? steps->read_at - OUTPUT_DELAY_MS : 0;
        steps->read_at = clock_ms();
    }
    steps->latest = has_step ? (uint64_t)step : 0;
    bool has_started_over =
        checkpoints->planner && planner_hear_steps(checkpoints->planner, *steps);
    return has_started_over ? checkpoints->base->version->step : 0;
}

void checkpoints_note_epochs(struct checkpoints *checkpoints)
{
    HOLD(&checkpoints->lock);
    checkpoints->steps.wrap = true;
}

void checkpoints_note_launch(struct checkpoints *checkpoints, int64_t launched_ns)
{
    HOLD(&checkpoints->lock);
    checkpoints->steps.launched_ns = launched_ns;
}

void checkpoints_note_bulk(struct checkpoints *checkpoints)
{
    HOLD(&checkpoints->lock);
    checkpoints->awaits_bulk = false;
    checkpoints->scope_changes++;
}

static char *fill_in(struct pool *pool, const char *argument, const char *path)
{
    static const char macro[] = "{checkpoint}";
    const char *at = strstr(argument, macro);
    return at ? pool_printf(pool, "%.*s%s%s", (int)(at - argument), argument, path,
                            fill_in(pool, at + strlen(macro), path))
              : (char *)argument;
}

/* With the lock held. */
static void enter_attempt(struct checkpoints *checkpoints, uint32_t attempt)
{
    checkpoints->attempt = attempt;
    checkpoints->is_restoring = checkpoints->is_done = checkpoints->was_signalled = false;
    checkpoints->wishes = checkpoints->problem_request = 0;
    checkpoints->began_at = clock_ms();
    checkpoints->ending_since = 0;
    checkpoints->steps = (struct steps){0};
    checkpoints->last_loss = NAN;
    checkpoints->awaits_bulk = !checkpoints->spec->standalone;
    checkpoints->order = NEW_MESSAGE(&checkpoints->order_pool, checkpoint_order);
    if (checkpoints->planner)
        planner_begin(checkpoints->planner, attempt, checkpoints->base, clock_ms());
    checkpoints_wake(checkpoints);
}

void checkpoints_join(struct checkpoints *checkpoints, uint32_t attempt)
{
    if (!checkpoints->fault.code &&
        cache_record_begin(checkpoints, DT__FOUND__FOUND_IN_USE, attempt, &checkpoints->fault) < 0)
        return;
    HOLD(&checkpoints->lock);
    checkpoints->restored_for = attempt;
    enter_attempt(checkpoints, attempt);
    checkpoints->awaits_bulk = false;
}

bool checkpoints_begin(struct checkpoints *checkpoints, uint32_t attempt, struct pool *pool,
                       struct strings *env, struct strings *argv)
{
    struct scope scope = {.roots = checkpoints->roots, .root_count = checkpoints->root_count};
    struct scope_root whole_machine[] = {{"", checkpoints->node->workspace.path},
                                         {OUTSIDE_FOLDER, "/"}};
    if (!checkpoints->spec->standalone)
        scope = (struct scope){whole_machine, job_spec_owns_machine(checkpoints->spec) ? 2 : 1,
                               .since = 0};
    HOLD(&checkpoints->lock);
    if (checkpoints->restored_for != attempt)
        return false;
    if (checkpoints->attempt != attempt)
        enter_attempt(checkpoints, attempt);
    if (checkpoints->folder)
        env_set(pool, env, "DTRAIN_CHECKPOINT_DIR", "%s", checkpoints->folder);
    if (!*checkpoints->resume)
        return true;
    const char *path = scope_locate(&scope, pool, checkpoints->resume);
    env_set(pool, env, "DTRAIN_CHECKPOINT", "%s", path);
    if (checkpoints->base && checkpoints->base->version->step)
        env_set(pool, env, "DTRAIN_CHECKPOINT_STEP", "%llu",
                (unsigned long long)checkpoints->base->version->step);
    for (size_t i = 0; i < checkpoints->settings->n_resume_args; i++)
        strings_add(pool, argv, fill_in(pool, checkpoints->settings->resume_args[i], path));
    return true;
}

bool checkpoints_is_storing(const struct checkpoints *checkpoints)
{
    const Dt__CheckpointOrder *order = checkpoints->order;
    return checkpoints->planner && checkpoints->settings->store && !checkpoints->bucket_fails &&
           (version_compare(order->fetch, &checkpoints->stored) > 0 ||
            (checkpoints->attempt && !checkpoints->workers.busy && !checkpoints->is_restoring &&
             !order->may_leave));
}

void checkpoints_describe(struct checkpoints *checkpoints, struct pool *pool, Dt__JobStatus *status)
{
    HOLD(&checkpoints->lock);
    for (size_t i = checkpoints->holding_count; i-- > 0;) {
        status->committed = version_copy(pool, checkpoints->holdings[i]->version);
        if (holding_is_whole(checkpoints->holdings[i]))
            status->held = status->committed;
    }
    status->checkpoint_bytes = checkpoints->newest_bytes;
    status->stored = version_if_set(pool, &checkpoints->stored);
    status->is_storing = checkpoints_is_storing(checkpoints);
    status->copied_bytes = checkpoints->copied_bytes;
    status->copies_wait = checkpoints->order->copies_wait;
    status->keeps_files = true;
    const struct commit_planner *planner = checkpoints->planner;
    if (!planner)
        return;
    status->at_rest = status->at_rest && planner_is_at_rest(planner);
    status->wanted = version_copy(pool, planner_awaited_version(planner));
    status->awaits_version = status->wanted != NULL;
    status->safe = version_copy(pool, planner_safe_version(planner));
    if (checkpoints->workers.busy)
        status->unsafe_ms = planner_unsafe_ms(planner, clock_ms());
}

char *checkpoints_name(const Dt__Manifest *manifest, struct pool *pool)
{
    const char *name = version_name(pool, manifest->version), *resume = manifest->resume;
    if (scope_is_outside(resume))
        resume += strlen(OUTSIDE_FOLDER);
    bool is_the_folder = !manifest->is_of_workspace && text_equal(resume, ".");
    if (!*resume)
        return (char *)name;
    return pool_printf(
        pool, "%s: %.300s%s", name, is_the_folder ? "the whole folder" : resume,
        manifest->version->step
            ? pool_printf(pool, " at step %llu", (unsigned long long)manifest->version->step)
            : "");
}

char *checkpoints_restored(struct checkpoints *checkpoints, struct pool *pool, int64_t *trained_ms)
{
    HOLD(&checkpoints->lock);
    const Dt__Manifest *base = checkpoints->base;
    *trained_ms = base ? base->version->trained_ms : 0;
    return base && base->n_files ? checkpoints_name(base, pool) : NULL;
}

/* Copies go on beside workers that hang, so they count only while something waits for them. */
int64_t checkpoints_active_at(struct checkpoints *checkpoints)
{
    HOLD(&checkpoints->lock);
    bool is_committing = checkpoints->wishes > checkpoints->order->wishes_met;
    if (is_committing && checkpoints->workers.busy)
        return clock_ms();
    return MAX(checkpoints->saved_at, checkpoints->workers.busy ? 0 : checkpoints->copied_at);
}

uint64_t checkpoints_copied_bytes(struct checkpoints *checkpoints)
{
    HOLD(&checkpoints->lock);
    return checkpoints->copied_bytes;
}
