/* What a node remembers of the job's files from one agent or job to the next.
 *
 * Files that workers left may be torn, and are judged. Those that a person has changed since are
 * taken as they are. */
#include "agent/checkpoint/internal.h"

#include "agent/checkpoint/formats.h"

#define RECORD_FILE "record"
#define OWNER_FILE "owner"

static int load(struct pool *pool, message_type *type, const char *path, void *message,
                struct dt_err *err)
{
    if ((*(void **)message = message_load(pool, type, path, err)) || err->code == DT_ENOTFOUND)
        return 0;
    if (err->code == DT_EPROTO)
        dt_err_hint(err, "delete that file, to go on from the last version");
    return -1;
}

int cache_record_load(struct pool *pool, const char *cache, Dt__StoredCheckpointCache **stored,
                      Dt__StoredOwner **owner, struct dt_err *err)
{
    if (load(pool, &dt__stored_checkpoint_cache__descriptor, path_join(pool, cache, RECORD_FILE),
             stored, err) < 0)
        return -1;
    return load(pool, &dt__stored_owner__descriptor, path_join(pool, cache, OWNER_FILE), owner,
                err);
}

/* Format 1 knew nothing of leftovers: only files that workers had finished with counted. */
static Dt__Found left_in_format_1(Dt__Found left)
{
    return left == DT__FOUND__FOUND_CLEAN || left == DT__FOUND__FOUND_IN_USE
               ? DT__FOUND__FOUND_EDITED
               : DT__FOUND__FOUND_TORN;
}

void cache_record_adopt(struct checkpoints *checkpoints, const Dt__StoredCheckpointCache *stored)
{
    AUTO(pool_free) struct pool pool = {0};
    struct record *record = &checkpoints->record;
    const Dt__Manifest *placed = stored->restored;
    HOLD(&checkpoints->lock);
    if (stored->format == 1) {
        record->left = left_in_format_1(stored->left);
        if (placed && placed->version)
            placed = manifest_in_layout(&pool, placed, &checkpoints->layout);
    } else {
        *record = (struct record){stored->since,       stored->left_at, stored->attempt,
                                  stored->position,    stored->members, stored->left,
                                  stored->fingerprint, stored->step,    record->has_succeeded};
    }
    checkpoints_set_base(checkpoints, NULL, placed);
}

int cache_record_save(struct checkpoints *checkpoints, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    if (checkpoints->shares_folder)
        return 0;
    Dt__StoredCheckpointCache stored = DT__STORED_CHECKPOINT_CACHE__INIT;
    monitor_lock(&checkpoints->lock);
    struct record record = checkpoints->record;
    stored.restored = checkpoints->placed ? message_copy(&pool, checkpoints->placed) : NULL;
    monitor_unlock(&checkpoints->lock);
    stored.job_id = checkpoints->spec->id;
    stored.folder = checkpoints->settings->folder;
    stored.left = record.left;
    stored.fingerprint = record.fingerprint;
    stored.since = record.since;
    stored.left_at = record.left_at;
    stored.attempt = record.attempt;
    stored.position = record.position;
    stored.members = record.members;
    stored.step = record.step;
    if (folder_make(checkpoints->cache, 0700, err) < 0)
        return -1;
    return message_save(path_join(&pool, checkpoints->cache, RECORD_FILE), &stored,
                        SURVIVES_POWER_LOSS, err);
}

int cache_record_begin(struct checkpoints *checkpoints, Dt__Found left, uint32_t attempt,
                       struct dt_err *err)
{
    struct record *record = &checkpoints->record;
    monitor_lock(&checkpoints->lock);
    record->left = left;
    record->fingerprint = record->step = 0;
    record->has_succeeded = false;
    if (attempt) {
        record->left_at = 0;
        record->attempt = attempt;
        record->position = (uint32_t)checkpoints->position;
        record->members = (uint32_t)checkpoints->spec->n_members;
    }
    monitor_unlock(&checkpoints->lock);
    return cache_record_save(checkpoints, err);
}

int cache_record_save_owner(const struct checkpoints *checkpoints, bool has_succeeded,
                            struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    Dt__StoredOwner owner = DT__STORED_OWNER__INIT;
    owner.owner = checkpoints->settings->owner;
    owner.job_id = checkpoints->spec->id;
    owner.has_succeeded = has_succeeded;
    return message_save(path_join(&pool, checkpoints->cache, OWNER_FILE), &owner,
                        SURVIVES_POWER_LOSS, err);
}

/* By size and time, so that it is the same in a folder that has been moved or copied. A deploy that
 * puts the code back is no edit. */
uint64_t cache_record_fingerprint(const struct scope *scope, struct file_list files)
{
    uint64_t fingerprint = 1;
    for (size_t i = 0; i < files.count; i++) {
        const Dt__File *file = files.files[i];
        if (file->kind != DT__FILE_KIND__FILE_REGULAR || format_database_length(file->path) ||
            (scope->named.count && !scope_is_named(scope, file->path)) ||
            file_list_find(&scope->code, file->path))
            continue;
        fingerprint ^= (uint64_t)file->modified_ns ^ file->size << 7;
        for (const char *at = file->path; *at; at++)
            fingerprint = (fingerprint ^ (unsigned char)*at) * 0x100000001b3;
        fingerprint |= 1;
    }
    return fingerprint;
}

Dt__Found record_compare(const struct checkpoints *checkpoints, const struct scope *scope,
                         struct file_list files, bool is_first)
{
    const struct record *record = &checkpoints->record;
    bool differs =
        record->fingerprint && record->fingerprint != cache_record_fingerprint(scope, files);
    /* With no folder named, any command may have made the difference, beside a torn save. */
    bool may_be_torn = record->left != DT__FOUND__FOUND_CLEAN && !checkpoints->layout.named.count;
    Dt__Found found = differs && !may_be_torn ? DT__FOUND__FOUND_EDITED : record->left;
    return found == DT__FOUND__FOUND_EDITED && !is_first ? DT__FOUND__FOUND_TORN : found;
}
