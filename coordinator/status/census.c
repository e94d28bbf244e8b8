#include "coordinator/status/census.h"

#include <fcntl.h>

#include "common/files.h"
#include "common/text.h"
#include "coordinator/base/cluster_record.h"
#include "coordinator/base/home.h"
#include "coordinator/providers/registry.h"
#include "coordinator/ui/say.h"

static bool belongs(const struct machine *machine, const struct tally *tally)
{
    if (machine->provider != tally->provider || !machine->cluster != !tally->cluster)
        return false;
    return !machine->cluster || text_equal(machine->cluster, tally->cluster);
}

void census_add(struct pool *pool, struct census *census, struct machines machines)
{
    for (size_t i = 0; i < machines.count; i++) {
        const struct machine *machine = &machines.items[i];
        size_t at = 0;
        while (at < census->count && !belongs(machine, &census->items[at]))
            at++;
        if (at == census->count)
            POOL_APPEND(pool, census->items, census->count,
                        ((struct tally){machine->provider, machine->cluster, {0}, 0}));
        strings_add(pool, &census->items[at].ids, machine->id);
        census->items[at].price_per_hour += machine->price_per_hour;
    }
}

/* Asking would take each one's credentials, and perhaps an SSH login. */
static void mention_platforms(struct pool *pool)
{
    struct strings names = {0};
    struct dt_err err;
    if (folder_list(pool, AT_FDCWD, home_path(pool, "clusters"), &names, &err) < 0)
        say_warning("%s", err.msg);
    for (size_t i = 0; i < names.count; i++) {
        struct cluster_record record;
        bool is_read = cluster_record_load(pool, names.items[i], &record, &err) == 0;
        if (!is_read)
            say_warning("cluster '%s' may still have a job: %s", names.items[i], err.msg);
        if (is_read && !record.destroyed && record.provider && !provider_exists(record.provider))
            say("cluster '%s' may still have a job at %s; see `dtrain status --cluster %s`",
                names.items[i], record.provider, names.items[i]);
    }
}

/* A cloud that this laptop has never used is asked too, if a machine says that it has fellows
 * there.
 */
static void add_those_named(struct provider_list *list, struct machines machines)
{
    for (size_t i = 0; i < machines.count; i++)
        if (machines.items[i].successor.providers)
            provider_list_read(list, machines.items[i].successor.providers, &(struct dt_err){0});
}

int census_take(struct pool *pool, const char *only, struct census *census, struct dt_err *err)
{
    struct provider_list list = {0};
    if ((only && provider_list_read(&list, only, err) < 0) || home_check(err) < 0)
        return -1;
    if (!only)
        mention_platforms(pool);
    for (const struct provider_ops *const *ops = all_providers; *ops && !only; ops++)
        if (!(*ops)->is_in_use || (*ops)->is_in_use())
            provider_list_add(&list, *ops);
    int result = 0;
    for (size_t i = 0; i < list.count; i++) {
        struct provider provider = {.ops = list.items[i], .pool = pool};
        struct machines machines = {0};
        struct dt_err failure;
        if (!only && !provider_is_set_up(provider.ops)) {
            say("%s was not asked, as there is no API key for it here", provider.ops->name);
        } else if (provider.ops->list(&provider, &machines, &failure) < 0) {
            if (result < 0)
                say_error(err);
            *err = failure;
            result = dt_wrap(err, "listing %s machines", provider.ops->name);
        } else {
            census_add(pool, census, machines);
            add_those_named(only ? &(struct provider_list){0} : &list, machines);
        }
    }
    return result;
}
