#include "agent/host/listening.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"

#define LISTENING "0A"

enum {
    LOCAL_COLUMN = 1,
    STATE_COLUMN = 3,
    INODE_COLUMN = 9
};

static void read_table(struct pool *pool, const char *path, struct listening_sockets *sockets)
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
        if (!port)
            continue;
        struct listening_socket found = {pool_string(pool, address),
                                         (uint32_t)strtoul(port, NULL, 16),
                                         strtoull(columns[INODE_COLUMN], NULL, 10)};
        POOL_APPEND(pool, sockets->items, sockets->count, found);
    }
    if (table)
        fclose(table);
}

struct listening_sockets listening_sockets_read(struct pool *pool)
{
    struct listening_sockets sockets = {0};
    read_table(pool, "/proc/net/tcp", &sockets);
    read_table(pool, "/proc/net/tcp6", &sockets);
    return sockets;
}
