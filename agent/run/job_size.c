/* --nnodes MIN:MAX: the lead counts who asks for a rank, and settles the job's size before it gives
 * out any. */
#include "agent/run/internal.h"

#include <string.h>

#include "agent/group/command_print.h"
#include "common/clock.h"
#include "common/net.h"
#include "common/thread.h"
#include "common/units.h"
#include "lib/job/job_state.h"
#include "proto/rpc_server.h"
#include "proto/stream_link.h"

#define LOOK_MS 100

/* Its server's threads may outlive the counting. */
static struct {
    const Dt__JobSpec *spec;
    struct stream_keys keys;
    struct monitor lock;
    uint64_t callers[JOB_NODE_LIMIT];
    size_t count;
    bool was_running; /* under an earlier lead, whose members are still there */
} sizing;

static bool find_key(void *unused, enum role role, uint8_t key[STREAM_KEY_BYTES])
{
    (void)unused;
    if (role == ROLE_MEMBER)
        memcpy(key, sizing.spec->key.data, STREAM_KEY_BYTES);
    return role == ROLE_MEMBER;
}

static int count_caller(const struct rpc_request *request, struct dt_err *err)
{
    const Dt__RankClaim *member = request->message;
    if (command_print_check(sizing.spec->launcher->command, member->command, err) < 0)
        return -1;
    HOLD(&sizing.lock);
    size_t at = 0;
    while (at < sizing.count && sizing.callers[at] != member->caller)
        at++;
    if (at == sizing.count && at < COUNT_OF(sizing.callers))
        sizing.callers[sizing.count++] = member->caller;
    return dt_fail(err, DT_EUNAVAILABLE, NULL, "it is waiting for more nodes");
}

static int note_old_member(const struct rpc_request *request, struct dt_err *err)
{
    (void)request;
    HOLD(&sizing.lock);
    sizing.was_running = true;
    return dt_fail(err, DT_ESTATE, NULL, "there is no job here");
}

static void ignore_refusal(const struct dt_err *why)
{
    (void)why;
}

static int64_t count_nodes(struct dt_err *err)
{
    HOLD(&sizing.lock);
    if (sizing.was_running)
        return dt_fail(err, DT_ESTATE, "start all nodes again, or give --nnodes one number",
                       "other nodes are still in this job, whose size only its last lead knew");
    return (int64_t)sizing.count + 1;
}

int64_t run_settle_job_size(const struct run_flags *flags, const Dt__JobSpec *spec,
                            const struct place *place, int listener, struct dt_err *err)
{
    static const struct rpc_method methods[] = {{"Enlist", ROLE_MEMBER, false, count_caller},
                                                {"Attend", ROLE_MEMBER, true, note_old_member},
                                                {0}};
    sizing.spec = spec;
    sizing.keys = (struct stream_keys){spec->members[0]->node_id, find_key, NULL};
    monitor_init(&sizing.lock);
    struct rpc_server *server = rpc_server_new(&(struct rpc_service){
        methods, NULL, sizing.keys.node_id, "", .on_refusal = ignore_refusal});
    rpc_server_expect(server, (size_t)place->nodes);
    agent_say("waiting for %lld nodes, or for %s after there are %lld", (long long)place->nodes,
              format_duration(flags->last_call_ms).text, (long long)place->least_nodes);
    int64_t gives_up_at = clock_after(flags->settings.barrier_timeout_ms), last_call_at = NEVER;
    for (int64_t nodes; (nodes = count_nodes(err)) >= 0;) {
        bool has_enough = nodes >= place->least_nodes;
        if (has_enough && last_call_at == NEVER)
            last_call_at = clock_after(flags->last_call_ms);
        if (nodes >= place->nodes || (has_enough && !clock_left(last_call_at)))
            return MIN(nodes, place->nodes);
        if (!has_enough && !clock_left(gives_up_at))
            return dt_fail(err, DT_ETIMEOUT, NULL, "only %lld of at least %lld nodes have come",
                           (long long)nodes, (long long)place->least_nodes);
        if (signals_await(clock_ms()))
            return dt_fail(err, DT_ECANCELLED, NULL, "a signal has come");
        int fd = net_accept(listener, clock_after(LOOK_MS));
        if (fd >= 0)
            rpc_server_take(server, stream_link_accept(fd, &sizing.keys));
    }
    return -1;
}
