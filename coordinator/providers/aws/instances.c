/* Listing dtrain's instances. The account's others are never listed, so no `destroy --all` can end
 * a server that has nothing to do with training. */
#include "coordinator/providers/aws/internal.h"

#include "common/text.h"

static void read_state(const struct xml *instance, struct machine *machine)
{
    const char *state = xml_text(instance, "instanceState/name");
    machine->price_per_hour = machine->terms.price_per_hour;
    if (text_after(state, "stop")) {
        machine->state = MACHINE_STOPPED;
        machine->detail = "it bills for its disk";
        machine->price_per_hour = machine->terms.disk_price_per_hour;
    } else if (!text_equal(state, "running") || !machine->ssh_route_count) {
        machine->state = MACHINE_BOOTING;
        machine->detail = text_equal(state, "running") ? "it has no public address" : NULL;
    }
}

static int read_instance(struct provider *provider, const struct xml *instance,
                         struct machines *out, struct dt_err *err)
{
    struct pool *pool = provider->pool;
    const char *id = xml_text(instance, "instanceId"), *address = xml_text(instance, "ipAddress");
    const char *zone = xml_text(instance, "placement/availabilityZone");
    if (!text_is_name(id, 64) || !text_is_name(zone, 64))
        return dt_fail(err, DT_EPROTO, NULL, "AWS listed an instance without an id or a zone");
    struct machine machine = {
        .provider = provider->ops,
        .id = id,
        .terms =
            offer_unknown(pool_printf(pool, "%s@%s", xml_text(instance, "instanceType"), zone)),
        .behind_nat = true, /* with only SSH let in, so nodes meet at their private addresses */
        .host_key_alias = pool_printf(pool, "aws-%s", id),
    };
    machine.terms.location = machine.terms.region = zone;
    machine.terms.image = xml_text(instance, "imageId");
    if (text_is_name(address, 253))
        machine.ssh_routes[machine.ssh_route_count++] = (struct ssh_route){.host = address};
    if (aws_tags_read(pool, instance, &machine, err) < 0)
        return -1;
    read_state(instance, &machine);
    aws_describe_agent(pool, &machine);
    if (machine.cluster)
        aws_note_peer(provider, (struct aws_peer){machine.cluster, machine.terms.id, zone,
                                                  machine.index, *aws_tag(instance, AWS_EFA_TAG)});
    POOL_APPEND(pool, out->items, out->count, machine);
    return 0;
}

/* Billing ends as soon as an instance is shutting down. */
int aws_list_region(struct provider *provider, const char *region, struct machines *out,
                    struct dt_err *err)
{
    struct aws_call call = {provider->pool, AWS_EC2, region, .action = "DescribeInstances"};
    aws_set(&call, "Filter.1.Value.1=" AWS_FORMAT_TAG);
    STRINGS_ADD(call.pool, &call.fields, "Filter.1.Name=tag-key",
                "Filter.2.Name=instance-state-name", "Filter.2.Value.1=pending",
                "Filter.2.Value.2=running", "Filter.2.Value.3=stopping", "Filter.2.Value.4=stopped",
                "MaxResults=500");
    struct xml_list reservations = {0};
    if (aws_query_all(&call, "reservationSet", &reservations, err) < 0)
        return -1;
    for (size_t i = 0; i < reservations.count; i++)
        XML_EACH (instance, reservations.items[i], "instancesSet")
            if (read_instance(provider, instance, out, err) < 0)
                return -1;
    return 0;
}

int aws_list(struct provider *provider, struct machines *out, struct dt_err *err)
{
    struct pool *pool = provider->pool;
    struct strings regions = {0};
    struct aws_place configured = {0};
    aws_state_of(provider)->peer_count = 0;
    if (aws_remembered(pool, &regions, err) < 0)
        return -1;
    /* The configured one may be another store's, such as R2's "auto". */
    if (aws_place_read(pool, NULL, &configured, err) < 0 &&
        (!regions.count || err->code != DT_EUSAGE))
        return dt_fail(err, DT_EINVAL, "set AWS_REGION", "%s", err->msg);
    if (configured.region && !strings_contain(&regions, configured.region))
        strings_add(pool, &regions, configured.region);
    for (size_t i = 0; i < regions.count; i++) {
        if (aws_list_region(provider, regions.items[i], out, err) == 0)
            continue;
        err->code = err->code == DT_ENOTFOUND ? DT_EUNAVAILABLE : err->code;
        return regions.count > 1 ? dt_wrap(err, "%s", regions.items[i]) : -1;
    }
    return 0;
}
