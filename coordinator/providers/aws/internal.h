/* Shared by the files of the aws provider. */
#pragma once

#include "coordinator/providers/aws/aws.h"
#include "coordinator/providers/provider.h"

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

/* names.c */
char *aws_role_name(struct pool *pool, const char *region); /* and the instance profile's */
const char *aws_key_name(struct pool *pool, const char *ssh_key, struct dt_err *err);
bool aws_is_bucket_name(const char *text);
/* DT_ENOTFOUND if the region has not been set up, or these credentials may not see that it has. */
const char *aws_bucket_find(struct pool *pool, const char *region, struct dt_err *err);
