/* Takes the place of a node's agent on loopback, with its identity, and says what a test dictates.
 *
 * usage: liar STATE AGENT_EXECUTABLE TEST_PORT
 *
 * It prints the node's id once it serves. For each call it connects to the test, names the method
 * and obeys orders. Everything between them follows its length in four bytes. An order is one of:
 *   's' FRAME   send these bytes as a frame, whatever they are
 *   'r'         pass the caller's next frame to the test
 * The connection's end is the call's, and it is closed once the caller has gone. */
#include <signal.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>

#include "agent/host/presence.h"
#include "agent/service/identity.h"
#include "common/clock.h"
#include "common/io.h"
#include "common/net.h"
#include "common/thread.h"
#include "common/units.h"
#include "proto/rpc_server.h"
#include "proto/stream_link.h"
#include "proto/tls_link.h"

#define LOOPBACK "127.0.0.1"

enum {
    LENGTH_BYTES = 4
};

struct liar {
    struct pool pool;
    int64_t test_port;
    const Dt__Enrolment *enrolment;
    struct rpc_server *server;
    struct tls_listener *call_listener;
    int stream_listener;
};

static int tell_test(int test, const void *data, size_t size, struct dt_err *err)
{
    uint8_t length[LENGTH_BYTES];
    le_put(length, size, sizeof length);
    if (io_write_all(test, length, sizeof length, NEVER) < 0 ||
        io_write_all(test, data, size, NEVER) < 0)
        return dt_fail_errno(err, "the test has gone");
    return 0;
}

static bool await_order(int test, struct buf *order)
{
    uint8_t length[LENGTH_BYTES];
    order->len = 0;
    if (io_read_all(test, length, sizeof length, NEVER) < 0)
        return false;
    size_t size = le_get(length, sizeof length);
    if (size == 0 || io_read_all(test, buf_reserve(order, size), size, NEVER) < 0)
        return false;
    order->len = size;
    return true;
}

static int obey(struct link *link, int test, struct buf *order, struct dt_err *err)
{
    if (order->data[0] == 's')
        return link->ops->send(link, order->data + 1, order->len - 1, NEVER, err);
    if (link->ops->receive(link, order, NEVER, err) < 0)
        return -1;
    return tell_test(test, order->data, order->len, err);
}

static int answer(const struct rpc_request *request, struct dt_err *err)
{
    const struct liar *liar = request->context;
    AUTO(io_close) int test = net_dial(LOOPBACK, (int)liar->test_port, NEVER, err);
    if (test < 0 || tell_test(test, request->method, strlen(request->method), err) < 0)
        return -1;
    AUTO(buf_free) struct buf order = {0};
    while (await_order(test, &order))
        if (obey(request->call->link, test, &order, err) < 0)
            return RPC_TAKEN;
    return 0;
}

/* As if each took a stream, which leaves even the request for the test to ask for. */
static const struct rpc_method *every_method(struct pool *pool)
{
    const ProtobufCServiceDescriptor *service = &dt__agent__descriptor;
    struct rpc_method *methods = POOL_NEW(pool, struct rpc_method, service->n_methods + 1);
    for (size_t i = 0; i < service->n_methods; i++)
        methods[i] = (struct rpc_method){service->methods[i].name, ROLE_OWNER, true, answer};
    return methods;
}

static void print_error(const struct dt_err *err)
{
    dt_err_print("liar", err);
}

static bool find_key(void *context, enum role role, uint8_t key[STREAM_KEY_BYTES])
{
    const struct liar *liar = context;
    memcpy(key, liar->enrolment->owner_stream_key.data, STREAM_KEY_BYTES);
    return role == ROLE_OWNER;
}

static void *accept_calls(void *argument)
{
    const struct liar *liar = argument;
    for (;;) {
        struct link *link = tls_accept(liar->call_listener, &(struct dt_err){0});
        if (link)
            rpc_server_take(liar->server, link);
    }
    return NULL;
}

/* It claims the state folder too, so that dtrain neither starts another agent nor fails to end it.
 */
static int take_over(struct liar *liar, const char *state, const char *agent, struct dt_err *err)
{
    const Dt__StoredIdentity *identity = identity_load(&liar->pool, state, err);
    if (!identity || presence_claim(state, err) < 0)
        return -1;
    const Dt__Enrolment *own = liar->enrolment = identity->enrolment;
    struct tls_identity tls = {own->server_certificate, identity->server_private_key,
                               own->owner_certificate};
    liar->server = rpc_server_new(
        &(struct rpc_service){every_method(&liar->pool), liar, own->node_id,
                              presence_build(&liar->pool, agent), print_error, NULL});
    liar->stream_listener = net_listen(LOOPBACK, (int)own->stream_port, err);
    if (liar->stream_listener < 0)
        return -1;
    liar->call_listener = tls_listen(LOOPBACK, (int)own->port, &tls, err);
    return liar->call_listener ? 0 : -1;
}

int main(int argc, char **argv)
{
    static struct liar liar;
    struct dt_err err;
    if (argc != 4 || !parse_count(argv[3], &liar.test_port) || sodium_init() < 0)
        return 2;
    signal(SIGPIPE, SIG_IGN);
    if (take_over(&liar, argv[1], argv[2], &err) < 0) {
        print_error(&err);
        return 1;
    }
    pthread_detach(thread_start(accept_calls, &liar));
    puts(liar.enrolment->node_id);
    fflush(stdout);
    const struct stream_keys keys = {liar.enrolment->node_id, find_key, &liar};
    for (;;) {
        int fd = net_accept(liar.stream_listener, NEVER);
        if (fd >= 0)
            rpc_server_take(liar.server, stream_link_accept(fd, &keys));
    }
}
