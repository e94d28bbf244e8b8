/* Which machines are lost, and what they may hold.
 *
 * The provider's word settles it. Otherwise the lead judges a member's silence, and the members the
 * lead's, because the laptop's own network is the least reliable of all. */
#include "coordinator/supervise/plan.h"

#include "common/clock.h"

#define REFORMING_MS SECONDS(10)
#define HEARTBEAT_SLACK_MS SECONDS(2) /* members that fall silent together are not timed alike */
#define LEAST_BOOT_SILENCE_MS MINUTES(2)

enum {
    BOOT_SILENCE_FACTOR =
        4,            /* times the node timeout, for a machine that runs and has yet to answer */
    ALONE_FACTOR = 10 /* times the node timeout, when nobody can say whose fault the silence is */
};

bool world_listing_works(const struct world *world)
{
    return world->listed_at == world->tried_listing_at;
}

bool node_is_listed(const struct world *world, const struct node_facts *node)
{
    return world_listing_works(world) && !node->is_unlisted;
}

bool node_is_settled(const struct node_facts *node)
{
    return node->is_parked && !node->was_refused &&
           (node->state == MACHINE_STOPPED || node->is_own);
}

bool node_is_answering(const struct world *world, const struct node_facts *node)
{
    return node->heard_at && !node->is_broken && world->now - node->heard_at < SUSPECT_MS;
}

const Dt__Version *world_safe_version(const struct world *world, const struct node_facts *without)
{
    const Dt__Version *safe = &world->on_laptop;
    for (size_t i = 0; i < world->node_count; i++) {
        const struct node_facts *node = world->nodes[i];
        bool is_sound = node != without && node_is_answering(world, node) && !node->lost_at &&
                        !node->unfit && !node->released_at && node->position != NOT_A_MEMBER;
        if (is_sound && version_compare(&node->held, safe) > 0)
            safe = &node->held;
    }
    return safe;
}

bool node_may_hold_only_copy(const struct world *world, const struct node_facts *node)
{
    if (!node->ran)
        return false;
    if (world_is_sweep(world))
        return node->holds_trials;
    /* With no versions to compare, or with the final results on it, nothing else can stand in. */
    bool has_versions = world->spec->checkpoints && !node->keeps_nothing;
    if (!has_versions || node->saw_job_end)
        return true;
    const Dt__Version *safe = world_safe_version(world, node);
    if (node_is_answering(world, node)) {
        bool has_the_only_version = node->committed.sequence && !safe->sequence;
        return has_the_only_version || node->committed.trained_ms > safe->trained_ms;
    }
    /* The figure is stored plus one, so that 0 can mean that it has not been worked out. */
    bool is_unknown = !node->unsaved_work_ms;
    return is_unknown || node->unsaved_work_ms - 1 > safe->trained_ms;
}

static int64_t silence_of(const struct world *world, const struct node_facts *node)
{
    return world->now - MAX(MAX(node->heard_at, node->watched_since), world->sighted_at);
}

struct witnesses {
    const struct node_facts *lead; /* if it answers */
    size_t members;                /* the others that do */
    size_t missing_the_lead, missed_by_the_lead;
    bool anyone; /* at all, member or not */
};

static struct witnesses gather_witnesses(const struct world *world)
{
    struct witnesses witnesses = {0};
    int64_t timeout_ms = world->spec->node_timeout_ms;
    for (size_t i = 0; i < world->node_count; i++) {
        const struct node_facts *node = world->nodes[i];
        witnesses.anyone |= node_is_answering(world, node);
        if (!node_is_answering(world, node) || !node->is_current)
            continue;
        if (node->position == 0) {
            witnesses.lead = node;
            continue;
        }
        witnesses.members++;
        witnesses.missing_the_lead += node->lead_silent_ms >= timeout_ms;
        witnesses.missed_by_the_lead += node->silent_to_lead_ms >= timeout_ms - HEARTBEAT_SLACK_MS;
    }
    return witnesses;
}

/* It answers us, and several members that also do have all lost touch with it. */
static bool lead_is_cut_off(const struct witnesses *witnesses)
{
    return witnesses->lead && witnesses->members > 1 &&
           witnesses->missed_by_the_lead == witnesses->members;
}

static const char *providers_verdict(const struct world *world, const struct node_facts *node)
{
    if (node->state == MACHINE_BAD_HOST || node->state == MACHINE_BAD_IMAGE)
        return "it will not come up";
    /* A listing says nothing against a node that has answered since. */
    if (world->listed_at <= node->heard_at || node->is_unlisted)
        return NULL;
    if (node->state == MACHINE_STOPPED && !node_is_answering(world, node))
        return "the provider has stopped it";
    bool is_silent_member = node->position != NOT_A_MEMBER && silence_of(world, node) >= SUSPECT_MS;
    if (node->state == MACHINE_OFFLINE && is_silent_member)
        return "its host is offline";
    return NULL;
}

/* For a node that does not answer, and of which no fellow member can say anything. */
static const char *laptops_verdict(const struct world *world, const struct witnesses *witnesses,
                                   const struct node_facts *node)
{
    int64_t silence_ms = silence_of(world, node), timeout_ms = world->spec->node_timeout_ms;
    bool has_never_answered = !node->heard_at && !node->ran;
    if (has_never_answered) {
        bool is_booting = node->state == MACHINE_BOOTING || node->is_coming_up;
        int64_t limit_ms = is_booting
                               ? world->spec->policy->boot_timeout_ms
                               : MAX(BOOT_SILENCE_FACTOR * timeout_ms, LEAST_BOOT_SILENCE_MS);
        return silence_ms >= limit_ms ? "it has not come up" : NULL;
    }
    /* When no node at all answers, the fault is more likely the laptop's. */
    if (!witnesses->anyone)
        timeout_ms *= ALONE_FACTOR;
    return silence_ms >= timeout_ms ? "it is silent" : NULL;
}

