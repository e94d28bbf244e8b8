#include "coordinator/platforms/registry.h"

#include "common/text.h"

/* A new platform needs only its name here. */
#define PLATFORMS(ROW) ROW(slurm) ROW(ray) ROW(vertex) ROW(oci) ROW(kubernetes)

#define DECLARE(name) extern const struct platform_ops name##_platform;
#define LIST(name) &name##_platform,

PLATFORMS(DECLARE)
const struct platform_ops *const all_platforms[] = {PLATFORMS(LIST) NULL};

const struct platform_ops *platform_find(const char *name)
{
    const struct platform_ops *const *ops = all_platforms;
    while (*ops && !(name && text_equal((*ops)->name, name)))
        ops++;
    return *ops;
}

char *platform_names(struct pool *pool, const struct setting *row, const char *separator)
{
    struct strings names = {0};
    for (const struct platform_ops *const *ops = all_platforms; *ops; ops++)
        if (!row || setting_is_among(row, (*ops)->settings))
            strings_add(pool, &names, (*ops)->name);
    return strings_join(pool, &names, separator);
}
