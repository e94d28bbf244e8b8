#include "coordinator/pcluster/config.h"

#include "common/text.h"
#include "coordinator/providers/aws/aws.h"
#include "coordinator/ui/say.h"

#define SHARED "/shared"

enum {
    NAME_LIMIT = 255,
    USUAL_DISK_GB = 200
};

/* Names like these need no escapes in YAML or in EC2's filters. */
static int check_names(const struct pcluster_choices *choices, struct dt_err *err)
{
    const char *const given[][2] = {{"instance-type", choices->instance_type},
                                    {"head-type", choices->head_type},
                                    {"subnet", choices->subnet},
                                    {"key-pair", choices->key_pair},
                                    {"bucket", choices->bucket}};
    for (size_t i = 0; i < COUNT_OF(given); i++)
        if (given[i][1] && !text_is_name(given[i][1], NAME_LIMIT))
            return dt_fail(err, DT_EUSAGE, NULL,
                           "--%s takes a name of letters, digits, '-', '_' and '.', not '%s'",
                           given[i][0], given[i][1]);
    return 0;
}

static bool is_offered(struct xml_list offerings, const char *type, const char *zone)
{
    for (size_t i = 0; i < offerings.count; i++)
        if (text_equal(xml_text(offerings.items[i], "instanceType"), type) &&
            text_equal(xml_text(offerings.items[i], "location"), zone))
            return true;
    return false;
}

/* Everything goes in one zone, as traffic between zones is slower and is billed. */
static const char *choose_subnet(struct pool *pool, const char *place_text,
                                 const struct pcluster_choices *choices, struct dt_err *err)
{
    struct aws_place place;
    struct aws_subnets subnets;
    if (aws_place_read(pool, place_text, &place, err) < 0)
        return NULL;
    if (aws_subnets_find(pool, &place, (struct strings){0}, &subnets, err) < 0) {
        if (err->code == DT_ESTATE)
            dt_err_hint(err, "--subnet ID, or another --region");
        return NULL;
    }
    struct aws_call call = {pool, AWS_EC2, place.region, .action = "DescribeInstanceTypeOfferings"};
    STRINGS_ADD(pool, &call.fields, "LocationType=availability-zone",
                "Filter.1.Name=instance-type");
    aws_set(&call, "Filter.1.Value.1=%s", choices->instance_type);
    aws_set(&call, "Filter.1.Value.2=%s", choices->head_type);
    struct xml_list offerings = {0};
    if (aws_query_all(&call, "instanceTypeOfferingSet", &offerings, err) < 0)
        return NULL;
    for (size_t i = 0; i < subnets.count; i++)
        if (is_offered(offerings, choices->instance_type, subnets.items[i].zone) &&
            is_offered(offerings, choices->head_type, subnets.items[i].zone))
            return subnets.items[i].id;
    dt_err_set(err, DT_ESTATE, "another --instance-type, --head-type or --region",
               "no zone in %s has both %s and %s", place_text, choices->instance_type,
               choices->head_type);
    return NULL;
}

static int complete(const struct pcluster *pcluster, const char *place,
                    struct pcluster_choices *choices, struct dt_err *err)
{
    struct pool *pool = pcluster->pool;
    choices->instance_type = choices->instance_type ? choices->instance_type : "g4dn.xlarge";
    choices->head_type = choices->head_type ? choices->head_type : "t3.large";
    choices->disk_gb = choices->disk_gb ? choices->disk_gb : USUAL_DISK_GB;
    if ((!choices->key_pair && !(choices->key_pair = aws_key_name(pool, pcluster->ssh_key, err))) ||
        (!choices->subnet && !(choices->subnet = choose_subnet(pool, place, choices, err))))
        return -1;
    if (choices->bucket || (choices->bucket = aws_bucket_find(pool, pcluster->region, err)))
        return 0;
    if (err->code != DT_ENOTFOUND)
        return -1;
    say_warning("%s, so the cluster gets access to none: give --bucket, or run %s", err->msg,
                err->hint);
    return 0;
}

static void add_bucket_access(struct buf *out, int indent, const char *bucket)
{
    const char *const lines[] = {"Iam:", "  S3Access:", "    - EnableWriteAccess: true"};
    if (!bucket)
        return;
    for (size_t i = 0; i < COUNT_OF(lines); i++)
        buf_printf(out, "%*s%s\n", indent, "", lines[i]);
    buf_printf(out, "%*s      BucketName: '%s'\n", indent, "", bucket);
}

const char *pcluster_config_write(struct pcluster *pcluster, struct pcluster_choices choices,
                                  int64_t nodes, const char *place, struct dt_err *err)
{
    if (check_names(&choices, err) < 0 || complete(pcluster, place, &choices, err) < 0)
        return NULL;
    AUTO(buf_free) struct buf out = {0};
    buf_printf(&out,
               "Region: %s\n"
               "Image:\n"
               "  Os: ubuntu2404\n"
               "HeadNode:\n"
               "  InstanceType: %s\n"
               "  Networking:\n"
               "    SubnetId: %s\n"
               "  Ssh:\n"
               "    KeyName: '%s'\n",
               pcluster->region, choices.head_type, choices.subnet, choices.key_pair);
    add_bucket_access(&out, 2, choices.bucket);
    buf_printf(&out,
               "Scheduling:\n"
               "  Scheduler: slurm\n"
               "  SlurmQueues:\n"
               "    - Name: gpu\n"
               "      CapacityType: %s\n"
               "      ComputeResources:\n"
               "        - Name: nodes\n"
               "          InstanceType: %s\n"
               "          MinCount: 0\n"
               "          MaxCount: %lld\n"
               "      Networking:\n"
               "        SubnetIds:\n"
               "          - %s\n",
               choices.on_demand ? "ONDEMAND" : "SPOT", choices.instance_type, (long long)nodes,
               choices.subnet);
    add_bucket_access(&out, 6, choices.bucket);
    buf_printf(&out,
               "SharedStorage:\n"
               "  - Name: shared\n"
               "    MountDir: " SHARED "\n"
               "    StorageType: Ebs\n"
               "    EbsSettings:\n"
               "      VolumeType: gp3\n"
               "      Size: %lld\n"
               "      DeletionPolicy: Delete\n",
               (long long)choices.disk_gb);
    pcluster->shared = SHARED;
    strings_add(pcluster->pool, &pcluster->doomed, SHARED);
    return pool_string(pcluster->pool, buf_text(&out));
}
