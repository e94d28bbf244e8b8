#include "coordinator/start/deploy.h"

#include "common/text.h"
#include "coordinator/code/account_guard.h"
#include "coordinator/code/inventory.h"
#include "coordinator/data/bucket.h"
#include "coordinator/data/plan.h"
#include "coordinator/job/inherit.h"
#include "coordinator/job/laptop_settings.h"
#include "coordinator/job/limits.h"
#include "coordinator/job/saves.h"
#include "coordinator/job/start.h"
#include "coordinator/job/successor.h"
#include "coordinator/runs/record.h"
#include "coordinator/start/rent.h"
#include "coordinator/status/rental_end.h"
#include "coordinator/supervise/supervisor.h"
#include "coordinator/ui/say.h"
#include "lib/checkpoint/cache_transfer.h"

struct deployment {
    struct pool *pool;
    const struct sources *sources;
    struct settings *settings;
    struct cluster *cluster;
    struct inherited inherited;

    struct bundle bundle;
    Dt__JobSpec *draft;
    Dt__StoredData *data;
    const char *seed_cache; /* for --resume-from, or NULL */
    struct nodes nodes;
    Dt__JobSpec **specs; /* one for each node */
};

/* An agent that had a job was left as it was, and may not know all that this one asks of it. */
static int upgrade_now_idle(struct node *node, void *context, struct dt_err *err)
{
    (void)context;
    if (!node_is_outdated(node))
        return 0;
    return node_enrol(node, err) < 0 ? -1 : node_survey(node, false, err);
}

