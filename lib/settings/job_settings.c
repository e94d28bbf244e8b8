#include "lib/settings/job_settings.h"

#include "common/env.h"
#include "common/text.h"
#include "common/units.h"
#include "common/web/webhook.h"
#include "common/words.h"
#include "lib/job/job_state.h"
#include "lib/job/metric.h"

enum {
    MOST_FOLDERS = 16,
    LEAST_SETTLE_MS = 100
};

static const struct {
    const char *name;
    Dt__Framework framework;
} frameworks[] = {
    {"pytorch", DT__FRAMEWORK__FRAMEWORK_PYTORCH},
    {"tensorflow", DT__FRAMEWORK__FRAMEWORK_TENSORFLOW},
    {"horovod", DT__FRAMEWORK__FRAMEWORK_HOROVOD},
    {"horovod-pytorch", DT__FRAMEWORK__FRAMEWORK_HOROVOD},
    {"horovod-tensorflow", DT__FRAMEWORK__FRAMEWORK_HOROVOD},
    {"dask", DT__FRAMEWORK__FRAMEWORK_DASK},
    {"ray", DT__FRAMEWORK__FRAMEWORK_RAY},
};

int job_spec_set_framework(Dt__JobSpec *spec, const char *name, struct dt_err *err)
{
    struct nearest nearest = {.typed = name};
    for (size_t i = 0; i < COUNT_OF(frameworks); i++) {
        spec->framework = frameworks[i].framework;
        if (!name || text_equal(name, frameworks[i].name))
            return 0;
        nearest_offer(&nearest, frameworks[i].name);
    }
    return dt_fail(err, DT_EUSAGE, nearest.best, "--framework is " FRAMEWORK_NAMES ", not '%s'",
                   name);
}

static int set_webhook(struct pool *pool, Dt__JobSpec *spec, const char *given, struct dt_err *err)
{
    const char *address = given ? given : env_own(WEBHOOK_VARIABLE);
    spec->notify = text_trim(pool_string(pool, address ? address : ""));
    if (!*spec->notify)
        return 0;
    POOL_APPEND(pool, spec->masked, spec->n_masked, spec->notify);
    return webhook_check(spec->notify, err);
}

void job_spec_set_mesh(Dt__JobSpec *spec, const struct settings *settings)
{
    if (text_equal(settings->mesh, "auto"))
        spec->mesh = DT__MESH_MODE__MESH_AUTO;
    else if (text_equal(settings->mesh, "on"))
        spec->mesh = DT__MESH_MODE__MESH_ON;
    else
        spec->mesh = DT__MESH_MODE__MESH_OFF;
    spec->mesh_in_clear = text_equal(settings->mesh_encrypt, "off");
}

static bool travels_with_job(const struct setting *row)
{
    return row->inherited && !(row->traits & USES_LAPTOP);
}

static Dt__JobSettings *pack(struct pool *pool, const struct settings *settings)
{
    struct strings flags = {0}, withheld = {0};
    EACH_SETTING (row) {
        if (!row->inherited || !setting_is_given(row, settings))
            continue;
        if (travels_with_job(row))
            setting_add_words(pool, row, settings, &flags);
        else
            strings_add(pool, &withheld, row->name);
    }
    Dt__JobSettings *packed = NEW_MESSAGE(pool, job_settings);
    packed->flags = flags.items;
    packed->n_flags = flags.count;
    packed->withheld = withheld.items;
    packed->n_withheld = withheld.count;
    return packed;
}

static int check_low_traffic(const Dt__JobSpec *spec, const struct settings *settings,
                             struct dt_err *err)
{
    if (settings->sync_every && !settings->low_traffic)
        return dt_fail(err, DT_EUSAGE, NULL, "--sync-every needs --low-traffic");
    if (settings->low_traffic && spec->framework != DT__FRAMEWORK__FRAMEWORK_PYTORCH)
        return dt_fail(err, DT_EUSAGE, NULL, "--low-traffic is for PyTorch's DDP, and not for %s",
                       settings->framework);
    if (settings->low_traffic && settings->independent)
        return dt_fail(err, DT_EUSAGE, NULL,
                       "--independent jobs have no traffic for --low-traffic");
    return 0;
}

