/* Descriptors. Functions that can fail return -1 and set errno, ETIMEDOUT at a deadline. */
#pragma once

#include <sys/types.h>

#include "common/base.h"

/* Closes unless negative, then sets to -1. Keeps errno. */
void io_close(int *fd);
/* These two return `fd`. */
int io_nonblocking(int fd);
int io_close_on_exec(int fd);
int io_pipe(int ends[2]);
int io_socket_pair(int ends[2]);

int io_wait(int fd, short events, int64_t deadline);
/* Deadlines hold only on non-blocking descriptors. An early end of input is ECONNRESET. */
int io_write_all(int fd, const void *data, size_t size, int64_t deadline);
int io_read_all(int fd, void *data, size_t size, int64_t deadline);

/* Copies `near_in` to `far` and `far` to `near_out` until either side ends. */
void io_relay(int near_in, int near_out, int far);
/* Copies both ways between two sockets, passing on each one's end, until both have ended. */
int io_join(int left, int right);

/* Raises the soft limit on descriptors as far as a large cluster needs. Returns the old one. */
uint64_t io_raise_descriptor_limit(void);
