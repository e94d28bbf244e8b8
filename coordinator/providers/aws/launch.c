/* RunInstances, for one instance at a time, as each has tags of its own. */
#include "coordinator/providers/aws/internal.h"

#include <math.h>
#include <string.h>

#include "common/clock.h"
#include "common/text.h"
#include "coordinator/base/interrupt.h"
#include "coordinator/ui/say.h"

#define SPREAD_MS MINUTES(2) /* EC2 learns of a new profile well after IAM */
#define FIRST_PAUSE_MS 500
#define LONGEST_PAUSE_MS SECONDS(8)
#define LEAST_BID 0.0011

/* What all of one command's requests in a region share. */
struct aws_region_setup {
    struct aws_order order;
    struct aws_image image;
    struct aws_subnets subnets;
    const char *key_pair, *bucket;
    const char *vpc, *group; /* dtrain's own group, once it and the key pair are known to exist */
    const struct xml *type;  /* as DescribeInstanceTypes gave the latest offer's */
};

/* One RunInstances, before it is put into words. */
struct launch {
    struct aws_region_setup *setup;
    const struct requirements *requirements;
    const struct offer *offer;
    struct slot slot;
    const struct aws_subnet *subnet;
    struct aws_fabric fabric;
};

static struct aws_region_setup *survey(struct provider *provider,
                                       const struct requirements *requirements,
                                       const struct offer *offer, struct dt_err *err)
{
    struct pool *pool = provider->pool;
    struct aws_region_setup *setup = aws_state_of(provider)->setup;
    struct requirements there = *requirements;
    const char *region = there.region = aws_region_of(pool, offer->region);
    if (setup && text_equal(setup->order.place.region, region))
        return setup;
    setup = POOL_NEW(pool, struct aws_region_setup, 1);
    struct aws_order *order = &setup->order;
    if (aws_order_read(pool, &there, order, err) < 0 ||
        !(setup->key_pair = aws_key_name(pool, requirements->ssh_key, err)) ||
        aws_image_find(pool, region, requirements->image, &setup->image, err) < 0 ||
        aws_subnets_find(pool, &order->place, order->subnets, &setup->subnets, err) < 0 ||
        (!requirements->keeps_disk && !(setup->bucket = aws_bucket_find(pool, region, err)) &&
         err->code != DT_ENOTFOUND))
        return NULL;
    return aws_state_of(provider)->setup = setup;
}

static const struct aws_subnet *subnet_for(const struct aws_region_setup *setup,
                                           const struct offer *offer, struct dt_err *err)
{
    for (size_t i = 0; i < setup->subnets.count; i++)
        if (text_equal(setup->subnets.items[i].zone, offer->region))
            return &setup->subnets.items[i];
    dt_err_set(err, DT_ENOTFOUND, NULL, "there is no subnet in %s", offer->region);
    return NULL;
}

static int describe_type(struct pool *pool, struct aws_region_setup *setup,
                         const struct offer *offer, struct dt_err *err)
{
    const char *name = pool_copy(pool, offer->id, strcspn(offer->id, "@"));
    if (text_equal(xml_text(setup->type, "instanceType"), name))
        return 0;
    struct aws_call call = {pool, AWS_EC2, setup->order.place.region,
                            .action = "DescribeInstanceTypes"};
    aws_set(&call, "InstanceType.1=%s", name);
    const struct xml *reply = aws_query(&call, err);
    setup->type = xml_first(reply, "instanceTypeSet");
    return reply ? 0 : -1;
}

/* Completes a launch that has its requirements, offer and slot. Changes nothing. */
static int plan(struct provider *provider, struct launch *launch, struct dt_err *err)
{
    const struct offer *offer = launch->offer;
    struct aws_region_setup *setup = launch->setup =
        survey(provider, launch->requirements, offer, err);
    if (!setup || !(launch->subnet = subnet_for(setup, offer, err)) ||
        describe_type(provider->pool, setup, offer, err) < 0)
        return -1;
    return aws_fabric_plan(provider, &setup->order, setup->type, offer, &launch->slot,
                           &launch->fabric, err);
}

