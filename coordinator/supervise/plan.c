#include "coordinator/supervise/plan.h"

#include "common/clock.h"
#include "coordinator/supervise/policy.h"
#include "proto/job_state.h"

#define CALM_LISTING_MS SECONDS(30)
#define URGENT_LISTING_MS SECONDS(1)
#define BOOT_LISTING_MS 1500
#define FRESH_LISTING_MS SECONDS(5)
#define WIN_BACK_MS SECONDS(30)
#define RESTARTING_MS MINUTES(10) /* once the provider says that it is starting again */
#define RELEASE_AGAIN_MS SECONDS(15)
#define HAND_OVER_MS SECONDS(60) /* beyond the grace, for the last checkpoint to be kept */
#define STRAGGLER_MS MINUTES(2)  /* how long enough nodes wait for more that are on their way */

static bool is_member(const struct post *post)
{
    return post->position != NOT_A_MEMBER;
}

static bool is_sound(const struct post *post)
{
    return !post->lost_at && !post->unfit && !post->released_at;
}

static bool is_over(const struct world *world, const struct post *post)
{
    if (!post_is_answering(world, post) || !job_state_is_final(post->state_of_job))
        return false;
    /* Setup that fails where others have passed it is that machine's fault. */
    if (post->standing == STANDS_BY)
        return post->state_of_job == DT__JOB_STATE__JOB_STOPPED || !world->member_count;
    return post->standing == HAS_JOINED && is_member(post);
}

/* The lease is the lead's to give. With no lead, the first node that has the job stands in. */
static bool holds_lease(const struct world *world)
{
    const struct post *giver = NULL;
    for (size_t i = 0; i < world->post_count; i++) {
        const struct post *post = world->posts[i];
        if (post_is_answering(world, post) && post->standing != HAS_NO_JOB &&
            (!giver || post->position == 0))
            giver = post;
    }
    return !giver || giver->has_lease;
}

/* Of two in a slot a member stays, then the later generation, then the lower id. */
static bool is_superseded(const struct world *world, size_t index)
{
    const struct post *post = world->posts[index];
    for (size_t i = 0; i < world->post_count; i++) {
        const struct post *other = world->posts[i];
        if (i == index || other->slot != post->slot || !is_sound(other))
            continue;
        if (is_member(other) != (is_member(post) && is_sound(post))) {
            if (is_member(other))
                return true;
        } else if (other->generation != post->generation ? other->generation > post->generation
                                                         : i < index) {
            return true;
        }
    }
    return false;
}

static bool is_awaited_back(const struct world *world, const struct post *post)
{
    int64_t patience_ms = post->state == MACHINE_STOPPED ? WIN_BACK_MS : RESTARTING_MS;
    return post->asked_back_at && !post->released_at &&
           world->now - post->asked_back_at < patience_ms && post_is_precious(world, post);
}

/* One that still answers can hand its checkpoint to the others first. */
static bool is_handing_over(const struct world *world, const struct post *post)
{
    if (!post_is_answering(world, post) || post->released_at || is_sound(post))
        return false;
    int64_t since = post->lost_at ? post->lost_at : post->unfit_since;
    since = MAX(since, post->copied_at); /* a copy that makes progress is waited for */
    bool is_saving = is_member(post) && !post->lost_at && !world->lead_is_at_rest;
    return world->spec->checkpoints && !post->keeps_nothing &&
           (is_saving || post_is_precious(world, post)) &&
           world->now - since < world->spec->grace_ms + HAND_OVER_MS;
}

static enum errand choose_release(const struct world *world, struct post *post, bool superseded)
{
    bool precious = post_is_precious(world, post);
    if (is_awaited_back(world, post) || is_handing_over(world, post))
        return NO_ERRAND;
    if (precious && is_member(post) && post->state == MACHINE_STOPPED && post->can_win_back &&
        !post->asked_back_at && !post->released_at && !superseded) {
        post->asked_back_at = world->now;
        return WIN_BACK;
    }
    /* An outbid machine is stopped too, or it would start again by itself. */
    bool parks = precious || post->borrowed;
    bool is_settled = parks && post_is_settled(post);
    if (is_settled || (post->released_at && parks == post->is_parked &&
                       world->now - post->released_at < RELEASE_AGAIN_MS))
        return NO_ERRAND;
    post->released_at = world->now;
    post->asked_back_at = 0;
    post->is_parked = parks;
    return parks ? PARK : DISCARD;
}

