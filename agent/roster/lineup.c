/* A job's members under one epoch, apart from the rest of its description. */
#include "agent/roster/internal.h"

#include <sodium.h>

#include "common/text.h"
#include "lib/job/job_state.h"

int lineup_position(const Dt__Lineup *lineup, const char *node_id)
{
    for (size_t i = 0; lineup && i < lineup->n_members; i++)
        if (text_equal(lineup->members[i]->node_id, node_id))
            return (int)i;
    return -1;
}

Dt__Lineup *lineup_new(struct pool *pool, uint64_t highest)
{
    Dt__Lineup *lineup = NEW_MESSAGE(pool, lineup);
    lineup->epoch = NEW_MESSAGE(pool, epoch);
    lineup->epoch->counter = highest + 1;
    randombytes_buf(&lineup->epoch->nonce, sizeof lineup->epoch->nonce);
    lineup->key = (ProtobufCBinaryData){STREAM_KEY_BYTES, pool_alloc(pool, STREAM_KEY_BYTES)};
    randombytes_buf(lineup->key.data, lineup->key.len);
    return lineup;
}

static bool has_number(const Dt__Lineup *lineup, uint32_t number)
{
    for (size_t i = 0; i < lineup->n_members; i++)
        if (lineup->members[i]->index == number)
            return true;
    return false;
}

void lineup_add_numbered(struct pool *pool, Dt__Lineup *lineup, const char *node_id)
{
    Dt__Member *member = NEW_MESSAGE(pool, member);
    member->node_id = pool_string(pool, node_id);
    while (has_number(lineup, member->index))
        member->index++;
    POOL_APPEND(pool, lineup->members, lineup->n_members, member);
}

Dt__Lineup *lineup_of(struct pool *pool, const Dt__JobSpec *job)
{
    Dt__Lineup lineup = DT__LINEUP__INIT;
    lineup.epoch = job->epoch;
    lineup.members = job->members;
    lineup.n_members = job->n_members;
    lineup.key = job->key;
    lineup.least_attempt = job->least_attempt;
    lineup.restarts = job->restarts;
    lineup.forgiven = job->forgiven;
    return message_copy(pool, &lineup);
}

Dt__JobSpec *lineup_apply(struct pool *pool, const Dt__JobSpec *job, const Dt__Lineup *given,
                          const char *own_id)
{
    int position = lineup_position(given, own_id);
    if (position < 0 || !given->epoch || given->key.len != STREAM_KEY_BYTES ||
        given->n_members > JOB_NODE_LIMIT)
        return NULL;
    const Dt__Lineup *lineup = message_copy(pool, given);
    Dt__JobSpec *spec = message_copy(pool, job);
    /* With no coordinator, a node itself knows best where it and the lead are reached. */
    for (size_t i = 0; spec->standalone && i < spec->n_members; i++) {
        bool is_known_here = i == 0 || text_equal(spec->members[i]->node_id, own_id);
        Dt__Member *member = is_known_here ? lineup->members[i ? position : 0] : NULL;
        if (member) {
            member->endpoints = spec->members[i]->endpoints;
            member->n_endpoints = spec->members[i]->n_endpoints;
        }
    }
    spec->standby = false;
    spec->epoch = lineup->epoch;
    spec->members = lineup->members;
    spec->n_members = spec->cluster_size = (uint32_t)lineup->n_members;
    spec->key = lineup->key;
    spec->least_attempt = lineup->least_attempt;
    spec->restarts = lineup->restarts;
    spec->forgiven = lineup->forgiven;
    return spec;
}
