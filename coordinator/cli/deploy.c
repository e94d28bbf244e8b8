#include "common/clock.h"
#include "common/text.h"
#include "coordinator/check/check.h"
#include "coordinator/code/account_guard.h"
#include "coordinator/code/inventory.h"
#include "coordinator/code/push.h"
#include "coordinator/data/bucket.h"
#include "coordinator/data/plan.h"
#include "coordinator/data/stager.h"
#include "coordinator/job/inherit.h"
#include "coordinator/job/job_spec.h"
#include "coordinator/job/keeping.h"
#include "coordinator/logs/feed.h"
#include "coordinator/machine/policy.h"
#include "coordinator/status/rental_end.h"
#include "coordinator/status/report.h"
#include "coordinator/supervise/supervisor.h"
#include "coordinator/ui/say.h"
#include "lib/checkpoint/cache_transfer.h"

/* An agent that had a job was left as it was, and may not know all that this one asks of it. */
static int upgrade_now_idle(struct node *node, void *context, struct dt_err *err)
{
    (void)context;
    if (!node_is_outdated(node))
        return 0;
    return node_enrol(node, err) < 0 ? -1 : node_survey(node, false, err);
}

static int make_way(const struct args *args, struct nodes nodes, struct dt_err *err)
{
    for (size_t i = 0; i < nodes.count; i++) {
        const struct node *node = nodes.items[i];
        const Dt__JobStatus *job = node->status ? node->status->job : NULL;
        if (job && !args->replace && node_has_active_job(node))
            return dt_fail(err, DT_ESTATE, "--replace to stop it first, or `dtrain wait`",
                           "job %s is still running", job->id);
        if (!job && node->status && machine_was_launched(&node->machine))
            return dt_fail(err, DT_ESTATE,
                           "again once its job has started, or `dtrain destroy` and launch anew",
                           "`launch` has rented node %u, and is still preparing it",
                           node->machine.index);
    }
    for (size_t i = 0; i < nodes.count; i++)
        if (nodes.items[i]->status && nodes.items[i]->status->job)
            run_note_replaced(nodes.items[i]->machine.cluster, nodes.items[i]->status->job->id);
    if (jobs_stop_for_successor(nodes) == 0)
        nodes_each(nodes, upgrade_now_idle, NULL);
    return nodes_report(nodes, err);
}

static int check_first(struct args *args, const Dt__JobSpec *draft, struct nodes nodes,
                       struct dt_err *err)
{
    bool wanted =
        args->check ? !text_equal(args->check, "off") : nodes.count > 1 && !args->independent;
    if (!wanted)
        return 0;
    Dt__JobSpec *party = job_spec_for(&args->pool, draft, nodes);
    party->n_secrets = party->n_masked = 0;
    struct check check = {&args->pool, args->check && text_equal(args->check, "full"),
                          .party = party};
    if (check_run(&check, nodes, err) < 0)
        return -1;
    check_judge(&check);
    check_say_concerns(&check, stderr);
    if (check_passed(&check))
        return 0;
    return dt_fail(err, DT_ESTATE,
                   check.blocked && !check.mesh
                       ? "--mesh auto"
                       : "`dtrain destroy --node I` and rent another, or --check off to go on",
                   "the check failed, so nothing was deployed%s",
                   args->replace ? ", and any earlier job has been stopped" : "");
}

struct launch {
    struct nodes nodes;
    Dt__JobSpec **specs; /* one for each node */
};

static int start_node(struct node *node, void *context, struct dt_err *err)
{
    const struct launch *launch = context;
    size_t at = 0;
    while (launch->nodes.items[at] != node)
        at++;
    if (!node_call(node, "StartJob", launch->specs[at], node->patience_ms, err))
        return dt_wrap(err, "starting the job");
    return node_survey(node, false, err);
}

static int withdraw(struct node *node, void *job_id, struct dt_err *err)
{
    Dt__StopRequest request = DT__STOP_REQUEST__INIT;
    request.job_id = job_id;
    node->hurried = true;
    return node_call(node, "StopJob", &request, node->patience_ms, err) ? 0 : -1;
}

struct seed {
    const char *cache;
    const Dt__Version *version;
};

static int push_seed(struct node *node, struct link *link, void *context, struct dt_err *err)
{
    (void)node;
    const struct seed *seed = context;
    return checkpoint_cache_push(link, seed->cache, seed->version, (struct transfer_meter){0}, err);
}

