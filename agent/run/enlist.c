/* The c10d rendezvous: every node has the same command line, and the endpoint's host gives out the
 * ranks. */
#include "agent/run/internal.h"

#include <unistd.h>

#include "agent/group/command_print.h"
#include "common/clock.h"
#include "common/io.h"
#include "common/net.h"
#include "common/text.h"
#include "common/units.h"
#include "proto/rpc.h"
#include "proto/stream_link.h"

#define CALL_MS SECONDS(3)
#define COMPLAIN_AFTER_MS SECONDS(10)
#define FULL_JOB_PAUSE_MS SECONDS(1)

/* Only an address of this machine's own can be bound. */
static bool is_this_machine(const char *host)
{
    char own_name[256] = "";
    AUTO(io_close) int bound = net_listen(host, 0, &(struct dt_err){0});
    return bound >= 0 ||
           (gethostname(own_name, sizeof own_name - 1) == 0 && text_equal(own_name, host));
}

static bool may_lead(const struct run_flags *flags, const struct place *place)
{
    if (flags->is_host != UNSET)
        return flags->is_host;
    /* Behind NAT the endpoint is no address of its own. */
    return (flags->port && flags->node_rank == 0) || is_this_machine(place->lead_host);
}

static int ask_for_rank(const struct run_flags *flags, Dt__JobSpec *spec, struct place *place,
                        struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    int64_t deadline = clock_after(CALL_MS);
    int fd = net_dial(place->lead_host, (int)place->lead_port, deadline, err);
    AUTO(link_free)
    struct link *link = fd < 0 ? NULL
                               : stream_link_open(fd, ROLE_MEMBER, spec->key.data,
                                                  spec->members[0]->node_id, deadline, err);
    Dt__RankClaim wish = DT__RANK_CLAIM__INIT;
    wish.position = (uint32_t)MIN(MAX(flags->node_rank, 0), place->nodes);
    wish.command = spec->launcher->command;
    const Dt__RankClaim *member = link && rpc_greet(link, &pool, deadline, err)
                                      ? rpc_unary(link, "Enlist", &wish, &pool, deadline, err)
                                      : NULL;
    if (!member)
        return -1;
    if (member->position == 0 || member->position >= place->nodes)
        return dt_fail(err, DT_EPROTO, NULL, "it gave a rank that the job does not have");
    place->rank = member->position;
    return 0;
}

int run_enlist(const struct run_flags *flags, Dt__JobSpec *spec, struct place *place, int *listener,
               struct dt_err *err)
{
    bool has_complained = false;
    bool is_elastic = spec->launcher->is_elastic;
    for (int64_t began_at = clock_ms();;) {
        /* Of several on one machine, the one that gets the port leads. */
        if (may_lead(flags, place) &&
            (*listener = net_listen(
                 flags->listen, (int)(flags->port ? flags->port : place->lead_port), err)) >= 0) {
            place->rank = 0;
            return is_elastic ? elastic_gather(flags, spec, place, *listener, err) : 0;
        }
        if ((is_elastic ? elastic_ask_to_join(flags, spec, place, err)
                        : ask_for_rank(flags, spec, place, err)) == 0)
            return 0;
        if (err->code == DT_ELIMIT && is_elastic) /* it waits beside a job that is full */
            began_at = MAX(began_at, clock_ms() - FULL_JOB_PAUSE_MS);
        if (place->job_is_over)
            return -1;
        int64_t waited_ms = clock_ms() - began_at;
        if (waited_ms >= flags->settings.barrier_timeout_ms)
            return dt_wrap(err, "no rank from %s after %s", place->lead_host,
                           format_duration(waited_ms).text);
        if (!has_complained && err->code == DT_EEXISTS)
            agent_say("turned away, and will keep trying: %s; " OTHER_COMMAND_ADVICE, err->msg);
        has_complained |= err->code == DT_EEXISTS;
        if (!has_complained && (err->code == DT_EDENIED || waited_ms >= COMPLAIN_AFTER_MS)) {
            agent_say("no rank from %s yet, and will keep trying: %s%s", place->lead_host, err->msg,
                      err->code == DT_EDENIED ? "; " TOKEN_VARIABLE
                                                ", --rdzv-id and --nnodes must be the same"
                                              : "");
            has_complained = true;
        }
        if (signals_back_off(began_at, err) < 0)
            return -1;
    }
}
