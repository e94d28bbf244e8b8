#include "coordinator/submit/submit.h"

#include <stdlib.h>
#include <string.h>

#include "common/io.h"
#include "common/text.h"
#include "coordinator/cluster/cluster.h"
#include "coordinator/machine/ssh_key.h"
#include "coordinator/submit/target.h"

int platform_open(struct platform *platform, const struct platform_ops *ops, struct pool *pool,
                  const struct settings *given, struct dt_err *err)
{
    *platform = (struct platform){ops, cluster_choose_name(given->cluster, err), *given, pool,
                                  .kept_pool = pool};
    if (given->ssh_key)
        platform->target.ssh_key = ssh_key_find(pool, given->ssh_key);
    if (!platform->cluster ||
        target_recall(pool, platform->cluster, ops->name, &platform->target, err) < 0)
        return -1;
    return ops->open(platform, err);
}

bool platform_job_is_over(const struct platform_job *job)
{
    return job->state >= PLATFORM_SUCCEEDED;
}

const char *platform_state_name(enum platform_state state)
{
    static const char *const names[] = {"waiting",   "running", "stopping",
                                        "succeeded", "failed",  "stopped"};
    return names[state];
}

char *platform_job_condition(struct pool *pool, const struct platform_job *job)
{
    bool has_reason = job->reason && *job->reason;
    return pool_printf(pool, "%s%s%.400s", job->native_state ? job->native_state : "",
                       has_reason ? ": " : "", has_reason ? job->reason : "");
}

static int compare_ages(const void *left, const void *right)
{
    const struct platform_job *a = left, *b = right;
    if (a->submitted_s != b->submitted_s)
        return a->submitted_s > b->submitted_s ? 1 : -1;
    return strcmp(a->id, b->id);
}

int platform_jobs_list(struct platform *platform, struct platform_jobs *jobs, struct dt_err *err)
{
    struct platform_jobs all = {0};
    if (platform->ops->list(platform, &all, err) < 0) {
        err->code = err->code == DT_ENOTFOUND ? DT_EINVAL : err->code; /* never "there are none" */
        return dt_wrap(err, "listing %s jobs", platform->ops->name);
    }
    *jobs = (struct platform_jobs){all.items, 0};
    for (size_t i = 0; i < all.count; i++) /* these become names of files */
        if (text_is_name(all.items[i].id, 64) &&
            text_is_name(all.items[i].cluster, CLUSTER_NAME_LIMIT))
            jobs->items[jobs->count++] = all.items[i];
    if (jobs->count)
        qsort(jobs->items, jobs->count, sizeof *jobs->items, compare_ages);
    return 0;
}

/* One that has not ended comes before any that has. */
static const struct platform_job *choose(struct platform_jobs jobs, const char *cluster,
                                         const char *id)
{
    const struct platform_job *found = NULL;
    for (size_t i = 0; i < jobs.count; i++) {
        const struct platform_job *one = &jobs.items[i];
        bool is_meant = id ? text_equal(one->id, id) || text_equal(one->handle, id)
                           : text_equal(one->cluster, cluster);
        if (is_meant && (!found || platform_job_is_over(found) || !platform_job_is_over(one)))
            found = one;
    }
    return found;
}

int platform_job_find(struct platform *platform, const char *id, struct platform_job *job,
                      struct dt_err *err)
{
    struct platform_jobs jobs;
    if (platform_jobs_list(platform, &jobs, err) < 0)
        return -1;
    const struct platform_job *found = choose(jobs, platform->cluster, id);
    if (!found && id)
        return dt_fail(err, DT_EINVAL, "`dtrain jobs`", "%s has no job '%s' of dtrain's",
                       platform->ops->name, id);
    if (!found)
        return dt_fail(err, DT_ENOTFOUND, "`dtrain launch`, or `dtrain jobs` for other clusters",
                       "cluster '%s' has no job at %s", platform->cluster, platform->ops->name);
    *job = *found;
    return 0;
}

static int check_cluster_is_free(struct platform *platform, struct dt_err *err)
{
    struct cluster_record record;
    struct platform_job earlier;
    if (cluster_record_load(platform->pool, platform->cluster, &record, err) < 0)
        return -1;
    if (record.provider && !record.destroyed && !text_equal(record.provider, platform->ops->name))
        return dt_fail(err, DT_ESTATE, "another --cluster NAME, or `dtrain destroy` first",
                       "cluster '%s' is at %s, and a cluster has one provider", platform->cluster,
                       record.provider);
    const char *other =
        target_if_other(platform->pool, platform->cluster, platform->ops->name, &platform->target);
    if (record.provider && !record.destroyed && other)
        return dt_fail(err, DT_ESTATE,
                       "another --cluster NAME, or `dtrain status` to see that it has ended",
                       "cluster '%s' may still have a job at %s", platform->cluster, other);
    if (platform_job_find(platform, NULL, &earlier, err) < 0)
        return err->code == DT_ENOTFOUND ? 0 : -1;
    if (platform_job_is_over(&earlier))
        return 0;
    return dt_fail(err, DT_ESTATE, "another --cluster NAME, or `dtrain stop` first",
                   "cluster '%s' has a job already, %s", platform->cluster, earlier.id);
}

static int save_record(const struct platform *platform, bool is_over, struct dt_err *err)
{
    return cluster_record_save(
        platform->cluster,
        &(struct cluster_record){.provider = platform->ops->name, .destroyed = is_over}, err);
}

int submit_job(struct platform *platform, struct submission *submission, struct platform_job *job,
               struct dt_err *err)
{
    submission->token = submission->is_dry ? "***" : text_random_hex(platform->pool, 16);
    submission->title = submission->title ? submission->title : submission->id;
    if (submission->is_dry)
        return platform->ops->submit(platform, submission, job, err);
    AUTO(io_close) int lock = cluster_lock(platform->cluster, err);
    if (lock < 0 || check_cluster_is_free(platform, err) < 0 ||
        target_save(platform->cluster, platform->ops->name, &platform->target, err) < 0 ||
        save_record(platform, false, err) < 0)
        return -1;
    if (platform->ops->submit(platform, submission, job, err) == 0)
        return 0;
    if (dt_err_is_transient(err))
        dt_err_hint(err, "`dtrain jobs`, as it may have been submitted all the same");
    else
        save_record(platform, true, &(struct dt_err){0});
    return -1;
}

void platform_job_note_end(const struct platform *platform, const struct platform_job *job)
{
    struct cluster_record record;
    struct dt_err ignored;
    bool holds_files = platform->ops->release && job->results;
    if (platform_job_is_over(job) && !holds_files && text_equal(job->cluster, platform->cluster) &&
        cluster_record_load(platform->pool, platform->cluster, &record, &ignored) == 0 &&
        record.provider && !record.destroyed && text_equal(record.provider, platform->ops->name) &&
        !target_if_other(platform->pool, platform->cluster, platform->ops->name, &platform->target))
        save_record(platform, true, &ignored);
}
