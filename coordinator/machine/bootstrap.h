/* Installing, starting, finding and stopping a machine's agent through its shell. */
#pragma once

#include "coordinator/machine/provider.h"
#include "proto/message.h"

#define REMOTE_AGENT_PATH ".dtrain/bin/dtrain-agent"
#define REMOTE_NODES_FOLDER ".dtrain/nodes"

/* How far to go to get an agent. Each includes the one before. */
enum effort {
    ONLY_LOOK,
    RESTART_ONLY,       /* never one that has been destroyed */
    REINSTALL_IF_KNOWN, /* the same, installing it first if it is missing */
    START_IF_STOPPED,   /* also where none has run, or its state is gone */
    UPGRADE_IF_IDLE,
};

/* Returns the agent's enrolment. With ONLY_LOOK, DT_ENOTFOUND if it is not running. `route` is as
 * for shell_run(). */
Dt__Enrolment *bootstrap_enrol(struct pool *pool, const struct machine *machine, size_t *route,
                               enum effort effort, int64_t patience_ms, struct dt_err *err);

enum leftovers {
    KEEP_STATE,
    FORGET_STATE
};

/* Ends the agent and all that it runs. The workspace is left alone. */
int bootstrap_stop(const struct machine *machine, enum leftovers leftovers, struct dt_err *err);

/* A script that runs `dtrain-agent COMMAND --state ...` and the given words. */
char *bootstrap_script(struct pool *pool, const struct machine *machine, const char *command,
                       const struct strings *words);

/* A script that runs `command` in `folder` with what a login gets, where no agent serves. Installs
 * the agent for that if need be. The machine's paths must start at the home. */
const char *bootstrap_login_script(struct pool *pool, const struct machine *machine,
                                   const char *folder, const char *command, struct dt_err *err);
