#include "agent/run/flags.h"

#include <ctype.h>
#include <string.h>

#include "common/clock.h"
#include "common/env.h"
#include "common/text.h"
#include "common/units.h"

#define AT(field) .offset = offsetof(struct run_flags, field)

static const struct option_spec torchrun_flags[] = {
    {"nnodes", 0, OPTION_TEXT, AT(nnodes), "N|MIN:MAX", "default: 1, or the platform's"},
    {"nproc-per-node", 0, OPTION_TEXT, AT(nproc_per_node), "N|gpu|xpu|cpu|auto",
     "default: 1; on a platform, one for each GPU"},
    {"node-rank", 0, OPTION_COUNT, AT(node_rank), "R", "from 0, which leads"},
    {"master-addr", 0, OPTION_TEXT, AT(master_addr), "HOST", "where others reach node 0"},
    {"master-port", 0, OPTION_COUNT, AT(master_port), "PORT", "default: 29500", .most = UINT16_MAX},
    {"rdzv-endpoint", 0, OPTION_TEXT, AT(rdzv_endpoint), "HOST:PORT", "in place of those two"},
    {"rdzv-backend", 0, OPTION_TEXT, AT(rdzv_backend), "static|c10d",
     "with c10d, the endpoint's host gives out the ranks"},
    {"rdzv-id", 0, OPTION_TEXT, AT(rdzv_id), "ID", "the job's name"},
    {"rdzv-conf", 0, OPTION_TEXT, AT(rdzv_conf), "K=V,...",
     "timeout, join_timeout, last_call_timeout and is_host"},
    {"standalone", 0, OPTION_SWITCH, AT(standalone), NULL, "this node alone"},
    {"local-addr", 0, OPTION_TEXT, AT(local_addr), "HOST", "where others reach this node"},
    {"signals-to-handle", 0, OPTION_TEXT, AT(signals), "NAMES",
     "passed to the workers, which ends the job"},
    {"module", 'm', OPTION_SWITCH, AT(module), NULL, "run the script as by python -m"},
    {"no-python", 0, OPTION_SWITCH, AT(no_python), NULL, "run it as a program"},
    {"run-path", 0, OPTION_SWITCH, AT(run_path), NULL,
     "run it as a Python file, whatever else is said"},
    {"role", 0, OPTION_TEXT, AT(role), "NAME", "ROLE_NAME; default: default"},
    {"virtual-local-rank", 0, OPTION_SWITCH, AT(virtual_local_rank), NULL,
     "show each worker one GPU, and LOCAL_RANK=0"},
    {"log-dir", 0, OPTION_TEXT, AT(log_dir), "DIR", "for --redirects and --tee"},
    {"redirects", 'r', OPTION_TEXT, AT(redirects), "N|RANK:N,...",
     "to files: 1 stdout, 2 stderr, 3 both"},
    {"tee", 't', OPTION_TEXT, AT(tee), "N|RANK:N,...",
     "to files, and with a prefix to the console"},
    {"local-ranks-filter", 0, OPTION_TEXT, AT(ranks_filter), "RANKS",
     "whose output the console shows"},
    {"monitor-interval", 0, OPTION_TEXT, AT(of_no_effect), "SECONDS",
     "needless: an exit is seen at once"},
    {"start-method", 0, OPTION_TEXT, AT(of_no_effect), "METHOD",
     "needless: each worker is a new program"},
    {"event-log-handler", 0, OPTION_TEXT, AT(event_log_handler), "NAME", "not honoured"},
    {"logs-specs", 0, OPTION_TEXT, AT(logs_specs), "NAME", "not honoured"},
    {"numa-binding", 0, OPTION_TEXT, AT(numa_binding), "MODE", "not honoured"},
    {"duplicate-stdout-filters", 0, OPTION_TEXT, AT(stdout_filters), "TEXTS", "not honoured"},
    {"duplicate-stderr-filters", 0, OPTION_TEXT, AT(stderr_filters), "TEXTS", "not honoured"},
    {"log-line-prefix-template", 0, OPTION_TEXT, AT(prefix_template), "TEXT",
     "for --tee, with ${rank}, ${local_rank}, ${role_name} and ${hostname}"},
    {"exit-barrier-timeout", 0, OPTION_TEXT, AT(exit_barrier_timeout), "SECONDS", "not honoured"},
    {"print-completion", 0, OPTION_TEXT, AT(completion), "SHELL", "refused: it is torchrun's own"},
    {0},
};

