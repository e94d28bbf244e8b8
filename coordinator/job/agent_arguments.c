#include "coordinator/job/agent_arguments.h"

#include "common/text.h"
#include "common/web/webhook.h"
#include "storage/store.h"

static void add_flag(struct pool *pool, struct strings *words, const char *name, const char *value)
{
    if (value)
        strings_add(pool, words, pool_printf(pool, "--%s=%s", name, value));
}

static void add_number(struct pool *pool, struct strings *words, const char *name, int64_t value,
                       const char *unit)
{
    add_flag(pool, words, name, pool_printf(pool, "%lld%s", (long long)value, unit));
}

void agent_secrets_add(struct pool *pool, Dt__JobSpec *spec)
{
    if (*spec->notify)
        POOL_APPEND(pool, spec->secrets, spec->n_secrets,
                    pool_printf(pool, WEBHOOK_VARIABLE "=%s", spec->notify));
    spec->notify = "";
}

int agent_check_store(const Dt__JobSpec *spec, struct dt_err *err)
{
    const Dt__StoreAccess *access = spec->checkpoints ? spec->checkpoints->store : NULL;
    AUTO(store_close) struct store *store = access ? store_open_bucket(access->address, err) : NULL;
    if (!access || store)
        return 0;
    if (text_after(access->address, "oci://"))
        dt_err_hint(err, "--results-store %s, which keeps the saves among the results",
                    access->address);
    return dt_wrap(err, "--checkpoint-store");
}

void agent_arguments_add(struct args *args, const Dt__JobSpec *spec, const char *code_folder,
                         struct strings *words)
{
    struct pool *pool = &args->pool;
    add_flag(pool, words, "rdzv-id", spec->id);
    add_flag(pool, words, "framework", args->framework);
    add_flag(pool, words, "mesh", args->mesh);
    add_flag(pool, words, "mesh-encrypt", args->mesh_encrypt);
    add_number(pool, words, "max-restarts", spec->max_restarts, "");
    add_number(pool, words, "shutdown-timeout", spec->grace_ms, "ms");
    add_number(pool, words, "hang-timeout", spec->hang_timeout_ms, "ms");
    add_number(pool, words, "node-timeout", spec->node_timeout_ms, "ms");
    add_number(pool, words, "barrier-timeout", spec->barrier_timeout_ms, "ms");
    for (size_t i = 0; i < spec->n_metrics; i++)
        add_flag(pool, words, "metric", spec->metrics[i]);
    if (spec->checkpoints) {
        add_flag(pool, words, "checkpoint-dir", spec->checkpoints->folder);
        for (size_t i = 0; i < spec->checkpoints->n_more_folders; i++)
            add_flag(pool, words, "checkpoint-dir", spec->checkpoints->more_folders[i]);
        if (spec->checkpoints->resume)
            strings_add(pool, words, "--resume");
        add_flag(pool, words, "checkpoint-store", args->checkpoints.store);
        add_flag(pool, words, "resume-args", args->checkpoints.resume_args);
        add_flag(pool, words, "settle", args->checkpoints.settle);
        add_number(pool, words, "keep-checkpoints", spec->checkpoints->keep, "");
        add_number(pool, words, "copy-every", spec->checkpoints->copy_every_ms, "ms");
    }
    if (!text_ends_with(spec->script, ".py"))
        strings_add(pool, words, *spec->script ? "--any-script" : "--no-python");
    if (*spec->script)
        strings_add(pool, words, path_join(pool, code_folder, spec->script));
    strings_add_all(pool, words, spec->args, spec->n_args);
}
