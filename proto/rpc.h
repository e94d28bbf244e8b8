/* Calls to the service in dtrain.proto, over a link of either kind.
 *
 * A link carries one call at a time, so a slow call delays no other: use another link. A call that
 * fails, on either side, is the last on its link. */
#pragma once

#include "proto/link.h"
#include "proto/message.h"

enum {
    RPC_PROTOCOL = 1,
    RPC_OLDEST_PROTOCOL = 1
};

enum frame_kind {
    FRAME_CALL = 1,
    FRAME_MESSAGE = 2,
    FRAME_END = 3,
    FRAME_PART = 4 /* of a message that the next frame goes on with */
};

/* One end of one call. One thread may send while another receives. */
struct rpc_call {
    struct link *link;
    message_type *incoming_type;
    int64_t deadline;    /* for the whole call */
    int64_t patience_ms; /* for each send or receive */
    bool is_caller;
    struct buf incoming, outgoing;
};

/* Starts a call; `request` is NULL for methods that take a stream. End it with rpc_call_free()
 * whether or not this succeeds. */
int rpc_begin(struct rpc_call *call, struct link *link, const char *method, const void *request,
              int64_t deadline, struct dt_err *err);
int rpc_send(struct rpc_call *call, const void *message, struct dt_err *err);
/* Fails rather than wait for a peer that has stopped reading. */
int rpc_send_now(struct rpc_call *call, const void *message, struct dt_err *err);
/* Returns 1 and a message in `pool`, 0 once the call has ended well, or -1. `message` points to
 * a pointer of the method's incoming type. */
int rpc_receive(struct rpc_call *call, struct pool *pool, void *message, struct dt_err *err);
/* For a message that must come, and an end that must come. */
void *rpc_expect(struct rpc_call *call, struct pool *pool, struct dt_err *err);
int rpc_finish(struct rpc_call *call, struct dt_err *err);
/* While only sending on the stream port: fails if the agent has already ended the call. */
int rpc_check(struct rpc_call *call, struct dt_err *err);
void rpc_call_free(struct rpc_call *call);

/* A whole unary call. Returns the reply, in `pool`. */
void *rpc_unary(struct link *link, const char *method, const void *request, struct pool *pool,
                int64_t deadline, struct dt_err *err);
/* A call whose reply is the last frame on the link, as the connection then has another use. */
int rpc_take_over(struct link *link, const char *method, const void *request, int64_t deadline,
                  struct dt_err *err);
int rpc_send_empty(struct rpc_call *call, struct dt_err *err);

/* The version handshake. Returns the agent's greeting, in `pool`. */
Dt__Greeting *rpc_greet(struct link *link, struct pool *pool, int64_t deadline, struct dt_err *err);

/* For rpc_server.c. */
Dt__Greeting rpc_own_greeting(void);
int rpc_check_greeting(const Dt__Greeting *theirs, struct dt_err *err);
int rpc_send_frame(struct rpc_call *call, enum frame_kind kind, const void *message,
                   struct dt_err *err);
const ProtobufCMethodDescriptor *rpc_find_method(const char *name, struct dt_err *err);
