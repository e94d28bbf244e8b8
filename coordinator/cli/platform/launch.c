/* Submit, follow and fetch. */
#include "coordinator/cli/platform/platform.h"

#include "common/text.h"
#include "coordinator/base/interrupt.h"
#include "coordinator/image/image.h"
#include "coordinator/pcluster/record.h"
#include "coordinator/results/run_info.h"
#include "coordinator/runs/record.h"
#include "coordinator/start/submission.h"
#include "coordinator/start/try_here.h"
#include "coordinator/status/report.h"
#include "coordinator/submit/follow.h"
#include "coordinator/submit/submit.h"
#include "coordinator/submit/survey.h"
#include "coordinator/submit/target.h"
#include "coordinator/ui/say.h"

static void say_how_to_go_on(const struct platform *platform)
{
    say("%s`dtrain logs -f` follows it, `dtrain stop` ends it, and `dtrain fetch` gets its results",
        platform->ops->runs_images ? "the job is STILL BILLING; " : "");
}

/* Unlike a job, a ParallelCluster's head node does not end by itself. */
static void say_if_head_bills(struct pool *pool, const struct platform *platform)
{
    struct pcluster pcluster;
    if (pcluster_open(pool, platform->cluster, &pcluster, &(struct dt_err){0}) == 0 &&
        pcluster.host && platform->target.host && text_equal(pcluster.host, platform->target.host))
        say("the head node is STILL BILLING; `dtrain pcluster delete` ends that");
}

/* Returns 0 once it is over. If it is left running, returns the exit code, which is never 0: a
 * script must not take it that the job has succeeded. */
static int follow(const struct args *args, struct platform *platform, struct platform_job *job,
                  struct dt_err *err)
{
    AUTO(follower_close)
    struct follower follower = {platform, job,
                                printer_new((struct printer_settings){
                                    args->settings.json ? stderr : stdout, .notes = stderr}),
                                EVERY_NODE, .rank = args->settings.quiet ? NO_RANK : -1};
    interrupt_defer("");
    while (follower_run(&follower, NEVER, err) < 0) {
        if (err->code != DT_ECANCELLED) {
            dt_err_hint(err, "`dtrain status`, as THE JOB MAY STILL BE RUNNING");
            return -1;
        }
        int number = interrupt_take();
        char answer = interrupt_ask(number);
        if (answer == 'd')
            return 128 + number;
        if (answer == 's' && platform->ops->cancel(platform, job, err) < 0)
            return -1;
    }
    return !platform_job_is_over(job);
}

static int conclude(struct args *args, struct platform *platform, struct platform_job *job,
                    Dt__StoredRun *record, struct dt_err *err)
{
    struct cluster_job seen = platform_job_survey(platform, job, EVERY_NODE);
    struct fetched fetched = {0};
    platform_job_note_end(platform, job);
    print_jobs(stderr, (struct cluster_jobs){&seen, 1});
    bool is_fetched = platform_fetch_all(platform, job, args->settings.output, &fetched, err) == 0;
    if (!is_fetched) {
        dt_err_hint(err, "`dtrain fetch`");
        say_error(err);
    }
    const char *folder = fetched.folders.count ? fetched.folders.items[0] : NULL;
    record->state = (char *)job_state_name(seen.state);
    record_save(record);
    struct receipt receipt = {record->id, job->id, record->state, folder, .budget = 0};
    if (folder)
        run_info_write(
            &(struct run){.id = record->id, .folder = record_path(&args->pool, record->id, "")},
            folder, &receipt, NULL);
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    json_add_text(json, "run", record->id);
    json_add_text(json, "job", job->id);
    json_add_text(json, "state", job_state_name(seen.state));
    json_add_text(json, "folder", folder);
    if (args->settings.json)
        json_print(json);
    else if (folder)
        printf("results: %s\n", folder);
    return MAX(job_exit_code(&seen), !is_fetched);
}

int platform_launch(struct args *args, struct platform *platform, struct dt_err *err)
{
    AUTO(bundle_close) struct bundle bundle = {.folder_fd = -1};
    struct submission submission;
    struct platform_job job = {0};
    const struct platform_ops *ops = platform->ops;
    bool is_built_here = ops->runs_images && !args->settings.image;
    if (record_check_name(args->settings.name, err) < 0 ||
        (args->settings.try_first && try_job_here(&args->settings, err) < 0) ||
        submission_prepare(platform, &args->settings, &args->image, &bundle, &submission, err) < 0)
        return -1;
    say("%lld node%s at %s: %s", (long long)submission.nodes, text_plural((size_t)submission.nodes),
        ops->name, target_describe(&args->pool, &platform->target));
    if (ops->runs_images && !args->settings.dry_run &&
        !confirm(args->settings.yes, "Start the job, which bills?"))
        return dt_fail(err, DT_ECANCELLED, NULL, "nothing was submitted");
    if (submission_keep_results(platform, &submission, err) < 0 ||
        (is_built_here && !args->settings.dry_run &&
         image_publish_as(&args->image, submission.requirements.image, err) < 0) ||
        submit_job(platform, &submission, &job, err) < 0)
        return -1;
    if (args->settings.dry_run)
        return 0;
    say("submitted job %s to %s%s%s", job.id, ops->name,
        text_equal(job.id, job.handle) ? "" : ", as ",
        text_equal(job.id, job.handle) ? "" : job.handle);
    Dt__StoredRun *record = record_new(&args->pool, submission.spec->policy->run_id);
    record->cluster = (char *)platform->cluster;
    record->provider = (char *)ops->name;
    record->state = "waiting";
    record_describe(&args->pool, record, &args->settings, submission.spec, &bundle);
    record_save(record);
    int code = args->settings.detach ? 0 : follow(args, platform, &job, err);
    if (code < 0)
        return -1;
    if (args->settings.detach || code > 0)
        say_how_to_go_on(platform);
    else
        code = conclude(args, platform, &job, record, err);
    say_if_head_bills(&args->pool, platform);
    return code;
}
