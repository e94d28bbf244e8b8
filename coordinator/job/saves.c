#include "coordinator/job/saves.h"

#include <math.h>
#include <sodium.h>
#include <string.h>

#include "common/clock.h"
#include "common/text.h"
#include "coordinator/data/bucket.h"
#include "lib/job/job_state.h"

#define LAST_VERSION_MS MINUTES(10) /* for the job before to commit it */
#define WORKSPACE "/workspace"
#define OF_PROJECT " of project "
#define COMMAND "command "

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

char *saves_owner(struct pool *pool, const Dt__JobSpec *draft, const struct bundle *bundle)
{
    const char *script =
        *draft->script ? draft->script : command_script(draft->args, draft->n_args);
    const char *command = strings_join(pool, &(struct strings){draft->args, draft->n_args}, " ");
    const char *folder = bundle->folder;
    if (bundle->is_whole_project) { /* saves are a script's, however much is sent with it */
        folder = path_parent(pool, path_join(pool, folder, script));
        script = path_base(script);
    }
    return pool_printf(pool, "%s" OF_PROJECT "%s-%s",
                       *script ? script
                               : pool_printf(pool, COMMAND "%s", short_hash(pool, command)),
                       path_base(folder), short_hash(pool, folder));
}

bool saves_is_same_script(const char *one, const char *other)
{
    const char *end = strstr(one, OF_PROJECT);
    return (text_after(one, COMMAND) && text_after(other, COMMAND)) ||
           (end && strncmp(one, other, (size_t)(end - one) + strlen(OF_PROJECT)) == 0);
}

static int check_start(const struct settings *settings, enum attendance attendance,
                       const Dt__CheckpointSettings *kept, struct dt_err *err)
{
    bool has_own_folder = *kept->folder && !text_equal(kept->folder, ".");
    if (settings->resume_from && !has_own_folder)
        return dt_fail(err, DT_EUSAGE, "--checkpoint-dir ckpt",
                       "--resume-from needs a folder to put the checkpoint in");
    if (settings->resume && kept->fresh)
        return dt_fail(err, DT_EUSAGE, NULL,
                       "give only one of --resume, --resume-from and --fresh");
    if (kept->store && settings->independent)
        return dt_fail(err, DT_EUSAGE, NULL,
                       "independent jobs cannot share one --checkpoint-store");
    if (attendance == AGENTS_ALONE && settings->fresh && !has_own_folder)
        return dt_fail(err, DT_EUSAGE, "--checkpoint-dir ckpt",
                       "here --fresh needs a folder to set aside");
    return 0;
}

int saves_apply_settings(struct pool *pool, const struct settings *settings,
                         enum attendance attendance, Dt__JobSpec *draft, struct bundle *bundle,
                         struct dt_err *err)
{
    if (job_spec_set_checkpoints(pool, draft, settings, attendance == SUPERVISED, err) < 0)
        return -1;
    Dt__CheckpointSettings *kept = draft->checkpoints;
    if (!kept)
        return 0;
    if (attendance == AGENTS_ALONE && !*kept->folder)
        kept->folder = ".";
    for (size_t i = 0; *kept->folder && i <= kept->n_more_folders; i++) {
        char **folder = i ? &kept->more_folders[i - 1] : &kept->folder;
        if (tidy_folder(pool, folder, bundle->script, err) < 0)
            return -1;
        /* The laptop's saves would land on the nodes' newer ones. */
        bundle_leave_out_untracked(pool, bundle, *folder, "--checkpoint-dir");
    }
    kept->fresh = settings->fresh || settings->resume_from;
    kept->owner = saves_owner(pool, draft, bundle);
    return check_start(settings, attendance, kept, err);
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

int saves_check_owner(const Dt__JobSpec *draft, struct nodes nodes, struct dt_err *err)
{
    Dt__CheckpointSettings *settings = draft->checkpoints;
    if (!settings || settings->resume || settings->fresh)
        return 0;
    for (size_t i = 0; i < nodes.count; i++)
        if (nodes.items[i]->status && nodes.items[i]->status->job)
            return ask_whose_saves(nodes.items[i], settings, err);
    return 0;
}

int saves_keep_for_spot(struct pool *pool, struct cluster *cluster, struct nodes nodes,
                        Dt__JobSpec *draft, struct dt_err *err)
{
    struct provider *provider = cluster_sole_provider(cluster);
    bool has_spot = false;
    for (size_t i = 0; i < nodes.count; i++)
        has_spot |= !isnan(nodes.items[i]->machine.terms.bid);
    if (!has_spot || !provider || !provider->ops->bucket ||
        !provider->ops->bucket(provider, NULL, cluster->name, &(struct dt_err){0}))
        return 0;
    job_spec_keep_files(pool, draft);
    return bucket_of_provider(provider, NULL, cluster->name, pool, draft, err);
}
