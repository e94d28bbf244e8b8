/* Making one version out of a snapshot from each member.
 *
 * The snapshots must all have held at once, and for long enough. The lead then proposes them, each
 * member sends its changes, which shows that it still has them, and their union is committed. */
#include "agent/checkpoint/seats.h"

#include "common/clock.h"
#include "proto/checkpoint_names.h"

static int64_t moment(const struct vault_seat *seat, int64_t age_ms)
{
    return seat->heard_at - MIN(MAX(age_ms, 0), NEVER / 4);
}

/* The newest that began by then. */
static const Dt__Snapshot *snapshot_at(const struct registrar *registrar,
                                       const struct vault_seat *seat, int64_t time)
{
    const Dt__CheckpointReport *report = seat->report;
    for (size_t i = report && report->attempt == registrar->attempt ? report->n_snapshots : 0;
         i-- > 0;)
        if (moment(seat, report->snapshots[i]->since_ms) <= time)
            return report->snapshots[i];
    return NULL;
}

static bool was_whole_at(const struct registrar *registrar, int64_t time)
{
    int64_t until = NEVER, quiet_ms = NEVER;
    bool is_new = false, was_asked = registrar->request != registrar->request_judged;
    for (size_t i = 0; i < registrar->count; i++) {
        const struct vault_seat *seat = &registrar->seats[i];
        const Dt__Snapshot *snapshot = snapshot_at(registrar, seat, time);
        if (!snapshot || snapshot->id < seat->judged)
            return false;
        is_new = is_new || snapshot->id > seat->judged;
        was_asked = was_asked && (snapshot->final || snapshot->request == registrar->request);
        if (snapshot->final)
            continue;
        until = MIN(until, moment(seat, snapshot->until_ms));
        quiet_ms = MIN(quiet_ms, snapshot->quiet_ms);
    }
    return was_asked || (is_new && (until == NEVER || until - time >= quiet_ms));
}

/* Tries the start of each snapshot, latest first. */
static void propose(struct registrar *registrar)
{
    int64_t time = NEVER;
    for (int tries = 0; tries < 32; tries++) {
        int64_t latest = -NEVER;
        for (size_t i = 0; i < registrar->count; i++) {
            const Dt__Snapshot *snapshot = snapshot_at(registrar, &registrar->seats[i], time);
            if (!snapshot)
                return;
            latest = MAX(latest, moment(&registrar->seats[i], snapshot->since_ms));
        }
        if ((registrar->is_proposing = was_whole_at(registrar, latest))) {
            registrar->proposed_time = latest;
            break;
        }
        time = latest - 1;
    }
    bool was_asked = true;
    for (size_t i = 0; i < registrar->count && registrar->is_proposing; i++) {
        struct vault_seat *seat = &registrar->seats[i];
        const Dt__Snapshot *snapshot = snapshot_at(registrar, seat, registrar->proposed_time);
        seat->proposed = snapshot->id;
        seat->changes = NULL;
        was_asked = was_asked && (snapshot->final || snapshot->request == registrar->request);
    }
    for (size_t i = 0; i < registrar->count && registrar->is_proposing && was_asked; i++)
        registrar->seats[i].wishes_proposed = registrar->seats[i].wishes;
    registrar->request_proposed = was_asked ? registrar->request : registrar->request_judged;
}

static const Dt__Snapshot *find_proposed(const struct vault_seat *seat)
{
    for (size_t i = 0; i < seat->report->n_snapshots; i++)
        if (seat->report->snapshots[i]->id == seat->proposed)
            return seat->report->snapshots[i];
    return NULL;
}

/* Where two members wrote one name, the first one's file is taken. */
static void add_written(const struct registrar *registrar, bool inherited, struct file_list *all,
                        struct pool *pool)
{
    for (size_t i = 0; i < registrar->count; i++) {
        const Dt__Changes *changes = registrar->seats[i].changes;
        struct file_list earlier = *all;
        for (size_t k = 0; k < changes->n_written; k++) {
            if (changes->written[k]->inherited != inherited ||
                file_list_find(&earlier, changes->written[k]->path))
                continue;
            Dt__File *file = message_copy(pool, changes->written[k]);
            file->inherited = false;
            file_list_add(pool, all, file);
        }
        file_list_sort(all);
    }
}

static struct file_list unite(const struct registrar *registrar, struct pool *pool)
{
    struct file_list all = {0}, deleted = {0};
    add_written(registrar, false, &all, pool);
    add_written(registrar, true, &all, pool);
    for (size_t i = 0; i < registrar->count; i++) {
        const Dt__Changes *changes = registrar->seats[i].changes;
        for (size_t k = 0; k < changes->n_deleted; k++) {
            file_list_add(pool, &deleted, NEW_MESSAGE(pool, file));
            deleted.files[deleted.count - 1]->path = changes->deleted[k];
        }
    }
    file_list_sort(&deleted);
    struct file_list base = manifest_files(registrar->base), written = all;
    for (size_t i = 0; i < base.count; i++)
        if (!file_list_find(&deleted, base.files[i]->path) &&
            !file_list_find(&written, base.files[i]->path))
            file_list_add(pool, &all, base.files[i]);
    file_list_sort(&all);
    return all;
}

