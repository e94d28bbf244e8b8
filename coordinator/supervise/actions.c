/* Readying a new machine, and giving the job its members. */
#include "coordinator/supervise/internal.h"

#include <stdlib.h>

#include "common/text.h"
#include "coordinator/cluster/members.h"
#include "coordinator/cluster/ray_nodes.h"
#include "coordinator/job/start.h"
#include "coordinator/machine/bootstrap.h"
#include "coordinator/ui/say.h"

#define RETRY_MS SECONDS(2)
#define STOPPING_MS SECONDS(30) /* beyond the grace */

enum {
    MOST_FAILURES = 4
};

/* A Ray cluster file's commands may be what installs the GPUs' driver. */
static int prepare_as_the_others(struct node_session *session, struct node *node, struct pool *pool,
                                 struct dt_err *err)
{
    struct supervisor *supervisor = session->supervisor;
    const Dt__NodeStatus *of_head = NULL;
    monitor_lock(&supervisor->lock);
    bool is_borrowed = session->facts.borrowed;
    for (size_t i = 0; i < supervisor->world.node_count; i++) {
        const struct node_session *other = supervisor->sessions[i];
        if (other->facts.slot == 0 && other->status && !other->facts.lost_at)
            of_head = message_copy(pool, other->status);
    }
    monitor_unlock(&supervisor->lock);
    return is_borrowed ? 0 : ray_nodes_catch_up(supervisor->task.run->cluster, node, of_head, err);
}

static bool has_later_job(struct node_session *session, const Dt__JobStatus *job)
{
    struct supervisor *supervisor = session->supervisor;
    HOLD(&supervisor->lock);
    return run_job_is_replaced(supervisor->task.run, supervisor->task.spec->id) ||
           supervisor_is_outdone_by(supervisor, job);
}

static int have_stand_by(struct node_session *session, struct node *node, struct pool *pool,
                         const char **bad, struct dt_err *err)
{
    const struct supervision *task = &session->supervisor->task;
    struct nodes alone = {&node, 1};
    AUTO(bundle_close) struct bundle bundle = {.folder_fd = -1};
    if (run_open_code(task->run, pool, &bundle, err) < 0 ||
        prepare_as_the_others(session, node, pool, err) < 0 || node_survey(node, false, err) < 0)
        return -1;
    /* `deploy` has been here since the node last answered. */
    const Dt__JobStatus *job = node->status->job;
    if (has_later_job(session, job))
        return 0;
    struct job_start start = {pool, task->spec, alone, task->spec->policy->check,
                              .stager = session->supervisor->stager};
    if (job_start_prepare(&start, &bundle, err) < 0) {
        *bad = start.fault ? start.fault->text : NULL;
        return start.fault ? 0 : -1;
    }
    Dt__JobSpec *spec = job_spec_for(pool, task->spec, alone);
    spec->standby = true;
    /* It is below the epoch of any job that the node may join. */
    spec->epoch = epoch_above(pool, NULL, nodes_highest_epoch(alone));
    spec->least_attempt = 0;
    return job_start_on(node, spec, node->patience_ms, err);
}

static void warm_up(void *argument)
{
    struct node_session *session = argument;
    AUTO(node_free) struct node node;
    AUTO(pool_free) struct pool pool = {0};
    struct dt_err err;
    const char *bad = NULL;
    session_open(session, &node);
    int result = have_stand_by(session, &node, &pool, &bad, &err);
    HOLD(&session->supervisor->lock);
    /* A source that refuses, or data that does not fit, is no fault of the machine's. */
    if (result < 0 && ++session->action_failures == MOST_FAILURES)
        session_set_unfit(session, dt_err_is_transient(&err) ? BLAME_UNSURE : BLAME_JOB, err.msg);
    if (bad)
        session_set_unfit(session, BLAME_HOST, bad);
    /* Until its next answer it still seems to have no job. */
    session->action_at = clock_after(RETRY_MS);
    session->has_action_under_way = false;
    session->supervisor->directives++;
}

void action_warm_up(struct node_session *session)
{
    session->has_action_under_way = true;
    supervisor_spawn(session->supervisor, warm_up, session);
}

struct forming {
    struct supervisor *supervisor;
    struct pool pool;
    struct node_session **sessions;
    struct nodes nodes;
    Dt__JobSpec *spec;
    bool is_first;
};

/* Members must agree on what a version means, and this one's workers are about to stop anyway.
 * The new agent takes the job up from the old one's files. */
static int upgrade_agent(struct node *node, struct dt_err *err)
{
    node->effort = UPGRADE_IF_IDLE;
    node_disconnect(node);
    if (node_enrol(node, err) < 0 || bootstrap_stop(&node->machine, KEEP_STATE, err) < 0)
        return -1;
    node_disconnect(node);
    return node_enrol(node, err);
}

static int start_member(struct node *node, void *context, struct dt_err *err)
{
    const Dt__JobSpec *spec = context;
    struct link *link = node_link(node, err);
    if (link && node_is_outdated(node) && !node->machine.token)
        link = upgrade_agent(node, err) < 0 ? NULL : node_link(node, err);
    return link ? job_start_on(node, spec, spec->grace_ms + STOPPING_MS, err) : -1;
}

