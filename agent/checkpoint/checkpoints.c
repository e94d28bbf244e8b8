/* The checkpoints' life, and what the job and its callers ask of them. */
#include "agent/checkpoint/internal.h"

#include <stdlib.h>
#include <string.h>

#include "common/env.h"
#include "common/io.h"
#include "common/text.h"
#include "proto/checkpoint_names.h"
#include "proto/job_state.h"

#define COMMIT_TIMEOUT_MS MINUTES(30)
#define LOOK_FOR_TAKERS_MS 100
#define REDIAL_MS SECONDS(1) /* for a link to the lead that has only broken */

struct checkpoints *checkpoints_new(struct site *site, const Dt__JobSpec *spec, size_t position,
                                    struct mesh *mesh, struct spool *spool,
                                    struct checkpoint_hooks hooks)
{
    struct checkpoints *checkpoints = xcalloc(1, sizeof *checkpoints);
    *checkpoints = (struct checkpoints){site,
                                        spec,
                                        spec->checkpoints,
                                        position,
                                        mesh,
                                        spool,
                                        hooks,
                                        .holdings_stale = true,
                                        .changed_at = clock_ms()};
    const Dt__StoreAccess *access = spec->checkpoints->store;
    bool confers = !job_spec_is_barrier_only(spec);
    checkpoints->folder =
        path_join(&checkpoints->pool, spec->standalone ? "" : site->workspace.path,
                  spec->checkpoints->folder);
    checkpoints->vault = path_join(&checkpoints->pool, site->state_folder, VAULT_FOLDER);
    checkpoints->member_count = confers ? spec->n_members : position == 0;
    checkpoints->folder_lock = checkpoints->writers_lock = -1;
    checkpoints->order = NEW_MESSAGE(&checkpoints->order_pool, checkpoint_order);
    checkpoints->known = checkpoints->fetching = checkpoints->lent = checkpoints->stored =
        checkpoints->moving = (Dt__Version)DT__VERSION__INIT;
    monitor_init(&checkpoints->lock);
    if (access && !access->n_read_urls)
        checkpoints->store = store_open_bucket(access->address, &(struct dt_err){0});
    if (position == 0)
        checkpoints->registrar =
            registrar_new(checkpoints->member_count, spec->epoch->counter, spec->checkpoints);
    if (position == 0 && access && checkpoints->member_count < spec->n_members)
        registrar_put_bucket_first(checkpoints->registrar);
    if (spec->standalone && checkpoints->member_count)
        alone_settle_in(checkpoints);
    if (checkpoints->member_count && !checkpoints->is_passenger)
        record_take_over(checkpoints);
    return checkpoints;
}

void checkpoints_close(struct checkpoints *checkpoints)
{
    HOLD(&checkpoints->lock);
    checkpoints->closed = true;
    checkpoints_wake(checkpoints);
}

void checkpoints_free(struct checkpoints *checkpoints)
{
    for (size_t i = 0; i < checkpoints->snapshot_count; i++)
        pool_free(&checkpoints->snapshots[i].pool);
    registrar_free(checkpoints->registrar);
    store_close(&checkpoints->store);
    io_close(&checkpoints->folder_lock);
    io_close(&checkpoints->writers_lock);
    pool_free(&checkpoints->base_pool);
    pool_free(&checkpoints->order_pool);
    pool_free(&checkpoints->holdings_pool);
    pool_free(&checkpoints->pool);
    monitor_destroy(&checkpoints->lock);
    free(checkpoints);
}

void checkpoints_wake(struct checkpoints *checkpoints)
{
    checkpoints->changes++;
    checkpoints->changed_at = clock_ms();
    monitor_notify(&checkpoints->lock);
}

bool checkpoints_pause(struct checkpoints *checkpoints, uint64_t *seen, int64_t pause_ms)
{
    HOLD(&checkpoints->lock);
    int64_t deadline = clock_after(pause_ms);
    while (checkpoints->changes == *seen && monitor_wait(&checkpoints->lock, deadline)) {
    }
    *seen = checkpoints->changes;
    return !checkpoints->closed;
}

void checkpoints_vault_changed(struct checkpoints *checkpoints)
{
    HOLD(&checkpoints->lock);
    checkpoints->holdings_stale = checkpoints->wants_pruning = true;
    checkpoints_wake(checkpoints);
}

static void count_copied(void *context, uint64_t bytes)
{
    struct checkpoints *checkpoints = context;
    guard_count_checkpoint_bytes(checkpoints->site->guard, bytes);
    HOLD(&checkpoints->lock);
    checkpoints->active_at = clock_ms();
}

struct transfer_meter checkpoints_meter(struct checkpoints *checkpoints)
{
    return (struct transfer_meter){count_copied, checkpoints};
}

void checkpoints_follow(struct checkpoints *checkpoints, struct workers_state workers)
{
    HOLD(&checkpoints->lock);
    const struct workers_state *known = &checkpoints->workers;
    if (known->awaited != workers.awaited || known->busy != workers.busy ||
        known->any_failed != workers.any_failed) {
        alone_tell_of_workers(checkpoints, workers);
        checkpoints_wake(checkpoints);
    }
    checkpoints->workers = workers;
}

