/* What every command is given, and how it is described to dispatch and to --help. */
#pragma once

#include "common/options.h"
#include "coordinator/cluster/await.h"

/* The flags of all commands. Each command's tables say which of them it takes. */
struct args {
    struct pool pool;
    struct operands operands;

    const char *cluster, *provider, *output;
    int64_t node;                             /* EVERY_NODE unless given */
    int64_t timeout_ms, grace_ms, rank, tail; /* -1 unless given */

    struct want want;
    int64_t boot_timeout_ms;

    const char *script, *workdir, *setup, *mesh, *mesh_encrypt, *check, *params;
    struct strings env, secrets, env_files, results;
    int64_t nproc_per_node, max_restarts, barrier_timeout_ms, node_timeout_ms, log_limit;

    bool help, json, yes, all, wait, dry_run, watch;
    bool replace, independent, force_setup, follow, raw, discard;
};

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

struct command {
    const char *name, *operands, *summary, *example;
    const struct option_spec *flags, *more_flags;
    size_t most_words;
    bool takes_command; /* after "--" */
    /* Returns the exit code, or -1 with `err` filled in. */
    int (*run)(struct args *args, struct dt_err *err);
};

extern const struct command search_command, rent_command, status_command, deploy_command,
    ps_command, logs_command, run_command, wait_command, stop_command, ssh_command, fetch_command,
    destroy_command, check_command, doctor_command;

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
/* For commands that only look, and should not wait long for a dead node. */
void make_hurried(struct nodes nodes);
/* The operands as one shell command: a single word as it is, several quoted. "" if none. */
const char *shell_text(struct pool *pool, const struct strings *words);
