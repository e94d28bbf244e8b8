#include <signal.h>
#include <unistd.h>

#include "common/text.h"
#include "common/units.h"
#include "coordinator/cli/platform/platform.h"
#include "coordinator/cli/shared/command.h"
#include "coordinator/machine/shell.h"
#include "proto/enrolment.h"

static int open_shell(struct args *args, struct dt_err *err)
{
    const struct strings *words = &args->operands.words;
    if (words->count && !parse_count(words->items[0], &args->settings.node))
        return dt_fail(err, DT_EUSAGE, "dtrain ssh 0 -- COMMAND", "'%s' is not a node's number",
                       words->items[0]);
    AUTO(cluster_close) struct cluster cluster = {0};
    struct nodes nodes;
    if (open_nodes_for_use(args, ONLY_LOOK, &cluster, &nodes, err) < 0)
        return -1;
    struct node *node = nodes.items[0];
    if (node->machine.state != MACHINE_RUNNING)
        return dt_fail(err, DT_ESTATE, "`dtrain status`", "%s is %s", node_name(&args->pool, node),
                       machine_state_name(node->machine.state));
    if (node->machine.token)
        return dt_fail(err, DT_EUNSUPPORTED, "`dtrain run COMMAND`", "%s is reached without SSH",
                       node_name(&args->pool, node));
    /* A shell is most wanted when the agent is in trouble, so its answer is not needed. */
    nodes_hurry(nodes);
    struct dt_err ignored;
    const char *enter =
        pool_printf(&args->pool,
                    "{ own=$(cat %s/" WORKSPACE_PATH_FILE
                    ") && cd \"$own\" || cd /workspace || cd workspace; } 2>/dev/null",
                    text_shell_quote(&args->pool, node->machine.state_folder));
    if (node_survey(node, false, &ignored) == 0)
        enter = pool_printf(&args->pool, "cd %s",
                            text_shell_quote(&args->pool, node->status->workspace));
    node_disconnect(node);

    const char *command = shell_text(&args->pool, &args->operands.after_break);
    const char *script =
        pool_printf(&args->pool, "%s; %s", enter, *command ? command : "exec \"${SHELL:-sh}\" -l");
    char **argv = shell_login_command(&args->pool, &node->machine, node_ssh_route(node), script);
    signal(SIGPIPE, SIG_DFL);
    execvp(argv[0], argv);
    return dt_fail_errno(err, "cannot run %s", argv[0]);
}

const struct command ssh_command = {
    .name = "ssh",
    .operands = "[I] [-- COMMAND]",
    .summary = "open a shell in a node's workspace (default: the first node)",
    .example = "dtrain ssh 1",
    .settings = {.names = "node job"},
    .most_words = 1,
    .takes_command = true,
    .run = open_shell,
    .at_platform = platform_ssh,
};
