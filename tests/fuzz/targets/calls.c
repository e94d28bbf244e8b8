/* The stream link's handshake and framing, and both ends of a call. */
#include <sodium.h>
#include <sys/socket.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/text.h"
#include "common/thread.h"
#include "proto/enrolment.h"
#include "proto/rpc_server.h"
#include "proto/stream_link.h"
#include "tests/fuzz/scripted_link.h"
#include "tests/fuzz/stand_ins.h"
#include "tests/fuzz/targets.h"

static const uint8_t shared_key[STREAM_KEY_BYTES] = {1};

static bool find_key(void *context, enum role role, uint8_t key[STREAM_KEY_BYTES])
{
    (void)context;
    memcpy(key, shared_key, sizeof shared_key);
    return role != ROLE_CHECKER;
}

static const struct stream_keys keys = {"node", find_key, NULL};

/* What a stranger sends to the stream port. It may get through the handshake, but no further. */
static bool fuzz_stream_caller(struct trial *trial)
{
    AUTO(io_close) int far_end = -1;
    AUTO(buf_free) struct buf frame = {0};
    AUTO(link_free)
    struct link *link = stream_link_accept(socket_holding(next_part(trial), &far_end), &keys);
    link->frame_limit = KIB;
    if (!judged(trial, link->ops->admit(link, NEVER, trial->err) == 0))
        return false;
    REQUIRE(!judged(trial, link->ops->receive(link, &frame, NEVER, trial->err) == 0));
    return true;
}

static bool fuzz_stream_answer(struct trial *trial)
{
    AUTO(io_close) int far_end = -1;
    struct link *link = stream_link_open(socket_holding(next_part(trial), &far_end), ROLE_OWNER,
                                         shared_key, keys.node_id, NEVER, trial->err);
    bool has_checked_proof = trial->err->code == DT_EDENIED;
    REQUIRE(!judged(trial, link));
    return has_checked_proof;
}

static void *admit(void *argument)
{
    struct link *link = argument;
    REQUIRE(link->ops->admit(link, NEVER, &(struct dt_err){0}) == 0);
    return NULL;
}

static void join(struct trial *trial, struct link **sender, struct link **receiver)
{
    int ends[2];
    REQUIRE(io_socket_pair(ends) == 0);
    *receiver = stream_link_accept(ends[0], &keys);
    pthread_t admitting = thread_start(admit, *receiver);
    *sender = stream_link_open(ends[1], ROLE_OWNER, shared_key, keys.node_id, NEVER, trial->err);
    REQUIRE(*sender && pthread_join(admitting, NULL) == 0);
}

/* The first part is XORed onto the wire, and the rest are frames. Just those ahead of the first
 * altered byte must arrive. */
static bool fuzz_stream_frames(struct trial *trial)
{
    AUTO(link_free) struct link *sender = NULL, *receiver = NULL;
    AUTO(buf_free) struct buf wire = {0}, frame = {0};
    struct part damage = next_part(trial), sent[16];
    size_t intact_bytes = 0, intact_frames = 0;
    while (intact_bytes < damage.size && !damage.data[intact_bytes])
        intact_bytes++;
    join(trial, &sender, &receiver);
    for (size_t i = 0; i < COUNT_OF(sent) && (sent[i] = next_part(trial)).size; i++) {
        sender->both_have_aes |= *sent[i].data == 'A' && crypto_aead_aes256gcm_is_available();
        REQUIRE(sender->ops->send(sender, sent[i].data, sent[i].size, NEVER, trial->err) == 0);
        socket_drain(receiver->fd, &wire);
        intact_frames += intact_bytes == damage.size || wire.len <= intact_bytes;
    }
    for (size_t i = 0; i < MIN(damage.size, wire.len); i++)
        wire.data[i] = (char)(wire.data[i] ^ damage.data[i]);
    REQUIRE(io_write_all(sender->fd, wire.data, wire.len, NEVER) == 0);
    shutdown(sender->fd, SHUT_WR);

    size_t arrived = 0;
    for (; judged(trial, receiver->ops->receive(receiver, &frame, NEVER, trial->err) == 0);
         arrived++)
        REQUIRE(arrived < intact_frames &&
                same_bytes(frame.data, frame.len, sent[arrived].data, sent[arrived].size));
    REQUIRE(arrived == intact_frames);
    return arrived;
}

