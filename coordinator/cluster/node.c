#include "coordinator/cluster/node.h"

#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/net.h"
#include "common/text.h"
#include "coordinator/base/agent_binary.h"
#include "coordinator/base/home.h"
#include "coordinator/machine/shell.h"
#include "lib/job/job_state.h"
#include "proto/endpoint.h"
#include "proto/enrolment.h"
#include "proto/stream_link.h"
#include "proto/tls_link.h"

#define DEFAULT_PATIENCE_MS SECONDS(30)
#define PROBE_MS SECONDS(4)

enum {
    TRIES = 4,
    GPU_LIMIT = 64
};

static char *route_path(struct pool *pool, const struct machine *machine)
{
    return home_path(pool, "clusters/%s/routes/%s-%s", machine->cluster, machine->provider->name,
                     build_id(pool, machine->id, strlen(machine->id)));
}

void node_init(struct node *node, const struct machine *machine)
{
    *node = (struct node){.machine = *machine, .patience_ms = DEFAULT_PATIENCE_MS};
    if (!machine->cluster)
        return;
    struct dt_err only_a_cache;
    Dt__StoredRoute *route = message_load(&node->pool, &dt__stored_route__descriptor,
                                          route_path(&node->pool, machine), &only_a_cache);
    if (route && route->enrolment && route->enrolment->owner_stream_key.len == STREAM_KEY_BYTES)
        node->route = route;
}

void node_disconnect(struct node *node)
{
    connection_close(&node->connection);
}

void node_free(struct node *node)
{
    node_disconnect(node);
    pool_free(&node->pool);
}

const char *node_id(const struct node *node)
{
    return node->route ? node->route->enrolment->node_id : "";
}

void node_forget_route(const struct machine *machine)
{
    AUTO(pool_free) struct pool pool = {0};
    if (machine->cluster)
        unlink(route_path(&pool, machine));
}

size_t node_ssh_route(const struct node *node)
{
    size_t route = node->route ? node->route->ssh_route : 0;
    return route < node->machine.ssh_route_count ? route : 0;
}

static int connect_by_route(struct node *node, int64_t deadline, struct dt_err *err)
{
    const Dt__StoredRoute *route = node->route;
    struct destination to = {&node->machine, route->enrolment, route->stream, node_ssh_route(node)};
    return connection_open(&node->connection, &to, deadline, err);
}

static void save_route(struct node *node)
{
    const char *path = route_path(&node->pool, &node->machine);
    struct dt_err only_a_cache;
    if (folder_make(path_parent(&node->pool, path), 0700, &only_a_cache) == 0)
        message_save(path, node->route, SURVIVES_CRASH, &only_a_cache);
}

/* Direct only if the agent itself answers there: the ports may be closed, or someone else's. */
static void choose_route(struct node *node)
{
    Dt__StoredRoute *route = node->route;
    const struct machine *machine = &node->machine;
    bool mapped = machine->behind_nat;
    const char *host = mapped ? machine->public_host : shell_direct_host(&node->pool, machine);
    if (!host || (mapped && (!machine->public_port || !machine->public_stream_port)))
        return;
    route->stream = endpoint_new(
        &node->pool, host, mapped ? machine->public_stream_port : route->enrolment->stream_port);
    route->calls =
        endpoint_new(&node->pool, host, mapped ? machine->public_port : route->enrolment->port);
    struct dt_err ignored;
    if (node->machine.ssh_route_count == 0)
        return;
    if (connect_by_route(node, clock_after(PROBE_MS), &ignored) < 0) {
        route->stream = route->calls = NULL;
        return;
    }
    struct address reached = net_peer_address(node->connection.link->fd);
    route->stream->host = route->calls->host = pool_string(&node->pool, reached.text);
}

static int enrol_within(struct node *node, int64_t patience_ms, struct dt_err *err)
{
    node_disconnect(node);
    size_t ssh_route = node_ssh_route(node);
    Dt__Enrolment *enrolment =
        bootstrap_enrol(&node->pool, &node->machine, &ssh_route, node->effort, patience_ms, err);
    if (!enrolment)
        return -1;
    node->route = NEW_MESSAGE(&node->pool, stored_route);
    node->route->enrolment = enrolment;
    node->route->ssh_route = (uint32_t)ssh_route;
    choose_route(node);
    save_route(node);
    return 0;
}

static bool pause_before_retry(const struct node *node, int tries_made)
{
    if (node->hurried || tries_made >= TRIES)
        return false;
    clock_sleep((int64_t)200 << tries_made);
    return true;
}

