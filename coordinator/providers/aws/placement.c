/* Cluster placement groups, outside which one TCP flow gets 5 Gbit/s. They cost nothing. */
#include "coordinator/providers/aws/internal.h"

#include "common/text.h"
#include "common/thread.h"

#define PREFIX "dtrain-"

static struct monitor lock = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
static struct pool full_pool;
static struct strings full;

void aws_placement_note_full(const char *name)
{
    HOLD(&lock);
    strings_add(&full_pool, &full, pool_string(&full_pool, name));
}

bool aws_placement_is_full(const char *name)
{
    HOLD(&lock);
    return strings_contain(&full, name);
}

/* A group keeps to one zone. */
char *aws_placement_name(struct pool *pool, const char *cluster, const char *zone)
{
    return pool_printf(pool, PREFIX "%s-%s", cluster, zone);
}

int aws_placement_make(struct pool *pool, const char *region, const char *name, struct dt_err *err)
{
    struct aws_call call = {pool, AWS_EC2, region, .action = "CreatePlacementGroup"};
    aws_set(&call, "GroupName=%s", name);
    aws_set(&call, "TagSpecification.1.Tag.1.Key=" AWS_FORMAT_TAG);
    STRINGS_ADD(pool, &call.fields, "TagSpecification.1.Tag.1.Value=1",
                "TagSpecification.1.ResourceType=placement-group", "Strategy=cluster");
    return aws_query(&call, err) || err->code == DT_EEXISTS ? 0 : -1;
}

int aws_placements_find(struct pool *pool, const char *region, struct strings *names,
                        struct dt_err *err)
{
    struct aws_call call = {pool, AWS_EC2, region, .action = "DescribePlacementGroups"};
    struct xml_list found = {0};
    if (aws_query_all(&call, "placementGroupSet", &found, err) < 0)
        return -1;
    for (size_t i = 0; i < found.count; i++) {
        const char *name = xml_text(found.items[i], "groupName");
        if (text_after(name, PREFIX) && *aws_tag(found.items[i], AWS_FORMAT_TAG))
            strings_add(pool, names, name);
    }
    return 0;
}
