/* Taking up a job that another supervisor, or none, has had. */
#include "coordinator/supervise/supervisor.h"

#include <fcntl.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/text.h"
#include "coordinator/cluster/jobs.h"
#include "coordinator/cluster/wake.h"
#include "coordinator/data/plan.h"
#include "coordinator/ui/say.h"
#include "lib/files/file_receive.h"
#include "lib/job/job_state.h"
#include "lib/job/trial.h"
#include "lib/settings/job_settings.h"

static int fetch_code(struct node *node, struct link *link, void *context, struct dt_err *err)
{
    AUTO(io_close) int fd = open(context, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct file_sink sink = {.root_fd = fd, .prefix = "", .untrusted = true, .pool = &node->pool};
    struct file_list code = {0}, wanted = {0};
    AUTO(rpc_call_free) struct rpc_call listing = {0}, reading = {0};
    if (rpc_begin(&listing, link, "ListCode", &(Dt__Empty)DT__EMPTY__INIT, NEVER, err) < 0 ||
        file_list_receive(&listing, &node->pool, &code, NULL, err) < 0 ||
        rpc_finish(&listing, err) < 0)
        return -1;
    for (size_t i = 0; i < code.count; i++) {
        code.files[i]->hash.len = 0;
        if (code.files[i]->kind == DT__FILE_KIND__FILE_REGULAR)
            file_list_add(&node->pool, &wanted, code.files[i]);
        else if (file_sink_make(&sink, code.files[i], err) < 0)
            return -1;
    }
    if (rpc_begin(&reading, link, "ReadFiles", NULL, NEVER, err) < 0 ||
        file_list_send(&reading, &wanted, NULL, err) < 0 ||
        file_receive_all(&reading, &sink, &wanted, err) < 0)
        return -1;
    return rpc_finish(&reading, err);
}

/* A member if there is one, of the highest epoch. */
static bool knows_better(const Dt__JobStatus *job, const Dt__JobStatus *other)
{
    if (job->standby != other->standby)
        return other->standby;
    return epoch_compare(job->epoch, other->epoch) > 0;
}

static struct node *find_best_informed(struct nodes nodes)
{
    struct node *best = NULL;
    for (size_t i = 0; i < nodes.count; i++) {
        const Dt__JobStatus *job = nodes.items[i]->status ? nodes.items[i]->status->job : NULL;
        const Dt__JobStatus *known = best ? best->status->job : NULL;
        if (job && (!known || knows_better(job, known)))
            best = nodes.items[i];
    }
    return best;
}

/* A deployed job keeps its size, and its machines are not ours to destroy. */
static void borrow_members(struct pool *pool, const Dt__JobSpec *spec)
{
    Dt__Policy *policy = spec->policy;
    for (size_t i = 0; i < spec->n_members; i++) {
        POOL_APPEND(pool, policy->slots, policy->n_slots, spec->members[i]->index);
        POOL_APPEND(pool, policy->borrowed, policy->n_borrowed, spec->members[i]->machine);
    }
    struct settings defaults = settings_defaults(pool, NULL);
    policy->least_nodes = policy->most_nodes = (uint32_t)spec->n_members;
    policy->boot_timeout_ms = defaults.boot_timeout_ms;
    if (!policy->idle_timeout_ms)
        policy->idle_timeout_ms = defaults.idle_timeout_ms;
}

/* Of all that the provider keeps with the run's machines, those with the lowest price limit. */
static const struct requirements *find_strictest(const struct cluster *cluster,
                                                 const Dt__Policy *policy)
{
    const struct requirements *strictest = NULL;
    for (size_t i = 0; i < cluster->nodes.count; i++) {
        const struct machine *machine = &cluster->nodes.items[i]->machine;
        bool has_limit = machine->successor.max_price > 0;
        if (has_limit && policy_covers(policy, machine, &(uint32_t){0}) &&
            (!strictest || machine->successor.max_price < strictest->max_price))
            strictest = &machine->successor;
    }
    return strictest;
}

/* What may be rented comes from the provider's own record, and not from a node, whose host could
 * have changed it. */
static void settle_policy(struct cluster *cluster, struct pool *pool, Dt__JobSpec *spec)
{
    if (!spec->policy) {
        spec->policy = NEW_MESSAGE(pool, policy);
        spec->policy->run_id = spec->id;
    }
    Dt__Policy *policy = spec->policy;
    bool was_deployed = policy->n_slots == 0;
    if (was_deployed && spec->n_members)
        borrow_members(pool, spec);
    const struct requirements *recorded = find_strictest(cluster, policy);
    /* A spot run whose machines are all on demand by now must go on bidding. */
    bool would_stop_bidding =
        recorded && !recorded->spot && requirements_decode(pool, policy->requirements).spot;
    if (recorded && !would_stop_bidding)
        policy->requirements = requirements_encode(pool, recorded);
    if (!cluster_bills(cluster))
        return;
    bool is_known = recorded && recorded->run_slots;
    size_t most_slots = is_known ? (size_t)recorded->run_slots : 2 * cluster->nodes.count;
    policy->n_slots = MIN(policy->n_slots, most_slots);
    policy->on_demand_limit = is_known ? recorded->run_on_demand_limit : 0;
    if (!(policy->on_demand_limit > 0))
        policy->on_demand_after_ms = 0;
}

/* The node may be stopped before the supervisor reaches it again. */
static int keep_ledger(struct node *node, const struct run *run, struct dt_err *err)
{
    const char *path = run_path(run->pool, run, RUN_LEDGER);
    AUTO(ledger_close) struct ledger ledger;
    if (ledger_open(&ledger, path, run->id, err) < 0)
        return -1;
    nodes_read_ledgers((struct nodes){&node, 1});
    ledger_merge(&ledger, node->ledger);
    return ledger_save(&ledger, path, err);
}

/* As the nodes have decided, which have set the other saves aside. */
static bool goes_on_from(const Dt__JobSpec *spec, const Dt__JobSpec *earlier)
{
    const Dt__CheckpointSettings *settings = spec->checkpoints;
    if (!settings || settings->fresh)
        return false;
    return settings->resume || !earlier || !earlier->checkpoints ||
           (text_equal(earlier->checkpoints->owner, settings->owner) &&
            text_equal(earlier->checkpoints->folder, settings->folder));
}

static bool has_job_of_its_own(const struct node *node, const Dt__JobSpec *spec)
{
    const Dt__JobStatus *job = node->status ? node->status->job : NULL;
    for (size_t i = 0; job && i < spec->n_members; i++)
        if (text_equal(spec->members[i]->node_id, node_id(node)))
            return false;
    if (!job || job->standby || job_was_launched(job))
        return false;
    return text_equal(job->id, spec->id) ? epoch_compare(job->epoch, spec->epoch) == 0
                                         : !job_state_is_final(job->state);
}

/* Watching one of them would report its end as the end of all. */
static int refuse_several_jobs(const struct cluster *cluster, const Dt__JobSpec *spec,
                               struct dt_err *err)
{
    bool are_several = spec->is_one_of_many;
    for (size_t i = 0; i < cluster->nodes.count; i++)
        are_several |= has_job_of_its_own(cluster->nodes.items[i], spec);
    if (!are_several)
        return 0;
    return dt_fail(
        err, DT_ESTATE,
        "`dtrain wait`, then `dtrain destroy`; or launch each job in a cluster of its own",
        "the nodes have separate jobs, as after --independent, and a supervisor looks after one");
}

/* It is a node's word. Its ids become names of files, and its timeout is multiplied. */
static bool is_in_range(const Dt__JobSpec *spec)
{
    bool has_plain_ids = text_is_name(spec->id, 64) && text_is_name(spec->policy->run_id, 64);
    bool has_sane_timeout = spec->node_timeout_ms > 0 && spec->node_timeout_ms <= NEVER / 1024;
    return has_plain_ids && (!spec->sweep || sweep_is_sound(spec)) && has_sane_timeout &&
           spec->policy->n_slots <= JOB_NODE_LIMIT && !spec->standalone &&
           checkpoint_settings_are_sound(spec);
}

static Dt__JobSpec *learn_from(struct cluster *cluster, struct node *node, struct run *run,
                               bool has_run, struct dt_err *err)
{
    struct pool *pool = run->pool;
    Dt__JobSpec *spec =
        node_call(node, "DescribeJob", &(Dt__Empty)DT__EMPTY__INIT, node->patience_ms, err);
    if (!spec || refuse_several_jobs(cluster, spec, err) < 0)
        return NULL;
    spec = message_copy(pool, spec);
    settle_policy(cluster, pool, spec);
    if (!is_in_range(spec)) {
        dt_err_set(err, DT_EPROTO, NULL, "the job's description is out of range");
        return NULL;
    }
    if (spec->standby)
        spec->n_members = 0;
    spec->standby = false;
    /* A node must not point us at the laptop's own ports. */
    if (!text_after(spec->notify, "https://"))
        spec->notify = "";
    if ((!has_run || !text_equal(run->id, spec->policy->run_id)) &&
        run_begin(pool, run->cluster, spec->policy->run_id, run, err) < 0)
        return NULL;
    const Dt__JobSpec *earlier = run_load_spec(run, err);
    bool may_be_same_job = earlier ? text_equal(earlier->id, spec->id) : err->code != DT_ENOTFOUND;
    const char *code = run_path(pool, run, RUN_CODE);
    run->keep_until_ms = 0;
    run->is_finished = false;
    run_save_outcome(run, NULL);
    /* The laptop's copy of another job's checkpoint would be sent to this one. */
    bool starts_afresh = !may_be_same_job && !goes_on_from(spec, earlier);
    job_spec_keep_files(pool, spec);
    if ((starts_afresh && path_remove(run_path(pool, run, RUN_CHECKPOINT_CACHE), err) < 0) ||
        path_remove(code, err) < 0 || folder_make(code, 0700, err) < 0 ||
        node_try(node, fetch_code, (char *)code, err) < 0 ||
        data_plan_learn(run->cluster, node, spec, err) < 0 || run_save(run, err) < 0 ||
        run_save_spec(run, spec, err) < 0)
        return NULL;
    return keep_ledger(node, run, err) < 0 ? NULL : spec;
}

/* Now, as a detached supervisor would fail where nobody sees it. */
static int check_files(const struct run *run, struct dt_err *err)
{
    if (!data_plan_load(run->pool, run->cluster, err))
        return -1;
    AUTO(ledger_close) struct ledger ledger;
    return ledger_open(&ledger, run_path(run->pool, run, RUN_LEDGER), run->id, err);
}

Dt__JobSpec *supervision_take_up(struct cluster *cluster, struct pool *pool, struct run *run,
                                 struct dt_err *err)
{
    bool has_run = run_load(pool, pool_string(pool, cluster->name), run, err) == 0;
    if (!has_run && err->code != DT_ENOTFOUND)
        return NULL;
    Dt__JobSpec *own = has_run && !run->is_finished ? run_load_spec(run, err) : NULL;
    bool is_unreadable = has_run && !run->is_finished && !own && err->code != DT_ENOTFOUND;
    struct dt_err why_unreadable = is_unreadable ? *err : (struct dt_err){0};
    if (why_unreadable.code == DT_EUNSUPPORTED || (own && check_files(run, err) < 0))
        return NULL;
    bool is_replaced = own && run_job_is_replaced(run, own->id);
    if (cluster_list(cluster, RESTART_ONLY, err) < 0)
        return NULL;
    nodes_glance(cluster->nodes);
    struct node *node = find_best_informed(cluster->nodes);
    struct nodes sleeping = cluster->nodes;
    if (!node && (!own || is_replaced) && cluster->nodes.count &&
        cluster_wake(cluster, &sleeping, &(struct strings){0}, err) == 0)
        node = find_best_informed(sleeping);
    const Dt__JobStatus *job = node ? node->status->job : NULL;
    /* Borrowed nodes still show an ended job of another run, until ours is formed on them. */
    bool is_earlier = own && job && !text_equal(job->run_id, run->id) &&
                      job_state_is_final(job->state) && !own->n_members;
    bool is_current = own && (job ? text_equal(job->id, own->id) || is_earlier : !is_replaced);
    if (is_current)
        return job_spec_keep_files(pool, own);
    if (node)
        return learn_from(cluster, node, run, has_run, err);
    if (is_unreadable) {
        *err = why_unreadable;
        return NULL;
    }
    dt_err_set(err, DT_ENOTFOUND, "`dtrain launch`, or `dtrain status --all` for other clusters",
               cluster->nodes.count ? "no node of cluster '%s' that answers has a job"
                                    : "cluster '%s' has no nodes",
               cluster->name);
    return NULL;
}
