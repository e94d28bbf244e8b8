#include "coordinator/providers/job_provider.h"

#include "common/text.h"

extern const struct job_provider_ops slurm_provider, ray_provider;
extern const struct job_provider_ops vertex_provider, oci_provider;

const struct job_provider_ops *const all_job_providers[] = {
    &slurm_provider, &ray_provider, &vertex_provider, &oci_provider, NULL,
};

const struct job_provider_ops *job_provider_find(const char *name)
{
    const struct job_provider_ops *const *ops = all_job_providers;
    while (*ops && !(name && text_equal((*ops)->name, name)))
        ops++;
    return *ops;
}
