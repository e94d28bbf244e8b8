#include "coordinator/providers/registry.h"

#include "common/text.h"

extern const struct provider_ops vast_provider, aws_provider, local_provider, ssh_provider,
    agent_provider;

const struct provider_ops *const all_providers[] = {
    &vast_provider, &aws_provider, &local_provider, &ssh_provider, &agent_provider, NULL,
};

const struct provider_ops *provider_find(const char *name, struct dt_err *err)
{
    for (const struct provider_ops *const *ops = all_providers; *ops; ops++)
        if (text_equal((*ops)->name, name))
            return *ops;
    dt_err_set(err, DT_EUSAGE, NULL, "'%s' is no provider of machines", name);
    return NULL;
}

bool provider_exists(const char *name)
{
    return provider_find(name, &(struct dt_err){0});
}
