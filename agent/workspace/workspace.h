/* The folder that jobs run in, and what the agent remembers about the files there.
 *
 * A file's change time tells who wrote it: the user before dtrain came, setup, or a job. Those
 * times are always read from the workspace's own file system, whose clock may not be ours. */
#pragma once

#include "common/thread.h"
#include "proto/message.h"

struct workspace {
    const char *path, *record_path, *code_list_path, *erased_path;
    struct monitor lock;
    struct pool pool;
    Dt__StoredWorkspace *record;
};

/* `path` NULL means /workspace if that can be written, and otherwise ~/workspace, unless
 * another node has that: see claim.h. */
int workspace_init(struct workspace *workspace, const char *path, const char *state_folder,
                   struct dt_err *err);
/* Returns a descriptor for the folder, which is made again if it was deleted. */
int workspace_open(struct workspace *workspace, struct dt_err *err);
/* A time later than every change so far, and no later than any to come. */
int64_t workspace_now(const struct workspace *workspace);
/* The time that a file on a local disk would get now. It moves in ticks of a few milliseconds. */
int64_t file_clock_ns(void);
Dt__StoredWorkspace *workspace_record(struct workspace *workspace, struct pool *pool);

/* Results that the owner already holds do not count as the next job's. */
void workspace_begin_job(struct workspace *workspace);
void workspace_count_results_from(struct workspace *workspace, int64_t time);
void workspace_add_bulk(struct workspace *workspace, const Dt__Bulk *bulk);
void workspace_confirm_results(struct workspace *workspace, int64_t listed_at);

/* Whether the boot script has found a new system disk, without what a setup had installed. */
bool workspace_has_lost_setup(const struct workspace *workspace);
bool workspace_has_setup(struct workspace *workspace, ProtobufCBinaryData hash);
void workspace_begin_setup(struct workspace *workspace);
/* `hash` is empty if setup failed. */
void workspace_end_setup(struct workspace *workspace, int64_t began_at, ProtobufCBinaryData hash);
