/* Calls and file transfers over a real stream link, against a server that can misbehave. */
#include <fcntl.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/thread.h"
#include "lib/files/file_receive.h"
#include "proto/rpc_server.h"
#include "proto/stream_link.h"
#include "tests/unit/unit.h"

static const uint8_t right_key[STREAM_KEY_BYTES] = {1}, wrong_key[STREAM_KEY_BYTES] = {2};
static struct wakeup released;
static Dt__Transfer scripted_reply;
static bool repeat_for_ever;

static int answer_empty(const struct rpc_request *request, struct dt_err *failure)
{
    return rpc_send(request->call, &(Dt__Empty)DT__EMPTY__INIT, failure);
}

static int answer_when_released(const struct rpc_request *request, struct dt_err *failure)
{
    wakeup_wait(&released, NEVER);
    return answer_empty(request, failure);
}

static int refuse(const struct rpc_request *request, struct dt_err *failure)
{
    bool knows_deadline = clock_left(request->call->deadline) <= SECONDS(5);
    return dt_fail(failure, DT_ESTATE, "a hint", "deadline %s", knows_deadline ? "known" : "lost");
}

static int send_scripted(const struct rpc_request *request, struct dt_err *failure)
{
    const Dt__Transfer *reply = message_copy(request->pool, &scripted_reply);
    for (bool again = repeat_for_ever; rpc_send(request->call, reply, failure) == 0;)
        if (!again)
            return 0;
    return -1;
}

static bool find_key(void *context, enum role role, uint8_t key[STREAM_KEY_BYTES])
{
    (void)context;
    (void)role;
    return memcpy(key, right_key, STREAM_KEY_BYTES);
}

static void ignore_refusal(const struct dt_err *why)
{
    (void)why;
}

static struct link *dial(enum role role, const uint8_t *key, const char *node_id)
{
    static const struct rpc_method methods[] = {
        {"ConfirmResults", ROLE_OWNER, false, answer_empty},
        {"StopJob", ROLE_OWNER, false, answer_when_released},
        {"Status", ROLE_OWNER, false, refuse},
        {"ReadFiles", ROLE_OWNER, true, send_scripted},
        {0},
    };
    static const struct stream_keys keys = {"node", find_key, NULL};
    static struct rpc_server *server;
    if (!server) {
        server =
            rpc_server_new(&(struct rpc_service){methods, NULL, "node", "", ignore_refusal, NULL});
        wakeup_init(&released);
    }
    int ends[2];
    assert_int_equal(io_socket_pair(ends), 0);
    rpc_server_take(server, stream_link_accept(ends[0], &keys));
    return stream_link_open(ends[1], role, key, node_id, NEVER, &err);
}

static struct link *greeted(enum role role)
{
    struct link *link = dial(role, right_key, "node");
    assert_non_null(rpc_greet(link, &pool, NEVER, &err));
    return link;
}

/* An empty message is a valid request of any type. */
static enum dt_code call(struct link *link, const char *method, int64_t timeout_ms)
{
    Dt__Empty request = DT__EMPTY__INIT;
    return rpc_unary(link, method, &request, &pool, clock_after(timeout_ms), &err) ? DT_OK
                                                                                   : err.code;
}

TEST(a_wrong_key_or_node_is_refused)
{
    assert_null(dial(ROLE_OWNER, wrong_key, "node"));
    assert_int_equal(err.code, DT_EDENIED);
    assert_null(dial(ROLE_OWNER, right_key, "another"));
    assert_int_equal(err.code, DT_EDENIED);
}

TEST(a_member_cannot_make_the_owners_calls)
{
    AUTO(link_free) struct link *link = greeted(ROLE_MEMBER);
    assert_int_equal(call(link, "ConfirmResults", NEVER), DT_EDENIED);
}

TEST(nothing_is_served_before_a_compatible_hello)
{
    AUTO(link_free) struct link *rude = dial(ROLE_OWNER, right_key, "node");
    assert_int_equal(call(rude, "ConfirmResults", NEVER), DT_ESTATE);

    AUTO(link_free) struct link *future = dial(ROLE_OWNER, right_key, "node");
    Dt__Greeting greeting = rpc_own_greeting();
    greeting.protocol = RPC_PROTOCOL + 5;
    assert_non_null(rpc_unary(future, "Hello", &greeting, &pool, NEVER, &err));
    greeting.oldest_protocol = RPC_PROTOCOL + 1;
    assert_null(rpc_unary(future, "Hello", &greeting, &pool, NEVER, &err));
    assert_int_equal(err.code, DT_EUNSUPPORTED);
}

TEST(status_and_deadline_travel_with_a_call)
{
    AUTO(link_free) struct link *link = greeted(ROLE_OWNER);
    assert_int_equal(call(link, "Status", SECONDS(5)), DT_ESTATE);
    assert_string_equal(err.msg, "deadline known");
    assert_string_equal(err.hint, "a hint");
}

TEST(a_stuck_call_times_out_and_holds_up_no_other)
{
    AUTO(link_free) struct link *stuck = greeted(ROLE_OWNER);
    AUTO(link_free) struct link *other = greeted(ROLE_OWNER);
    assert_int_equal(call(stuck, "StopJob", 20), DT_ETIMEOUT);
    assert_int_equal(call(other, "ConfirmResults", NEVER), DT_OK);
    wakeup_raise(&released);
}

