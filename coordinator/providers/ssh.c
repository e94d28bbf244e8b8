/* Machines that the user already has. A machine's id is its [USER@]HOST[:PORT], as typed. */
#include "common/files.h"
#include "coordinator/machine/bootstrap.h"
#include "coordinator/machine/machine_files.h"
#include "coordinator/machine/ssh_address.h"

static int ssh_search(struct provider *provider, const struct requirements *requirements,
                      struct offers *out, struct dt_err *err)
{
    if (requirements->names.count == 0)
        return dt_fail(err, DT_EUSAGE, "dtrain rent --provider ssh me@box1 me@box2:2222",
                       "the ssh provider needs the machines' addresses");
    for (size_t i = 0; i < requirements->names.count; i++) {
        struct offer offer = offer_unknown(requirements->names.items[i]);
        if (ssh_address_read(provider->pool, &(struct machine){.id = offer.id}, err) < 0)
            return -1;
        POOL_APPEND(provider->pool, out->items, out->count, offer);
    }
    return 0;
}

static int ssh_create(struct provider *provider, const struct requirements *requirements,
                      const struct offer *offer, struct slot slot, const char **id,
                      struct dt_err *err)
{
    if (requirements->ssh_key && !file_exists(requirements->ssh_key))
        return dt_fail(err, DT_EINVAL, NULL, "there is no SSH key at %s", requirements->ssh_key);
    *id = offer->id;
    return machine_files_add(&(struct machine){provider->ops, offer->id, slot.cluster, slot.index,
                                               .ssh_key = requirements->ssh_key},
                             err);
}

static int ssh_list(struct provider *provider, struct machines *out, struct dt_err *err)
{
    struct pool *pool = provider->pool;
    if (machine_files_list(provider, out, err) < 0)
        return -1;
    for (struct machine *machine = out->items; machine < out->items + out->count; machine++) {
        if (ssh_address_read(pool, machine, err) < 0)
            return -1;
        machine->agent_path = REMOTE_AGENT_PATH;
        /* Named for the host too, since machines in a lab often share one home folder. */
        machine->state_folder =
            pool_printf(pool, REMOTE_NODES_FOLDER "/%s@%s:%d", machine->cluster,
                        machine->ssh_routes[0].host, machine->ssh_routes[0].port);
        strings_add(pool, &machine->agent_flags, "--login-env");
    }
    return 0;
}

static int ssh_stop(struct provider *provider, const struct machine *machine, struct dt_err *err)
{
    (void)provider;
    return bootstrap_stop(machine, KEEP_STATE, err);
}

static int ssh_destroy(struct provider *provider, const struct machine *machine, struct dt_err *err)
{
    return bootstrap_stop(machine, FORGET_STATE, err) < 0
               ? -1
               : machine_files_remove(provider, machine, err);
}

const struct provider_ops ssh_provider = {
    .name = "ssh",
    .destroy_keeps_files = true,
    .search = ssh_search,
    .create = ssh_create,
    .list = ssh_list,
    .destroy = ssh_destroy,
    .stop = ssh_stop,
    .abandon = machine_files_remove,
};
