/* Takes the nodes through a check together, over one call to each. */
#include "coordinator/check/check.h"

#include <stdatomic.h>

#include "common/clock.h"
#include "common/net.h"
#include "common/thread.h"
#include "coordinator/cluster/jobs.h"
#include "coordinator/ui/say.h"

#define SILENCE_MS SECONDS(20) /* the agent shows life twice a second */
#define STEP_LIMIT_MS MINUTES(4)
/* Once one rank has failed, the others can only wait for it. */
#define AFTER_FAILURE_MS SECONDS(5)

enum {
    ALL_PAIRS_UP_TO = 8,
    NEIGHBOURS = 3 /* in a larger cluster */
};

struct part {
    struct rpc_call call;
    Dt__CheckStep step;
    bool asked, gone;
    const Dt__CheckResult *result;
};

struct session {
    struct check *check;
    struct part *parts;
    _Atomic int64_t give_up_at;
};

static int await_result(struct session *session, struct part *part, struct node *node,
                        struct dt_err *err)
{
    int64_t deadline = clock_after(STEP_LIMIT_MS);
    while (clock_left(deadline) && clock_left(session->give_up_at)) {
        const Dt__CheckResult *result = rpc_expect(&part->call, &node->pool, err);
        if (!result)
            return -1;
        if (!result->done)
            continue;
        if (*result->problem && part->step.kind == DT__CHECK_KIND__CHECK_ALL_REDUCE)
            session->give_up_at = clock_after(AFTER_FAILURE_MS);
        part->result = result;
        return 0;
    }
    return dt_fail(err, clock_left(deadline) ? DT_ECANCELLED : DT_ETIMEOUT, NULL,
                   "its check did not finish");
}

static int exchange(struct session *session, struct part *part, struct node *node,
                    struct dt_err *err)
{
    if (part->step.kind == DT__CHECK_KIND__CHECK_JOIN) {
        struct link *link = node_link(node, err);
        if (!link || rpc_begin(&part->call, link, "Check", NULL, NEVER, err) < 0)
            return -1;
        part->call.patience_ms = SILENCE_MS;
    }
    if (rpc_send(&part->call, &part->step, err) < 0)
        return -1;
    return part->step.kind == DT__CHECK_KIND__CHECK_LEAVE ? rpc_finish(&part->call, err)
                                                          : await_result(session, part, node, err);
}

static void take_part(void *context, size_t index)
{
    struct session *session = context;
    struct part *part = &session->parts[index];
    struct node *node = session->check->nodes[index].node;
    if (!part->asked || part->gone || exchange(session, part, node, &node->err) == 0)
        return;
    part->gone = true;
    node->failed = node->err.code != DT_ECANCELLED;
    node_disconnect(node);
}

/* The caller may then adjust each part. */
static void plan(struct session *session, Dt__CheckKind kind, const char *doing)
{
    if (doing)
        say_passing(doing);
    for (struct part *part = session->parts; part < session->parts + session->check->count;
         part++) {
        part->step = (Dt__CheckStep)DT__CHECK_STEP__INIT;
        part->step.kind = kind;
        part->step.thorough = session->check->thorough;
        part->asked = true;
        part->result = NULL;
    }
}

static void take_step(struct session *session)
{
    session->give_up_at = NEVER;
    thread_each(session->check->count, take_part, session);
}

static void examine_nodes(struct session *session)
{
    struct check *check = session->check;
    plan(session, DT__CHECK_KIND__CHECK_JOIN, "checking the nodes");
    for (size_t i = 0; i < check->count; i++)
        session->parts[i].step.party = (Dt__JobSpec *)check->party;
    take_step(session);
    for (size_t i = 0; i < check->count; i++)
        check->nodes[i].machine = session->parts[i].result;
}

static void probe_network(struct session *session)
{
    struct check *check = session->check;
    plan(session, DT__CHECK_KIND__CHECK_PROBE, "probing the network");
    if (check->party->mesh != DT__MESH_MODE__MESH_ON)
        take_step(session);
    for (size_t i = 0; i < check->count; i++) {
        const Dt__CheckResult *probe = check->nodes[i].probe = session->parts[i].result;
        if (probe && *probe->problem && !check->blocked)
            check->blocked = pool_printf(check->pool, "node %u cannot reach %s",
                                         check->nodes[i].node->machine.index, probe->problem);
    }
    check->mesh = check->party->mesh == DT__MESH_MODE__MESH_ON ||
                  (check->blocked && check->party->mesh == DT__MESH_MODE__MESH_AUTO);
}

/* Each node measures its links to those from `nearest` to `farthest` places after it. */
static void measure_links(struct session *session, size_t nearest, size_t farthest)
{
    struct check *check = session->check;
    plan(session, DT__CHECK_KIND__CHECK_LINKS, "measuring the links");
    for (size_t i = 0; i < check->count; i++) {
        Dt__CheckStep *step = &session->parts[i].step;
        for (size_t distance = nearest; distance <= farthest; distance++)
            if (!session->parts[(i + distance) % check->count].gone)
                POOL_APPEND(check->pool, step->peers, step->n_peers,
                            (uint32_t)((i + distance) % check->count));
    }
    take_step(session);
    for (size_t i = 0; i < check->count; i++) {
        const Dt__CheckResult *result = session->parts[i].result;
        struct node_check *node = &check->nodes[i];
        for (size_t k = 0; result && k < MIN(result->n_links, ALL_PAIRS_UP_TO); k++)
            if (result->links[k]->peer < check->count && result->links[k]->relay < check->count)
                POOL_APPEND(check->pool, node->links, node->link_count, result->links[k]);
    }
}

