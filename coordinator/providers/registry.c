#include "coordinator/providers/registry.h"

#include "common/text.h"

/* A new provider needs only its name here. */
#define PROVIDERS(ROW) ROW(vast) ROW(aws) ROW(local) ROW(ssh) ROW(agent)

#define DECLARE(name) extern const struct provider_ops name##_provider;
#define LIST(name) &name##_provider,

PROVIDERS(DECLARE)
const struct provider_ops *const all_providers[] = {PROVIDERS(LIST) NULL};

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
