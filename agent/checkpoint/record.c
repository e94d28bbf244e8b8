/* What a node remembers of the checkpoint folder from one job to the next.
 *
 * A folder that failed workers left may be torn, and the next job goes back to the last version.
 * One that a person has changed since is taken as it is. */
#include "agent/checkpoint/internal.h"

#include <stdio.h>
#include <unistd.h>

#include "common/text.h"

static char *record_path(struct pool *pool, const struct checkpoints *checkpoints)
{
    return path_join(pool, checkpoints->vault, "record");
}

static Dt__StoredVault *load(struct pool *pool, const struct checkpoints *checkpoints)
{
    Dt__StoredVault *record = message_load(pool, &dt__stored_vault__descriptor,
                                           record_path(pool, checkpoints), &(struct dt_err){0});
    return record && text_equal(record->folder, checkpoints->settings->folder) ? record : NULL;
}

void record_save(const struct checkpoints *checkpoints, Dt__Found left, uint64_t fingerprint)
{
    AUTO(pool_free) struct pool pool = {0};
    struct dt_err ignored;
    Dt__StoredVault record = DT__STORED_VAULT__INIT;
    record.job_id = checkpoints->spec->id;
    record.folder = checkpoints->settings->folder;
    record.left = left;
    record.fingerprint = fingerprint;
    if (folder_make(checkpoints->vault, 0700, &ignored) == 0)
        message_save(record_path(&pool, checkpoints), &record, SURVIVES_CRASH, &ignored);
}

static void set_aside(const struct checkpoints *checkpoints, struct pool *pool)
{
    const char *suffix = pool_printf(pool, ".old-%s", text_random_hex(pool, 2));
    if (rmdir(checkpoints->folder) < 0 &&
        rename(checkpoints->folder, pool_printf(pool, "%s%s", checkpoints->folder, suffix)) == 0)
        spool_note(checkpoints->spool, "the earlier checkpoints are now in %s%s",
                   checkpoints->settings->folder, suffix);
}

void record_take_over(struct checkpoints *checkpoints)
{
    AUTO(pool_free) struct pool pool = {0};
    const Dt__StoredVault *record = load(&pool, checkpoints);
    if (record && text_equal(record->job_id, checkpoints->spec->id))
        return;
    if (checkpoints->settings->fresh)
        set_aside(checkpoints, &pool);
    if (record && !checkpoints->settings->fresh) {
        record_save(checkpoints, record->left, record->fingerprint);
        return;
    }
    path_remove(checkpoints->vault, &(struct dt_err){0});
    record_save(checkpoints, DT__FOUND__FOUND_IN_USE, 0);
}

Dt__Found record_compare(const struct checkpoints *checkpoints, uint64_t fingerprint, bool is_empty)
{
    AUTO(pool_free) struct pool pool = {0};
    const Dt__StoredVault *record = load(&pool, checkpoints);
    if (!record || !record->left)
        return is_empty ? DT__FOUND__FOUND_CLEAN : DT__FOUND__FOUND_EDITED;
    return !record->fingerprint || record->fingerprint == fingerprint ? record->left
                                                                      : DT__FOUND__FOUND_EDITED;
}
