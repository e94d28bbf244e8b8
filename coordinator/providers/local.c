/* Agents on this machine, each with a folder of its own under DTRAIN_HOME. */
#include "common/files.h"
#include "common/text.h"
#include "coordinator/base/home.h"
#include "coordinator/machine/bootstrap.h"
#include "coordinator/machine/machine_files.h"

static char *node_folder(struct pool *pool, const struct machine *machine)
{
    return home_path(pool, "clusters/%s/local/node-%u", machine->cluster, machine->index);
}

static int local_search(struct provider *provider, const struct requirements *requirements,
                        struct offers *out, struct dt_err *err)
{
    if (requirements->names.count)
        return dt_fail(err, DT_EUSAGE, "-n N, or --provider ssh for other machines",
                       "the local provider takes no machine names");
    for (int64_t i = 0; i < MAX(requirements->count, 1); i++)
        POOL_APPEND(provider->pool, out->items, out->count, offer_unknown("local"));
    return 0;
}

static int local_create(struct provider *provider, const struct requirements *requirements,
                        const struct offer *offer, struct slot slot, const char **id,
                        struct dt_err *err)
{
    (void)requirements;
    *id = pool_printf(provider->pool, "%s-%u", offer->id, slot.index);
    return machine_files_add(
        &(struct machine){provider->ops, *id, slot.cluster, .index = slot.index}, err);
}

static void describe(struct pool *pool, struct machine *machine, size_t position, size_t among)
{
    const char *folder = node_folder(pool, machine);
    machine->price_per_hour = 0;
    machine->agent_path = home_path(pool, "bin/dtrain-agent");
    machine->state_folder = path_join(pool, folder, "state");
    STRINGS_ADD(pool, &machine->agent_flags, "--listen", "127.0.0.1", "--workspace",
                path_join(pool, folder, "workspace"), "--gpu-share",
                pool_printf(pool, "%zu/%zu", position, among));
}

static int local_list(struct provider *provider, struct machines *out, struct dt_err *err)
{
    if (machine_files_list(provider, out, err) < 0)
        return -1;
    for (size_t first = 0, end = 0; first < out->count; first = end) {
        while (end < out->count && text_equal(out->items[end].cluster, out->items[first].cluster))
            end++;
        for (size_t i = first; i < end; i++)
            describe(provider->pool, &out->items[i], i - first, end - first);
    }
    return 0;
}

static int local_stop(struct provider *provider, const struct machine *machine, struct dt_err *err)
{
    (void)provider;
    return bootstrap_stop(machine, KEEP_STATE, err);
}

static int local_destroy(struct provider *provider, const struct machine *machine,
                         struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    if (bootstrap_stop(machine, FORGET_STATE, err) < 0 ||
        path_remove(node_folder(&pool, machine), err) < 0)
        return -1;
    return machine_files_remove(provider, machine, err);
}

const struct provider_ops local_provider = {
    .name = "local",
    .renews = true,
    .stands_alone = true,
    .search = local_search,
    .create = local_create,
    .list = local_list,
    .destroy = local_destroy,
    .stop = local_stop,
    .abandon = machine_files_remove,
};
