/* Keeping the roster, and hearing what the other nodes say. */
#include "agent/roster/internal.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/text.h"
#include "lib/job/job_state.h"

#define STEP_MS 100
#define FORGOTTEN_MS MINUTES(1)

static const char *roster_path(const struct roster *roster, struct pool *pool)
{
    return path_join(pool, roster->node->state_folder, "roster");
}

bool roster_leads(const struct roster *roster)
{
    return roster->list && text_equal(roster->list->nodes[0]->node_id, roster->node->node_id);
}

struct peer *roster_find(struct roster *roster, const char *node_id)
{
    for (size_t i = 0; i < roster->peer_count; i++)
        if (text_equal(roster->peers[i].node_id, node_id))
            return &roster->peers[i];
    return NULL;
}

/* In the place of one that came by itself and has long gone, if there is one. */
static struct peer *add_peer(struct roster *roster, const char *node_id, const Dt__Member *member)
{
    size_t at = 0;
    while (roster->peers && at < roster->peer_count &&
           (roster->peers[at].member || clock_ms() - roster->peers[at].heard_at < FORGOTTEN_MS))
        at++;
    if (at == 2 * (size_t)JOB_NODE_LIMIT || strlen(node_id) >= sizeof roster->peers->node_id)
        return NULL;
    if (!roster->peers || at == roster->peer_count)
        POOL_APPEND(&roster->pool, roster->peers, roster->peer_count, (struct peer){0});
    roster->peers[at] = (struct peer){.member = member};
    text_copy(roster->peers[at].node_id, sizeof roster->peers->node_id, node_id);
    return &roster->peers[at];
}

/* A reference to the node's job, if the roster is that job's. */
static struct job *find_job(struct roster *roster)
{
    struct job *job = roster->hooks.job(roster->hooks.context);
    monitor_lock(&roster->lock);
    bool is_its = job && roster->list && text_equal(roster->list->job_id, job_spec(job)->id);
    monitor_unlock(&roster->lock);
    if (!is_its)
        job_release(&job);
    return job;
}

static void *keep_in_touch(void *argument)
{
    struct roster *roster = argument;
    for (;; clock_sleep(STEP_MS)) {
        monitor_lock(&roster->lock);
        while (!roster->list)
            monitor_wait(&roster->lock, NEVER);
        monitor_unlock(&roster->lock);
        AUTO(job_release) struct job *job = find_job(roster);
        if (!job)
            continue;
        roster_call_those_missed(roster, job);
        roster_lead(roster, job);
    }
    return NULL;
}

static bool is_sound(const Dt__Roster *list)
{
    return list && list->n_nodes && list->n_nodes <= JOB_NODE_LIMIT &&
           list->key.len == STREAM_KEY_BYTES && list->least_nodes;
}

static void set_list(struct roster *roster, const Dt__Roster *list)
{
    pool_free(&roster->pool);
    roster->list = is_sound(list) ? message_copy(&roster->pool, list) : NULL;
    roster->peers = NULL;
    roster->peer_count = 0;
    roster->job_active_at = 0;
    roster->was_away = roster->job_is_over = false;
    for (size_t i = 0; roster->list && i < roster->list->n_nodes; i++)
        if (!text_equal(roster->list->nodes[i]->node_id, roster->node->node_id))
            add_peer(roster, roster->list->nodes[i]->node_id, roster->list->nodes[i]);
    if (roster->list && !roster->has_thread)
        pthread_detach(thread_start(keep_in_touch, roster));
    roster->has_thread |= roster->list != NULL;
    monitor_notify(&roster->lock);
}

struct roster *roster_new(struct local_node *node, struct roster_hooks hooks)
{
    struct roster *roster = xcalloc(1, sizeof *roster);
    *roster = (struct roster){.node = node, .hooks = hooks};
    monitor_init(&roster->lock);
    AUTO(pool_free) struct pool pool = {0};
    const Dt__StoredRoster *stored = message_load(&pool, &dt__stored_roster__descriptor,
                                                  roster_path(roster, &pool), &(struct dt_err){0});
    HOLD(&roster->lock);
    set_list(roster, stored ? stored->roster : NULL); /* without it, a supervisor is waited for */
    roster->was_away = roster_leads(roster);
    return roster;
}

void roster_withdraw(struct roster *roster)
{
    AUTO(pool_free) struct pool pool = {0};
    HOLD(&roster->lock);
    if (roster->list)
        unlink(roster_path(roster, &pool));
    set_list(roster, NULL);
}

void roster_take(struct roster *roster, const Dt__Roster *list, const Dt__JobSpec *job)
{
    if (!is_sound(list)) {
        roster_withdraw(roster);
        return;
    }
    /* It may have been on its way while the job was given other members. */
    bool is_stale = !job->standby && epoch_compare(list->epoch, job->epoch) < 0;
    if (is_stale || !text_equal(list->job_id, job->id))
        return;
    AUTO(pool_free) struct pool pool = {0};
    HOLD(&roster->lock);
    set_list(roster, list);
    Dt__StoredRoster stored = DT__STORED_ROSTER__INIT;
    stored.roster = roster->list;
    if (!job->standalone) /* on a full disk it is kept in memory */
        message_save(roster_path(roster, &pool), &stored, SURVIVES_POWER_LOSS, &(struct dt_err){0});
}

