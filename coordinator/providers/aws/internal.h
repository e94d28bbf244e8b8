/* Shared by the files of the aws provider. */
#pragma once

#include "common/clock.h"
#include "coordinator/machine/provider.h"
#include "coordinator/providers/aws/aws.h"

#define AWS_GROUP_NAME "dtrain"
#define AWS_KEY_PREFIX "dtrain-"
#define AWS_KEY_HASH_DIGITS 16
#define AWS_BUCKET_TAG "dtrain:bucket"

/* place.c */
bool aws_place_has(const struct aws_place *place, const char *zone);
char *aws_region_of(struct pool *pool, const char *zone);
/* So that it is listed from now on, whichever region is configured. `cluster` may be NULL. */
int aws_remember(const char *region, const char *cluster, struct dt_err *err);
int aws_forget(const char *region, struct dt_err *err);
int aws_remembered(struct pool *pool, struct strings *regions, struct dt_err *err);
/* Where this laptop last rented for the cluster, or NULL. */
const char *aws_cluster_region(struct pool *pool, const char *cluster);

/* network.c */
/* dtrain's security group in that VPC, or in any if it is NULL. */
int aws_groups_find(struct pool *pool, const char *region, const char *vpc, struct strings *ids,
                    struct dt_err *err);
/* Returns 1 if it made the group, and 0 if it was there. */
int aws_group_make(struct pool *pool, const char *region, const char *vpc, const char **id,
                   struct dt_err *err);

/* Gives dtrain's own group the outbound rule that EFA needs. */
int aws_group_admit_efa(struct pool *pool, const char *region, const char *id, struct dt_err *err);
/* DT_ESTATE unless one of them lets all traffic pass to and from itself. */
int aws_groups_check_efa(struct pool *pool, const char *region, struct strings ids,
                         struct dt_err *err);

/* placement.c */
int aws_placements_find(struct pool *pool, const char *region, struct strings *names,
                        struct dt_err *err);
char *aws_placement_name(struct pool *pool, const char *cluster, const char *zone);
int aws_placement_make(struct pool *pool, const char *region, const char *name, struct dt_err *err);
/* Once a group has had no room, this process launches outside it. */
void aws_placement_note_full(const char *name);
bool aws_placement_is_full(const char *name);

/* names.c */
char *aws_role_name(struct pool *pool, const char *region); /* and the instance profile's */
bool aws_is_bucket_name(const char *text);

/* order.c */
/* Requirements, with their words read. */
struct aws_order {
    struct aws_place place;
    struct strings types; /* TYPE or TYPE@ZONE; none: any with NVIDIA GPUs */
    struct strings subnets, groups;
    const char *profile; /* or NULL */
    int64_t throughput;  /* of the disk, in MiB/s; 0: as suits the type */
    bool shuns_efa;
};

int aws_order_read(struct pool *pool, const struct requirements *requirements,
                   struct aws_order *order, struct dt_err *err);
bool aws_order_allows(const struct aws_order *order, const char *type, const char *zone);

/* disk.c */
#define AWS_FREE_THROUGHPUT 125
#define AWS_MOST_THROUGHPUT 2000

struct aws_disk {
    int64_t throughput, iops; /* the first in MiB/s */
};

struct aws_disk_prices {
    double per_gb, per_mibps, per_iops; /* an hour; NaN if unknown */
};

/* `type` is an item of DescribeInstanceTypes. */
struct aws_disk aws_disk_for(const struct aws_order *order, const struct xml *type, double gb);
double aws_disk_cost(const struct aws_disk_prices *prices, struct aws_disk disk, double gb);

/* image.c */
struct aws_image {
    const char *id, *name, *login, *root_device;
    double least_disk_gb;
    bool is_arm;
};

/* `chosen` is [USER@]AMI, where AMI is an id or an SSM parameter; or NULL. */
int aws_image_find(struct pool *pool, const char *region, const char *chosen,
                   struct aws_image *image, struct dt_err *err);

