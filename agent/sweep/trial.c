/* One trial, from its start as a job to its end. */
#include "agent/sweep/internal.h"

#include <math.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>

#include "agent/workspace/replica.h"
#include "common/env.h"
#include "common/text.h"
#include "lib/checkpoint/cache.h"

#define LOOK_MS 200
#define FILE_CLOCK_LAG_MS 10 /* files get their times from a coarser clock */
#define SAVE_EVERY_MS SECONDS(30)
/* Mixed precision may print a few losses that are not finite, and recover. */
#define DIVERGED_MS SECONDS(20)
#define DIVERGED_STEPS 10
#define CONCLUDING_MS MINUTES(30)

struct trial *trial_new(struct sweep *sweep, uint32_t number)
{
    struct trial *trial = xcalloc(1, sizeof *trial);
    *trial = (struct trial){sweep, sweep->live, .report = DT__TRIAL_REPORT__INIT};
    trial->folder = sweep_trial_folder(sweep, &trial->pool, number);
    const Dt__TrialReport *earlier =
        trial_load_report(&trial->pool, trial->folder, &(struct dt_err){0});
    trial->report.number = number;
    trial->earlier_ms = earlier ? earlier->ran_ms : 0;
    randombytes_buf(&trial->report.turn, sizeof trial->report.turn);
    trial->report.turn = earlier ? earlier->turn : trial->report.turn;
    *sweep_stage(sweep, number) = TRIAL_LIVE;
    return sweep->live = trial;
}

/* A save that a supervisor has sent, or that was made here before. */
static void go_on_from_save(struct trial *trial, struct pool *pool, Dt__JobSpec *spec)
{
    struct whole_saves saves = {0};
    checkpoint_cache_find_whole(pool, path_join(pool, trial->folder, TRIAL_CACHE), &saves,
                                &(struct dt_err){0});
    Dt__Version *newest = saves.newest ? saves.newest->version : NULL;
    spec->epoch = NEW_MESSAGE(pool, epoch);
    spec->epoch->counter = newest ? newest->epoch + 1 : 1;
    spec->least_attempt = newest ? newest->attempt + 1 : 0;
    spec->checkpoints->awaited = newest;
    trial->has_own_save = newest;
}

static Dt__JobSpec *describe_job(struct trial *trial, struct trial_place place, struct pool *pool)
{
    const Dt__JobSpec *whole = trial->sweep->spec;
    uint32_t number = trial->report.number;
    Dt__JobSpec *spec = pool_copy(pool, whole, sizeof *whole);
    trial_fill_in(pool, sweep_find_trial(whole->sweep, number), spec);
    struct strings env = {spec->env, spec->n_env};
    env_put_all(pool, &env, place.env.items, place.env.count);
    spec->env = env.items;
    spec->n_env = env.count;
    spec->id = trial_name(pool, number);
    spec->is_trial = true;
    spec->sweep = NULL;
    spec->policy = NULL;
    spec->setup = spec->install = spec->notify = "";
    spec->mesh = DT__MESH_MODE__MESH_UNASKED;
    spec->n_data = 0;
    spec->cluster_size = 1;
    /* Trials share the rest of the machine, so what is written there is the sweep's. */
    spec->standby = spec->is_rented = false;
    spec->checkpoints->store = NULL;
    spec->checkpoints->owner = spec->id;
    spec->checkpoints->fresh = false;
    go_on_from_save(trial, pool, spec);
    return spec;
}

int trial_start(struct trial *trial, struct trial_place place, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *workspace = path_join(&trial->pool, trial->folder, TRIAL_WORKSPACE);
    const char *state = path_join(&trial->pool, trial->folder, TRIAL_STATE);
    trial->began_wall_ms = clock_wall_ms() - FILE_CLOCK_LAG_MS;
    bool is_new = !job_load_spec(&pool, state, err);
    if (folder_make(state, 0700, err) < 0 ||
        (is_new && replica_take(place.prepared, workspace, state, err) < 0) ||
        local_node_open_part(&trial->node, trial->sweep->node, workspace, state, err) < 0 ||
        trial_save_report(trial->folder, &trial->report, err) < 0)
        return -1;
    struct job *job =
        (is_new ? job_start : job_reform)(&trial->node, describe_job(trial, place, &pool), err);
    HOLD(&trial->sweep->lock);
    trial->job = job;
    trial->began_at = clock_ms();
    return job ? 0 : -1;
}

Dt__TrialReport *trial_report(struct trial *trial, struct pool *pool)
{
    Dt__TrialReport *report = pool_copy(pool, &trial->report, sizeof *report);
    report->ran_ms = trial->earlier_ms + (trial->began_at ? clock_ms() - trial->began_at : 0);
    if (trial->job)
        report->status = job_status(trial->job, pool);
    return report;
}

static bool has_bad_loss(const Dt__Progress *progress)
{
    return progress && progress->has_loss && !isfinite(progress->loss);
}

struct divergence {
    int64_t since;
    double step;
};

static bool has_diverged(struct divergence *divergence, const Dt__Progress *progress)
{
    if (!has_bad_loss(progress) || !divergence->since)
        *divergence = (struct divergence){has_bad_loss(progress) ? clock_ms() : 0,
                                          progress_figure(progress, "step")};
    return divergence->since && clock_ms() - divergence->since >= DIVERGED_MS &&
           !(progress->step - divergence->step < DIVERGED_STEPS);
}

enum next_move {
    GO_ON,
    STOP,
    KILL,
    GIVE_NOTICE,
    LEAVE
};

