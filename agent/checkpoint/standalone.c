/* Checkpoints with no coordinator, where an agent keeps nothing of its own from one run to the
 * next, and several may see the same folder. */
#include "agent/checkpoint/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/logs/say.h"
#include "common/io.h"
#include "common/text.h"

#define LOOK_MS 100
#define PREDECESSOR_MS SECONDS(10)

/* Beside the folder, unless only the folder itself is sure to last or can be written. */
static const char *choose_home(struct checkpoints *checkpoints, struct dt_err *err)
{
    struct pool *pool = &checkpoints->pool;
    const char *folder = checkpoints->roots[0].real;
    const char *parent = path_parent(pool, folder), *inside = path_join(pool, folder, OWN_NAME);
    struct stat own, above;
    if (folder_make(parent, 0777, err) < 0)
        return NULL;
    bool is_apart =
        stat(folder, &own) == 0 && stat(parent, &above) == 0 && own.st_dev != above.st_dev;
    bool stays_inside = is_apart || checkpoints->layout.is_of_workspace || file_exists(inside) ||
                        access(parent, W_OK) < 0;
    return stays_inside ? inside : pool_printf(pool, "%s" OWN_NAME, folder);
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
        if ((checkpoints->shares_folder =
                 checkpoints->spec->n_members > 1 && is_held_by_sibling(path, rank)))
            return 0;
        if (!clock_left(deadline))
            return dt_fail(err, DT_ESTATE, "stop that one, or another --checkpoint-dir",
                           "another agent still holds %s", checkpoints->folder);
        if (looks == SECONDS(1) / LOOK_MS) /* nothing shows the job's log yet */
            agent_say("waiting for an earlier agent to let go of %s", checkpoints->folder);
        fd = file_lock(path, clock_after(LOOK_MS), err);
    }
    checkpoints->folder_lock = fd;
    /* Where locks do not work, the file system is most likely a shared one. */
    if (fd < 0 && access(path, W_OK) == 0) {
        checkpoints->shares_folder = checkpoints->position;
        return 0;
    }
    if (fd >= 0 && (write(fd, rank, strlen(rank)) < 0 || fsync(fd) < 0))
        return dt_fail_errno(err, "cannot write %s", path);
    return fd < 0 ? -1 : 0;
}

/* Whoever deletes the folder means to start again. A cache that cannot be read stays. */
static int forget_if_deleted(struct checkpoints *checkpoints, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    Dt__StoredCheckpointCache *record;
    Dt__StoredOwner *owner;
    struct manifests versions;
    if (checkpoints->shares_folder || !file_is_absent(checkpoints->roots[0].real))
        return 0;
    if (cache_record_load(&pool, checkpoints->cache, &record, &owner, err) < 0 ||
        checkpoint_cache_manifests(&pool, checkpoints->cache, &versions, err) < 0)
        return -1;
    return path_remove(checkpoints->cache, err);
}

int standalone_settle_in(struct checkpoints *checkpoints, struct dt_err *err)
{
    struct pool *pool = &checkpoints->pool;
    const char *home = choose_home(checkpoints, err);
    if (!home || folder_make(home, 0777, err) < 0)
        return -1;
    checkpoints->cache = path_join(pool, home, CHECKPOINT_CACHE_FOLDER);
    if (lock_folder(checkpoints, path_join(pool, home, "lock"), err) < 0 ||
        forget_if_deleted(checkpoints, err) < 0 ||
        (!checkpoints->shares_folder && folder_make(checkpoints->folder, 0777, err) < 0))
        return -1;
    const char *writers = path_join(pool, home, "writers");
    checkpoints->writers_lock = open(writers, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    return checkpoints->writers_lock < 0 ? dt_fail_errno(err, "cannot open %s", writers) : 0;
}

/* An agent that shares the folder also shares the lock on `writers` while its workers run, and
 * fills that file if one has failed. */
void standalone_tell_of_workers(const struct checkpoints *checkpoints, struct workers_state workers)
{
    int fd = checkpoints->writers_lock;
    if (fd < 0 || !checkpoints->shares_folder)
        return;
    if (checkpoints->workers.busy && !workers.busy && workers.any_failed && ftruncate(fd, 1) < 0)
        spool_note(checkpoints->spool, "cannot write beside %s", checkpoints->settings->folder);
    flock(fd, workers.busy ? LOCK_SH : LOCK_UN);
}

void checkpoints_let_go(struct checkpoints *checkpoints)
{
    HOLD(&checkpoints->lock);
    if (checkpoints->writers_lock >= 0)
        flock(checkpoints->writers_lock, LOCK_UN);
    if (checkpoints->folder_lock >= 0)
        flock(checkpoints->folder_lock, LOCK_UN);
}

struct workers_state standalone_all_workers(const struct checkpoints *checkpoints)
{
    struct workers_state workers = checkpoints->workers;
    int fd = checkpoints->writers_lock;
    struct stat info;
    if (fd < 0 || checkpoints->shares_folder || workers.busy)
        return workers;
    workers.busy = flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK;
    workers.any_failed |= fstat(fd, &info) == 0 && info.st_size > 0;
    flock(fd, LOCK_UN);
    return workers;
}

void standalone_forget_failures(const struct checkpoints *checkpoints)
{
    if (checkpoints->writers_lock >= 0 && !checkpoints->shares_folder &&
        ftruncate(checkpoints->writers_lock, 0) < 0)
        spool_note(checkpoints->spool, "cannot write beside %s", checkpoints->settings->folder);
}

static int restore_from_bucket(struct checkpoints *checkpoints, uint32_t attempt, struct pool *pool,
                               struct dt_err *err)
{
    const Dt__Manifest *manifest = NULL;
    if (checkpoints->store && bucket_bring_back(checkpoints, NULL, &manifest, pool, err) < 0)
        return dt_wrap(err, "cannot use %s", checkpoints->settings->store->address);
    if (!manifest)
        return 0;
    if (restore_files(checkpoints, manifest_in_layout(pool, manifest, &checkpoints->layout),
                      attempt, err) < 0)
        return -1;
    return checkpoint_cache_prune(
        checkpoints->cache, &(struct checkpoint_cache_keep){1, .is_short_of_room = true}, err);
}

int checkpoints_imitate_lead(struct checkpoints *checkpoints, uint32_t attempt, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    /* By now the lead has the lock, if the folder is its too. */
    if (!checkpoints->has_settled_in &&
        (standalone_settle_in(checkpoints, err) < 0 ||
         (!checkpoints->shares_folder && take_over(checkpoints, err) < 0)))
        return -1;
    checkpoints->has_settled_in = true;
    Dt__StoredCheckpointCache *record = NULL;
    Dt__StoredOwner *owner;
    if (checkpoints->shares_folder
            ? cache_record_load(&pool, checkpoints->cache, &record, &owner, err) < 0
            : restore_from_bucket(checkpoints, attempt, &pool, err) < 0)
        return -1;
    const Dt__Version *restored = record && record->restored ? record->restored->version : NULL;
    const Dt__Manifest *manifest =
        restored ? checkpoint_cache_load_manifest(&pool, checkpoints->cache, restored, err) : NULL;
    if (restored && !manifest)
        return -1;
    HOLD(&checkpoints->lock);
    if (checkpoints->shares_folder)
        checkpoints_set_base(checkpoints, manifest_in_layout(&pool, manifest, &checkpoints->layout),
                             NULL);
    checkpoints->restored_for = attempt;
    standalone_tell_of_workers(checkpoints, checkpoints->workers);
    return 0;
}
