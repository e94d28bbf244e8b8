#include "coordinator/supervise/plan.h"

#include "common/clock.h"
#include "coordinator/machine/policy.h"
#include "lib/job/job_state.h"

#define CALM_LISTING_MS SECONDS(30)
#define URGENT_LISTING_MS SECONDS(1)
#define BOOT_LISTING_MS 1500
#define FRESH_LISTING_MS SECONDS(5)
#define FIRST_ANSWER_MS SECONDS(10)
#define WIN_BACK_MS SECONDS(30)
#define RESTARTING_MS MINUTES(10) /* once the provider says that it is starting again */
#define RELEASE_AGAIN_MS SECONDS(15)
#define HAND_OVER_MS SECONDS(60) /* beyond the grace, for the last checkpoint to be kept */
#define STRAGGLER_MS MINUTES(2)  /* how long enough nodes wait for more that are on their way */

static bool is_member(const struct node_facts *node)
{
    return node->position != NOT_A_MEMBER;
}

static bool is_sound(const struct node_facts *node)
{
    return !node->lost_at && !node->unfit && !node->released_at;
}

static bool is_over(const struct world *world, const struct node_facts *node)
{
    if (!node_is_answering(world, node) || !job_state_is_final(node->state_of_job))
        return false;
    /* Setup that fails where others have passed it is that machine's fault. */
    if (node->standing == STANDS_BY)
        return node->state_of_job == DT__JOB_STATE__JOB_STOPPED ||
               !(world->member_count || world->has_begun);
    return node->standing == HAS_JOINED && is_member(node);
}

/* The lease is the lead's to give. With no lead, the first node that has the job stands in. */
static bool holds_lease(const struct world *world)
{
    const struct node_facts *giver = NULL;
    for (size_t i = 0; i < world->node_count; i++) {
        const struct node_facts *node = world->nodes[i];
        if (node_is_answering(world, node) && node->standing != HAS_NO_JOB &&
            (!giver || node->position == 0))
            giver = node;
    }
    return !giver || giver->has_lease;
}

/* Of two in a slot a member stays, then one that is free, then the later generation, then the
 * lower id. */
static bool has_better_claim(const struct node_facts *other, const struct node_facts *node,
                             bool has_lower_id)
{
    bool is_sound_member = is_member(node) && is_sound(node);
    if (is_member(other) != is_sound_member)
        return is_member(other);
    if (other->is_own != node->is_own)
        return other->is_own;
    if (other->generation != node->generation)
        return other->generation > node->generation;
    return has_lower_id;
}

static bool is_superseded(const struct world *world, size_t index)
{
    const struct node_facts *node = world->nodes[index];
    for (size_t i = 0; i < world->node_count; i++) {
        const struct node_facts *other = world->nodes[i];
        bool is_rival = i != index && other->slot == node->slot && is_sound(other);
        if (is_rival && has_better_claim(other, node, i < index))
            return true;
    }
    return false;
}

static bool is_awaited_back(const struct world *world, const struct node_facts *node)
{
    int64_t patience_ms = node->state == MACHINE_STOPPED ? WIN_BACK_MS : RESTARTING_MS;
    return node->asked_back_at && !node->released_at &&
           world->now - node->asked_back_at < patience_ms && node_may_hold_only_copy(world, node);
}

/* One that still answers can hand its checkpoint to the others first. */
static bool is_handing_over(const struct world *world, const struct node_facts *node)
{
    if (!node_is_answering(world, node) || node->released_at || is_sound(node))
        return false;
    int64_t since = node->lost_at ? node->lost_at : node->unfit_since;
    since = MAX(since, node->copied_at); /* a copy that makes progress is waited for */
    bool is_saving = is_member(node) && !node->lost_at && !world->lead_is_at_rest;
    bool has_versions = world->spec->checkpoints && !node->keeps_nothing;
    bool has_time_left = world->now - since < world->spec->grace_ms + HAND_OVER_MS;
    return has_versions && has_time_left && (is_saving || node_may_hold_only_copy(world, node));
}

