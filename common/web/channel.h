/* One connection to a web server: TCP, through any proxy, and TLS that is always verified. */
#pragma once

#include <sys/types.h>

#include "common/web/url.h"

/* Asked several times a second during a wait. `is_due` may be NULL. */
struct cancellation {
    bool (*is_due)(void *context);
    void *context;
};

static inline bool cancellation_is_due(struct cancellation cancellation)
{
    return cancellation.is_due && cancellation.is_due(cancellation.context);
}

struct channel;

/* `patience_ms` is for each step. https_proxy and no_proxy are honoured; plain HTTP goes direct. */
struct channel *channel_open(const struct url *url, int64_t patience_ms,
                             struct cancellation cancellation, struct dt_err *err);
int channel_write(struct channel *channel, const void *data, size_t size, struct dt_err *err);
/* Returns 0 once the server has ended it in good order. */
ssize_t channel_read(struct channel *channel, void *data, size_t size, struct dt_err *err);
bool channel_has_input(const struct channel *channel);
void channel_close(struct channel **channel);
