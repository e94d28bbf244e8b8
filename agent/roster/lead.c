/* On the lead: gathers the facts for regroup_step(), and carries out its plan. */
#include "agent/roster/internal.h"

#include "common/clock.h"
#include "common/text.h"
#include "lib/job/job_state.h"

enum {
    SITTING_OUT_FACTOR = 10 /* times the node timeout */
};

struct choice {
    struct pool pool;
    const Dt__JobSpec *spec;
    const Dt__JobStatus *status;
    struct candidate *candidates;
    Dt__Member **nodes; /* as the candidates */
    size_t count;
    uint64_t highest_counter;
};

static void choice_free(struct choice *choice)
{
    pool_free(&choice->pool);
}

static void add_candidate(struct choice *choice, const Dt__Member *node, struct candidate candidate)
{
    size_t count = choice->count;
    POOL_APPEND(&choice->pool, choice->nodes, count, message_copy(&choice->pool, node));
    POOL_APPEND(&choice->pool, choice->candidates, choice->count, candidate);
}

static bool is_member(const Dt__JobSpec *spec, const char *node_id)
{
    for (size_t i = 0; i < spec->n_members; i++)
        if (text_equal(spec->members[i]->node_id, node_id))
            return true;
    return false;
}

/* Returns whether this node may regroup at all. */
static bool gather_facts(struct roster *roster, const struct job_ties *ties, struct choice *choice)
{
    const Dt__JobStatus *status = choice->status;
    struct regrouping *group = &roster->regrouping;
    bool hears_all = true;
    for (size_t i = 0; i < ties->count; i++) {
        hears_all &= i == 0 || ties->members[i].is_connected;
        add_candidate(choice, choice->spec->members[i],
                      (struct candidate){true, .is_leaving = ties->members[i].is_leaving,
                                         .silent_ms = status->member_silent_ms[i]});
    }
    HOLD(&roster->lock);
    if (!roster_leads(roster) || !ties->count)
        return false;
    roster->was_away &= !(hears_all && ties->count > 1);
    for (const struct peer *peer = roster->peers; peer < roster->peers + roster->peer_count;
         peer++) {
        Dt__Member newcomer = DT__MEMBER__INIT;
        newcomer.node_id = (char *)peer->node_id;
        choice->highest_counter = MAX(choice->highest_counter, peer->epoch_counter);
        if (peer->heard_at && !is_member(choice->spec, peer->node_id))
            add_candidate(choice, peer->member ? peer->member : &newcomer,
                          (struct candidate){false,
                                             peer->is_ready && !clock_left(peer->sits_out_until),
                                             .silent_ms = clock_ms() - peer->heard_at});
    }
    group->least = roster->list->least_nodes;
    group->most = MIN(roster->list->most_nodes, JOB_NODE_LIMIT);
    group->node_timeout_ms = choice->spec->node_timeout_ms;
    group->grace_ms = choice->spec->grace_ms;
    group->is_gathering = ties->is_gathering;
    group->is_ending = ties->any_has_finished;
    group->is_at_rest = status->at_rest;
    group->holds_newest = version_compare(status->held, status->committed) >= 0;
    group->saves.unsaved_ms = status->unsaved_ms;
    if (status->save_every_ms)
        group->saves.every_ms = status->save_every_ms;
    return !roster->was_away;
}

/* They have to say again that they are ready. One that answers these calls and still could not keep
 * its place would only lose it again, so it sits out a while. */
static void bench_those_left_out(struct roster *roster, const struct choice *choice)
{
    HOLD(&roster->lock);
    for (size_t i = 0; i < choice->spec->n_members; i++) {
        const struct candidate *candidate = &choice->candidates[i];
        struct peer *peer = roster_find(roster, choice->nodes[i]->node_id);
        if (!peer || candidate->is_chosen)
            continue;
        peer->is_ready = false;
        if (!candidate->is_leaving && clock_ms() - peer->heard_at < PRESENT_MS)
            peer->sits_out_until = clock_after(SITTING_OUT_FACTOR * choice->spec->node_timeout_ms);
    }
}

static const char *describe_change(struct choice *choice, const Dt__Lineup *lineup)
{
    struct pool *pool = &choice->pool;
    struct strings parts = {0};
    for (size_t i = 0; i < choice->count; i++) {
        const struct candidate *node = &choice->candidates[i];
        int position = lineup_position(lineup, choice->nodes[i]->node_id);
        if (node->is_member && !node->is_chosen)
            strings_add(pool, &parts,
                        pool_printf(pool, "without node %u", choice->nodes[i]->index));
        else if (!node->is_member && position >= 0)
            strings_add(pool, &parts,
                        pool_printf(pool, "with %snode %u",
                                    choice->spec->standalone ? "a new " : "",
                                    lineup->members[position]->index));
    }
    return pool_printf(pool, "the job goes on %s, on %zu node%s",
                       strings_join(pool, &parts, " and "), lineup->n_members,
                       text_plural(lineup->n_members));
}

static Dt__EventKind kind_of_change(const struct choice *choice)
{
    for (size_t i = 0; i < choice->count; i++)
        if (choice->candidates[i].is_member && !choice->candidates[i].is_chosen)
            return DT__EVENT_KIND__EVENT_LOST;
    return DT__EVENT_KIND__EVENT_NOTE;
}

static void regroup(struct roster *roster, struct job *job, struct choice *choice)
{
    struct pool *pool = &choice->pool;
    const Dt__JobStatus *status = choice->status;
    Dt__Lineup *lineup = lineup_new(pool, MAX(choice->highest_counter, status->epoch->counter));
    lineup->least_attempt = MAX(status->highest_attempt, status->attempt + 1);
    lineup->restarts = status->restarts;
    lineup->forgiven = status->forgiven;
    for (size_t i = 0; i < choice->count; i++) {
        bool needs_number = choice->spec->standalone && !choice->candidates[i].is_member;
        if (choice->candidates[i].is_chosen && needs_number)
            lineup_add_numbered(pool, lineup, choice->nodes[i]->node_id);
        else if (choice->candidates[i].is_chosen)
            POOL_APPEND(pool, lineup->members, lineup->n_members, choice->nodes[i]);
    }
    Dt__JobSpec *spec = lineup_apply(pool, choice->spec, lineup, roster->node->node_id);
    if (spec->checkpoints && !status->awaits_version) /* no supervisor is there to send it again */
        spec->checkpoints->awaited = spec->checkpoints->earlier = NULL;
    bench_those_left_out(roster, choice);
    job_note_regrouping(job, kind_of_change(choice), describe_change(choice, lineup));
    roster->hooks.reform(roster->hooks.context, spec, &(struct dt_err){0});
}

void roster_lead(struct roster *roster, struct job *job)
{
    AUTO(choice_free) struct choice choice = {.spec = job_spec(job)};
    bool was_holding = roster->is_holding;
    roster->is_holding = false;
    if (choice.spec->standby || job_state_is_final(job_state(job)))
        return;
    struct job_ties ties = job_ties(job, &choice.pool);
    if (!ties.count)
        return;
    choice.status = job_status(job, &choice.pool);
    if (!gather_facts(roster, &ties, &choice) ||
        spend_limit_is_supervised(roster->node->spend_limit))
        return;
    struct regroup_plan plan =
        regroup_step(&roster->regrouping, choice.candidates, choice.count, clock_ms());
    if (plan.hold || was_holding)
        job_hold_back(job, plan.hold ? plan.hold : "");
    roster->is_holding = plan.hold && !plan.regroups;
    if (plan.regroups)
        regroup(roster, job, &choice);
}