uint64_t roster_stamp(struct roster *roster)
{
    HOLD(&roster->lock);
    return !roster->list ? 0 : roster->was_away ? UNCONFIRMED_ROSTER : roster->list->stamp;
}

bool roster_key(struct roster *roster, uint8_t key[STREAM_KEY_BYTES])
{
    HOLD(&roster->lock);
    if (roster->list)
        memcpy(key, roster->list->key.data, STREAM_KEY_BYTES);
    return roster->list;
}

Dt__Muster *roster_describe_self(struct roster *roster, struct job *job, struct pool *pool)
{
    const Dt__JobSpec *spec = job_spec(job);
    const Dt__JobStatus *status = job_status(job, pool);
    Dt__Muster *own = NEW_MESSAGE(pool, muster);
    own->node_id = (char *)roster->node->node_id;
    own->epoch_counter = spec->epoch->counter;
    own->lineup = spec->standby ? NULL : lineup_of(pool, spec);
    own->is_over = job_state_is_final(status->state);
    own->is_ready = status->prepared && !status->leaving && !own->is_over;
    own->idle_ms = clock_ms() - job_condition(job).active_at;
    own->command = spec->standalone ? spec->launcher->command : NULL;
    return own;
}

/* Returns whether its lineup is of our lead's making, and so may be followed. */
static bool note_muster(struct roster *roster, const Dt__Muster *theirs)
{
    HOLD(&roster->lock);
    if (!roster->list || text_equal(theirs->node_id, roster->node->node_id))
        return false;
    struct peer *peer = roster_find(roster, theirs->node_id);
    if (!peer && roster->list->is_open && roster_leads(roster))
        peer = add_peer(roster, theirs->node_id, NULL);
    if (peer) {
        peer->heard_at = clock_ms();
        peer->is_ready = theirs->is_ready;
        peer->epoch_counter = MIN(theirs->epoch_counter, INT64_MAX);
    }
    const char *lead = roster->list->nodes[0]->node_id;
    if (text_equal(theirs->node_id, lead)) {
        roster->job_active_at = clock_ms() - MIN(MAX(theirs->idle_ms, 0), INT32_MAX);
        roster->job_is_over = theirs->is_over;
    }
    return !roster_leads(roster) && lineup_position(theirs->lineup, lead) == 0;
}

void roster_hear(struct roster *roster, struct job *job, const Dt__Muster *theirs)
{
    const Dt__JobSpec *known = job_spec(job);
    if (!note_muster(roster, theirs) || epoch_compare(theirs->lineup->epoch, known->epoch) <= 0)
        return;
    AUTO(pool_free) struct pool pool = {0};
    const Dt__JobSpec *spec = lineup_apply(&pool, known, theirs->lineup, roster->node->node_id);
    if (spec)
        roster->hooks.reform(roster->hooks.context, spec, &(struct dt_err){0});
    else if (known->standalone && theirs->is_over)
        job_stop(job, -1, "it has ended without this node", 0, &(struct dt_err){0});
}

int roster_serve(struct roster *roster, const struct rpc_request *request, struct dt_err *err)
{
    const Dt__Muster *theirs = request->message;
    AUTO(job_release) struct job *job = find_job(roster);
    uint8_t key[STREAM_KEY_BYTES];
    if (!job || !roster_key(roster, key) || !stream_link_has_key(request->call->link, key))
        return dt_fail(err, DT_ESTATE, NULL, "it has gone on to another job");
    if (job_admit_command(job, theirs->command, err) < 0)
        return -1;
    const Dt__Muster *own = roster_describe_self(roster, job, request->pool);
    /* First, as taking up new members may last as long as the workers' grace. */
    int result = rpc_send(request->call, own, err);
    roster_hear(roster, job, theirs);
    HOLD(&roster->lock);
    struct peer *peer = roster_find(roster, theirs->node_id);
    if (peer)
        peer->knows_end = own->is_over;
    return result;
}

void roster_amend_condition(struct roster *roster, struct job_condition *condition)
{
    HOLD(&roster->lock);
    if (!roster->list || !condition->id || !text_equal(roster->list->job_id, condition->id))
        return;
    if (roster->job_active_at)
        condition->active_at = MAX(condition->active_at, roster->job_active_at);
    condition->over |= roster->job_is_over;
}

void roster_linger(struct roster *roster, int64_t deadline)
{
    HOLD(&roster->lock);
    for (size_t i = 0; roster_leads(roster) && i < roster->peer_count; i++)
        while (!roster->peers[i].knows_end && clock_ms() - roster->peers[i].heard_at < PRESENT_MS &&
               clock_left(deadline))
            monitor_wait(&roster->lock, clock_after(STEP_MS));
}
