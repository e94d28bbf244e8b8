/* The replies of those who rent out machines, a reply a part, and vast.ai's query language. */
#include <sodium.h>

#include "common/text.h"
#include "coordinator/base/home.h"
#include "coordinator/base/json.h"
#include "coordinator/providers/registry.h"
#include "coordinator/providers/vast/query.h"
#include "tests/fuzz/targets.h"

static struct provider provider_named(struct trial *trial, const char *name)
{
    struct provider provider = {.ops = provider_find(name, trial->err), .pool = trial->pool};
    REQUIRE(provider.ops);
    return provider;
}

/* All of these become file names, or words on ssh's command line. */
static void check_machine(const struct machine *machine)
{
    REQUIRE(text_is_name(machine->id, 64));
    REQUIRE(!machine->cluster || text_is_name(machine->cluster, CLUSTER_NAME_LIMIT));
    REQUIRE(text_is_name(machine->ssh_user, 32));
    REQUIRE(machine->ssh_route_count <= COUNT_OF(machine->ssh_routes));
    for (size_t i = 0; i < machine->ssh_route_count; i++) {
        const struct ssh_route *route = &machine->ssh_routes[i];
        REQUIRE(text_is_name(route->host, 253) && route->port >= 0 && route->port <= UINT16_MAX);
    }
}

static bool list_machines(struct trial *trial, const char *name)
{
    struct provider provider = provider_named(trial, name);
    struct machines machines = {0};
    if (!judged(trial, provider.ops->list(&provider, &machines, trial->err) == 0))
        return false;
    bool has_ours = false;
    for (size_t i = 0; i < machines.count; i++) {
        struct machine copy = machine_copy(trial->pool, &machines.items[i]);
        check_machine(&copy);
        has_ours |= copy.cluster != NULL;
    }
    return has_ours;
}

/* The first part is what the user wants: "spot" or not, and then any "gpu=NAME". */
static bool search_offers(struct trial *trial, const char *name)
{
    struct provider provider = provider_named(trial, name);
    struct requirements requirements = {.max_price = 2};
    const char *wishes = next_text(trial);
    requirements.spot = strstr(wishes, "spot");
    requirements.gpu_name = strstr(wishes, "gpu=") ? strstr(wishes, "gpu=") + strlen("gpu=") : NULL;
    struct offers offers = {0};
    if (!judged(trial, provider.ops->search(&provider, &requirements, &offers, trial->err) == 0))
        return false;
    for (size_t i = 0; i < offers.count; i++) {
        const struct offer *offer = &offers.items[i];
        REQUIRE(*offer->id && offer->price_per_hour <= requirements.max_price + 1e-6);
        REQUIRE(i == 0 || offer[-1].price_per_hour <= offer->price_per_hour);
    }
    return offers.count;
}

static bool fuzz_vast_instances(struct trial *trial)
{
    return list_machines(trial, "vast");
}

static bool fuzz_vast_offers(struct trial *trial)
{
    return search_offers(trial, "vast");
}

static bool fuzz_runpod_pods(struct trial *trial)
{
    return list_machines(trial, "runpod");
}

static bool fuzz_runpod_offers(struct trial *trial)
{
    return search_offers(trial, "runpod");
}

static bool fuzz_aws_instances(struct trial *trial)
{
    return list_machines(trial, "aws");
}

static bool fuzz_aws_offers(struct trial *trial)
{
    return search_offers(trial, "aws");
}

/* A query, then an offer to hold it against. */
static bool fuzz_vast_query(struct trial *trial)
{
    AUTO(json_free) cJSON *filters = cJSON_CreateObject();
    if (!judged(trial, query_parse(next_text(trial), filters, trial->err) == 0))
        return false;
    AUTO(json_free) cJSON *offer = cJSON_Parse(next_text(trial));
    const char *objection = offer ? query_objection(filters, offer) : NULL;
    REQUIRE(!objection || json_get(filters, objection));
    return filters->child;
}

/* The JSON that is kept with a machine, where its host can change it. */
static bool fuzz_kept_requirements(struct trial *trial)
{
    struct part json = next_part(trial);
    const int variant = sodium_base64_VARIANT_URLSAFE_NO_PADDING;
    size_t room = sodium_base64_encoded_len(json.size, variant);
    const char *kept = sodium_bin2base64(pool_alloc(trial->pool, room), room,
                                         (const uint8_t *)json.data, json.size, variant);
    struct requirements requirements = requirements_decode(trial->pool, kept);
    struct requirements again =
        requirements_decode(trial->pool, requirements_encode(trial->pool, &requirements));
    REQUIRE(requirements.gpus >= 0 && requirements.run_slots >= 0);
    REQUIRE(again.gpus == requirements.gpus && again.spot == requirements.spot);
    return requirements.max_price > 0;
}

const struct target provider_targets[] = {
    TARGET(vast_instances), TARGET(vast_offers),       TARGET(runpod_pods),
    TARGET(runpod_offers),  TARGET(aws_instances),     TARGET(aws_offers),
    TARGET(vast_query),     TARGET(kept_requirements), {0},
};
