/* Keeping a tunnel's lanes in step. Pieces are delivered in order, so one late lane holds up all.
 *
 * Nothing here needs a privilege, and a kernel that refuses any of it is only slower. */
#include "agent/mesh/tunnel.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "common/text.h"

#define UNSENT_BYTES (256 * KIB) /* or a slow lane would take megabytes */
#define BBR_RESTART_MS SECONDS(8)

/* Unpaced, the lanes' bursts overflow the link's queue and delay the other way's acknowledgements.
 * A sixth is added, so that the meter can see when the link would take more. */
void pacing_raise(struct tunnel *tunnel, size_t lane_bytes)
{
    tunnel->pace.lane_bytes = MAX(tunnel->pace.lane_bytes, lane_bytes);
    size_t paced = tunnel->pace.lane_bytes + tunnel->pace.lane_bytes / 6;
    uint32_t bytes_per_s = (uint32_t)MIN(paced * 1000 / (size_t)tunnel->round_trip_ms, UINT32_MAX);
    int unsent = UNSENT_BYTES;
    for (const struct lane *lane = tunnel->lanes; lane; lane = lane->next) {
        if (lane->direction != OUTWARDS)
            continue;
        int fd = lane->link->fd;
        setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &unsent, sizeof unsent);
        setsockopt(fd, SOL_SOCKET, SO_MAX_PACING_RATE, &bytes_per_s, sizeof bytes_per_s);
    }
}

/* Where BBR is the machine's choice, it pauses each connection every ten seconds to time the empty
 * link. Begun afresh before then, it keeps its window and does not. */
void pacing_tend(struct tunnel *tunnel, int64_t now)
{
    if (now - tunnel->pace.restarted_at < BBR_RESTART_MS)
        return;
    tunnel->pace.restarted_at = now;
    for (const struct lane *lane = tunnel->lanes; lane; lane = lane->next) {
        char name[16] = "";
        int fd = lane->link->fd;
        getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name, &(socklen_t){sizeof name - 1});
        if (lane->direction == OUTWARDS && text_equal(name, "bbr") &&
            setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", sizeof "reno") == 0)
            setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "bbr", sizeof "bbr");
    }
}