static enum action choose_release(const struct world *world, struct node_facts *node,
                                  bool superseded)
{
    bool holds_only_copy = node_may_hold_only_copy(world, node);
    if (is_awaited_back(world, node) || is_handing_over(world, node))
        return NO_ACTION;
    /* Getting a stopped member back loses no work, so that is tried once before it is replaced. */
    bool is_stopped_member = (is_member(node) || node->is_worth_waiting_for) &&
                             node->state == MACHINE_STOPPED && !superseded;
    bool is_untried = !node->asked_back_at && !node->released_at;
    if (holds_only_copy && is_stopped_member && node->can_win_back && is_untried) {
        node->asked_back_at = world->now;
        return WIN_BACK;
    }
    /* An outbid machine is stopped too, or it would start again by itself. */
    bool parks = holds_only_copy || node->borrowed || node->is_own;
    bool is_settled = parks && node_is_settled(node);
    /* The request is repeated until a listing shows its effect, but not at every step. */
    bool was_just_asked = node->released_at && parks == node->is_parked &&
                          world->now - node->released_at < RELEASE_AGAIN_MS;
    if (is_settled || was_just_asked)
        return NO_ACTION;
    node->released_at = world->now;
    node->asked_back_at = 0;
    node->is_parked = parks;
    return parks ? PARK : DISCARD;
}

static void choose_actions(struct world *world)
{
    for (size_t i = 0; i < world->node_count; i++) {
        struct node_facts *node = world->nodes[i];
        bool superseded = is_superseded(world, i);
        if (superseded && is_sound(node))
            node->unfit = "another machine has its place";
        if (node->is_idle && is_sound(node) && world->renews && !node->borrowed)
            node->unfit = "no trial is left for it";
        if (node->unfit && !node->unfit_since)
            node->unfit_since = world->now;
        if (node->unfit && !node->lost_at)
            node->why = node->unfit;
        bool awaits_job = node_is_answering(world, node) && node->standing == HAS_NO_JOB;
        /* A host of the user's own costs nothing while it is away, and may come back. */
        bool is_away = node->is_own && !(node->unfit && node_is_answering(world, node));
        if (!is_sound(node) && world->renews && !is_away)
            node->action = choose_release(world, node, superseded);
        else if (is_sound(node) && awaits_job && !node->is_busy)
            node->action = WARM_UP;
    }
}

/* For how long a condition has held, or -1 if it does not. `since` is 0 while it does not. */
static int64_t lasted(const struct world *world, int64_t *since, bool holds)
{
    if (!holds) {
        *since = 0;
        return -1;
    }
    if (!*since)
        *since = world->now;
    return world->now - *since;
}

/* Only an empty slot in a listing that is newer than every request proves that renting for it
 * makes no duplicate. `is_being_freed` says that its machine is given back in this very step. */
static void plan_renting(struct world *world, struct slot_state *slot, bool is_being_freed,
                         struct plan *plan)
{
    const Dt__Policy *policy = world->spec->policy;
    bool is_due = world->now >= slot->retry_at, is_awaited = world->now < slot->awaited_until;
    bool is_listing_recent = world->listed_at >= MAX(slot->vacant_since, slot->awaited_until) &&
                             world->now - world->listed_at < FRESH_LISTING_MS;
    bool is_seen_empty = !is_being_freed && is_listing_recent;
    bool has_paused = world->now - world->tried_listing_at >= URGENT_LISTING_MS;
    bool may_list = has_paused || (!is_awaited && world_listing_works(world));
    plan->list |= is_due && !is_seen_empty && may_list;
    /* A request that never showed up may yet bill, until the machine notices that it is unwanted.
     */
    if (is_seen_empty && slot->awaited_until) {
        slot->phantom_cost += budget_for_a_stray(world);
        slot->awaited_until = 0;
    }
    slot->rent = plan->leads && is_due && is_seen_empty;
    slot->on_demand =
        policy->on_demand_after_ms && world->now - slot->vacant_since >= policy->on_demand_after_ms;
}