TEST(an_altered_frame_ends_the_connection)
{
    AUTO(link_free) struct link *link = greeted(ROLE_OWNER);
    uint8_t forged[4 + 1 + crypto_secretstream_xchacha20poly1305_ABYTES] = {1};
    assert_int_equal(io_write_all(link->fd, forged, sizeof forged, NEVER), 0);
    assert_int_equal(call(link, "ConfirmResults", NEVER), DT_EUNAVAILABLE);
}

static Dt__File *file_at(const char *path, Dt__FileKind kind, const char *target)
{
    Dt__File *file = NEW_MESSAGE(&pool, file);
    file->path = (char *)path;
    file->kind = kind;
    file->target = (char *)target;
    return file;
}

TEST(a_listing_with_an_unsafe_name_is_refused)
{
    const char *names[] = {"../up", "/etc/passwd", "a/../../b", "a//b", "", "a/", "."};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        Dt__File *file = file_at(names[i], DT__FILE_KIND__FILE_REGULAR, "");
        scripted_reply = (Dt__Transfer)DT__TRANSFER__INIT;
        scripted_reply.files = &file;
        scripted_reply.n_files = scripted_reply.last = 1;
        AUTO(link_free) struct link *link = greeted(ROLE_OWNER);
        AUTO(rpc_call_free) struct rpc_call reading = {0};
        assert_int_equal(rpc_begin(&reading, link, "ReadFiles", NULL, NEVER, &err), 0);
        assert_int_equal(file_list_receive(&reading, &pool, &(struct file_list){0}, NULL, &err),
                         -1);
        assert_contains(err.msg, "unsafe file name");
    }
}

static struct file_sink untrusting_sink(int root_fd)
{
    return (struct file_sink){.root_fd = root_fd, .prefix = "", .untrusted = true, .pool = &pool};
}

TEST(links_from_a_node_stay_inside_the_folder)
{
    AUTO(io_close) int root_fd = open(scratch, O_RDONLY);
    struct file_sink sink = untrusting_sink(root_fd);
    const char *escapes[] = {"/etc", "../../x", "here/../../..", "./../../x"};
    for (size_t i = 0; i < COUNT_OF(escapes); i++)
        assert_int_equal(
            file_sink_make(&sink, file_at("a/b", DT__FILE_KIND__FILE_LINK, escapes[i]), &err), 0);
    assert_int_equal(sink.notes.count, COUNT_OF(escapes));
    assert_false(file_exists(path_join(&pool, scratch, "a/b")));

    assert_int_equal(file_sink_make(&sink, file_at("a/b", DT__FILE_KIND__FILE_LINK, "../a"), &err),
                     0);
    assert_true(file_exists(path_join(&pool, scratch, "a/b")));
    assert_int_equal(file_sink_make(&sink, file_at("a/b/c", DT__FILE_KIND__FILE_FOLDER, ""), &err),
                     -1);
}

TEST(an_endless_file_is_cut_off_and_leaves_nothing)
{
    Dt__File *file = file_at("small", DT__FILE_KIND__FILE_REGULAR, "");
    Dt__Piece *piece = NEW_MESSAGE(&pool, piece);
    piece->file = file;
    piece->length = MIB;
    scripted_reply = (Dt__Transfer)DT__TRANSFER__INIT;
    scripted_reply.pieces = &piece;
    scripted_reply.n_pieces = 1;
    scripted_reply.data = (ProtobufCBinaryData){MIB, pool_alloc(&pool, MIB)};
    repeat_for_ever = true;

    AUTO(io_close) int root_fd = open(scratch, O_RDONLY);
    struct file_sink sink = untrusting_sink(root_fd);
    AUTO(link_free) struct link *link = greeted(ROLE_OWNER);
    AUTO(rpc_call_free) struct rpc_call reading = {0};
    assert_int_equal(rpc_begin(&reading, link, "ReadFiles", NULL, NEVER, &err), 0);
    assert_int_equal(file_receive_all(&reading, &sink, &(struct file_list){&file, 1}, &err), -1);
    assert_int_equal(err.code, DT_ELIMIT);
    struct strings left;
    assert_int_equal(folder_list(&pool, root_fd, ".", &left, &err), 0);
    assert_int_equal(left.count, 0);
}

TEST(a_stored_message_from_the_future_is_refused)
{
    const char *path = path_join(&pool, scratch, "job");
    assert_int_equal(file_replace(path, "\x08\x02", 2, 0600, SURVIVES_CRASH, &err), 0);
    assert_null(message_load(&pool, &dt__stored_job__descriptor, path, &err));
    assert_contains(err.msg, "has format 2");
}

RUN_TESTS(CASE(a_wrong_key_or_node_is_refused), CASE(a_member_cannot_make_the_owners_calls),
          CASE(nothing_is_served_before_a_compatible_hello),
          CASE(status_and_deadline_travel_with_a_call),
          CASE(a_stuck_call_times_out_and_holds_up_no_other),
          CASE(an_altered_frame_ends_the_connection),
          CASE(a_listing_with_an_unsafe_name_is_refused),
          CASE(links_from_a_node_stay_inside_the_folder),
          CASE(an_endless_file_is_cut_off_and_leaves_nothing),
          CASE(a_stored_message_from_the_future_is_refused))
