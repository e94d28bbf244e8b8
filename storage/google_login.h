/* Getting a token for each kind of Google's credentials. */
#pragma once

#include "storage/google.h"
#include "storage/store.h"

#define ACCESS_TOKEN_TYPE "urn%3Aietf%3Aparams%3Aoauth%3Atoken-type%3Aaccess_token"
#define EXCHANGE_FORM                                                                              \
    "grant_type=urn%3Aietf%3Aparams%3Aoauth%3Agrant-type%3Atoken-exchange"                         \
    "&requested_token_type=" ACCESS_TOKEN_TYPE

/* For the identity that a file's text names, or else it fails: never for another. */
int login_with_file(struct pool *pool, const char *text, struct google_token *token,
                    struct dt_err *err);
int login_with_gcloud(struct pool *pool, char *const *argv, struct google_token *token,
                      struct dt_err *err);
/* Both leave the token's life as it is if the reply does not say. */
int login_exchange(struct pool *pool, const char *url, const char *form, struct google_token *token,
                   struct dt_err *err);
int login_read_token(struct pool *pool, const struct web_reply *reply, struct google_token *token,
                     struct dt_err *err);
