#include "coordinator/job/limits.h"

#include "common/clock.h"
#include "common/text.h"
#include "coordinator/ui/say.h"

#define DEFAULT_HANG_MS MINUTES(15)

void limits_apply_settings(struct pool *pool, const struct settings *settings,
                           enum attendance attendance, Dt__JobSpec *draft)
{
    bool is_unattended = attendance != ATTENDED;
    /* A restart would cost a job with no checkpoints all its work, so there a person decides. */
    if (!settings->given.hang_timeout_ms && (is_unattended || draft->checkpoints))
        draft->hang_timeout_ms = DEFAULT_HANG_MS;
    if (!is_unattended && !settings_any_given(settings, LIMIT_SETTINGS))
        return;
    Dt__Policy *policy = draft->policy = NEW_MESSAGE(pool, policy);
    policy->run_id = text_random_hex(pool, 4);
    policy->budget = settings->budget;
    if (settings->given.max_hours)
        policy->time_limit_ms = MAX((int64_t)(settings->max_hours * (double)MINUTES(60)), 1);
    policy->idle_timeout_ms = settings->idle_timeout_ms;
    policy->check = settings->check ? (char *)settings->check : "quick";
}

void limits_warn_of_credit(struct provider *provider, const Dt__JobSpec *draft)
{
    double credit, budget = draft->policy ? draft->policy->budget : 0;
    if (budget > 0 && provider && provider->ops->credit &&
        provider->ops->credit(provider, &credit, &(struct dt_err){0}) == 0 && credit < budget)
        say_warning("the account's credit of $%.2f will not cover the budget of $%.2f; at zero "
                    "every machine is stopped",
                    credit, budget);
}