int node_enrol(struct node *node, struct dt_err *err)
{
    for (int tries = 1; enrol_within(node, node->patience_ms, err) < 0; tries++)
        if (err->code != DT_EUNAVAILABLE || !pause_before_retry(node, tries))
            return -1;
    return 0;
}

struct link *node_link(struct node *node, struct dt_err *err)
{
    struct connection *connection = &node->connection;
    int64_t deadline = clock_after(node->patience_ms);
    if (node->machine.state != MACHINE_RUNNING) {
        const char *detail = node->machine.detail;
        dt_err_set(err, DT_ESTATE, NULL, "it is %s%s%s", machine_state_name(node->machine.state),
                   detail ? ": " : "", detail ? detail : "");
        return NULL;
    }
    if (connection->link && io_wait(connection->link->fd, POLLIN, 0) == 0)
        node_disconnect(node); /* the agent has closed a link that was idle */
    if (connection->link || (node->route && connect_by_route(node, deadline, err) == 0))
        return connection->link;
    if (clock_left(deadline) == 0)
        return NULL;
    /* The agent may have stopped or moved, or the laptop may be on another network. */
    if (enrol_within(node, clock_left(deadline), err) == 0 && !connection->link)
        connect_by_route(node, clock_after(node->patience_ms), err);
    return connection->link;
}

struct link *node_dial_nng(struct node *node)
{
    Dt__StoredRoute *route = node->route;
    if (!route->calls || node->machine.token) /* such an agent has one port open */
        return NULL;
    const Dt__Enrolment *enrolment = route->enrolment;
    struct tls_identity owner = {enrolment->owner_certificate, enrolment->owner_private_key,
                                 enrolment->server_certificate};
    AUTO(pool_free) struct pool pool = {0};
    struct dt_err err;
    int64_t deadline = clock_after(PROBE_MS);
    struct link *link =
        tls_link_dial(route->calls->host, (int)route->calls->port, &owner, deadline, &err);
    if (link && !rpc_greet(link, &pool, deadline, &err))
        link_free(&link);
    if (!link && node->machine.cluster) { /* a firewall would cost every command this wait */
        route->calls = NULL;
        save_route(node);
    }
    return link;
}

int node_try(struct node *node,
             int (*work)(struct node *, struct link *, void *context, struct dt_err *),
             void *context, struct dt_err *err)
{
    for (int tries = 1;; tries++) {
        struct link *link = node_link(node, err);
        if (link && work(node, link, context, err) == 0)
            return 0;
        connection_close(&node->connection);
        bool worth_retrying = link ? dt_err_is_transient(err) : err->code == DT_EUNAVAILABLE;
        if (!worth_retrying || !pause_before_retry(node, tries))
            return -1;
    }
}

struct unary {
    const char *method;
    const void *request;
    int64_t timeout_ms;
    void *reply;
};

static int call_unary(struct node *node, struct link *link, void *context, struct dt_err *err)
{
    struct unary *call = context;
    call->reply = rpc_unary(link, call->method, call->request, &node->pool,
                            clock_after(call->timeout_ms), err);
    return call->reply ? 0 : -1;
}

void *node_call(struct node *node, const char *method, const void *request, int64_t timeout_ms,
                struct dt_err *err)
{
    struct unary call = {method, request, timeout_ms, NULL};
    node_try(node, call_unary, &call, err);
    return call.reply;
}

int node_check_status(const Dt__NodeStatus *status, struct dt_err *err)
{
    if (!status)
        return dt_fail(err, DT_EPROTO, NULL, "its reply is incomplete");
    if (status->n_gpus > GPU_LIMIT || (status->job && status->job->n_workers > JOB_WORKER_LIMIT))
        return dt_fail(err, DT_EPROTO, NULL, "it claims more than %d GPUs or %d workers", GPU_LIMIT,
                       JOB_WORKER_LIMIT);
    return 0;
}

int node_survey(struct node *node, bool hardware, struct dt_err *err)
{
    Dt__StatusRequest request = DT__STATUS_REQUEST__INIT;
    request.hardware = hardware;
    node->status = node_call(node, "Status", &request, node->patience_ms, err);
    if (node->status && node_check_status(node->status, err) < 0)
        node->status = NULL;
    return node->status ? 0 : -1;
}

bool node_is_outdated(const struct node *node)
{
    return !build_is_among(node->connection.build, agent_binary_builds());
}