/* A supervisor that has just begun does not know yet whether the job is over. */
static bool has_yet_to_hear(const struct world *world)
{
    for (size_t i = 0; i < world->node_count; i++) {
        const struct node_facts *node = world->nodes[i];
        if (node->ran && node->state == MACHINE_RUNNING && !node->heard_at &&
            world->now - node->watched_since < FIRST_ANSWER_MS)
            return true;
    }
    return false;
}

/* A sweep rents no more machines than it has trials that wait. */
static size_t count_wanted(const struct world *world)
{
    size_t coming = 0;
    for (size_t i = 0; i < world->node_count; i++)
        coming += is_sound(world->nodes[i]) && !world->nodes[i]->ran;
    return world_is_sweep(world) ? world->waiting_trials - MIN(coming, world->waiting_trials)
                                 : SIZE_MAX;
}

/* Returns how many slots have no machine that can be counted on. */
static size_t find_vacancies(struct world *world, struct plan *plan)
{
    size_t vacancies = 0, wanted = count_wanted(world);
    for (struct slot_state *slot = world->slots; slot < world->slots + world->slot_count; slot++) {
        bool is_filled = false, is_being_freed = false;
        for (size_t i = 0; i < world->node_count; i++) {
            const struct node_facts *node = world->nodes[i];
            if (node->slot != slot->slot)
                continue;
            slot->generation = MAX(slot->generation, node->generation);
            /* One that is leaving may save for minutes, while its replacement boots. */
            bool is_going = (node->is_leaving && node->unfit) || (node->is_own && !is_sound(node));
            is_filled |= !node->released_at && !is_going;
            is_being_freed |= node->action != NO_ACTION && node->released_at;
        }
        lasted(world, &slot->vacant_since, !is_filled);
        slot->rent = false;
        if (is_filled || !world->renews || vacancies == wanted)
            continue;
        vacancies++;
        plan_renting(world, slot, is_being_freed, plan);
    }
    return vacancies;
}

/* Who would be the members, if the job were formed now. */
struct lineup {
    size_t chosen, kept;  /* of whom members already */
    bool more_are_coming; /* sound machines that are not ready yet */
    bool must_wait;       /* for a member that may still bring or hand over its work */
    bool is_out_of_step;  /* a member has an old epoch, or other ports than the others were told */
};

/* A member with new ports may have dialled the others by itself. Forming the job again would then
 * lose the work since the last save, so the others are told only between attempts. */
static bool needs_announcing(const struct world *world, const struct node_facts *node)
{
    bool awaits_attempt = node->state_of_job == DT__JOB_STATE__JOB_WAITING ||
                          node->state_of_job == DT__JOB_STATE__JOB_RESTARTING;
    return node->moved && world->member_count > 1 && awaits_attempt;
}

/* Members keep their order, so the lead stays the lead. */
static struct lineup line_up(struct world *world)
{
    struct lineup lineup = {0};
    for (size_t position = 0; position <= world->member_count; position++) {
        for (size_t i = 0; i < world->node_count; i++) {
            struct node_facts *node = world->nodes[i];
            bool is_newcomer = position == world->member_count;
            if (node->position != (is_newcomer ? NOT_A_MEMBER : (int)position))
                continue;
            bool is_ready =
                node_is_answering(world, node) && node->prepared && node->standing != HAS_NO_JOB;
            lineup.must_wait |=
                !is_newcomer && (is_awaited_back(world, node) || is_handing_over(world, node));
            lineup.more_are_coming |= is_newcomer && is_sound(node) && !is_ready;
            /* A member keeps its place through a silence that is not yet a loss. */
            bool is_eligible = is_sound(node) && (is_ready || !is_newcomer);
            if (!is_eligible || lineup.chosen == world->spec->policy->most_nodes)
                continue;
            node->next_position = (int)lineup.chosen++;
            lineup.kept += !is_newcomer;
            lineup.is_out_of_step |=
                !is_newcomer && is_ready && (!node->is_current || needs_announcing(world, node));
        }
    }
    return lineup;
}

