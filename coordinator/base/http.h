/* One request to a provider's API, on a connection of its own. */
#pragma once

#include "common/buf.h"
#include "common/err.h"
#include "common/pool.h"

struct http_request {
    const char *method, *url;
    const char *bearer; /* may be NULL, as may the body */
    const char *body;
    size_t body_size;         /* 0: it is text */
    const char *content_type; /* NULL: JSON */
    struct strings headers;   /* "Name: value" */
};

struct http_reply {
    long status;
    int64_t retry_after_ms; /* 0 if the server did not say */
    bool is_throttled;      /* the request had no effect. By default, status 429 */
    struct strings headers; /* "Name: value" */
    struct buf body;
    struct pool pool;
};

/* Fails only if no whole reply came; the request may then have taken effect all the same. Never
 * resends and follows no redirect. */
int http_send(const struct http_request *request, struct http_reply *reply, struct dt_err *err);
/* After the failure `why`: pauses, and returns whether to send it again. One that is not repeatable
 * is sent again only if it was throttled. */
bool http_back_off(const struct http_reply *reply, int tries_made, bool is_repeatable,
                   const struct dt_err *why);
const char *http_header(const struct http_reply *reply, const char *name); /* or NULL */
void http_reply_free(struct http_reply *reply);
/* For a URL's query. */
