/* TCP. Every socket made here is non-blocking. */
#pragma once

#include "common/err.h"

/* A numeric address. An IPv4 peer of an IPv6 socket is given in IPv4 form. */
struct address {
    char text[64];
};

/* `host` NULL means every address, and port 0 a free port. Returns the socket. */
int net_listen(const char *host, int port, struct dt_err *err);
int net_accept(int listener, int64_t deadline); /* -1 and errno on failure */

int net_local_port(int fd);
int net_peer_port(int fd);
struct address net_local_address(int fd);
struct address net_peer_address(int fd);
/* The address that this machine would send from to reach `peer`. Sends nothing. */
bool net_source_address(const char *peer, struct address *source);
bool net_is_loopback(const char *address);
/* Makes closing the socket an error for the other end, and not an orderly end. */
void net_reset_on_close(int fd);

enum {
    NET_RACE_LIMIT = 32
};

/* Connections to all addresses of one machine at once, so that dead ones cost no time. */
struct net_race {
    int fds[NET_RACE_LIMIT];
    size_t count;
    int64_t prefer_first_until;
    struct dt_err failure;
};

void net_race_add(struct net_race *race, const char *host, int port); /* start from {0} */
/* The next socket to connect, which the caller then owns. Of several, the one added first. */
int net_race_next(struct net_race *race, int64_t deadline, struct dt_err *err);
void net_race_end(struct net_race *race);

int net_dial(const char *host, int port, int64_t deadline, struct dt_err *err);
