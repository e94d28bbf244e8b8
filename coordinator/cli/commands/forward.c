/* A node's port on this laptop's loopback, through its agent, so that no sshd need allow it. */
#include <stdlib.h>
#include <string.h>

#include "common/io.h"
#include "common/net.h"
#include "common/text.h"
#include "common/thread.h"
#include "common/units.h"
#include "coordinator/cli/shared/command.h"
#include "coordinator/ui/say.h"
#include "proto/forwarding.h"

#define RETRY_MS 100

struct caller {
    struct node node; /* a link of its own, as each carries one call */
    int fd;
    uint32_t port;
};

static int carry(struct node *node, struct link *link, void *context, struct dt_err *err)
{
    (void)node;
    const struct caller *caller = context;
    AUTO(pool_free) struct pool pool = {0};
    AUTO(rpc_call_free) struct rpc_call call = {0};
    Dt__Forwarded request = DT__FORWARDED__INIT;
    request.port = caller->port;
    if (rpc_begin(&call, link, "Forward", NULL, NEVER, err) < 0 ||
        rpc_send(&call, &request, err) < 0 || !rpc_expect(&call, &pool, err))
        return -1;
    forwarding_run(&call, caller->fd);
    return 0;
}

static void *serve_caller(void *argument)
{
    struct caller *caller = argument;
    struct dt_err err;
    if (node_try(&caller->node, carry, caller, &err) < 0) {
        say_warning("node %u: %s", caller->node.machine.index, err.msg);
        net_reset_on_close(caller->fd);
    }
    io_close(&caller->fd);
    node_free(&caller->node);
    free(caller);
    return NULL;
}

static int read_ports(struct args *args, int64_t *here, int64_t *there, struct dt_err *err)
{
    const struct strings *words = &args->operands.words;
    char *rest = pool_string(&args->pool, words->count ? words->items[0] : ""),
         *first = text_split(&rest, ':');
    if (!parse_count(first, here) || !parse_count(rest ? rest : first, there) ||
        *here > UINT16_MAX || *there < 1 || *there > UINT16_MAX)
        return dt_fail(err, DT_EUSAGE, "dtrain forward 6006",
                       "forward takes PORT or LOCAL_PORT:PORT");
    return 0;
}

static int forward(struct args *args, struct dt_err *err)
{
    AUTO(cluster_close) struct cluster cluster = {0};
    struct nodes nodes;
    int64_t here, there;
    if (read_ports(args, &here, &there, err) < 0 ||
        open_nodes(args, ONLY_LOOK, &cluster, &nodes, err) < 0)
        return -1;
    nodes_glance(nodes);
    const struct node *node = nodes.items[0];
    for (size_t i = 0; i < nodes.count; i++) {
        const Dt__JobStatus *job = nodes.items[i]->status ? nodes.items[i]->status->job : NULL;
        node = job && job->n_workers && job->workers[0]->rank == 0 ? nodes.items[i] : node;
    }
    if (node->failed)
        return nodes_report((struct nodes){(struct node **)&node, 1}, err);
    for (size_t i = 0; i < nodes.count; i++)
        node_disconnect(nodes.items[i]);
    AUTO(io_close) int listener = net_listen("127.0.0.1", (int)here, err);
    if (listener < 0) {
        dt_err_hint(err, "dtrain forward 0:%lld", (long long)there);
        return -1;
    }
    printf("http://127.0.0.1:%d/\n", net_local_port(listener));
    fflush(stdout);
    say("that leads to port %lld of node %u, until Ctrl-C", (long long)there, node->machine.index);
    for (;;) {
        int fd = net_accept(listener, NEVER);
        if (fd < 0) {
            clock_sleep(RETRY_MS);
            continue;
        }
        struct caller *caller = xcalloc(1, sizeof *caller);
        node_init(&caller->node, &node->machine);
        caller->fd = fd;
        caller->port = (uint32_t)there;
        pthread_detach(thread_start(serve_caller, caller));
    }
}

static int refuse_platform(struct args *args, struct platform *platform, struct dt_err *err)
{
    (void)args;
    return dt_fail(err, DT_EUNSUPPORTED,
                   platform->ops->head ? "ssh -L PORT:NODE:PORT HEAD" : platform->ops->console,
                   "dtrain cannot call the nodes at %s", platform->ops->name);
}

const struct command forward_command = {
    .name = "forward",
    .operands = "[LOCAL_PORT:]PORT",
    .summary = "bring a node's port, such as TensorBoard's, to this laptop",
    .example = "dtrain forward 6006",
    .settings = {.names = "node job"},
    .most_words = 1,
    .run = forward,
    .at_platform = refuse_platform,
};
