/* What every command is given, and how it is described to dispatch and to --help. */
#pragma once

#include "common/clock.h"
#include "common/options.h"
#include "coordinator/cluster/await.h"
#include "coordinator/cluster/jobs.h"
#include "coordinator/image/settings.h"
#include "coordinator/job/sources.h"
#include "coordinator/pcluster/config.h"
#include "coordinator/runs/run.h"
#include "coordinator/submit/platform.h"

struct args {
    struct settings settings; /* first, for the flags that settings_as_flags() makes */
    struct sources sources;   /* of those */
    struct pool pool;
    struct operands operands;
    const char *program; /* as it was invoked */

    const Dt__StoredRun *record; /* of the run that was named, or NULL */
    struct run run;              /* that run; all zero if none was */

    /* The flags that a command has to itself, which are no settings of a job. */
    const char *file, *listen, *bucket, *job_name, *auth, *forget, *trial;
    int64_t timeout_ms, since_ms, rank, tail; /* -1 unless given */
    int64_t port;
    double new_budget; /* for a run that is taken up, with what it has spent; or 0 */
    struct image_choices image;
    struct pcluster_choices pcluster;
    bool help, all, watch, follow, raw, discard, take_back, live;
    struct {
        const char *text;
        bool is_on;
    } unused; /* for flags that are only accepted */
};

#define ARG(field) .offset = offsetof(struct args, field)

struct command {
    const char *name, *operands, *summary, *example;
    const char *details;            /* for the manual, or NULL */
    struct settings_taken settings; /* besides the COMMON_SETTINGS */
    /* The settings that --help shows first, with spaces between. The rest then get headings. */
    const char *usual;
    const struct option_spec *flags[2]; /* its own */
    size_t most_words;
    bool takes_command;           /* after "--" */
    bool takes_run;               /* as its first word */
    bool takes_file;              /* its settings may also stand in dtrain.yaml */
    bool rents;                   /* so a cluster that has been emptied may get another provider */
    bool takes_over_run;          /* so no follower is to be started for it first */
    const char *const *spellings; /* pairs of an odd one and its flag; ends with NULL */
    /* Returns the exit code, or -1 with `err` filled in. */
    int (*run)(struct args *args, struct dt_err *err);
    /* In its place, where a platform is meant. Such a command also takes the TARGET_SETTINGS. */
    int (*at_platform)(struct args *args, struct platform *platform, struct dt_err *err);
};

/* For a command whose first word is one of these, which end with NULL. Returns which. */
int command_choose_verb(const struct args *args, const char *const *verbs, struct dt_err *err);

/* named_run.c. Takes the run from the words, and has the settings name its cluster. */
int command_take_run(const struct command *command, struct args *args, struct dt_err *err);
const Dt__StoredRun *latest_run_record(struct args *args); /* of the cluster; or NULL */
/* 1 if it still has machines, and no supervisor. 0 if it is over, as it then is made to be. */
int run_is_alive(struct pool *pool, const Dt__StoredRun *record, struct dt_err *err);

struct job_search {
    int64_t deadline; /* for a supervisor on this laptop that has yet to start its job */
    bool is_hurried;
    /* Filled in: */
    struct nodes nodes;
    struct cluster_jobs jobs;
    bool has_no_nodes; /* which is why it failed; the laptop may remember the job */
};

/* Until the cluster's supervisor has fetched and destroyed, if it has one that can be reached. */
void await_end_of_run(const char *cluster, int64_t deadline);
int find_jobs_once_launched(const struct args *args, struct cluster *cluster,
                            struct job_search *search, struct dt_err *err);
/* The platform that the flags mean, or NULL if they mean machines. Fails for an unknown name. */
int choose_platform(struct args *args, enum cluster_purpose purpose,
                    const struct platform_ops **platform, struct dt_err *err);
/* cluster_open() for the cluster and the provider that the flags name. */
int open_cluster(const struct args *args, enum cluster_purpose purpose, struct cluster *cluster,
                 struct dt_err *err);
/* Says why a name is not that of a provider of machines. Returns -1. */
int refuse_provider(const char *given, struct dt_err *err);
/* Opens and lists the cluster that the flags name, and selects its nodes by --node. */
int open_nodes(const struct args *args, enum effort effort, struct cluster *cluster,
               struct nodes *nodes, struct dt_err *err);

/* As open_nodes(), but waits for machines that have only just been rented. */
int open_nodes_once_up(const struct args *args, enum effort effort, struct cluster *cluster,
                       struct nodes *nodes, struct dt_err *err);
/* The same for `run` and `ssh`, after which the machines may hold results. */
int open_nodes_for_use(const struct args *args, enum effort effort, struct cluster *cluster,
                       struct nodes *nodes, struct dt_err *err);
/* The operands as one shell command: a single word as it is, several quoted. "" if none. */
const char *shell_text(struct pool *pool, const struct strings *words);
