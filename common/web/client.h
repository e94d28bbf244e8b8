/* HTTP for bulk data, in a form that links statically. */
#pragma once

#include "common/web/channel.h"
#include "common/web/request.h"

/* Keeps its last connection open. Start from {0}; one thread each. */
struct web {
    struct cancellation cancellation;
    int64_t patience_ms; /* 0: a minute */
    struct channel *channel;
    char origin[320];
    bool has_answered;      /* the last request got as far as a status */
    bool is_throttled;      /* that status was 429 */
    int64_t asked_pause_ms; /* by the last reply, as when a rate limit is spent */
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

void web_close(struct web *web);
