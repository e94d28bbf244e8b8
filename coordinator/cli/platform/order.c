/* From launch's flags to what a platform is given. */
#include "coordinator/cli/platform/platform.h"

#include <string.h>

#include "common/env.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/code/inventory.h"
#include "coordinator/data/plan.h"
#include "coordinator/image/containers.h"
#include "coordinator/job/agent_arguments.h"
#include "coordinator/job/job_spec.h"
#include "coordinator/job/keeping.h"
#include "coordinator/platforms/cloud/cloud.h"
#include "coordinator/ui/say.h"
#include "lib/job/job_state.h"
#include "storage/data_set.h"

/* One job file can serve every provider, so a flag that means nothing here is no error. */
static void name_idle_flags(struct args *args, const struct platform_ops *ops,
                            const Dt__JobSpec *spec)
{
    const struct requirements *requirements = &args->requirements;
    const struct placement *place = &args->placement;
    const struct {
        const char *name;
        bool is_given;
    } all[] = {
        {"gpu", requirements->gpu_name},
        {"gpus", requirements->gpus},
        {"vram", requirements->vram_gb > 0},
        {"spot", requirements->spot},
        {"bid", requirements->bid > 0},
        {"max-price", requirements->max_price >= 0},
        {"min-reliability", requirements->min_reliability > 0},
        {"disk", requirements->disk_gb > 0},
        {"image", requirements->image && !ops->runs_images},
        {"region", requirements->region && !ops->runs_images},
        {"setup", args->setup && ops->runs_images},
        {"budget", args->budget > 0},
        {"notify", *spec->notify},
        {"spare", args->spares},
        {"on-demand-after", args->on_demand_after_ms >= 0},
        {"partition", place->partition},
        {"account", place->account},
        {"time", place->time},
        {"sbatch", place->sbatch.count},
        {"machine-type", place->machine_type},
        {"subnet", place->subnet},
        {"service-account", place->service_account},
        {"flex-start", place->flex_start},
        {"reservation", place->reservation},
        {"results-store", place->results_store},
        {"log-group", place->log_group},
        {"log", place->log},
        {"cpus", place->cpus > 0},
        {"memory", place->memory_gb > 0},
    };
    struct strings idle = {0};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        if (all[i].is_given && !strstr(ops->flags, pool_printf(&args->pool, " %s ", all[i].name)))
            strings_add(&args->pool, &idle, all[i].name);
    if (idle.count)
        say("of no effect at %s: --%s", ops->name, strings_join(&args->pool, &idle, ", --"));
}

static int refuse_the_impossible(const struct args *args, const struct platform_ops *ops,
                                 const Dt__JobSpec *spec, struct dt_err *err)
{
    if (args->operands.words.count)
        return dt_fail(err, DT_EUSAGE, "--script FILE, or -- COMMAND", "unexpected argument '%s'",
                       args->operands.words.items[0]);
    if (args->resume_from)
        return dt_fail(err, DT_EUSAGE, "--checkpoint-store, or send the checkpoint as --data",
                       "%s cannot take --resume-from", ops->name);
    if (agent_check_store(spec, err) < 0)
        return -1;
    if (args->fresh && args->checkpoints.store)
        return dt_fail(err, DT_EUSAGE, "another folder of the bucket",
                       "--fresh does not empty a --checkpoint-store");
    if (ops->runs_images && args->budget > 0)
        return dt_fail(err, DT_EUSAGE, "--max-hours in its place",
                       "dtrain does not know %s's prices, so it cannot keep a --budget", ops->name);
    if (ops->runs_images && spec->n_secrets)
        return dt_fail(err, DT_EUSAGE, "the platform's own store of secrets",
                       "--secret and --env-file would stand in %s's settings, for all of the "
                       "project to read",
                       ops->name);
    return 0;
}

static int count_nodes(struct args *args, struct submission *submission, struct dt_err *err)
{
    const char *given = args->nodes ? args->nodes : "1";
    if (!parse_count(pool_copy(&args->pool, given, strcspn(given, ":")), &submission->nodes) ||
        submission->nodes < 1 || submission->nodes > JOB_NODE_LIMIT)
        return dt_fail(err, DT_EUSAGE, NULL, "-n is from 1 to %d, not '%s'", JOB_NODE_LIMIT, given);
    if (strchr(given, ':'))
        say("here a job keeps its size, so it gets %lld", (long long)submission->nodes);
    return 0;
}

