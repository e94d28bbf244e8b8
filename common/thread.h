#pragma once

#include <pthread.h>

#include "common/base.h"

/* Starts a thread with a small stack and all signals blocked. Failure ends the process. */
pthread_t thread_start(void *(*body)(void *), void *arg);
/* The same for work that can be refused. Nobody joins the second kind. */
bool thread_try_start(pthread_t *thread, void *(*body)(void *), void *arg);
bool thread_try_detached(void *(*body)(void *), void *arg);
/* Calls `work` for each index below `count`, all at once, and waits for them. */
void thread_each(size_t count, void (*work)(void *context, size_t index), void *context);

/* A mutex and the condition that its holders wait on. */
struct monitor {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
};

void monitor_init(struct monitor *monitor);
void monitor_destroy(struct monitor *monitor);
struct monitor *monitor_lock(struct monitor *monitor);
void monitor_unlock(struct monitor *monitor);
void monitor_notify(struct monitor *monitor);
/* Call with the lock held. Returns false once the deadline has passed. */
bool monitor_wait(struct monitor *monitor, int64_t deadline);
void monitor_leave_scope(struct monitor **monitor);

/* Holds the lock until the end of the enclosing block. */
#define HOLD(monitor_pointer)                                                                      \
    AUTO(monitor_leave_scope)                                                                      \
    __attribute__((unused)) struct monitor *held_ = monitor_lock(monitor_pointer)

/* A descriptor that another thread, or a signal handler, can make readable. */
struct wakeup {
    int read_fd, write_fd;
};

void wakeup_init(struct wakeup *wakeup);
void wakeup_raise(const struct wakeup *wakeup);
void wakeup_clear(const struct wakeup *wakeup);
/* True if it is raised now or before the deadline. Does not clear it. */
bool wakeup_wait(const struct wakeup *wakeup, int64_t deadline);
void wakeup_destroy(struct wakeup *wakeup);
