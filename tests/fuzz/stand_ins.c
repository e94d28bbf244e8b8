#include "tests/fuzz/stand_ins.h"

#include <netdb.h>
#include <stdarg.h>
#include <unistd.h>

#include "agent/embedded/embedded.h"
#include "agent/gpu/watch.h"
#include "agent/mesh/mesh.h"
#include "agent/worker/process_set.h"
#include "common/clock.h"
#include "common/io.h"
#include "common/net.h"
#include "common/spawn.h"
#include "common/thread.h"
#include "common/web/client.h"
#include "coordinator/base/http.h"
#include "coordinator/platforms/oci/oci.h"
#include "coordinator/runs/record.h"
#include "coordinator/ui/say.h"
#include "coordinator/watch/live_view.h"
#include "coordinator/web/runs_api.h"
#include "tests/fuzz/scripted_link.h"

/* Declares `stand_in_NAME` with the type of the real one, and under the linker's name for it. */
#define STAND_IN(name) __typeof__(name) stand_in_##name __asm__("__wrap_" #name)

STAND_IN(getaddrinfo);
STAND_IN(net_listen);
STAND_IN(net_accept);
STAND_IN(net_dial);
STAND_IN(mesh_dial);
STAND_IN(channel_open);
STAND_IN(channel_write);
STAND_IN(channel_read);
STAND_IN(channel_has_input);
STAND_IN(channel_close);
STAND_IN(http_send);
STAND_IN(oci_sign);
STAND_IN(live_view_status);
STAND_IN(live_view_snapshot);
STAND_IN(live_view_curves);
STAND_IN(live_view_log);
STAND_IN(runs_api_list);
STAND_IN(record_load);
STAND_IN(spawn);
STAND_IN(spawn_capture);
STAND_IN(spawn_drain);
STAND_IN(process_set_run);
STAND_IN(embedded_path);
STAND_IN(gpu_watch_note_xid);
STAND_IN(thread_try_detached);
STAND_IN(clock_sleep);
STAND_IN(fsync);
STAND_IN(say);
STAND_IN(say_warning);

enum {
    READ_BYTES = 97 /* so that headers and lines arrive in pieces */
};

static struct trial *script;
static int listener_feed = -1, next_dialled = -1;
static struct {
    void *(*body)(void *);
    void *argument;
} detached;

void stand_ins_answer_from(struct trial *trial)
{
    io_close(&listener_feed);
    script = trial;
}

/* Every TCP socket of the product's starts here, so none can be made. */
int stand_in_getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
                         struct addrinfo **found)
{
    (void)host, (void)service, (void)hints, (void)found;
    requirement_failed("that no target reaches for the network", __FILE__, __LINE__);
}

int stand_in_net_listen(const char *host, int port, struct dt_err *err)
{
    (void)host, (void)port, (void)err;
    int ends[2];
    REQUIRE(listener_feed < 0 && io_socket_pair(ends) == 0);
    listener_feed = ends[1];
    return ends[0];
}

void stand_ins_connect(int fd)
{
    REQUIRE(io_write_all(listener_feed, &fd, sizeof fd, NEVER) == 0);
}

int stand_in_net_accept(int listener, int64_t deadline)
{
    int fd;
    return io_read_all(listener, &fd, sizeof fd, deadline) < 0 ? -1 : fd;
}

void stand_ins_dial(int fd)
{
    next_dialled = fd;
}

int stand_in_net_dial(const char *host, int port, int64_t deadline, struct dt_err *err)
{
    (void)host, (void)port, (void)deadline, (void)err;
    int fd = next_dialled;
    REQUIRE(fd >= 0);
    next_dialled = -1;
    return fd;
}

struct link *stand_in_mesh_dial(struct mesh *mesh, size_t position, enum dialling dialling,
                                struct dt_err *err)
{
    (void)mesh, (void)position, (void)dialling, (void)err;
    return scripted_link_new(script);
}

struct channel {
    struct part unread;
};

struct channel *stand_in_channel_open(const struct url *url, int64_t patience_ms,
                                      struct cancellation cancellation, struct dt_err *err)
{
    (void)url, (void)patience_ms, (void)cancellation;
    if (!has_part(script)) {
        dt_err_set(err, DT_ECANCELLED, NULL, "the input has no more replies");
        return NULL;
    }
    struct part part = next_part(script);
    AUTO(buf_free) struct buf reply = {0};
    if (!same_bytes(part.data, MIN(part.size, strlen("HTTP/")), "HTTP/", strlen("HTTP/")))
        buf_add_text(&reply, "HTTP/1.1 200 OK\r\n\r\n");
    buf_add(&reply, part.data, part.size);
    struct channel *channel = POOL_NEW(script->pool, struct channel, 1);
    channel->unread = (struct part){pool_copy(script->pool, reply.data, reply.len), reply.len};
    return channel;
}

int stand_in_channel_write(struct channel *channel, const void *data, size_t size,
                           struct dt_err *err)
{
    (void)channel, (void)data, (void)size, (void)err;
    return 0;
}

