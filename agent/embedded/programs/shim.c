/* Preloaded into workers. It shows this node's mesh address as an interface, and has the agent
 * make the connections to other members' addresses. It holds no keys and no routes.
 *
 * It may call only what glibc 2.17 has; a test lists its imports. */
#include "agent/embedded/programs/worker_socket_client.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>

/* The C library's own, by names that spare us its transparent unions. */
#define WRAPS(name) __asm__(#name) __attribute__((visibility("default")))
int shim_connect(int fd, const struct sockaddr *to, socklen_t size) WRAPS(connect);
int shim_listen(int fd, int backlog) WRAPS(listen);
int shim_accept(int fd, struct sockaddr *from, socklen_t *size) WRAPS(accept);
int shim_accept4(int fd, struct sockaddr *from, socklen_t *size, int flags) WRAPS(accept4);
int shim_getifaddrs(struct ifaddrs **list) WRAPS(getifaddrs);
void shim_freeifaddrs(struct ifaddrs *list) WRAPS(freeifaddrs);
int shim_getnameinfo(const struct sockaddr *address, socklen_t size, char *host,
                     socklen_t host_size, char *service, socklen_t service_size, int flags)
    WRAPS(getnameinfo);

static struct {
    __typeof__(shim_connect) *connect;
    __typeof__(shim_listen) *listen;
    __typeof__(shim_accept4) *accept4;
    __typeof__(shim_getifaddrs) *getifaddrs;
    __typeof__(shim_freeifaddrs) *freeifaddrs;
    __typeof__(shim_getnameinfo) *getnameinfo;
} real;

static struct in_addr own_address; /* 0 outside a mesh */
static char worker_socket_name[sizeof(struct sockaddr_un)];
static char interface_name[] = MESH_INTERFACE;

union any_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_storage storage;
};

/* Before threads start or the program edits its environment; sooner if a library needs us. */
__attribute__((constructor)) static void start(void)
{
    if (real.connect)
        return;
    const char *address = getenv(MESH_ADDRESS_VARIABLE),
               *worker_socket = getenv(WORKER_SOCKET_VARIABLE);
    if (address && worker_socket && inet_pton(AF_INET, address, &own_address) == 1)
        snprintf(worker_socket_name, sizeof worker_socket_name, "%s", worker_socket);
    real.listen = dlsym(RTLD_NEXT, "listen");
    real.accept4 = dlsym(RTLD_NEXT, "accept4");
    real.getifaddrs = dlsym(RTLD_NEXT, "getifaddrs");
    real.freeifaddrs = dlsym(RTLD_NEXT, "freeifaddrs");
    real.getnameinfo = dlsym(RTLD_NEXT, "getnameinfo");
    real.connect = dlsym(RTLD_NEXT, "connect");
}

static union any_address copy_of(const struct sockaddr *address, socklen_t size)
{
    union any_address copy = {.storage = {0}};
    if (address)
        memcpy(&copy, address, size < sizeof copy ? size : sizeof copy);
    return copy;
}

/* The position of the member whose address on 127.NETWORK.0.0/16 this is, or -1. */
static long member_at(const union any_address *address, unsigned network)
{
    uint32_t host = 0;
    if (address->any.sa_family == AF_INET)
        host = address->v4.sin_addr.s_addr;
    else if (address->any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr))
        host = address->v6.sin6_addr.s6_addr32[3];
    host = ntohl(host);
    return own_address.s_addr && host >> 16 == (127U << 8 | network) ? (long)(host & 0xffff) - 1
                                                                     : -1;
}

/* Returns the socket that came with the answer, or -1. */
static int ask_agent(const char *verb, unsigned long first, unsigned second)
{
    char text[64];
    int length = snprintf(text, sizeof text, "%s %lu %u\n", verb, first, second);
    int worker_socket = worker_socket_ask(real.connect, worker_socket_name, text, (size_t)length),
        fd = -1;
    if (worker_socket < 0)
        return -1;
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof fd)];
    } control = {.space = {0}};
    struct msghdr message = {.msg_iov = &(struct iovec){text, sizeof text},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    ssize_t got;
    while ((got = recvmsg(worker_socket, &message, MSG_CMSG_CLOEXEC)) < 0 && errno == EINTR) {
    }
    if (got > 0 && control.header.cmsg_len == CMSG_LEN(sizeof fd))
        memcpy(&fd, CMSG_DATA(&control.header), sizeof fd);
    close(worker_socket);
    return fd;
}

