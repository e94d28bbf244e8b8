#include "lib/billing/budget_share.h"

#include "common/clock.h"

#define LONGEST_LINGER_MS MINUTES(2)
#define COPIES_SHARE 0.1
#define UNFUNDED_MS MINUTES(2) /* its supervisor died before giving it a share */
#define STOPPING_MS SECONDS(4) /* to notice, and for the provider to act */

int64_t budget_share_linger_ms(const Dt__Policy *policy)
{
    return MIN(policy->idle_timeout_ms, LONGEST_LINGER_MS);
}

bool budget_share_is_spent(const Dt__BudgetShare *share, double spent)
{
    return spent >= share->limit - share->reserve;
}

static bool has_limit(const Dt__BudgetShare *share)
{
    return share && share->limit > 0;
}

static const char *why_release(const Dt__Policy *policy, const Dt__BudgetShare *share,
                               const struct circumstances *now)
{
    if (!policy->idle_timeout_ms)
        return NULL;
    if (has_limit(share) && !now->is_being_fetched) {
        double last_moments = (share->rent_price + share->disk_price) * STOPPING_MS / MINUTES(60);
        if (now->spent + last_moments >= share->limit)
            return "its share of the budget is spent";
    }
    int64_t linger_ms = MAX(budget_share_linger_ms(policy), now->failed ? policy->keep_ms : 0);
    if (now->over)
        return now->quiet_ms >= linger_ms ? "the job is over" : NULL;
    bool is_unfunded = policy->budget > 0 && !share;
    int64_t patience_ms = MIN(policy->idle_timeout_ms, is_unfunded ? UNFUNDED_MS : NEVER);
    return now->quiet_ms >= patience_ms ? "the job has stalled" : NULL;
}

enum remedy budget_share_judge(const Dt__Policy *policy, const Dt__BudgetShare *share,
                               const struct circumstances *now, const char **why)
{
    if (!policy)
        return CARRY_ON;
    bool out_of_money = has_limit(share) && budget_share_is_spent(share, now->spent);
    bool out_of_time = policy->time_limit_ms && now->elapsed_ms >= policy->time_limit_ms;
    /* The disk is given up only if it holds nothing, and the machine was rented for this run. */
    bool may_be_destroyed = now->holds_nothing && share && share->disposable;
    if ((*why = why_release(policy, share, now)))
        return may_be_destroyed ? DESTROY_MACHINE : STOP_MACHINE;
    *why = out_of_money ? "the budget is spent" : "the time limit is reached";
    return !now->over && (out_of_money || out_of_time) ? STOP_JOB : CARRY_ON;
}

bool budget_share_copies_are_too_dear(const Dt__BudgetShare *share, const Dt__Bill *bill)
{
    return share->rent_price > 0 &&
           bill->checkpoint_traffic > COPIES_SHARE * MAX(bill->rent, share->rent_price);
}
