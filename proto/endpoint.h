#pragma once

#include "proto/message.h"

Dt__Endpoint *endpoint_new(struct pool *pool, const char *host, int64_t port);
/* HOST, HOST:PORT or [IPV6]:PORT. `port` is the default, and `flag` is for the error. */
Dt__Endpoint *endpoint_parse(struct pool *pool, const char *flag, const char *text, int64_t port,
                             struct dt_err *err);