void checkpoints_note_signal(struct checkpoints *checkpoints)
{
    AUTO(pool_free) struct pool pool = {0};
    struct scan scan;
    if (scan_folder(&pool, checkpoints->folder, NULL, &scan, &(struct dt_err){0}) < 0)
        return;
    scan.drafts.count = 0;
    const Dt__File *open = scan_find_open(&pool, checkpoints->folder, &scan);
    HOLD(&checkpoints->lock);
    text_copy(checkpoints->cut_short, sizeof checkpoints->cut_short, open ? open->path : "");
}

static char *fill_in(struct pool *pool, const char *argument, const char *path)
{
    static const char macro[] = "{checkpoint}";
    const char *at = strstr(argument, macro);
    return at ? pool_printf(pool, "%.*s%s%s", (int)(at - argument), argument, path,
                            fill_in(pool, at + strlen(macro), path))
              : (char *)argument;
}

bool checkpoints_begin(struct checkpoints *checkpoints, uint32_t attempt, struct pool *pool,
                       struct strings *env, struct strings *argv)
{
    HOLD(&checkpoints->lock);
    if (checkpoints->restored_for != attempt)
        return false;
    checkpoints->attempt = attempt;
    checkpoints->is_restoring = checkpoints->is_done = false;
    checkpoints->wishes = 0;
    *checkpoints->cut_short = '\0';
    checkpoints->order = NEW_MESSAGE(&checkpoints->order_pool, checkpoint_order);
    if (checkpoints->registrar)
        registrar_begin(checkpoints->registrar, attempt, checkpoints->base, clock_ms());
    checkpoints_wake(checkpoints);

    env_set(pool, env, "DTRAIN_CHECKPOINT_DIR", "%s", checkpoints->folder);
    struct file_list files = manifest_files(checkpoints->base);
    if (files.count == 0)
        return true;
    const char *entry = names_newest_entry(pool, &files);
    const char *path = *entry ? path_join(pool, checkpoints->folder, entry) : checkpoints->folder;
    env_set(pool, env, "DTRAIN_CHECKPOINT", "%s", path);
    for (size_t i = 0; i < checkpoints->settings->n_resume_args; i++)
        strings_add(pool, argv, fill_in(pool, checkpoints->settings->resume_args[i], path));
    return true;
}

int checkpoints_commit(struct checkpoints *checkpoints, struct dt_err *err)
{
    HOLD(&checkpoints->lock);
    if (!checkpoints->member_count)
        return 0;
    uint32_t wish = ++checkpoints->wishes, attempt = checkpoints->attempt;
    int64_t deadline = clock_after(COMMIT_TIMEOUT_MS);
    checkpoints_wake(checkpoints);
    while (checkpoints->order->wishes_met < wish) {
        if (checkpoints->closed || checkpoints->attempt != attempt ||
            checkpoints->workers.any_failed || !checkpoints->workers.busy)
            return dt_fail(err, DT_ESTATE, NULL, "the attempt ended first");
        if (!monitor_wait(&checkpoints->lock, deadline))
            return dt_fail(err, DT_ETIMEOUT, NULL,
                           "not within 30m: a file is still open, or a disk is too full");
    }
    return 0;
}

static bool is_handed_over(const struct checkpoints *checkpoints)
{
    const Dt__CheckpointOrder *order = checkpoints->order;
    return order->restore_for &&
           (order->held_elsewhere || !order->fetch || checkpoints->member_count == 1);
}

void checkpoints_hand_over(struct checkpoints *checkpoints, int64_t deadline)
{
    HOLD(&checkpoints->lock);
    int64_t lead_awaited_until = clock_after(REDIAL_MS);
    while (!is_handed_over(checkpoints) && clock_left(deadline)) {
        if (!checkpoints->lead_has_gone)
            lead_awaited_until = clock_after(REDIAL_MS);
        /* Members take a version only at the lead's word. */
        if (checkpoints->registrar ? registrar_is_deserted(checkpoints->registrar, clock_ms())
                                   : !clock_left(lead_awaited_until))
            return;
        monitor_wait(&checkpoints->lock, MIN(deadline, clock_after(LOOK_FOR_TAKERS_MS)));
    }
}

bool checkpoints_is_storing(const struct checkpoints *checkpoints)
{
    const Dt__CheckpointOrder *order = checkpoints->order;
    return checkpoints->registrar && checkpoints->settings->store && !checkpoints->bucket_fails &&
           (version_compare(order->fetch, &checkpoints->stored) > 0 ||
            (checkpoints->attempt && !checkpoints->workers.busy && !checkpoints->is_restoring &&
             !order->may_leave));
}

