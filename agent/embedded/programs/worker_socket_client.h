/* The workers' end of the agent's socket. */
#pragma once

#include <errno.h>
#include <stddef.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "agent/embedded/programs/worker_socket.h"

/* Sends a request to the socket of that name, and returns the connection or -1. `connector` is
 * connect(), which the shim must not call by its name. */
static inline int worker_socket_ask(int (*connector)(int, const struct sockaddr *, socklen_t),
                                    const char *name, const void *request, size_t size)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = name ? strlen(name) : 0;
    if (length < 2 || length > sizeof address.sun_path)
        return -1;
    memcpy(address.sun_path + 1, name + 1, length - 1);
    socklen_t address_size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), result = -1;
    while (fd >= 0 && (result = connector(fd, (struct sockaddr *)&address, address_size)) < 0 &&
           errno == EINTR) {
    }
    if (result == 0 && send(fd, request, size, MSG_NOSIGNAL) == (ssize_t)size)
        return fd;
    if (fd >= 0)
        close(fd);
    return -1;
}
