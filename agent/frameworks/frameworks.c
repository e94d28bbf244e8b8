#include "agent/frameworks/frameworks.h"

#include <string.h>

#include "common/env.h"
#include "common/text.h"

/* Each waits until the cluster is whole, and then becomes the script. */
#define THEN_THE_SCRIPT "os.execvp(sys.argv[2], sys.argv[2:])\n"
static const char await_dask[] =
    "import os, sys\n"
    "from distributed import Client\n"
    "with Client(timeout=600) as client:\n"
    "    client.wait_for_workers(int(sys.argv[1]), timeout=600)\n" THEN_THE_SCRIPT;
static const char await_ray[] =
    "import os, socket, sys, time, ray\n"
    "host, port = os.environ['RAY_ADDRESS'].rsplit(':', 1)\n"
    "deadline = time.monotonic() + 600\n"
    "while time.monotonic() < deadline:\n"
    "    try:\n"
    "        socket.create_connection((host.strip('[]'), int(port))).close()\n"
    "        ray.init(ignore_reinit_error=True, logging_level='ERROR')\n"
    "        if sum(node['Alive'] for node in ray.nodes()) >= int(sys.argv[1]):\n"
    "            ray.shutdown()\n"
    "            " THEN_THE_SCRIPT "    except (OSError, RuntimeError) as error:\n"
    "        if getattr(error, 'filename', None):\n"
    "            raise\n"
    "    time.sleep(0.2)\n"
    "sys.exit('the Ray cluster was not whole after 10 minutes')\n";

static bool is_served(Dt__Framework framework)
{
    return framework == DT__FRAMEWORK__FRAMEWORK_DASK || framework == DT__FRAMEWORK__FRAMEWORK_RAY;
}

static uint32_t count_parameter_servers(const Dt__JobSpec *job)
{
    return job->launcher ? job->launcher->parameter_servers : 0;
}

bool framework_has_driver(const Dt__JobSpec *job)
{
    return is_served(job->framework) || count_parameter_servers(job);
}

uint32_t framework_count_processes(Dt__Framework framework, size_t position, uint32_t workers)
{
    switch (framework) {
    case DT__FRAMEWORK__FRAMEWORK_TENSORFLOW:
        return 1;
    case DT__FRAMEWORK__FRAMEWORK_DASK:
        return position ? 1 : 3;
    case DT__FRAMEWORK__FRAMEWORK_RAY:
        return position ? 1 : 2;
    default:
        return workers;
    }
}

static char *address_of(struct pool *pool, const char *host, uint32_t port)
{
    return strchr(host, ':') ? pool_printf(pool, "[%s]:%u", host, port)
                             : pool_printf(pool, "%s:%u", host, port);
}

/* With parameter servers, the lead coordinates the others and is no worker itself. */
static void for_tensorflow(struct pool *pool, const Dt__JobSpec *job, const struct placement *place,
                           struct strings *env)
{
    size_t servers = count_parameter_servers(job), first = 0, index = 0;
    const struct {
        const char *name;
        size_t end;
    } roles[] = {
        {"chief", servers > 0}, {"worker", job->n_members - servers}, {"ps", job->n_members}};
    struct strings cluster = {0};
    const char *type = "";
    for (size_t role = 0; role < COUNT_OF(roles); first = roles[role++].end) {
        struct strings hosts = {0};
        for (size_t i = first; i < roles[role].end; i++) {
            const Dt__Endpoint *at = place->colleagues[i]->endpoint;
            strings_add(pool, &hosts,
                        pool_printf(pool, "\"%s\"", address_of(pool, at->host, at->port)));
            if (i == place->position) {
                type = roles[role].name;
                index = i - first;
            }
        }
        if (hosts.count)
            strings_add(pool, &cluster,
                        pool_printf(pool, "\"%s\": [%s]", roles[role].name,
                                    strings_join(pool, &hosts, ", ")));
    }
    env_set(pool, env, "TF_CONFIG",
            "{\"cluster\": {%s}, \"task\": {\"type\": \"%s\", \"index\": %zu}}",
            strings_join(pool, &cluster, ", "), type, index);
}

