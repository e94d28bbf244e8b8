#include "coordinator/machine/connection.h"

#include <signal.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/net.h"
#include "common/text.h"
#include "coordinator/machine/bootstrap.h"
#include "coordinator/machine/shell.h"
#include "proto/enrolment.h"
#include "proto/stream_link.h"

#define DIRECT_CONNECT_MS SECONDS(3)
#define CHATTER_LIMIT MIB

/* Reads a byte at a time, since all that follows the agent's line belongs to the link. */
static int skip_chatter(int fd, int64_t deadline, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(buf_free) struct buf line = {0};
    for (size_t total = 0; total < CHATTER_LIMIT; total++) {
        if (io_read_all(fd, buf_reserve(&line, 1), 1, deadline) < 0)
            return dt_fail_errno(err, "opening a tunnel");
        if (line.data[line.len++] != '\n')
            continue;
        const char *reply = reply_find(&pool, &line);
        if (reply && text_equal(reply, REPLY_RELAY))
            return 0;
        if (reply)
            return dt_fail(err, DT_ENOTFOUND, NULL, "its agent is not installed");
        line.len = 0;
    }
    return dt_fail(err, DT_EPROTO, NULL, "its login shell does not stop printing");
}

static void explain_tunnel_failure(int errors_fd, struct dt_err *err)
{
    AUTO(buf_free) struct buf errors = {0};
    int64_t deadline = clock_after(SECONDS(1));
    while (errors.len < CHATTER_LIMIT &&
           !io_read_all(errors_fd, buf_reserve(&errors, 1), 1, deadline))
        errors.len++;
    shell_explain(&errors, err);
}

/* The agent relays the port itself, so this works where sshd forbids forwarding. */
static int open_tunnel(struct connection *connection, const struct destination *to,
                       int64_t deadline, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct strings port = {0};
    strings_add(&pool, &port, "stream");
    const char *script = bootstrap_script(&pool, to->machine, "relay", &port);
    int pair[2], errors[2] = {-1, -1};
    if (io_socket_pair(pair) < 0)
        return dt_fail_errno(err, "cannot make a socket");
    io_pipe(errors);
    struct spawn_spec spec = {.argv = shell_command(&pool, to->machine, to->ssh_route, script),
                              .fds = (int[]){pair[1], pair[1], errors[1]},
                              .fd_count = 3,
                              .new_session = true};
    connection->ssh = spawn(&spec, err);
    io_close(&pair[1]);
    io_close(&errors[1]);
    int fd = io_nonblocking(pair[0]);
    if (connection->ssh < 0 || skip_chatter(fd, deadline, err) < 0) {
        io_close(&fd);
        if (err->code == DT_EUNAVAILABLE)
            explain_tunnel_failure(io_nonblocking(errors[0]), err);
    }
    io_close(&errors[0]);
    return fd;
}

static struct link *open_link(struct connection *connection, const struct destination *to,
                              int64_t deadline, struct dt_err *err)
{
    const Dt__Enrolment *enrolment = to->enrolment;
    int64_t soon = clock_after(DIRECT_CONNECT_MS), connect_by = MIN(soon, deadline);
    int fd = to->direct ? net_dial(to->direct->host, (int)to->direct->port, connect_by, err)
                        : open_tunnel(connection, to, deadline, err);
    return fd < 0 ? NULL
                  : stream_link_open(fd, ROLE_OWNER, enrolment->owner_stream_key.data,
                                     enrolment->node_id, deadline, err);
}

int connection_open(struct connection *connection, const struct destination *to, int64_t deadline,
                    struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    connection->link = open_link(connection, to, deadline, err);
    const Dt__Greeting *greeting =
        connection->link ? rpc_greet(connection->link, &pool, deadline, err) : NULL;
    if (!greeting) {
        connection_close(connection);
        return -1;
    }
    text_copy(connection->version, sizeof connection->version, greeting->version);
    text_copy(connection->build, sizeof connection->build, greeting->build);
    return 0;
}

void connection_close(struct connection *connection)
{
    link_free(&connection->link);
    if (connection->ssh > 0) {
        kill(connection->ssh, SIGTERM);
        spawn_wait(connection->ssh, clock_after(SECONDS(1)));
    }
    *connection = (struct connection){0};
}
