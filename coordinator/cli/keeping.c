#include "coordinator/cli/keeping.h"

#include "common/clock.h"
#include "common/text.h"
#include "common/units.h"
#include "common/words.h"
#include "coordinator/supervise/policy.h"
#include "coordinator/ui/say.h"

#define DEFAULT_SETTLE_MS SECONDS(5)
#define DEFAULT_HANG_MS MINUTES(15)
#define LEAST_TIMEOUT_MS SECONDS(3)
#define WORKSPACE "/workspace/"

enum {
    DEFAULT_KEPT = 2,
    MOST_KEPT = 100
};

const struct option_spec keeping_flags[] = {
    {"checkpoint-dir", 0, OPTION_TEXT, ARG(checkpoint_dir), "DIR",
     "where the script saves; kept safe, and restored"},
    {"resume-args", 0, OPTION_TEXT, ARG(resume_args), "ARGS",
     "added after a restore, with {checkpoint} filled in"},
    {"resume-from", 0, OPTION_TEXT, ARG(resume_from), "DIR",
     "start from this checkpoint on the laptop"},
    {"fresh", 0, OPTION_SWITCH, ARG(fresh), NULL, "set the nodes' old checkpoints aside"},
    {"settle", 0, OPTION_TEXT, ARG(settle), "DURATION|off",
     "of quiet, before a save counts; default: 5s"},
    {"keep-checkpoints", 0, OPTION_COUNT, ARG(keep_checkpoints), "N",
     "versions on each node; default: 2"},
    {"copy-every", 0, OPTION_DURATION, ARG(copy_every_ms), "DURATION",
     "at most; default: every version"},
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
    struct strings parts = {0};
    char *rest =
        pool_string(pool, text_after(given, WORKSPACE) ? text_after(given, WORKSPACE) : given);
    if (*rest == '/' || *rest == '~')
        return "";
    for (char *part; (part = text_split(&rest, '/'));)
        if (*part && !text_equal(part, "."))
            strings_add(pool, &parts, part);
    return strings_join(pool, &parts, "/");
}

static void leave_out_of_code(struct bundle *bundle, const char *folder)
{
    size_t kept = 0;
    for (size_t i = 0; i < bundle->files.count; i++) {
        const char *path = bundle->files.files[i]->path;
        if (!text_equal(path, folder) && !path_below(folder, path))
            bundle->files.files[kept++] = bundle->files.files[i];
    }
    bundle->files.count = kept;
}

static int apply_checkpoints(struct args *args, Dt__JobSpec *draft, struct bundle *bundle,
                             struct dt_err *err)
{
    if (!args->checkpoint_dir) {
        bool needs_it = args->resume_args || args->resume_from || args->fresh || args->settle ||
                        args->keep_checkpoints >= 0 || args->copy_every_ms;
        return needs_it ? dt_fail(err, DT_EUSAGE, NULL,
                                  "the flags about checkpoints need --checkpoint-dir")
                        : 0;
    }
    Dt__CheckpointSettings *settings = draft->checkpoints =
        NEW_MESSAGE(&args->pool, checkpoint_settings);
    settings->folder = tidy_folder(&args->pool, args->checkpoint_dir);
    if (!file_path_is_safe(settings->folder) || path_below(settings->folder, bundle->script))
        return dt_fail(err, DT_EUSAGE, "--checkpoint-dir ckpt",
                       "--checkpoint-dir must be a folder of its own in the workspace, not '%s'",
                       args->checkpoint_dir);
    settings->settle_ms = DEFAULT_SETTLE_MS;
    if (args->settle && text_equal(args->settle, "off"))
        settings->settle_ms = -1;
    else if (args->settle &&
             (!parse_duration(args->settle, &settings->settle_ms) || settings->settle_ms < 100))
        return dt_fail(err, DT_EUSAGE, NULL,
                       "--settle takes off, or a duration from 100ms, not '%s'", args->settle);
    if (args->keep_checkpoints == 0 || args->keep_checkpoints > MOST_KEPT)
        return dt_fail(err, DT_EUSAGE, NULL, "--keep-checkpoints is from 1 to %d", MOST_KEPT);
    settings->keep = args->keep_checkpoints < 0 ? DEFAULT_KEPT : (uint32_t)args->keep_checkpoints;
    settings->copy_every_ms = args->copy_every_ms;
    settings->fresh = args->fresh || args->resume_from;
    struct strings words = {0};
    if (args->resume_args && text_split_words(&args->pool, args->resume_args, &words, err) < 0)
        return dt_wrap(err, "--resume-args");
    settings->resume_args = words.items;
    settings->n_resume_args = words.count;
    leave_out_of_code(bundle, settings->folder);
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