static bool passes_together(struct forming *forming)
{
    struct supervisor *supervisor = forming->supervisor;
    /* Each has been checked alone. Standing by is no use of its GPUs. */
    const Dt__JobSpec *spec = supervisor->task.spec;
    struct job_start start = {&forming->pool, spec, forming->nodes, spec->policy->check,
                              .stager = supervisor->stager};
    job_start_check(&start, &(struct dt_err){0});
    const struct concern *concern = start.fault;
    HOLD(&supervisor->lock);
    for (size_t i = 0; concern && i < forming->nodes.count; i++)
        if (concern->unreached == forming->nodes.items[i] &&
            neighbours_move_away(forming->sessions[i], concern->text))
            return false;
    for (size_t i = 0; concern && i < forming->nodes.count; i++)
        if (concern->node == forming->nodes.items[i])
            session_set_unfit(forming->sessions[i], BLAME_HOST, concern->text);
    if (concern && !concern->node)
        supervisor->fatal = pool_string(&supervisor->pool, concern->text);
    return !concern;
}

/* The laptop's version is sent only if it holds more than any member's. */
static void describe_job(struct forming *forming)
{
    struct supervisor *supervisor = forming->supervisor;
    struct pool *pool = &forming->pool;
    HOLD(&supervisor->lock);
    Dt__JobSpec *spec = forming->spec = job_spec_for(pool, supervisor->task.spec, forming->nodes);
    const Dt__Version *on_laptop = &supervisor->world.on_laptop;
    struct strings machines = {0};
    bool is_needed = on_laptop->sequence;
    for (size_t i = 0; i < forming->nodes.count; i++) {
        strings_add(pool, &machines, forming->sessions[i]->id);
        is_needed = is_needed && version_compare(&forming->sessions[i]->facts.held, on_laptop) < 0;
    }

    /* The run's age outranks even an epoch that only unreachable nodes have seen. */
    uint64_t age_s = (uint64_t)ledger_age_ms(&supervisor->ledger) / 1000;
    spec->epoch =
        epoch_above(pool, spec, MAX(MAX(supervisor->highest_counter, on_laptop->epoch), age_s));
    spec->cluster_size = (uint32_t)machines.count;
    spec->least_attempt = MAX(supervisor->attempt, on_laptop->attempt) + 1;
    spec->restarts = supervisor->restarts;
    spec->forgiven = supervisor->forgiven;
    if (spec->checkpoints) {
        spec->checkpoints = message_copy(pool, spec->checkpoints);
        spec->checkpoints->awaited = is_needed ? version_copy(pool, on_laptop) : NULL;
        spec->checkpoints->earlier = version_if_set(pool, &supervisor->world.earlier_on_laptop);
    }
    facts_set_members(supervisor, spec->epoch, machines);
    supervisor->formed = message_copy(&supervisor->members_pool, spec);
    supervisor->plan.hold = NULL; /* it was meant for the members before */
    run_save_spec(supervisor->task.run, spec, &(struct dt_err){0});
}

static void form(void *argument)
{
    struct forming *forming = argument;
    struct supervisor *supervisor = forming->supervisor;
    bool is_ready = true;
    for (size_t i = 0; i < forming->nodes.count; i++) {
        struct node *node = forming->nodes.items[i];
        session_open(forming->sessions[i], node);
        HOLD(&supervisor->lock);
        node->status = message_copy(&node->pool, forming->sessions[i]->status);
        node->route = message_copy(&node->pool, forming->sessions[i]->route);
    }
    if (forming->is_first && forming->nodes.count > 1)
        is_ready = passes_together(forming);
    if (is_ready) {
        describe_job(forming);
        /* Later on, each node may first wait out its workers' grace. */
        (forming->is_first ? nodes_each_lead_first : nodes_each)(forming->nodes, start_member,
                                                                 forming->spec);
    }
    for (size_t i = 0; i < forming->nodes.count; i++)
        node_free(forming->nodes.items[i]);
    pool_free(&forming->pool);
    free(forming);
    HOLD(&supervisor->lock);
    supervisor->is_forming = false;
    supervisor->formed_at = clock_ms();
    supervisor->directives++;
}

void action_form(struct supervisor *supervisor)
{
    const struct world *world = &supervisor->world;
    struct forming *forming = xcalloc(1, sizeof *forming);
    forming->supervisor = supervisor;
    forming->is_first = supervisor->members.count == 0;
    forming->sessions = POOL_NEW(&forming->pool, struct node_session *, world->node_count);
    for (size_t i = 0; i < world->node_count; i++) {
        if (world->nodes[i]->next_position == NOT_A_MEMBER)
            continue;
        forming->sessions[world->nodes[i]->next_position] = supervisor->sessions[i];
        nodes_add(&forming->pool, &forming->nodes, POOL_NEW(&forming->pool, struct node, 1));
    }
    supervisor->is_forming = true;
    supervisor_spawn(supervisor, form, forming);
}
