/* Calling the nodes that this one is out of touch with. */
#include "agent/roster/internal.h"

#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/text.h"
#include "lib/job/job_state.h"

#define CALL_MS SECONDS(3)
#define SHORTEST_PAUSE_MS 200
#define USUAL_PAUSE_MS SECONDS(1)
/* The address of a machine that has been given back may be a stranger's by now. */
#define LONGEST_PAUSE_MS SECONDS(30)
#define LAST_CALLS_MS MINUTES(1)
#define ASK_OTHERS_AFTER_MS SECONDS(2)

Dt__Muster *muster_call(const Dt__Member *node, const uint8_t *key, const Dt__Muster *own,
                        struct pool *pool, struct dt_err *err)
{
    AUTO(net_race_end) struct net_race race = {0};
    for (size_t i = 0; i < node->n_endpoints; i++)
        net_race_add(&race, node->endpoints[i]->host, (int)node->endpoints[i]->port);
    /* A private address may belong to some other machine here; only the handshake can tell. */
    struct dt_err refusal = {0};
    int64_t deadline = clock_after(CALL_MS);
    for (int fd; (fd = net_race_next(&race, deadline, err)) >= 0;) {
        AUTO(link_free)
        struct link *link =
            stream_link_open(fd, ROLE_ON_ROSTER, key, node->node_id, deadline, &refusal);
        if (link && rpc_greet(link, pool, deadline, &refusal))
            return rpc_unary(link, "Muster", own, pool, clock_after(CALL_MS), err);
    }
    if (refusal.code)
        *err = refusal;
    return NULL;
}

struct call {
    struct roster *roster;
    struct job *job;
    struct pool pool;
    const Dt__Member *node;
    uint8_t key[STREAM_KEY_BYTES];
};

static void *make_call(void *argument)
{
    struct call *call = argument;
    struct roster *roster = call->roster;
    const Dt__Muster *own = roster_describe_self(roster, call->job, &call->pool);
    const Dt__Muster *reply =
        muster_call(call->node, call->key, own, &call->pool, &(struct dt_err){0});
    if (reply && text_equal(reply->node_id, call->node->node_id))
        roster_hear(roster, call->job, reply);
    monitor_lock(&roster->lock);
    struct peer *peer = roster_find(roster, call->node->node_id);
    if (peer) {
        int64_t missed_ms = clock_ms() - MAX(peer->missed_since, reply ? 0 : peer->heard_at);
        int64_t longest_ms = reply ? USUAL_PAUSE_MS : LONGEST_PAUSE_MS;
        peer->call_at = clock_after(MIN(MAX(missed_ms / 4, SHORTEST_PAUSE_MS), longest_ms));
        peer->is_being_called = false;
    }
    monitor_unlock(&roster->lock);
    job_release(&call->job);
    pool_free(&call->pool);
    free(call);
    return NULL;
}

/* With the lock held. */
static void call_if_due(struct roster *roster, struct job *job, struct peer *peer, bool is_missed)
{
    peer->missed_since = !is_missed ? 0 : peer->missed_since ? peer->missed_since : clock_ms();
    if (!is_missed)
        peer->call_at = 0;
    if (!is_missed || !peer->member || peer->is_being_called || clock_left(peer->call_at))
        return;
    struct call *call = xcalloc(1, sizeof *call);
    *call = (struct call){.roster = roster, .job = job_hold(job)};
    call->node = message_copy(&call->pool, peer->member);
    memcpy(call->key, roster->list->key.data, sizeof call->key);
    if ((peer->is_being_called = thread_try_detached(make_call, call)))
        return;
    job_release(&call->job);
    pool_free(&call->pool);
    free(call);
}

static bool attends(const Dt__JobSpec *spec, const struct job_ties *ties, const char *node_id)
{
    for (size_t i = 0; i < ties->count; i++)
        if (text_equal(spec->members[i]->node_id, node_id))
            return ties->members[i].is_connected;
    return false;
}

/* One that only a relay joins to the lead hears of new members from a third node. */
static void call_lead_or_another(struct roster *roster, struct job *job, bool is_missed)
{
    struct peer *lead = roster->peers;
    call_if_due(roster, job, lead, is_missed);
    bool is_out_of_reach =
        is_missed && clock_ms() - MAX(lead->missed_since, lead->heard_at) >= ASK_OTHERS_AFTER_MS;
    if (!is_out_of_reach || roster->peer_count < 2 || job_spec(job)->standby ||
        clock_left(roster->asks_another_at))
        return;
    roster->asks_another_at = clock_after(USUAL_PAUSE_MS);
    roster->next_to_ask = roster->next_to_ask % (roster->peer_count - 1) + 1;
    call_if_due(roster, job, &roster->peers[roster->next_to_ask], true);
}

void roster_call_those_missed(struct roster *roster, struct job *job)
{
    AUTO(pool_free) struct pool pool = {0};
    struct job_ties ties = job_ties(job, &pool);
    bool is_over = job_state_is_final(job_state(job));
    roster->over_since = !is_over ? 0 : roster->over_since ? roster->over_since : clock_ms();
    bool has_news = !is_over || clock_ms() - roster->over_since < LAST_CALLS_MS;
    HOLD(&roster->lock);
    if (!roster->peer_count)
        return;
    if (!roster_leads(roster)) {
        call_lead_or_another(roster, job, !ties.has_lead && !is_over && !roster->job_is_over);
        return;
    }
    for (struct peer *peer = roster->peers; peer < roster->peers + roster->peer_count; peer++)
        call_if_due(roster, job, peer, has_news && !attends(job_spec(job), &ties, peer->node_id));
}
