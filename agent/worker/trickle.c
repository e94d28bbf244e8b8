#include "agent/worker/trickle.h"

#include "common/clock.h"
#include "common/units.h"

#define LONGEST_GAP_MS 50
#define STEADY_AFTER_MS SECONDS(1)
#define BYTES_EACH_MS 32
#define EXCESS_LIMIT ((int64_t)(16 * KIB))

bool trickle_step(struct trickle *trickle, size_t bytes, int64_t waited_ms, int64_t now)
{
    int64_t drained = (now - trickle->read_at) * BYTES_EACH_MS;
    trickle->excess_bytes = MAX(trickle->excess_bytes - drained, 0) + (int64_t)bytes;
    trickle->read_at = now;
    if (!trickle->began_at || !bytes || waited_ms > LONGEST_GAP_MS ||
        trickle->excess_bytes > EXCESS_LIMIT)
        *trickle = (struct trickle){now, now, 0};
    return now - trickle->began_at >= STEADY_AFTER_MS;
}
