/* What each kind of store provides, and what they share. */
#pragma once

#include "storage/store.h"

struct listing {
    struct web *web;
    struct pool *pool;
    Dt__DataSet *set;
    const char *prefix; /* of the keys */
    bool first_only;
};

struct upload {
    struct web *web;
    const char *key;
    struct slice file;
    struct transfer_meter meter;
    struct digest md5;
};

struct store_ops {
    const char *scheme;
    /* Where there are no buckets this does all of store_list(), and ignores the prefix. */
    int (*list)(struct store *, const struct listing *, struct dt_err *);
    int (*locate)(struct store *, enum purpose, enum holder, const Dt__Object *, struct pool *,
                  struct access *, struct dt_err *);
    /* These are for buckets alone. The second may be NULL. */
    int (*upload)(struct store *, const struct upload *, struct dt_err *);
    bool (*has_same_parts)(const Dt__Object *, struct slice file);
    /* Lists the versions that are no longer current, each with its `revision`; and deletes one. */
    int (*list_old)(struct store *, const struct listing *, struct dt_err *);
    int (*drop)(struct store *, struct web *, const Dt__Object *, struct dt_err *);
    int (*expire_old)(struct store *, const char *prefix, bool expires, struct dt_err *);
    int64_t (*soft_delete_s)(struct store *); /* or NULL */
    const char *reading_hint;                 /* for what can be listed but not read, or NULL */
};

extern const struct store_ops s3_store, gcs_store, hub_store, https_store, http_store, keeper_store;

/* Fails past the limit on files. */
Dt__Object *listing_add(const struct listing *listing, const char *key, struct dt_err *err);
/* Learns what it can of an object by asking for its first byte. */
int link_probe(struct web *web, const struct access *access, struct pool *pool, Dt__Object *object,
               struct dt_err *err);
/* Follows redirects within the host, asking for no range, as a signed address may be good for that
 * range alone. Sets `elsewhere` if the last leads to another host. */
int link_resolve(struct web *web, const struct access *access, struct pool *pool,
                 const char **elsewhere, struct dt_err *err);
char *etag_without_quotes(struct pool *pool, const char *etag);
