/* Signed calls to AWS, and what `dtrain aws setup` makes there. Any thread may call these, each
 * with its own pool. */
#pragma once

#include "coordinator/base/json.h"
#include "storage/aws.h"
#include "storage/xml.h"

/* api.c */

enum aws_service {
    AWS_EC2,
    AWS_IAM,
    AWS_STS,
    AWS_SSM,
    AWS_PRICING,
    AWS_S3,
};

/* Every call is sent again after a transient failure, so it must be safe to repeat. It fails with
 * DT_EDENIED for credentials and permissions, DT_ENOTFOUND, DT_EEXISTS, or a transient code if it
 * may or may not have taken effect. */
struct aws_call {
    struct pool *pool; /* owns the reply */
    enum aws_service service;
    const char *region, *action;
    struct strings fields; /* "Name=value", not escaped */

    const char *refusal; /* AWS's code for the failure, or "" */
    const char *text;    /* of S3's reply */
    bool was_unclear;    /* some try may have taken effect unseen */
};

struct xml_list {
    const struct xml **items;
    size_t count;
};

void aws_set(struct aws_call *call, const char *format, ...) PRINTF_LIKE(2, 3); /* a field */
/* EC2, IAM and STS. Returns the reply's root, or its ...Result where it has one. */
const struct xml *aws_query(struct aws_call *call, struct dt_err *err);
/* The items of one list in EC2's reply, from every page. */
int aws_query_all(struct aws_call *call, const char *list, struct xml_list *out,
                  struct dt_err *err);
/* SSM and Pricing. */
cJSON *aws_json(struct aws_call *call, const cJSON *body, struct dt_err *err);
/* S3. `query` is sorted and escaped. Returns the reply's root, which is empty if it had no body. */
const struct xml *aws_bucket_call(struct aws_call *call, const char *method, const char *bucket,
                                  const char *query, const char *body, struct dt_err *err);
/* The laptop's own. Finding none is DT_EDENIED. */
int aws_own_credentials(struct pool *pool, struct aws_credentials *out, struct dt_err *err);

/* place.c */

struct aws_place {
    const char *region;
    struct strings zones; /* none: any */
};

/* `text` is a region, or zones of one region with commas between. NULL: the configured region. */
int aws_place_read(struct pool *pool, const char *text, struct aws_place *place,
                   struct dt_err *err);

/* network.c */

struct aws_subnet {
    const char *id, *zone, *vpc;
};

struct aws_subnets {
    struct aws_subnet *items; /* at least one, in order of zone */
    size_t count;
};

/* Those that are `named`, or if there are none, the default VPC's. */
int aws_subnets_find(struct pool *pool, const struct aws_place *place, struct strings named,
                     struct aws_subnets *out, struct dt_err *err);

/* names.c */

struct aws_caller {
    const char *account, *arn;
};

int aws_caller_find(struct pool *pool, const char *region, struct aws_caller *caller,
                    struct dt_err *err);

/* DT_ENOTFOUND if the region has not been set up, or these credentials may not see that it has. */
const char *aws_bucket_find(struct pool *pool, const char *region, struct dt_err *err);
/* For the key that ssh_key_find() finds. The key pair exists after aws_key_import(). */
const char *aws_key_name(struct pool *pool, const char *ssh_key, struct dt_err *err);
/* Returns 1 if it made the key pair, and 0 if it was there. */
int aws_key_import(struct pool *pool, const char *region, const char *ssh_key, struct dt_err *err);
