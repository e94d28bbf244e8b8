/* Saying what will run, without its secrets. */
#include "agent/run/internal.h"

#include "agent/worker/contract.h"
#include "common/env.h"
#include "common/text.h"
#include "lib/job/redact.h"

void run_announce(const struct run_flags *flags, const struct place *place, const Dt__JobSpec *spec)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *workers =
        spec->workers ? pool_printf(&pool, "%u worker%s", spec->workers, text_plural(spec->workers))
                      : "a worker for each GPU";
    agent_say("node %lld of %lld%s%s%s; %s; up to %u restart%s", (long long)place->rank,
              (long long)spec->n_members, place->platform ? ", by " : "",
              place->platform ? place->platform : "",
              place->nodes > 1 ? pool_printf(&pool, ", meeting at %s:%lld", place->lead_host,
                                             (long long)place->lead_port)
                               : "",
              workers, spec->max_restarts, text_plural(spec->max_restarts));
    struct strings env = env_own_list(flags->pool), argv = {0};
    if (contract_command(&pool, spec, &env, ".", &argv, &(struct dt_err){0}) < 0)
        return;
    agent_say("command: %s", redact_command(&pool, &env, &argv));
}
