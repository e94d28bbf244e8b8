/* How far away the other members are, as learnt from every link that is dialled. */
#include "agent/mesh/internal.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

/* A busy machine is slow to answer a greeting, but its kernel acknowledges at once. */
int64_t round_trip_of(int fd, int64_t greeting_ms)
{
    struct tcp_info info = {.tcpi_min_rtt = 0};
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info.tcpi_min_rtt ? MIN(info.tcpi_min_rtt / 1000, greeting_ms) : greeting_ms;
}

void round_trip_learn(struct mesh *mesh, size_t position, int64_t ms)
{
    HOLD(&mesh->lock);
    struct peer *peer = &mesh->peers[position];
    peer->round_trip_ms = peer->is_timed ? MIN(peer->round_trip_ms, ms) : ms;
    peer->is_timed = true;
}

int64_t round_trip_to(struct mesh *mesh, size_t position)
{
    HOLD(&mesh->lock);
    return mesh->peers[position].round_trip_ms;
}

uint32_t mesh_longest_round_trip_ms(struct mesh *mesh)
{
    HOLD(&mesh->lock);
    int64_t longest = 0;
    for (size_t i = 0; i < mesh->count; i++)
        longest = MAX(longest, mesh->peers[i].round_trip_ms);
    return (uint32_t)longest;
}
