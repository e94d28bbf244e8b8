/* The agent's side of one subreaper. Every program that the agent runs goes through here. */
#pragma once

#include <sys/types.h>

#include "agent/login/traits.h"
#include "common/err.h"
#include "common/pool.h"

struct process_spec {
    struct strings argv, env;
    const char *folder;
    bool separate_errors;   /* otherwise stderr shares stdout's pipe, which keeps their order */
    bool has_agents_traits; /* as the agent found them, in place of a login's */
};

struct process {
    pid_t subreaper;
    int socket;     /* the subreaper's news */
    int outputs[2]; /* stdout and stderr, or -1 */
    char marker[80];
};

/* Call once, before any thread starts. Also ends what an earlier agent of this node left. */
void process_setup(const char *agent_path, const char *node_id);
/* A path that runs this same agent, even from another process. */
const char *process_agent_path(void);
/* One that works for any process of the user's, but may come to name another build. */
const char *process_agent_file(struct pool *pool);

/* The limits and the umask that programs get. At first they are the agent's own. */
struct traits process_traits(void);
void process_set_traits(const struct traits *traits);

int process_start(const struct process_spec *spec, struct process *process, struct dt_err *err);
void process_stop(const struct process *process, int64_t grace_ms);
/* A subreaper that somebody has stopped would report no exit, and pass on no signal. */
void process_keep_awake(const struct process *process);
/* Call once the subreaper has closed its socket. If it was killed, this ends what it kept. */
void process_finish(struct process *process);
/* Whether Slurm may send its own TERM to all that the agent runs. */
bool process_is_under_slurm(void);
/* As PID 1 it inherits the orphans of whatever else enters the container. */
void process_reap_orphans(void);