static void for_horovod(struct pool *pool, const Dt__JobSpec *job, const struct placement *place,
                        uint32_t local_rank, struct strings *env)
{
    uint32_t cross_rank = 0, cross_size = 0; /* among the nodes that have this local rank */
    for (size_t i = 0; i < job->n_members; i++) {
        cross_size += place->colleagues[i]->workers > local_rank;
        cross_rank += place->colleagues[i]->workers > local_rank && i < place->position;
    }
    const char *interface = env_get(env, "GLOO_SOCKET_IFNAME");
    env_set(pool, env, "HOROVOD_HOSTNAME", "node-%u", place->position);
    env_set(pool, env, "HOROVOD_RANK", "%u", place->first_rank + local_rank);
    env_set(pool, env, "HOROVOD_SIZE", "%u", place->world_size);
    env_set(pool, env, "HOROVOD_LOCAL_RANK", "%u", local_rank);
    env_set(pool, env, "HOROVOD_LOCAL_SIZE", "%u", place->workers);
    env_set(pool, env, "HOROVOD_CROSS_RANK", "%u", cross_rank);
    env_set(pool, env, "HOROVOD_CROSS_SIZE", "%u", cross_size);
    env_put(pool, env, "HOROVOD_CONTROLLER=gloo");
    env_put(pool, env, "HOROVOD_CPU_OPERATIONS=gloo");
    env_set(pool, env, "HOROVOD_GLOO_IFACE", "%s", interface ? interface : "lo");
    env_set(pool, env, "HOROVOD_GLOO_RENDEZVOUS_ADDR", "%s", place->master_address);
    env_set(pool, env, "HOROVOD_GLOO_RENDEZVOUS_PORT", "%u", place->master_port);
    if (!env_get(env, "HOROVOD_GLOO_TIMEOUT_SECONDS")) /* its 30 are soon spent on imports */
        env_put(pool, env, "HOROVOD_GLOO_TIMEOUT_SECONDS=600");
}

/* A library that found RANK in a task's environment would take that for a worker of torchrun's. */
static struct strings without_ranks(struct pool *pool, const struct strings *shared,
                                    const struct strings *own)
{
    struct strings env = {0};
    strings_add_all(pool, &env, shared->items, shared->count);
    for (size_t i = 0; i < own->count; i++)
        if (text_after(own->items[i], "DTRAIN_") || text_after(own->items[i], "PYTHON") ||
            strstr(own->items[i], "_SOCKET_IFNAME="))
            env_put(pool, &env, own->items[i]);
    return env;
}

static void for_driver(struct pool *pool, const Dt__JobSpec *job, const struct placement *place,
                       uint32_t local_rank, struct process_spec *process)
{
    bool is_dask = job->framework == DT__FRAMEWORK__FRAMEWORK_DASK, leads = place->position == 0;
    const char *python = contract_python(pool, &process->env);
    const char *lead = address_of(pool, place->master_address, place->master_port);
    const char *host = place->colleagues[place->position]->endpoint->host;
    const char *port = pool_printf(pool, "%u", place->master_port);
    uint32_t each = is_dask ? MAX(job->workers, 1) : 1;
    struct strings argv = {0};
    env_set(pool, &process->env, is_dask ? "DASK_SCHEDULER_ADDRESS" : "RAY_ADDRESS", "%s%s",
            is_dask ? "tcp://" : "", lead);
    strings_add(pool, &argv, python ? python : "python");
    if (leads && local_rank == 0) {
        STRINGS_ADD(pool, &argv, "-c", is_dask ? await_dask : await_ray,
                    pool_printf(pool, "%zu", job->n_members * each));
        strings_add_all(pool, &argv, process->argv.items, process->argv.count);
    } else if (is_dask && leads && local_rank == 1) {
        STRINGS_ADD(pool, &argv, "-m", "distributed.cli.dask_scheduler", "--host", host, "--port",
                    port);
    } else if (is_dask) {
        STRINGS_ADD(pool, &argv, "-m", "distributed.cli.dask_worker",
                    pool_printf(pool, "tcp://%s", lead), "--host", host, "--nworkers",
                    pool_printf(pool, "%u", each), "--death-timeout", "600");
    } else {
        /* Free ports, as several nodes may be on one machine. */
        STRINGS_ADD(pool, &argv, "-m", "ray.scripts.scripts", "start", "--block",
                    "--disable-usage-stats", "--node-ip-address", host, "--min-worker-port=0",
                    "--max-worker-port=0", "--dashboard-agent-listen-port=0",
                    leads ? "--port" : "--address", leads ? port : lead);
        if (leads)
            strings_add(pool, &argv, "--head");
    }
    process->argv = argv;
}

void framework_adapt(struct pool *pool, const Dt__JobSpec *job, const struct placement *place,
                     const struct process_spec *shared, uint32_t local_rank,
                     struct process_spec *process)
{
    if (job->framework == DT__FRAMEWORK__FRAMEWORK_TENSORFLOW)
        for_tensorflow(pool, job, place, &process->env);
    if (job->framework == DT__FRAMEWORK__FRAMEWORK_HOROVOD)
        for_horovod(pool, job, place, local_rank, &process->env);
    if (!is_served(job->framework))
        return;
    process->env = without_ranks(pool, &shared->env, &process->env);
    for_driver(pool, job, place, local_rank, process);
}
