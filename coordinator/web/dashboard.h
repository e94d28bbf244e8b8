/* What the dashboard answers to a request: who is admitted, and which page they get. */
#pragma once

#include "coordinator/watch/live_view.h"

struct server_settings {
    const char *address; /* numeric */
    int port;            /* 0: a free one */
    const char *token;   /* NULL: none is needed, and Host must name loopback */
};

struct dashboard {
    struct live_view *view;
    struct server_settings settings;
};

/* All of it is untrusted. A header that was not sent is "". */
struct dashboard_request {
    const char *uri, *host, *authorization, *cookie;
};

struct dashboard_answer {
    int status;
    struct strings headers; /* name, value, name, value... */
    const char *body;
};

struct dashboard_answer dashboard_answer(const struct dashboard *dashboard,
                                         struct dashboard_request request, struct pool *pool);
