/* Submit, follow and fetch. */
#include "coordinator/cli/platform/platform.h"

#include "common/text.h"
#include "coordinator/base/interrupt.h"
#include "coordinator/image/image.h"
#include "coordinator/pcluster/record.h"
#include "coordinator/status/report.h"
#include "coordinator/submit/follow.h"
#include "coordinator/submit/submit.h"
#include "coordinator/submit/survey.h"
#include "coordinator/submit/target.h"
#include "coordinator/ui/say.h"

const struct option_spec placement_flags[] = {
    {"partition", 0, OPTION_TEXT, ARG(placement.partition), "NAME", "slurm"},
    {"account", 0, OPTION_TEXT, ARG(placement.account), "NAME", "slurm"},
    {"time", 0, OPTION_TEXT, ARG(placement.time), "TIME", "slurm: between requeues, such as 4h"},
    {"sbatch", 0, OPTION_REPEATED, ARG(placement.sbatch), "OPTIONS", "slurm: such as --mem=64G"},
    {"cpus", 0, OPTION_DECIMAL, ARG(placement.cpus), "N", "slurm, ray, oci: on each node"},
    {"memory", 0, OPTION_DECIMAL, ARG(placement.memory_gb), "GB", "slurm, oci: on each node"},
    {"machine-type", 0, OPTION_TEXT, ARG(placement.machine_type), "NAME", "vertex; oci's shape"},
    {"service-account", 0, OPTION_TEXT, ARG(placement.service_account), "EMAIL", "vertex"},
    {"flex-start", 0, OPTION_SWITCH, ARG(placement.flex_start), NULL,
     "vertex: queue until all GPUs are free"},
    {"reservation", 0, OPTION_TEXT, ARG(placement.reservation), "NAME|any", "vertex"},
    {"results-store", 0, OPTION_TEXT, ARG(placement.results_store), "URL|none",
     "vertex, oci; default: a bucket of dtrain's"},
    {"subnet", 0, OPTION_TEXT, ARG(placement.subnet), "OCID", "oci"},
    {"log-group", 0, OPTION_TEXT, ARG(placement.log_group), "OCID", "oci"},
    {"log", 0, OPTION_TEXT, ARG(placement.log), "OCID", "oci: one in that group"},
    {0},
};

static void say_how_to_go_on(const struct platform *provider)
{
    say("%s`dtrain logs -f` follows it, `dtrain stop` ends it, and `dtrain fetch` gets its results",
        provider->ops->runs_images ? "the job is STILL BILLING; " : "");
}

/* Unlike a job, a ParallelCluster's head node does not end by itself. */
static void say_if_head_bills(struct pool *pool, const struct platform *provider)
{
    struct pcluster pcluster;
    if (pcluster_open(pool, provider->cluster, &pcluster, &(struct dt_err){0}) == 0 &&
        pcluster.host && provider->target.host && text_equal(pcluster.host, provider->target.host))
        say("the head node is STILL BILLING; `dtrain pcluster delete` ends that");
}

/* Returns 0 once it is over. If it is left running, returns the exit code, which is never 0: a
 * script must not take it that the job has succeeded. */
static int follow(const struct args *args, struct platform *provider, struct platform_job *job,
                  struct dt_err *err)
{
    AUTO(follower_close)
    struct follower follower = {
        provider, job,
        printer_new((struct printer_settings){args->json ? stderr : stdout, .notes = stderr}),
        EVERY_NODE, .rank = args->quiet ? NO_RANK : -1};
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
        if (answer == 's' && provider->ops->cancel(provider, job, err) < 0)
            return -1;
    }
    return !platform_job_is_over(job);
}

static int conclude(struct args *args, struct platform *provider, struct platform_job *job,
                    struct dt_err *err)
{
    struct cluster_job seen = platform_job_survey(provider, job, EVERY_NODE);
    struct fetched fetched = {0};
    platform_job_note_end(provider, job);
    print_jobs(stderr, (struct cluster_jobs){&seen, 1});
    bool is_fetched = platform_fetch_all(provider, job, args->output, &fetched, err) == 0;
    if (!is_fetched) {
        dt_err_hint(err, "`dtrain fetch`");
        say_error(err);
    }
    const char *folder = fetched.folders.count ? fetched.folders.items[0] : NULL;
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    json_add_text(json, "job", job->id);
    json_add_text(json, "state", job_state_name(seen.state));
    json_add_text(json, "folder", folder);
    if (args->json)
        json_print(json);
    else if (folder)
        printf("results: %s\n", folder);
    return MAX(job_exit_code(&seen), !is_fetched);
}

int platform_launch(struct args *args, struct platform *provider, struct dt_err *err)
{
    AUTO(bundle_close) struct bundle bundle = {.folder_fd = -1};
    struct submission submission;
    struct platform_job job = {0};
    const struct platform_ops *ops = provider->ops;
    bool is_built_here = ops->runs_images && !args->requirements.image;
    if (platform_order(args, provider, &bundle, &submission, err) < 0)
        return -1;
    say("%lld node%s at %s: %s", (long long)submission.nodes, text_plural((size_t)submission.nodes),
        ops->name, target_describe(&args->pool, &provider->target));
    if (ops->runs_images && !args->dry_run && !confirm(args->yes, "Start the job, which bills?"))
        return dt_fail(err, DT_ECANCELLED, NULL, "nothing was submitted");
    if (platform_keep_results(args, provider, &submission, err) < 0 ||
        (is_built_here && !args->dry_run &&
         image_publish_as(&args->image, submission.requirements.image, err) < 0) ||
        submit_job(provider, &submission, &job, err) < 0)
        return -1;
    if (args->dry_run)
        return 0;
    say("submitted job %s to %s%s%s", job.id, ops->name,
        text_equal(job.id, job.handle) ? "" : ", as ",
        text_equal(job.id, job.handle) ? "" : job.handle);
    int code = args->detach ? 0 : follow(args, provider, &job, err);
    if (code < 0)
        return -1;
    if (args->detach || code > 0)
        say_how_to_go_on(provider);
    else
        code = conclude(args, provider, &job, err);
    say_if_head_bills(&args->pool, provider);
    return code;
}