int job_spec_apply_settings(struct pool *pool, Dt__JobSpec *spec, const struct settings *settings,
                            struct dt_err *err)
{
    spec->settings = pack(pool, settings);
    spec->setup = settings->setup ? (char *)settings->setup : "";
    spec->then = settings->then ? (char *)settings->then : "";
    spec->results = settings->results.items;
    spec->n_results = settings->results.count;
    spec->metrics = settings->metrics.items;
    spec->n_metrics = settings->metrics.count;
    spec->max_restarts = (uint32_t)MIN(settings->max_restarts, INT32_MAX);
    spec->grace_ms = settings->grace_ms;
    spec->barrier_timeout_ms = settings->barrier_timeout_ms;
    spec->node_timeout_ms = settings->node_timeout_ms;
    spec->hang_timeout_ms = settings->hang_timeout_ms;
    job_spec_set_mesh(spec, settings);
    if (job_spec_set_framework(spec, settings->framework, err) < 0 ||
        check_low_traffic(spec, settings, err) < 0 ||
        set_webhook(pool, spec, settings->notify, err) < 0)
        return -1;
    return metrics_check(spec->metrics, spec->n_metrics, err);
}

static void unpack_released_checkpoints(struct pool *pool, const Dt__CheckpointSettings *kept,
                                        struct settings *settings)
{
    struct strings folders = {0}, words = {0};
    if (*kept->folder)
        strings_add(pool, &folders, kept->folder);
    strings_add_all(pool, &folders, kept->more_folders, kept->n_more_folders);
    for (size_t i = 0; i < kept->n_resume_args; i++)
        strings_add(pool, &words, text_shell_quote(pool, kept->resume_args[i]));
    SETTINGS_GIVE(settings, checkpoint_dirs, folders);
    SETTINGS_GIVE(settings, resume_args, words.count ? strings_join(pool, &words, " ") : NULL);
    SETTINGS_GIVE(settings, keep_checkpoints, kept->keep);
    SETTINGS_GIVE(settings, copy_every_ms, kept->copy_every_ms);
    SETTINGS_GIVE(settings, settle,
                  kept->settle_ms < 0 ? "off"
                                      : pool_printf(pool, "%lldms", (long long)kept->settle_ms));
}

/* A job that was stored without its flags, as version 0.1.0 does it, has only their effects. */
static Dt__JobSettings *pack_released(struct pool *pool, const Dt__JobSpec *spec)
{
    struct settings settings = settings_defaults(pool, NULL);
    const Dt__Policy *policy = spec->policy;
    for (size_t i = COUNT_OF(frameworks); i-- > 1;)
        if (frameworks[i].framework == spec->framework)
            SETTINGS_GIVE(&settings, framework, frameworks[i].name);
    SETTINGS_GIVE(&settings, setup, *spec->setup ? spec->setup : NULL);
    SETTINGS_GIVE(&settings, env, ((struct strings){spec->env, spec->n_env}));
    SETTINGS_GIVE(&settings, results, ((struct strings){spec->results, spec->n_results}));
    SETTINGS_GIVE(&settings, metrics, ((struct strings){spec->metrics, spec->n_metrics}));
    SETTINGS_GIVE(&settings, max_restarts, spec->max_restarts);
    SETTINGS_GIVE(&settings, grace_ms, spec->grace_ms);
    SETTINGS_GIVE(&settings, barrier_timeout_ms, spec->barrier_timeout_ms);
    SETTINGS_GIVE(&settings, node_timeout_ms, spec->node_timeout_ms);
    SETTINGS_GIVE(&settings, log_limit, (int64_t)spec->log_limit);
    if (spec->workers)
        SETTINGS_GIVE(&settings, nproc_per_node, spec->workers);
    if (spec->hang_timeout_ms || spec->checkpoints)
        SETTINGS_GIVE(&settings, hang_timeout_ms, spec->hang_timeout_ms);
    if (spec->mesh == DT__MESH_MODE__MESH_ON || spec->mesh == DT__MESH_MODE__MESH_OFF)
        SETTINGS_GIVE(&settings, mesh, spec->mesh == DT__MESH_MODE__MESH_ON ? "on" : "off");
    if (spec->mesh_in_clear)
        SETTINGS_GIVE(&settings, mesh_encrypt, "off");
    if (policy && policy->budget > 0)
        SETTINGS_GIVE(&settings, budget, policy->budget);
    if (policy && policy->time_limit_ms)
        SETTINGS_GIVE(&settings, max_hours, (double)policy->time_limit_ms / 36e5);
    if (policy && policy->idle_timeout_ms)
        SETTINGS_GIVE(&settings, idle_timeout_ms, policy->idle_timeout_ms);
    if (spec->checkpoints)
        unpack_released_checkpoints(pool, spec->checkpoints, &settings);
    return pack(pool, &settings);
}

