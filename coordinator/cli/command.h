/* What every command is given, and how it is described to dispatch and to --help. */
#pragma once

#include "common/clock.h"
#include "common/options.h"
#include "coordinator/cluster/await.h"
#include "coordinator/cluster/jobs.h"
#include "coordinator/image/settings.h"
#include "coordinator/pcluster/config.h"
#include "coordinator/submit/platform.h"
#include "lib/job/checkpoint_settings.h"

/* The flags of all commands. Each command's tables say which of them it takes. */
struct args {
    struct pool pool;
    struct operands operands;

    const char *cluster, *provider, *output;
    int64_t node;                             /* EVERY_NODE unless given */
    int64_t timeout_ms, grace_ms, rank, tail; /* -1 unless given */

    struct requirements requirements;
    int64_t boot_timeout_ms;

    const char *script, *workdir, *setup, *mesh, *mesh_encrypt, *check, *params;
    const char *notify, *listen;
    int64_t port;
    struct strings env, secrets, env_files, results, metrics;
    int64_t nproc_per_node, max_restarts, barrier_timeout_ms, node_timeout_ms, log_limit;

    const char *framework, *train_data_gcs, *backend, *bucket;
    struct strings data;
    struct image_choices image;
    struct pcluster_choices pcluster;

    struct checkpoint_choices checkpoints;
    const char *resume_from;
    int64_t hang_timeout_ms, idle_timeout_ms;
    double budget, max_hours;

    struct platform_target target;
    struct placement placement;
    const char *job, *job_name, *auth;

    const char *program; /* as it was invoked */
    const char *file, *nodes;
    int64_t spares, on_demand_after_ms, keep_ms;

    bool fresh, detach, quiet;
    bool help, json, yes, all, wait, dry_run, watch;
    bool replace, independent, force_setup, follow, raw, discard;
};

#define DEFAULT_BARRIER_TIMEOUT_MS MINUTES(30)

struct args args_defaults(void);

#define ARG(field) offsetof(struct args, field)

#define JSON_FLAG                                                                                  \
    {                                                                                              \
        "json", 0, OPTION_SWITCH, ARG(json), NULL, "print the result as JSON"                      \
    }
#define YES_FLAG                                                                                   \
    {                                                                                              \
        "yes", 'y', OPTION_SWITCH, ARG(yes), NULL, "ask no questions"                              \
    }
#define NODE_FLAG                                                                                  \
    {                                                                                              \
        "node", 0, OPTION_COUNT, ARG(node), "I", "only this node"                                  \
    }
#define BOOT_TIMEOUT_FLAG                                                                          \
    {                                                                                              \
        "boot-timeout", 0, OPTION_DURATION, ARG(boot_timeout_ms), "DURATION",                      \
            "for rented machines to come up; default: 45m"                                         \
    }

#define MESH_FLAGS                                                                                 \
    {"mesh", 0, OPTION_TEXT, ARG(mesh), "auto|on|off", "carry the workers' traffic across NAT"},   \
    {                                                                                              \
        "mesh-encrypt", 0, OPTION_TEXT, ARG(mesh_encrypt), "on|off", "default: on"                 \
    }

#define SUPERVISOR_FLAGS                                                                           \
    {"detach", 'd', OPTION_SWITCH, ARG(detach), NULL, "supervise in the background"},              \
        {"output",    'o',   OPTION_TEXT,                                                          \
         ARG(output), "DIR", "for the results; default: dtrain-results/JOB"},                      \
    {                                                                                              \
        "quiet", 'q', OPTION_SWITCH, ARG(quiet), NULL, "do not show the workers' output"           \
    }

enum {
    FLAG_TABLES = 5
};

struct command {
    const char *name, *operands, *summary, *example;
    const struct option_spec *flags[FLAG_TABLES];
    size_t most_words;
    bool takes_command;           /* after "--" */
    bool takes_file;              /* its flags may also stand in dtrain.yaml */
    const char *const *spellings; /* pairs of an odd one and its flag; ends with NULL */
    /* Returns the exit code, or -1 with `err` filled in. */
    int (*run)(struct args *args, struct dt_err *err);
    /* In its place, where a job provider is meant. Such a command also takes the target's flags. */
    int (*at_platform)(struct args *args, struct platform *provider, struct dt_err *err);
};

extern const struct command search_command, rent_command, status_command, deploy_command,
    ps_command, logs_command, run_command, wait_command, stop_command, ssh_command, fetch_command,
    destroy_command, check_command, doctor_command, launch_command, supervise_command,
    events_command, cost_command, jobs_command, top_command, serve_command, forward_command,
    data_command, init_command, image_command, opctl_command, aws_command, pcluster_command;

/* For a command whose first word is one of these, which end with NULL. Returns which. */
int command_choose_verb(const struct args *args, const char *const *verbs, struct dt_err *err);

struct job_search {
    int64_t deadline; /* for a supervisor on this laptop that has yet to start its job */
    bool is_hurried;
    /* Filled in: */
    struct nodes nodes;
    struct cluster_jobs jobs;
    bool has_no_nodes; /* which is why it failed; the laptop may remember the job */
};

int find_jobs_once_launched(const struct args *args, struct cluster *cluster,
                            struct job_search *search, struct dt_err *err);
/* Opens and lists the cluster that the flags name, and selects its nodes by --node. */
int open_nodes(const struct args *args, enum effort effort, struct cluster *cluster,
               struct nodes *nodes, struct dt_err *err);
struct patience patience_for(const struct args *args, const struct cluster *cluster);
/* As open_nodes(), but waits for machines that have only just been rented. */
int open_nodes_once_up(const struct args *args, enum effort effort, struct cluster *cluster,
                       struct nodes *nodes, struct dt_err *err);
/* The same for `run` and `ssh`, after which the machines may hold results. */
int open_nodes_for_use(const struct args *args, enum effort effort, struct cluster *cluster,
                       struct nodes *nodes, struct dt_err *err);
/* The operands as one shell command: a single word as it is, several quoted. "" if none. */
const char *shell_text(struct pool *pool, const struct strings *words);
