/* What a restarted agent needs to take its job up again. */
#include "agent/job/internal.h"

#include <fcntl.h>
#include <signal.h>

#include "agent/group/wire.h"
#include "common/text.h"

const char *job_folder(struct pool *pool, const char *state_folder, const char *job_id)
{
    return pool_printf(pool, "%s/jobs/%s", state_folder, job_id);
}

static void remove_other_jobs(const struct job *job, struct pool *pool)
{
    const char *all = path_parent(pool, job->folder);
    struct strings ids;
    struct dt_err ignored;
    folder_list(pool, AT_FDCWD, all, &ids, &ignored);
    for (size_t i = 0; i < ids.count; i++)
        if (!text_equal(ids.items[i], job->spec->id))
            path_remove(path_join(pool, all, ids.items[i]), &ignored);
}

int job_store_spec(const struct job *job, const Dt__JobSpec *spec, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    Dt__StoredJob stored = DT__STORED_JOB__INIT;
    stored.spec = (Dt__JobSpec *)spec;
    return message_save(path_join(&pool, job->node->state_folder, "job"), &stored,
                        spec->is_trial ? SURVIVES_CRASH : SURVIVES_POWER_LOSS, err);
}

int job_save_spec(const struct job *job, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    if (folder_make(path_join(&pool, job->folder, "errors"), 0700, err) < 0)
        return -1;
    /* Nothing takes a standalone job up again, so its key need not reach the disk. */
    if (!job->spec->standalone && job_store_spec(job, job->spec, err) < 0)
        return -1;
    remove_other_jobs(job, &pool);
    return 0;
}

Dt__JobSpec *job_load_spec(struct pool *pool, const char *state_folder, struct dt_err *err)
{
    Dt__StoredJob *stored =
        message_load(pool, &dt__stored_job__descriptor, path_join(pool, state_folder, "job"), err);
    if (stored && !stored->spec)
        dt_err_set(err, DT_EPROTO, NULL, "the stored job is damaged");
    return stored ? stored->spec : NULL;
}

void job_save_progress(struct job *job)
{
    AUTO(pool_free) struct pool pool = {0};
    const struct member *member = &job->member;
    int64_t now = clock_ms();
    Dt__StoredProgress stored = DT__STORED_PROGRESS__INIT;
    stored.report = report_to_wire(&pool, &member->report, &member->failure, now);
    stored.order = order_to_wire(&pool, &member->order, &member->cause, now);
    if (job->position == 0)
        stored.decision = order_to_wire(&pool, &job->lead.order, &job->lead.cause, now);
    job_describe_workers(job, &pool, &stored.workers, &stored.n_workers);
    /* A full disk must not stop the job. The members remember the attempt too, so a lead that
     * comes back with stale progress still never reuses one. */
    struct dt_err ignored;
    message_save(path_join(&pool, job->folder, "progress"), &stored, SURVIVES_CRASH, &ignored);
}

static Dt__StoredProgress *load_progress(struct pool *pool, const char *folder, struct dt_err *err)
{
    const char *path = path_join(pool, folder, "progress");
    Dt__StoredProgress *stored = message_load(pool, &dt__stored_progress__descriptor, path, err);
    if (!stored || (stored->report && stored->order))
        return stored;
    dt_err_set(err, DT_EPROTO, NULL, "%s is damaged", path);
    return NULL;
}

/* The job may have ended, and running it again would write over its results. It is still taken
 * up, so that its limits go on guarding the bill. */
static void fail_for_want_of_progress(struct job *job, struct pool *pool, struct dt_err *err)
{
    struct failure failure = {DT__FAILURE_KIND__FAILURE_EXEC, .node = job->member.node, .code = 1,
                              .at = clock_ms()};
    text_copy(failure.detail, sizeof failure.detail,
              pool_printf(pool, "cannot tell how far the job had got: %s", err->msg));
    member_step(&job->member, (struct member_event){MEMBER_UNFIT, .failure = &failure}, failure.at);
    if (file_keep_unreadable(path_join(pool, job->folder, "progress"), err) == 0)
        job_save_progress(job);
}

static void restore_workers(struct job *job, const Dt__StoredProgress *stored)
{
    job->worker_count = stored->n_workers;
    job->workers = xcalloc(job->worker_count, sizeof *job->workers);
    for (size_t i = 0; i < job->worker_count; i++) {
        const Dt__Worker *saved = stored->workers[i];
        struct worker_state *worker = &job->workers[i];
        bool died_with_agent = saved->exit_code < 0;
        *worker = (struct worker_state){
            .rank = saved->rank,
            .attempt = saved->attempt,
            .pid = saved->pid,
            .exit_code = died_with_agent ? 128 + SIGKILL : saved->exit_code,
            .was_stopped = died_with_agent || text_equal(saved->state, "stopped"),
        };
        text_copy(worker->last_line, sizeof worker->last_line, saved->last_line);
    }
}

void job_load_progress(struct job *job, bool has_new_members)
{
    AUTO(pool_free) struct pool pool = {0};
    struct dt_err err;
    const Dt__StoredProgress *stored = load_progress(&pool, job->folder, &err);
    if (!stored && err.code != DT_ENOTFOUND)
        fail_for_want_of_progress(job, &pool, &err);
    if (!stored)
        return;
    int64_t now = clock_ms();
    struct member *member = &job->member;
    member->report = report_from_wire(stored->report);
    member->order = order_from_wire(stored->order);
    failure_from_wire(stored->report->failure, &member->failure, now);
    failure_from_wire(stored->order->cause, &member->cause, now);
    job->run_order = member->order;
    if (has_new_members) {
        member->report.reach = DT__REACH__REACH_UNKNOWN;
        job->run_order.attempt = 0; /* so that the network is announced anew */
    }
    job->was_cut_off = !has_new_members && member->report.busy && member->report.prepared;
    member_resume(member, now);
    if (*job->spec->setup && !member->report.outcome &&
        workspace_has_lost_setup(&job->node->workspace))
        member->report.prepared = false;
    restore_workers(job, stored);
    if (job->position == 0 && stored->decision) {
        struct order decision = order_from_wire(stored->decision);
        struct failure cause;
        failure_from_wire(stored->decision->cause, &cause, now);
        lead_resume(&job->lead, &decision, &cause);
        if (has_new_members && decision.kind == DT__ORDER_KIND__ORDER_RUN)
            job->lead.cause.kind = DT__FAILURE_KIND__FAILURE_NONE;
    }
}

bool job_stored_is_active(const char *state_folder)
{
    AUTO(pool_free) struct pool pool = {0};
    struct dt_err err;
    const Dt__JobSpec *spec = job_load_spec(&pool, state_folder, &err);
    if (!spec)
        return err.code != DT_ENOTFOUND;
    const Dt__StoredProgress *stored =
        load_progress(&pool, job_folder(&pool, state_folder, spec->id), &err);
    return !stored || !stored->report->outcome || stored->report->busy;
}
