/* What the supervisor leaves on the laptop for `runs`, `serve` and `resume`. */
#include "coordinator/supervise/internal.h"

#include <fcntl.h>

#include "common/io.h"
#include "coordinator/runs/curves.h"
#include "coordinator/ui/say.h"
#include "lib/checkpoint/cache_transfer.h"

#define HISTORY_MS SECONDS(20)

/* The lead, or else any node that has the job. */
static const Dt__JobStatus *best_status(const struct supervisor *supervisor)
{
    const Dt__JobStatus *best = NULL;
    for (size_t i = 0; i < supervisor->world.node_count; i++) {
        const struct node_session *session = supervisor->sessions[i];
        if (session_job(session) && node_is_answering(&supervisor->world, &session->facts) &&
            (!best || session->facts.position == 0))
            best = session_job(session);
    }
    return best;
}

void supervisor_note_progress(struct supervisor *supervisor)
{
    const Dt__JobStatus *status = best_status(supervisor);
    if (status)
        curves_note(&supervisor->curves, status->progress, ledger_total(&supervisor->ledger));
}

void supervisor_save_progress(struct supervisor *supervisor)
{
    AUTO(pool_free) struct pool pool = {0};
    run_save_status(supervisor->task.run, best_status(supervisor));
    curves_save(run_path(&pool, supervisor->task.run, RUN_CURVES), &supervisor->curves);
}

void supervisor_take_leads_curves(struct supervisor *supervisor, struct node *lead)
{
    AUTO(pool_free) struct pool pool = {0};
    const Dt__History *theirs =
        node_call(lead, "ReadHistory", NEW_MESSAGE(&pool, empty), HISTORY_MS, &(struct dt_err){0});
    HOLD(&supervisor->lock);
    int64_t now = clock_wall_ms();
    if (theirs)
        curves_take_nodes(&supervisor->curves, theirs,
                          (struct spending){now - ledger_age_ms(&supervisor->ledger), now, 0,
                                            ledger_total(&supervisor->ledger)});
    curves_save(run_path(&pool, supervisor->task.run, RUN_CURVES), &supervisor->curves);
}

/* The results have most of its files, which are not sent a second time. */
static void add_fetched_files(const char *cache, const char *folder, const Dt__Manifest *manifest)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(io_close) int root_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct dt_err ignored; /* what is not added is sent */
    for (size_t i = 0; root_fd >= 0 && i < manifest->n_files; i++) {
        Dt__File file = *manifest->files[i];
        struct stat info;
        AUTO(io_close) int fd = openat(root_fd, file.path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
        if (fd >= 0 && fstat(fd, &info) == 0 && S_ISREG(info.st_mode) &&
            (uint64_t)info.st_size == file.size && !file.n_parts &&
            checkpoint_cache_holds(cache, &file, &ignored) == 0 &&
            checkpoint_cache_check_room(cache, file.size, 0, &ignored) == 0)
            checkpoint_cache_add(&pool, cache, fd, &file, NULL, &ignored);
    }
}

/* The first step of the call offers the manifest, and the call is then given up. */
static const Dt__Manifest *read_manifest(struct node *lead, const Dt__Version *version,
                                         struct dt_err *err)
{
    AUTO(rpc_call_free) struct rpc_call call = {0};
    Dt__VersionStep request = DT__VERSION_STEP__INIT;
    struct link *link = node_link(lead, err);
    request.version = (Dt__Version *)version;
    const Dt__VersionStep *offer =
        link && rpc_begin(&call, link, "ReadVersion", &request, clock_after(HISTORY_MS), err) == 0
            ? rpc_expect(&call, &lead->pool, err)
            : NULL;
    node_disconnect(lead);
    return offer && manifest_check(offer->manifest, err) == 0 ? offer->manifest : NULL;
}

void supervisor_take_last_save(struct supervisor *supervisor, struct node *lead,
                               const char *results)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *cache = run_path(&pool, supervisor->task.run, RUN_CHECKPOINT_CACHE);
    struct whole_saves own;
    struct dt_err err;
    if (node_survey(lead, false, &err) < 0 || !lead->status->job ||
        checkpoint_cache_find_whole(&pool, cache, &own, &err) < 0)
        return;
    const Dt__Version *version = lead->status->job->held;
    if (version_compare(version, own.newest ? own.newest->version : NULL) <= 0)
        return;
    const Dt__Manifest *manifest = read_manifest(lead, version, &err);
    if (manifest && results)
        add_fetched_files(cache, results, manifest);
    struct link *link = manifest ? node_link(lead, &err) : NULL;
    if (!link ||
        checkpoint_cache_pull(link, cache, version, false, (struct transfer_meter){0}, &err) < 0 ||
        checkpoint_cache_prune(cache, &(struct checkpoint_cache_keep){.saves = 1}, &err) < 0)
        say_warning("`dtrain resume` would go on from an earlier save than the last: %s", err.msg);
}
