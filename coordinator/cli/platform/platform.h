/* The commands, where a platform is meant. */
#pragma once

#include "coordinator/cli/shared/command.h"
#include "coordinator/results/fetch.h"

/* dispatch.c */
int platform_dispatch(const struct command *command, struct args *args, struct dt_err *err);

/* launch.c */
int platform_launch(struct args *args, struct platform *platform, struct dt_err *err);

/* show.c */
int platform_status(struct args *args, struct platform *platform, struct dt_err *err);
int platform_list_jobs(struct args *args, struct platform *platform, struct dt_err *err);

/* end.c */
int platform_wait(struct args *args, struct platform *platform, struct dt_err *err);
int platform_stop(struct args *args, struct platform *platform, struct dt_err *err);
int platform_destroy(struct args *args, struct platform *platform, struct dt_err *err);

/* results.c. In the second, results that cannot be had are only mentioned. */
int platform_fetch(struct args *args, struct platform *platform, struct dt_err *err);
int platform_fetch_all(struct platform *platform, struct platform_job *job, const char *folder,
                       struct fetched *fetched, struct dt_err *err);

/* head.c */
int platform_ssh(struct args *args, struct platform *platform, struct dt_err *err);
int platform_run(struct args *args, struct platform *platform, struct dt_err *err);
