#include <math.h>

#include "common/clock.h"
#include "common/text.h"
#include "coordinator/base/json.h"
#include "coordinator/cli/platform/platform.h"
#include "coordinator/cli/shared/command.h"
#include "coordinator/logs/lines.h"
#include "coordinator/ui/say.h"

#define SILENCE_MS SECONDS(30) /* the agent sends something twice a second */
#define JSON_OUTPUT_LIMIT (16 * MIB)

/* One node's stdout or stderr. */
struct outlet {
    FILE *to;
    uint32_t node;
    struct lines lines;
    struct buf text;
};

struct remote {
    struct node *node;
    struct outlet outlets[2];
    int exit_code; /* -1 until it has exited */
};

struct fan_out {
    Dt__RunRequest request;
    struct remote *remotes;
    bool json, prefixed;
};

static void add_prefixed(void *context, const char *line, size_t size)
{
    struct outlet *outlet = context;
    bool colours = wants_colour(outlet->to);
    buf_printf(&outlet->text, "[node %u] ", outlet->node);
    text_add_printable(&outlet->text, line, size, colours ? KEEP_COLOURS : DROP_COLOURS);
    buf_add_text(&outlet->text, colours ? "\033[m\n" : "\n");
}

/* All that arrived together is written together, which keeps one node's table in one piece. */
static int show(const struct fan_out *run, struct outlet *outlet, ProtobufCBinaryData data,
                bool last, struct dt_err *err)
{
    struct line_sink sink = {add_prefixed, outlet};
    if (run->prefixed)
        lines_feed(&outlet->lines, (char *)data.data, data.len, sink);
    else
        buf_add(&outlet->text, data.data, data.len);
    if (last)
        lines_finish(&outlet->lines, sink);
    if (run->json && outlet->text.len > JSON_OUTPUT_LIMIT)
        return dt_fail(err, DT_ELIMIT, "without --json", "the output is over the limit of 16 MiB");
    if (run->json || outlet->text.len == 0)
        return 0;
    fwrite(outlet->text.data, 1, outlet->text.len, outlet->to);
    outlet->text.len = 0;
    return fflush(outlet->to) == 0 ? 0 : dt_fail(err, DT_ECANCELLED, NULL, "the output was closed");
}

static int run_once(struct node *node, struct link *link, void *context, struct dt_err *err)
{
    const struct fan_out *run = context;
    struct remote *remote = run->remotes;
    while (remote->node != node)
        remote++;
    Dt__RunRequest request = run->request;
    request.node_index = node->machine.index;
    AUTO(rpc_call_free) struct rpc_call call = {0};
    if (rpc_begin(&call, link, "Run", &request, NEVER, err) < 0)
        return -1;
    call.patience_ms = SILENCE_MS;
    while (remote->exit_code < 0) {
        AUTO(pool_free) struct pool pool = {0};
        const Dt__RunOutput *piece = rpc_expect(&call, &pool, err);
        if (!piece || show(run, &remote->outlets[0], piece->output, piece->exited, err) < 0 ||
            show(run, &remote->outlets[1], piece->errors, piece->exited, err) < 0)
            return -1;
        if (piece->exited)
            remote->exit_code = piece->exit_code & 0xff;
    }
    return 0;
}

static int run_on_node(struct node *node, void *context, struct dt_err *err)
{
    return node_try(node, run_once, context, err);
}

static void print_as_json(struct remote *remotes, size_t count)
{
    AUTO(json_free) cJSON *json = cJSON_CreateArray();
    for (struct remote *remote = remotes; remote < remotes + count; remote++) {
        cJSON *entry = json_add_object(json, NULL);
        json_add_number(entry, "node", remote->node->machine.index);
        json_add_number(entry, "exit_code",
                        remote->exit_code < 0 ? NAN : (double)remote->exit_code);
        json_add_bytes(entry, "stdout", &remote->outlets[0].text);
        json_add_bytes(entry, "stderr", &remote->outlets[1].text);
        json_add_text(entry, "problem", remote->node->failed ? remote->node->err.msg : NULL);
    }
    json_print(json);
}

static int run_everywhere(struct args *args, struct dt_err *err)
{
    struct strings *words = &args->operands.words;
    if (words->count == 0)
        return dt_fail(err, DT_EUSAGE, "dtrain run \"nvidia-smi\"", "there is no command to run");
    AUTO(cluster_close) struct cluster cluster = {0};
    struct nodes nodes;
    if (open_nodes_for_use(args, START_IF_STOPPED, &cluster, &nodes, err) < 0)
        return -1;
    struct fan_out run = {DT__RUN_REQUEST__INIT, POOL_NEW(&args->pool, struct remote, nodes.count),
                          args->settings.json, nodes.count > 1 && !args->settings.json};
    run.request.id = text_random_hex(&args->pool, 16);
    run.request.command = (char *)shell_text(&args->pool, words);
    for (size_t i = 0; i < nodes.count; i++) {
        uint32_t index = nodes.items[i]->machine.index;
        run.remotes[i] = (struct remote){
            nodes.items[i], {{.to = stdout, .node = index}, {.to = stderr, .node = index}}, -1};
    }
    nodes_each(nodes, run_on_node, &run);
    if (args->settings.json)
        print_as_json(run.remotes, nodes.count);

    for (struct remote *remote = run.remotes; remote < run.remotes + nodes.count; remote++) {
        for (size_t i = 0; i < 2; i++) {
            buf_free(&remote->outlets[i].lines.unfinished);
            buf_free(&remote->outlets[i].text);
        }
        if (remote->exit_code > 0) {
            remote->node->failed = true;
            dt_err_set(&remote->node->err, DT_EFAILED, NULL, "the command exited with code %d",
                       remote->exit_code);
        }
    }
    return ferror(stdout) ? 1 : nodes_report(nodes, err);
}

const struct command run_command = {
    .name = "run",
    .operands = "\"COMMAND\"",
    .summary = "run a shell command on all nodes, in the workspace",
    .example = "dtrain run \"tail -20 train.log\"",
    .details =
        "The command runs in the workspace with no standard input, and ends when dtrain does.",
    .settings = {.names = "node json job"},
    .most_words = SIZE_MAX,
    .run = run_everywhere,
    .at_platform = platform_run,
};