/* To each lead, which passes it on. */
static int send_seed(struct nodes nodes, bool all_lead, const char *cache, const Dt__JobSpec *draft,
                     struct dt_err *err)
{
    struct seed seed = {cache, draft->checkpoints->awaited};
    say("sending the checkpoint");
    for (size_t i = 0; i < (all_lead ? nodes.count : 1); i++)
        if (node_try(nodes.items[i], push_seed, &seed, err) < 0)
            return dt_wrap(err, "sending the checkpoint");
    return 0;
}

static void remove_seed(const char **cache)
{
    if (*cache)
        path_remove(*cache, &(struct dt_err){0});
}

/* Starts the job on all of the nodes or on none. */
static int start(struct args *args, Dt__JobSpec *draft, struct nodes nodes,
                 const char *seed_checkpoint_cache, struct dt_err *err)
{
    struct pool *pool = &args->pool;
    struct launch launch = {nodes, POOL_NEW(pool, Dt__JobSpec *, nodes.count)};
    draft->epoch = next_epoch(pool, nodes);
    draft->epoch->counter = MAX(draft->epoch->counter, bucket_least_epoch(draft));
    for (size_t i = 0; i < nodes.count; i++) {
        if (args->independent)
            launch.specs[i] = job_spec_for(pool, draft, (struct nodes){&nodes.items[i], 1});
        else
            launch.specs[i] = i ? launch.specs[0] : job_spec_for(pool, draft, nodes);
        if (draft->is_one_of_many)
            bucket_give_own_folder(pool, launch.specs[i], nodes.items[i]->machine.index);
    }
    nodes_each_lead_first(nodes, start_node, &launch);
    bool has_bill = draft->policy || nodes.items[0]->machine.provider->bills;
    if (nodes_report(nodes, err) == 0 &&
        (!has_bill || budget_shares_hand_out(draft, nodes, err) == 0) &&
        (!seed_checkpoint_cache ||
         send_seed(nodes, args->independent, seed_checkpoint_cache, draft, err) == 0))
        return 0;
    nodes_each(nodes, withdraw, draft->id);
    return -1;
}

static bool any_failed_to_start(struct cluster_jobs jobs)
{
    for (size_t i = 0; i < jobs.count; i++) {
        const Dt__JobStatus *status = jobs.items[i].status;
        bool never_ran = status->attempt == 0 ||
                         (status->cause && status->cause->kind == DT__FAILURE_KIND__FAILURE_EXEC);
        if (status->state >= DT__JOB_STATE__JOB_STOPPING && never_ran)
            return true;
    }
    return false;
}

static struct cluster_jobs follow(struct pool *pool, struct nodes nodes, Dt__LogSelection selection,
                                  Dt__LogUntil until)
{
    Dt__LogRequest request = DT__LOG_REQUEST__INIT;
    request.selection = selection;
    request.rank = UINT32_MAX;
    request.until = until;
    struct printer *printer =
        printer_new((struct printer_settings){.output = stderr, .notes = stderr});
    log_feed_run(jobs_gather(pool, nodes), &request, NEVER, printer, &(struct dt_err){0});
    printer_close(printer);
    nodes_survey(nodes, false);
    return jobs_gather(pool, nodes);
}

/* Shows setup's output and the barrier's news until the workers have started. */
static int see_it_start(struct args *args, struct nodes nodes, struct dt_err *err)
{
    struct cluster_jobs jobs =
        follow(&args->pool, nodes, DT__LOG_SELECTION__LOG_NO_WORKERS, DT__LOG_UNTIL__UNTIL_STARTED);
    bool failed = any_failed_to_start(jobs);
    if (failed && jobs.count == 1) /* showing nothing more, until it has wound down */
        jobs =
            follow(&args->pool, nodes, DT__LOG_SELECTION__LOG_ONE_RANK, DT__LOG_UNTIL__UNTIL_ENDED);
    if (args->json)
        print_jobs_json(jobs);
    if (failed) {
        print_jobs(stderr, jobs);
        return 1;
    }
    if (nodes_report(nodes, err) < 0 || jobs.count == 0)
        return jobs.count ? -1 : 1;
    if (!args->json)
        printf("job %s has started on %zu node%s\n", jobs.items[0].status->id, nodes.count,
               text_plural(nodes.count));
    say("`dtrain logs -f` follows it, and `dtrain wait` waits for its end");
    return 0;
}