static int leave_data_to_nodes(struct args *args, const struct platform_ops *ops,
                               struct strings *words, struct dt_err *err)
{
    for (size_t i = 0; i < args->data.count; i++) {
        const Dt__DataSet *set = data_set_parse(&args->pool, args->data.items[i], err);
        if (!set)
            return -1;
        if (!store_is_address(set->source) && (ops->runs_images || *set->source != '/'))
            return dt_fail(err, DT_EUSAGE, "`dtrain data push` it to a bucket",
                           "nodes at %s cannot reach %s on this laptop", ops->name, set->source);
        strings_add(&args->pool, words, pool_printf(&args->pool, "--data=%s", args->data.items[i]));
    }
    return 0;
}

static void add_arguments(struct args *args, const struct platform_ops *ops,
                          const Dt__JobSpec *spec, struct strings *words)
{
    struct pool *pool = &args->pool;
    strings_add(pool, words, "--journal");
    /* The clouds know it better, from the machine type. */
    if (!ops->runs_images && args->requirements.gpus > 0)
        strings_add(pool, words, "--needs-gpus");
    if (spec->workers)
        strings_add(pool, words, pool_printf(pool, "--nproc-per-node=%u", spec->workers));
    if (*spec->setup && !ops->runs_images && !ops->stages_data)
        strings_add(pool, words, pool_printf(pool, "--setup=%s", spec->setup));
    for (size_t i = 0; i < spec->n_results; i++)
        strings_add(pool, words, pool_printf(pool, "--result=%s", spec->results[i]));
    for (size_t i = 0; i < spec->n_secrets; i++) {
        int length = (int)env_name_length(spec->secrets[i]);
        if (strings_contain(&(struct strings){spec->masked, spec->n_masked},
                            spec->secrets[i] + length + 1))
            strings_add(pool, words, pool_printf(pool, "--mask=%.*s", length, spec->secrets[i]));
    }
    agent_arguments_add(args, spec, ops->runs_images ? CONTAINER_CODE : ".", words);
}

/* A tag of the job's own, or a later build would change the code of a node that starts again. */
static int name_image(struct args *args, struct submission *submission, struct dt_err *err)
{
    struct image_choices *image = &args->image;
    if (submission->requirements.image)
        return 0;
    if (image_settle(&args->pool, image, err) < 0)
        return -1;
    if (!strchr(image->name, '/') || !file_exists(image->dockerfile))
        return dt_fail(err, DT_EUSAGE,
                       "--image IMAGE, or `dtrain init` and `dtrain image build --registry REPO`",
                       "the job needs an image that holds its code, in a registry");
    submission->requirements.image =
        pool_printf(&args->pool, "%s:%s", image->registry, submission->id);
    return 0;
}

int platform_order(struct args *args, struct platform *provider, struct bundle *bundle,
                   struct submission *submission, struct dt_err *err)
{
    const struct platform_ops *ops = provider->ops;
    Dt__JobSpec *spec = job_spec_draft(args, bundle, err);
    if (!spec || keeping_apply(args, AGENTS_ALONE, spec, bundle, err) < 0 ||
        refuse_the_impossible(args, ops, spec, err) < 0)
        return -1;
    if (!ops->runs_images && spec->framework != DT__FRAMEWORK__FRAMEWORK_RAY)
        agent_secrets_add(&args->pool, spec);
    *submission = (struct submission){
        spec->id,
        .requirements = args->requirements,
        .placement = args->placement,
        .time_limit_ms = spec->policy->time_limit_ms,
        .env = {spec->env, spec->n_env},
        .store = args->checkpoints.store,
        .is_dry = args->dry_run,
        .spec = spec,
        .bundle = bundle,
        .is_fresh = args->fresh,
    };
    if (count_nodes(args, submission, err) < 0)
        return -1;
    if (ops->stages_data
            ? !(submission->data = data_plan_make(&args->pool, &args->data, bundle, spec, err))
            : leave_data_to_nodes(args, ops, &submission->arguments, err) < 0)
        return -1;
    add_arguments(args, ops, spec, &submission->arguments);
    name_idle_flags(args, ops, spec);
    if (ops->runs_images)
        return name_image(args, submission, err) < 0
                   ? -1
                   : cloud_check(provider, args->placement.results_store, submission, err);
    inventory_show(bundle, args->dry_run ? INVENTORY_WHOLE : INVENTORY_BRIEF);
    return args->dry_run ? 0 : job_check_size(args, &(struct cluster){0}, bundle, err);
}
