#include <unistd.h>

#include "common/clock.h"
#include "common/spawn.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/base/agent_binary.h"
#include "coordinator/base/checkup.h"
#include "coordinator/base/json.h"
#include "coordinator/cli/shared/command.h"
#include "coordinator/doctor/live.h"

#define LIVE_SETTINGS "budget gpu region disk image yes"

static void check_home(struct checkup *checkup)
{
    const char *probe = home_path(checkup->pool, "doctor-probe");
    const char *home = path_parent(checkup->pool, probe);
    struct dt_err err;
    if (folder_make(home, 0700, &err) < 0 ||
        file_replace(probe, "", 1, 0600, SURVIVES_CRASH, &err) < 0)
        checkup_add(checkup, "home", FINDING_PROBLEM,
                    "set DTRAIN_HOME to a folder that you can write", "%s", err.msg);
    else
        checkup_add(checkup, "home", FINDING_OK, NULL, "%s", home);
    unlink(probe);
}

static void check_agent(struct checkup *checkup)
{
    struct strings carried = {0};
    EACH_AGENT_BINARY (agent)
        strings_add(checkup->pool, &carried, agent->platform);
    bool runs_here = agent_binary_for_laptop(&(struct dt_err){0});
    checkup_add(checkup, "agent", runs_here ? FINDING_OK : FINDING_NOTE,
                runs_here ? NULL : "it cannot run here, so use any provider but local",
                DTRAIN_VERSION " for %s, %s", strings_join(checkup->pool, &carried, " and "),
                format_size(agent_binaries()->size).text);
}

/* The program's last words, or NULL if it failed. */
static const char *ask_program(struct pool *pool, char *const *argv)
{
    AUTO(captured_free) struct captured result = {0};
    struct dt_err ignored;
    if (spawn_capture(argv, NULL, 0, SECONDS(30), &result, &ignored) < 0 || result.exit_code != 0)
        return NULL;
    return pool_string(pool,
                       text_trim(buf_text(result.output.len ? &result.output : &result.errors)));
}

static void check_ssh(struct checkup *checkup, bool needed)
{
    const char *version = ask_program(checkup->pool, (char *[]){"ssh", "-V", NULL});
    char *pins_keys[] = {"ssh", "-G", "-o", "StrictHostKeyChecking=accept-new", "localhost", NULL};
    enum finding_level bad = needed ? FINDING_PROBLEM : FINDING_NOTE;
    if (!version)
        checkup_add(checkup, "ssh", bad, "install OpenSSH's client", "not found");
    else if (!ask_program(checkup->pool, pins_keys))
        checkup_add(checkup, "ssh", bad, "`ssh -G localhost` shows any error in ~/.ssh/config",
                    "%s is older than 7.6, or its configuration is broken", version);
    else
        checkup_add(checkup, "ssh", FINDING_OK, NULL, "%s", version);
}

static void check_pytorch(struct checkup *checkup)
{
    char *script =
        "python=${PYTHON_EXEC:-$(command -v python || command -v python3)}; \"$python\" -c "
        "'import importlib.metadata as m, sys; print(m.version(\"torch\"), \"in\", "
        "sys.executable)'";
    const char *found = ask_program(checkup->pool, (char *[]){"/bin/sh", "-c", script, NULL});
    checkup_add(checkup, "pytorch", found ? FINDING_OK : FINDING_NOTE,
                found ? NULL
                      : "nothing, unless you want to train on this laptop; then activate an "
                        "environment that has it",
                "%s", found ? found : "not found in this shell's Python");
}

static void check_nodes(struct checkup *checkup, struct cluster *cluster)
{
    struct dt_err err;
    if (cluster_list(cluster, ONLY_LOOK, &err) < 0) {
        checkup_add(checkup, "cluster", FINDING_PROBLEM, err.hint, "%s", err.msg);
        return;
    }
    nodes_hurry(cluster->nodes);
    size_t answering = cluster->nodes.count - nodes_survey(cluster->nodes, false);
    for (size_t i = 0; i < cluster->nodes.count; i++) {
        const struct node *node = cluster->nodes.items[i];
        bool will_start = node->err.code == DT_ENOTFOUND && !*node->err.hint;
        if (node->failed)
            checkup_add(checkup, "cluster", will_start ? FINDING_NOTE : FINDING_PROBLEM,
                        will_start ? "`dtrain run true` starts it" : node->err.hint, "%s: %s",
                        node_name(checkup->pool, node), node->err.msg);
    }
    if (answering == cluster->nodes.count)
        checkup_add(checkup, "cluster", FINDING_OK, NULL, "'%s' has %zu node%s%s", cluster->name,
                    answering, text_plural(answering), answering ? ", all answering" : "");
}

