#include "proto/rpc.h"

#include <poll.h>
#include <sodium.h>

#include "common/clock.h"
#include "common/io.h"

#define DEFAULT_PATIENCE_MS SECONDS(60)
#define PART_BYTES (512 * KIB)
#define PARTED_MESSAGE_LIMIT (256 * MIB)

/* These list all of a job's files. */
static bool may_come_in_parts(message_type *type)
{
    return type == &dt__version_step__descriptor || type == &dt__checkpoint_report__descriptor ||
           type == &dt__checkpoint_order__descriptor;
}

static int64_t step_deadline(const struct rpc_call *call)
{
    int64_t impatient = clock_after(call->patience_ms);
    return MIN(call->deadline, impatient);
}

static int send_by(struct rpc_call *call, enum frame_kind kind, const void *message,
                   int64_t deadline, struct dt_err *err)
{
    call->outgoing.len = 0;
    buf_add(&call->outgoing, &(uint8_t){kind}, 1);
    message_pack(message, &call->outgoing);
    bool is_parted = may_come_in_parts(((const ProtobufCMessage *)message)->descriptor);
    size_t left = call->outgoing.len, limit = is_parted ? PARTED_MESSAGE_LIMIT : LINK_FRAME_LIMIT;
    if (left > limit)
        return dt_fail(err, DT_ELIMIT, NULL, "a message of %zu bytes is over the limit of %zu",
                       left, limit);
    /* Each frame's kind takes the place of the last byte that has been sent. */
    char *frame = call->outgoing.data;
    for (; is_parted && left > PART_BYTES; frame += PART_BYTES - 1, left -= PART_BYTES - 1) {
        *frame = FRAME_PART;
        if (call->link->ops->send(call->link, frame, PART_BYTES, deadline, err) < 0)
            return -1;
        deadline = step_deadline(call);
    }
    *frame = (char)kind;
    return call->link->ops->send(call->link, frame, left, deadline, err);
}

int rpc_send_frame(struct rpc_call *call, enum frame_kind kind, const void *message,
                   struct dt_err *err)
{
    return send_by(call, kind, message, step_deadline(call), err);
}

int rpc_send(struct rpc_call *call, const void *message, struct dt_err *err)
{
    return rpc_send_frame(call, FRAME_MESSAGE, message, err);
}

int rpc_send_now(struct rpc_call *call, const void *message, struct dt_err *err)
{
    return send_by(call, FRAME_MESSAGE, message, clock_ms(), err);
}

const ProtobufCMethodDescriptor *rpc_find_method(const char *name, struct dt_err *err)
{
    const ProtobufCMethodDescriptor *method =
        protobuf_c_service_descriptor_get_method_by_name(&dt__agent__descriptor, name);
    if (!method)
        dt_err_set(err, DT_EUNSUPPORTED, "`dtrain deploy` upgrades an agent that has no job",
                   "agent " DTRAIN_VERSION " has no call named %.64s", name);
    return method;
}

int rpc_begin(struct rpc_call *call, struct link *link, const char *method, const void *request,
              int64_t deadline, struct dt_err *err)
{
    *call = (struct rpc_call){.link = link, .deadline = deadline, .is_caller = true};
    call->patience_ms = deadline == NEVER ? DEFAULT_PATIENCE_MS : NEVER;
    const ProtobufCMethodDescriptor *described = rpc_find_method(method, err);
    if (!described)
        return -1;
    call->incoming_type = described->output;
    Dt__CallHeader header = DT__CALL_HEADER__INIT;
    header.method = (char *)method;
    int left = clock_left(deadline);
    header.timeout_ms = deadline == NEVER ? 0 : MAX(left, 1);
    if (rpc_send_frame(call, FRAME_CALL, &header, err) < 0)
        return -1;
    return request ? rpc_send(call, request, err) : 0;
}

static int take_end(struct pool *pool, const char *body, size_t size, struct dt_err *err)
{
    Dt__CallEnd *end = message_unpack(pool, &dt__call_end__descriptor, body, size);
    if (!end)
        return dt_fail(err, DT_EPROTO, NULL, "a call ended with a malformed status");
    enum dt_code code = end->code <= DT_EUNAVAILABLE ? end->code : DT_EFAILED;
    return code == DT_OK ? 0 : dt_fail(err, code, end->hint, "%s", end->message);
}

