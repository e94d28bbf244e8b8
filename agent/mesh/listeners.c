/* Which ports other members may reach: only those on which this round's workers listen.
 *
 * The shim names each listening socket by its inode, and the kernel says which sockets have a port
 * now. So a port that a worker has given up is not open to whoever takes it next. */
#include "agent/mesh/internal.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"

#define LISTENING "0A"

enum {
    LISTENER_LIMIT = 65536,
    LOCAL_COLUMN = 1,
    STATE_COLUMN = 3,
    INODE_COLUMN = 9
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

struct census {
    char own_address[16];
    uint32_t port;
    size_t workers, strangers;
};

static void count_listeners(struct mesh *mesh, const char *path, struct census *census)
{
    FILE *table = fopen(path, "re");
    char line[512];
    for (bool heading = true; table && fgets(line, sizeof line, table); heading = false) {
        char *columns[INODE_COLUMN + 1] = {0}, *rest = NULL;
        for (size_t i = 0; i < COUNT_OF(columns); i++)
            columns[i] = strtok_r(i ? NULL : line, " ", &rest);
        if (heading || !columns[INODE_COLUMN])
            continue;
        if (!text_equal(columns[STATE_COLUMN], LISTENING))
            break; /* listeners come first, and the rest is slow to read */
        char *port = columns[LOCAL_COLUMN];
        const char *address = text_split(&port, ':');
        if (!port || strtoul(port, NULL, 16) != census->port ||
            !covers(address, census->own_address))
            continue;
        if (is_a_workers(mesh, strtoull(columns[INODE_COLUMN], NULL, 10)))
            census->workers++;
        else
            census->strangers++;
    }
    if (table)
        fclose(table);
}

int listeners_check(struct mesh *mesh, uint32_t port, struct dt_err *err)
{
    struct census census = {.port = port};
    snprintf(census.own_address, sizeof census.own_address, "%08X",
             inet_addr(mesh_address(mesh->position).text));
    count_listeners(mesh, "/proc/net/tcp", &census);
    count_listeners(mesh, "/proc/net/tcp6", &census);
    if (census.strangers)
        return dt_fail(err, DT_EDENIED, NULL,
                       "port %u is not a worker's, or that worker runs without the mesh's "
                       "LD_PRELOAD",
                       port);
    return census.workers ? 0 : dt_fail(err, DT_EUNAVAILABLE, NULL, "nothing listens there");
}
