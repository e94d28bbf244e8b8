/* One greeted link to an agent's port: direct, or through a tunnel in the user's ssh. */
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "coordinator/providers/provider.h"
#include "proto/rpc.h"

enum port {
    CALL_PORT,
    STREAM_PORT
};

/* Start from {0}, and do not move one that is open. */
struct connection {
    struct link *link; /* NULL while closed */
    char version[32], build[64];

    pid_t ssh;
    int tunnel_fd, listener_fd;
    bool relaying;
    pthread_t relay;
};

struct destination {
    const struct machine *machine;
    const Dt__Enrolment *enrolment;
    enum port port;
    const Dt__Endpoint *direct; /* NULL to tunnel */
    size_t ssh_route;
};

int connection_open(struct connection *connection, const struct destination *to, int64_t deadline,
                    struct dt_err *err);
void connection_close(struct connection *connection);
