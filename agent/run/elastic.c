/* --nnodes MIN:MAX: how the first members come together, and how a later node gets in. From then
 * on the roster looks after them. */
#include "agent/run/internal.h"

#include <string.h>

#include "agent/group/command_print.h"
#include "agent/group/regroup.h"
#include "agent/roster/roster.h"
#include "common/clock.h"
#include "common/text.h"
#include "common/units.h"
#include "lib/job/job_state.h"

#define LOOK_MS 100

/* Its server's threads may outlive the gathering. */
static struct {
    const Dt__Roster *roster;
    const Dt__CommandPrint *command;
    struct stream_keys keys;
    struct monitor lock;
    struct caller {
        char node_id[80];
        int64_t heard_at;
    } callers[JOB_NODE_LIMIT];
    size_t count;
    uint64_t highest_counter; /* an earlier lead's members may still be there */
} gathering;

Dt__Roster *elastic_roster(struct pool *pool, const Dt__JobSpec *spec, const struct place *place)
{
    Dt__Roster roster = DT__ROSTER__INIT;
    roster.job_id = spec->id;
    roster.key = spec->key;
    roster.nodes = spec->members;
    roster.n_nodes = 1;
    roster.least_nodes = (uint32_t)place->least_nodes;
    roster.most_nodes = (uint32_t)place->nodes;
    roster.stamp = UNCONFIRMED_ROSTER;
    roster.is_open = true;
    return message_copy(pool, &roster);
}

static bool find_key(void *unused, enum role role, uint8_t key[STREAM_KEY_BYTES])
{
    (void)unused;
    if (role == ROLE_ON_ROSTER)
        memcpy(key, gathering.roster->key.data, STREAM_KEY_BYTES);
    return role == ROLE_ON_ROSTER;
}

static bool is_present(const struct caller *caller)
{
    return clock_ms() - caller->heard_at < PRESENT_MS;
}

static int note_caller(const struct rpc_request *request, struct dt_err *err)
{
    const Dt__Muster *theirs = request->message;
    if (command_print_check(gathering.command, theirs->command, err) < 0)
        return -1;
    HOLD(&gathering.lock);
    size_t at = 0;
    while (at < gathering.count && !text_equal(gathering.callers[at].node_id, theirs->node_id))
        at++;
    if (at < COUNT_OF(gathering.callers) && theirs->is_ready) {
        gathering.count = MAX(gathering.count, at + 1);
        gathering.callers[at].heard_at = clock_ms();
        text_copy(gathering.callers[at].node_id, sizeof gathering.callers->node_id,
                  theirs->node_id);
        gathering.highest_counter =
            MAX(gathering.highest_counter, MIN(theirs->epoch_counter, INT64_MAX));
    }
    Dt__Muster own = DT__MUSTER__INIT;
    own.node_id = (char *)gathering.keys.node_id;
    return rpc_send(request->call, &own, err);
}

static void ignore_refusal(const struct dt_err *why)
{
    (void)why;
}

static Dt__Lineup *line_up(struct pool *pool)
{
    HOLD(&gathering.lock);
    Dt__Lineup *lineup = lineup_new(pool, gathering.highest_counter);
    lineup_add_numbered(pool, lineup, gathering.keys.node_id);
    for (size_t i = 0; i < gathering.count && lineup->n_members < gathering.roster->most_nodes; i++)
        if (is_present(&gathering.callers[i]))
            lineup_add_numbered(pool, lineup, gathering.callers[i].node_id);
    return lineup;
}

int elastic_gather(const struct run_flags *flags, Dt__JobSpec *spec, const struct place *place,
                   int listener, struct dt_err *err)
{
    static const struct rpc_method methods[] = {{"Muster", ROLE_ON_ROSTER, false, note_caller},
                                                {0}};
    gathering.roster = elastic_roster(flags->pool, spec, place);
    gathering.command = spec->launcher->command;
    gathering.keys = (struct stream_keys){spec->members[0]->node_id, find_key, NULL};
    monitor_init(&gathering.lock);
    struct rpc_server *server = rpc_server_new(&(struct rpc_service){
        methods, NULL, gathering.keys.node_id, "", .on_refusal = ignore_refusal});
    rpc_server_expect(server, (size_t)place->nodes);
    agent_say("waiting for %lld nodes, or for %s after there are %lld", (long long)place->nodes,
              format_duration(flags->last_call_ms).text, (long long)place->least_nodes);
    int64_t gives_up_at = clock_after(flags->settings.barrier_timeout_ms), last_call_at = NEVER;
    while (!signals_await(clock_ms())) {
        AUTO(pool_free) struct pool pool = {0};
        const Dt__Lineup *lineup = line_up(&pool);
        int64_t nodes = (int64_t)lineup->n_members;
        bool has_enough = nodes >= place->least_nodes;
        if (has_enough && last_call_at == NEVER)
            last_call_at = clock_after(flags->last_call_ms);
        if (nodes == place->nodes || (has_enough && !clock_left(last_call_at))) {
            *spec = *lineup_apply(flags->pool, spec, lineup, gathering.keys.node_id);
            return 0;
        }
        if (!has_enough && !clock_left(gives_up_at))
            return dt_fail(err, DT_ETIMEOUT, NULL, "only %lld of at least %lld nodes have come",
                           (long long)nodes, (long long)place->least_nodes);
        int fd = net_accept(listener, clock_after(LOOK_MS));
        if (fd >= 0)
            rpc_server_take(server, stream_link_accept(fd, &gathering.keys));
    }
    return dt_fail(err, DT_ECANCELLED, NULL, "a signal has come");
}

int elastic_ask_to_join(const struct run_flags *flags, Dt__JobSpec *spec, struct place *place,
                        struct dt_err *err)
{
    static char *own_id;
    static bool has_said;
    own_id = own_id ? own_id : pool_printf(flags->pool, "node-%s", text_random_hex(flags->pool, 8));
    AUTO(pool_free) struct pool pool = {0};
    Dt__Muster own = DT__MUSTER__INIT;
    own.node_id = own_id;
    own.is_ready = true;
    own.command = spec->launcher->command;
    const Dt__Muster *lead = muster_call(spec->members[0], spec->key.data, &own, &pool, err);
    if (!lead)
        return -1;
    if (!lead->lineup)
        return dt_fail(err, DT_EUNAVAILABLE, NULL, "it is waiting for more nodes");
    if ((place->job_is_over = lead->is_over)) {
        agent_say("the job has ended without this node");
        return dt_fail(err, DT_ESTATE, NULL, "the job has ended");
    }
    int position = lineup_position(lead->lineup, own_id);
    if (position < 0) {
        if (!has_said)
            agent_say("the job runs on %zu node%s; this one waits to be taken in",
                      lead->lineup->n_members, text_plural(lead->lineup->n_members));
        has_said = true;
        return dt_fail(err, DT_ELIMIT, NULL, "it has yet to take this node in");
    }
    const Dt__JobSpec *joined = lineup_apply(flags->pool, spec, lead->lineup, own_id);
    if (position == 0 || !joined)
        return dt_fail(err, DT_EPROTO, NULL, "it gave a rank that the job does not have");
    *spec = *joined;
    place->rank = position;
    return 0;
}
