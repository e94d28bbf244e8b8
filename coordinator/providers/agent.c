/* Agents that were started by other means, with `dtrain-agent serve --token`. A machine's id is the
 * HOST[:PORT] of its stream port, as typed. */
#include "common/text.h"
#include "coordinator/machine/machine_files.h"
#include "proto/endpoint.h"
#include "proto/token.h"

static int agent_search(struct provider *provider, const struct requirements *requirements,
                        struct offers *out, struct dt_err *err)
{
    char *token;
    if (token_read(provider->pool, &token, err) < 0)
        return -1;
    if (requirements->names.count == 0 || !token)
        return dt_fail(
            err, DT_EUSAGE, TOKEN_VARIABLE "=... dtrain rent --provider agent box1:7071",
            "the agent provider needs the agents' addresses, and the token that they have");
    for (size_t i = 0; i < requirements->names.count; i++) {
        if (!endpoint_parse(provider->pool, "--provider agent", requirements->names.items[i],
                            TOKEN_PORT, err))
            return -1;
        POOL_APPEND(provider->pool, out->items, out->count,
                    offer_unknown(requirements->names.items[i]));
    }
    return 0;
}

static int agent_create(struct provider *provider, const struct requirements *requirements,
                        const struct offer *offer, struct slot slot, const char **id,
                        struct dt_err *err)
{
    (void)requirements;
    char *token;
    *id = offer->id;
    if (token_read(provider->pool, &token, err) < 0)
        return -1;
    return machine_files_add(
        &(struct machine){provider->ops, offer->id, slot.cluster, slot.index, .token = token}, err);
}

static int agent_list(struct provider *provider, struct machines *out, struct dt_err *err)
{
    if (machine_files_list(provider, out, err) < 0)
        return -1;
    for (struct machine *machine = out->items; machine < out->items + out->count; machine++) {
        const Dt__Endpoint *endpoint =
            endpoint_parse(provider->pool, "--provider agent", machine->id, TOKEN_PORT, err);
        if (!endpoint)
            return -1;
        machine->token = machine->token ? machine->token : "";
        machine->behind_nat = true;
        machine->public_host = endpoint->host;
        machine->public_port = machine->public_stream_port = endpoint->port;
    }
    return 0;
}

static int agent_stop(struct provider *provider, const struct machine *machine, struct dt_err *err)
{
    (void)provider, (void)machine;
    return dt_fail(err, DT_EUNSUPPORTED, NULL, "dtrain did not start it, and cannot stop it");
}

const struct provider_ops agent_provider = {
    .name = "agent",
    .destroy_keeps_files = true,
    .search = agent_search,
    .create = agent_create,
    .list = agent_list,
    .destroy = machine_files_remove,
    .stop = agent_stop,
    .abandon = machine_files_remove,
};
