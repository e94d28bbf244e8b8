/* Calls an agent on loopback with credentials of the test's choosing, and prints the outcome.
 *
 * usage: caller TARGET_STATE CREDENTIALS_STATE tls|stream|job Status|Run|StartJob
 *
 * It always knows who the target is, so any refusal is the agent's own. */
#include <sodium.h>
#include <stdio.h>

#include "agent/service/identity.h"
#include "common/clock.h"
#include "common/net.h"
#include "common/text.h"
#include "proto/rpc.h"
#include "proto/stream_link.h"
#include "proto/tls_link.h"

static struct link *dial(const Dt__Enrolment *target, const Dt__Enrolment *own,
                         const Dt__JobSpec *job, const char *way, struct dt_err *err)
{
    int64_t deadline = clock_after(SECONDS(30));
    if (text_equal(way, "tls")) {
        struct tls_identity identity = {own->owner_certificate, own->owner_private_key,
                                        target->server_certificate};
        return tls_link_dial("127.0.0.1", (int)target->port, &identity, deadline, err);
    }
    bool as_member = job && text_equal(way, "job");
    int fd = net_dial("127.0.0.1", (int)target->stream_port, deadline, err);
    return fd < 0 ? NULL
                  : stream_link_open(fd, as_member ? ROLE_MEMBER : ROLE_OWNER,
                                     as_member ? job->key.data : own->owner_stream_key.data,
                                     target->node_id, deadline, err);
}

static int call(struct pool *pool, char **argv, struct dt_err *err)
{
    const Dt__StoredIdentity *target = identity_load(pool, argv[1], err);
    const Dt__StoredIdentity *own = identity_load(pool, argv[2], err);
    const Dt__StoredJob *stored =
        message_load(pool, &dt__stored_job__descriptor, path_join(pool, argv[2], "job"), err);
    if (!target || !own)
        return -1;
    Dt__JobSpec *job = stored ? stored->spec : NULL;
    AUTO(link_free) struct link *link = dial(target->enrolment, own->enrolment, job, argv[3], err);
    if (!link || !rpc_greet(link, pool, NEVER, err))
        return -1;

    Dt__RunRequest run = DT__RUN_REQUEST__INIT;
    run.id = "always-the-same";
    run.command = "echo ran >> ran.txt";
    const void *request = text_equal(argv[4], "Run")        ? (void *)&run
                          : text_equal(argv[4], "StartJob") ? (void *)job
                                                            : NEW_MESSAGE(pool, empty);
    AUTO(rpc_call_free) struct rpc_call ongoing = {0};
    int result = rpc_begin(&ongoing, link, argv[4], request, NEVER, err) < 0 ? -1 : 1;
    for (void *reply; result > 0;)
        result = rpc_receive(&ongoing, pool, &reply, err);
    return result;
}

int main(int argc, char **argv)
{
    AUTO(pool_free) struct pool pool = {0};
    struct dt_err err;
    if (argc != 5 || sodium_init() < 0)
        return 2;
    return puts(call(&pool, argv, &err) == 0 ? "served" : err.msg) < 0;
}