static int print_findings(const struct checkup *checkup, bool as_json)
{
    AUTO(json_free) cJSON *json = cJSON_CreateArray();
    for (size_t i = 0; i < checkup->count; i++) {
        const struct finding *finding = &checkup->findings[i];
        cJSON *entry = json_add_object(json, NULL);
        json_add_text(entry, "check", finding->subject);
        json_add_text(entry, "result", finding_level_name(finding->level));
        json_add_text(entry, "detail", finding->detail);
        json_add_text(entry, "remedy", finding->remedy);
        if (!as_json)
            printf("%-8s %-9s %s\n", finding_level_name(finding->level), finding->subject,
                   text_printable(checkup->pool, finding->detail));
        if (!as_json && *finding->remedy)
            printf("%18s try: %s\n", "", text_printable(checkup->pool, finding->remedy));
    }
    if (as_json)
        json_print(json);
    return checkup_is_healthy(checkup) ? 0 : 1;
}

static int check_flags(const struct args *args, struct dt_err *err)
{
    EACH_SETTING (row)
        if (!args->live && setting_is_among(row, LIVE_SETTINGS) &&
            setting_is_given(row, &args->settings))
            return dt_fail(err, DT_EUSAGE, "dtrain doctor --live", "--%s is only for --live",
                           row->name);
    return 0;
}

static int doctor(struct args *args, struct dt_err *err)
{
    AUTO(cluster_close) struct cluster cluster = {0};
    struct checkup checkup = {.pool = &args->pool};
    if (check_flags(args, err) < 0 || home_check(err) < 0)
        return -1;
    const struct platform_ops *platform;
    if (choose_platform(args, TO_USE, &platform, err) < 0)
        return -1;
    bool opened = !platform && open_cluster(args, TO_USE, &cluster, err) == 0;
    if (!platform && !opened && err->code == DT_EUSAGE)
        return -1;
    if (args->live && (platform || (opened && !cluster_bills(&cluster))))
        return dt_fail(err, DT_EUSAGE, "--provider vast, runpod or aws",
                       "--live tries rented machines, and %s rents none",
                       platform ? platform->name : cluster.asked_for);
    check_home(&checkup);
    check_agent(&checkup);
    check_ssh(&checkup, !opened || !text_equal(cluster.asked_for, "local"));
    check_pytorch(&checkup);
    bool can_list = opened;
    EACH_PROVIDER (provider, &cluster) {
        if (provider->ops->examine)
            provider->ops->examine(provider, cluster.record.ssh_key, &checkup);
        can_list &= provider_is_set_up(provider->ops);
    }
    if (can_list)
        check_nodes(&checkup, &cluster);
    if (platform)
        checkup_add(&checkup, platform->name, FINDING_NOTE, "`dtrain jobs`",
                    "its credentials were not tried");
    else if (!opened)
        checkup_add(&checkup, "cluster", FINDING_PROBLEM, err->hint, "%s", err->msg);
    if (args->live && checkup_is_healthy(&checkup) &&
        live_check(args->program, &args->settings, cluster.asked_for, &checkup, err) < 0)
        return -1;
    return print_findings(&checkup, args->settings.json);
}

static const struct option_spec flags[] = {
    {"live", 0, OPTION_SWITCH, ARG(live), NULL,
     "also rent two machines for some cents, and try them",
     .details =
         "It asks first. It tries NCCL through the mesh, a checkpoint, a stop and a destroy, "
         "and writes a report without secrets in the current folder."},
    {0},
};

const struct command doctor_command = {
    .name = "doctor",
    .operands = "",
    .summary = "test this laptop's set-up, and say how to mend it",
    .example = "dtrain doctor\n         dtrain doctor --live",
    .settings = {.names = LIVE_SETTINGS " json"},
    .flags = {flags},
    .run = doctor,
};
