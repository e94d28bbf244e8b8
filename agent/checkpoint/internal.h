/* Shared by the files of this folder. Nothing reads or writes contents while it holds the lock. */
#pragma once

#include "agent/checkpoint/checkpoints.h"
#include "agent/checkpoint/commit_planner.h"
#include "agent/checkpoint/pace.h"
#include "agent/workspace/tree.h"
#include "common/clock.h"
#include "lib/checkpoint/cache_transfer.h"
#include "storage/bucket_checkpoints.h"

#define CHECKPOINT_CACHE_FOLDER "checkpoints"
#define OWN_NAME ".dtrain"

enum {
    KEPT_SNAPSHOTS = 4
};

struct snapshot {
    struct pool pool;
    uint32_t id, request;
    int64_t since, until, quiet_ms;
    bool final;
    Dt__Found found;
    struct workers_state workers;
    struct steps steps;
    uint64_t saved_changes, other_changes; /* as the tracker had counted them */
    struct file_list files;                /* all of the job's, with hashes */
    Dt__Write **writes;
    size_t write_count;
    int64_t writes_at; /* which their ages count from */
};

/* What a node remembers of the job's files from one agent or job to the next. */
struct record {
    int64_t since, left_at; /* on the workspace's clock */
    uint32_t attempt, position, members;
    Dt__Found left;
    uint64_t fingerprint, step;
    bool has_succeeded;
};

struct checkpoints {
    /* Fixed. */
    struct local_node *node;
    const Dt__JobSpec *spec;
    const Dt__CheckpointSettings *settings;
    size_t position;
    struct mesh *mesh;
    struct spool *spool;
    struct checkpoint_hooks hooks;
    struct pool pool;
    const char *folder; /* the first --checkpoint-dir on this node, or NULL */
    const char *cache;
    struct file_layout layout;
    struct scope_root *roots; /* with no coordinator, in place of the workspace */
    size_t root_count;
    size_t member_count; /* that confer; 0 if this node is not one of them */
    struct store *store; /* the bucket, where this node has credentials of its own */
    int folder_lock, writers_lock;
    bool has_settled_in;
    bool shares_folder;  /* another agent sees the same folder, and looks after it and the cache */
    struct dt_err fault; /* why it can neither restore nor keep anything; DT_OK if it can */
    struct pace_of_copies pace;
    int64_t sample_link_at; /* the watching thread's own */

    struct monitor lock;
    uint64_t changes; /* counts what the threads should wake for */
    int64_t changed_at, saved_at, copied_at;
    uint64_t copied_bytes;
    struct workers_state workers;
    int64_t began_at, ending_since; /* of the attempt; the latter is 0 until a worker is to end */
    struct steps steps;
    double last_loss;
    uint64_t scope_changes;
    bool closed, was_signalled;
    bool awaits_bulk; /* it is not yet known whether what the script wrote first is bulk */

    uint32_t attempt, snapshots_of; /* the latest begun here, and the one that is being watched */
    /* Oldest first. Only the watching thread adds or drops. */
    struct snapshot snapshots[KEPT_SNAPSHOTS];
    size_t snapshot_count;
    uint32_t idle_for, wishes, problem_request, recorded_snapshot;
    char problem[400];                     /* why the latest snapshot could not be taken */
    char unkept_save[FILE_PATH_LIMIT + 1]; /* this and the next two are as in a report */
    int64_t unkept_ms;
    uint64_t last_kept_save;
    char unsaved[400]; /* why the latest version's manifest could not be stored */

    struct record record;
    struct pool base_pool, placed_pool;
    Dt__Manifest *base;   /* the version that the attempt starts from, in this job's layout */
    Dt__Manifest *placed; /* its files as they were put here, with this disk's stamps */
    Dt__Version restored; /* as the lead ordered it */
    const char *resume;   /* in `base_pool`; {checkpoint}, as in a manifest */
    uint32_t restored_for;
    bool is_restoring; /* from its beginning until the attempt has begun */
    bool is_placing;   /* the files are partly of one version, and partly of another */

    struct pool order_pool;
    Dt__CheckpointOrder *order;
    struct pool holdings_pool;
    Dt__Holding **holdings; /* newest first */
    size_t holding_count;
    uint64_t newest_bytes;
    Dt__Version known, fetching, lent, given; /* each unset while its sequence is 0 */
    Dt__Version stored, moving;               /* in the bucket, and on its way to or from there */
    bool holdings_stale, wants_pruning;
    bool bucket_fails, is_done, is_copying_aside, lead_has_gone;

    struct commit_planner *planner; /* on the lead */
};

/* checkpoints.c */
void checkpoints_wake(struct checkpoints *checkpoints); /* with the lock held */
/* Waits for a change since `*seen`, or so long. False once closed. */
bool checkpoints_pause(struct checkpoints *checkpoints, uint64_t *seen, int64_t pause_ms);
bool checkpoints_are_closed(void *checkpoints);
void checkpoints_cache_changed(struct checkpoints *checkpoints);
void checkpoints_fail(struct checkpoints *checkpoints, const struct dt_err *err);
/* With the lock held. Both may be NULL. */
void checkpoints_set_base(struct checkpoints *checkpoints, const Dt__Manifest *base,
                          const Dt__Manifest *placed);
