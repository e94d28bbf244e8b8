/* Shared by s3.c and s3_versions.c. */
#pragma once

#include "storage/internal.h"
#include "storage/xml.h"

struct s3_call {
    struct web *web;
    const char *key;
    struct strings query;
    struct web_request request;
};

int s3_call(struct store *store, struct s3_call what, struct web_reply *reply, struct dt_err *err);
/* A key in a listing, without escapes if the page has them. NULL if it is malformed. */
const char *s3_key_at(struct pool *pool, const struct xml *page, const struct xml *entry,
                      const char *name);

int s3_list_old(struct store *store, const struct listing *listing, struct dt_err *err);
int s3_drop(struct store *store, struct web *web, const Dt__Object *object, struct dt_err *err);
int s3_expire_old(struct store *store, const char *prefix, bool expires, struct dt_err *err);