ssize_t stand_in_channel_read(struct channel *channel, void *data, size_t size, struct dt_err *err)
{
    (void)err;
    size = MIN(MIN(size, READ_BYTES), channel->unread.size);
    memcpy(data, channel->unread.data, size);
    channel->unread = (struct part){channel->unread.data + size, channel->unread.size - size};
    return (ssize_t)size;
}

/* So that no connection is used twice. */
bool stand_in_channel_has_input(const struct channel *channel)
{
    return channel;
}

void stand_in_channel_close(struct channel **channel)
{
    *channel = NULL;
}

int stand_in_http_send(const struct web_request *request, struct web_reply *reply,
                       struct dt_err *err)
{
    AUTO(web_close) struct web web = {0};
    REQUIRE(!strpbrk(request->url, "\r\n"));
    return web_send(&web, &(struct web_request){.url = "http://api.invalid/"}, reply, err);
}

/* RSA would take most of a trial's time. */
int stand_in_oci_sign(struct platform *provider, struct pool *pool, struct web_request *request,
                      struct dt_err *err)
{
    (void)provider, (void)pool, (void)request, (void)err;
    return 0;
}

cJSON *stand_in_live_view_status(struct live_view *view)
{
    (void)view;
    return cJSON_CreateObject();
}

cJSON *stand_in_live_view_snapshot(struct live_view *view)
{
    return stand_in_live_view_status(view);
}

cJSON *stand_in_live_view_curves(struct live_view *view, size_t most_nodes)
{
    (void)most_nodes;
    return stand_in_live_view_status(view);
}

cJSON *stand_in_live_view_log(struct live_view *view, uint64_t from, size_t most)
{
    REQUIRE(from <= INT64_MAX && most);
    return stand_in_live_view_status(view);
}

cJSON *stand_in_runs_api_list(void)
{
    return cJSON_CreateArray();
}

Dt__StoredRun *stand_in_record_load(struct pool *pool, const char *id)
{
    (void)pool;
    REQUIRE(*id && *id != '.' && !strchr(id, '/'));
    return NULL;
}

pid_t stand_in_spawn(const struct spawn_spec *spec, struct dt_err *err)
{
    (void)spec, (void)err;
    requirement_failed("that no target runs a program", __FILE__, __LINE__);
}

int stand_in_spawn_capture(char *const *argv, const void *input, size_t input_size,
                           int64_t patience_ms, struct captured *result, struct dt_err *err)
{
    (void)argv, (void)input, (void)input_size, (void)patience_ms;
    if (!has_part(script))
        return dt_fail(err, DT_ECANCELLED, NULL, "the input has no more output");
    struct part part = next_part(script);
    result->exit_code = part.size && *part.data == '!';
    buf_add(result->exit_code ? &result->errors : &result->output, part.data, part.size);
    return 0;
}

int stand_in_spawn_drain(char *const *argv, const void *input, size_t input_size,
                         int64_t patience_ms, struct drain drain, struct captured *result,
                         struct dt_err *err)
{
    AUTO(captured_free) struct captured all = {0};
    if (stand_in_spawn_capture(argv, input, input_size, patience_ms, &all, err) < 0)
        return -1;
    result->exit_code = all.exit_code;
    buf_add(&result->errors, buf_text(&all.errors), all.errors.len);
    for (size_t at = 0; at < all.output.len; at += READ_BYTES) {
        buf_add(&result->output, all.output.data + at, MIN(all.output.len - at, READ_BYTES));
        if (!drain.take(drain.context, &result->output))
            return dt_fail(err, DT_ETIMEOUT, NULL, "it was killed");
    }
    return 0;
}

void stand_in_process_set_run(const struct process_spec *specs, size_t count,
                              const struct process_set_hooks *hooks)
{
    (void)specs, (void)count;
    while (has_part(script)) {
        struct part part = next_part(script);
        hooks->output(hooks->context, 0, false, part.data, part.size);
    }
}

const char *stand_in_embedded_path(struct pool *pool, const char *state_folder, enum embedded which,
                                   struct dt_err *err)
{
    (void)pool, (void)state_folder, (void)which, (void)err;
    return "never-run";
}

/* The real one remembers, for as long as the process runs. */
enum xid_action stand_in_gpu_watch_note_xid(struct gpu_watch *watch, const char *uuid, uint32_t xid)
{
    (void)watch, (void)uuid;
    return xid_action(xid) == XID_RESTART_ONCE ? XID_RESTART : xid_action(xid);
}

bool stand_in_thread_try_detached(void *(*body)(void *), void *argument)
{
    REQUIRE(!detached.body);
    detached.body = body;
    detached.argument = argument;
    return true;
}

void stand_ins_run_detached(void)
{
    void *(*body)(void *) = detached.body;
    REQUIRE(body);
    detached.body = NULL;
    body(detached.argument);
}

void stand_in_clock_sleep(int64_t duration_ms)
{
    REQUIRE(duration_ms >= 0);
}

int stand_in_fsync(int fd)
{
    (void)fd;
    return 0;
}

/* These two are silent, but format their text so that ASan sees its arguments. */
void stand_in_say(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    pool_vprintf(script->pool, format, args);
    va_end(args);
}

void stand_in_say_warning(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    pool_vprintf(script->pool, format, args);
    va_end(args);
}
