/* AWS's settings and credentials, found as its own tools find them. */
#pragma once

#include "common/buf.h"
#include "common/ini.h"

struct aws_credentials {
    const char *key_id, *secret, *token; /* "" where there is none */
    int64_t expires_s;                   /* on the wall clock, or 0 */
};

struct aws_profile {
    const char *name;
    const char *section, *services; /* of the config file, or NULL */
    struct ini credentials, config;
};

int aws_profile_read(struct pool *pool, struct aws_profile *profile, struct dt_err *err);
/* From either file, or NULL. A nested one is named as in "s3.addressing_style". */
const char *aws_setting(const struct aws_profile *profile, const char *name);
const char *aws_region(const struct aws_profile *profile);
/* `service` is as in AWS_ENDPOINT_URL_S3. NULL unless it is overridden. */
const char *aws_endpoint(struct pool *pool, const struct aws_profile *profile, const char *service);
/* Amazon's own, such as "s3.eu-west-1.amazonaws.com". */
char *aws_host(struct pool *pool, const char *service, const char *region);
/* Finding none is no error. */
int aws_credentials_find(struct pool *pool, const struct aws_profile *profile,
                         struct aws_credentials *found, struct dt_err *err);
/* Version 4, in hex. `scope` is DATE/REGION/SERVICE/aws4_request. */
char *aws_signature(struct pool *pool, const char *secret, const char *scope, const char *text);
/* Appends an item of this instance's metadata. False if there is none, as anywhere but on EC2. */
bool aws_read_metadata(const char *path, struct buf *out);
