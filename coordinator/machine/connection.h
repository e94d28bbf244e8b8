/* One greeted link to an agent's stream port: direct, or through a tunnel in the user's ssh. */
#pragma once

#include <sys/types.h>

#include "coordinator/machine/provider.h"
#include "proto/rpc.h"

/* Start from {0}. */
struct connection {
    struct link *link; /* NULL while closed */
    char version[32], build[64];
    pid_t ssh;
};

struct destination {
    const struct machine *machine;
    const Dt__Enrolment *enrolment;
    const Dt__Endpoint *direct; /* NULL to tunnel */
    size_t ssh_route;
};

int connection_open(struct connection *connection, const struct destination *to, int64_t deadline,
                    struct dt_err *err);
void connection_close(struct connection *connection);
