/* Which ports other members may reach: only those on which this round's workers listen.
 *
 * The shim names each listening socket by its inode, and the kernel says which sockets have a port
 * now. So a port that a worker has given up is not open to whoever takes it next. */
#include "agent/mesh/internal.h"

#include <arpa/inet.h>
#include <string.h>

#include "agent/host/listening.h"
#include "common/text.h"

enum {
    LISTENER_LIMIT = 65536
};

void listeners_add(struct mesh *mesh, uint64_t inode)
{
    HOLD(&mesh->lock);
    if (mesh->listeners.len >= LISTENER_LIMIT * sizeof inode)
        buf_drop_front(&mesh->listeners, mesh->listeners.len / 2);
    buf_add(&mesh->listeners, &inode, sizeof inode);
}

void mesh_admit_listener(struct mesh *mesh, int fd)
{
    struct stat info;
    if (fstat(fd, &info) == 0)
        listeners_add(mesh, info.st_ino);
}

static bool is_a_workers(struct mesh *mesh, uint64_t inode)
{
    HOLD(&mesh->lock);
    const uint64_t *inodes = (const uint64_t *)mesh->listeners.data;
    for (size_t i = mesh->listeners.len / sizeof inode; i-- > 0;)
        if (inodes[i] == inode)
            return true;
    return false;
}

/* Whether a socket bound to this address, as the kernel prints it, takes connections to ours. */
static bool covers(const char *address, const char *own)
{
    const char *mapped = text_after(address, "0000000000000000FFFF0000");
    return address[strspn(address, "0")] == '\0' || text_equal(mapped ? mapped : address, own);
}

int listeners_check(struct mesh *mesh, uint32_t port, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *own = pool_printf(&pool, "%08X", inet_addr(mesh_address(mesh->position).text));
    struct listening_sockets sockets = listening_sockets_read(&pool);
    bool is_open = false;
    for (size_t i = 0; i < sockets.count; i++) {
        const struct listening_socket *found = &sockets.items[i];
        if (found->port != port || !covers(found->address, own))
            continue;
        if (!is_a_workers(mesh, found->inode))
            return dt_fail(err, DT_EDENIED, NULL,
                           "port %u is not a worker's, or that worker runs without the mesh's "
                           "LD_PRELOAD",
                           port);
        is_open = true;
    }
    return is_open ? 0 : dt_fail(err, DT_EUNAVAILABLE, NULL, "nothing listens there");
}
