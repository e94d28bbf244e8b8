/* Checkpoints with no coordinator, where an agent keeps nothing of its own from one run to the
 * next, and several may see the same folder. */
#include "agent/checkpoint/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/run/flags.h"
#include "common/io.h"
#include "common/text.h"

#define STALL_MS SECONDS(90)
#define LOOK_MS 100
#define PREDECESSOR_MS SECONDS(10)

/* Beside the folder, unless only the folder itself is sure to last or can be written. */
static const char *choose_home(struct pool *pool, const char *folder)
{
    const char *parent = path_parent(pool, folder), *inside = path_join(pool, folder, OWN_NAME);
    struct stat own, above;
    folder_make(parent, 0777, &(struct dt_err){0});
    bool is_apart =
        stat(folder, &own) == 0 && stat(parent, &above) == 0 && own.st_dev != above.st_dev;
    return is_apart || file_exists(inside) || access(parent, W_OK) < 0
               ? inside
               : pool_printf(pool, "%s" OWN_NAME, folder);
}

static bool was_cleared_by_hand(struct checkpoints *checkpoints)
{
    AUTO(pool_free) struct pool pool = {0};
    struct scan scan;
    return !file_exists(checkpoints->folder) ||
           (scan_folder(&pool, checkpoints->folder, NULL, &scan, &(struct dt_err){0}) == 0 &&
            !scan.files.count &&
            record_compare(checkpoints, scan.fingerprint, true) == DT__FOUND__FOUND_EDITED);
}

static bool is_held_by_sibling(const char *path, const char *own_rank)
{
    char rank[32] = "";
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    bool is_named = fd >= 0 && read(fd, rank, sizeof rank - 1) > 0;
    io_close(&fd);
    return is_named && !text_equal(rank, own_rank);
}

/* The holder writes its rank in the lock. One of this node's rank is no sibling but a predecessor,
 * which keeps the lock for a moment after it is killed, and will restore nothing. */
static int lock_folder(struct checkpoints *checkpoints, const char *path, struct dt_err *err)
{
    const char *rank = pool_printf(&checkpoints->pool, "%010zu\n", checkpoints->position);
    int64_t deadline = clock_after(PREDECESSOR_MS);
    int fd = file_lock(path, 0, err);
    for (int looks = 1; fd < 0 && err->code == DT_ETIMEOUT; looks++) {
        if (checkpoints->spec->n_members > 1 && is_held_by_sibling(path, rank))
            return -1;
        if (!clock_left(deadline)) {
            spool_note(checkpoints->spool,
                       "another agent still holds %s, so this one will not commit or restore there",
                       checkpoints->folder);
            return -1;
        }
        if (looks == SECONDS(1) / LOOK_MS) /* nothing shows the job's log yet */
            run_say("waiting for an earlier agent to let go of %s", checkpoints->folder);
        fd = file_lock(path, clock_after(LOOK_MS), err);
    }
    if (fd >= 0 && (write(fd, rank, strlen(rank)) < 0 || fsync(fd) < 0))
        spool_note(checkpoints->spool, "cannot write beside %s", checkpoints->settings->folder);
    return fd;
}

void alone_settle_in(struct checkpoints *checkpoints)
{
    struct pool *pool = &checkpoints->pool;
    const char *home = choose_home(pool, checkpoints->folder);
    struct dt_err err;
    checkpoints->vault = path_join(pool, home, VAULT_FOLDER);
    folder_make(home, 0777, &err);
    checkpoints->folder_lock = lock_folder(checkpoints, path_join(pool, home, "lock"), &err);
    /* Where locks do not work, the file system is most likely a shared one. */
    checkpoints->is_passenger =
        checkpoints->folder_lock < 0 && (err.code == DT_ETIMEOUT || checkpoints->position);
    if (!checkpoints->is_passenger && was_cleared_by_hand(checkpoints))
        path_remove(checkpoints->vault, &err);
    folder_make(checkpoints->folder, 0777, &err);
    checkpoints->writers_lock =
        open(path_join(pool, home, "writers"), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
}

/* A passenger shares the lock on `writers` while its workers run, and fills it if one has failed.
 */
void alone_tell_of_workers(const struct checkpoints *checkpoints, struct workers_state workers)
{
    int fd = checkpoints->writers_lock;
    if (fd < 0 || !checkpoints->is_passenger)
        return;
    if (checkpoints->workers.busy && !workers.busy && workers.any_failed && ftruncate(fd, 1) < 0)
        spool_note(checkpoints->spool, "cannot write beside %s", checkpoints->settings->folder);
    flock(fd, workers.busy ? LOCK_SH : LOCK_UN);
}

struct workers_state alone_all_workers(const struct checkpoints *checkpoints)
{
    struct workers_state workers = checkpoints->workers;
    int fd = checkpoints->writers_lock;
    struct stat info;
    if (fd < 0 || checkpoints->is_passenger || workers.busy)
        return workers;
    workers.busy = flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK;
    workers.any_failed |= fstat(fd, &info) == 0 && info.st_size > 0;
    flock(fd, LOCK_UN);
    return workers;
}

void alone_forget_failures(const struct checkpoints *checkpoints)
{
    if (checkpoints->writers_lock >= 0 && !checkpoints->is_passenger &&
        ftruncate(checkpoints->writers_lock, 0) < 0)
        spool_note(checkpoints->spool, "cannot write beside %s", checkpoints->settings->folder);
}

int checkpoints_imitate_lead(struct checkpoints *checkpoints, uint32_t attempt, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    if (!checkpoints->has_settled_in) /* by now the lead has the lock, if the folder is its too */
        alone_settle_in(checkpoints);
    checkpoints->has_settled_in = true;
    const Dt__Manifest *manifest = NULL;
    if (checkpoints->is_passenger)
        manifest = vault_newest_whole(&pool, checkpoints->vault);
    else if (checkpoints->store && bucket_bring_back(checkpoints, &manifest, &pool, err) < 0)
        return dt_wrap(err, "cannot use %s", checkpoints->settings->store->address);
    if (manifest && !checkpoints->is_passenger) {
        if (restore_folder(checkpoints, message_copy(&pool, manifest), err) < 0)
            return -1;
        vault_prune(checkpoints->vault, &(struct vault_keep){.newest = 1});
    }
    HOLD(&checkpoints->lock);
    pool_free(&checkpoints->base_pool);
    checkpoints->base = manifest ? message_copy(&checkpoints->base_pool, manifest) : NULL;
    checkpoints->restored_for = attempt;
    alone_tell_of_workers(checkpoints, checkpoints->workers);
    return 0;
}

static bool is_needed(const struct checkpoints *checkpoints)
{
    return checkpoints->attempt && checkpoints->member_count && !checkpoints->lead_has_gone &&
           (!checkpoints->order->may_leave || checkpoints_is_storing(checkpoints));
}

void checkpoints_see_through(struct checkpoints *checkpoints, struct cancellation cancellation)
{
    HOLD(&checkpoints->lock);
    for (int64_t began_at = clock_ms();
         is_needed(checkpoints) && !cancellation_is_due(cancellation);) {
        if (clock_ms() - MAX(began_at, checkpoints->active_at) > STALL_MS &&
            !checkpoints->is_copying_aside)
            break;
        monitor_wait(&checkpoints->lock, clock_after(LOOK_MS));
    }
}
