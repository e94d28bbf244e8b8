#include "agent/run/flags.h"

#include <sodium.h>
#include <string.h>

#include "agent/host/interfaces.h"
#include "common/clock.h"
#include "common/env.h"
#include "common/text.h"
#include "common/units.h"
#include "proto/job_state.h"
#include "proto/stream_link.h"

#define LOG_LIMIT (64 * MIB) /* how far a slow reader of our output may fall behind */

enum {
    RENDEZVOUS_PORT = 29400, /* torchrun's */
    SHORTEST_TOKEN = 16,     /* anyone who can connect may guess at it offline */
    MOST_ADDRESSES = 8
};

const struct option_spec run_flags[] = {
    {"nnodes", 0, OPTION_COUNT, AT(nnodes), "N", "default: 1"},
    {"node-rank", 0, OPTION_COUNT, AT(node_rank), "R", "from 0, which leads"},
    {"nproc-per-node", 0, OPTION_TEXT, AT(nproc_per_node), "N|gpu|auto", "default: 1"},
    {"rdzv-endpoint", 0, OPTION_TEXT, AT(rdzv_endpoint), "HOST:PORT", "where others reach node 0"},
    {"rdzv-id", 0, OPTION_TEXT, AT(rdzv_id), "ID", "the job's name"},
    {"max-restarts", 0, OPTION_COUNT, AT(max_restarts), "N", "default: 0"},
    {"no-python", 0, OPTION_SWITCH, AT(no_python), NULL, "run the script as a program"},
    {"shutdown-timeout", 0, OPTION_DURATION, AT(grace_ms), "DURATION",
     "between TERM and KILL; default: 30s"},
    {"barrier-timeout", 0, OPTION_DURATION, AT(barrier_timeout_ms), "DURATION",
     "for late nodes; default: 15m"},
    {"node-timeout", 0, OPTION_DURATION, AT(node_timeout_ms), "DURATION",
     "until a silent node is lost; default: 30s"},
    {"listen", 0, OPTION_TEXT, AT(listen), "ADDRESS", "default: every address"},
    {"port", 0, OPTION_COUNT, AT(port), "PORT", "to listen on; on node 0, default: the endpoint's"},
    {"mesh-port", 0, OPTION_COUNT, AT(stream_port), "PORT", "a second one, for workers' traffic"},
    {"advertise", 0, OPTION_TEXT, AT(advertise), "HOST:PORT", "where others reach --port"},
    {"advertise-mesh", 0, OPTION_TEXT, AT(advertise_mesh), "HOST:PORT",
     "where others reach --mesh-port"},
    {"mesh", 0, OPTION_TEXT, AT(mesh), "auto|on|off", "carry workers' traffic; needs DTRAIN_TOKEN"},
    {"mesh-encrypt", 0, OPTION_TEXT, AT(mesh_encrypt), "on|off", "default: on"},
    {0},
};

void run_set_defaults(struct agent_args *args)
{
    args->nnodes = 1;
    args->rdzv_id = "none";
    args->nproc_per_node = "1";
    args->grace_ms = args->node_timeout_ms = SECONDS(30);
    args->barrier_timeout_ms = MINUTES(15);
}

static void add_endpoint(struct pool *pool, Dt__Member *member, char *host, int64_t port)
{
    Dt__Endpoint *endpoint = NEW_MESSAGE(pool, endpoint);
    endpoint->host = host;
    endpoint->port = (uint32_t)port;
    POOL_APPEND(pool, member->endpoints, member->n_endpoints, endpoint);
}

/* HOST, HOST:PORT or [IPV6]:PORT. */
static int parse_endpoint(struct pool *pool, const char *flag, const char *text, int64_t port,
                          Dt__Member *member, struct dt_err *err)
{
    char *host = text_trim(pool_string(pool, text)), *colon = strrchr(host, ':');
    bool has_port = colon && (colon == strchr(host, ':') || colon[-1] == ']');
    if (has_port)
        *colon = '\0';
    if (*host == '[' && text_ends_with(host, "]"))
        host = pool_copy(pool, host + 1, strlen(host) - 2);
    if (!*host || strpbrk(host, "/ []") || (has_port && !parse_count(colon + 1, &port)) ||
        port < 1 || port > UINT16_MAX)
        return dt_fail(err, DT_EUSAGE, NULL, "--%s takes HOST:PORT, not '%s'", flag, text);
    add_endpoint(pool, member, host, port);
    return 0;
}

static int check_flags(const struct agent_args *args, struct dt_err *err)
{
    if (args->operands.after_break.count == 0)
        return dt_fail(err, DT_EUSAGE, "dtrain-agent run train.py", "there is nothing to run");
    if (args->nnodes < 1 || args->nnodes > JOB_NODE_LIMIT)
        return dt_fail(err, DT_EUSAGE, NULL, "--nnodes is from 1 to %d", JOB_NODE_LIMIT);
    if (args->node_rank >= args->nnodes)
        return dt_fail(err, DT_EUSAGE, NULL, "--node-rank must be below --nnodes");
    if (args->nnodes > 1 && !args->rdzv_endpoint)
        return dt_fail(err, DT_EUSAGE, NULL, "several nodes need --rdzv-endpoint HOST:PORT");
    if (!text_is_name(args->rdzv_id, 64))
        return dt_fail(err, DT_EUSAGE, NULL,
                       "--rdzv-id is up to 64 letters, digits, '-', '_', '.'");
    if (args->node_timeout_ms < SECONDS(3) || args->barrier_timeout_ms < SECONDS(1))
        return dt_fail(err, DT_EUSAGE, NULL,
                       "--node-timeout is at least 3s, and --barrier-timeout 1s");
    return 0;
}