/* prices.c: dollars an hour */
struct aws_price {
    const char *type, *zone; /* the zone is NULL on demand */
    double dollars;
};

struct aws_prices {
    struct aws_price *items;
    size_t count;
};

int aws_spot_prices(struct pool *pool, const char *region, struct strings types,
                    struct aws_prices *out, struct dt_err *err);
/* With no `types`, those of all that have GPUs. */
int aws_on_demand_prices(struct pool *pool, const char *region, struct strings types,
                         struct aws_prices *out, struct dt_err *err);
int aws_disk_prices(struct pool *pool, const char *region, struct aws_disk_prices *out,
                    struct dt_err *err);
double aws_price_of(const struct aws_prices *prices, const char *type, const char *zone); /* NaN */

/* offers.c */
int aws_search(struct provider *provider, const struct requirements *requirements,
               struct offers *out, struct dt_err *err);

/* boot.c */
struct aws_boot {
    const char *login, *region;
    const char *folder; /* the cluster's, in the bucket; or NULL */
    const struct slot *slot;
    bool shutdown_keeps_disk;
};

char *aws_user_data(struct pool *pool, const struct aws_boot *boot);
void aws_describe_agent(struct pool *pool, struct machine *machine);

/* tags.c */
#define AWS_FORMAT_TAG "dtrain:format"
#define AWS_EFA_TAG "dtrain:efa"
#define AWS_USED_TAG "dtrain:used"
int aws_tags_write(struct aws_call *call, const struct slot *slot, const struct offer *offer,
                   const char *login, bool has_efa, struct dt_err *err);
const char *aws_tag(const struct xml *resource, const char *key); /* or "" */
int aws_tags_read(struct pool *pool, const struct xml *instance, struct machine *machine,
                  struct dt_err *err);

/* fabric.c */
/* An instance that was listed or has just been launched. */
struct aws_peer {
    const char *cluster, *offer, *zone;
    uint32_t index;
    bool has_efa;
};

/* The provider's state. */
struct aws_state {
    struct aws_region_setup *setup;
    struct aws_peer *peers;
    size_t peer_count;
};

/* How an instance is joined to the others of its cluster. */
struct aws_fabric {
    bool has_efa;
    bool needs_efa;        /* as the others have it */
    const char *placement; /* or NULL */
};

struct aws_state *aws_state_of(struct provider *provider);
void aws_note_peer(struct provider *provider, struct aws_peer peer);
/* Changes nothing. DT_ENOTFOUND if NCCL on this type could not talk to the cluster's others. */
int aws_fabric_plan(struct provider *provider, const struct aws_order *order,
                    const struct xml *type, const struct offer *offer, const struct slot *slot,
                    struct aws_fabric *fabric, struct dt_err *err);
/* Makes what the plan needs, and goes without what the account does not allow. `own_group` is
 * dtrain's security group, unless the order names others. */
int aws_fabric_make(struct pool *pool, const struct aws_order *order, const char *own_group,
                    struct aws_fabric *fabric, struct dt_err *err);

/* launch.c */
int aws_create(struct provider *provider, const struct requirements *requirements,
               const struct offer *offer, struct slot slot, const char **id, struct dt_err *err);
const char *aws_preview(struct provider *provider, const struct requirements *requirements,
                        const struct offer *offer, struct slot slot, struct dt_err *err);
char *aws_cluster_folder(struct pool *pool, const char *bucket, const char *cluster);

/* fate.c */
#define AWS_LAG_MS MINUTES(5) /* as EC2's guide to its eventual consistency advises */
enum fate aws_trace(struct provider *provider, const struct machine *machine, struct dt_err *why);
void aws_note_ending(void);
bool aws_is_freeing_quota(struct provider *provider, const struct offer *offer);

/* instances.c */
int aws_list(struct provider *provider, struct machines *out, struct dt_err *err);
int aws_list_region(struct provider *provider, const char *region, struct machines *out,
                    struct dt_err *err);

extern const struct provider_ops aws_provider; /* provider.c */
