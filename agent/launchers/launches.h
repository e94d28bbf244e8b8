/* A command that starts a launcher of its own, such as a run.sh with torchrun in it.
 *
 * Only the node's first worker runs the command. Each of the others is a follower, which waits.
 * When the launcher is about to start its processes, a hook in its Python runs the first rank
 * itself and has each follower run one more. So the rest of the script runs once on each node, and
 * every rank is still a worker of its own. They talk through files in one folder:
 *
 *   launch-N      from the hook: a folder, a count, so many words, and variables, each with a NUL
 *   done-N-RANK   from a follower: its rank has succeeded
 *   exit-code     from the hook: of the first rank, in the latest launch
 *   no-launcher   the command has turned out to start none, so the followers run it themselves
 *   over          the command has ended */
#pragma once

#include "agent/worker/process.h"

#define FOLLOW_COMMAND "follow-launches"
#define LAUNCHES_VARIABLE "DTRAIN_LAUNCHES" /* the folder */
#define PLACE_VARIABLE                                                                             \
    "DTRAIN_PLACE" /* lines of NAME=value, which no script may change for a rank */
#define LAUNCH_FILE "launch-%u"
#define NO_LAUNCHER_FILE "no-launcher"
#define OVER_FILE "over"

/* Tells a worker its place, for a launcher that nothing had shown. `may_add_workers` lets one that
 * spans the job by itself start its own. */
void launches_give_place(struct pool *pool, struct process_spec *worker, bool may_add_workers);
/* Empties the folder, and makes followers of all workers but the first. */
int launches_begin(struct pool *pool, const char *folder, struct process_spec *workers,
                   size_t count, struct dt_err *err);
/* The time of the first launch's file, or 0 if there has been none. */
int64_t launches_began_ns(const char *folder);
/* Unless there has been a launch, the followers now run the command. */
void launches_give_up(const char *folder);
/* The command has exited 0. Returns the code of its last launch, which a script may have ignored.
 */
int launches_end(const char *folder);

/* Whether a launcher below this process has started ranks that are none of the job's. */
bool launcher_has_escaped(pid_t worker, const char *run_id);

/* follower.c. A follower's main(); `argv` is the command. */
int follower_main(char **argv);