bool checkpoints_is_storing(const struct checkpoints *checkpoints); /* with the lock held */

/* places.c */
void places_choose(struct checkpoints *checkpoints);
struct scope checkpoints_scope(struct checkpoints *checkpoints, struct pool *pool);
/* The files that a member in that position is given, under the names that the script uses. */
struct file_list places_share(struct pool *pool, const Dt__Manifest *manifest, uint32_t position);

/* transfers.c. The meters are for bytes that come, that go, and that move within this node. */
struct transfer_meter checkpoints_taking_meter(struct checkpoints *checkpoints);
struct transfer_meter checkpoints_giving_meter(struct checkpoints *checkpoints);
struct transfer_meter checkpoints_local_meter(struct checkpoints *checkpoints);
void checkpoints_sample_link(struct checkpoints *checkpoints);
bool checkpoints_copies_wait(const struct checkpoints *checkpoints); /* with the lock held */

/* standalone.c. The last three are called with the lock held. */
int standalone_settle_in(struct checkpoints *checkpoints, struct dt_err *err);
void standalone_tell_of_workers(const struct checkpoints *checkpoints,
                                struct workers_state workers);
/* With those of the nodes that share the folder, whose saves are this node's to keep. */
struct workers_state standalone_all_workers(const struct checkpoints *checkpoints);
void standalone_forget_failures(const struct checkpoints *checkpoints);
/* bucket.c. The newest version there that is sound and no newer than `most`, if that is given. */
int bucket_bring_back(struct checkpoints *checkpoints, const Dt__Version *most,
                      const Dt__Manifest **brought, struct pool *pool, struct dt_err *err);

/* record.c. Loading gives NULL for what is absent. */
int cache_record_load(struct pool *pool, const char *cache, Dt__StoredCheckpointCache **stored,
                      Dt__StoredOwner **owner, struct dt_err *err);
void cache_record_adopt(struct checkpoints *checkpoints, const Dt__StoredCheckpointCache *stored);
int cache_record_save(struct checkpoints *checkpoints, struct dt_err *err);
/* The files are from now on as `left` says. With an attempt, they are that attempt's. */
int cache_record_begin(struct checkpoints *checkpoints, Dt__Found left, uint32_t attempt,
                       struct dt_err *err);
int cache_record_save_owner(const struct checkpoints *checkpoints, bool has_succeeded,
                            struct dt_err *err);
/* Of those of the files that a person might change between two jobs. */
uint64_t cache_record_fingerprint(const struct scope *scope, struct file_list files);
/* Only a job's first attempt takes files that a person has changed. */
Dt__Found record_compare(const struct checkpoints *checkpoints, const struct scope *scope,
                         struct file_list files, bool is_first);

/* take_over.c. Goes on with the cache's saves if they are this job's, and otherwise sets them
 * aside. */
int take_over(struct checkpoints *checkpoints, struct dt_err *err);

/* kept.c. Adds what only the cache has to a sorted list of results. */
struct kept_request {
    const char *cache;
    const struct scope *scope;
    const Dt__StoredCheckpointCache *record;
    bool has_succeeded;
    bool is_narrowed; /* by --results */
};

int kept_list(const struct kept_request *request, struct pool *pool, struct file_list *list,
              struct dt_err *err);

/* snapshot.c. Lists of files whose contents may be in the cache, the most recent first. */
struct known_files {
    struct file_list lists[3];
};

/* The one of that path that has that stamp; or with 0, any. */
const Dt__File *known_find(const struct known_files *known, const char *path, uint64_t stamp);
/* Copies aside what is not known. DT_ESTATE if a saved file has changed. A file that is in use and
 * cannot be read consistently stays as it is known, and `*unsteady` names it. */
int snapshot_copy(struct checkpoints *checkpoints, const struct known_files *known,
                  struct snapshot *snapshot, const char **unsteady, struct dt_err *err);

/* unkept.c. Among `files`, as an attempt has left them on this node. */
struct unkept_save {
    const char *path; /* as {checkpoint} */
    int64_t work_ms;  /* that it holds and no version does; 0 if a version has it */
    uint64_t last_kept_save;
};

int unkept_find(struct checkpoints *checkpoints, struct file_list files, struct pool *pool,
                struct unkept_save *unkept, struct dt_err *err);

/* restore.c. `manifest` is in this job's layout, and may be NULL. Sets the base. */
int restore_files(struct checkpoints *checkpoints, const Dt__Manifest *manifest, uint32_t attempt,
                  struct dt_err *err);
/* For files that are newer than any version, as they could not be copied. */
void restore_nothing(struct checkpoints *checkpoints, const char *save, uint32_t attempt);
int restore_move(const char *path, const char *to, struct dt_err *err); /* also between disks */
void restore_remove_empty_folders(const struct scope *scope, const char *path);

static inline bool workers_have_finished(struct workers_state workers)
{
    return workers.has_succeeded || (!workers.any_failed && !workers.any_stopped);
}

/* confer.c */
Dt__CheckpointOrder *confer_here(struct checkpoints *checkpoints,
                                 const Dt__CheckpointReport *report, struct pool *pool,
                                 struct dt_err *err);