static void choose_errands(struct world *world)
{
    for (size_t i = 0; i < world->post_count; i++) {
        struct post *post = world->posts[i];
        bool superseded = is_superseded(world, i);
        if (superseded && is_sound(post))
            post->unfit = "another machine has its place";
        if (post->unfit && !post->unfit_since)
            post->unfit_since = world->now;
        if (post->unfit && !post->lost_at)
            post->why = post->unfit;
        if (!is_sound(post) && world->renews)
            post->errand = choose_release(world, post, superseded);
        else if (is_sound(post) && post_is_answering(world, post) && post->standing == HAS_NO_JOB &&
                 !post->is_busy)
            post->errand = WARM_UP;
    }
}

/* Returns how many slots have no machine that can be counted on. */
static size_t find_vacancies(struct world *world, struct plan *plan)
{
    const Dt__Policy *policy = world->spec->policy;
    size_t vacancies = 0;
    for (struct berth *berth = world->berths; berth < world->berths + world->berth_count; berth++) {
        bool is_filled = false;
        int64_t freed_at = 0;
        for (size_t i = 0; i < world->post_count; i++) {
            const struct post *post = world->posts[i];
            if (post->slot != berth->slot)
                continue;
            berth->generation = MAX(berth->generation, post->generation);
            /* One that is leaving may save for minutes, while its replacement boots. */
            is_filled |= !post->released_at && !(post->is_leaving && post->unfit);
            freed_at = MAX(freed_at, post->errand ? post->released_at : 0);
        }
        berth->vacant_since = is_filled             ? 0
                              : berth->vacant_since ? berth->vacant_since
                                                    : world->now;
        berth->rent = false;
        if (is_filled || !world->renews)
            continue;
        vacancies++;
        bool is_due = world->now >= berth->retry_at, is_awaited = world->now < berth->awaited_until;
        bool is_seen_empty = !freed_at &&
                             world->listed_at >= MAX(berth->vacant_since, berth->awaited_until) &&
                             world->now - world->listed_at < FRESH_LISTING_MS;
        plan->list |= is_due && !is_seen_empty &&
                      (!is_awaited || world->now - world->tried_listing_at >= URGENT_LISTING_MS) &&
                      (world->listed_at == world->tried_listing_at ||
                       world->now - world->tried_listing_at >= URGENT_LISTING_MS);
        if (is_seen_empty && berth->awaited_until) {
            berth->phantom_cost += budget_for_a_stray(world);
            berth->awaited_until = 0;
        }
        berth->rent = plan->leads && is_due && is_seen_empty;
        berth->on_demand = policy->on_demand_after_ms &&
                           world->now - berth->vacant_since >= policy->on_demand_after_ms;
    }
    return vacancies;
}

struct roll {
    size_t seated, kept; /* of whom members already */
    bool more_are_coming, must_wait, is_out_of_step;
};

/* Members keep their order, so the lead stays the lead. */
static struct roll call_roll(struct world *world)
{
    struct roll roll = {0};
    for (size_t position = 0; position <= world->member_count; position++) {
        for (size_t i = 0; i < world->post_count; i++) {
            struct post *post = world->posts[i];
            bool is_newcomer = position == world->member_count;
            if (post->position != (is_newcomer ? NOT_A_MEMBER : (int)position))
                continue;
            bool is_ready =
                post_is_answering(world, post) && post->prepared && post->standing != HAS_NO_JOB;
            roll.must_wait |=
                !is_newcomer && (is_awaited_back(world, post) || is_handing_over(world, post));
            roll.more_are_coming |= is_newcomer && is_sound(post) && !is_ready;
            if (!is_sound(post) || (is_newcomer && !is_ready) ||
                roll.seated == world->spec->policy->most_nodes)
                continue;
            post->next_position = (int)roll.seated++;
            roll.kept += !is_newcomer;
            roll.is_out_of_step |= !is_newcomer && is_ready && (!post->is_current || post->moved);
        }
    }
    return roll;
}

static bool all_seated_are_ready(const struct world *world)
{
    for (size_t i = 0; i < world->post_count; i++) {
        const struct post *post = world->posts[i];
        if (post->next_position != NOT_A_MEMBER &&
            (!post_is_answering(world, post) || post->standing == HAS_NO_JOB))
            return false;
    }
    return true;
}

static int64_t lasted(const struct world *world, int64_t *since, bool holds)
{
    *since = !holds ? 0 : *since ? *since : world->now;
    return holds ? world->now - *since : -1;
}

