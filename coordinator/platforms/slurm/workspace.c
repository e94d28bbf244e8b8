/* The shared workspace is filled and read by an agent on the login node, as any node's is. */
#include "coordinator/platforms/slurm/slurm.h"

#include <stdatomic.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/text.h"
#include "common/thread.h"
#include "coordinator/base/interrupt.h"
#include "coordinator/cluster/members.h"
#include "coordinator/code/push.h"
#include "coordinator/data/plan.h"
#include "coordinator/data/stager.h"
#include "coordinator/job/start.h"
#include "coordinator/logs/feed.h"
#include "coordinator/results/fetch.h"
#include "coordinator/submit/submit.h"
#include "coordinator/ui/say.h"

#define LOOK_MS 50

struct visit {
    struct machine machine;
    struct node node, *pointer;
    struct nodes nodes;
    pthread_t watcher;
    atomic_bool is_over;
};

static void stop_agent(const struct machine *machine)
{
    struct dt_err err;
    if (bootstrap_stop(machine, KEEP_STATE, &err) < 0)
        say_warning("dtrain-agent may still be running on the login node: %s", err.msg);
}

/* The copying and the setup cannot be interrupted from here, but they end with their agent. */
static void *watch_for_interrupt(void *argument)
{
    struct visit *visit = argument;
    while (!visit->is_over) {
        if (interrupt_pause(LOOK_MS, &(struct dt_err){0}) < 0) {
            stop_agent(&visit->machine);
            _exit(128 + interrupt_take());
        }
    }
    return NULL;
}

static int visit_begin(struct platform *platform, struct visit *visit, struct dt_err *err)
{
    if (!slurm_head(platform, &visit->machine, err))
        return -1;
    node_forget_route(&visit->machine);
    node_init(&visit->node, &visit->machine);
    visit->node.effort = UPGRADE_IF_IDLE;
    visit->pointer = &visit->node;
    visit->nodes = (struct nodes){&visit->pointer, 1};
    interrupt_defer("");
    visit->watcher = thread_start(watch_for_interrupt, visit);
    if (node_survey(&visit->node, false, err) < 0)
        return dt_wrap(err, "%s", visit->machine.id);
    visit->node.effort = ONLY_LOOK;
    jobs_stop(visit->nodes, 0); /* the setup of a launch that was interrupted */
    return nodes_report(visit->nodes, err);
}

/* Login nodes are shared, and the next login may reach another. */
static void visit_end(struct visit *visit)
{
    if (!visit->nodes.count)
        return;
    node_disconnect(&visit->node);
    if (visit->node.route)
        stop_agent(&visit->machine);
    visit->is_over = true;
    pthread_join(visit->watcher, NULL);
    node_forget_route(&visit->machine);
    node_free(&visit->node);
}

/* A job of the same id with nothing to run. From its start, what is written counts as a result. */
static Dt__JobSpec *describe_setup(struct pool *pool, const Dt__JobSpec *job, struct nodes nodes)
{
    static char *nothing[] = {"true"};
    Dt__JobSpec *spec = job_spec_for(pool, job, nodes);
    spec->name = "setup";
    spec->script = "";
    spec->args = nothing;
    spec->n_args = spec->workers = spec->cluster_size = 1;
    spec->checkpoints = NULL;
    spec->policy = NULL;
    spec->notify = "";
    spec->framework = DT__FRAMEWORK__FRAMEWORK_PYTORCH;
    spec->epoch = epoch_above(pool, NULL, nodes_highest_epoch(nodes));
    return spec;
}

static int run_setup(struct pool *pool, const Dt__JobSpec *job, struct visit *visit,
                     struct dt_err *err)
{
    struct node *node = &visit->node;
    if (job_start_on(node, describe_setup(pool, job, visit->nodes), node->patience_ms, err) < 0 ||
        node_survey(node, false, err) < 0)
        return -1;
    Dt__LogRequest request = DT__LOG_REQUEST__INIT;
    request.selection = DT__LOG_SELECTION__LOG_SETUP;
    request.until = DT__LOG_UNTIL__UNTIL_ENDED;
    struct printer *printer = printer_new((struct printer_settings){stderr, .notes = stderr});
    log_feed_run(jobs_gather(pool, visit->nodes), &request, NEVER, printer, err);
    printer_close(printer);
    if (node_survey(node, false, err) < 0)
        return -1;
    const Dt__JobStatus *status = node->status->job;
    if (status && status->state == DT__JOB_STATE__JOB_SUCCEEDED)
        return 0;
    return dt_fail(err, DT_EFAILED, NULL, "nothing was submitted: %s",
                   status && status->cause ? status->cause->summary : "setup was stopped");
}

int slurm_prepare(struct platform *platform, const struct submission *submission,
                  struct dt_err *err)
{
    AUTO(visit_end) struct visit visit = {0};
    if (visit_begin(platform, &visit, err) < 0)
        return -1;
    if (push_code(visit.nodes, submission->bundle, err) < 0 ||
        stage_data(submission->data, visit.nodes, err) < 0)
        return -1;
    /* The agent stores its latest job, so the one that stays has no secrets. */
    Dt__JobSpec first = *submission->spec, last = first;
    first.id = pool_printf(platform->pool, "setup-%s", first.id);
    last.setup = "";
    last.n_secrets = last.n_masked = 0;
    int result = *first.setup ? run_setup(platform->pool, &first, &visit, err) : 0;
    return run_setup(platform->pool, &last, &visit, result < 0 ? &(struct dt_err){0} : err) < 0
               ? -1
               : result;
}

int slurm_fetch(struct platform *platform, const struct platform_job *job, const char *path,
                const char *folder, size_t *files, uint64_t *bytes, struct dt_err *err)
{
    struct platform of_the_job = *platform;
    of_the_job.cluster = job->cluster;
    struct platform_job latest;
    if (!path && platform_job_find(&of_the_job, NULL, &latest, err) < 0)
        return -1;
    if (!path && !text_equal(latest.id, job->id))
        return dt_fail(
            err, DT_EUNSUPPORTED, "`dtrain fetch PATH`",
            "job %s has had the workspace since, so this one's results cannot be told apart",
            latest.id);
    AUTO(io_close) int lock = cluster_lock(job->cluster, err);
    AUTO(visit_end) struct visit visit = {0};
    if (lock < 0 || visit_begin(&of_the_job, &visit, err) < 0)
        return -1;
    struct fetch_request request = {{(char **)&path, path != NULL}, .destination = folder};
    struct fetched fetched = {0};
    if (fetch_results(platform->pool, visit.nodes, &request, &fetched, err) < 0 ||
        nodes_report(visit.nodes, err) < 0)
        return -1;
    *files += fetched.files;
    *bytes += fetched.bytes;
    return path && !fetched.folders.count
               ? dt_fail(err, DT_ENOTFOUND, "`dtrain run ls` shows the workspace",
                         "there is no file at %s", path)
               : 0;
}
