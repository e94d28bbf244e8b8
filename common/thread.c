#include "common/thread.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/pool.h"

static void die(const char *what, int number)
{
    fprintf(stderr, "dtrain: cannot %s: %s\n", what, strerror(number));
    abort();
}

static int create(pthread_t *thread, void *(*body)(void *), void *arg)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, MIB);
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV); /* or a sanitizer could not report it */
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = pthread_create(thread, &attributes, body, arg);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return failure;
}

pthread_t thread_start(void *(*body)(void *), void *arg)
{
    pthread_t thread;
    int failure = create(&thread, body, arg);
    if (failure)
        die("start a thread", failure);
    return thread;
}

bool thread_try_start(pthread_t *thread, void *(*body)(void *), void *arg)
{
    return create(thread, body, arg) == 0;
}

bool thread_try_detached(void *(*body)(void *), void *arg)
{
    pthread_t thread;
    return create(&thread, body, arg) == 0 && pthread_detach(thread) == 0;
}

struct share_of_work {
    pthread_t thread;
    void (*work)(void *context, size_t index);
    void *context;
    size_t index;
};

static void *do_share(void *argument)
{
    const struct share_of_work *share = argument;
    share->work(share->context, share->index);
    return NULL;
}

void thread_each(size_t count, void (*work)(void *context, size_t index), void *context)
{
    AUTO(pool_free) struct pool pool = {0};
    struct share_of_work *shares = POOL_NEW(&pool, struct share_of_work, count);
    for (size_t i = 1; i < count; i++) {
        shares[i] = (struct share_of_work){.work = work, .context = context, .index = i};
        shares[i].thread = thread_start(do_share, &shares[i]);
    }
    if (count)
        work(context, 0);
    for (size_t i = 1; i < count; i++)
        pthread_join(shares[i].thread, NULL);
}

void monitor_init(struct monitor *monitor)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
#ifndef __APPLE__
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
#endif
    pthread_cond_init(&monitor->changed, &attributes);
    pthread_condattr_destroy(&attributes);
    pthread_mutex_init(&monitor->mutex, NULL);
}

void monitor_destroy(struct monitor *monitor)
{
    pthread_cond_destroy(&monitor->changed);
    pthread_mutex_destroy(&monitor->mutex);
}

struct monitor *monitor_lock(struct monitor *monitor)
{
    pthread_mutex_lock(&monitor->mutex);
    return monitor;
}

void monitor_unlock(struct monitor *monitor)
{
    pthread_mutex_unlock(&monitor->mutex);
}

void monitor_leave_scope(struct monitor **monitor)
{
    monitor_unlock(*monitor);
}

void monitor_notify(struct monitor *monitor)
{
    pthread_cond_broadcast(&monitor->changed);
}

static struct timespec to_timespec(int64_t ms)
{
    return (struct timespec){.tv_sec = ms / 1000, .tv_nsec = ms % 1000 * 1000000};
}

bool monitor_wait(struct monitor *monitor, int64_t deadline)
{
    if (deadline == NEVER)
        return pthread_cond_wait(&monitor->changed, &monitor->mutex) == 0;
    if (clock_left(deadline) == 0)
        return false;
#ifdef __APPLE__
    struct timespec left = to_timespec(clock_left(deadline));
    return pthread_cond_timedwait_relative_np(&monitor->changed, &monitor->mutex, &left) == 0;
#else
    struct timespec until = to_timespec(deadline);
    return pthread_cond_timedwait(&monitor->changed, &monitor->mutex, &until) == 0;
#endif
}

void wakeup_init(struct wakeup *wakeup)
{
    int ends[2];
    if (io_pipe(ends) < 0)
        die("make a pipe", errno);
    wakeup->read_fd = io_nonblocking(ends[0]);
    wakeup->write_fd = io_nonblocking(ends[1]);
}

void wakeup_raise(const struct wakeup *wakeup)
{
    int saved = errno;
    if (write(wakeup->write_fd, "", 1) < 0)
        errno = saved; /* a full pipe is raised already */
}

void wakeup_clear(const struct wakeup *wakeup)
{
    char pending[256];
    while (read(wakeup->read_fd, pending, sizeof pending) == sizeof pending) {
    }
}

bool wakeup_wait(const struct wakeup *wakeup, int64_t deadline)
{
    return io_wait(wakeup->read_fd, POLLIN, deadline) == 0;
}

void wakeup_destroy(struct wakeup *wakeup)
{
    io_close(&wakeup->read_fd);
    io_close(&wakeup->write_fd);
}
