/* Saying what will run, without its secrets. */
#include "agent/run/internal.h"

#include <string.h>
#include <strings.h>

#include "agent/worker/contract.h"
#include "common/env.h"
#include "common/text.h"
#include "lib/job/job_state.h"

static bool names_a_secret(struct pool *pool, const char *word)
{
    static const char *const endings[] = {"token",    "key",    "secret",
                                          "password", "passwd", "credentials"};
    const char *name = pool_copy(pool, word, strcspn(word, "="));
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (strlen(name) >= strlen(endings[i]) &&
            strcasecmp(name + strlen(name) - strlen(endings[i]), endings[i]) == 0)
            return true;
    return false;
}

/* What follows a name such as --api-key, a URL's login and query, or the value of a variable with
 * such a name. */
static const char *mask_argument(struct pool *pool, const struct strings *env, const char *before,
                                 const char *word)
{
    if (*before == '-' && !strchr(before, '=') && names_a_secret(pool, before))
        return "***";
    if (strchr(word, '=') && names_a_secret(pool, word))
        return pool_printf(pool, "%.*s=***", (int)strcspn(word, "="), word);
    const char *url = strstr(word, "://");
    if (url && strpbrk(url, "@?"))
        return pool_printf(pool, "%.*s://***", (int)(url - word), word);
    for (size_t i = 0; i < env->count; i++) {
        const char *value = strchr(env->items[i], '=');
        if (value && strlen(value) > SHORTEST_MASKED && names_a_secret(pool, env->items[i]) &&
            strstr(word, value + 1))
            return "***";
    }
    return text_shell_quote(pool, word);
}

void run_announce(const struct run_flags *flags, const struct place *place, const Dt__JobSpec *spec)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *workers =
        spec->workers ? pool_printf(&pool, "%u worker%s", spec->workers, text_plural(spec->workers))
                      : "a worker for each GPU";
    agent_say("node %lld of %lld%s%s%s; %s; up to %u restart%s", (long long)place->rank,
              (long long)place->nodes, place->platform ? ", by " : "",
              place->platform ? place->platform : "",
              place->nodes > 1 ? pool_printf(&pool, ", meeting at %s:%lld", place->lead_host,
                                             (long long)place->lead_port)
                               : "",
              workers, spec->max_restarts, text_plural(spec->max_restarts));
    struct strings env = env_own_list(flags->pool), argv = {0}, shown = {0};
    if (contract_command(&pool, spec, &env, ".", &argv, &(struct dt_err){0}) < 0)
        return;
    for (size_t i = 0; i < argv.count; i++)
        strings_add(&pool, &shown,
                    mask_argument(&pool, &env, i ? argv.items[i - 1] : "", argv.items[i]));
    agent_say("command: %s", strings_join(&pool, &shown, " "));
}