static int choose_nodes(struct args *args, struct cluster *cluster, Dt__JobSpec *draft,
                        const struct bundle *bundle, struct nodes *nodes, struct dt_err *err)
{
    struct succession succession = {0};
    if (cluster_list(cluster, UPGRADE_IF_IDLE, err) < 0)
        return -1;
    if (succession_find(args, cluster, draft, keeping_owner(&args->pool, draft, bundle),
                        &succession))
        *nodes = succession.members;
    else if (cluster_await(cluster, args->node, patience_for(args, cluster), NULL, nodes, err) < 0)
        return -1;
    draft->cluster_size =
        (uint32_t)(succession.members.count ? nodes->count : cluster->nodes.count);
    if (cluster_mark_used(cluster, *nodes, err) < 0 || make_way(args, *nodes, err) < 0)
        return -1;
    jobs_stop_for_successor(succession.spares);
    return 0;
}

static int deploy(struct args *args, struct dt_err *err)
{
    AUTO(cluster_close) struct cluster cluster = {0};
    AUTO(bundle_close) struct bundle bundle = {.folder_fd = -1};
    Dt__JobSpec *draft = job_spec_draft(args, &bundle, err);
    struct nodes nodes;
    Dt__StoredData *data = NULL;
    if (!draft || keeping_apply(args, ATTENDED, draft, &bundle, err) < 0 ||
        !(data = data_plan_make(&args->pool, &args->data, &bundle, draft, err)) ||
        bucket_prepare(&args->pool, draft, err) < 0 ||
        cluster_open(&cluster, args->cluster, args->provider, TO_USE, err) < 0 ||
        keep_account_keys_home(cluster.provider.ops, draft, &bundle, err) < 0 ||
        job_check_size(args, &cluster, &bundle, err) < 0)
        return -1;
    AUTO(remove_seed)
    const char *seed_checkpoint_cache =
        args->resume_from ? home_path(&args->pool, "seed-%s", draft->id) : NULL;
    if ((seed_checkpoint_cache &&
         !(draft->checkpoints->awaited = checkpoint_cache_seed(&args->pool, seed_checkpoint_cache,
                                                               args->resume_from, err))) ||
        choose_nodes(args, &cluster, draft, &bundle, &nodes, err) < 0 ||
        keeping_check_owner(draft, nodes, err) < 0)
        return -1;
    /* The job that it replaces may have named the folders. */
    keeping_leave_out_saves(&args->pool, draft, &bundle);
    inventory_show(&bundle, INVENTORY_BRIEF);
    draft->is_one_of_many = args->independent && nodes.count > 1;
    draft->is_rented = cluster.provider.ops->bills;
    bucket_choose_access(&cluster.provider, NULL, cluster.name, draft);
    if (keeping_for_spot(&args->pool, &cluster, nodes, draft, err) < 0)
        return -1;
    keeping_warn_of_credit(&cluster.provider, draft);
    rental_end_warn(nodes, draft->policy ? draft->policy->time_limit_ms : 0);
    data_plan_show_upload(data, nodes_price(nodes));
    if (check_first(args, draft, nodes, err) < 0 || push_code(nodes, &bundle, err) < 0 ||
        stage_data(data, nodes, err) < 0 ||
        ((data->n_sets || *data->store) && data_plan_save(cluster.name, data, err) < 0) ||
        start(args, draft, nodes, seed_checkpoint_cache, err) < 0)
        return -1;
    return see_it_start(args, nodes, err);
}

static const struct option_spec flags[] = {
    {"replace", 0, OPTION_SWITCH, ARG(replace), NULL, "stop a running job first"},
    {"independent", 0, OPTION_SWITCH, ARG(independent), NULL, "a separate job on each node"},
    BOOT_TIMEOUT_FLAG,
    NODE_FLAG,
    YES_FLAG,
    JSON_FLAG,
    {0},
};

const struct command deploy_command = {
    .name = "deploy",
    .operands = "(--script FILE [-- ARGS] | -- COMMAND...)",
    .summary = "copy the code to the nodes and start the workers",
    .example = "dtrain deploy --script train.py -- --steps 200",
    .flags = {job_flags, keeping_flags, flags},
    .takes_command = true,
    .run = deploy,
};
