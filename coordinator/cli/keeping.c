#include "coordinator/cli/keeping.h"

#include "common/clock.h"
#include "common/text.h"
#include "coordinator/supervise/policy.h"
#include "coordinator/ui/say.h"

#define DEFAULT_HANG_MS MINUTES(15)
#define LEAST_TIMEOUT_MS SECONDS(3)
#define WORKSPACE "/workspace/"

const struct option_spec keeping_flags[] = {
    CHECKPOINT_FLAGS(ARG(checkpoints)),
    {"resume-from", 0, OPTION_TEXT, ARG(resume_from), "DIR",
     "start from this checkpoint on the laptop"},
    {"fresh", 0, OPTION_SWITCH, ARG(fresh), NULL, "set the nodes' old checkpoints aside"},
    {"hang-timeout", 0, OPTION_DURATION, ARG(hang_timeout_ms), "DURATION",
     "with no sign of work; 0: never"},
    {"budget", 0, OPTION_DECIMAL, ARG(budget), "DOLLARS", "for rent, disk and traffic"},
    {"max-hours", 0, OPTION_DECIMAL, ARG(max_hours), "H", "end the job after this long"},
    {"idle-timeout", 0, OPTION_DURATION, ARG(idle_timeout_ms), "DURATION",
     "until a stalled node stops itself; default: 30m"},
    {0},
};

static char *tidy_folder(struct pool *pool, const char *given)
{
    const char *rest = text_after(given, WORKSPACE) ? text_after(given, WORKSPACE) : given;
    return *rest == '/' || *rest == '~' ? "" : path_tidy(pool, rest);
}

static int apply_checkpoints(struct args *args, Dt__JobSpec *draft, struct bundle *bundle,
                             struct dt_err *err)
{
    if (job_spec_set_checkpoints(&args->pool, draft, &args->checkpoints, err) < 0)
        return -1;
    Dt__CheckpointSettings *settings = draft->checkpoints;
    if (!settings)
        return args->resume_from || args->fresh
                   ? dt_fail(err, DT_EUSAGE, NULL,
                             "the flags about checkpoints need --checkpoint-dir")
                   : 0;
    settings->folder = tidy_folder(&args->pool, args->checkpoints.folder);
    if (!file_path_is_safe(settings->folder) || path_below(settings->folder, bundle->script))
        return dt_fail(err, DT_EUSAGE, "--checkpoint-dir ckpt",
                       "--checkpoint-dir must be a folder of its own in the workspace, not '%s'",
                       args->checkpoints.folder);
    if (settings->store && args->independent)
        return dt_fail(err, DT_EUSAGE, NULL,
                       "independent jobs cannot share one --checkpoint-store");
    settings->fresh = args->fresh || args->resume_from;
    bundle_leave_out_below(bundle, settings->folder);
    return 0;
}

int keeping_apply(struct args *args, bool is_unattended, Dt__JobSpec *draft, struct bundle *bundle,
                  struct dt_err *err)
{
    if (apply_checkpoints(args, draft, bundle, err) < 0)
        return -1;
    if (args->budget == 0 || args->max_hours == 0 || args->max_hours > 1e6)
        return dt_fail(err, DT_EUSAGE, NULL,
                       "--budget and --max-hours must be above 0, and the hours at most a million");
    if ((args->hang_timeout_ms > 0 && args->hang_timeout_ms < LEAST_TIMEOUT_MS) ||
        (args->idle_timeout_ms >= 0 && args->idle_timeout_ms < LEAST_TIMEOUT_MS))
        return dt_fail(err, DT_EUSAGE, NULL, "--hang-timeout and --idle-timeout are at least 3s");
    draft->hang_timeout_ms = args->hang_timeout_ms >= 0            ? args->hang_timeout_ms
                             : is_unattended || draft->checkpoints ? DEFAULT_HANG_MS
                                                                   : 0;
    if (!is_unattended && args->budget < 0 && args->max_hours < 0 && args->idle_timeout_ms < 0)
        return 0;
    Dt__Policy *policy = draft->policy = NEW_MESSAGE(&args->pool, policy);
    policy->run_id = text_random_hex(&args->pool, 4);
    policy->budget = MAX(args->budget, 0);
    policy->time_limit_ms = args->max_hours > 0 ? MAX((int64_t)(args->max_hours * 36e5), 1) : 0;
    policy->idle_timeout_ms = args->idle_timeout_ms < 0 ? DEFAULT_IDLE_MS : args->idle_timeout_ms;
    policy->check = args->check ? (char *)args->check : "quick";
    return 0;
}

void keeping_warn(struct provider *provider, const Dt__JobSpec *draft, bool is_spot)
{
    if (is_spot && !draft->checkpoints)
        say_warning(
            "without --checkpoint-dir, a node that is taken away takes its checkpoints with it");
    double credit, budget = draft->policy ? draft->policy->budget : 0;
    if (budget > 0 && provider->ops->credit &&
        provider->ops->credit(provider, &credit, &(struct dt_err){0}) == 0 && credit < budget)
        say_warning("the account's credit of $%.2f will not cover the budget of $%.2f; at zero "
                    "every machine is stopped",
                    credit, budget);
}
