#define _GNU_SOURCE
#include "agent/host/interfaces.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <sodium.h>
#include <string.h>

#include "common/io.h"
#include "common/net.h"
#include "common/text.h"

enum {
    FIRST_STORE_PORT = 20000,
    STORE_PORTS = 9000
};

struct interface {
    char *name, *address;
};

static size_t list_interfaces(struct pool *pool, struct interface **found)
{
    struct ifaddrs *all;
    size_t count = 0;
    *found = NULL;
    if (getifaddrs(&all) < 0)
        return 0;
    for (const struct ifaddrs *at = all; at; at = at->ifa_next) {
        int family = at->ifa_addr ? at->ifa_addr->sa_family : AF_UNSPEC;
        socklen_t size =
            family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
        char text[NI_MAXHOST];
        if ((family != AF_INET && family != AF_INET6) || !(at->ifa_flags & IFF_UP) ||
            getnameinfo(at->ifa_addr, size, text, sizeof text, NULL, 0, NI_NUMERICHOST) != 0)
            continue;
        struct interface entry = {pool_string(pool, at->ifa_name), pool_string(pool, text)};
        POOL_APPEND(pool, *found, count, entry);
    }
    freeifaddrs(all);
    return count;
}

static bool is_container_bridge(const char *name)
{
    return text_after(name, "docker") || text_after(name, "br-") || text_after(name, "virbr") ||
           text_after(name, "cni") || text_after(name, "podman");
}

struct strings interfaces_addresses(struct pool *pool)
{
    struct interface *all;
    size_t count = list_interfaces(pool, &all);
    struct strings addresses = {0};
    for (int bridges = 0; bridges < 2; bridges++)
        for (size_t i = 0; i < count; i++)
            if (is_container_bridge(all[i].name) == bridges && !net_is_loopback(all[i].address) &&
                !strchr(all[i].address, '%') && !text_after(all[i].address, "169.254."))
                strings_add(pool, &addresses, all[i].address);
    return addresses;
}

char *interfaces_towards(struct pool *pool, const char *address)
{
    struct address source;
    struct interface *all;
    size_t count = net_source_address(address, &source) ? list_interfaces(pool, &all) : 0;
    for (size_t i = 0; i < count; i++)
        if (text_equal(all[i].address, source.text))
            return all[i].name;
    return NULL;
}

uint32_t interfaces_free_port(void)
{
    static _Atomic uint32_t issued; /* counting up keeps successive attempts on different ports */
    if (issued == 0)
        issued = 1 + randombytes_uniform(STORE_PORTS);
    for (int tries = 0; tries < STORE_PORTS; tries++) {
        uint32_t port = FIRST_STORE_PORT + issued++ % STORE_PORTS;
        struct dt_err taken;
        AUTO(io_close) int fd = net_listen(NULL, (int)port, &taken);
        if (fd >= 0)
            return port;
    }
    return 0;
}
