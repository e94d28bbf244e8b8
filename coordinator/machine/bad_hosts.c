#include "coordinator/machine/bad_hosts.h"

#include <stdlib.h>
#include <time.h>

#include "common/clock.h"
#include "common/text.h"
#include "coordinator/base/home.h"

#define BAD_HOSTS "bad-hosts"
#define BAN_SECONDS (14L * 24 * 3600)

#define PASSED_OVER_MS MINUTES(60)
#define SLOWEST_SSHD_MS MINUTES(10) /* a provider may first have to install it in the image */

enum {
    SILENCE_FACTOR = 4, /* times the node timeout */
    /* When so many hosts fail in the same words, the cause is the image or the laptop's network. */
    TOO_MANY_ALIKE = 3
};

/* What this command has seen. A supervisor opens its cluster anew for each task. */
static struct {
    struct pool pool;
    struct failure_at_host {
        const char *prefix, *why, *entry; /* the last if it was banned */
        int64_t passed_over_until;
    } * items;
    size_t count;
} failures;

static int64_t lasted(int64_t *since, bool holds)
{
    *since = !holds ? 0 : *since ? *since : clock_ms();
    return holds ? clock_ms() - *since : -1;
}

const char *host_judge_silence(struct silence *silence, const struct machine *machine,
                               enum dt_code last_call, int64_t node_timeout_ms)
{
    bool is_offline = machine->state == MACHINE_OFFLINE, runs = machine->state == MACHINE_RUNNING;
    bool is_dead = is_offline || (runs && last_call == DT_ETIMEOUT);
    /* A refusal is no silence, but a live host whose sshd has yet to start. */
    bool is_shut = is_dead || (runs && last_call == DT_EUNAVAILABLE);
    int64_t shut_ms = lasted(&silence->since, is_shut), limit_ms = SILENCE_FACTOR * node_timeout_ms;
    if (lasted(&silence->total_since, is_dead) < limit_ms &&
        shut_ms < MAX(limit_ms, SLOWEST_SSHD_MS))
        return NULL;
    return is_offline ? "its host is offline" : "it is running, but none of its ports answers";
}

enum blame host_blame(const struct machine *machine)
{
    return machine->state == MACHINE_BAD_HOST    ? BLAME_HOST
           : machine->state == MACHINE_BAD_IMAGE ? BLAME_JOB
                                                 : BLAME_UNSURE;
}

/* An entry is this, then when the host was found bad. */
static const char *host_prefix(struct pool *pool, const struct provider_ops *provider,
                               const char *host)
{
    return pool_printf(pool, "%s:%s ", provider->name, host ? host : "");
}

static bool is_banned(const struct strings *entries, const char *prefix)
{
    for (size_t i = 0; i < entries->count; i++) {
        const char *when = text_after(entries->items[i], prefix);
        if (when && time(NULL) - BAN_SECONDS < strtoll(when, NULL, 10))
            return true;
    }
    for (size_t i = 0; i < failures.count; i++)
        if (text_equal(failures.items[i].prefix, prefix) &&
            clock_left(failures.items[i].passed_over_until))
            return true;
    return false;
}

void bad_hosts_drop(struct offers *offers)
{
    AUTO(pool_free) struct pool pool = {0};
    struct strings bad = home_list_load(&pool, BAD_HOSTS);
    size_t kept = 0;
    for (size_t i = 0; i < offers->count; i++)
        if (!is_banned(&bad, host_prefix(&pool, offers->items[i].provider, offers->items[i].host)))
            offers->items[kept++] = offers->items[i];
    offers->count = kept;
}

/* Returns whether it did. */
static bool pardon_if_alike(const char *why)
{
    size_t alike = 0;
    for (size_t i = 0; i < failures.count; i++)
        alike += text_equal(failures.items[i].why, why);
    for (size_t i = 0; alike >= TOO_MANY_ALIKE && i < failures.count; i++)
        if (failures.items[i].entry && text_equal(failures.items[i].why, why))
            home_list_remove(BAD_HOSTS, failures.items[i].entry);
    return alike >= TOO_MANY_ALIKE;
}

void bad_hosts_add(const struct machine *machine, enum blame blame, const char *why)
{
    struct pool *pool = &failures.pool;
    if (!machine->terms.host)
        return;
    const char *prefix = host_prefix(pool, machine->provider, machine->terms.host);
    POOL_APPEND(pool, failures.items, failures.count,
                ((struct failure_at_host){prefix, pool_string(pool, why), NULL,
                                          clock_after(PASSED_OVER_MS)}));
    if (blame != BLAME_HOST || (!machine->broke_terms && pardon_if_alike(why)))
        return;
    const char *entry = pool_printf(pool, "%s%lld", prefix, (long long)time(NULL));
    home_list_add(BAD_HOSTS, failures.items[failures.count - 1].entry = entry);
}
