/* The secret that stands in for SSH, where agents are started by other means. */
#pragma once

#include "common/err.h"
#include "common/pool.h"

#define TOKEN_VARIABLE "DTRAIN_TOKEN"

enum {
    TOKEN_PORT = 7071 /* the usual stream port of `dtrain-agent serve --token` */
};

/* From the environment. Sets NULL if there is none. */
int token_read(struct pool *pool, char **token, struct dt_err *err);
/* For ROLE_ENROLLER, whose links name no node. */
const uint8_t *token_enrolling_key(struct pool *pool, const char *token);
