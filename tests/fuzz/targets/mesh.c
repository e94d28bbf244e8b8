/* What workers and other members send to an agent, beside calls. */
#include "agent/frameworks/horovod_store.h"
#include "agent/mesh/internal.h"
#include "common/clock.h"
#include "common/io.h"
#include "common/text.h"
#include "proto/forwarding.h"
#include "tests/fuzz/scripted_link.h"
#include "tests/fuzz/stand_ins.h"
#include "tests/fuzz/targets.h"

enum {
    MOST_WRITES = 64 /* a socket that nobody reads holds only so many, however small */
};

static void expect_nobody(void *context, size_t callers)
{
    (void)context;
    (void)callers;
}

/* As the second of three members. */
static struct mesh *make_mesh(struct pool *pool)
{
    Dt__JobSpec *spec = NEW_MESSAGE(pool, job_spec);
    while (spec->n_members < 3)
        POOL_APPEND(pool, spec->members, spec->n_members, NEW_MESSAGE(pool, member));
    spec->mesh_in_clear = true;
    static struct local_node node = {.listener.expect = expect_nobody};
    return mesh_new(&node, spec, 1, ROLE_MEMBER, NULL);
}

/* The worker must get the bytes of the data frames, up to the first frame of another kind or
 * out of its turn. */
static bool fuzz_mesh_tunnel(struct trial *trial)
{
    AUTO(mesh_release) struct mesh *mesh = make_mesh(trial->pool);
    AUTO(buf_free) struct buf expected = {0}, delivered = {0};
    AUTO(io_close) int worker = -1, peer = -1;
    AUTO(io_close) int near = socket_holding((struct part){"out", 3}, &worker);
    AUTO(io_close) int far = socket_holding((struct part){"", 0}, &peer);
    struct trial ahead = *trial;
    size_t frames = 0;
    for (struct part frame; (frame = next_part(&ahead)).size; frames++) {
        bool is_numbered_in_turn =
            *frame.data == 5 && frame.size > 4 && le_get(frame.data + frame.size - 4, 4) == frames;
        if (*frame.data != 1 && !is_numbered_in_turn)
            break;
        buf_add(&expected, frame.data + 1, frame.size - (is_numbered_in_turn ? 5 : 1));
    }
    if (frames > MOST_WRITES)
        return false;

    struct link *link = scripted_link_new(trial);
    link->fd = far;
    tunnel_run(mesh, 0, 1, near, link);
    socket_drain(worker, &delivered);
    REQUIRE(same_bytes(delivered.data, delivered.len, expected.data, expected.len));
    return delivered.len;
}

static bool fuzz_forwarding(struct trial *trial)
{
    AUTO(buf_free) struct buf delivered = {0};
    AUTO(io_close) int program = -1;
    AUTO(io_close) int fd = socket_holding((struct part){"out", 3}, &program);
    AUTO(rpc_call_free) struct rpc_call call = {0};
    size_t frames = 0, bytes = 0;
    for (struct trial ahead = *trial; has_part(&ahead); frames++)
        bytes += next_part(&ahead).size;
    if (frames > MOST_WRITES)
        return false;
    REQUIRE(rpc_begin(&call, scripted_link_new(trial), "Forward", NULL, NEVER, trial->err) == 0);
    forwarding_run(&call, fd);
    socket_drain(program, &delivered);
    REQUIRE(delivered.len <= bytes);
    return delivered.len;
}

/* A worker's request, then the frames of any member that the agent turns to. */
static bool fuzz_mesh_worker_socket(struct trial *trial)
{
    AUTO(mesh_release) struct mesh *mesh = make_mesh(trial->pool);
    AUTO(buf_free) struct buf answer = {0};
    AUTO(io_close) int worker = -1;
    worker_socket_serve_worker(mesh, (size_t)socket_holding(next_part(trial), &worker));
    socket_drain(worker, &answer);
    bool is_granted = text_after(buf_text(&answer), "ok");
    REQUIRE((is_granted || text_after(answer.data, "error ")) && strchr(answer.data, '\n'));
    return is_granted;
}

/* A request a part. */
static bool fuzz_horovod_store(struct trial *trial)
{
    Dt__JobSpec job = DT__JOB_SPEC__INIT;
    Dt__Colleague colleague = DT__COLLEAGUE__INIT;
    job.n_members = 2;
    colleague.workers = 1;
    struct placement place = {.colleagues = (Dt__Colleague *[]){&colleague, &colleague}};
    AUTO(horovod_store_close)
    struct horovod_store *store = horovod_store_open(&job, &place, trial->err);
    bool has_given_value = false;
    while (has_part(trial)) {
        AUTO(buf_free) struct buf reply = {0};
        AUTO(io_close) int worker = -1;
        stand_ins_connect(socket_holding(next_part(trial), &worker));
        io_wait(worker, 0, NEVER); /* until it hangs up */
        socket_drain(worker, &reply);
        REQUIRE(text_after(buf_text(&reply), "HTTP/1.1 ") && strstr(reply.data, "\r\n\r\n"));
        has_given_value |= !strstr(reply.data, "Content-Length: 0\r\n");
    }
    return has_given_value;
}

const struct target mesh_targets[] = {
    TARGET(mesh_tunnel), TARGET(forwarding), TARGET(mesh_worker_socket), TARGET(horovod_store), {0},
};
