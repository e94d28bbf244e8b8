/* The job's side of its checkpoints. */
#include "agent/job/internal.h"

#include "common/text.h"
#include "common/units.h"

#define CHECKPOINT_NEWS_MS MINUTES(1)

static void on_committed(void *context, const Dt__Manifest *manifest, bool is_progress)
{
    struct job *job = context;
    AUTO(pool_free) struct pool pool = {0};
    struct file_list files = manifest_files(manifest);
    HOLD(&job->lock);
    if (is_progress) {
        job->vitals.committed_at = clock_ms();
        lead_forgive(&job->lead);
        job_save_progress(job);
    }
    /* A script may save every few seconds for a week. */
    if (manifest->version->sequence > 1 && clock_left(job->checkpoint_news_at))
        return;
    job->checkpoint_news_at = clock_after(CHECKPOINT_NEWS_MS);
    job_record(job, DT__EVENT_KIND__EVENT_CHECKPOINT, NULL,
               "committed checkpoint %s: %zu file%s, %s", version_name(&pool, manifest->version),
               files.count, text_plural(files.count), format_size(file_list_bytes(&files)).text);
}

static void on_restored(void *context, uint32_t attempt)
{
    struct job *job = context;
    HOLD(&job->lock);
    job->lead.restored_for = attempt;
    job_advance(job, (struct member_event){.kind = MEMBER_TICK});
}

static void on_failed(void *context, const char *why)
{
    struct job *job = context;
    struct failure failure = {
        .kind = DT__FAILURE_KIND__FAILURE_EXEC, .node = job->member.node, .at = clock_ms()};
    text_copy(failure.detail, sizeof failure.detail, why);
    HOLD(&job->lock);
    failure.attempt = job->member.report.attempt;
    /* A supervisor can rent a better node. */
    if (job->spec->policy && job->spec->policy->n_slots && failure.attempt > 1)
        job_ask_to_be_replaced(job, why);
    else
        job_advance(job, (struct member_event){.kind = MEMBER_UNFIT, .failure = &failure});
}

static int commit_for_worker(void *context, struct dt_err *err)
{
    return checkpoints_commit(context, err);
}

static void watch(struct job *job)
{
    checkpoints_watch(job->checkpoints);
}

static void confer(struct job *job)
{
    checkpoints_confer(job->checkpoints);
}

static void carry(struct job *job)
{
    checkpoints_carry(job->checkpoints);
}

static void shelve(struct job *job)
{
    checkpoints_shelve(job->checkpoints);
}

void job_keep_checkpoints(struct job *job)
{
    job->checkpoints =
        checkpoints_new(job->site, job->spec, job->position, job->mesh, job->spool,
                        (struct checkpoint_hooks){job, on_committed, on_restored, on_failed});
    mesh_offer_commit(job->mesh, commit_for_worker, job->checkpoints);
    if (job->position && job_spec_is_barrier_only(job->spec))
        return;
    if (job->position == 0 && job->spec->checkpoints->store)
        job_spawn(job, shelve);
    job_spawn(job, watch);
    job_spawn(job, confer);
    job_spawn(job, carry);
}

void job_tell_checkpoints(struct job *job)
{
    const struct report *report = &job->member.report;
    bool awaits =
        report->prepared && !report->busy && !report->outcome && report->attempt > report->started;
    struct workers_state workers = {awaits ? report->attempt : 0,
                                    .busy = report->busy && report->prepared};
    /* The daemons that served a script are stopped when it has succeeded. */
    for (size_t i = 0; i < job->worker_count && report->outcome != DT__JOB_STATE__JOB_SUCCEEDED;
         i++)
        workers.any_failed |= job->workers[i].exit_code > 0;
    checkpoints_follow(job->checkpoints, workers);
}

struct checkpoints *job_checkpoints(const struct job *job)
{
    return job->checkpoints;
}
