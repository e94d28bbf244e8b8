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

static void save(const struct checkpoints *checkpoints, Dt__StoredVault *record)
{
    AUTO(pool_free) struct pool pool = {0};
    struct dt_err ignored;
    record->job_id = checkpoints->spec->id;
    record->folder = checkpoints->settings->folder;
    if (!checkpoints->is_passenger && folder_make(checkpoints->vault, 0700, &ignored) == 0)
        message_save(record_path(&pool, checkpoints), record, SURVIVES_CRASH, &ignored);
}

void record_save(const struct checkpoints *checkpoints, Dt__Found left, uint64_t fingerprint)
{
    AUTO(pool_free) struct pool pool = {0};
    const Dt__StoredVault *before = load(&pool, checkpoints);
    Dt__StoredVault record = DT__STORED_VAULT__INIT;
    record.left = left;
    record.fingerprint = fingerprint;
    record.restored = before ? before->restored : NULL;
    save(checkpoints, &record);
}

void record_save_restored(const struct checkpoints *checkpoints, Dt__Manifest *restored)
{
    Dt__StoredVault record = DT__STORED_VAULT__INIT;
    record.left = DT__FOUND__FOUND_TORN; /* until workers have left it whole */
    record.restored = restored;
    save(checkpoints, &record);
}

struct inheritance record_inheritance(const struct checkpoints *checkpoints, struct pool *pool)
{
    const Dt__StoredVault *record = load(pool, checkpoints);
    struct manifests versions = vault_manifests(pool, checkpoints->vault);
    struct file_list newest = manifest_files(versions.count ? versions.items[0] : NULL);
    struct inheritance inheritance = {manifest_files(record ? record->restored : NULL), {0}};
    for (size_t i = 0; i < inheritance.restored.count && versions.count; i++) {
        Dt__File *file = inheritance.restored.files[i];
        const Dt__File *current = file_list_find(&newest, file->path);
        if (!current || !manifest_same_file(file, current))
            file_list_add(pool, &inheritance.outdated, file);
    }
    return inheritance;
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