static const char *why_lost(const struct world *world, const struct witnesses *witnesses,
                            const struct node_facts *node)
{
    const char *verdict = providers_verdict(world, node);
    if (verdict)
        return verdict;
    bool is_lead = node->position == 0, is_follower = node->position > 0;
    if (is_lead && lead_is_cut_off(witnesses))
        return witnesses->missing_the_lead ? "it is cut off from the other nodes" : NULL;
    if (is_follower && witnesses->lead) {
        /* A lead that hears nobody is itself at fault, and is no witness against them. */
        bool is_missed = node->silent_to_lead_ms >= world->spec->node_timeout_ms;
        return is_missed && !lead_is_cut_off(witnesses) ? "the lead has lost touch with it" : NULL;
    }
    if (node_is_answering(world, node))
        return NULL;
    if (is_lead && witnesses->members) {
        bool is_missed_by_all = witnesses->missing_the_lead == witnesses->members &&
                                silence_of(world, node) >= SUSPECT_MS;
        return is_missed_by_all ? "the other nodes have lost touch with it" : NULL;
    }
    return laptops_verdict(world, witnesses, node);
}

/* A fellow member knows of every version, unless there was time for the job to be formed without
 * it. */
static bool vouches_for(const struct world *world, const struct node_facts *node,
                        const struct node_facts *lost)
{
    /* Only its lead could have made a member of a spare. */
    if (lost->position == NOT_A_MEMBER && lost->standing == STANDS_BY)
        return node->position == 0;
    int64_t since_lost_ms = world->now - lost->lost_at,
            unseen_ms = lost->heard_at ? lost->lost_at - lost->heard_at : NEVER;
    if (lost->position == 0)
        unseen_ms = MIN(unseen_ms, node->lead_silent_ms - since_lost_ms);
    if (node->position == 0)
        unseen_ms = MIN(unseen_ms, lost->silent_to_lead_ms - since_lost_ms);
    return lost->position != NOT_A_MEMBER && node->heard_at >= lost->heard_at &&
           unseen_ms < world->spec->node_timeout_ms + REFORMING_MS;
}

/* With none to vouch for it, it may have trained on for as long as we have not heard it. */
static int64_t find_unsaved_work(const struct world *world, struct node_facts *lost)
{
    int64_t trained_ms = lost->committed.trained_ms, timeout_ms = world->spec->node_timeout_ms;
    bool is_known = node_is_answering(world, lost);
    for (size_t i = 0; i < world->node_count; i++) {
        const struct node_facts *node = world->nodes[i];
        if (node->is_current && node_is_answering(world, node)) {
            trained_ms = MAX(trained_ms, node->committed.trained_ms);
            is_known |= vouches_for(world, node, lost);
        }
    }
    lost->was_vouched_for = is_known;
    if (is_known)
        return trained_ms + 1;
    bool was_heard_in_job = lost->heard_at && lost->standing == HAS_JOINED;
    if (was_heard_in_job)
        return trained_ms + (world->now - lost->heard_at) + timeout_ms + 1;
    /* We have never heard it, so only the age of the run bounds what it holds. */
    if (world->most_trained_ms)
        return world->most_trained_ms + timeout_ms + 1;
    return UNKNOWN_UNSAVED_WORK_MS + 1;
}

/* Since its unsaved work was last worked out. Being asked to stop is not being stopped. */
static bool may_have_trained_on(const struct world *world, const struct node_facts *node)
{
    bool is_member = node->position != NOT_A_MEMBER;
    bool is_off = node->state == MACHINE_STOPPED && node_is_listed(world, node);
    bool has_no_figure = !node->unsaved_work_ms || (node->is_newly_lost && !node->is_retired);
    if (!node->ran)
        return false;
    if (has_no_figure)
        return true;
    /* One that was vouched for and has been replaced has nobody left to train with. */
    return !is_off && (is_member || !node->was_vouched_for);
}

static bool is_back(const struct world *world, const struct node_facts *node)
{
    /* One that was cut off has answered us all along, so that shows nothing. It sits out a while.
     */
    int64_t pause_ms = node->was_cut_off ? world->spec->node_timeout_ms * ALONE_FACTOR : 0;
    bool may_rejoin = node->position != NOT_A_MEMBER || world->now - node->lost_at >= pause_ms;
    return node_is_answering(world, node) && !node->released_at && may_rejoin;
}

void losses_judge(struct world *world)
{
    struct witnesses witnesses = gather_witnesses(world);
    /* With neither the provider nor any node in sight, the silence is the laptop's own. */
    if (!witnesses.anyone && world->listed_at < world->tried_listing_at)
        world->sighted_at = world->now;
    for (size_t i = 0; i < world->node_count; i++) {
        struct node_facts *node = world->nodes[i];
        const char *why = why_lost(world, &witnesses, node);
        node->is_newly_lost = why && !node->lost_at;
        if (node->is_newly_lost) {
            node->why = why;
            node->lost_at = world->now;
            node->was_cut_off = node_is_answering(world, node);
        } else if (node->lost_at && !why && is_back(world, node)) {
            node->lost_at = node->asked_back_at = 0;
        }
        if (node->lost_at && may_have_trained_on(world, node))
            node->unsaved_work_ms = MAX(node->unsaved_work_ms, find_unsaved_work(world, node));
    }
}
