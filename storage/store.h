/* A place that holds objects: s3://, gs://, hf:// or a web address. Any thread may use one. */
#pragma once

#include "common/thread.h"
#include "common/web/client.h"
#include "storage/digest.h"

enum purpose {
    TO_READ,
    TO_WRITE
};

/* A node's access must hold nothing of the user's own, and reach no further than the address. */
enum holder {
    FOR_OURSELVES,
    FOR_A_NODE
};

struct access {
    const char *method, *url, *bearer; /* the first and the last may be NULL */
    int64_t lasts_ms;                  /* 0 if that is not known */
};

struct store {
    const struct store_ops *ops;
    const char *address; /* without secrets */
    const char *bucket;  /* all that follows the scheme, where there are no buckets */
    const char *prefix;  /* "", or with no '/' at its end */
    bool is_folder;      /* it was given with one */
    size_t listed;
    struct cancellation cancellation;

    struct monitor lock; /* for the rest */
    struct pool pool;
    void *state;
};

bool store_is_address(const char *text);
/* Reaches nothing yet. DT_EUSAGE if the address is malformed. */
struct store *store_open(const char *address, struct dt_err *err);
struct store *store_open_bucket(const char *address, struct dt_err *err); /* s3:// or gs:// */
void store_close(struct store **store);
char *store_key(struct pool *pool, const struct store *store, const char *path);

/* Adds the objects below the address, or the one that it names. Returns 1 in the latter case. Their
 * paths are as the source has them, and so may be unsafe. */
int store_list(struct store *store, struct pool *pool, Dt__DataSet *set, struct dt_err *err);
/* With FOR_A_NODE, `url` is NULL if the object has to pass through the laptop. */
int store_locate(struct store *store, enum purpose purpose, enum holder holder,
                 const Dt__Object *object, struct pool *pool, struct access *access,
                 struct dt_err *err);
/* For a bucket. Skips the file, and returns 1, if `present` (or NULL) has the same contents. */
int store_upload(struct store *store, struct web *web, const char *key, struct slice file,
                 const Dt__Object *present, struct transfer_meter meter, struct dt_err *err);

/* These are for a bucket that may keep versions of the objects that are overwritten, below a folder
 * that ends in '/'. The first deletes them, and returns how many there were. The second adds a
 * lifecycle rule that does so after a day, or takes it away, and leaves other rules as they are. */
int store_drop_old_versions(struct store *store, const char *folder, struct dt_err *err);
int store_expire_old_versions(struct store *store, const char *folder, bool expires,
                              struct dt_err *err);
/* For how long the bucket bills for whatever is deleted or overwritten; -1 if it will not say. */
int64_t store_soft_delete_s(struct store *store);

/* Reads the object's first byte as a node would get it: by its URL, or else through the laptop. */
int store_try_as_node(struct store *store, const Dt__Object *object, struct dt_err *err);
/* Fails with what the server said, in the words of any of these services. */
int store_refusal(const struct web_reply *reply, struct dt_err *err);
int64_t time_from_iso(const char *text); /* seconds since 1970, or 0 */