static bool is_worth_a_version(const struct registrar *registrar, const struct file_list *files)
{
    bool edited = false, torn = false;
    for (size_t i = 0; i < registrar->count; i++) {
        Dt__Found found = find_proposed(&registrar->seats[i])->found;
        edited = edited || found == DT__FOUND__FOUND_EDITED;
        torn = torn || found == DT__FOUND__FOUND_TORN;
    }
    if (registrar->attempt == 0)
        return !registrar->settings->awaited &&
               (edited || (!torn && files->count && !registrar->in_bucket.sequence));
    const Dt__Manifest *last = registrar->sequence ? registrar->newest : registrar->base;
    struct file_list before = manifest_files(last);
    bool same = before.count == files->count;
    for (size_t i = 0; same && i < files->count; i++)
        same = manifest_same_file(before.files[i], files->files[i]);
    /* A script may clear the folder well before it saves again. */
    return !same && files->count && names_look_finished(files);
}

static bool is_progress(const struct registrar *registrar, const struct file_list *files)
{
    struct file_list before =
        manifest_files(registrar->sequence ? registrar->newest : registrar->base);
    for (size_t i = 0; i < files->count && registrar->attempt; i++) {
        const Dt__File *file = files->files[i], *known = file_list_find(&before, file->path);
        if (!name_is_settings(file->path) && (!known || !manifest_same_file(known, file)))
            return true;
    }
    return false;
}

static void outrank(Dt__Version *version, const Dt__Version *other)
{
    if (other && version_compare(version, other) <= 0)
        version->epoch = other->epoch + 1;
}

/* With no coordinator, attempts are counted from 1 again whenever every agent has been restarted.
 */
static void outrank_all(struct registrar *registrar, Dt__Version *version)
{
    outrank(version, &registrar->in_bucket);
    for (size_t i = 0; i < registrar->count; i++)
        for (size_t k = 0; k < registrar->seats[i].report->n_holdings; k++)
            outrank(version, registrar->seats[i].report->holdings[k]->version);
    registrar->epoch = version->epoch;
}

static void conclude(struct registrar *registrar, struct registrar_news *news, int64_t now)
{
    AUTO(pool_free) struct pool pool = {0};
    struct file_list files = unite(registrar, &pool);
    Dt__Version version = DT__VERSION__INIT;
    version.epoch = registrar->epoch;
    version.attempt = registrar->attempt;
    version.sequence = registrar->sequence + 1;
    if (registrar->numbers_itself)
        outrank_all(registrar, &version);
    if (registrar->attempt)
        version.trained_ms = (registrar->base ? registrar->base->version->trained_ms : 0) +
                             MAX(registrar->proposed_time - registrar->began_at, 0);
    Dt__Manifest manifest = DT__MANIFEST__INIT;
    manifest.version = &version;
    manifest.files = files.files;
    manifest.n_files = files.count;
    if (manifest_check(&manifest, &registrar->problem) < 0) {
        news->problem = registrar->problem.msg;
    } else if (is_worth_a_version(registrar, &files)) {
        news->is_progress = is_progress(registrar, &files);
        pool_free(&registrar->newest_pool);
        news->committed = registrar->newest = message_copy(&registrar->newest_pool, &manifest);
        registrar->sequence++;
        registrar->committed_at = now;
    }
    for (struct vault_seat *seat = registrar->seats; seat < registrar->seats + registrar->count;
         seat++) {
        seat->judged = seat->proposed;
        seat->wishes_met = seat->wishes_proposed;
    }
    registrar->request_judged = registrar->request_proposed;
    registrar->is_proposing = false;
}

void commit_step(struct registrar *registrar, struct registrar_news *news, int64_t now)
{
    bool all_delivered = registrar->is_proposing;
    for (size_t i = 0; i < registrar->count && registrar->is_proposing; i++) {
        const struct vault_seat *seat = &registrar->seats[i];
        registrar->is_proposing =
            seat->report->attempt == registrar->attempt && find_proposed(seat);
        all_delivered = all_delivered && registrar->is_proposing && seat->changes;
    }
    if (all_delivered)
        conclude(registrar, news, now);
    if (!registrar->is_proposing && registrar->knows_bucket)
        propose(registrar);
}

bool commit_is_hungry(const struct registrar *registrar, int64_t now)
{
    return !registrar->is_proposing && (!registrar->sequence || now - registrar->committed_at >=
                                                                    registrar->settings->settle_ms);
}
