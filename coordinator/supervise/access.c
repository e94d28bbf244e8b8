/* Keeps the nodes' access to the bucket from running out. */
#include "coordinator/supervise/internal.h"

#include "common/text.h"
#include "coordinator/data/bucket.h"
#include "coordinator/ui/say.h"

#define LONGEST_PAUSE_MS MINUTES(6 * 60)
#define UNKNOWN_PAUSE_MS MINUTES(10)
#define RETRY_MS MINUTES(1)
#define LOOK_MS SECONDS(1)

/* By the wall clock, which goes on while the laptop sleeps. */
static bool pause_until(struct supervisor *supervisor, int64_t wall_ms)
{
    HOLD(&supervisor->lock);
    while (!supervisor->closing && clock_wall_ms() < wall_ms)
        monitor_wait(&supervisor->lock, clock_after(LOOK_MS));
    return !supervisor->closing;
}

void renew_access(void *argument)
{
    struct supervisor *supervisor = argument;
    const char *address = supervisor->task.spec->checkpoints->store->address;
    if (!text_equal(address, supervisor->data->store)) {
        say_warning("this laptop did not choose %s, so it does not renew the nodes' access to it",
                    address);
        return;
    }
    bool has_warned = false;
    for (int64_t pause_ms = 0; pause_until(supervisor, clock_wall_ms() + pause_ms);) {
        AUTO(pool_free) struct pool pool = {0};
        struct dt_err err;
        const Dt__StoreAccess *access = bucket_grant(&pool, address, &err);
        if (!access && !has_warned)
            say_warning("cannot renew the nodes' access to %s: %s", address, err.msg);
        has_warned = !access;
        pause_ms = RETRY_MS;
        if (!access)
            continue;
        pause_ms = access->lasts_ms ? MIN(MAX(access->lasts_ms / 3, LOOK_MS), LONGEST_PAUSE_MS)
                                    : UNKNOWN_PAUSE_MS;
        HOLD(&supervisor->lock);
        pool_free(&supervisor->access_pool);
        supervisor->access = message_copy(&supervisor->access_pool, access);
        supervisor->renewals++;
    }
}
