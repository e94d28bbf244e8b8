/* http:// and https:// addresses. */
#pragma once

#include "common/err.h"
#include "common/pool.h"

struct url {
    bool is_secure;
    const char *host;
    int port;
    const char *authority; /* as in a Host header */
    const char *origin;    /* the scheme and the authority */
    const char *login;     /* USER:PASSWORD, or NULL */
    const char *path;      /* still escaped */
    const char *target;    /* the path with its query */
};

/* The error does not repeat the text, which may hold a signature. */
int url_parse(struct pool *pool, const char *text, struct url *url, struct dt_err *err);
/* Where a Location or Link header leads. */
char *url_resolve(struct pool *pool, const struct url *base, const char *reference);
/* Without its login, query and fragment, for showing. Takes any scheme, or none. */
char *url_redact(struct pool *pool, const char *text);

/* Escapes all but letters, digits, "-_.~" and those in `kept`. */
char *url_escape(struct pool *pool, const char *text, const char *kept);
/* NULL if it would hold a NUL. */
char *url_unescape(struct pool *pool, const char *text, bool plus_is_space);
