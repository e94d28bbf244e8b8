/* Subnets, and the security group that admits SSH from outside and all traffic between nodes. */
#include "coordinator/providers/aws/internal.h"

#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/text.h"

#define GROUP_LAG_MS SECONDS(30)

static int compare_zones(const void *left, const void *right)
{
    return strcmp(((const struct aws_subnet *)left)->zone,
                  ((const struct aws_subnet *)right)->zone);
}

int aws_subnets_find(struct pool *pool, const struct aws_place *place, struct strings named,
                     struct aws_subnets *out, struct dt_err *err)
{
    struct aws_call call = {pool, AWS_EC2, place->region, .action = "DescribeSubnets"};
    for (size_t i = 0; i < named.count; i++)
        aws_set(&call, "SubnetId.%zu=%s", i + 1, named.items[i]);
    if (!named.count)
        STRINGS_ADD(pool, &call.fields, "Filter.1.Name=default-for-az", "Filter.1.Value.1=true");
    struct xml_list found = {0};
    if (aws_query_all(&call, "subnetSet", &found, err) < 0)
        return -1;
    *out = (struct aws_subnets){0};
    for (size_t i = 0; i < found.count; i++) {
        struct aws_subnet subnet = {xml_text(found.items[i], "subnetId"),
                                    xml_text(found.items[i], "availabilityZone"),
                                    xml_text(found.items[i], "vpcId")};
        if (aws_place_has(place, subnet.zone) &&
            text_equal(aws_region_of(pool, subnet.zone), place->region))
            POOL_APPEND(pool, out->items, out->count, subnet);
    }
    if (!out->count)
        return dt_fail(err, DT_ESTATE,
                       found.count ? "another --region"
                                   : "`aws ec2 create-default-vpc`, or rent with subnet=ID",
                       "there is no %s subnet in %s", named.count ? "such" : "default",
                       place->zones.count ? strings_join(pool, &place->zones, " or ")
                                          : place->region);
    qsort(out->items, out->count, sizeof *out->items, compare_zones);
    return 0;
}

static int describe_groups(struct pool *pool, const char *region, const char *vpc,
                           struct xml_list *found, struct dt_err *err)
{
    struct aws_call call = {pool, AWS_EC2, region, .action = "DescribeSecurityGroups"};
    aws_set(&call, "Filter.1.Name=group-name");
    aws_set(&call, "Filter.1.Value.1=" AWS_GROUP_NAME);
    if (vpc) {
        aws_set(&call, "Filter.2.Name=vpc-id");
        aws_set(&call, "Filter.2.Value.1=%s", vpc);
    }
    return aws_query_all(&call, "securityGroupInfo", found, err);
}

int aws_groups_find(struct pool *pool, const char *region, const char *vpc, struct strings *ids,
                    struct dt_err *err)
{
    struct xml_list found = {0};
    if (describe_groups(pool, region, vpc, &found, err) < 0)
        return -1;
    for (size_t i = 0; i < found.count; i++)
        strings_add(pool, ids, xml_text(found.items[i], "groupId"));
    return 0;
}

static int authorize(struct aws_call *call, struct dt_err *err)
{
    for (int64_t deadline = clock_after(GROUP_LAG_MS);; clock_sleep(SECONDS(1))) {
        if (aws_query(call, err) || err->code == DT_EEXISTS)
            return 0;
        if (err->code != DT_ENOTFOUND || !clock_left(deadline))
            return -1;
    }
}

/* EFA's traffic has no IP address, so the usual rule for 0.0.0.0/0 does not let it out. */
int aws_group_admit_efa(struct pool *pool, const char *region, const char *id, struct dt_err *err)
{
    struct aws_call call = {pool, AWS_EC2, region, .action = "AuthorizeSecurityGroupEgress"};
    aws_set(&call, "GroupId=%s", id);
    aws_set(&call, "IpPermissions.1.IpProtocol=-1");
    aws_set(&call, "IpPermissions.1.Groups.1.GroupId=%s", id);
    return authorize(&call, err);
}

static bool admits_itself(const struct xml *group, const char *rules)
{
    XML_EACH (rule, group, rules)
        XML_EACH (other, rule, "groups")
            if (text_equal(xml_text(rule, "ipProtocol"), "-1") &&
                text_equal(xml_text(other, "groupId"), xml_text(group, "groupId")))
                return true;
    return false;
}

int aws_groups_check_efa(struct pool *pool, const char *region, struct strings ids,
                         struct dt_err *err)
{
    struct aws_call call = {pool, AWS_EC2, region, .action = "DescribeSecurityGroups"};
    for (size_t i = 0; i < ids.count; i++)
        aws_set(&call, "GroupId.%zu=%s", i + 1, ids.items[i]);
    struct xml_list found = {0};
    if (aws_query_all(&call, "securityGroupInfo", &found, err) < 0)
        return -1;
    for (size_t i = 0; i < found.count; i++)
        if (admits_itself(found.items[i], "ipPermissions") &&
            admits_itself(found.items[i], "ipPermissionsEgress"))
            return 0;
    return dt_fail(err, DT_ESTATE, NULL, "%s needs rules for all traffic to and from itself",
                   strings_join(pool, &ids, " or "));
}

/* A rule that is there is left alone, as its owner may have narrowed it to their own address. */
static int admit(struct aws_call call, const struct xml *group, const char *protocol,
                 struct dt_err *err)
{
    XML_EACH (rule, group, "ipPermissions")
        if (text_equal(xml_text(rule, "ipProtocol"), protocol))
            return 0;
    const char *id = xml_text(group, "groupId");
    aws_set(&call, "GroupId=%s", id);
    aws_set(&call, "IpPermissions.1.IpProtocol=%s", protocol);
    if (text_equal(protocol, "tcp"))
        STRINGS_ADD(call.pool, &call.fields, "IpPermissions.1.FromPort=22",
                    "IpPermissions.1.ToPort=22", "IpPermissions.1.IpRanges.1.CidrIp=0.0.0.0/0");
    else
        aws_set(&call, "IpPermissions.1.Groups.1.GroupId=%s", id);
    return authorize(&call, err);
}

int aws_group_make(struct pool *pool, const char *region, const char *vpc, const char **id,
                   struct dt_err *err)
{
    struct aws_call create = {pool, AWS_EC2, region, .action = "CreateSecurityGroup"};
    aws_set(&create, "GroupName=" AWS_GROUP_NAME);
    aws_set(&create, "GroupDescription=SSH from outside, and all traffic between dtrain nodes");
    aws_set(&create, "VpcId=%s", vpc);
    struct xml_list found = {0};
    const struct xml *group = NULL;
    for (int64_t deadline = clock_after(GROUP_LAG_MS);; clock_sleep(SECONDS(1))) {
        if (describe_groups(pool, region, vpc, &found, err) < 0)
            return -1;
        if ((group = found.count ? found.items[0] : aws_query(&create, err)))
            break;
        if (err->code != DT_EEXISTS || !clock_left(deadline))
            return -1;
    }
    *id = xml_text(group, "groupId");
    struct aws_call call = {pool, AWS_EC2, region, .action = "AuthorizeSecurityGroupIngress"};
    if (admit(call, group, "-1", err) < 0 || admit(call, group, "tcp", err) < 0)
        return -1;
    return !found.count;
}