static const struct option_spec own_flags[] = {
    {"listen", 0, OPTION_TEXT, AT(listen), "ADDRESS", "default: all, unless node 0 is on loopback"},
    {"mixed-commands", 0, OPTION_SWITCH, AT(mixed_commands), NULL,
     "the nodes may run different commands"},
    {"port", 0, OPTION_COUNT, AT(port), "PORT", "to listen on; on node 0, default: the endpoint's",
     .most = UINT16_MAX},
    {"mesh-port", 0, OPTION_COUNT, AT(mesh_port), "PORT", "a second one, for workers' traffic",
     .most = UINT16_MAX},
    {"advertise", 0, OPTION_TEXT, AT(advertise), "HOST:PORT", "where others reach --port"},
    {"advertise-mesh", 0, OPTION_TEXT, AT(advertise_mesh), "HOST:PORT",
     "where others reach --mesh-port"},
    {"state", 0, OPTION_TEXT, AT(state), "DIR", "for its own files; default: $TMPDIR"},
    {"login-env", 0, OPTION_SWITCH, AT(login_env), NULL, "run programs as a login shell would"},
    {"login-additions", 0, OPTION_SWITCH, AT(login_additions), NULL,
     "the same, but variables that are set stay"},
    {"mask", 0, OPTION_REPEATED, AT(masks), "NAME", "hide this variable's value in all output"},
    {"spot-warnings", 0, OPTION_SWITCH, AT(spot_warnings), NULL, "take EC2's warning as TERM"},
    {"journal", 0, OPTION_SWITCH, AT(journal), NULL, "tag each line, and add the node's state"},
    {"line-numbers", 0, OPTION_SWITCH, AT(numbers_lines), NULL, "and start each with #N"},
    {"report-dir", 0, OPTION_TEXT, AT(report_folder), "DIR", "keep that state in a file here"},
    {"list-results", 0, OPTION_SWITCH, AT(lists_results), NULL,
     "and at the end, a list of results"},
    {"results-to", 0, OPTION_TEXT, AT(results_to), "DIR", "copy the results to a mounted bucket"},
    {"results-below", 0, OPTION_TEXT, AT(results_below), "PATH", "the job's folder in that"},
    {"results-every", 0, OPTION_DURATION, AT(results_every_ms), "DURATION",
     "how often to copy them, besides at the end", .fallback = "1m", .least = SECONDS(1)},
    {"results-anywhere", 0, OPTION_SWITCH, AT(results_anywhere), NULL,
     "in a container: also from outside this folder"},
    {"results-log", 0, OPTION_SWITCH, AT(results_log), NULL, "add the journal to them"},
    {"needs-gpus", 0, OPTION_SWITCH, AT(needs_gpus), NULL, "fail on a node that shows no GPU"},
    {"any-script", 0, OPTION_SWITCH, AT(any_script), NULL,
     "run a program as it is, and a .sh file with bash"},
    {"parameter-servers", 0, OPTION_COUNT, AT(parameter_servers), "N",
     "tensorflow: the last N nodes; node 0 is the chief"},
    {"opctl", 0, OPTION_SWITCH, AT(opctl), NULL, "set OCI__MODE, and keep OCI__SYNC_DIR"},
    {"help", 'h', OPTION_SWITCH, AT(help), NULL, "show this"},
    {0},
};

/* Those of the settings that are torchrun's flags too. Its --nproc-per-node takes more values. */
#define TORCHRUN_SETTINGS "max-restarts grace"

/* torchrun's come first and together, as an abbreviation means what it would there. */
static const struct option_spec *const *make_tables(struct pool *pool)
{
    const struct option_spec *parts[] = {
        torchrun_flags,
        settings_as_flags(pool, AGENT_RUN, (struct settings_taken){.names = TORCHRUN_SETTINGS}),
        settings_as_flags(
            pool, AGENT_RUN,
            (struct settings_taken){AGENT_SETTINGS, .except = TORCHRUN_SETTINGS " nproc-per-node"}),
        own_flags,
    };
    const struct option_spec *tables[] = {options_join(pool, parts[0], parts[1]),
                                          options_join(pool, parts[2], parts[3]), NULL};
    return pool_copy(pool, tables, sizeof tables);
}

void run_flags_print_manual(void)
{
    AUTO(pool_free) struct pool pool = {0};
    options_print_manual(stdout, make_tables(&pool));
}

void run_flags_print_help(void)
{
    AUTO(pool_free) struct pool pool = {0};
    puts("usage: dtrain-agent run [FLAGS] SCRIPT [ARGS]\n\nRuns this node's part of a job, in "
         "place of torchrun.\n");
    options_print(stdout, make_tables(&pool));
    puts("\nexample: dtrain-agent run --nnodes 2 --node-rank 0 --master-addr box1 train.py");
}

