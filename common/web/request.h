/* An HTTP request and its reply, for both clients: common/web/client.h, and the coordinator's
 * libcurl. */
#pragma once

#include "common/buf.h"
#include "common/web/url.h"

#define WEB_BODY_LIMIT (32 * MIB)
#define JSON_TYPE "application/json"
#define FORM_TYPE "application/x-www-form-urlencoded"

/* Start from {0}. A later request replaces its contents. */
struct web_reply {
    struct pool pool;
    int status;
    bool is_throttled;      /* the request had no effect. By default, status 429 */
    int64_t asked_pause_ms; /* 0 if the server did not say */
    struct strings headers; /* name, value, name, value... */
    struct buf body;
    struct url url; /* after any redirects */
};

struct web_request {
    const char *method; /* NULL: GET */
    const char *url;
    const char *bearer;     /* NULL or empty for none. No redirect takes it to another host */
    struct strings headers; /* "Name: value" */
    bool follows;           /* redirects */

    /* The body is `size` bytes: of `text`, or else from `give`. */
    uint64_t size;
    const void *text;
    int (*give)(void *context, uint64_t offset, void *data, size_t size, struct dt_err *);
    /* If set, gets the body of a 2xx reply. Returns 1 once it has had enough. */
    int (*take)(void *context, const struct web_reply *, const char *data, size_t size,
                struct dt_err *);
    void *context;
    const char *content_type; /* may be NULL */
};

/* Makes the text the body. NULL leaves the request without one. */
void web_set_body(struct web_request *request, const char *content_type, const char *text);

const char *web_header(const struct web_reply *reply, const char *name); /* or "" */
bool web_succeeded(const struct web_reply *reply);
/* Fails with the code that fits the status. `said` is the server's explanation, or NULL. */
int web_refusal(const struct web_reply *reply, const char *said, struct dt_err *err);
void web_reply_free(struct web_reply *reply);

/* For the clients. The first empties the reply, gives it the request's address, and lists every
 * header to send but Content-Length. The second reads what the whole reply says about coming back.
 */
int web_prepare(const struct web_request *request, struct web_reply *reply, struct pool *pool,
                struct strings *headers, struct dt_err *err);
void web_note_throttling(struct web_reply *reply);