char *aws_cluster_folder(struct pool *pool, const char *bucket, const char *cluster)
{
    return pool_printf(pool, "s3://%s/dtrain/%s", bucket, cluster);
}

/* With no bucket for its results, that is how it can end its bill. A spot instance cannot stop. */
static bool shutdown_keeps_disk(const struct launch *launch)
{
    return !launch->setup->bucket && isnan(launch->offer->bid);
}

static void set_market(struct aws_call *call, const struct requirements *requirements,
                       const struct offer *offer)
{
    STRINGS_ADD(call->pool, &call->fields, "InstanceMarketOptions.MarketType=spot",
                "InstanceMarketOptions.SpotOptions.SpotInstanceType=one-time",
                "InstanceMarketOptions.SpotOptions.InstanceInterruptionBehavior=terminate");
    double most = requirements->bid > 0
                      ? requirements->bid
                      : requirements->max_price - fmax(offer->disk_price_per_hour, 0);
    if (most > 0)
        aws_set(call, "InstanceMarketOptions.SpotOptions.MaxPrice=%.6f", fmax(most, LEAST_BID));
}

static void set_disk(struct aws_call *call, const struct aws_region_setup *setup,
                     const struct offer *offer)
{
    struct aws_disk disk = aws_disk_for(&setup->order, setup->type, offer->disk_gb);
    aws_set(call, "BlockDeviceMapping.1.DeviceName=%s", setup->image.root_device);
    aws_set(call, "BlockDeviceMapping.1.Ebs.VolumeSize=%.0f", offer->disk_gb);
    aws_set(call, "BlockDeviceMapping.1.Ebs.VolumeType=gp3");
    aws_set(call, "BlockDeviceMapping.1.Ebs.Throughput=%lld", (long long)disk.throughput);
    aws_set(call, "BlockDeviceMapping.1.Ebs.Iops=%lld", (long long)disk.iops);
    aws_set(call, "BlockDeviceMapping.1.Ebs.DeleteOnTermination=true");
}

static void set_machine(struct aws_call *call, const struct launch *launch)
{
    const struct aws_region_setup *setup = launch->setup;
    const struct offer *offer = launch->offer;
    const struct aws_order *order = &setup->order;
    aws_set(call, "InstanceType=%.*s", (int)strcspn(offer->id, "@"), offer->id);
    aws_set(call, "ImageId=%s", setup->image.id);
    aws_set(call, "KeyName=%s", setup->key_pair);
    aws_set(call, "InstanceInitiatedShutdownBehavior=%s",
            shutdown_keeps_disk(launch) ? "stop" : "terminate");
    STRINGS_ADD(call->pool, &call->fields, "MinCount=1", "MaxCount=1",
                "MetadataOptions.HttpTokens=required", "MetadataOptions.HttpPutResponseHopLimit=2",
                "NetworkInterface.1.DeviceIndex=0",
                "NetworkInterface.1.AssociatePublicIpAddress=true");
    aws_set(call, "NetworkInterface.1.SubnetId=%s", launch->subnet->id);
    if (launch->fabric.has_efa)
        aws_set(call, "NetworkInterface.1.InterfaceType=efa");
    if (launch->fabric.placement)
        aws_set(call, "Placement.GroupName=%s", launch->fabric.placement);
    for (size_t i = 0; i < MAX(order->groups.count, 1); i++)
        aws_set(call, "NetworkInterface.1.SecurityGroupId.%zu=%s", i + 1,
                order->groups.count ? order->groups.items[i] : setup->group);
    set_disk(call, setup, offer);
    if (order->profile)
        aws_set(call, "IamInstanceProfile.%s=%s",
                text_after(order->profile, "arn:") ? "Arn" : "Name", order->profile);
    else if (setup->bucket)
        aws_set(call, "IamInstanceProfile.Name=%s", aws_role_name(call->pool, call->region));
}