/* As flags, which later ones then overrule. */
static int read_variables(struct run_flags *flags, const struct option_spec *const *tables,
                          struct dt_err *err)
{
    flags->prefix_template = env_own("TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE");
    const char *grace = env_own("TORCH_ELASTIC_SHUTDOWN_TIMEOUT");
    if (grace && !parse_duration(grace, &flags->settings.grace_ms))
        return dt_fail(err, DT_EUSAGE, NULL,
                       "TORCH_ELASTIC_SHUTDOWN_TIMEOUT must be seconds, not '%s'", grace);
    for (const struct option_spec *spec = tables[0]; spec->name; spec++) {
        char *variable = pool_printf(flags->pool, "PET_%s", spec->name);
        for (char *at = variable; *at; at++)
            *at = (char)(*at == '-' ? '_' : toupper(*at));
        const char *value = env_own(variable);
        int64_t is_on = 1;
        if (value && spec->kind == OPTION_SWITCH && !parse_count(value, &is_on))
            return dt_fail(err, DT_EUSAGE, NULL, "%s must be 0 or 1, not '%s'", variable, value);
        if (!value || !is_on)
            continue;
        char *argv[] = {spec->kind == OPTION_SWITCH
                            ? pool_printf(flags->pool, "--%s", spec->name)
                            : pool_printf(flags->pool, "--%s=%s", spec->name, value),
                        NULL};
        if (options_parse(flags->pool, tables, argv, flags, &(struct operands){0}, err) < 0)
            return dt_wrap(err, "%s", variable);
    }
    return 0;
}

static int read_rendezvous_settings(struct run_flags *flags, struct dt_err *err)
{
    char *rest = pool_string(flags->pool, flags->rdzv_conf ? flags->rdzv_conf : "");
    for (char *value; (value = text_split(&rest, ','));) {
        const char *key = text_trim(text_split(&value, '='));
        int64_t timeout_ms;
        if (!*key && !value)
            continue;
        if (!value || !*(value = text_trim(value)))
            return dt_fail(err, DT_EUSAGE, NULL,
                           "--rdzv-conf takes KEY=VALUE,..., and '%s' has no value", key);
        if (text_equal(key, "is_host")) {
            flags->is_host = strchr("1tTyY", *value) != NULL;
        } else if (!text_equal(key, "timeout") && !text_equal(key, "join_timeout") &&
                   !text_equal(key, "last_call_timeout")) {
            agent_say("%s in --rdzv-conf is not honoured", key);
        } else if (!parse_duration(value, &timeout_ms)) {
            return dt_fail(err, DT_EUSAGE, NULL, "%s in --rdzv-conf must be seconds, not '%s'", key,
                           value);
        } else if (text_equal(key, "last_call_timeout")) {
            flags->last_call_ms = timeout_ms;
        } else if (timeout_ms < SECONDS(1)) {
            return dt_fail(err, DT_EUSAGE, NULL, "%s in --rdzv-conf is at least 1s", key);
        } else if (!flags->settings.given.barrier_timeout_ms) {
            SETTINGS_GIVE(&flags->settings, barrier_timeout_ms, timeout_ms);
        }
    }
    return 0;
}

static void warn_of_the_unhonoured(const struct run_flags *flags)
{
    const struct {
        const char *name, *value, *usual;
    } all[] = {
        {"event-log-handler", flags->event_log_handler, "null"},
        {"logs-specs", flags->logs_specs, "default"},
        {"numa-binding", flags->numa_binding, ""},
        {"duplicate-stdout-filters", flags->stdout_filters, ""},
        {"duplicate-stderr-filters", flags->stderr_filters, ""},
        {"exit-barrier-timeout", flags->exit_barrier_timeout, ""},
    };
    for (size_t i = 0; i < COUNT_OF(all); i++)
        if (all[i].value && !text_equal(all[i].value, all[i].usual))
            agent_say("--%s is not honoured; the job runs without it", all[i].name);
}

int run_flags_read(struct pool *pool, char **argv, struct run_flags *flags, struct dt_err *err)
{
    const struct option_spec *const *tables = make_tables(pool);
    *flags = (struct run_flags){settings_defaults(pool, AGENT_RUN), pool, .is_host = UNSET};
    options_set_defaults(pool, tables, flags);
    flags->node_rank = flags->master_port = UNSET;
    flags->last_call_ms = SECONDS(30); /* torchrun's */
    struct operands operands = {.first_word_breaks = true, .takes_abbreviations = true};
    if (read_variables(flags, tables, err) < 0 ||
        options_parse(pool, tables, argv, flags, &operands, err) < 0 ||
        read_rendezvous_settings(flags, err) < 0)
        return -1;
    flags->command = operands.after_break;
    if (flags->completion)
        return dt_fail(err, DT_EUSAGE, "torchrun --print-completion",
                       "there is no completion of torchrun here");
    if (!flags->help && flags->command.count == 0)
        return dt_fail(err, DT_EUSAGE, "dtrain-agent run train.py", "there is nothing to run");
    warn_of_the_unhonoured(flags);
    return 0;
}
