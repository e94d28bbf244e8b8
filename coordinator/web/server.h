/* The dashboard, its JSON and its metrics, on nng's HTTP server. It changes nothing. */
#pragma once

#include "coordinator/watch/live_view.h"

struct server_settings {
    const char *address; /* numeric */
    int port;            /* 0: a free one */
    const char *token;   /* NULL: none is needed, and Host must name loopback */
};

/* Serves from threads of its own until the process ends. Returns the port. */
int server_start(struct live_view *view, struct server_settings settings, struct dt_err *err);
