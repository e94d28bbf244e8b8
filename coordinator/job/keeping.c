#include "coordinator/job/keeping.h"

#include <math.h>
#include <sodium.h>
#include <string.h>

#include "common/clock.h"
#include "common/text.h"
#include "coordinator/data/bucket.h"
#include "coordinator/machine/policy.h"
#include "coordinator/ui/say.h"

#define DEFAULT_HANG_MS MINUTES(15)
#define LEAST_TIMEOUT_MS SECONDS(3)
#define LAST_VERSION_MS MINUTES(10) /* for the job before to commit it */
#define WORKSPACE "/workspace"
#define OF_PROJECT " of project "
#define COMMAND "command "

const struct option_spec keeping_flags[] = {
    CHECKPOINT_FLAGS(ARG(checkpoints)),
    {"resume-from", 0, OPTION_TEXT, ARG(resume_from), "DIR",
     "start from this checkpoint on the laptop"},
    {"fresh", 0, OPTION_SWITCH, ARG(fresh), NULL, "set the nodes' old saves aside"},
    {"hang-timeout", 0, OPTION_DURATION, ARG(hang_timeout_ms), "DURATION",
     "with no sign of work; 0: never"},
    {"budget", 0, OPTION_DECIMAL, ARG(budget), "DOLLARS", "for rent, disk and traffic"},
    {"max-hours", 0, OPTION_DECIMAL, ARG(max_hours), "H", "end the job after this long"},
    {"idle-timeout", 0, OPTION_DURATION, ARG(idle_timeout_ms), "DURATION",
     "until a stalled node stops itself; default: 30m"},
    {0},
};

/* From the workspace, which is "." itself. */
static int tidy_folder(struct pool *pool, char **folder, const char *script, struct dt_err *err)
{
    const char *given = *folder, *rest = text_after(given, WORKSPACE);
    if (!rest || (*rest && *rest != '/'))
        rest = given;
    bool is_elsewhere = rest == given && (*given == '/' || *given == '~');
    *folder = path_tidy(pool, rest);
    if (!is_elsewhere && !**folder)
        *folder = ".";
    else if (is_elsewhere || !file_path_is_safe(*folder) || path_below(*folder, script))
        return dt_fail(
            err, DT_EUSAGE, "--checkpoint-dir ckpt, or none, as all that the job writes is kept",
            "--checkpoint-dir must be . or a folder of its own in the workspace, not '%s'", given);
    return 0;
}

static char *short_hash(struct pool *pool, const char *text)
{
    uint8_t hash[crypto_generichash_BYTES_MIN];
    crypto_generichash(hash, sizeof hash, (const uint8_t *)text, strlen(text), NULL, 0);
    return text_hex(pool, hash, 4);
}

char *keeping_owner(struct pool *pool, const Dt__JobSpec *draft, const struct bundle *bundle)
{
    const char *script =
        *draft->script ? draft->script : command_script(draft->args, draft->n_args);
    const char *command = strings_join(pool, &(struct strings){draft->args, draft->n_args}, " ");
    return pool_printf(pool, "%s" OF_PROJECT "%s-%s",
                       *script ? script
                               : pool_printf(pool, COMMAND "%s", short_hash(pool, command)),
                       path_base(bundle->folder), short_hash(pool, bundle->folder));
}

bool keeping_is_same_script(const char *one, const char *other)
{
    const char *end = strstr(one, OF_PROJECT);
    return (text_after(one, COMMAND) && text_after(other, COMMAND)) ||
           (end && strncmp(one, other, (size_t)(end - one) + strlen(OF_PROJECT)) == 0);
}

