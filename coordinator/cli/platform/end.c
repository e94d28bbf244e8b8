/* Awaiting a platform's job, or ending it. */
#include "coordinator/cli/platform/platform.h"

#include "common/units.h"
#include "coordinator/status/report.h"
#include "coordinator/submit/follow.h"
#include "coordinator/submit/submit.h"
#include "coordinator/submit/survey.h"
#include "coordinator/ui/say.h"

#define ENDING_MS MINUTES(10) /* clouds take minutes over a cancel */

static int show_end(const struct args *args, struct platform *provider,
                    const struct platform_job *job, bool failure_is_error)
{
    struct cluster_job seen = platform_job_survey(provider, job, EVERY_NODE);
    struct cluster_jobs jobs = {&seen, 1};
    if (!args->job)
        platform_job_note_end(provider, job);
    if (args->json)
        print_jobs_json(jobs);
    else
        print_jobs(failure_is_error && job->state == PLATFORM_FAILED ? stderr : stdout, jobs);
    return job_exit_code(&seen);
}

static int await_end(struct platform *provider, struct platform_job *job, int64_t timeout_ms,
                     struct dt_err *err)
{
    AUTO(follower_close) struct follower follower = {provider, .job = job};
    int result = follower_run(&follower, timeout_ms < 0 ? NEVER : clock_after(timeout_ms), err);
    if (result < 0 && err->code == DT_ETIMEOUT)
        return dt_fail(err, DT_ETIMEOUT, "`dtrain status` shows what it is doing",
                       "the job has not ended after %s", format_duration(timeout_ms).text);
    return result;
}

int platform_wait(struct args *args, struct platform *provider, struct dt_err *err)
{
    struct platform_job job;
    if (platform_job_find(provider, args->job, &job, err) < 0)
        return -1;
    if (!platform_job_is_over(&job))
        say("waiting for job %s; Ctrl-C leaves it running", job.id);
    return await_end(provider, &job, args->timeout_ms, err) < 0
               ? -1
               : show_end(args, provider, &job, true);
}

/* Returns once it has ended. A negative grace means the job's own. */
static int platform_end_job(struct platform *provider, struct platform_job *job, int64_t grace_ms,
                            struct dt_err *err)
{
    const struct platform_ops *ops = provider->ops;
    if (platform_job_is_over(job))
        return 0;
    say("stopping job %s", job->id);
    if (grace_ms >= 0 && !ops->kill)
        say("at %s --grace is set by `dtrain launch`, and cannot be changed", ops->name);
    if (ops->cancel(provider, job, err) < 0)
        return dt_wrap(err, "THE JOB MAY STILL BE RUNNING");
    if (ops->kill && await_end(provider, job, grace_ms >= 0 ? grace_ms : ENDING_MS, err) < 0 &&
        (err->code != DT_ETIMEOUT || ops->kill(provider, job, err) < 0))
        return -1;
    return await_end(provider, job, ENDING_MS, err);
}

int platform_stop(struct args *args, struct platform *provider, struct dt_err *err)
{
    struct platform_job job;
    if (platform_job_find(provider, args->job, &job, err) < 0 ||
        platform_end_job(provider, &job, args->grace_ms, err) < 0)
        return -1;
    show_end(args, provider, &job, false);
    return 0;
}

int platform_destroy(struct args *args, struct platform *provider, struct dt_err *err)
{
    if (args->operands.words.count || args->node != EVERY_NODE)
        return dt_fail(err, DT_EUSAGE, "`dtrain stop --job ID`", "%s has no machines to destroy",
                       provider->ops->name);
    struct platform_job job = {.cluster = provider->cluster, .state = PLATFORM_STOPPED};
    struct fetched fetched = {0};
    struct strings ended = {0};
    bool is_found = platform_job_find(provider, args->job, &job, err) == 0;
    if (!is_found && err->code != DT_ENOTFOUND)
        return -1;
    if (!platform_job_is_over(&job)) {
        if (!confirm(args->yes,
                     pool_printf(&args->pool, "Job %s is still running. Stop it?", job.id)))
            return dt_fail(err, DT_ECANCELLED, NULL, "nothing was stopped");
        strings_add(&args->pool, &ended, job.id);
    }
    if (platform_end_job(provider, &job, args->discard ? 0 : -1, err) < 0)
        return -1;
    if (!args->job)
        platform_job_note_end(provider, &job);
    if (is_found && !args->discard &&
        platform_fetch_all(provider, &job, args->output, &fetched, err) < 0)
        return -1;
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    json_add_texts(json, "destroyed", &ended);
    json_add_texts(json, "remaining", &(struct strings){0});
    json_add_texts(json, "folders", &fetched.folders);
    if (args->json)
        json_print(json);
    else
        printf("nothing of cluster '%s' runs at %s\n", provider->cluster, provider->ops->name);
    return 0;
}
