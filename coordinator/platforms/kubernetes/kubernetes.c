/* The kubernetes provider's table, and ending a job and all that it owns. */
#include "coordinator/platforms/kubernetes/kubernetes.h"

#include <unistd.h>

#include "common/clock.h"
#include "common/files.h"
#include "common/text.h"
#include "coordinator/ui/say.h"

enum {
    REMEMBERED_S = 7 * 24 * 60 * 60 /* a Job whose files have been fetched */
};

/* Deleting the Job would take its keeper along, and Kueue would undo a suspension. A deadline that
 * has passed gives the pods their grace, and is an end to Kueue too. */
static int kubernetes_cancel(struct platform *platform, const struct platform_job *job,
                             struct dt_err *err)
{
    return kubectl_patch_job(platform, job->handle,
                             json_pack("{s{s{ss}} s{si}}", "metadata", "annotations", STOPPED_NOTE,
                                       "true", "spec", "activeDeadlineSeconds", 1),
                             err);
}

/* For a job that has no keeper. */
static int kubernetes_fetch(struct platform *platform, const struct platform_job *job,
                            const char *path, const char *folder, size_t *files, uint64_t *bytes,
                            struct dt_err *err)
{
    (void)platform, (void)path, (void)folder, (void)files, (void)bytes;
    const struct job_detail *detail = job->detail;
    if (detail->fetched_to)
        return dt_fail(err, DT_EUNSUPPORTED, NULL, "the job's results were fetched to %.400s",
                       detail->fetched_to);
    return dt_fail(err, DT_EUNSUPPORTED, NULL, "the job has never had its code");
}

/* By name, which needs no right to list Secrets. `job` is one more object, or NULL. */
static int delete_owned(struct platform *platform, const char *name, const char *job,
                        struct dt_err *err)
{
    struct pool *pool = platform->pool;
    struct kubectl_call call = {
        .words = WORDS("delete", "--ignore-not-found", job ? "--timeout=2m" : "--wait=false",
                       pool_printf(pool, "statefulset.apps/%s" KEEPER_SUFFIX, name),
                       pool_printf(pool, "secret/%s", name), pool_printf(pool, "service/%s", name),
                       pool_printf(pool, "pvc/%s", name), job)};
    if (kubectl(platform, &call, NULL, err) < 0)
        return dt_wrap(err, "the pod and the disk of job %s may still be there", name);
    return 0;
}

static int kubernetes_release(struct platform *platform, const struct platform_job *job,
                              const char *folder, struct dt_err *err)
{
    struct pool *pool = platform->pool;
    const struct job_detail *detail = job->detail;
    char host[256] = "";
    if (!job->results)
        return 0;
    gethostname(host, sizeof host - 1);
    const char *place =
        text_printable(pool, pool_printf(pool, "%s on %s", path_absolute(pool, folder), host));
    if (journal_keep_copy(platform, job, err) < 0 ||
        kubectl_patch_job(platform, job->handle,
                          json_pack("{s{s{ss}} s{si}}", "metadata", "annotations", FETCHED_NOTE,
                                    place, "spec", "ttlSecondsAfterFinished", REMEMBERED_S),
                          err) < 0)
        return dt_wrap(err, "the job's keeper and its disk are still there");
    if (detail->volume)
        say("its files also stay on volume %s, in " KEPT_FOLDER "/%s/%s", detail->volume,
            job->cluster, job->id);
    return delete_owned(platform, job->handle, NULL, err);
}

static int kubernetes_remove(struct platform *platform, const struct platform_job *job,
                             struct dt_err *err)
{
    const char *object = pool_printf(platform->pool, "job.batch/%s", job->handle);
    if (delete_owned(platform, job->handle, object, err) < 0)
        return -1;
    kubernetes_name_unfetched(platform, job->cluster);
    return journal_drop_copy(platform, job, err);
}

const struct platform_ops kubernetes_platform = {
    .name = "kubernetes",
    .settings = "context namespace image setup force-setup gpus cpus memory disk service-account "
                "queue volume mount pod-patch",
    .poll_ms = SECONDS(1),
    .console = "`kubectl get pods`, then `kubectl exec -it POD -- bash`",
    .open = kubernetes_open,
    .submit = kubernetes_submit,
    .list = kubernetes_list,
    .poll = kubernetes_poll,
    .read_log = kubernetes_read_log,
    .cancel = kubernetes_cancel,
    .results = &keeper_results,
    .check = kubernetes_check,
    .fetch = kubernetes_fetch,
    .release = kubernetes_release,
    .remove = kubernetes_remove,
};
