/* The flags of `dtrain-agent run`: torchrun's, with its PET_ variables, and our own. */
#pragma once

#include "agent/logs/say.h"
#include "common/options.h"
#include "lib/settings/job_settings.h"
#include "proto/token.h"

#define UNSET (-1)

struct run_flags {
    struct settings settings; /* first, for the flags that settings_as_flags() makes */
    struct pool *pool;
    struct strings command;
    bool help;

    /* torchrun's. What is not given is NULL, or UNSET. */
    const char *nnodes, *nproc_per_node, *rdzv_backend, *rdzv_endpoint, *rdzv_id, *rdzv_conf;
    const char *master_addr, *local_addr, *role, *signals;
    const char *log_dir, *redirects, *tee, *ranks_filter;
    const char *event_log_handler, *logs_specs, *numa_binding, *stdout_filters, *stderr_filters,
        *prefix_template, *exit_barrier_timeout, *completion, *of_no_effect;
    int64_t node_rank, master_port;
    bool standalone, module, no_python, run_path, virtual_local_rank;

    const char *state, *listen, *advertise, *advertise_mesh, *report_folder;
    int64_t port, mesh_port;
    struct strings masks;
    bool journal, numbers_lines, lists_results, spot_warnings, login_env, login_additions,
        mixed_commands;
    const char *results_to, *results_below;
    int64_t results_every_ms, last_call_ms, parameter_servers;
    bool results_anywhere, results_log, needs_gpus, any_script, opctl;
    int is_host; /* from --rdzv-conf */
};

/* Warns of each that is accepted and cannot be honoured. */
int run_flags_read(struct pool *pool, char **argv, struct run_flags *flags, struct dt_err *err);
void run_flags_print_help(void);
void run_flags_print_manual(void);
