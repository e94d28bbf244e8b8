/* The dashboard, its JSON and its metrics, on nng's HTTP server. It changes nothing. */
#pragma once

#include "coordinator/web/dashboard.h"

/* Serves from threads of its own until the process ends. Returns the port. */
int server_start(struct live_view *view, struct server_settings settings, struct dt_err *err);
