/* The TCP sockets that listen in this network namespace. */
#pragma once

#include "common/pool.h"

struct listening_socket {
    const char *address; /* in hexadecimal, as the kernel prints it */
    uint32_t port;
    uint64_t inode;
};

struct listening_sockets {
    struct listening_socket *items;
    size_t count;
};

struct listening_sockets listening_sockets_read(struct pool *pool);