/* Puts `given` under the number `fd`, set up as the program had that. */
static int swap_in(int given, int fd)
{
    static const int options[][2] = {{IPPROTO_TCP, TCP_NODELAY},
                                     {SOL_SOCKET, SO_RCVTIMEO},
                                     {SOL_SOCKET, SO_SNDTIMEO},
                                     {SOL_SOCKET, SO_LINGER}};
    for (size_t i = 0; i < sizeof options / sizeof options[0]; i++) {
        long value[4];
        socklen_t size = sizeof value;
        if (getsockopt(fd, options[i][0], options[i][1], value, &size) == 0)
            setsockopt(given, options[i][0], options[i][1], value, size);
    }
    fcntl(given, F_SETFL, fcntl(fd, F_GETFL));
    int result = dup3(given, fd, fcntl(fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0);
    close(given);
    return result < 0 ? -1 : 0;
}

static bool is_unconnected_stream(int fd)
{
    int type = 0;
    union any_address peer;
    return getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) == 0 &&
           type == SOCK_STREAM && getpeername(fd, &peer.any, &(socklen_t){sizeof peer}) < 0;
}

int shim_connect(int fd, const struct sockaddr *to, socklen_t size)
{
    start();
    union any_address target = copy_of(to, size);
    long member = member_at(&target, MESH_NETWORK);
    long own = (long)(ntohl(own_address.s_addr) & 0xffff) - 1;
    if (member < 0 || member == own || size > sizeof target || !is_unconnected_stream(fd))
        return real.connect(fd, to, size);
    /* The port is in the same place in both families. */
    int given = ask_agent("connect", (unsigned long)member, ntohs(target.v4.sin_port));
    if (given >= 0)
        return swap_in(given, fd);
    /* Gloo retries only a refusal that comes from the kernel in the usual way. */
    target.v4.sin_port = 0;
    return real.connect(fd, &target.any, size);
}

/* The agent is told first, so that it never finds a worker's socket that it does not know. */
int shim_listen(int fd, int backlog)
{
    start();
    int family = 0;
    struct stat info;
    getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof family});
    /* Older libraries have no function named fstat. */
    if (own_address.s_addr && (family == AF_INET || family == AF_INET6) &&
        syscall(SYS_fstat, fd, &info) == 0)
        ask_agent("listen", info.st_ino, 0);
    return real.listen(fd, backlog);
}

int shim_accept4(int fd, struct sockaddr *from, socklen_t *size, int flags)
{
    start();
    union any_address source = {.storage = {0}};
    socklen_t source_size = sizeof source;
    int accepted = real.accept4(fd, &source.any, &source_size, flags);
    if (accepted < 0)
        return -1;
    if (from && size) {
        memcpy(from, &source, *size < source_size ? *size : source_size);
        *size = source_size;
    }
    long member = member_at(&source, ACCEPT_TOKEN_NETWORK);
    if (member < 0)
        return accepted;
    int given = ask_agent("accept", (unsigned long)member, ntohs(source.v4.sin_port));
    if (given >= 0 && swap_in(given, accepted) == 0)
        return accepted;
    close(accepted);
    errno = ECONNABORTED;
    return -1;
}

int shim_accept(int fd, struct sockaddr *from, socklen_t *size)
{
    return shim_accept4(fd, from, size, 0);
}

int shim_getifaddrs(struct ifaddrs **list)
{
    start();
    int result = real.getifaddrs(list);
    if (result < 0 || !own_address.s_addr)
        return result;
    /* Zeroed, because Gloo compares whole addresses; and large, as NCCL copies more than one. */
    struct {
        struct ifaddrs entry;
        union any_address address, mask;
    } *added = calloc(1, sizeof *added);
    if (!added)
        return result;
    added->address.v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = own_address};
    added->mask.v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {htonl(0xffff0000)}};
    added->entry = (struct ifaddrs){.ifa_next = *list,
                                    .ifa_name = interface_name,
                                    .ifa_flags = IFF_UP | IFF_RUNNING,
                                    .ifa_addr = &added->address.any,
                                    .ifa_netmask = &added->mask.any};
    *list = &added->entry;
    return 0;
}

void shim_freeifaddrs(struct ifaddrs *list)
{
    start();
    struct ifaddrs *rest = list;
    if (list && list->ifa_name == interface_name) {
        rest = list->ifa_next;
        free(list);
    }
    real.freeifaddrs(rest);
}

/* PyTorch looks up every peer's name, and waits and warns when DNS has none. */
int shim_getnameinfo(const struct sockaddr *address, socklen_t size, char *host,
                     socklen_t host_size, char *service, socklen_t service_size, int flags)
{
    start();
    union any_address copy = copy_of(address, size);
    if (member_at(&copy, MESH_NETWORK) >= 0 || member_at(&copy, ACCEPT_TOKEN_NETWORK) >= 0)
        flags = (flags | NI_NUMERICHOST) & ~NI_NAMEREQD;
    return real.getnameinfo(address, size, host, host_size, service, service_size, flags);
}
