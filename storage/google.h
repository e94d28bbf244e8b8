/* Google Cloud's credentials, found as its own tools find them. For one thread at a time. */
#pragma once

#include "common/err.h"
#include "common/pool.h"

struct google_token {
    const char *text; /* "" where there are no credentials */
    int64_t expires_at, renew_at;
};

/* Start with only the pool, which keeps all that is found. */
struct google {
    struct pool *pool;
    bool has_looked;
    const char *file;                    /* the text of the credentials, or NULL */
    const char *email, *private_key;     /* of a service account, or NULL */
    const char *project, *quota_project; /* as the file has them, or "" */
    struct google_token token;
};

const char *google_config_folder(struct pool *pool); /* gcloud's */
int google_read_file(struct google *google, struct dt_err *err);
/* Renews it if need be. */
int google_get_token(struct google *google, struct dt_err *err);
/* One that has only this role, on only the objects whose names start so. */
int google_narrow_token(struct google *google, const char *role, const char *bucket,
                        const char *prefix, struct google_token *token, struct dt_err *err);
bool google_token_is_fresh(const struct google_token *token);
/* RSA over SHA-256, with the service account's key. Returns the signature's size. */
int google_sign(const char *private_key, const char *text, struct pool *pool, uint8_t **signature,
                struct dt_err *err);
/* `real`, unless STORAGE_EMULATOR_HOST is set. */
const char *google_endpoint(struct pool *pool, const char *real);
