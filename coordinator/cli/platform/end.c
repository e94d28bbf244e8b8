/* Awaiting a platform's job, or ending it. */
#include "coordinator/cli/platform/platform.h"

#include "common/units.h"
#include "coordinator/status/report.h"
#include "coordinator/submit/follow.h"
#include "coordinator/submit/submit.h"
#include "coordinator/submit/survey.h"
#include "coordinator/ui/say.h"

#define ENDING_MS MINUTES(10) /* clouds take minutes over a cancel */

static int show_end(const struct args *args, struct platform *platform,
                    const struct platform_job *job, bool failure_is_error)
{
    struct cluster_job seen = platform_job_survey(platform, job, EVERY_NODE);
    struct cluster_jobs jobs = {&seen, 1};
    if (!args->settings.job)
        platform_job_note_end(platform, job);
    if (args->settings.json)
        print_jobs_json(jobs);
    else
        print_jobs(failure_is_error && job->state == PLATFORM_FAILED ? stderr : stdout, jobs);
    return job_exit_code(&seen);
}

static int await_end(struct platform *platform, struct platform_job *job, int64_t timeout_ms,
                     struct dt_err *err)
{
    AUTO(follower_close) struct follower follower = {platform, .job = job};
    int result = follower_run(&follower, timeout_ms < 0 ? NEVER : clock_after(timeout_ms), err);
    if (result < 0 && err->code == DT_ETIMEOUT)
        return dt_fail(err, DT_ETIMEOUT, "`dtrain status` shows what it is doing",
                       "the job has not ended after %s", format_duration(timeout_ms).text);
    return result;
}

int platform_wait(struct args *args, struct platform *platform, struct dt_err *err)
{
    struct platform_job job;
    if (platform_job_find(platform, args->settings.job, &job, err) < 0)
        return -1;
    if (!platform_job_is_over(&job))
        say("waiting for job %s; Ctrl-C leaves it running", job.id);
    return await_end(platform, &job, args->timeout_ms, err) < 0
               ? -1
               : show_end(args, platform, &job, true);
}

/* Returns once it has ended. A negative grace means the job's own. */
static int platform_end_job(struct platform *platform, struct platform_job *job, int64_t grace_ms,
                            struct dt_err *err)
{
    const struct platform_ops *ops = platform->ops;
    if (platform_job_is_over(job))
        return 0;
    say("stopping job %s", job->id);
    if (grace_ms >= 0 && !ops->kill)
        say("at %s --grace is set by `dtrain launch`, and cannot be changed", ops->name);
    if (ops->cancel(platform, job, err) < 0)
        return dt_wrap(err, "THE JOB MAY STILL BE RUNNING");
    if (ops->kill && await_end(platform, job, grace_ms >= 0 ? grace_ms : ENDING_MS, err) < 0 &&
        (err->code != DT_ETIMEOUT || ops->kill(platform, job, err) < 0))
        return -1;
    return await_end(platform, job, ENDING_MS, err);
}

int platform_stop(struct args *args, struct platform *platform, struct dt_err *err)
{
    struct platform_job job;
    if (platform_job_find(platform, args->settings.job, &job, err) < 0 ||
        platform_end_job(platform, &job,
                         args->settings.given.grace_ms ? args->settings.grace_ms : -1, err) < 0)
        return -1;
    show_end(args, platform, &job, false);
    return 0;
}

static int remove_job(const struct args *args, struct platform *platform, struct platform_job job,
                      struct dt_err *err)
{
    if (platform->ops->remove(platform, &job, err) < 0)
        return -1;
    job.results = NULL;
    if (!args->settings.job)
        platform_job_note_end(platform, &job);
    return 0;
}

int platform_destroy(struct args *args, struct platform *platform, struct dt_err *err)
{
    if (args->operands.words.count || args->settings.node != EVERY_NODE)
        return dt_fail(err, DT_EUSAGE, "`dtrain stop --job ID`", "%s has no machines to destroy",
                       platform->ops->name);
    struct platform_job job = {.cluster = platform->cluster, .state = PLATFORM_STOPPED};
    struct fetched fetched = {0};
    struct strings ended = {0};
    bool is_found = platform_job_find(platform, args->settings.job, &job, err) == 0;
    if (!is_found && err->code != DT_ENOTFOUND)
        return -1;
    if (!platform_job_is_over(&job)) {
        if (!confirm(args->settings.yes,
                     pool_printf(&args->pool, "Job %s is still running. Stop it?", job.id)))
            return dt_fail(err, DT_ECANCELLED, NULL, "nothing was stopped");
        strings_add(&args->pool, &ended, job.id);
    }
    if (platform_end_job(platform, &job, args->discard ? 0 : -1, err) < 0)
        return -1;
    if (!args->settings.job)
        platform_job_note_end(platform, &job);
    if (is_found && !args->discard &&
        platform_fetch_all(platform, &job, args->settings.output, &fetched, err) < 0)
        return -1;
    if (is_found && platform->ops->remove && remove_job(args, platform, job, err) < 0)
        return -1;
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    json_add_texts(json, "destroyed", &ended);
    json_add_texts(json, "remaining", &(struct strings){0});
    json_add_texts(json, "folders", &fetched.folders);
    if (args->settings.json)
        json_print(json);
    else
        printf("nothing of cluster '%s' runs at %s\n", platform->cluster, platform->ops->name);
    return 0;
}
