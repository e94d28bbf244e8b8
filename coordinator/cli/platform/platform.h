/* The commands, where a job provider is meant. */
#pragma once

#include "coordinator/cli/command.h"
#include "coordinator/results/fetch.h"

#define OCI_ACCOUNT_FLAGS                                                                          \
    {"oci-config", 0, OPTION_TEXT, ARG(target.oci_config), "FILE", "oci; default: ~/.oci/config"}, \
    {                                                                                              \
        "oci-profile", 0, OPTION_TEXT, ARG(target.oci_profile), "NAME", "oci; default: DEFAULT"    \
    }

/* dispatch.c. The second has those that `launch` has of its own, or cannot use. */
extern const struct option_spec target_flags[], later_target_flags[];
int platform_dispatch(const struct command *command, struct args *args, struct dt_err *err);

/* launch.c */
extern const struct option_spec placement_flags[];
int platform_launch(struct args *args, struct platform *provider, struct dt_err *err);
/* order.c: from launch's flags to what is submitted. */
int platform_order(struct args *args, struct platform *provider, struct bundle *bundle,
                   struct submission *submission, struct dt_err *err);

/* keep.c. May make a bucket. */
int platform_keep_results(struct args *args, struct platform *provider,
                          struct submission *submission, struct dt_err *err);

/* show.c */
int platform_status(struct args *args, struct platform *provider, struct dt_err *err);

/* end.c */
int platform_wait(struct args *args, struct platform *provider, struct dt_err *err);
int platform_stop(struct args *args, struct platform *provider, struct dt_err *err);
int platform_destroy(struct args *args, struct platform *provider, struct dt_err *err);

/* results.c. In the second, results that cannot be had are only mentioned. */
int platform_fetch(struct args *args, struct platform *provider, struct dt_err *err);
int platform_fetch_all(struct platform *provider, struct platform_job *job, const char *folder,
                       struct fetched *fetched, struct dt_err *err);

/* head.c */
int platform_ssh(struct args *args, struct platform *provider, struct dt_err *err);
int platform_run(struct args *args, struct platform *provider, struct dt_err *err);
