/* Telling the nodes whom their lead may draw on, if this supervisor should go. */
#include "coordinator/supervise/internal.h"

#include <sodium.h>

#include "coordinator/cluster/members.h"
#include "lib/job/growth.h"
#include "lib/job/job_state.h"
#include "proto/stream_link.h"

static bool could_be_drawn_on(const struct node_session *session)
{
    const struct node_facts *node = &session->facts;
    return session->route && node->prepared && node->standing != HAS_NO_JOB && !node->unfit &&
           !node->released_at && (node->position != NOT_A_MEMBER || !node->lost_at);
}

/* Once the lead has made it a member, it may hold results, and no laptop is there to say so. */
static bool lacks_label(const struct node_session *session)
{
    return !session->machine.used && session->machine.provider->mark_used;
}

static void add_node(struct pool *pool, Dt__Roster *roster, const struct node_session *session)
{
    struct node node = {session->machine, .route = session->route, .status = session->status};
    POOL_APPEND(pool, roster->nodes, roster->n_nodes, member_describe(pool, &node));
}

static uint64_t stamp_of(const Dt__Roster *roster)
{
    AUTO(buf_free) struct buf packed = {0};
    uint8_t digest[crypto_generichash_BYTES_MIN];
    message_pack(roster, &packed);
    crypto_generichash(digest, sizeof digest, (const uint8_t *)packed.data, packed.len, NULL, 0);
    return MAX(le_get(digest, sizeof(uint64_t)), UNCONFIRMED_ROSTER + 1);
}

/* NULL while the members are changing. */
static const struct node_session *find_settled_lead(const struct supervisor *supervisor)
{
    const struct node_session *lead = NULL;
    size_t current = 0;
    for (size_t i = 0; i < supervisor->world.node_count; i++) {
        const struct node_session *session = supervisor->sessions[i];
        current += session->facts.position != NOT_A_MEMBER && session->facts.is_current;
        lead = session->facts.position == 0 ? session : lead;
    }
    bool is_sound = lead && could_be_drawn_on(lead) && !lead->facts.lost_at;
    return is_sound && current == supervisor->members.count && !supervisor->is_forming ? lead
                                                                                       : NULL;
}

void roster_draw_up(struct supervisor *supervisor)
{
    const Dt__JobSpec *spec = supervisor->task.spec;
    if (supervisor->trials || !policy_is_elastic(spec->policy))
        return;
    for (size_t i = 0; i < supervisor->world.node_count; i++) {
        struct node_session *session = supervisor->sessions[i];
        session->facts.awaits_label =
            supervisor->members.count && could_be_drawn_on(session) && lacks_label(session);
    }
    const struct node_session *lead = find_settled_lead(supervisor);
    if (!lead) {
        supervisor->roster = NULL;
        return;
    }
    /* A new key for each lineup shuts out the machines that have been given back. */
    bool has_same_key = epoch_compare(&supervisor->roster_epoch, supervisor->epoch) == 0;
    if (!has_same_key)
        randombytes_buf(supervisor->roster_key, sizeof supervisor->roster_key);
    supervisor->roster_epoch = *supervisor->epoch;

    AUTO(pool_free) struct pool pool = {0};
    Dt__Roster roster = DT__ROSTER__INIT;
    roster.job_id = spec->id;
    roster.epoch = supervisor->epoch;
    roster.key = (ProtobufCBinaryData){sizeof supervisor->roster_key, supervisor->roster_key};
    roster.least_nodes = (uint32_t)fence_quorum(&supervisor->world, &lead->facts);
    roster.most_nodes = spec->policy->most_nodes;
    add_node(&pool, &roster, lead);
    for (size_t i = 0; i < supervisor->world.node_count; i++) {
        struct node_session *session = supervisor->sessions[i];
        session->is_on_roster = could_be_drawn_on(session) && !lacks_label(session);
        if (session->is_on_roster && session != lead)
            add_node(&pool, &roster, session);
    }
    roster.stamp = stamp_of(&roster);
    if (supervisor->roster && supervisor->roster->stamp == roster.stamp)
        return;
    pool_free(&supervisor->roster_pool);
    supervisor->roster = message_copy(&supervisor->roster_pool, &roster);
    supervisor->directives++;
}

Dt__Roster *roster_news_for(const struct node_session *session, struct pool *pool)
{
    const struct supervisor *supervisor = session->supervisor;
    const struct node_facts *node = &session->facts;
    if (!supervisor->plan.leads)
        return NULL;
    bool is_deposed = node->position == 0 && (node->lost_at || node->unfit);
    bool is_struck_off = supervisor->roster && !session->is_on_roster;
    if (is_deposed || is_struck_off)
        return node->has_roster ? NEW_MESSAGE(pool, roster) : NULL;
    bool is_behind = supervisor->roster && session->roster_stamp != supervisor->roster->stamp;
    return is_behind ? supervisor->roster : NULL;
}
