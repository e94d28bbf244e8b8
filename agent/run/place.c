/* How many nodes there are, which this one is, and where they meet. */
#include "agent/run/internal.h"

#include <string.h>

#include "agent/host/interfaces.h"
#include "common/clock.h"
#include "common/net.h"
#include "common/text.h"
#include "common/units.h"
#include "lib/job/job_state.h"
#include "proto/endpoint.h"

enum {
    RENDEZVOUS_PORT = 29400, /* torchrun's, as the next */
    MASTER_PORT = 29500,
    MOST_ADDRESSES = 8
};

static int count_nodes(const struct run_flags *flags, struct place *place, struct dt_err *err)
{
    char *most = pool_string(flags->pool, flags->nnodes ? flags->nnodes : "1");
    const char *least = text_trim(text_split(&most, ':'));
    if (!parse_count(least, &place->least_nodes) ||
        !parse_count(most ? text_trim(most) : least, &place->nodes) || place->least_nodes < 1 ||
        place->nodes > JOB_NODE_LIMIT || place->nodes < place->least_nodes)
        return dt_fail(err, DT_EUSAGE, NULL, "--nnodes is N or MIN:MAX, from 1 to %d, not '%s'",
                       JOB_NODE_LIMIT, flags->nnodes);
    return 0;
}

static int place_by_flags(const struct run_flags *flags, struct place *place, struct dt_err *err)
{
    const char *backend = flags->rdzv_backend ? flags->rdzv_backend : "static";
    bool gives_out_ranks = text_equal(backend, "c10d"),
         has_endpoint = flags->rdzv_endpoint && *flags->rdzv_endpoint;
    if (count_nodes(flags, place, err) < 0)
        return -1;
    if (place->nodes == 1)
        return flags->node_rank > 0 && !gives_out_ranks
                   ? dt_fail(err, DT_EUSAGE, NULL, "--node-rank must be below --nnodes")
                   : 0;
    if (flags->standalone)
        return dt_fail(err, DT_EUSAGE, NULL, "--standalone is for one node, and --nnodes is %s",
                       flags->nnodes);
    if (!gives_out_ranks && !text_equal(backend, "static"))
        return dt_fail(err, DT_EUSAGE, "c10d, with one of the nodes as --rdzv-endpoint",
                       "--rdzv-backend %s cannot be honoured", backend);
    if (!gives_out_ranks && flags->node_rank >= place->nodes)
        return dt_fail(err, DT_EUSAGE, NULL, "--node-rank must be below --nnodes");
    const char *usual_host = gives_out_ranks ? "localhost" : "127.0.0.1";
    const Dt__Endpoint *lead =
        has_endpoint ? endpoint_parse(flags->pool, "--rdzv-endpoint", flags->rdzv_endpoint,
                                      RENDEZVOUS_PORT, err)
                     : endpoint_parse(flags->pool, "--master-addr",
                                      flags->master_addr ? flags->master_addr : usual_host,
                                      flags->master_port != UNSET ? flags->master_port
                                      : gives_out_ranks           ? RENDEZVOUS_PORT
                                                                  : MASTER_PORT,
                                      err);
    if (!lead)
        return -1;
    place->lead_host = lead->host;
    place->lead_port = lead->port;
    place->rank = gives_out_ranks ? UNSET : MAX(flags->node_rank, 0);
    return 0;
}

static int place_by_platform(const struct run_flags *flags, struct place *place, struct dt_err *err)
{
    bool has_said = false;
    for (int64_t began_at = clock_ms(); place_from_platform(flags->pool, place, err) == 0;
         has_said = true) {
        if (!place->platform || place->nodes == 1)
            return 0;
        if (place->lead_host) {
            const Dt__Endpoint *lead = endpoint_parse(flags->pool, place->platform,
                                                      place->lead_host, place->lead_port, err);
            place->lead_host = lead ? lead->host : NULL;
            return lead ? 0 : -1;
        }
        if (clock_ms() - began_at >= flags->settings.barrier_timeout_ms)
            return dt_fail(err, DT_ETIMEOUT, NULL, "%s has not given node 0's address after %s",
                           place->platform,
                           format_duration(flags->settings.barrier_timeout_ms).text);
        if (!has_said)
            agent_say("waiting for %s to give node 0's address", place->platform);
        if (signals_back_off(began_at, err) < 0)
            return -1;
    }
    return -1;
}

/* By the name alone: a machine's own name often resolves to loopback, and others still come. */
static void keep_to_loopback(struct run_flags *flags, const struct place *place)
{
    bool is_reached_from_outside = flags->advertise || flags->advertise_mesh || flags->local_addr;
    if (flags->listen || is_reached_from_outside || !place->lead_host)
        return;
    if (text_equal(place->lead_host, "localhost"))
        flags->listen = "127.0.0.1";
    else if (net_is_loopback(place->lead_host))
        flags->listen = place->lead_host;
    if (flags->listen && place->rank == 0 && place->nodes > 1)
        agent_say("only nodes on this machine can join; --listen 0.0.0.0 lets others in");
}

int place_find(struct run_flags *flags, struct place *place, struct dt_err *err)
{
    *place = (struct place){0};
    bool is_told = flags->nnodes || flags->node_rank != UNSET || flags->rdzv_endpoint ||
                   flags->master_addr || flags->standalone;
    if (!is_told && place_by_platform(flags, place, err) < 0)
        return -1;
    if (!place->platform && place_by_flags(flags, place, err) < 0)
        return -1;
    keep_to_loopback(flags, place);
    return 0;
}

static int add_advertised(const struct run_flags *flags, const char *flag, const char *text,
                          int64_t port, Dt__Member *own, struct dt_err *err)
{
    Dt__Endpoint *endpoint = text ? endpoint_parse(flags->pool, flag, text, port, err) : NULL;
    if (endpoint)
        POOL_APPEND(flags->pool, own->endpoints, own->n_endpoints, endpoint);
    return text && !endpoint ? -1 : 0;
}

int place_advertise(const struct run_flags *flags, Dt__Member *own, int port, struct dt_err *err)
{
    struct pool *pool = flags->pool;
    if (add_advertised(flags, "--advertise-mesh", flags->advertise_mesh, port, own, err) < 0 ||
        add_advertised(flags, "--advertise", flags->advertise, flags->port ? flags->port : port,
                       own, err) < 0 ||
        add_advertised(flags, "--local-addr", flags->local_addr, port, own, err) < 0)
        return -1;
    if (own->n_endpoints)
        return 0;
    struct strings addresses = flags->listen ? (struct strings){0} : interfaces_addresses(pool);
    addresses.count = MIN(addresses.count, MOST_ADDRESSES);
    for (size_t i = 0; i <= addresses.count; i++) {
        const char *last = flags->listen ? flags->listen : "127.0.0.1";
        POOL_APPEND(pool, own->endpoints, own->n_endpoints,
                    endpoint_new(pool, i < addresses.count ? addresses.items[i] : last, port));
    }
    return 0;
}