/* Sets all but the user data, which it returns. */
static const char *compose(struct aws_call *call, const struct launch *launch, struct dt_err *err)
{
    struct pool *pool = call->pool;
    const struct aws_region_setup *setup = launch->setup;
    const struct offer *offer = launch->offer;
    struct slot slot = launch->slot;
    *call = (struct aws_call){pool, AWS_EC2, setup->order.place.region, .action = "RunInstances"};
    aws_set(call, "ClientToken=dtrain-%s", text_random_hex(pool, 16));
    set_machine(call, launch);
    if (!isnan(offer->bid))
        set_market(call, launch->requirements, offer);
    slot.successor.region = slot.successor.region ? slot.successor.region : call->region;
    if (aws_tags_write(call, &slot, offer, setup->image.login, launch->fabric.has_efa, err) < 0)
        return NULL;
    const char *folder =
        setup->bucket ? aws_cluster_folder(pool, setup->bucket, slot.cluster) : NULL;
    return aws_user_data(pool, &(struct aws_boot){setup->image.login, call->region, folder, &slot,
                                                  shutdown_keeps_disk(launch)});
}

const char *aws_preview(struct provider *provider, const struct requirements *requirements,
                        const struct offer *offer, struct slot slot, struct dt_err *err)
{
    struct pool *pool = provider->pool;
    struct launch launch = {.requirements = requirements, .offer = offer, .slot = slot};
    struct strings groups = {0};
    if (plan(provider, &launch, err) < 0 || aws_groups_find(pool, launch.setup->order.place.region,
                                                            launch.subnet->vpc, &groups, err) < 0)
        return NULL;
    struct aws_region_setup imagined = *launch.setup;
    imagined.group = groups.count ? groups.items[0] : "(the group '" AWS_GROUP_NAME "', once made)";
    launch.setup = &imagined;
    if (imagined.order.groups.count && launch.fabric.has_efa)
        launch.fabric.has_efa = aws_groups_check_efa(pool, imagined.order.place.region,
                                                     imagined.order.groups, err) == 0;
    struct aws_call call = {.pool = pool};
    const char *user_data = compose(&call, &launch, err);
    return user_data ? pool_printf(pool, "%s in %s\n%s\nUserData, before base64:\n%s", call.action,
                                   call.region, strings_join(pool, &call.fields, "\n"), user_data)
                     : NULL;
}

static int furnish(struct pool *pool, struct aws_region_setup *setup, const char *vpc,
                   const char *ssh_key, struct dt_err *err)
{
    const char *region = setup->order.place.region;
    if (setup->vpc && text_equal(setup->vpc, vpc))
        return 0;
    if (aws_key_import(pool, region, ssh_key, err) < 0 ||
        (!setup->order.groups.count && aws_group_make(pool, region, vpc, &setup->group, err) < 0))
        return -1;
    setup->vpc = vpc;
    return 0;
}

static bool is_still_spreading(const struct aws_region_setup *setup, const struct aws_call *call,
                               const struct dt_err *err)
{
    if (text_equal(call->refusal, "InvalidParameterValue"))
        return !setup->order.profile && text_contains_any_case(err->msg, "instance profile");
    return text_equal(call->refusal, "InvalidKeyPair.NotFound") ||
           text_equal(call->refusal, "InvalidPlacementGroup.Unknown") ||
           (text_equal(call->refusal, "InvalidGroup.NotFound") && !setup->order.groups.count);
}

static int explain_quota(const struct aws_call *call, const struct offer *offer, struct dt_err *err)
{
    const char *family = *offer->id == 'g' ? "G and VT" : *offer->id == 'p' ? "P" : "Standard";
    dt_err_set(err, DT_ELIMIT, NULL,
               "the account's quota in %s is too low (%s). It counts vCPUs in all zones together, "
               "and for GPU instances it often starts at 0",
               call->region, call->refusal);
    dt_err_hint(err,
                isnan(offer->bid)
                    ? "in Service Quotas, raise EC2's \"Running On-Demand %s instances\""
                    : "in Service Quotas, raise EC2's \"All %s Spot Instance Requests\"",
                family);
    return -1;
}