static int read_checkpoint_flags(struct args *args, bool keeps_anyway, Dt__JobSpec *draft,
                                 const struct bundle *bundle, struct dt_err *err)
{
    struct pool *pool = &args->pool;
    if (job_spec_set_checkpoints(pool, draft, &args->checkpoints,
                                 keeps_anyway || args->fresh || args->resume_from, err) < 0)
        return -1;
    Dt__CheckpointSettings *settings = draft->checkpoints;
    if (!settings)
        return 0;
    for (size_t i = 0; *settings->folder && i <= settings->n_more_folders; i++)
        if (tidy_folder(pool, i ? &settings->more_folders[i - 1] : &settings->folder,
                        bundle->script, err) < 0)
            return -1;
    if (args->resume_from && (!*settings->folder || text_equal(settings->folder, ".")))
        return dt_fail(err, DT_EUSAGE, "--checkpoint-dir ckpt",
                       "--resume-from needs a folder to put the checkpoint in");
    if (settings->resume && (args->fresh || args->resume_from))
        return dt_fail(err, DT_EUSAGE, NULL,
                       "give only one of --resume, --resume-from and --fresh");
    if (settings->store && args->independent)
        return dt_fail(err, DT_EUSAGE, NULL,
                       "independent jobs cannot share one --checkpoint-store");
    settings->fresh = args->fresh || args->resume_from;
    settings->owner = keeping_owner(pool, draft, bundle);
    return 0;
}

void keeping_leave_out_saves(struct pool *pool, const Dt__JobSpec *draft, struct bundle *bundle)
{
    const Dt__CheckpointSettings *settings = draft->checkpoints;
    for (size_t i = 0; settings && *settings->folder && i <= settings->n_more_folders; i++)
        bundle_leave_out_untracked(
            pool, bundle, i ? settings->more_folders[i - 1] : settings->folder, "--checkpoint-dir");
}

static int ask_whose_saves(struct node *node, void *context, struct dt_err *err)
{
    const Dt__CheckpointSettings *settings = context;
    Dt__StatusRequest request = DT__STATUS_REQUEST__INIT;
    request.saves = true;
    const Dt__NodeStatus *status = node_call(node, "Status", &request, LAST_VERSION_MS, err);
    if (!status)
        return -1;
    const Dt__StoredOwner *saves = status->saves;
    if (saves && saves->has_succeeded && text_equal(saves->owner, settings->owner))
        return dt_fail(err, DT_EEXISTS,
                       "--resume to go on from its last save, or --fresh to set that aside",
                       "job %.64s ran this script here, and succeeded", saves->job_id);
    return 0;
}

int keeping_check_owner(const Dt__JobSpec *draft, struct nodes nodes, struct dt_err *err)
{
    Dt__CheckpointSettings *settings = draft->checkpoints;
    if (!settings || settings->resume || settings->fresh)
        return 0;
    for (size_t i = 0; i < nodes.count; i++)
        if (nodes.items[i]->status && nodes.items[i]->status->job)
            return ask_whose_saves(nodes.items[i], settings, err);
    return 0;
}

int keeping_apply(struct args *args, enum attendance attendance, Dt__JobSpec *draft,
                  struct bundle *bundle, struct dt_err *err)
{
    bool is_unattended = attendance != ATTENDED;
    if (read_checkpoint_flags(args, attendance == SUPERVISED, draft, bundle, err) < 0)
        return -1;
    Dt__CheckpointSettings *settings = draft->checkpoints;
    if (attendance == AGENTS_ALONE && settings && !*settings->folder)
        settings->folder = ".";
    if (attendance == AGENTS_ALONE && settings && args->fresh && text_equal(settings->folder, "."))
        return dt_fail(err, DT_EUSAGE, "--checkpoint-dir ckpt",
                       "here --fresh needs a folder to set aside");
    keeping_leave_out_saves(&args->pool, draft, bundle);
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

int keeping_for_spot(struct pool *pool, struct cluster *cluster, struct nodes nodes,
                     Dt__JobSpec *draft, struct dt_err *err)
{
    struct provider *provider = &cluster->provider;
    bool has_spot = false;
    for (size_t i = 0; i < nodes.count; i++)
        has_spot |= !isnan(nodes.items[i]->machine.terms.bid);
    if (!has_spot || !provider->ops->bucket ||
        !provider->ops->bucket(provider, NULL, cluster->name, &(struct dt_err){0}))
        return 0;
    job_spec_keep_files(pool, draft);
    return bucket_of_provider(provider, NULL, cluster->name, pool, draft, err);
}

void keeping_warn_of_credit(struct provider *provider, const Dt__JobSpec *draft)
{
    double credit, budget = draft->policy ? draft->policy->budget : 0;
    if (budget > 0 && provider->ops->credit &&
        provider->ops->credit(provider, &credit, &(struct dt_err){0}) == 0 && credit < budget)
        say_warning("the account's credit of $%.2f will not cover the budget of $%.2f; at zero "
                    "every machine is stopped",
                    credit, budget);
}
