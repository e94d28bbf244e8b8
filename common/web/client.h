/* HTTP for bulk data, in a form that links statically. */
#pragma once

#include "common/buf.h"
#include "common/web/channel.h"

/* Keeps its last connection open. Start from {0}; one thread each. */
struct web {
    struct cancellation cancellation;
    int64_t patience_ms; /* 0: a minute */
    struct channel *channel;
    char origin[320];
    bool has_answered;      /* the last request got as far as a status */
    int64_t asked_pause_ms; /* by the last reply, as when a rate limit is spent */
};

/* Start from {0}. A later request replaces its contents. */
struct web_reply {
    struct pool pool;
    int status;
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
};

/* Both succeed if a reply came, whatever its status. The second tries again, for some time, after a
 * broken connection or a status that may pass, so `take` may be given the body again. */
int web_send(struct web *web, const struct web_request *request, struct web_reply *reply,
             struct dt_err *err);
int web_call(struct web *web, const struct web_request *request, struct web_reply *reply,
             struct dt_err *err);
/* Pauses, and returns whether to try again after so many failures in a row. A server that
 * asks for a pause gets it, up to ten minutes or else the patience that was set. */
bool web_back_off(const struct web *web, int failures, const struct dt_err *err);
/* What is left of the longest such pause in this process. */
int64_t web_pause_left_ms(void);
/* `tell` hears of each as it begins. Call before there are threads. */
void web_announce_pauses(void (*tell)(const char *origin, int64_t pause_ms));

const char *web_header(const struct web_reply *reply, const char *name); /* or "" */
bool web_succeeded(const struct web_reply *reply);
/* Fails with the code that fits the status. `said` is the server's explanation, or NULL. */
int web_refusal(const struct web_reply *reply, const char *said, struct dt_err *err);

void web_reply_free(struct web_reply *reply);
void web_close(struct web *web);
