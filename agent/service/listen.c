/* Taking connections to the stream port. */
#include "agent/service/service.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/text.h"

#define ACCEPT_RETRY_MS 50

static atomic_bool are_refusals_usual;

void service_hush_refusals(void)
{
    are_refusals_usual = true;
}

/* A port on the internet hears from scanners all day, and the log must not fill the disk. */
static void log_refusal(const struct dt_err *why)
{
    if (are_refusals_usual)
        return;
    static atomic_uint count;
    unsigned number = ++count;
    if (number <= 200 || (number & (number - 1)) == 0) {
        struct dt_err err = *why;
        dt_err_prefix(&err, "refused connection %u", number);
        dt_err_print("dtrain-agent", &err);
    }
}

/* Looking is not using: a dashboard that is left open must not keep a machine billing. */
static void count_use(const struct rpc_request *request, int change)
{
    static char *looks[] = {"Status", "Logs", "Steer", "ReadHistory", "Forward"};
    if (request->call->link->role & (ROLE_OWNER | ROLE_READER) &&
        !strings_contain(&(struct strings){looks, COUNT_OF(looks)}, request->method))
        spend_limit_count_use(((struct service *)request->context)->node.spend_limit, change);
}

static void take_stream(void *context, int fd)
{
    struct service *service = context;
    rpc_server_take(service->server, stream_link_accept(fd, &service->keys));
}

static void expect_callers(void *service, size_t count)
{
    rpc_server_expect(((struct service *)service)->server, count);
}

static struct job *find_job(void *service)
{
    return service_job(service);
}

void service_open(struct service *service, const char *build)
{
    const char *node_id = service->node.node_id;
    monitor_init(&service->starting);
    monitor_init(&service->lock);
    usage_init(&service->usage);
    service->keys = (struct stream_keys){node_id, service_find_key, service};
    service->server = rpc_server_new(
        &(struct rpc_service){service_methods, service, node_id, build, log_refusal, count_use});
    service->node.listener.take = take_stream;
    service->node.listener.expect = expect_callers;
    service->node.listener.context = service;
    service->roster =
        roster_new(&service->node, (struct roster_hooks){service, find_job, service_reform});
}

struct port {
    struct service *service;
    int listener;
};

static void *accept_streams(void *argument)
{
    struct port port = *(struct port *)argument;
    free(argument);
    for (;;) {
        int fd = net_accept(port.listener, NEVER);
        if (fd >= 0)
            take_stream(port.service, fd);
        else if (errno != EAGAIN && errno != ECONNABORTED)
            clock_sleep(ACCEPT_RETRY_MS);
    }
    return NULL;
}

void service_listen(struct service *service, int listener)
{
    struct port *port = xcalloc(1, sizeof *port);
    *port = (struct port){service, listener};
    pthread_detach(thread_start(accept_streams, port));
}
