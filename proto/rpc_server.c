#include "proto/rpc_server.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/text.h"
#include "common/thread.h"

#define GREETING_TIMEOUT_MS SECONDS(20)
#define GREETING_FRAME_LIMIT KIB
#define IDLE_TIMEOUT_MS MINUTES(10)
#define PATIENCE_MS SECONDS(60)
#define DRAIN_MS SECONDS(10)

enum {
    USUAL_STRANGERS = 128
};

struct rpc_server {
    struct rpc_service service;
    struct monitor lock;
    /* Links that have proved nothing yet. A new one evicts the oldest, so that a crowd of idle
     * connections costs bounded memory and cannot keep the owner out. */
    struct link **strangers;
    size_t stranger_limit, next_stranger;
};

struct session {
    struct rpc_server *server;
    struct link *link;
    size_t stranger_slot;
    bool greeted;
};

struct rpc_server *rpc_server_new(const struct rpc_service *service)
{
    struct rpc_server *server = xcalloc(1, sizeof *server);
    server->service = *service;
    monitor_init(&server->lock);
    rpc_server_expect(server, 0);
    return server;
}

void rpc_server_expect(struct rpc_server *server, size_t callers)
{
    HOLD(&server->lock);
    size_t limit = MAX(server->stranger_limit, USUAL_STRANGERS + callers);
    server->strangers = xrealloc(server->strangers, limit * sizeof(struct link *));
    while (server->stranger_limit < limit)
        server->strangers[server->stranger_limit++] = NULL;
}

static void leave_strangers(struct session *session)
{
    HOLD(&session->server->lock);
    if (session->server->strangers[session->stranger_slot] == session->link)
        session->server->strangers[session->stranger_slot] = NULL;
}

static int greet(struct session *session, const struct rpc_request *request, struct dt_err *err)
{
    const Dt__Greeting *theirs = rpc_expect(request->call, request->pool, err);
    if (!theirs || rpc_check_greeting(theirs, err) < 0)
        return -1;
    leave_strangers(session);
    session->greeted = true;
    session->link->frame_limit = LINK_FRAME_LIMIT;
    Dt__Greeting own = rpc_own_greeting();
    session->link->both_have_aes = own.has_aes && theirs->has_aes;
    own.node_id = (char *)session->server->service.node_id;
    own.build = (char *)session->server->service.build;
    return rpc_send(request->call, &own, err);
}

static int dispatch(struct session *session, const char *name, struct rpc_request *request,
                    struct dt_err *err)
{
    const ProtobufCMethodDescriptor *described = rpc_find_method(name, err);
    if (!described)
        return -1;
    request->call->incoming_type = described->input;
    if (text_equal(name, "Hello"))
        return greet(session, request, err);
    if (!session->greeted)
        return dt_fail(err, DT_ESTATE, NULL, "the first call must be Hello");

    const struct rpc_method *method = session->server->service.methods;
    while (method->name && !text_equal(method->name, name))
        method++;
    if (!method->name || !(method->roles & session->link->role))
        return dt_fail(err, DT_EDENIED, NULL, "these credentials do not admit %s", name);
    if (!method->takes_stream &&
        !(request->message = rpc_expect(request->call, request->pool, err)))
        return -1;
    void (*on_call)(const struct rpc_request *, int) = session->server->service.on_call;
    if (on_call)
        on_call(request, 1);
    int result = method->handle(request, err);
    if (on_call)
        on_call(request, -1);
    return result;
}

/* Closing with input unread would reset the connection, and could lose the status just sent. */
static void drain(struct rpc_call *call)
{
    struct dt_err ignored;
    int64_t deadline = clock_after(DRAIN_MS);
    while (clock_left(deadline) &&
           call->link->ops->receive(call->link, &call->incoming, deadline, &ignored) == 0) {
    }
}

static void send_status(struct rpc_call *call, const struct dt_err *failure)
{
    Dt__CallEnd end = DT__CALL_END__INIT;
    if (failure) {
        end.code = failure->code;
        end.message = (char *)failure->msg;
        end.hint = (char *)failure->hint;
    }
    struct dt_err ignored;
    call->deadline = clock_after(PATIENCE_MS);
    if (rpc_send_frame(call, FRAME_END, &end, &ignored) == 0 && failure)
        drain(call);
}

static int serve_call(struct session *session, int64_t first_frame_deadline, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(rpc_call_free) struct rpc_call call = {.link = session->link, .patience_ms = PATIENCE_MS};
    if (call.link->ops->receive(call.link, &call.incoming, first_frame_deadline, err) < 0)
        return -1;
    Dt__CallHeader *header = message_unpack(&pool, &dt__call_header__descriptor,
                                            call.incoming.data + 1, call.incoming.len - 1);
    if (call.incoming.data[0] != FRAME_CALL || !header)
        return dt_fail(err, DT_EPROTO, NULL, "received a malformed call");
    bool bounded = header->timeout_ms > 0 && header->timeout_ms <= INT32_MAX;
    call.deadline = bounded ? clock_after(header->timeout_ms) : NEVER;

    struct rpc_request request = {&call, session->server->service.context, &pool, NULL,
                                  header->method};
    int result = dispatch(session, header->method, &request, err);
    if (result == RPC_TAKEN)
        err->code = DT_OK;
    else
        send_status(&call, result < 0 ? err : NULL);
    return result;
}

static void *serve_session(void *argument)
{
    struct session *session = argument;
    struct dt_err err;
    int64_t deadline = clock_after(GREETING_TIMEOUT_MS);
    if (session->link->ops->admit(session->link, deadline, &err) == 0)
        while (serve_call(session, deadline, &err) == 0)
            deadline = clock_after(IDLE_TIMEOUT_MS);
    if ((!session->greeted && err.code != DT_ECANCELLED) || err.code == DT_EDENIED)
        session->server->service.on_refusal(&err);
    leave_strangers(session);
    link_free(&session->link);
    free(session);
    return NULL;
}

void rpc_server_take(struct rpc_server *server, struct link *link)
{
    struct session *session = xcalloc(1, sizeof *session);
    *session = (struct session){.server = server, .link = link};
    link->frame_limit = GREETING_FRAME_LIMIT;

    HOLD(&server->lock);
    size_t slot = server->next_stranger;
    while (server->strangers[slot]) {
        slot = (slot + 1) % server->stranger_limit;
        if (slot == server->next_stranger)
            break;
    }
    if (server->strangers[slot])
        server->strangers[slot]->ops->abort(server->strangers[slot]);
    server->strangers[slot] = link;
    server->next_stranger = (slot + 1) % server->stranger_limit;
    session->stranger_slot = slot;
    if (!thread_try_detached(serve_session, session)) {
        server->strangers[slot] = NULL;
        link_free(&link);
        free(session);
    }
}
