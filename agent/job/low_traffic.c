/* The agent's part in --low-traffic: getting the hooks into the workers, ending a job that would
 * train without them, and keeping the figures. The rounds themselves are between the workers. */
#include "agent/job/internal.h"

#include <math.h>
#include <stdio.h>

#include "agent/vitals/python_hooks.h"
#include "common/text.h"
#include "common/units.h"
#include "lib/settings/job_settings.h"

#define NOT_LIVE                                                                                   \
    "its hook is not live in the worker, which would train with plain DDP. Start Python without "  \
    "-I, -E or -S, and have a wrapper add to the end of PYTHONPATH, as in "                        \
    "PYTHONPATH=$PYTHONPATH:src"

void job_open_low_traffic(struct job *job, const Dt__Rounds *stored)
{
    AUTO(pool_free) struct pool pool = {0};
    struct low_traffic *own = &job->vitals.low_traffic;
    struct settings settings;
    bool is_asked = settings_of_job(&pool, job->spec, &settings, &(struct dt_err){0}) == 0 &&
                    settings.low_traffic;
    own->choice = is_asked ? 1 + (uint64_t)settings.sync_every : 0;
    own->latest = stored ? *stored : (Dt__Rounds)DT__ROUNDS__INIT;
    own->latest.base = ((Dt__Rounds)DT__ROUNDS__INIT).base; /* it pointed into the stored one */
    own->highest_round = own->latest.round;
}

/* A node alone has nobody to exchange with. */
static bool is_on(const struct job *job)
{
    return job->vitals.low_traffic.choice && job->spec->n_members > 1;
}

int job_begin_low_traffic(struct job *job, struct pool *pool, struct strings *env,
                          struct dt_err *err)
{
    monitor_lock(&job->lock);
    struct low_traffic *own = &job->vitals.low_traffic;
    *own = (struct low_traffic){own->choice, own->highest_round, .latest = own->latest,
                                .rounds_before = own->highest_round};
    int64_t sync_every = (int64_t)own->choice - 1;
    monitor_unlock(&job->lock);
    if (sync_every >= 0 && !is_on(job))
        spool_note(job->spool, "low traffic: one node has no rounds, and trains with plain DDP");
    if (!is_on(job))
        return 0;
    return python_hooks_require_low_traffic(pool, job->node->programs_folder, sync_every, env, err);
}

void job_refuse_low_traffic(struct job *job, const char *why)
{
    struct failure failure = {DT__FAILURE_KIND__FAILURE_EXEC, job->member.report.started,
                              job->member.node, .at = clock_ms()};
    snprintf(failure.detail, sizeof failure.detail, "cannot train with --low-traffic: %s", why);
    job->vitals.low_traffic.has_refused = true;
    job_advance(job, (struct member_event){.kind = MEMBER_UNFIT, .failure = &failure});
}

void job_hear_low_traffic(struct job *job, uint32_t node, uint64_t choice, uint64_t round)
{
    AUTO(pool_free) struct pool pool = {0};
    struct low_traffic *own = &job->vitals.low_traffic;
    own->highest_round = MAX(own->highest_round, round);
    if (choice == own->choice || own->has_refused)
        return;
    job_refuse_low_traffic(job, pool_printf(&pool,
                                            "node %u has another --low-traffic or --sync-every; "
                                            "give every node the same",
                                            node));
}

void job_check_hooks(struct job *job)
{
    pid_t pids[JOB_WORKER_LIMIT];
    monitor_lock(&job->lock);
    const struct low_traffic *own = &job->vitals.low_traffic;
    bool is_in_doubt = is_on(job) && !own->has_model && !own->has_refused;
    size_t count = is_in_doubt ? job_list_running_workers(job, pids) : 0;
    monitor_unlock(&job->lock);
    for (size_t i = 0; i < count; i++) {
        if (python_hooks_are_bypassed(pids[i])) {
            HOLD(&job->lock);
            job_refuse_low_traffic(job, NOT_LIVE);
            return;
        }
    }
}

void job_check_hooks_were_live(struct job *job)
{
    const struct low_traffic *own = &job->vitals.low_traffic;
    if (is_on(job) && !own->is_live && !own->has_refused)
        job_refuse_low_traffic(job, "the worker has ended, and never used PyTorch, or " NOT_LIVE);
}

void job_hear_rounds(struct job *job, Dt__Rounds told)
{
    struct low_traffic *own = &job->vitals.low_traffic;
    Dt__Rounds *latest = &own->latest;
    double sent_bytes = fmax(told.sent_bytes - own->sent_bytes, 0);
    double ddp_bytes = fmax(told.ddp_bytes - own->ddp_bytes, 0);
    own->sent_bytes += sent_bytes;
    own->ddp_bytes += ddp_bytes;
    told.sent_bytes = latest->sent_bytes + sent_bytes;
    told.ddp_bytes = latest->ddp_bytes + ddp_bytes;
    told.round += own->rounds_before;
    *latest = told;
    own->highest_round = MAX(own->highest_round, told.round);
    spend_limit_count_rounds(job->node->spend_limit, sent_bytes, ddp_bytes);
}

Dt__Rounds *job_rounds(const struct job *job, struct pool *pool)
{
    const struct low_traffic *own = &job->vitals.low_traffic;
    return is_on(job) && own->latest.round ? message_copy(pool, &own->latest) : NULL;
}

void job_end_low_traffic(struct job *job)
{
    HOLD(&job->lock);
    const struct low_traffic *own = &job->vitals.low_traffic;
    if (!is_on(job) || job->position || job->closed || own->has_refused)
        return;
    if (own->ddp_bytes > 0)
        spool_note(job->spool,
                   "low traffic: up to round %llu, this node has sent %s where DDP would have sent "
                   "%s, and has waited %.0f%% of the time",
                   (unsigned long long)own->latest.round,
                   format_size((uint64_t)own->sent_bytes).text,
                   format_size((uint64_t)own->ddp_bytes).text,
                   100 * own->latest.waited_s / fmax(own->latest.trained_s, 1e-9));
    else if (!own->has_model && job->workers[0].exit_code == 0 && !job->workers[0].was_stopped)
        job_record(job, DT__EVENT_KIND__EVENT_ALERT, NULL,
                   "--low-traffic had no effect, as the script built no DistributedDataParallel");
}