static int explain(const struct aws_call *call, const struct offer *offer, struct dt_err *err)
{
    const char *code = call->refusal;
    if (text_equal(code, "MaxSpotInstanceCountExceeded") || text_equal(code, "VcpuLimitExceeded") ||
        text_equal(code, "InstanceLimitExceeded"))
        return explain_quota(call, offer, err);
    if (strstr(code, "Capacity") || text_equal(code, "SpotMaxPriceTooLow") ||
        text_equal(code, "Unsupported") || text_equal(code, "InsufficientFreeAddressesInSubnet"))
        return dt_fail(err, DT_ENOTFOUND, NULL, "no capacity (%s)", code);
    if (call->was_unclear) /* whatever stopped the last try, an earlier one may have worked */
        err->code = DT_EUNAVAILABLE;
    else if (err->code == DT_ENOTFOUND)
        err->code = DT_EINVAL;
    return -1;
}

/* For a failure before any instance was asked for. */
static int fail_plainly(struct dt_err *err)
{
    err->code = dt_err_is_transient(err) ? DT_EFAILED : err->code;
    return -1;
}

static int run(struct aws_call *call, const struct launch *launch, const char **id,
               struct dt_err *err)
{
    const char *user_data = compose(call, launch, err);
    if (!user_data || aws_remember(call->region, launch->slot.cluster, err) < 0)
        return fail_plainly(err);
    aws_set(call, "UserData=%s", text_base64(call->pool, user_data, strlen(user_data)));
    int64_t deadline = clock_after(SPREAD_MS);
    const struct xml *reply;
    for (int64_t pause_ms = FIRST_PAUSE_MS; !(reply = aws_query(call, err)); pause_ms *= 2) {
        if (!is_still_spreading(launch->setup, call, err) || !clock_left(deadline))
            return explain(call, launch->offer, err);
        if (pause_ms == FIRST_PAUSE_MS)
            say("waiting for EC2 to learn of what was just set up");
        if (interrupt_pause(MIN(pause_ms, LONGEST_PAUSE_MS), err) < 0)
            return -1;
    }
    const char *made = xml_text(xml_first(reply, "instancesSet"), "instanceId");
    if (!text_is_name(made, 64))
        return dt_fail(err, DT_EUNAVAILABLE, NULL, "AWS's reply names no instance");
    *id = made;
    return 0;
}

/* A policy may allow instances, and yet none in a placement group. */
static bool may_work_unplaced(const struct aws_call *call, const struct launch *launch)
{
    return launch->fabric.placement && !call->was_unclear && call->refusal &&
           (strstr(call->refusal, "Capacity") ||
            text_equal(call->refusal, "UnauthorizedOperation"));
}

int aws_create(struct provider *provider, const struct requirements *requirements,
               const struct offer *offer, struct slot slot, const char **id, struct dt_err *err)
{
    struct pool *pool = provider->pool;
    struct launch launch = {.requirements = requirements, .offer = offer, .slot = slot};
    if (plan(provider, &launch, err) < 0 ||
        furnish(pool, launch.setup, launch.subnet->vpc, requirements->ssh_key, err) < 0 ||
        aws_fabric_make(pool, &launch.setup->order, launch.setup->group, &launch.fabric, err) < 0)
        return fail_plainly(err);
    struct aws_call call = {.pool = pool};
    int result = run(&call, &launch, id, err);
    if (result < 0 && may_work_unplaced(&call, &launch)) {
        launch.fabric.placement = NULL;
        if ((result = run(&call, &launch, id, err)) == 0)
            say("node %u could not be had in the placement group, and is outside it", slot.index);
    }
    if (result == 0 || dt_err_is_transient(err))
        aws_note_peer(provider, (struct aws_peer){slot.cluster, offer->id, offer->region,
                                                  slot.index, launch.fabric.has_efa});
    return result;
}
