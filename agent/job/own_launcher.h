/* For attempt.c, whose thread calls all of these without the lock. */
#pragma once

#include "agent/job/internal.h"
#include "agent/worker/contract.h"
#include "agent/worker/process_set.h"

struct own_launcher {
    struct job *job;
    const char *folder; /* of the launches; NULL if every worker runs the command */
    const char *run_id; /* while launchers that have escaped the hooks are looked for */
    int64_t began_at, look_at;
    bool has_launched;
};

/* Changes the workers' commands and variables as need be. */
int own_launcher_begin(struct own_launcher *launcher, struct job *job, struct pool *pool,
                       struct process_spec *workers, const struct placement *place, bool has_gpus,
                       struct dt_err *err);
void own_launcher_tick(struct own_launcher *launcher);
/* How the first worker counts as having ended. */
struct ending own_launcher_judge(const struct own_launcher *launcher, struct ending ending,
                                 const char *last_words);
