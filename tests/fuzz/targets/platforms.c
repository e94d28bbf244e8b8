/* The replies of platforms that run jobs, a reply a part: a listing, its first job, and that job's
 * log and status lines. */
#include "common/clock.h"
#include "common/files.h"
#include "common/text.h"
#include "coordinator/platforms/oci/oci.h"
#include "coordinator/platforms/registry.h"
#include "storage/google.h"
#include "tests/fuzz/targets.h"

static void count_bytes(void *total, const char *lines, size_t size)
{
    *(size_t *)total += strnlen(lines, size);
}

static void check_job(const struct platform_job *job)
{
    REQUIRE(text_is_name(job->id, 64)); /* it names the folder of the results */
    REQUIRE(job->native_state && job->state <= PLATFORM_STOPPED);
    REQUIRE(job->nodes >= 0 && job->nodes <= INT32_MAX);
    REQUIRE(job->exit_code >= 0 && job->exit_code <= 255);
}

static size_t read_log(struct trial *trial, struct platform *provider,
                       const struct platform_job *job, bool only_status)
{
    size_t total = 0;
    AUTO(log_reading_free)
    struct log_reading reading = {only_status, count_bytes, .context = &total};
    judged(trial, provider->ops->read_log(provider, job, &reading, trial->err) == 0);
    return total;
}

static bool follow_first_job(struct trial *trial, const char *name, void *state)
{
    struct platform provider = {
        platform_find(name),
        "default",
        {.address = "http://ray.invalid", .project = "p", .region = "r", .compartment = "c"},
        trial->pool,
        trial->pool,
        state,
    };
    struct platform_jobs jobs = {0};
    struct platform_job now;
    if (!judged(trial, provider.ops->list(&provider, &jobs, trial->err) == 0) || !jobs.count)
        return false;
    for (size_t i = 0; i < jobs.count; i++)
        check_job(&jobs.items[i]);
    if (!judged(trial, provider.ops->poll(&provider, jobs.items, &now, trial->err) == 0))
        return false;
    check_job(&now);
    size_t log_bytes = read_log(trial, &provider, &now, false);
    return read_log(trial, &provider, &now, true) && log_bytes;
}

static bool fuzz_slurm_replies(struct trial *trial)
{
    return follow_first_job(trial, "slurm", NULL);
}

static bool fuzz_ray_replies(struct trial *trial)
{
    return follow_first_job(trial, "ray", NULL);
}

static bool fuzz_vertex_replies(struct trial *trial)
{
    struct google google = {trial->pool, .has_looked = true, .project = "", .quota_project = "",
                            .token = {"made-up", .expires_at = NEVER, .renew_at = NEVER}};
    return follow_first_job(trial, "vertex", &google);
}

static bool fuzz_oci_replies(struct trial *trial)
{
    return follow_first_job(trial, "oci", &(struct oci_account){0});
}

static bool fuzz_kubernetes_replies(struct trial *trial)
{
    return follow_first_job(trial, "kubernetes", NULL);
}

/* A keeper's list of results, and then their contents. */
static bool fuzz_kubernetes_results(struct trial *trial)
{
    struct platform provider = {platform_find("kubernetes"), "default", .pool = trial->pool};
    const struct results_ops *keeper = provider.ops->results;
    Dt__DataSet set = DT__DATA_SET__INIT;
    if (!judged(trial, keeper->list(&provider, "pod/keeper", &set, trial->err) == 0))
        return false;
    for (size_t i = 0; i < set.n_objects; i++)
        REQUIRE(file_path_is_safe(set.objects[i]->path));
    bool is_whole =
        judged(trial, keeper->download(&provider, "pod/keeper", &set, "kept", trial->err) == 0);
    REQUIRE(path_remove("kept", trial->err) == 0);
    return is_whole && set.n_objects;
}

const struct target platform_targets[] = {
    TARGET(slurm_replies),
    TARGET(ray_replies),
    TARGET(vertex_replies),
    TARGET(oci_replies),
    TARGET(kubernetes_replies),
    TARGET(kubernetes_results),
    {0},
};
