#include "coordinator/code/account_guard.h"

#include <string.h>

#include "common/env.h"
#include "coordinator/ui/say.h"

#define LARGEST_SEARCHED (256 * KIB)
#define WHY "which must not reach a rented machine"

static bool holds_a_key(const struct strings *keys, const char *data, size_t size)
{
    for (size_t i = 0; i < keys->count; i++) {
        size_t length = strlen(keys->items[i]);
        for (size_t at = 0; at + length <= size; at++)
            if (data[at] == keys->items[i][0] && memcmp(data + at, keys->items[i], length) == 0)
                return true;
    }
    return false;
}

static void drop_holders(const struct strings *keys, char **texts, size_t *count, bool are_named)
{
    size_t kept = 0;
    for (size_t i = 0; i < *count; i++) {
        if (!holds_a_key(keys, texts[i], strlen(texts[i])))
            texts[kept++] = texts[i];
        else if (are_named)
            say_warning("%.*s is not sent: it holds your account's key, " WHY,
                        (int)env_name_length(texts[i]), texts[i]);
    }
    *count = kept;
}

/* A cloud's key may be meant for the job, as for its buckets. A marketplace's only spends money. */
static struct strings gather_keys(struct pool *pool, const struct cluster *cluster)
{
    struct strings keys = {0};
    for (const struct provider_ops *const *ops = all_providers; *ops; ops++) {
        bool is_guarded = (*ops)->marketplace.key_variable && cluster_bills(cluster);
        EACH_PROVIDER (provider, cluster)
            is_guarded |= provider->ops == *ops;
        struct strings more =
            is_guarded && (*ops)->account_keys ? (*ops)->account_keys(pool) : (struct strings){0};
        strings_add_all(pool, &keys, more.items, more.count);
    }
    return keys;
}

int keep_account_keys_home(const struct cluster *cluster, Dt__JobSpec *spec,
                           const struct bundle *bundle, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct strings keys = gather_keys(&pool, cluster);
    if (keys.count == 0)
        return 0;
    drop_holders(&keys, spec->secrets, &spec->n_secrets, true);
    drop_holders(&keys, spec->masked, &spec->n_masked, false);
    AUTO(buf_free) struct buf contents = {0};
    message_pack(spec, &contents);
    if (holds_a_key(&keys, contents.data, contents.len))
        return dt_fail(err, DT_EUSAGE, NULL, "the command line holds your account's key, " WHY);
    for (size_t i = 0; i < bundle->files.count; i++) {
        const Dt__File *file = bundle->files.files[i];
        contents.len = 0;
        if (file->size && file->size <= LARGEST_SEARCHED &&
            file_read(path_join(&pool, bundle->folder, file->path), MIB, &contents, err) == 0 &&
            holds_a_key(&keys, contents.data, contents.len))
            return dt_fail(err, DT_EINVAL, "list it in .dtrainignore",
                           "%s holds your account's key, " WHY, file->path);
    }
    return 0;
}