static size_t calls_served;

static int answer_empty(const struct rpc_request *request, struct dt_err *err)
{
    REQUIRE(request->message && request->call->link->frame_limit == LINK_FRAME_LIMIT);
    calls_served++;
    return rpc_send_empty(request->call, err);
}

static int read_stream(const struct rpc_request *request, struct dt_err *err)
{
    while (rpc_expect(request->call, request->pool, err))
        calls_served++;
    return -1;
}

static int answer_owner(const struct rpc_request *request, struct dt_err *err)
{
    REQUIRE(request->call->link->role == ROLE_OWNER);
    return rpc_send_empty(request->call, err);
}

static void check_refusal(const struct dt_err *why)
{
    REQUIRE(why->code != DT_OK && *why->msg);
}

/* A member's frames, from Hello on. */
static bool fuzz_rpc_server(struct trial *trial)
{
    static const struct rpc_method methods[] = {
        {"Enlist", ROLE_MEMBER, false, answer_empty},
        {"Attend", ROLE_MEMBER, true, read_stream},
        {"Status", ROLE_OWNER, false, answer_owner},
        {0},
    };
    static const struct rpc_service service = {methods, NULL, "node", "", check_refusal, NULL};
    static struct rpc_server *server;
    server = server ? server : rpc_server_new(&service);
    calls_served = 0;
    rpc_server_take(server, scripted_link_new(trial));
    stand_ins_run_detached();
    return calls_served;
}

/* An agent's own words may be none, so only the code of a refusal is required. */
static bool fuzz_rpc_client(struct trial *trial)
{
    struct link *link = scripted_link_new(trial);
    Dt__StatusRequest request = DT__STATUS_REQUEST__INIT;
    const Dt__Greeting *greeting = rpc_greet(link, trial->pool, NEVER, trial->err);
    REQUIRE(!greeting || greeting->protocol >= RPC_OLDEST_PROTOCOL);
    if (greeting && rpc_unary(link, "Status", &request, trial->pool, NEVER, trial->err))
        return true;
    REQUIRE(trial->err->code > DT_OK && trial->err->code <= DT_EUNAVAILABLE);
    return false;
}

/* The first byte chooses a call's request or reply. What is accepted must survive being copied. */
static bool fuzz_messages(struct trial *trial)
{
    AUTO(buf_free) struct buf packed = {0}, again = {0};
    struct part bytes = next_part(trial);
    if (!bytes.size)
        return false;
    size_t choice = (uint8_t)*bytes.data;
    const ProtobufCMethodDescriptor *method =
        &dt__agent__descriptor.methods[choice / 2 % dt__agent__descriptor.n_methods];
    const void *message = message_unpack(trial->pool, choice % 2 ? method->output : method->input,
                                         bytes.data + 1, bytes.size - 1);
    if (!message)
        return false;
    message_pack(message, &packed);
    message_pack(message_copy(trial->pool, message), &again);
    REQUIRE(same_bytes(again.data, again.len, packed.data, packed.len));
    return true;
}

static bool fuzz_ssh_reply(struct trial *trial)
{
    struct buf output = next_buf(trial);
    const char *reply = reply_find(trial->pool, &output);
    if (!reply)
        return false;
    REQUIRE(!strchr(reply, '\n'));
    const Dt__Enrolment *enrolment = enrolment_parse(trial->pool, reply, trial->err);
    REQUIRE(!enrolment || (enrolment->owner_stream_key.len == STREAM_KEY_BYTES &&
                           path_stays_inside(enrolment->node_id)));
    return judged(trial, enrolment);
}

const struct target call_targets[] = {
    TARGET(stream_caller), TARGET(stream_answer), TARGET(stream_frames), TARGET(rpc_server),
    TARGET(rpc_client),    TARGET(messages),      TARGET(ssh_reply),     {0},
};
