/* One HTTP request with a JSON body, on a connection of its own. */
#pragma once

#include "common/buf.h"
#include "common/err.h"
#include "common/pool.h"

struct http_request {
    const char *method, *url;
    const char *bearer; /* may be NULL, as may the body */
    const char *body;
};

struct http_reply {
    long status;
    int64_t retry_after_ms; /* 0 if the server did not say */
    struct buf body;
};

/* Fails only if no whole reply came; the request may then have taken effect all the same. Never
 * resends and follows no redirect. */
int http_send(const struct http_request *request, struct http_reply *reply, struct dt_err *err);
void http_reply_free(struct http_reply *reply);
/* For a URL's query. */
char *http_escape(struct pool *pool, const char *text);
