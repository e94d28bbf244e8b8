#include "common/clock.h"

#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <time.h>

#ifndef CLOCK_BOOTTIME
#define CLOCK_BOOTTIME CLOCK_MONOTONIC /* which counts sleep on macOS */
#endif

static int64_t booted_at_wall_ms;

int64_t clock_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return SECONDS(now.tv_sec) + now.tv_nsec / 1000000;
}

int64_t clock_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

int64_t clock_wall_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return SECONDS(now.tv_sec) + now.tv_nsec / 1000000;
}

static int64_t since_boot_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return SECONDS(now.tv_sec) + now.tv_nsec / 1000000;
}

static void date_the_boot(void)
{
    booted_at_wall_ms = clock_wall_ms() - since_boot_ms();
}

int64_t clock_steady_ms(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, date_the_boot);
    return booted_at_wall_ms + since_boot_ms();
}

int64_t clock_set_ahead_ms(void)
{
    return clock_wall_ms() - clock_steady_ms();
}

int64_t clock_after(int64_t duration_ms)
{
    return duration_ms == NEVER ? NEVER : clock_ms() + duration_ms;
}

int clock_left(int64_t deadline)
{
    if (deadline == NEVER)
        return -1;
    int64_t left = deadline - clock_ms();
    return left < 0 ? 0 : (int)MIN(left, INT_MAX);
}

void clock_sleep(int64_t duration_ms)
{
    int64_t deadline = clock_after(duration_ms);
    while (poll(NULL, 0, clock_left(deadline)) < 0) {
    }
}
