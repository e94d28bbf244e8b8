/* The socket on which workers ask their agent for things. agent/embedded/programs/worker_socket.h
 * has the requests. */
#define _GNU_SOURCE
#include "agent/mesh/internal.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "agent/embedded/programs/worker_socket.h"
#include "common/io.h"
#include "common/text.h"
#include "common/units.h"

#define SHARE_TIMEOUT_MS MINUTES(10)
#define RETRY_MS 200

enum {
    LINE_LIMIT = 160
};

int worker_socket_hand_over(int worker_socket_fd, int fd, struct dt_err *err)
{
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof fd)];
    } control = {.space = {0}};
    control.header = (struct cmsghdr){CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
    struct msghdr message = {.msg_iov = &(struct iovec){"ok\n", 3},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    return sendmsg(worker_socket_fd, &message, MSG_NOSIGNAL) < 0 ? dt_fail_errno(err, "answering")
                                                                 : 0;
}

static int reply(int fd, const void *data, size_t size, struct dt_err *err)
{
    return io_write_all(fd, data, size, clock_after(REPLY_MS)) < 0 ? dt_fail_errno(err, "answering")
                                                                   : 0;
}

static bool has_hung_up(int fd, int64_t deadline)
{
    return io_wait(fd, 0, deadline) == 0;
}

static int share(struct mesh *mesh, int fd, Dt__SharedValue *request, struct dt_err *err)
{
    AUTO(link_free) struct link *to_lead = NULL;
    monitor_lock(&mesh->lock);
    request->round = mesh->round;
    monitor_unlock(&mesh->lock);
    for (int64_t deadline = clock_after(SHARE_TIMEOUT_MS); clock_left(deadline);) {
        AUTO(pool_free) struct pool pool = {0};
        const Dt__SharedValue *value = shared_values_ask(mesh, request, &to_lead, &pool, err);
        if (value && value->is_set) {
            AUTO(buf_free) struct buf text = {0};
            size_t size = request->is_set ? 0 : value->value.len;
            buf_printf(&text, "ok %zu\n", size);
            buf_add(&text, value->value.data, size);
            return reply(fd, text.data, text.len, err);
        }
        if (!value && !dt_err_is_transient(err))
            return -1;
        if (has_hung_up(fd, clock_after(value ? 0 : RETRY_MS)))
            break;
    }
    return dt_fail(err, DT_ETIMEOUT, NULL, "%s was not shared within %s", request->name,
                   format_duration(SHARE_TIMEOUT_MS).text);
}

static int put(struct mesh *mesh, int fd, char *name, int64_t size, struct dt_err *err)
{
    uint8_t value[SHARED_VALUE_LIMIT];
    if (size > SHARED_VALUE_LIMIT)
        return dt_fail(err, DT_ELIMIT, NULL, "a value is up to %d bytes", SHARED_VALUE_LIMIT);
    if (io_read_all(fd, value, (size_t)size, clock_after(REPLY_MS)) < 0)
        return dt_fail_errno(err, "reading the value");
    Dt__SharedValue request = DT__SHARED_VALUE__INIT;
    request.name = name;
    request.value = (ProtobufCBinaryData){(size_t)size, value};
    request.is_set = true;
    return share(mesh, fd, &request, err);
}

void mesh_offer_commit(struct mesh *mesh, int (*commit)(void *context, struct dt_err *err),
                       void *context)
{
    HOLD(&mesh->lock);
    mesh->commit = commit;
    mesh->commit_context = context;
}

static int commit(struct mesh *mesh, struct dt_err *err)
{
    HOLD(&mesh->lock);
    int (*work)(void *, struct dt_err *) = mesh->commit;
    if (!work)
        return dt_fail(err, DT_ESTATE, NULL, "the job has no --checkpoint-dir");
    mesh->hook_calls++;
    monitor_unlock(&mesh->lock);
    int result = work(mesh->commit_context, err);
    monitor_lock(&mesh->lock);
    mesh->hook_calls--;
    monitor_notify(&mesh->lock);
    return result;
}

void mesh_offer_ear(struct mesh *mesh, bool (*hear)(void *context, const struct buf *text),
                    void *context)
{
    HOLD(&mesh->lock);
    mesh->hear = hear;
    mesh->hear_context = context;
}

static bool pass_on_news(struct mesh *mesh, const struct buf *text)
{
    HOLD(&mesh->lock);
    bool (*hear)(void *, const struct buf *) = mesh->hear;
    if (!hear || mesh->closed)
        return true;
    mesh->hook_calls++;
    monitor_unlock(&mesh->lock);
    bool is_stopping = hear(mesh->hear_context, text);
    monitor_lock(&mesh->lock);
    mesh->hook_calls--;
    monitor_notify(&mesh->lock);
    return is_stopping;
}

static int tell(struct mesh *mesh, int fd, int64_t size, struct dt_err *err)
{
    char text[NEWS_BYTES_LIMIT];
    if (size > NEWS_BYTES_LIMIT)
        return dt_fail(err, DT_ELIMIT, NULL, "news is up to %d bytes", NEWS_BYTES_LIMIT);
    if (io_read_all(fd, text, (size_t)size, clock_after(REPLY_MS)) < 0)
        return dt_fail_errno(err, "reading the news");
    bool is_stopping = pass_on_news(mesh, &(struct buf){.data = text, .len = (size_t)size});
    const char *answer = is_stopping ? "ok stopping\n" : "ok\n";
    return reply(fd, answer, strlen(answer), err);
}

static int read_line(int fd, char line[LINE_LIMIT], struct dt_err *err)
{
    int64_t deadline = clock_after(REPLY_MS);
    for (size_t size = 0; size < LINE_LIMIT; size++) {
        if (io_read_all(fd, &line[size], 1, deadline) < 0)
            return dt_fail_errno(err, "reading the request");
        if (line[size] == '\n') {
            line[size] = '\0';
            return 0;
        }
    }
    return dt_fail(err, DT_ELIMIT, NULL, "a request is up to %d bytes", LINE_LIMIT);
}

static int obey(struct mesh *mesh, int fd, struct dt_err *err)
{
    char line[LINE_LIMIT];
    if (read_line(fd, line, err) < 0)
        return -1;
    char *rest = text_trim(line), *verb = text_split(&rest, ' '), *subject = text_split(&rest, ' ');
    int64_t first, second;
    bool has_first = subject && parse_count(subject, &first);
    bool has_second = rest && parse_count(rest, &second);
    bool is_member = has_first && (size_t)first < mesh->count && (size_t)first != mesh->position;
    bool is_port = has_second && second <= UINT16_MAX;
    if (text_equal(verb, "listen") && has_first) {
        listeners_add(mesh, (uint64_t)first);
        return reply(fd, "ok\n", 3, err);
    }
    if (text_equal(verb, "connect") && is_member && is_port)
        return connect_outwards(mesh, fd, (size_t)first, (uint32_t)second, err);
    if (text_equal(verb, "accept") && is_member && is_port)
        return connect_claim(mesh, fd, (size_t)first, (uint32_t)second, err);
    if (text_equal(verb, "commit") && !subject)
        return commit(mesh, err) < 0 ? -1 : reply(fd, "ok 0\n", 5, err);
    if (text_equal(verb, "tell") && has_first)
        return tell(mesh, fd, first, err);
    if (text_equal(verb, "put") && has_second)
        return put(mesh, fd, subject, second, err);
    if (text_equal(verb, "get") && subject && !rest) {
        Dt__SharedValue request = DT__SHARED_VALUE__INIT;
        request.name = subject;
        return share(mesh, fd, &request, err);
    }
    return dt_fail(err, DT_EINVAL, NULL, "a request is `put NAME SIZE` or `get NAME`");
}

void worker_socket_serve_worker(struct mesh *mesh, size_t descriptor)
{
    AUTO(io_close) int fd = (int)descriptor;
    AUTO(pool_free) struct pool pool = {0};
    struct ucred caller = {.uid = (uid_t)-1};
    struct dt_err err = {DT_EDENIED, "this socket is for the agent's own user", ""};
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &caller, &(socklen_t){sizeof caller});
    if ((caller.uid == geteuid() || caller.uid == 0) && obey(mesh, fd, &err) == 0)
        return;
    const char *text = pool_printf(&pool, "error %s\n", err.msg);
    reply(fd, text, strlen(text), &err);
}

