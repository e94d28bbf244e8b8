/* Shared by the files of this folder. Nothing reads or writes contents while it holds the lock. */
#pragma once

#include "agent/checkpoint/checkpoints.h"
#include "agent/checkpoint/registrar.h"
#include "agent/checkpoint/side_logs.h"
#include "common/clock.h"
#include "proto/vault_transfer.h"
#include "storage/shelf.h"

#define VAULT_FOLDER "checkpoints"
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
    uint64_t fingerprint;
    struct file_list files; /* the whole folder, with hashes */
};

struct checkpoints {
    /* Fixed. */
    struct site *site;
    const Dt__JobSpec *spec;
    const Dt__CheckpointSettings *settings;
    size_t position;
    struct mesh *mesh;
    struct spool *spool;
    struct checkpoint_hooks hooks;
    struct pool pool;
    const char *folder, *vault;
    size_t member_count; /* that confer; 0 if this node is not one of them */
    struct store *store; /* the bucket, where this node has credentials of its own */
    int folder_lock, writers_lock;
    bool has_settled_in;
    bool is_passenger; /* another agent sees the same folder, and looks after it and the vault */

    struct monitor lock;
    bool closed;
    uint64_t changes; /* counts what the threads should wake for */
    int64_t changed_at, active_at;
    struct workers_state workers;

    uint32_t attempt, snapshots_of; /* the latest begun here, and the one that is being watched */
    struct snapshot
        snapshots[KEPT_SNAPSHOTS]; /* oldest first; only the watching thread adds or drops */
    size_t snapshot_count;
    uint32_t idle_for, wishes;
    char cut_short[256]; /* a file that was being written when the workers were signalled */

    struct pool base_pool;
    Dt__Manifest *base; /* as it was restored, with this disk's stamps; or NULL */
    uint32_t restored_for;
    bool is_restoring; /* from its beginning until the attempt has begun */

    struct pool order_pool;
    Dt__CheckpointOrder *order;
    struct pool holdings_pool;
    Dt__Holding **holdings; /* newest first */
    size_t holding_count;
    uint64_t newest_bytes;
    bool holdings_stale, wants_pruning;
    Dt__Version known, fetching, lent; /* each unset while its sequence is 0 */
    Dt__Version stored, moving;        /* in the bucket, and on its way to or from there */
    bool bucket_fails, is_done, is_copying_aside, lead_has_gone;

    struct registrar *registrar; /* on the lead */
};

/* checkpoints.c */
void checkpoints_wake(struct checkpoints *checkpoints); /* with the lock held */
/* Waits for a change since `*seen`, or so long. False once closed. */
bool checkpoints_pause(struct checkpoints *checkpoints, uint64_t *seen, int64_t pause_ms);
void checkpoints_vault_changed(struct checkpoints *checkpoints);
struct transfer_meter checkpoints_meter(struct checkpoints *checkpoints);

bool checkpoints_is_storing(const struct checkpoints *checkpoints); /* with the lock held */

/* alone.c. The last three are called with the lock held. */
void alone_settle_in(struct checkpoints *checkpoints);
void alone_tell_of_workers(const struct checkpoints *checkpoints, struct workers_state workers);
/* With those of the nodes that share the folder, whose saves are this node's to keep. */
struct workers_state alone_all_workers(const struct checkpoints *checkpoints);
void alone_forget_failures(const struct checkpoints *checkpoints);
/* bucket.c. The newest version there that is sound, or NULL. */
int bucket_bring_back(struct checkpoints *checkpoints, const Dt__Manifest **brought,
                      struct pool *pool, struct dt_err *err);

/* record.c */
void record_take_over(struct checkpoints *checkpoints);
void record_save(const struct checkpoints *checkpoints, Dt__Found left, uint64_t fingerprint);
void record_save_restored(const struct checkpoints *checkpoints, Dt__Manifest *restored);

struct inheritance {
    struct file_list restored, outdated; /* the latter, of those, differ in the newest version */
};

struct inheritance record_inheritance(const struct checkpoints *checkpoints, struct pool *pool);
Dt__Found record_compare(const struct checkpoints *checkpoints, uint64_t fingerprint,
                         bool is_empty);

/* scan.c */
struct scan {
    struct file_list files;  /* those that a version would have */
    struct file_list drafts; /* being written under a temporary name, or links that lead outside */
    uint64_t fingerprint;
};

/* `logs` may be NULL. */
int scan_folder(struct pool *pool, const char *folder, const struct side_logs *logs,
                struct scan *scan, struct dt_err *err);
/* One of the files that a process has open for writing, or NULL. */
const Dt__File *scan_find_open(struct pool *pool, const char *folder, const struct scan *scan);

/* snapshot.c. Copies aside what `known` does not have. DT_ESTATE if the folder has changed. */
int snapshot_copy(const struct checkpoints *checkpoints, struct file_list known,
                  struct snapshot *snapshot, struct dt_err *err);

/* restore.c. `manifest` may be NULL. Gives its files this disk's stamps. */
int restore_folder(struct checkpoints *checkpoints, Dt__Manifest *manifest, struct dt_err *err);

/* confer.c */
Dt__CheckpointOrder *confer_here(struct checkpoints *checkpoints,
                                 const Dt__CheckpointReport *report, struct pool *pool,
                                 struct dt_err *err);
