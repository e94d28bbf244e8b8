/* The slurm provider. All goes through a shell on a login node, and the shared file system:
 *
 *     FOLDER/CLUSTER/workspace/          the code, the data and the results
 *     FOLDER/CLUSTER/jobs/ID/record      KEY=VALUE lines, only ever appended; `format` is 1
 *     FOLDER/CLUSTER/jobs/ID/log         the journal, and status.N beside it */
#pragma once

#include "common/spawn.h"
#include "coordinator/submit/platform.h"

#define SLURM_NAME_PREFIX "dtrain-"
#define PARALLELCLUSTER_FOLDER "/opt/parallelcluster"

/* head.c */
int slurm_open(struct platform *platform, struct dt_err *err);
const char *slurm_head(struct platform *platform, struct machine *out, struct dt_err *err);
/* From the user's home, unless it is absolute. `cluster` may be NULL. */
char *slurm_folder(const struct platform *platform, const char *cluster);

enum slurm_shell {
    ANY_SHELL,  /* that finds Slurm's commands */
    LOGIN_SHELL /* whose environment a job then inherits */
};

/* Runs a script that is safe to repeat, in the home folder, and again if Slurm is busy. Appends
 * what it prints, up to about 1 MiB. */
int slurm_run(struct platform *platform, enum slurm_shell shell, const char *script,
              struct buf *out, struct dt_err *err);

/* workspace.c. Both have an agent serve on the login node for as long as they take. */
int slurm_prepare(struct platform *platform, const struct submission *submission,
                  struct dt_err *err);
int slurm_fetch(struct platform *platform, const struct platform_job *job, const char *path,
                const char *folder, size_t *files, uint64_t *bytes, struct dt_err *err);

/* submit.c */
int slurm_submit(struct platform *platform, const struct submission *submission,
                 struct platform_job *out, struct dt_err *err);

/* queue.c */
int slurm_list(struct platform *platform, struct platform_jobs *out, struct dt_err *err);
int slurm_poll(struct platform *platform, const struct platform_job *job, struct platform_job *out,
               struct dt_err *err);
