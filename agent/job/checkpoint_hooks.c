/* The job's side of its checkpoints. */
#include "agent/job/internal.h"

#include <math.h>

#include "common/text.h"
#include "common/units.h"

#define CHECKPOINT_NEWS_MS MINUTES(1)

static void on_committed(void *context, struct commit_news news)
{
    struct job *job = context;
    AUTO(pool_free) struct pool pool = {0};
    struct file_list files = manifest_files(news.manifest);
    HOLD(&job->lock);
    /* A save that the workers make as they are stopped says nothing of their habit. */
    if (news.has_saved && job->task == TASK_ATTEMPT && !job->member.stopping)
        job->vitals.save_every_ms = clock_ms() - job->vitals.saved_at;
    if (news.has_saved)
        job->vitals.committed_at = job->vitals.saved_at = clock_ms();
    if (news.is_progress) {
        lead_forgive(&job->lead);
        job_save_progress(job);
    }
    /* A script may save every few seconds for a week. */
    uint32_t attempt = news.manifest->version->attempt;
    bool is_first = attempt != job->told_of_attempt || (news.has_saved && !job->has_told_of_save);
    if (!is_first && clock_left(job->checkpoint_news_at))
        return;
    job->has_told_of_save =
        news.has_saved || (job->has_told_of_save && attempt == job->told_of_attempt);
    job->told_of_attempt = attempt;
    job->checkpoint_news_at = clock_after(CHECKPOINT_NEWS_MS);
    size_t count = 0;
    for (size_t i = 0; i < files.count; i++)
        count += files.files[i]->kind != DT__FILE_KIND__FILE_FOLDER;
    job_record(job, DT__EVENT_KIND__EVENT_CHECKPOINT, NULL,
               "committed checkpoint %s (%zu file%s, %s)", checkpoints_name(news.manifest, &pool),
               count, text_plural(count), format_size(file_list_bytes(&files)).text);
}

static void on_doubted(void *context, const char *text)
{
    struct job *job = context;
    HOLD(&job->lock);
    job_record(job, DT__EVENT_KIND__EVENT_ALERT, NULL, "%s", text);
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
    monitor_lock(&job->lock);
    /* A supervisor can rent a better node. */
    bool can_be_replaced =
        job->spec->policy && job->spec->policy->n_slots && job->member.report.attempt > 1;
    if (can_be_replaced)
        job_ask_to_be_replaced(job, why);
    monitor_unlock(&job->lock);
    if (!can_be_replaced)
        job_refuse(job, why);
}

/* No node is replaced for this, as one has the only copy of a save. */
static void on_stranded(void *context, const char *why)
{
    job_refuse(context, why);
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
    checkpoints_fetch_and_restore(job->checkpoints);
}

static void send_to_bucket(struct job *job)
{
    checkpoints_send_to_bucket(job->checkpoints);
}

/* With no coordinator a member may see the lead's folder. The lead is to have that every time, as
 * versions say which member wrote each file. */
bool job_keeps_after_lead(const struct job *job)
{
    return job->spec->checkpoints && job->spec->standalone && job->position != 0;
}

void job_keep_checkpoints(struct job *job, const Dt__CheckpointSettings *settings)
{
    struct checkpoints *checkpoints =
        checkpoints_new(job->node, job->spec, settings, job->position, job->mesh, job->spool,
                        (struct checkpoint_hooks){job, on_committed, on_doubted, on_restored,
                                                  on_failed, on_stranded});
    if (job->task == TASK_ATTEMPT)
        checkpoints_join(checkpoints, job->member.report.started);
    job->checkpoints = checkpoints;
    job->told_of_attempt = UINT32_MAX;
    job_tell_checkpoints(job);
    mesh_offer_commit(job->mesh, commit_for_worker, checkpoints);
    if (job->position && job_spec_is_barrier_only(job->spec))
        return;
    if (job->position == 0 && settings->store)
        job_spawn(job, send_to_bucket);
    job_spawn(job, watch);
    job_spawn(job, confer);
    job_spawn(job, carry);
}

/* Only while workers run, so that every member joins the same attempt. */
void job_begin_checkpoints(struct job *job, const Dt__CheckpointSettings *settings)
{
    HOLD(&job->lock);
    if (job->checkpoints || job->closed || job->task != TASK_ATTEMPT || *settings->folder ||
        !settings->keep)
        return;
    Dt__JobSpec spec = *job->spec;
    struct dt_err err;
    spec.checkpoints = message_copy(&job->pool, settings);
    if (job_store_spec(job, &spec, &err) < 0)
        spool_note(job->spool, "%s", err.msg);
    job->lead.limits.has_checkpoints = true;
    mesh_stand_by(job->mesh, NEVER);
    job_keep_checkpoints(job, spec.checkpoints);
}

void job_tell_checkpoints(struct job *job)
{
    const struct report *report = &job->member.report;
    bool awaits =
        report->prepared && !report->busy && !report->outcome && report->attempt > report->started;
    struct workers_state workers = {
        awaits ? report->attempt : 0, .busy = report->busy && report->prepared,
        .has_succeeded = report->outcome == DT__JOB_STATE__JOB_SUCCEEDED};
    /* The daemons that served a script are stopped when it has succeeded. */
    for (size_t i = 0; i < job->worker_count && !workers.has_succeeded; i++) {
        const struct worker_state *worker = &job->workers[i];
        workers.any_failed |= worker->exit_code > 0;
        workers.any_stopped |= worker->was_stopped;
        workers.any_crashed |= worker->exit_code > 0 && !worker->was_stopped;
    }
    checkpoints_follow(job->checkpoints, workers);
}

void job_note_figures(struct job *job, double step, double loss, bool is_own)
{
    if (job->task != TASK_ATTEMPT || (isnan(step) && isnan(loss)))
        return;
    if (!job->has_stepped && !job->spec->standalone) {
        job->has_stepped = true;
        job->first_step_ns = file_clock_ns() + 1;
        job_spawn(job, job_look_for_bulk);
    }
    uint64_t restored =
        job->checkpoints ? checkpoints_note_figures(job->checkpoints, step, loss, is_own) : 0;
    if (!restored)
        return;
    AUTO(pool_free) struct pool pool = {0};
    const char *text = pool_printf(
        &pool,
        "the script is at step %.0f, though a save of step %llu was restored, so it has not "
        "resumed; "
        "that save is kept for the results. Tell it to resume with --resume-args, as in "
        "--resume-args '--resume {checkpoint}'",
        step, (unsigned long long)restored);
    job_record(job, DT__EVENT_KIND__EVENT_ALERT, &(Dt__Event){.starts_over = true}, "%s", text);
    job_notify(job, "not-resumed", text);
}

struct checkpoints *job_checkpoints(const struct job *job)
{
    return job->checkpoints;
}
