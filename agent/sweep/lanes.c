/* Dividing the node's GPUs into lanes, each of which runs one trial after another. */
#include "agent/sweep/internal.h"

#include <stdlib.h>
#include <unistd.h>

#include "agent/workspace/replica.h"
#include "common/env.h"
#include "common/text.h"

#define LOOK_MS 100
#define GPU_COUNT_MS SECONDS(60)

struct lane {
    struct pool pool;
    struct trial_place place;
    const char *gpus; /* in words */
};

/* With the lock held. Those that were interrupted go first, even if only to be stopped. */
static struct trial *take_next(struct sweep *sweep)
{
    const Dt__Sweep *all = sweep->spec->sweep;
    bool takes_new = !sweep->is_stopping && !sweep->is_leaving;
    for (size_t i = 0; i < all->n_trials; i++)
        if (sweep->stages[i] == TRIAL_INTERRUPTED)
            return trial_new(sweep, all->trials[i]->number);
    for (size_t i = 0; i < all->n_trials && takes_new; i++)
        if (sweep->stages[i] == TRIAL_WAITING)
            return trial_new(sweep, all->trials[i]->number);
    return NULL;
}

static struct trial *await_next(struct sweep *sweep)
{
    HOLD(&sweep->lock);
    for (; !sweep->closed; monitor_wait(&sweep->lock, NEVER)) {
        struct trial *trial = take_next(sweep);
        if (trial || sweep->is_stopping)
            return trial;
    }
    return NULL;
}

static int prepare_workspace(struct sweep *sweep, const struct lane *lane, struct dt_err *err)
{
    return file_exists(lane->place.prepared)
               ? 0
               : replica_make(&sweep->node->workspace, lane->place.prepared, err);
}

static void run_lane(struct sweep *sweep, void *argument)
{
    struct lane *lane = argument;
    struct dt_err err;
    path_remove(lane->place.prepared, &err);
    for (struct trial *trial; (trial = await_next(sweep));) {
        AUTO(pool_free) struct pool pool = {0};
        uint32_t number = trial->report.number;
        if (prepare_workspace(sweep, lane, &err) < 0 || trial_start(trial, lane->place, &err) < 0) {
            trial_fail(trial, &err);
        } else {
            spool_note(job_spool(sweep->job), "%s starts%s: %.300s", trial_name(&pool, number),
                       lane->gpus,
                       trial_describe(&pool, sweep_find_trial(sweep->spec->sweep, number)));
            /* The next one's copy of the code is made while the GPUs are at work. */
            prepare_workspace(sweep, lane, &err);
            trial_see_through(trial);
        }
        HOLD(&sweep->lock);
        sweep_spawn(sweep, trial_finish, trial);
    }
    path_remove(lane->place.prepared, &err);
    pool_free(&lane->pool);
    free(lane);
}

/* As CUDA is to be told them. */
static struct strings name_gpus(struct pool *pool, const struct local_node_view *view)
{
    const char *visible = env_get(&view->env, "CUDA_VISIBLE_DEVICES");
    char *rest = visible ? pool_string(pool, visible) : NULL;
    struct strings names = {0};
    for (size_t i = 0; i < view->gpus.count; i++)
        strings_add(pool, &names,
                    rest ? text_trim(text_split(&rest, ',')) : pool_printf(pool, "%zu", i));
    return names;
}

static struct lane *lane_new(const struct sweep *sweep, const struct local_node_view *view,
                             uint32_t index, uint32_t count)
{
    struct lane *lane = xcalloc(1, sizeof *lane);
    struct pool *pool = &lane->pool;
    struct strings *env = &lane->place.env, gpus = name_gpus(pool, view);
    uint32_t width = sweep->spec->sweep->gpus_per_trial;
    lane->place.prepared = pool_printf(pool, "%s/next-%u", sweep->folder, index);
    lane->gpus = "";
    if (gpus.count) {
        const char *own =
            strings_join(pool, &(struct strings){gpus.items + (size_t)index * width, width}, ",");
        env_set(pool, env, "CUDA_VISIBLE_DEVICES", "%s", own);
        lane->gpus = pool_printf(pool, " on GPU %.20s", own);
    }
    /* A trial has no setup of its own, and so is told of the environment that the sweep's made. */
    static const char *const passed_on[] = {"PATH", "VIRTUAL_ENV", "CONDA_PREFIX"};
    for (size_t i = 0; i < COUNT_OF(passed_on); i++)
        if (env_get(&view->env, passed_on[i]))
            env_set(pool, env, passed_on[i], "%s", env_get(&view->env, passed_on[i]));
    if (count > 1 && !env_get(&view->env, "OMP_NUM_THREADS"))
        env_set(pool, env, "OMP_NUM_THREADS", "%ld",
                MIN(MAX(sysconf(_SC_NPROCESSORS_ONLN) / (long)(count * width), 1), 8));
    return lane;
}

static void open_lanes(struct sweep *sweep)
{
    AUTO(pool_free) struct pool pool = {0};
    struct local_node_view view =
        local_node_view(sweep->node, &pool, sweep->spec, ANY_AGE, clock_after(GPU_COUNT_MS));
    uint32_t width = sweep->spec->sweep->gpus_per_trial;
    uint32_t count = view.gpus.count ? (uint32_t)view.gpus.count / MAX(width, 1) : 1;
    if (!count)
        job_refuse(sweep->job, pool_printf(&pool, "has %zu GPU%s, and --gpus-per-trial is %u",
                                           view.gpus.count, text_plural(view.gpus.count), width));
    HOLD(&sweep->lock);
    sweep->lanes = count;
    for (uint32_t i = 0; i < count; i++)
        sweep_spawn(sweep, run_lane, lane_new(sweep, &view, i, count));
}

void lanes_oversee(struct sweep *sweep, void *unused)
{
    (void)unused;
    for (bool are_open = false;;) {
        AUTO(pool_free) struct pool pool = {0};
        const Dt__JobStatus *status = job_status(sweep->job, &pool);
        monitor_lock(&sweep->lock);
        bool is_news = (job_state_is_final(status->state) && !sweep->is_stopping) ||
                       (status->leaving && !sweep->is_leaving);
        sweep->is_stopping |= job_state_is_final(status->state);
        sweep->is_leaving |= status->leaving;
        if (is_news)
            monitor_notify(&sweep->lock);
        bool is_done = sweep->closed || sweep->is_stopping;
        monitor_unlock(&sweep->lock);
        if (status->prepared && !are_open)
            open_lanes(sweep);
        are_open |= status->prepared;
        if (is_done)
            return;
        clock_sleep(LOOK_MS);
    }
}