int settings_of_job(struct pool *pool, const Dt__JobSpec *spec, struct settings *settings,
                    struct dt_err *err)
{
    const Dt__JobSettings *packed = spec->settings ? spec->settings : pack_released(pool, spec);
    struct strings names = {0}, flags = {0};
    EACH_SETTING (row)
        if (travels_with_job(row))
            strings_add(pool, &names, row->name);
    const struct option_spec *table = settings_as_flags(
        pool, NULL, (struct settings_taken){.names = strings_join(pool, &names, " ")});
    strings_add_all(pool, &flags, packed->flags, packed->n_flags);
    *settings = settings_defaults(pool, NULL);
    if (flags.count && options_parse(pool, (const struct option_spec *[]){table, NULL}, flags.items,
                                     settings, &(struct operands){0}, err) < 0) {
        err->code = DT_EPROTO;
        dt_err_hint(err, "upgrade dtrain, if a newer one started that job");
        return dt_wrap(err, "reading the settings of job %.64s", spec->id);
    }
    return 0;
}

static int read_settle_time(const char *text, int64_t *settle_ms, struct dt_err *err)
{
    *settle_ms = -1;
    if (text_equal(text, "off") ||
        (parse_duration(text, settle_ms) && *settle_ms >= LEAST_SETTLE_MS))
        return 0;
    return dt_fail(err, DT_EUSAGE, NULL, "--settle takes off, or a duration from 100ms, not '%s'",
                   text);
}

int job_spec_set_checkpoints(struct pool *pool, Dt__JobSpec *spec, const struct settings *settings,
                             bool keeps_anyway, struct dt_err *err)
{
    if (!settings_any_given(settings, CHECKPOINT_SETTINGS) && !keeps_anyway)
        return 0;
    Dt__CheckpointSettings *kept = spec->checkpoints = NEW_MESSAGE(pool, checkpoint_settings);
    const struct strings *folders = &settings->checkpoint_dirs;
    if (folders->count > MOST_FOLDERS || strings_contain(folders, ""))
        return dt_fail(err, DT_EUSAGE, NULL,
                       "--checkpoint-dir takes a folder, and may be given %d times", MOST_FOLDERS);
    if (folders->count)
        kept->folder = folders->items[0];
    for (size_t i = 1; i < folders->count; i++)
        POOL_APPEND(pool, kept->more_folders, kept->n_more_folders, folders->items[i]);
    kept->keep = (uint32_t)settings->keep_checkpoints;
    kept->resume = settings->resume;
    kept->copy_every_ms = settings->copy_every_ms;
    struct strings words = {0};
    if (settings->resume_args && text_split_words(pool, settings->resume_args, &words, err) < 0)
        return dt_wrap(err, "--resume-args");
    kept->resume_args = words.items;
    kept->n_resume_args = words.count;
    if (settings->checkpoint_store) {
        kept->store = NEW_MESSAGE(pool, store_access);
        kept->store->address = text_trim(pool_string(pool, settings->checkpoint_store));
    }
    return read_settle_time(settings->settle, &kept->settle_ms, err);
}

Dt__JobSpec *job_spec_keep_files(struct pool *pool, Dt__JobSpec *spec)
{
    if (!spec->checkpoints) {
        struct settings defaults = settings_defaults(pool, NULL);
        job_spec_set_checkpoints(pool, spec, &defaults, true,
                                 &(struct dt_err){0}); /* cannot fail */
        spec->checkpoints->owner = spec->id;
    }
    return spec;
}

struct strings settings_data_sources(struct pool *pool, const struct settings *settings)
{
    struct strings sources = {0};
    strings_add_all(pool, &sources, settings->data.items, settings->data.count);
    if (settings->train_data_gcs)
        strings_add(pool, &sources, pool_printf(pool, "%s:/data", settings->train_data_gcs));
    return sources;
}
