#include "common/net.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/text.h"

enum {
    PREFERENCE_WINDOW_MS = 100
};

static void drop_addresses(struct addrinfo **list)
{
    if (*list)
        freeaddrinfo(*list);
}

static struct addrinfo *resolve(const char *host, int port, int flags, struct dt_err *err)
{
    char service[16];
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV | flags};
    struct addrinfo *found = NULL;
    int failure = getaddrinfo(host, service, &hints, &found);
    if (failure)
        dt_err_set(err, DT_EUNAVAILABLE, NULL, "cannot resolve %s: %s", host,
                   gai_strerror(failure));
    return failure ? NULL : found;
}

static void set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof value);
}

static int tuned(int fd)
{
    if (fd >= 0) {
        set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
        set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    }
    return io_nonblocking(io_close_on_exec(fd));
}

static int listen_on(const char *host, int port, struct dt_err *err)
{
    AUTO(drop_addresses) struct addrinfo *address = resolve(host, port, AI_PASSIVE, err);
    if (!address)
        return -1;
    int fd = tuned(socket(address->ai_family, SOCK_STREAM, 0));
    if (fd >= 0) {
        set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
        if (address->ai_family == AF_INET6)
            set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
        if (bind(fd, address->ai_addr, address->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0)
            return fd;
    }
    io_close(&fd);
    return dt_fail_errno(err, "cannot listen on port %d", port);
}

int net_listen(const char *host, int port, struct dt_err *err)
{
    int fd = listen_on(host ? host : "::", port, err);
    return fd >= 0 || host ? fd : listen_on("0.0.0.0", port, err);
}

int net_accept(int listener, int64_t deadline)
{
    return io_wait(listener, POLLIN, deadline) < 0 ? -1 : tuned(accept(listener, NULL, NULL));
}

static int end_port(int fd, bool of_peer)
{
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } address = {.v6 = {0}};
    socklen_t size = sizeof address;
    (of_peer ? getpeername : getsockname)(fd, &address.any, &size);
    return ntohs(address.any.sa_family == AF_INET6 ? address.v6.sin6_port : address.v4.sin_port);
}

int net_local_port(int fd)
{
    return end_port(fd, false);
}

int net_peer_port(int fd)
{
    return end_port(fd, true);
}

static struct address end_address(int fd, bool of_peer)
{
    struct sockaddr_storage raw;
    struct sockaddr *any = (struct sockaddr *)&raw;
    socklen_t size = sizeof raw;
    struct address address = {""};
    if ((of_peer ? getpeername(fd, any, &size) : getsockname(fd, any, &size)) == 0)
        getnameinfo(any, size, address.text, sizeof address.text, NULL, 0, NI_NUMERICHOST);
    const char *mapped = text_after(address.text, "::ffff:");
    if (mapped && strchr(mapped, '.'))
        text_copy(address.text, sizeof address.text, mapped);
    return address;
}

struct address net_local_address(int fd)
{
    return end_address(fd, false);
}

struct address net_peer_address(int fd)
{
    return end_address(fd, true);
}

bool net_source_address(const char *peer, struct address *source)
{
    struct dt_err ignored;
    AUTO(drop_addresses) struct addrinfo *target = resolve(peer, 9, AI_NUMERICHOST, &ignored);
    if (!target)
        return false;
    AUTO(io_close) int fd = io_close_on_exec(socket(target->ai_family, SOCK_DGRAM, 0));
    if (fd < 0 || connect(fd, target->ai_addr, target->ai_addrlen) < 0)
        return false;
    *source = net_local_address(fd);
    return true;
}

bool net_is_loopback(const char *address)
{
    return text_after(address, "127.") || text_equal(address, "::1");
}

void net_reset_on_close(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
}

void net_race_add(struct net_race *race, const char *host, int port)
{
    AUTO(drop_addresses) struct addrinfo *found = resolve(host, port, 0, &race->failure);
    for (struct addrinfo *at = found; at && race->count < NET_RACE_LIMIT; at = at->ai_next) {
        int fd = tuned(socket(at->ai_family, SOCK_STREAM, 0));
        if (fd >= 0 && (connect(fd, at->ai_addr, at->ai_addrlen) == 0 || errno == EINPROGRESS)) {
            race->fds[race->count++] = fd;
        } else {
            dt_err_set_errno(&race->failure, "cannot connect");
            io_close(&fd);
        }
    }
    race->prefer_first_until = clock_after(PREFERENCE_WINDOW_MS);
}

/* Takes a socket that has finished connecting out of the race. -1 if it failed. */
static int race_take(struct net_race *race, size_t index)
{
    int fd = race->fds[index], failure = 0;
    race->count--;
    memmove(&race->fds[index], &race->fds[index + 1], (race->count - index) * sizeof fd);
    socklen_t size = sizeof failure;
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &size);
    if (failure) {
        errno = failure;
        dt_err_set_errno(&race->failure, "cannot connect");
        io_close(&fd);
    }
    return fd;
}

int net_race_next(struct net_race *race, int64_t deadline, struct dt_err *err)
{
    while (race->count) {
        struct pollfd entries[NET_RACE_LIMIT] = {{0}};
        bool only_first = clock_ms() < MIN(race->prefer_first_until, deadline);
        size_t watched = only_first ? 1 : race->count;
        for (size_t i = 0; i < watched; i++)
            entries[i] = (struct pollfd){.fd = race->fds[i], .events = POLLOUT};
        int64_t until = only_first ? MIN(race->prefer_first_until, deadline) : deadline;
        if (poll(entries, watched, clock_left(until)) == 0 && !only_first)
            return dt_fail(err, DT_ETIMEOUT, NULL, "cannot connect: no answer");
        size_t first = 0;
        while (first < watched && !entries[first].revents)
            first++;
        int fd = first < watched ? race_take(race, first) : -1;
        if (fd >= 0)
            return fd;
    }
    return dt_fail(err, DT_EUNAVAILABLE, NULL, "%s",
                   race->failure.code ? race->failure.msg : "no address left to try");
}

void net_race_end(struct net_race *race)
{
    while (race->count)
        io_close(&race->fds[--race->count]);
}

int net_dial(const char *host, int port, int64_t deadline, struct dt_err *err)
{
    AUTO(net_race_end) struct net_race race = {0};
    net_race_add(&race, host, port);
    return net_race_next(&race, deadline, err);
}
