#include "common/io.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/pool.h"

void io_close(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

int io_nonblocking(int fd)
{
    if (fd >= 0)
        fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
    return fd;
}

int io_close_on_exec(int fd)
{
    if (fd >= 0)
        fcntl(fd, F_SETFD, FD_CLOEXEC);
    return fd;
}

static int keep_from_children(int made, int ends[2])
{
    if (made == 0) {
        io_close_on_exec(ends[0]);
        io_close_on_exec(ends[1]);
    }
    return made;
}

int io_pipe(int ends[2])
{
    return keep_from_children(pipe(ends), ends);
}

int io_socket_pair(int ends[2])
{
    return keep_from_children(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), ends);
}

int io_wait(int fd, short events, int64_t deadline)
{
    for (;;) {
        struct pollfd entry = {.fd = fd, .events = events};
        int ready = poll(&entry, 1, clock_left(deadline));
        if (ready > 0)
            return 0;
        if (ready == 0)
            errno = ETIMEDOUT;
        if (errno != EINTR)
            return -1;
    }
}

static bool may_retry(int fd, short events, int64_t deadline)
{
    return errno == EINTR || (errno == EAGAIN && io_wait(fd, events, deadline) == 0);
}

int io_write_all(int fd, const void *data, size_t size, int64_t deadline)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = write(fd, (const char *)data + done, size - done);
        if (written >= 0)
            done += (size_t)written;
        else if (!may_retry(fd, POLLOUT, deadline))
            return -1;
    }
    return 0;
}

int io_read_all(int fd, void *data, size_t size, int64_t deadline)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = read(fd, (char *)data + done, size - done);
        if (got == 0)
            errno = ECONNRESET;
        if (got > 0)
            done += (size_t)got;
        else if (!may_retry(fd, POLLIN, deadline))
            return -1;
    }
    return 0;
}

struct lane {
    int from, to;
    size_t start, end;
    bool ended;
    char data[128 * KIB];
};

static struct pollfd lane_interest(const struct lane *lane)
{
    if (lane->start < lane->end)
        return (struct pollfd){.fd = lane->to, .events = POLLOUT};
    return (struct pollfd){.fd = lane->ended ? -1 : lane->from, .events = POLLIN};
}

static bool lane_advance(struct lane *lane)
{
    ssize_t moved;
    if (lane->start < lane->end) {
        moved = write(lane->to, lane->data + lane->start, lane->end - lane->start);
        lane->start += (size_t)MAX(moved, 0);
    } else {
        moved = read(lane->from, lane->data, sizeof lane->data);
        lane->ended = moved == 0;
        lane->start = 0;
        lane->end = (size_t)MAX(moved, 0);
    }
    return moved > 0 || (moved < 0 && (errno == EAGAIN || errno == EINTR));
}

void io_relay(int near_in, int near_out, int far)
{
    struct lane *lanes = xcalloc(2, sizeof *lanes);
    lanes[0].from = io_nonblocking(near_in);
    lanes[0].to = lanes[1].from = io_nonblocking(far);
    lanes[1].to = io_nonblocking(near_out);
    for (bool open = true; open;) {
        struct pollfd entries[] = {lane_interest(&lanes[0]), lane_interest(&lanes[1])};
        if (poll(entries, 2, -1) < 0)
            open = errno == EINTR;
        for (size_t i = 0; i < 2; i++)
            if (entries[i].revents && !lane_advance(&lanes[i]))
                open = false;
    }
    free(lanes);
}

int io_join(int left, int right)
{
    struct lane *lanes = xcalloc(2, sizeof *lanes);
    lanes[0].from = lanes[1].to = io_nonblocking(left);
    lanes[0].to = lanes[1].from = io_nonblocking(right);
    bool broken = false;
    while (!broken && !(lanes[0].ended && lanes[1].ended)) {
        struct pollfd entries[] = {lane_interest(&lanes[0]), lane_interest(&lanes[1])};
        broken = poll(entries, 2, -1) < 0 && errno != EINTR;
        for (size_t i = 0; i < 2; i++)
            if (entries[i].revents && !lane_advance(&lanes[i]))
                broken |= !lanes[i].ended || shutdown(lanes[i].to, SHUT_WR) < 0;
    }
    free(lanes);
    return broken ? -1 : 0;
}

uint64_t io_raise_descriptor_limit(void)
{
    const rlim_t wanted = 10240; /* the most that macOS grants */
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    rlim_t before = limit.rlim_cur;
    limit.rlim_cur = MAX(before, MIN(limit.rlim_max, wanted));
    setrlimit(RLIMIT_NOFILE, &limit);
    return before;
}