static enum next_move judge(struct trial *trial, struct divergence *divergence, struct pool *pool)
{
    struct sweep *sweep = trial->sweep;
    HOLD(&sweep->lock);
    const Dt__Progress *progress = job_status(trial->job, pool)->progress;
    const Dt__Deal *deal = sweep->deal;
    if (sweep->closed)
        return LEAVE;
    if (trial->is_unwanted)
        return KILL;
    if (has_diverged(divergence, progress))
        trial->report.verdict = DT__VERDICT__VERDICT_DIVERGED;
    else if (deal && numbers_contain(deal->trailing, deal->n_trailing, trial->report.number))
        trial->report.verdict = DT__VERDICT__VERDICT_TRAILS;
    if (trial->report.verdict || sweep->is_stopping)
        return STOP;
    return sweep->is_leaving ? GIVE_NOTICE : GO_ON;
}

static void save_time_spent(struct trial *trial)
{
    monitor_lock(&trial->sweep->lock);
    Dt__TrialReport report = trial->report;
    report.ran_ms = trial->earlier_ms + clock_ms() - trial->began_at;
    monitor_unlock(&trial->sweep->lock);
    trial_save_report(trial->folder, &report, &(struct dt_err){0});
}

void trial_see_through(struct trial *trial)
{
    struct divergence divergence = {0};
    struct dt_err ignored; /* a stop is not waited for here */
    int64_t save_at = clock_after(SAVE_EVERY_MS);
    for (int64_t pause_ms = 0; !job_await_end(trial->job, clock_after(pause_ms));
         pause_ms = LOOK_MS) {
        AUTO(pool_free) struct pool pool = {0};
        enum next_move move = judge(trial, &divergence, &pool);
        monitor_lock(&trial->sweep->lock);
        int64_t grace_ms = move == KILL ? 0 : trial->sweep->grace_ms;
        monitor_unlock(&trial->sweep->lock);
        if (move == LEAVE) {
            job_take_leave(trial->job);
            break;
        }
        if (move == GIVE_NOTICE)
            job_give_notice(trial->job, "its machine is about to go");
        else if (move != GO_ON)
            job_stop(trial->job, grace_ms, "", 0, &ignored);
        if (!clock_left(save_at)) {
            save_time_spent(trial);
            save_at = clock_after(SAVE_EVERY_MS);
        }
    }
    HOLD(&trial->sweep->lock);
    trial->earlier_ms += clock_ms() - trial->began_at;
    trial->began_at = 0;
}

void trial_fail(struct trial *trial, const struct dt_err *why)
{
    Dt__JobStatus *status = NEW_MESSAGE(&trial->pool, job_status);
    status->state = DT__JOB_STATE__JOB_FAILED;
    status->exit_code = 1;
    status->cause = NEW_MESSAGE(&trial->pool, failure);
    status->cause->summary = pool_printf(&trial->pool, "it could not start: %s", why->msg);
    HOLD(&trial->sweep->lock);
    trial->report.status = status;
    trial->began_at = 0;
}

/* Returns whether it has ended, and not merely been left for a later agent. */
static bool store_ending(struct trial *trial)
{
    AUTO(pool_free) struct pool pool = {0};
    struct dt_err err;
    bool has_ended = !trial->job || job_state_is_final(job_state(trial->job));
    if (trial->job && has_ended)
        checkpoints_conclude(job_checkpoints(trial->job), clock_after(CONCLUDING_MS));
    monitor_lock(&trial->sweep->lock);
    Dt__TrialReport *report = trial_report(trial, &pool);
    monitor_unlock(&trial->sweep->lock);
    const Dt__JobStatus *status = report->status;
    bool has_succeeded = status->state == DT__JOB_STATE__JOB_SUCCEEDED;
    if (has_succeeded)
        report->verdict = has_bad_loss(status->progress) ? DT__VERDICT__VERDICT_DIVERGED
                                                         : DT__VERDICT__VERDICT_NONE;
    if (trial->job) {
        report->history = job_last_history(trial->job, &pool);
        job_close(trial->job);
        const char *problem = trial_check_sharing(trial, report, &pool);
        report->problem = problem ? (char *)problem : report->problem;
    }
    if (has_ended && trial->job && trial_store_results(trial, has_succeeded, &err) < 0)
        report->problem = pool_string(&pool, err.msg);
    report->has_ended = has_ended;
    if (folder_make(trial->folder, 0700, &err) < 0 ||
        trial_save_report(trial->folder, report, &err) < 0)
        spool_note(job_spool(trial->sweep->job), "%s", err.msg);
    return has_ended;
}

void trial_finish(struct sweep *sweep, void *argument)
{
    struct trial *trial = argument;
    bool has_ended = store_ending(trial);
    monitor_lock(&sweep->lock);
    struct trial **link = &sweep->live;
    while (*link != trial)
        link = &(*link)->next;
    *link = trial->next;
    *sweep_stage(sweep, trial->report.number) = has_ended ? TRIAL_ENDED : TRIAL_INTERRUPTED;
    if (trial->is_unwanted)
        sweep_discard(sweep, trial->report.number);
    monitor_notify(&sweep->lock);
    while (trial->users)
        monitor_wait(&sweep->lock, NEVER);
    monitor_unlock(&sweep->lock);
    /* The job's threads use the trial's node until the last of them has let go. */
    if (trial->job)
        job_await_sole_owner(trial->job);
    job_release(&trial->job);
    local_node_close_part(&trial->node);
    pool_free(&trial->pool);
    free(trial);
}
