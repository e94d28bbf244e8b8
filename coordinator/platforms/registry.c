#include "coordinator/platforms/registry.h"

#include "common/text.h"

extern const struct platform_ops slurm_platform, ray_platform;
extern const struct platform_ops vertex_platform, oci_platform;

const struct platform_ops *const all_platforms[] = {
    &slurm_platform, &ray_platform, &vertex_platform, &oci_platform, NULL,
};

const struct platform_ops *platform_find(const char *name)
{
    const struct platform_ops *const *ops = all_platforms;
    while (*ops && !(name && text_equal((*ops)->name, name)))
        ops++;
    return *ops;
}