static int make_way(const struct settings *settings, struct nodes nodes, struct dt_err *err)
{
    for (size_t i = 0; i < nodes.count; i++) {
        const struct node *node = nodes.items[i];
        const Dt__JobStatus *job = node->status ? node->status->job : NULL;
        if (job && job->hand && node_has_active_job(node))
            return dt_fail(err, DT_ESTATE, "`dtrain stop`, and then the sweep's command again",
                           "job %s is a sweep, and is still running", job->id);
        if (job && !settings->replace && node_has_active_job(node))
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

static int start_node(struct node *node, void *context, struct dt_err *err)
{
    const struct deployment *deployment = context;
    size_t at = 0;
    while (deployment->nodes.items[at] != node)
        at++;
    if (job_start_on(node, deployment->specs[at], node->patience_ms, err) < 0)
        return dt_wrap(err, "starting the job");
    return node_survey(node, false, err);
}

static int start_all_or_none(struct deployment *deployment, struct dt_err *err)
{
    struct pool *pool = deployment->pool;
    struct nodes nodes = deployment->nodes;
    Dt__JobSpec *draft = deployment->draft;
    Dt__JobSpec **specs = deployment->specs = POOL_NEW(pool, Dt__JobSpec *, nodes.count);
    bool is_independent = deployment->settings->independent;
    draft->epoch = epoch_above(pool, draft, nodes_highest_epoch(nodes));
    for (size_t i = 0; i < nodes.count; i++) {
        if (is_independent)
            specs[i] = job_spec_for(pool, draft, (struct nodes){&nodes.items[i], 1});
        else
            specs[i] = i ? specs[0] : job_spec_for(pool, draft, nodes);
        if (draft->is_one_of_many)
            bucket_give_own_folder(pool, specs[i], nodes.items[i]->machine.index);
    }
    nodes_each_lead_first(nodes, start_node, deployment);
    const char *seed_cache = deployment->seed_cache;
    bool has_bill = draft->policy || nodes_bill(nodes);
    if (nodes_report(nodes, err) == 0 &&
        (!has_bill || budget_shares_hand_out(draft, nodes, err) == 0) &&
        (!seed_cache || send_seed(nodes, is_independent, seed_cache, draft, err) == 0))
        return 0;
    nodes_each(nodes, withdraw, draft->id);
    return -1;
}

static int check_and_send(struct deployment *deployment, struct dt_err *err)
{
    const struct settings *settings = deployment->settings;
    Dt__StoredData *data = deployment->data;
    bool spans_nodes = deployment->nodes.count > 1 && !settings->independent;
    const char *usual_check = spans_nodes ? "quick" : "off";
    struct job_start start = {deployment->pool, deployment->draft, deployment->nodes,
                              settings->check ? settings->check : usual_check, .data = data};
    if (job_start_prepare(&start, &deployment->bundle, err) == 0)
        return data->n_sets || *data->store ? data_plan_save(deployment->cluster->name, data, err)
                                            : 0;
    if (!start.fault)
        return -1;
    return dt_fail(err, DT_ESTATE,
                   start.check.blocked && !start.check.mesh
                       ? "--mesh auto"
                       : "`dtrain destroy --node I` and rent another, or --check off to go on",
                   "the check failed, so nothing was deployed%s",
                   settings->replace ? ", and any earlier job has been stopped" : "");
}

/* All that the laptop can do by itself. */
static int draft_job(struct deployment *deployment, struct dt_err *err)
{
    struct pool *pool = deployment->pool;
    const struct settings *settings = deployment->settings;
    struct bundle *bundle = &deployment->bundle;
    struct strings sources = settings_data_sources(pool, settings);
    bundle_close(bundle);
    *bundle = (struct bundle){.folder_fd = -1};
    Dt__JobSpec *draft = deployment->draft = job_spec_draft(pool, settings, ATTENDED, bundle, err);
    if (!draft || !(deployment->data = data_plan_make(pool, &sources, bundle, draft, err)) ||
        bucket_prepare(pool, draft, err) < 0)
        return -1;
    inherit_values(pool, &deployment->inherited, settings, draft, bundle);
    if (keep_account_keys_home(deployment->cluster, draft, bundle, err) < 0 ||
        job_check_size(pool, settings, deployment->cluster, bundle, err) < 0)
        return -1;
    if (!settings->resume_from)
        return 0;
    remove_seed(&deployment->seed_cache);
    deployment->seed_cache = home_path(pool, "seed-%s", draft->id);
    draft->checkpoints->awaited =
        checkpoint_cache_seed(pool, deployment->seed_cache, settings->resume_from, err);
    return draft->checkpoints->awaited ? 0 : -1;
}

static int find_predecessor(struct deployment *deployment, struct predecessor *earlier,
                            struct dt_err *err)
{
    if (cluster_list(deployment->cluster, UPGRADE_IF_IDLE, err) < 0)
        return -1;
    return predecessor_find(deployment->pool, deployment->settings, deployment->cluster, earlier,
                            err);
}

static int inherit_from(struct deployment *deployment, const struct predecessor *earlier,
                        struct dt_err *err)
{
    return inherit_settings(deployment->pool, deployment->cluster->name, earlier->spec,
                            deployment->sources, deployment->settings, &deployment->inherited, err);
}

/* The code is chosen after the settings are inherited, as they say what is no part of it. */
static int draft_after(struct deployment *deployment, struct predecessor *earlier,
                       struct dt_err *err)
{
    if (deployment->settings->replace &&
        (find_predecessor(deployment, earlier, err) < 0 ||
         (earlier->spec && inherit_from(deployment, earlier, err) < 0)))
        return -1;
    /* Drafting can take minutes, in which a supervisor may change the members. */
    if (draft_job(deployment, err) < 0 || find_predecessor(deployment, earlier, err) < 0)
        return -1;
    bool has_only_now_shown = earlier->spec && !deployment->inherited.from;
    if (has_only_now_shown && inherit_from(deployment, earlier, err) < 0)
        return -1;
    return has_only_now_shown ? draft_job(deployment, err) : 0;
}

static int choose_nodes(struct deployment *deployment, const struct predecessor *earlier,
                        struct dt_err *err)
{
    const struct settings *settings = deployment->settings;
    struct cluster *cluster = deployment->cluster;
    Dt__JobSpec *draft = deployment->draft;
    struct nodes *nodes = &deployment->nodes, spares = {0};
    if (successor_continues_run(settings, deployment->inherited.has_new_limits, earlier))
        successor_join_run(deployment->pool, settings, earlier, draft, &deployment->bundle);
    successor_warn_of_other_folder(earlier, draft);
    if (draft->policy && draft->policy->n_slots)
        successor_sort_nodes(cluster, earlier, nodes, &spares);
    bool takes_over_members = nodes->count;
    if (!takes_over_members && cluster_await(cluster, settings->node,
                                             patience_for(settings, cluster), NULL, nodes, err) < 0)
        return -1;
    draft->cluster_size = (uint32_t)(takes_over_members ? nodes->count : cluster->nodes.count);
    if (nodes_mark_used(*nodes, err) < 0 || make_way(settings, *nodes, err) < 0)
        return -1;
    jobs_stop_for_successor(spares);
    return 0;
}

static void remember_settings(const struct deployment *deployment)
{
    const struct laptop_settings *earlier = &deployment->inherited.remembered;
    const struct sources *sources = deployment->sources;
    struct laptop_settings now = {deployment->bundle.folder, *deployment->settings,
                                  sources->has_file ? sources->file : earlier->file};
    /* The env files of all the jobs before must stay out of the code of all that follow. */
    struct strings env_files = {0};
    strings_add_all(deployment->pool, &env_files, earlier->own.env_files.items,
                    earlier->own.env_files.count);
    for (size_t i = 0; i < now.own.env_files.count; i++) {
        const char *path = path_absolute(deployment->pool, now.own.env_files.items[i]);
        if (!strings_contain(&env_files, path))
            strings_add(deployment->pool, &env_files, path);
    }
    SETTINGS_GIVE(&now.own, env_files, env_files);
    laptop_settings_save(deployment->cluster->name, deployment->draft->id, &now);
    /* A job that replaces a launched one is that run's from now on. */
    Dt__StoredRun *record = record_load(deployment->pool, job_run_id(deployment->draft));
    if (!record)
        return;
    record_describe(deployment->pool, record, &now.own, deployment->draft, &deployment->bundle);
    record_save(record);
}

static int take_steps(struct deployment *deployment, struct dt_err *err)
{
    struct cluster *cluster = deployment->cluster;
    struct predecessor earlier = {0};
    if (draft_after(deployment, &earlier, err) < 0 || choose_nodes(deployment, &earlier, err) < 0 ||
        saves_check_owner(deployment->draft, deployment->nodes, err) < 0)
        return -1;
    Dt__JobSpec *draft = deployment->draft;
    struct nodes nodes = deployment->nodes;
    inventory_show(&deployment->bundle, INVENTORY_BRIEF);
    draft->is_one_of_many = deployment->settings->independent && nodes.count > 1;
    draft->is_rented = nodes_bill(nodes);
    bucket_choose_access(cluster_sole_provider(cluster), NULL, cluster->name, draft);
    job_spec_list_left_out(deployment->pool, &deployment->bundle, draft);
    if (job_spec_choose_setup(deployment->pool, deployment->settings, &deployment->bundle, draft,
                              err) < 0 ||
        saves_keep_for_spot(deployment->pool, cluster, nodes, draft, err) < 0)
        return -1;
    limits_warn_of_credit(cluster_sole_provider(cluster), draft);
    rental_end_warn(nodes, draft->policy ? draft->policy->time_limit_ms : 0);
    data_plan_show_upload(deployment->data, nodes_price(nodes));
    if (check_and_send(deployment, err) < 0 || start_all_or_none(deployment, err) < 0)
        return -1;
    remember_settings(deployment);
    return 0;
}

int deploy_job(struct pool *pool, const struct sources *sources, struct settings *settings,
               struct cluster *cluster, struct nodes *nodes, struct dt_err *err)
{
    struct deployment deployment = {pool, sources, settings, cluster, .bundle.folder_fd = -1};

    int result = take_steps(&deployment, err);
    *nodes = deployment.nodes;
    bundle_close(&deployment.bundle);
    remove_seed(&deployment.seed_cache);
    return result;
}