static bool all_chosen_are_ready(const struct world *world)
{
    for (size_t i = 0; i < world->node_count; i++) {
        const struct node_facts *node = world->nodes[i];
        if (node->next_position != NOT_A_MEMBER &&
            (!node_is_answering(world, node) || node->standing == HAS_NO_JOB))
            return false;
    }
    return true;
}

static void choose_members(struct world *world, struct plan *plan)
{
    const Dt__Policy *policy = world->spec->policy;
    struct lineup lineup = line_up(world);
    bool is_whole = world->member_count && lineup.kept == world->member_count;
    bool has_enough = lineup.chosen >= policy->least_nodes && !lineup.must_wait;
    bool would_grow = lineup.chosen > lineup.kept && (is_whole || !world->member_count);
    /* Each change costs a restart, so nodes that come at about the same time join together. */
    int64_t waited_ms = lasted(world, &world->enough_since, has_enough && would_grow);
    bool awaits_more = would_grow && lineup.chosen < policy->most_nodes && lineup.more_are_coming &&
                       waited_ms < STRAGGLER_MS;
    bool is_time = !is_whole || world->holding_since || world->lead_is_at_rest ||
                   growth_is_due(world->saves, lineup.kept, lineup.chosen - lineup.kept);
    bool grows = would_grow && has_enough && !awaits_more && is_time;
    if (world->member_count && !is_whole)
        plan->hold = "a node is being replaced";
    else if (is_whole && grows)
        plan->hold = "more nodes are joining";
    int64_t held_ms = lasted(world, &world->holding_since, plan->hold);
    /* Growing is a choice, so it waits for a save. Mending cannot. */
    bool has_saved =
        !is_whole || world->lead_is_at_rest || held_ms >= world->spec->grace_ms + HAND_OVER_MS;
    bool is_broken =
        world->member_count && (!is_whole || lineup.is_out_of_step || world->lead_awaits_in_vain);
    plan->form = !world->is_forming && has_enough && all_chosen_are_ready(world) &&
                 (is_broken || (grows && has_saved));
    plan->awaits_fence = has_enough && fence_old_lead_may_train(world);
    plan->form &= !plan->awaits_fence;
    plan->is_short = lineup.chosen < policy->least_nodes || plan->awaits_fence;
    int64_t short_ms =
        lasted(world, &world->short_since, plan->is_short && !lineup.more_are_coming);
    if (short_ms >= policy->boot_timeout_ms + policy->on_demand_after_ms)
        plan->end = "too few machines could be had";
}

/* A sweep goes on with however few machines it has. */
static void judge_sweeps_size(struct world *world, struct plan *plan)
{
    const Dt__Policy *policy = world->spec->policy;
    bool has_any = false, any_works = false;
    for (size_t i = 0; i < world->node_count; i++) {
        has_any |= is_sound(world->nodes[i]);
        any_works |= is_sound(world->nodes[i]) && world->nodes[i]->prepared;
    }
    plan->is_short = !any_works;
    if (lasted(world, &world->short_since, !has_any) >=
        policy->boot_timeout_ms + policy->on_demand_after_ms)
        plan->end = "no machine could be had";
}

static bool wants_listing(const struct world *world)
{
    int64_t since_ms = world->now - world->tried_listing_at, pause_ms = CALM_LISTING_MS;
    for (size_t i = 0; i < world->node_count; i++) {
        const struct node_facts *node = world->nodes[i];
        int64_t unsure_ms =
            world->now - MAX(MAX(node->heard_at, node->watched_since), node->released_at);
        bool is_in_doubt = !node_is_answering(world, node) || node->released_at;
        if (node_is_settled(node) || !is_in_doubt || (node->is_own && world->renews))
            continue;
        /* The longer nothing has changed, the less often the provider's quota is spent on it. */
        int64_t longest_ms = node->state == MACHINE_BOOTING ? BOOT_LISTING_MS : FRESH_LISTING_MS;
        pause_ms = MIN(pause_ms, MIN(MAX(unsure_ms / 8, URGENT_LISTING_MS), longest_ms));
    }
    return !world->tried_listing_at || since_ms >= pause_ms;
}