/* Leaves `incoming` as if the whole message had come in one frame. */
static int receive_parts(struct rpc_call *call, struct dt_err *err)
{
    AUTO(buf_free) struct buf frame = {0};
    struct buf *whole = &call->incoming;
    while (whole->data[0] == FRAME_PART && may_come_in_parts(call->incoming_type)) {
        if (call->link->ops->receive(call->link, &frame, step_deadline(call), err) < 0)
            return -1;
        bool is_short_part = frame.data[0] == FRAME_PART && frame.len < PART_BYTES;
        if (is_short_part || frame.data[0] == FRAME_END ||
            whole->len + frame.len > PARTED_MESSAGE_LIMIT)
            return dt_fail(err, DT_EPROTO, NULL, "received a malformed %s",
                           call->incoming_type->short_name);
        buf_add(whole, frame.data + 1, frame.len - 1);
        whole->data[0] = frame.data[0];
    }
    return 0;
}

int rpc_receive(struct rpc_call *call, struct pool *pool, void *message, struct dt_err *err)
{
    if (call->link->ops->receive(call->link, &call->incoming, step_deadline(call), err) < 0 ||
        receive_parts(call, err) < 0)
        return -1;
    char kind = call->incoming.data[0];
    const char *body = call->incoming.data + 1;
    size_t size = call->incoming.len - 1;
    if (kind == FRAME_END && call->is_caller)
        return take_end(pool, body, size, err);
    void *unpacked =
        kind == FRAME_MESSAGE ? message_unpack(pool, call->incoming_type, body, size) : NULL;
    if (!unpacked)
        return dt_fail(err, DT_EPROTO, NULL, "received a malformed %s",
                       call->incoming_type->short_name);
    *(void **)message = unpacked;
    return 1;
}

void *rpc_expect(struct rpc_call *call, struct pool *pool, struct dt_err *err)
{
    void *message = NULL;
    if (rpc_receive(call, pool, &message, err) == 0)
        dt_err_set(err, DT_EPROTO, NULL, "the call ended without its %s",
                   call->incoming_type->short_name);
    return message;
}

int rpc_finish(struct rpc_call *call, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    void *extra;
    int got = rpc_receive(call, &pool, &extra, err);
    return got > 0 ? dt_fail(err, DT_EPROTO, NULL, "the call had a reply too many") : got;
}

int rpc_check(struct rpc_call *call, struct dt_err *err)
{
    if (!call->is_caller || call->link->fd < 0 || io_wait(call->link->fd, POLLIN, 0) < 0)
        return 0;
    return rpc_finish(call, err) < 0 ? -1 : dt_fail(err, DT_EPROTO, NULL, "the call ended early");
}

void rpc_call_free(struct rpc_call *call)
{
    buf_free(&call->incoming);
    buf_free(&call->outgoing);
}

void *rpc_unary(struct link *link, const char *method, const void *request, struct pool *pool,
                int64_t deadline, struct dt_err *err)
{
    AUTO(rpc_call_free) struct rpc_call call = {0};
    if (rpc_begin(&call, link, method, request, deadline, err) < 0)
        return NULL;
    void *reply = rpc_expect(&call, pool, err);
    return reply && rpc_finish(&call, err) == 0 ? reply : NULL;
}

int rpc_take_over(struct link *link, const char *method, const void *request, int64_t deadline,
                  struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(rpc_call_free) struct rpc_call call = {0};
    if (rpc_begin(&call, link, method, request, deadline, err) < 0)
        return -1;
    return rpc_expect(&call, &pool, err) ? 0 : -1;
}

int rpc_send_empty(struct rpc_call *call, struct dt_err *err)
{
    return rpc_send(call, &(Dt__Empty)DT__EMPTY__INIT, err);
}

Dt__Greeting rpc_own_greeting(void)
{
    Dt__Greeting greeting = DT__GREETING__INIT;
    greeting.protocol = RPC_PROTOCOL;
    greeting.oldest_protocol = RPC_OLDEST_PROTOCOL;
    greeting.version = DTRAIN_VERSION;
    greeting.has_aes = crypto_aead_aes256gcm_is_available();
    return greeting;
}

int rpc_check_greeting(const Dt__Greeting *theirs, struct dt_err *err)
{
    if (theirs->protocol >= RPC_OLDEST_PROTOCOL && theirs->oldest_protocol <= RPC_PROTOCOL)
        return 0;
    return dt_fail(err, DT_EUNSUPPORTED, "upgrade the older of the two",
                   "dtrain %.32s speaks protocols %u to %u, and dtrain %s speaks %d to %d",
                   theirs->version, theirs->oldest_protocol, theirs->protocol, DTRAIN_VERSION,
                   RPC_OLDEST_PROTOCOL, RPC_PROTOCOL);
}

Dt__Greeting *rpc_greet(struct link *link, struct pool *pool, int64_t deadline, struct dt_err *err)
{
    Dt__Greeting own = rpc_own_greeting();
    Dt__Greeting *theirs = rpc_unary(link, "Hello", &own, pool, deadline, err);
    link->both_have_aes = theirs && theirs->has_aes && own.has_aes;
    return theirs && rpc_check_greeting(theirs, err) == 0 ? theirs : NULL;
}