static int set_workers(const struct agent_args *args, Dt__JobSpec *spec, struct dt_err *err)
{
    int64_t count = 0;
    if (!text_equal(args->nproc_per_node, "gpu") && !text_equal(args->nproc_per_node, "auto") &&
        (!parse_count(args->nproc_per_node, &count) || count < 1 || count > JOB_WORKER_LIMIT))
        return dt_fail(err, DT_EUSAGE, NULL, "--nproc-per-node is gpu, auto, or from 1 to %d",
                       JOB_WORKER_LIMIT);
    const struct strings *command = &args->operands.after_break;
    spec->workers = (uint32_t)count;
    spec->script = args->no_python ? "" : command->items[0];
    spec->args = command->items + !args->no_python;
    spec->n_args = command->count - !args->no_python;
    return 0;
}

/* Nodes that disagree about the job get different keys, and so never meet. */
static int set_key(const struct agent_args *args, Dt__JobSpec *spec, struct dt_err *err)
{
    struct pool *pool = args->pool;
    char *token = env_own(TOKEN_VARIABLE) ? pool_string(pool, env_own(TOKEN_VARIABLE)) : NULL;
    token = token ? text_trim(token) : NULL;
    if (token && strlen(token) < SHORTEST_TOKEN)
        return dt_fail(err, DT_EUSAGE, "openssl rand -hex 16",
                       TOKEN_VARIABLE " must have at least %d characters", SHORTEST_TOKEN);
    if (!token && spec->mesh == DT__MESH_MODE__MESH_ON)
        return dt_fail(err, DT_EUSAGE, "set it to the same secret on every node",
                       "the mesh needs " TOKEN_VARIABLE);
    if (!token)
        spec->mesh = DT__MESH_MODE__MESH_UNASKED;
    const char *material = pool_printf(pool, "dtrain job key 1\n%s\n%u\n%s", args->rdzv_id,
                                       spec->cluster_size, token ? token : "");
    spec->key = (ProtobufCBinaryData){STREAM_KEY_BYTES, pool_alloc(pool, STREAM_KEY_BYTES)};
    crypto_generichash(spec->key.data, spec->key.len, (const uint8_t *)material, strlen(material),
                       NULL, 0);
    if (token)
        POOL_APPEND(pool, spec->masked, spec->n_masked, token);
    return 0;
}

Dt__JobSpec *run_describe_job(struct agent_args *args, struct dt_err *err)
{
    struct pool *pool = args->pool;
    Dt__JobSpec *spec = NEW_MESSAGE(pool, job_spec);
    spec->cluster_size = (uint32_t)args->nnodes;
    if (check_flags(args, err) < 0 || set_workers(args, spec, err) < 0 ||
        job_spec_set_mesh(spec, args->mesh, args->mesh_encrypt, err) < 0 ||
        set_key(args, spec, err) < 0)
        return NULL;
    spec->id = spec->name = (char *)args->rdzv_id;
    spec->epoch = NEW_MESSAGE(pool, epoch);
    spec->standalone = true;
    spec->max_restarts = (uint32_t)MIN(args->max_restarts, INT32_MAX);
    spec->grace_ms = args->grace_ms;
    spec->barrier_timeout_ms = args->barrier_timeout_ms;
    spec->node_timeout_ms = args->node_timeout_ms;
    spec->log_limit = LOG_LIMIT;
    for (uint32_t rank = 0; rank < spec->cluster_size; rank++) {
        Dt__Member *member = NEW_MESSAGE(pool, member);
        member->node_id = pool_printf(pool, "rank-%u", rank);
        member->index = rank;
        POOL_APPEND(pool, spec->members, spec->n_members, member);
    }
    if (args->nnodes == 1)
        return spec;
    Dt__Member *lead = spec->members[0];
    if (parse_endpoint(pool, "rdzv-endpoint", args->rdzv_endpoint, RENDEZVOUS_PORT, lead, err) < 0)
        return NULL;
    if (args->node_rank == 0 && !args->port)
        args->port = lead->endpoints[0]->port;
    return spec;
}

int run_advertise(const struct agent_args *args, Dt__Member *own, int port, struct dt_err *err)
{
    struct pool *pool = args->pool;
    if ((args->advertise_mesh &&
         parse_endpoint(pool, "advertise-mesh", args->advertise_mesh, port, own, err) < 0) ||
        (args->advertise && parse_endpoint(pool, "advertise", args->advertise,
                                           args->port ? args->port : port, own, err) < 0))
        return -1;
    if (own->n_endpoints)
        return 0;
    struct strings addresses = args->listen ? (struct strings){0} : interfaces_addresses(pool);
    for (size_t i = 0; i < MIN(addresses.count, MOST_ADDRESSES); i++)
        add_endpoint(pool, own, addresses.items[i], port);
    add_endpoint(pool, own, args->listen ? (char *)args->listen : "127.0.0.1", port);
    return 0;
}
