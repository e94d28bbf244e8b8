#include "coordinator/start/submission.h"

#include <string.h>

#include "common/env.h"
#include "common/files.h"
#include "common/text.h"
#include "coordinator/code/inventory.h"
#include "coordinator/data/plan.h"
#include "coordinator/image/containers.h"
#include "coordinator/job/agent_arguments.h"
#include "coordinator/job/job_spec.h"
#include "coordinator/platforms/cloud/cloud.h"
#include "coordinator/ui/say.h"
#include "lib/job/job_state.h"
#include "storage/data_set.h"

static void name_idle_flags(struct pool *pool, const struct settings *settings,
                            const struct platform_ops *ops, const Dt__JobSpec *spec)
{
    struct strings idle = settings_unhonoured(pool, settings, PLATFORMS, ops->settings);
    if (*spec->notify) /* it could not be made a secret */
        strings_add(pool, &idle, "notify");
    say_flags_are_idle(ops->name, &idle);
}

static int refuse_the_impossible(const struct settings *settings, const struct platform_ops *ops,
                                 const Dt__JobSpec *spec, struct dt_err *err)
{
    if (settings->names.count)
        return dt_fail(err, DT_EUSAGE, "--script FILE, or -- COMMAND", "unexpected argument '%s'",
                       settings->names.items[0]);
    if (settings->resume_from)
        return dt_fail(err, DT_EUSAGE, "--checkpoint-store, or send the checkpoint as --data",
                       "%s cannot take --resume-from", ops->name);
    if (agent_check_store(spec, err) < 0)
        return -1;
    if (settings->fresh && settings->checkpoint_store)
        return dt_fail(err, DT_EUSAGE, "another folder of the bucket",
                       "--fresh does not empty a --checkpoint-store");
    if (ops->runs_images && settings->budget > 0)
        return dt_fail(err, DT_EUSAGE, "--max-hours in its place",
                       "dtrain does not know %s's prices, so it cannot keep a --budget", ops->name);
    if (ops->runs_images && spec->n_secrets)
        return dt_fail(err, DT_EUSAGE, "the platform's own store of secrets",
                       "--secret and --env-file would stand in %s's settings, for all of the "
                       "project to read",
                       ops->name);
    return 0;
}

static int check_nodes_reach_data(struct pool *pool, const struct strings *sources,
                                  const struct platform_ops *ops, struct dt_err *err)
{
    for (size_t i = 0; i < sources->count; i++) {
        const Dt__DataSet *set = data_set_parse(pool, sources->items[i], err);
        if (!set)
            return -1;
        if (!store_is_address(set->source) && (ops->runs_images || *set->source != '/'))
            return dt_fail(err, DT_EUSAGE, "`dtrain data push` it to a bucket",
                           "nodes at %s cannot reach %s on this laptop", ops->name, set->source);
    }
    return 0;
}

static void add_arguments(struct pool *pool, const struct settings *settings,
                          const struct platform_ops *ops, const Dt__JobSpec *spec,
                          struct strings *words)
{
    strings_add(pool, words, "--journal");
    /* The clouds know it better, from the machine type. */
    if (!ops->runs_images && settings->gpus > 0)
        strings_add(pool, words, "--needs-gpus");
    for (size_t i = 0; i < spec->n_secrets; i++) {
        int length = (int)env_name_length(spec->secrets[i]);
        if (strings_contain(&(struct strings){spec->masked, spec->n_masked},
                            spec->secrets[i] + length + 1))
            strings_add(pool, words, pool_printf(pool, "--mask=%.*s", length, spec->secrets[i]));
    }
    struct settings passed = agent_settings(pool, settings, spec);
    /* An image stands in for the setup, and a platform that stages data runs it once for all. */
    passed.given.setup &= !ops->runs_images && !ops->stages_data;
    passed.given.data &= !ops->stages_data;
    agent_arguments_add(pool, &passed, spec, ops->runs_images ? CONTAINER_CODE : ".", words);
}

/* A tag of the job's own, or a later build would change the code of a node that starts again. */
static int name_image(struct pool *pool, struct image_choices *image, struct submission *submission,
                      struct dt_err *err)
{
    if (submission->requirements.image)
        return 0;
    if (image_settle(pool, image, err) < 0)
        return -1;
    if (!strchr(image->name, '/') || !file_exists(image->dockerfile))
        return dt_fail(err, DT_EUSAGE,
                       "--image IMAGE, or `dtrain init` and `dtrain image build --registry REPO`",
                       "the job needs an image that holds its code, in a registry");
    submission->requirements.image = pool_printf(pool, "%s:%s", image->registry, submission->id);
    return 0;
}

static struct submission describe(struct pool *pool, const struct settings *settings,
                                  const Dt__JobSpec *spec, const struct bundle *bundle)
{
    if (settings->nodes.least != settings->nodes.most)
        say("here a job keeps its size, so it gets %lld", (long long)settings->nodes.least);
    return (struct submission){
        spec->id,
        .nodes = settings->nodes.least,
        .requirements = requirements_from_settings(pool, settings),
        .settings = *settings,
        .time_limit_ms = spec->policy->time_limit_ms,
        .env = {spec->env, spec->n_env},
        .store = settings->checkpoint_store,
        .is_dry = settings->dry_run,
        .spec = spec,
        .bundle = bundle,
        .is_fresh = settings->fresh,
    };
}

int submission_prepare(struct platform *platform, const struct settings *settings,
                       struct image_choices *image, struct bundle *bundle,
                       struct submission *submission, struct dt_err *err)
{
    const struct platform_ops *ops = platform->ops;
    struct pool *pool = platform->kept_pool;
    Dt__JobSpec *spec = job_spec_draft(pool, settings, AGENTS_ALONE, bundle, err);
    if (!spec || refuse_the_impossible(settings, ops, spec, err) < 0)
        return -1;
    if (!ops->runs_images && spec->framework != DT__FRAMEWORK__FRAMEWORK_RAY)
        agent_secrets_add(pool, spec);
    *submission = describe(pool, settings, spec, bundle);
    struct strings sources = settings_data_sources(pool, settings);
    if (ops->stages_data ? !(submission->data = data_plan_make(pool, &sources, bundle, spec, err))
                         : check_nodes_reach_data(pool, &sources, ops, err) < 0)
        return -1;
    add_arguments(pool, settings, ops, spec, &submission->arguments);
    name_idle_flags(pool, settings, ops, spec);
    if (ops->runs_images)
        return name_image(pool, image, submission, err) < 0
                   ? -1
                   : cloud_check(platform, settings->results_store, submission, err);
    if (ops->check && ops->check(platform, submission, err) < 0)
        return -1;
    inventory_show(bundle, settings->dry_run ? INVENTORY_WHOLE : INVENTORY_BRIEF);
    return settings->dry_run ? 0
                             : job_check_size(pool, settings, &(struct cluster){0}, bundle, err);
}
