#include "coordinator/job/agent_arguments.h"

#include "common/files.h"
#include "common/text.h"
#include "common/web/webhook.h"
#include "storage/store.h"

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

struct settings agent_settings(struct pool *pool, const struct settings *settings,
                               const Dt__JobSpec *spec)
{
    struct settings passed = *settings;
    passed.given.notify = false; /* it is a secret */
    passed.given.train_data_gcs = false;
    SETTINGS_GIVE(&passed, data, settings_data_sources(pool, settings));
    SETTINGS_GIVE(&passed, hang_timeout_ms, spec->hang_timeout_ms);
    const Dt__CheckpointSettings *kept = spec->checkpoints;
    if (kept) {
        struct strings folders = {0};
        strings_add(pool, &folders, kept->folder);
        strings_add_all(pool, &folders, kept->more_folders, kept->n_more_folders);
        SETTINGS_GIVE(&passed, checkpoint_dirs, folders);
    }
    return passed;
}

void agent_arguments_add(struct pool *pool, const struct settings *passed, const Dt__JobSpec *spec,
                         const char *code_folder, struct strings *words)
{
    strings_add(pool, words, pool_printf(pool, "--rdzv-id=%s", spec->id));
    settings_add_agent_words(pool, passed, words);
    if (spec->is_module)
        STRINGS_ADD(pool, words, "--module", spec->script);
    else if (!text_ends_with(spec->script, ".py"))
        strings_add(pool, words, *spec->script ? "--any-script" : "--no-python");
    if (*spec->script && !spec->is_module)
        strings_add(pool, words, path_join(pool, code_folder, spec->script));
    strings_add_all(pool, words, spec->args, spec->n_args);
}