void checkpoints_describe(struct checkpoints *checkpoints, struct pool *pool, Dt__JobStatus *status)
{
    HOLD(&checkpoints->lock);
    for (size_t i = checkpoints->holding_count; i-- > 0;) {
        status->committed = version_copy(pool, checkpoints->holdings[i]->version);
        if (holding_is_whole(checkpoints->holdings[i]))
            status->held = status->committed;
    }
    status->checkpoint_bytes = checkpoints->newest_bytes;
    status->stored = version_if_set(pool, &checkpoints->stored);
    status->is_storing = checkpoints_is_storing(checkpoints);
    if (checkpoints->registrar) {
        status->at_rest = status->at_rest && registrar_is_at_rest(checkpoints->registrar);
        status->awaits_version = registrar_awaits_version(checkpoints->registrar);
    }
}

Dt__Version *checkpoints_restored(struct checkpoints *checkpoints, struct pool *pool)
{
    HOLD(&checkpoints->lock);
    return checkpoints->base && checkpoints->base->n_files
               ? version_copy(pool, checkpoints->base->version)
               : NULL;
}

static bool is_untouched(const struct file_list *copies, const char *path, const Dt__File *file)
{
    const Dt__File *copy = path ? file_list_find(copies, path) : NULL;
    return copy && copy->stamp == file->stamp;
}

void checkpoints_sift_results(struct checkpoints *checkpoints, struct pool *pool,
                              struct file_list *list)
{
    struct inheritance inheritance = record_inheritance(checkpoints, pool);
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++) {
        Dt__File *file = list->files[i];
        const char *path = path_below(
            checkpoints->folder, path_join(pool, checkpoints->site->workspace.path, file->path));
        file->inherited = is_untouched(&inheritance.restored, path, file);
        if (!file->inherited || !is_untouched(&inheritance.outdated, path, file))
            list->files[kept++] = file;
    }
    list->count = kept;
}

void checkpoints_list_committed(struct checkpoints *checkpoints, struct pool *pool,
                                struct file_list *list)
{
    struct file_list files = manifest_files(vault_newest_whole(pool, checkpoints->vault));
    struct scan scan;
    bool same = scan_folder(pool, checkpoints->folder, NULL, &scan, &(struct dt_err){0}) == 0 &&
                scan.files.count == files.count;
    for (size_t i = 0; same && i < files.count; i++)
        same = text_equal(scan.files.files[i]->path, files.files[i]->path) &&
               scan.files.files[i]->size == files.files[i]->size &&
               (files.files[i]->kind == DT__FILE_KIND__FILE_LINK ||
                scan.files.files[i]->modified_ns == files.files[i]->modified_ns);
    for (size_t i = 0; !same && i < files.count; i++) {
        Dt__File *file = files.files[i];
        file->origin = file->hash.len ? vault_content_path(pool, checkpoints->vault, file) : "";
        file->path = pool_printf(pool, "%s" COMMITTED_SUFFIX "/%s", checkpoints->settings->folder,
                                 file->path);
        file_list_add(pool, list, file);
    }
    file_list_sort(list);
}

int64_t checkpoints_active_at(struct checkpoints *checkpoints)
{
    HOLD(&checkpoints->lock);
    return checkpoints->active_at;
}

static int lend(struct checkpoints *checkpoints, const struct rpc_request *request,
                struct dt_err *err)
{
    const Dt__VersionStep *asked = rpc_expect(request->call, request->pool, err);
    if (!asked)
        return -1;
    const Dt__Manifest *doubted =
        asked->doubts && asked->version
            ? vault_load_manifest(request->pool, checkpoints->vault, asked->version, err)
            : NULL;
    if (doubted) {
        vault_verify(checkpoints->vault, doubted);
        checkpoints_vault_changed(checkpoints);
    }
    /* The lead sees to it that what members fetch is kept. */
    bool is_owner = request->call->link->role == ROLE_OWNER;
    monitor_lock(&checkpoints->lock);
    if (is_owner)
        version_set(&checkpoints->lent, asked->version);
    monitor_unlock(&checkpoints->lock);
    int result = vault_give(request->call, checkpoints->vault, asked->version,
                            checkpoints_meter(checkpoints), err);
    HOLD(&checkpoints->lock);
    if (is_owner && version_compare(&checkpoints->lent, asked->version) == 0)
        version_set(&checkpoints->lent, NULL);
    return result;
}

int checkpoints_serve(struct checkpoints *checkpoints, const struct rpc_request *request,
                      struct dt_err *err)
{
    if (text_equal(request->method, "ReadVersion"))
        return lend(checkpoints, request, err);
    if (text_equal(request->method, "Confer")) {
        const Dt__CheckpointOrder *order =
            confer_here(checkpoints, request->message, request->pool, err);
        return order ? rpc_send(request->call, order, err) : -1;
    }
    pthread_mutex_lock(&checkpoints->site->taking_version);
    int result = vault_take(request->call, checkpoints->vault, checkpoints->settings->awaited,
                            checkpoints_meter(checkpoints), err);
    pthread_mutex_unlock(&checkpoints->site->taking_version);
    checkpoints_vault_changed(checkpoints);
    return result;
}