static void choose_members(struct world *world, struct plan *plan)
{
    const Dt__Policy *policy = world->spec->policy;
    struct roll roll = call_roll(world);
    bool is_whole = world->member_count && roll.kept == world->member_count;
    bool has_enough = roll.seated >= policy->least_nodes && !roll.must_wait;
    bool would_grow = roll.seated > roll.kept && (is_whole || !world->member_count);
    /* Each change costs a restart, so nodes that come at about the same time join together. */
    int64_t waited_ms = lasted(world, &world->enough_since, has_enough && would_grow);
    bool awaits_more = would_grow && roll.seated < policy->most_nodes && roll.more_are_coming &&
                       waited_ms < STRAGGLER_MS;
    bool grows = would_grow && has_enough && !awaits_more;
    if (world->member_count && !is_whole)
        plan->hold = "a node is being replaced";
    else if (is_whole && grows)
        plan->hold = "more nodes are joining";
    int64_t held_ms = lasted(world, &world->holding_since, plan->hold);
    bool has_saved =
        !is_whole || world->lead_is_at_rest || held_ms >= world->spec->grace_ms + HAND_OVER_MS;
    bool is_broken =
        world->member_count && (!is_whole || roll.is_out_of_step || world->lead_awaits_in_vain);
    plan->form = !world->is_forming && has_enough && all_seated_are_ready(world) &&
                 (is_broken || (grows && has_saved));
    plan->is_short = roll.seated < policy->least_nodes;
    int64_t short_ms = lasted(world, &world->short_since, plan->is_short && !roll.more_are_coming);
    if (short_ms >= policy->boot_timeout_ms + policy->on_demand_after_ms)
        plan->end = "too few machines could be had";
}

static bool wants_listing(const struct world *world)
{
    int64_t since_ms = world->now - world->tried_listing_at, pause_ms = CALM_LISTING_MS;
    for (size_t i = 0; i < world->post_count; i++) {
        const struct post *post = world->posts[i];
        int64_t unsure_ms =
            world->now - MAX(MAX(post->heard_at, post->watched_since), post->released_at);
        if (!post_is_settled(post) && (!post_is_answering(world, post) || post->released_at))
            pause_ms = MIN(
                pause_ms, MIN(MAX(unsure_ms / 8, URGENT_LISTING_MS),
                              post->state == MACHINE_BOOTING ? BOOT_LISTING_MS : FRESH_LISTING_MS));
    }
    return !world->tried_listing_at || since_ms >= pause_ms;
}

/* Nobody outbids a machine on demand, so it stopped itself, and only it knows why. */
static bool may_have_ended_unseen(const struct world *world)
{
    bool any = false;
    for (size_t i = 0; i < world->post_count; i++) {
        const struct post *post = world->posts[i];
        if (is_member(post) && (post->heard_at || !post->is_on_demand ||
                                post->state != MACHINE_STOPPED || !post->released_at))
            return false;
        any = any || is_member(post);
    }
    return any;
}

static bool any_saw_job_end(const struct world *world)
{
    for (size_t i = 0; i < world->post_count; i++)
        if (is_member(world->posts[i]) && world->posts[i]->saw_job_end)
            return true;
    return false;
}

static bool all_members_are_given_up(const struct world *world)
{
    for (size_t i = 0; i < world->post_count; i++)
        if (is_member(world->posts[i]) && !world->posts[i]->released_at)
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
    world->followed_at = has_lease ? world->followed_at : world->now;
    /* The other supervisor may have rented since this one last looked. */
    bool is_behind = has_lease && world->tried_listing_at < world->followed_at;
    struct plan plan = {.leads = has_lease && !is_behind && world->listed_at,
                        .list = is_behind || wants_listing(world)};
    for (size_t i = 0; i < world->post_count; i++) {
        world->posts[i]->errand = NO_ERRAND;
        world->posts[i]->next_position = NOT_A_MEMBER;
        world->has_ended |= is_over(world, world->posts[i]);
    }
    plan.is_over = world->has_ended;
    losses_judge(world);
    struct plan idle = {.leads = false};
    if (plan.leads && !plan.is_over) {
        choose_errands(world);
        choose_members(world, &plan);
    }
    plan.money_lasts_ms = budget_share(world, find_vacancies(world, plan.is_over ? &idle : &plan));
    plan.end = why_end(world, &plan);
    bool can_afford_more = plan.money_lasts_ms > 2 * policy_unvisited_ms(policy);
    bool has_future = !plan.end && !any_saw_job_end(world);
    for (size_t i = 0; i < world->berth_count && (!has_future || !can_afford_more); i++)
        world->berths[i].rent = false;
    plan.form = plan.form && has_future;
    return plan;
}
