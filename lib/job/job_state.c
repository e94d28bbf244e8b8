#include "lib/job/job_state.h"

#include "common/env.h"
#include "common/text.h"
#include "common/web/webhook.h"
#include "lib/job/metric.h"

const char *job_state_name(Dt__JobState state)
{
    static const char *const names[] = {"unknown",  "preparing", "waiting", "running", "restarting",
                                        "stopping", "succeeded", "failed",  "stopped"};
    return names[(size_t)state < COUNT_OF(names) ? state : 0];
}

bool job_state_is_final(Dt__JobState state)
{
    return state == DT__JOB_STATE__JOB_SUCCEEDED || state == DT__JOB_STATE__JOB_FAILED ||
           state == DT__JOB_STATE__JOB_STOPPED;
}

int job_spec_set_watching(struct pool *pool, Dt__JobSpec *spec, const struct strings *metrics,
                          const char *notify, struct dt_err *err)
{
    notify = notify ? notify : env_own(WEBHOOK_VARIABLE);
    spec->notify = text_trim(pool_string(pool, notify ? notify : ""));
    spec->metrics = metrics->items;
    spec->n_metrics = metrics->count;
    if (*spec->notify && webhook_check(spec->notify, err) < 0)
        return -1;
    if (*spec->notify)
        POOL_APPEND(pool, spec->masked, spec->n_masked, spec->notify);
    return metrics_check(metrics->items, metrics->count, err);
}

int epoch_compare(const Dt__Epoch *left, const Dt__Epoch *right)
{
    if (!left || !right)
        return !!left - !!right;
    if (left->counter != right->counter)
        return left->counter < right->counter ? -1 : 1;
    return (left->nonce > right->nonce) - (left->nonce < right->nonce);
}

int job_spec_set_mesh(Dt__JobSpec *spec, const char *mode, const char *encrypt, struct dt_err *err)
{
    if (!mode || text_equal(mode, "auto"))
        spec->mesh = DT__MESH_MODE__MESH_AUTO;
    else if (text_equal(mode, "on") || text_equal(mode, "off"))
        spec->mesh = text_equal(mode, "on") ? DT__MESH_MODE__MESH_ON : DT__MESH_MODE__MESH_OFF;
    else
        return dt_fail(err, DT_EUSAGE, NULL, "--mesh takes auto, on or off, not '%s'", mode);
    spec->mesh_in_clear = encrypt && text_equal(encrypt, "off");
    if (encrypt && !spec->mesh_in_clear && !text_equal(encrypt, "on"))
        return dt_fail(err, DT_EUSAGE, NULL, "--mesh-encrypt takes on or off, not '%s'", encrypt);
    return 0;
}

int job_spec_set_framework(Dt__JobSpec *spec, const char *name, struct dt_err *err)
{
    static const struct {
        const char *name;
        Dt__Framework framework;
    } known[] = {
        {"pytorch", DT__FRAMEWORK__FRAMEWORK_PYTORCH},
        {"tensorflow", DT__FRAMEWORK__FRAMEWORK_TENSORFLOW},
        {"horovod", DT__FRAMEWORK__FRAMEWORK_HOROVOD},
        {"horovod-pytorch", DT__FRAMEWORK__FRAMEWORK_HOROVOD},
        {"horovod-tensorflow", DT__FRAMEWORK__FRAMEWORK_HOROVOD},
        {"dask", DT__FRAMEWORK__FRAMEWORK_DASK},
        {"ray", DT__FRAMEWORK__FRAMEWORK_RAY},
    };
    struct nearest nearest = {.typed = name};
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        spec->framework = known[i].framework;
        if (!name || text_equal(name, known[i].name))
            return 0;
        nearest_offer(&nearest, known[i].name);
    }
    return dt_fail(err, DT_EUSAGE, nearest.best, "--framework is " FRAMEWORK_NAMES ", not '%s'",
                   name);
}

bool job_spec_is_barrier_only(const Dt__JobSpec *spec)
{
    return spec->standalone && spec->mesh == DT__MESH_MODE__MESH_UNASKED;
}

const char *job_run_id(const Dt__JobSpec *spec)
{
    return spec->policy ? spec->policy->run_id : spec->id;
}