static void accept_workers(struct mesh *mesh, size_t listener)
{
    struct pollfd entries[] = {{(int)listener, POLLIN, 0},
                               {mesh->closed_wakeup.read_fd, POLLIN, 0}};
    while (poll(entries, 2, -1) < 0 || !entries[1].revents) {
        int fd = accept4((int)listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (fd < 0 && errno != EAGAIN)
            clock_sleep(RETRY_MS);
        else if (fd >= 0 && !mesh_spawn(mesh, worker_socket_serve_worker, (size_t)fd))
            close(fd);
    }
}

/* The name is abstract, as a path may be too long for a socket and would have to be removed. */
int worker_socket_open(struct mesh *mesh, struct dt_err *err)
{
    if (mesh->worker_socket_listener >= 0)
        return 0;
    AUTO(pool_free) struct pool pool = {0};
    int length = snprintf(mesh->worker_socket_name, sizeof mesh->worker_socket_name, "@dtrain-%s",
                          text_random_hex(&pool, 12));
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    text_copy(address.sun_path + 1, sizeof address.sun_path - 1, mesh->worker_socket_name + 1);
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + (size_t)length);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, size) < 0 || listen(fd, SOMAXCONN) < 0 ||
        !mesh_spawn(mesh, accept_workers, (size_t)fd)) {
        io_close(&fd);
        return dt_fail_errno(err, "cannot open a socket for its workers");
    }
    mesh->worker_socket_listener = fd;
    return 0;
}
