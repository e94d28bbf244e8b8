/* Pods of an Indexed Job, which a JobSet's are too, and of an early PyTorchJob. Kubeflow Trainer
 * and later PyTorchJobs set torchrun's own PET_ variables, which are read as flags. */
#include "agent/platforms/platform.h"

#include <string.h>
#include <unistd.h>

#include "common/env.h"
#include "common/files.h"
#include "common/text.h"

#define INDEX_VARIABLE "JOB_COMPLETION_INDEX"

enum {
    LEAD_PORT = 29500
};

static const char *own_name(struct pool *pool)
{
    char name[256] = "";
    gethostname(name, sizeof name - 1);
    return pool_copy(pool, name, strcspn(name, "."));
}

/* The kubelet lists a pod that has a subdomain as NAME.SUBDOMAIN.NAMESPACE.svc.CLUSTER. */
static const char *own_domain(struct pool *pool, const char *name)
{
    AUTO(buf_free) struct buf hosts = {0};
    file_read("/etc/hosts", MIB, &hosts, &(struct dt_err){0});
    const char *start = pool_printf(pool, "\t%s.", name), *found = strstr(buf_text(&hosts), start);
    const char *domain = found ? found + strlen(start) : NULL;
    return domain ? pool_copy(pool, domain, strcspn(domain, " \t\n")) : NULL;
}

/* An Indexed Job calls its pods JOB-INDEX. */
static const char *name_first_pod(struct pool *pool, struct dt_err *err)
{
    const char *name = own_name(pool), *domain = own_domain(pool, name);
    const char *ending = pool_printf(pool, "-%s", env_own(INDEX_VARIABLE));
    if (domain && text_ends_with(name, ending))
        return pool_printf(pool, "%.*s-0.%s", (int)(strlen(name) - strlen(ending)), name, domain);
    dt_err_set(err, DT_EUSAGE, "name a headless Service as the pods' subdomain, or set MASTER_ADDR",
               "pod %s cannot tell the address of its Job's first pod", name);
    return NULL;
}

/* Without NNODES the pods are separate jobs, as most Indexed Jobs' are. */
int indexed_job_find(struct pool *pool, struct place *place, struct dt_err *err)
{
    bool has_own_rank = env_own("MASTER_ADDR") && (env_own("NODE_RANK") || env_own("RANK"));
    if (!env_own(INDEX_VARIABLE) || !env_own("NNODES") || has_own_rank)
        return 0;
    *place = (struct place){"Kubernetes", .lead_port = LEAD_PORT};
    if (platform_count("NNODES", &place->nodes, err) < 0 ||
        platform_count("MASTER_PORT", &place->lead_port, err) < 0 ||
        platform_count(INDEX_VARIABLE, &place->rank, err) < 0)
        return -1;
    if (place->nodes <= 1)
        return 0;
    place->lead_host = env_own("MASTER_ADDR") ? text_trim(pool_string(pool, env_own("MASTER_ADDR")))
                                              : name_first_pod(pool, err);
    return place->lead_host ? 0 : -1;
}

/* There WORLD_SIZE counts pods. With LOCAL_RANK it is a launcher's, and counts its workers. */
int pytorch_job_find(struct pool *pool, struct place *place, struct dt_err *err)
{
    if (!env_own("KUBERNETES_SERVICE_HOST") || !env_own("MASTER_ADDR") || !env_own("WORLD_SIZE") ||
        !env_own("RANK") || env_own("LOCAL_RANK"))
        return 0;
    *place = (struct place){"PyTorchJob", .lead_port = LEAD_PORT};
    place->lead_host = text_trim(pool_string(pool, env_own("MASTER_ADDR")));
    if (text_equal(place->lead_host, "localhost")) /* told to the master, whom others must reach */
        place->lead_host = own_name(pool);
    if (platform_count("WORLD_SIZE", &place->nodes, err) < 0 ||
        platform_count("MASTER_PORT", &place->lead_port, err) < 0)
        return -1;
    return platform_count("RANK", &place->rank, err);
}
