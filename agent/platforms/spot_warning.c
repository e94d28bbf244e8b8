#include "agent/platforms/spot_warning.h"

#include "common/clock.h"
#include "common/thread.h"
#include "storage/aws.h"

#define LOOK_MS SECONDS(2)

static struct {
    bool (*warn)(void *context);
    void *context;
} listener;

static void *watch(void *unused)
{
    (void)unused;
    for (bool stands = false;; clock_sleep(LOOK_MS)) {
        AUTO(buf_free) struct buf notice = {0};
        stands = stands || aws_read_metadata("spot/instance-action", &notice);
        if (stands && !listener.warn(listener.context))
            return NULL;
    }
}

void spot_warning_watch(bool (*warn)(void *context), void *context)
{
    listener.warn = warn;
    listener.context = context;
    pthread_detach(thread_start(watch, NULL));
}
