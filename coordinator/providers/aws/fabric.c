/* EFA and a placement group, for the types that have them.
 *
 * NCCL fails if only some of a job's nodes have EFA, or hangs if a security group drops it, so a
 * cluster's first node decides for the rest. EC2 gives a public address only to an instance with
 * one interface, so only the first network card is used. */
#include "coordinator/providers/aws/internal.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "coordinator/ui/say.h"

struct aws_state *aws_state_of(struct provider *provider)
{
    if (!provider->state)
        provider->state = POOL_NEW(provider->pool, struct aws_state, 1);
    return provider->state;
}

void aws_note_peer(struct provider *provider, struct aws_peer peer)
{
    struct aws_state *state = aws_state_of(provider);
    POOL_APPEND(provider->pool, state->peers, state->peer_count, peer);
}

static const struct aws_peer *find_peer(const struct aws_state *state, const struct slot *slot,
                                        const char *zone)
{
    for (const struct aws_peer *peer = state->peers; peer < state->peers + state->peer_count;
         peer++)
        if (text_equal(peer->cluster, slot->cluster) && text_equal(peer->zone, zone) &&
            peer->index != slot->index)
            return peer;
    return NULL;
}

/* Where a type has fewer EFAs than cards, it is the first card that takes none. */
static bool first_card_takes_efa(const struct xml *type)
{
    long efas = strtol(xml_text(type, "networkInfo/efaInfo/maximumEfaInterfaces"), NULL, 10);
    return efas >= MAX(strtol(xml_text(type, "networkInfo/maximumNetworkCards"), NULL, 10), 1);
}

static bool can_be_placed(const struct xml *type)
{
    XML_EACH (strategy, type, "placementGroupInfo/supportedStrategies")
        if (text_equal(strategy->text, "cluster"))
            return true;
    return false;
}

/* The EFAs of different families may not understand each other. */
static bool is_same_family(const char *offer, const char *other)
{
    return strncmp(offer, other, strcspn(offer, ".") + 1) == 0;
}

int aws_fabric_plan(struct provider *provider, const struct aws_order *order,
                    const struct xml *type, const struct offer *offer, const struct slot *slot,
                    struct aws_fabric *fabric, struct dt_err *err)
{
    const struct aws_peer *peer = find_peer(aws_state_of(provider), slot, offer->region);
    bool is_alone = slot->successor.run_slots == 1 && !peer;
    bool is_fast = text_equal(xml_text(type, "networkInfo/efaSupported"), "true") && !is_alone;
    *fabric = (struct aws_fabric){.needs_efa = peer && peer->has_efa && !order->shuns_efa};
    fabric->has_efa =
        is_fast && first_card_takes_efa(type) && !order->shuns_efa && (!peer || peer->has_efa);
    if (fabric->needs_efa && !(fabric->has_efa && is_same_family(offer->id, peer->offer)))
        return dt_fail(
            err, DT_ENOTFOUND, NULL,
            "it cannot join the EFA of the cluster's %s (to mix types, rent all with efa=off)",
            peer->offer);
    const char *name = aws_placement_name(provider->pool, slot->cluster, offer->region);
    if (is_fast && can_be_placed(type) && !aws_placement_is_full(name))
        fabric->placement = name;
    return 0;
}

static int admit_efa(struct pool *pool, const struct aws_order *order, const char *own_group,
                     struct dt_err *err)
{
    const char *region = order->place.region;
    struct strings groups = order->groups;
    if (!groups.count)
        strings_add(pool, &groups, own_group);
    if (aws_groups_check_efa(pool, region, groups, err) == 0)
        return 0;
    return order->groups.count ? -1 : aws_group_admit_efa(pool, region, own_group, err);
}

int aws_fabric_make(struct pool *pool, const struct aws_order *order, const char *own_group,
                    struct aws_fabric *fabric, struct dt_err *err)
{
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;
    if (fabric->has_efa && admit_efa(pool, order, own_group, err) < 0) {
        if (fabric->needs_efa || (err->code != DT_EDENIED && err->code != DT_ESTATE))
            return dt_wrap(err, "preparing for EFA");
        if (!atomic_flag_test_and_set(&has_warned))
            say_warning("the nodes get no EFA, so NCCL will use TCP: %s", err->msg);
        fabric->has_efa = false;
    }
    if (fabric->placement &&
        aws_placement_make(pool, order->place.region, fabric->placement, err) < 0) {
        say_warning("the nodes get no placement group: %s", err->msg);
        aws_placement_note_full(fabric->placement);
        fabric->placement = NULL;
    }
    return 0;
}