/* Nobody outbids a machine on demand, so it stopped itself, and only it knows why. */
static bool may_have_ended_unseen(const struct world *world)
{
    bool any = false;
    for (size_t i = 0; i < world->node_count; i++) {
        const struct node_facts *node = world->nodes[i];
        bool has_stopped_itself =
            !node->heard_at && node->is_on_demand && node->state == MACHINE_STOPPED;
        if (is_member(node) && !(has_stopped_itself && node->released_at))
            return false;
        any = any || is_member(node);
    }
    return any;
}

static bool any_saw_job_end(const struct world *world)
{
    for (size_t i = 0; i < world->node_count; i++)
        if (is_member(world->nodes[i]) && world->nodes[i]->saw_job_end)
            return true;
    return false;
}

static bool all_members_are_given_up(const struct world *world)
{
    for (size_t i = 0; i < world->node_count; i++)
        if (is_member(world->nodes[i]) && !world->nodes[i]->released_at)
            return false;
    return true;
}

static const char *why_end(const struct world *world, const struct plan *plan)
{
    const Dt__Policy *policy = world->spec->policy;
    if (world->is_deserted)
        return "its machines have all gone, so it was finished or destroyed from elsewhere";
    if (any_saw_job_end(world) && all_members_are_given_up(world))
        return "it is over, and its machines cannot be started now for its results; try `dtrain "
               "supervise` later";
    if (may_have_ended_unseen(world))
        return "it may be over, and its machines cannot be started now to tell; try `dtrain "
               "supervise` later";
    if (plan->money_lasts_ms == 0 && !budget_is_in_doubt(world))
        return "the budget is spent";
    if (policy->time_limit_ms && world->elapsed_ms >= policy->time_limit_ms)
        return "the time limit is reached";
    return plan->end;
}

struct plan plan_step(struct world *world)
{
    const Dt__Policy *policy = world->spec->policy;
    bool has_lease = holds_lease(world);
    if (!has_lease)
        world->followed_at = world->now;
    /* The other supervisor may have rented since this one last looked. */
    bool is_behind = has_lease && world->tried_listing_at < world->followed_at;
    struct plan plan = {.leads = has_lease && !is_behind && world->listed_at,
                        .list = is_behind || wants_listing(world)};
    for (size_t i = 0; i < world->node_count; i++) {
        world->nodes[i]->action = NO_ACTION;
        world->nodes[i]->next_position = NOT_A_MEMBER;
        world->has_ended |= is_over(world, world->nodes[i]);
    }
    plan.is_over = world->has_ended;
    losses_judge(world);
    struct plan idle = {.leads = false};
    if (plan.leads && !plan.is_over) {
        choose_actions(world);
        (world_is_sweep(world) ? judge_sweeps_size : choose_members)(world, &plan);
    }
    plan.money_lasts_ms = budget_divide(world, find_vacancies(world, plan.is_over ? &idle : &plan));
    plan.end = why_end(world, &plan);
    /* A machine that is rented and then forgotten bills for up to two such periods. */
    bool can_afford_more = plan.money_lasts_ms > 2 * policy_unvisited_ms(policy);
    bool has_future = !plan.end && !any_saw_job_end(world);
    bool may_rent = has_future && can_afford_more && !has_yet_to_hear(world);
    for (size_t i = 0; i < world->slot_count && !may_rent; i++)
        world->slots[i].rent = false;
    plan.form = plan.form && has_future;
    return plan;
}
