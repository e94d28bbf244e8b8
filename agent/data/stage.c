/* Staging for an owner: from the source, then from peers, and last from the owner itself. */
#include "agent/data/data.h"

#include <stdatomic.h>

#include "common/net.h"
#include "common/units.h"
#include "storage/stage_steps.h"

#define REPORT_MS 500
#define DIAL_MS SECONDS(10)
#define PEER_SILENCE_MS SECONDS(30)

struct visit {
    struct rpc_call *call;
    const Dt__StageStep *asked;
    struct staging *_Atomic staging;
    struct dt_err problem;
    struct wakeup quiet;
    atomic_bool owner_has_gone;
};

char *data_folder(struct pool *pool, const struct local_node *node, const Dt__DataSet *set)
{
    return path_join(pool, *set->destination == '/' ? "" : node->workspace.path, set->destination);
}

char *data_describe_pause(struct pool *pool)
{
    int64_t left_ms = web_pause_left_ms();
    return left_ms ? pool_printf(pool, "waiting %s for the source's rate limit",
                                 format_duration(left_ms).text)
                   : "";
}

static bool has_owner_gone(void *visit)
{
    return ((struct visit *)visit)->owner_has_gone;
}

static Dt__StageStep progress_of(const struct visit *visit)
{
    Dt__StageStep step = DT__STAGE_STEP__INIT;
    const struct staging *staging = visit->staging;
    step.total_bytes = staging ? staging_total_bytes(staging) : 0;
    step.done_bytes = staging ? staging_done_bytes(staging) : 0;
    return step;
}

static void *report(void *argument)
{
    struct visit *visit = argument;
    while (!wakeup_wait(&visit->quiet, clock_after(REPORT_MS)) && !visit->owner_has_gone) {
        Dt__StageStep step = progress_of(visit);
        AUTO(pool_free) struct pool pool = {0};
        step.problem = data_describe_pause(&pool);
        visit->owner_has_gone = rpc_send(visit->call, &step, &(struct dt_err){0}) < 0;
    }
    return NULL;
}

static struct link *dial(const Dt__Member *peer, const uint8_t *key, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(net_race_end) struct net_race race = {0};
    int64_t deadline = clock_after(DIAL_MS);
    for (size_t i = 0; i < peer->n_endpoints; i++)
        net_race_add(&race, peer->endpoints[i]->host, (int)peer->endpoints[i]->port);
    for (int fd; (fd = net_race_next(&race, deadline, err)) >= 0;) {
        struct link *link = stream_link_open(fd, ROLE_READER, key, peer->node_id, deadline, err);
        if (link && rpc_greet(link, &pool, deadline, err))
            return link;
        link_free(&link);
    }
    return NULL;
}

static int take_from_peer(struct visit *visit, const Dt__Member *peer, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct ranges missing = staging_missing(visit->staging, &pool);
    if (!missing.count)
        return 0;
    AUTO(link_free) struct link *link = dial(peer, visit->asked->key.data, err);
    AUTO(rpc_call_free) struct rpc_call call = {0};
    Dt__StageStep wanted = DT__STAGE_STEP__INIT;
    wanted.number = visit->asked->number;
    wanted.ranges = missing.items;
    wanted.n_ranges = missing.count;
    if (!link || rpc_begin(&call, link, "ReadData", NULL, NEVER, err) < 0)
        return -1;
    call.patience_ms = PEER_SILENCE_MS;
    struct dt_err damage = {0};
    if (steps_send_list(&call, &wanted, err) < 0 ||
        steps_take(&call, visit->staging, visit->asked->set, missing, &damage, err) < 0)
        return -1;
    *err = damage;
    return damage.code ? -1 : 0;
}

static int gather(struct visit *visit, const char *folder, struct dt_err *err)
{
    struct staging_watch watch = {{has_owner_gone, visit}, {0}};
    struct staging *staging = staging_open(visit->asked->set, folder, watch, err);
    visit->staging = staging;
    if (!staging) {
        if (staging_blames_source(err->code)) /* but it is this node's disk */
            err->code = DT_EFAILED;
        return -1;
    }
    if (staging_download(visit->staging, NULL, err) < 0)
        visit->problem = *err;
    for (size_t i = 0; i < visit->asked->n_peers && !visit->owner_has_gone; i++) {
        const Dt__Member *peer = visit->asked->peers[i];
        if (take_from_peer(visit, peer, err) < 0 && !visit->problem.code)
            dt_err_set(&visit->problem, DT_EFAILED, NULL, "node %u: %s", peer->index, err->msg);
    }
    return 0;
}

static int tell_what_is_left(struct visit *visit, struct pool *pool, struct ranges *left,
                             struct dt_err *err)
{
    Dt__StageStep step = progress_of(visit);
    *left = staging_missing(visit->staging, pool);
    step.ranges = left->items;
    step.n_ranges = left->count;
    step.problem = visit->problem.msg;
    /* Only what the owner sent is still marked as damaged, and that is the source's copy. */
    step.problem_code = visit->problem.code == DT_EPROTO ? DT_EINVAL : visit->problem.code;
    return steps_send_list(visit->call, &step, err);
}

static int complete(struct visit *visit, struct local_node *node, struct pool *pool,
                    struct dt_err *err)
{
    struct ranges left;
    if (tell_what_is_left(visit, pool, &left, err) < 0)
        return -1;
    if (left.count && visit->asked->offers &&
        (steps_take(visit->call, visit->staging, visit->asked->set, left, &visit->problem, err) <
             0 ||
         tell_what_is_left(visit, pool, &left, err) < 0))
        return -1;
    return left.count ? 0 : data_remember(node, visit->asked, err);
}

int data_stage(struct local_node *node, const struct rpc_request *request, struct dt_err *err)
{
    struct visit visit = {.call = request->call};
    visit.call->patience_ms = STAGE_PATIENCE_MS;
    if (!(visit.asked = steps_receive_list(visit.call, request->pool, NULL, NULL, err)))
        return -1;
    if (!visit.asked->set || visit.asked->key.len != STREAM_KEY_BYTES)
        return dt_fail(err, DT_EINVAL, NULL, "the data's description is incomplete");
    wakeup_init(&visit.quiet);
    pthread_t reporter = thread_start(report, &visit);
    int result = gather(&visit, data_folder(request->pool, node, visit.asked->set), err);
    wakeup_raise(&visit.quiet);
    pthread_join(reporter, NULL);
    wakeup_destroy(&visit.quiet);
    AUTO(staging_close) struct staging *staging = visit.staging;
    return result < 0 || !staging ? -1 : complete(&visit, node, request->pool, err);
}