static void check_links(struct session *session)
{
    const struct check *check = session->check;
    size_t farthest = check->count <= ALL_PAIRS_UP_TO ? check->count - 1 : NEIGHBOURS;
    /* For rates, a node sends to one and receives from one at a time, as in a ring. */
    for (size_t distance = 1; check->thorough && distance <= farthest; distance++)
        measure_links(session, distance, distance);
    if (!check->thorough && (check->mesh || check->blocked))
        measure_links(session, 1, farthest);
}

static const char *why_gpus_cannot_be_tried(const struct check *check)
{
    bool any = false;
    for (const struct node_check *node = check->nodes; node < check->nodes + check->count; node++) {
        if (node_has_active_job(node->node) && !node->node->status->job->standby)
            return "a job is using the GPUs";
        any = any || (node->machine && node->machine->n_gpus);
    }
    return any ? NULL : "there is no GPU";
}

static const char *why_no_all_reduce(const struct session *session)
{
    const struct check *check = session->check;
    if (check->blocked && !check->mesh)
        return "the mesh is off";
    bool any_works = false;
    for (const struct node_check *node = check->nodes; node < check->nodes + check->count; node++) {
        for (size_t i = 0; i < node->link_count; i++)
            if (*node->links[i]->problem)
                return "a link is down";
        any_works = any_works || (node->gpus && !*node->gpus->problem && node->machine->n_gpus);
    }
    if (session->parts[0].gone)
        return "the first node has dropped out";
    if (!any_works)
        return "CUDA works on no node";
    return check->ranks ? NULL : "no NCCL was found, in Python's packages or the system's";
}

static char *master_address(const struct check *check)
{
    for (size_t i = 0; i < check->count; i++) {
        const Dt__CheckResult *probe = check->nodes[i].probe;
        if (probe && *probe->master_address && !net_is_loopback(probe->master_address))
            return probe->master_address;
    }
    return "127.0.0.1";
}

/* Nodes whose GPUs do not work are left out, so that the rest are still tested. */
static void check_gpus(struct session *session)
{
    struct check *check = session->check;
    if ((check->no_all_reduce = why_gpus_cannot_be_tried(check)))
        return;
    plan(session, DT__CHECK_KIND__CHECK_GPUS, "trying the GPUs");
    take_step(session);
    for (size_t i = 0; i < check->count; i++)
        check->nodes[i].gpus = session->parts[i].result;

    plan(session, DT__CHECK_KIND__CHECK_ALL_REDUCE, "running an all-reduce on NCCL");
    for (size_t i = 0; i < check->count; i++) {
        const Dt__CheckResult *gpus = check->nodes[i].gpus;
        struct part *part = &session->parts[i];
        part->asked = gpus && !*gpus->problem && *gpus->nccl_library;
        part->step.first_rank = check->ranks;
        part->step.mesh = check->mesh;
        part->step.master_address = master_address(check);
        check->ranks += part->asked ? (uint32_t)check->nodes[i].machine->n_gpus : 0;
    }
    for (size_t i = 0; i < check->count; i++)
        session->parts[i].step.world_size = check->ranks;
    if ((check->no_all_reduce = why_no_all_reduce(session))) {
        check->ranks = 0;
        return;
    }
    take_step(session);
    for (size_t i = 0; i < check->count; i++)
        check->nodes[i].all_reduce = session->parts[i].result;
}

static int find_obstacle(struct nodes nodes, struct dt_err *err)
{
    int result = 0;
    for (size_t i = 0; i < nodes.count; i++) {
        struct node *node = nodes.items[i];
        if (!node->failed || (node->err.code != DT_EEXISTS && node->err.code != DT_EUNSUPPORTED))
            continue;
        node->failed = false;
        *err = node->err;
        if (err->code == DT_EUNSUPPORTED)
            dt_err_set(err, DT_EUNSUPPORTED, "again once its job has ended",
                       "its agent is too old for a check");
        result = dt_wrap(err, "node %u", node->machine.index);
    }
    return result;
}

int check_run(struct check *check, struct nodes nodes, struct dt_err *err)
{
    struct session session = {check, POOL_NEW(check->pool, struct part, nodes.count), NEVER};
    check->nodes = POOL_NEW(check->pool, struct node_check, nodes.count);
    check->count = nodes.count;
    for (size_t i = 0; i < nodes.count; i++)
        check->nodes[i].node = nodes.items[i];
    examine_nodes(&session);
    int result = find_obstacle(nodes, err);
    if (result == 0 && nodes.count > 1) {
        probe_network(&session);
        check_links(&session);
    }
    if (result == 0)
        check_gpus(&session);
    plan(&session, DT__CHECK_KIND__CHECK_LEAVE, NULL);
    take_step(&session);
    say_passing(NULL);
    for (size_t i = 0; i < nodes.count; i++)
        rpc_call_free(&session.parts[i].call);
    return result;
}
