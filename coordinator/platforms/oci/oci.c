#include "coordinator/platforms/oci/oci.h"

#include <string.h>

#include "common/clock.h"
#include "common/text.h"
#include "common/web/url.h"
#include "coordinator/submit/submit.h"
#include "coordinator/ui/say.h"
#include "lib/job/job_state.h"
#include "storage/store.h"

enum {
    OCID_LIMIT = 255,
    NAME_LIMIT = 64
};

static const struct {
    const char *name;
    enum platform_state state;
} states[] = {
    {"IN_PROGRESS", PLATFORM_RUNNING}, {"NEEDS_ATTENTION", PLATFORM_RUNNING},
    {"CANCELING", PLATFORM_STOPPING},  {"CANCELED", PLATFORM_STOPPED},
    {"DELETED", PLATFORM_STOPPED},     {"SUCCEEDED", PLATFORM_SUCCEEDED},
    {"FAILED", PLATFORM_FAILED},
};

static const char *name_at(struct pool *pool, const cJSON *object, const char *key, size_t limit)
{
    return text_is_name(json_text(object, key, ""), limit) ? json_copy_text(pool, object, key)
                                                           : NULL;
}

/* False if it is not one of dtrain's. */
static bool read_run(struct pool *pool, const cJSON *json, struct platform_job *job)
{
    const cJSON *tags = json_get(json, "freeformTags");
    struct oci_run *run = POOL_NEW(pool, struct oci_run, 1);
    *run = (struct oci_run){name_at(pool, json, "jobId", OCID_LIMIT),
                            name_at(pool, tags, OCI_TAG_LOG_GROUP, OCID_LIMIT),
                            time_from_iso(json_text(json, "timeFinished", ""))};
    *job = (struct platform_job){
        .id = name_at(pool, tags, OCI_TAG_ID, NAME_LIMIT),
        .cluster = name_at(pool, tags, OCI_TAG_CLUSTER, NAME_LIMIT),
        .handle = name_at(pool, json, "id", OCID_LIMIT),
        .state = PLATFORM_QUEUED,
        .native_state = pool_string(pool, json_text(json, "lifecycleState", "")),
        .reason = *json_text(json, "lifecycleDetails", "")
                      ? json_copy_text(pool, json, "lifecycleDetails")
                      : NULL,
        .nodes = (int64_t)MIN(MAX(json_number(tags, OCI_TAG_NODES, 0), 0), JOB_NODE_LIMIT),
        .submitted_s = time_from_iso(json_text(json, "timeAccepted", "")),
        .store = json_copy_text(pool, tags, OCI_TAG_STORE),
        .results = json_copy_text(pool, tags, OCI_TAG_RESULTS),
        .is_bare = !run->log_group,
        .detail = run,
    };
    for (size_t i = 0; i < COUNT_OF(states); i++)
        if (text_equal(job->native_state, states[i].name))
            job->state = states[i].state;
    if (job->state == PLATFORM_FAILED)
        job->exit_code = cloud_exit_code(job->reason, "exit code ");
    return job->id && job->cluster && job->handle && run->job_ocid;
}

static int read_reply(struct platform *platform, const cJSON *reply, struct platform_job *out,
                      struct dt_err *err)
{
    if (reply && !read_run(platform->pool, reply, out))
        return dt_fail(err, DT_EPROTO, NULL, "OCI's reply does not describe the job run");
    return reply ? 0 : -1;
}

static int list(struct platform *platform, struct platform_jobs *out, struct dt_err *err)
{
    struct pool *pool = platform->pool;
    struct oci_call call = {.method = "GET"};
    *out = (struct platform_jobs){0};
    do {
        call.url = OCI_JOBS_URL(platform, "jobRuns?compartmentId=%s&limit=100%s%s",
                                platform->target.compartment, call.next_page ? "&page=" : "",
                                call.next_page ? url_escape(pool, call.next_page, "") : "");
        AUTO(json_free) cJSON *reply = oci_call(platform, &call, err);
        if (!reply)
            return -1;
        if (!cJSON_IsArray(reply))
            return dt_fail(err, DT_EPROTO, NULL, "OCI's reply is not a list of job runs");
        const cJSON *item;
        cJSON_ArrayForEach (item, reply) {
            struct platform_job job;
            if (read_run(pool, item, &job) && !text_equal(job.native_state, "DELETED"))
                POOL_APPEND(pool, out->items, out->count, job);
        }
    } while (call.next_page);
    return 0;
}

static int poll_run(struct platform *platform, const struct platform_job *job,
                    struct platform_job *out, struct dt_err *err)
{
    struct oci_call call = {"GET", .url = OCI_JOBS_URL(platform, "jobRuns/%s", job->handle)};
    AUTO(json_free) cJSON *reply = oci_call(platform, &call, err);
    return read_reply(platform, reply, out, err);
}

int oci_find_run(struct platform *platform, const char *ocid, struct platform_job *out,
                 struct dt_err *err)
{
    bool is_run = strstr(ocid, ".datasciencejobrun.");
    if (!text_is_name(ocid, OCID_LIMIT) || !(is_run || strstr(ocid, ".datasciencejob.")))
        return dt_fail(err, DT_EUSAGE, "the mainJobRunId that `dtrain opctl run` printed",
                       "'%.300s' is the OCID of neither a job nor a job run", ocid);
    struct oci_call call = {
        "GET", .url = OCI_JOBS_URL(platform, "%s/%s", is_run ? "jobRuns" : "jobs", ocid)};
    AUTO(json_free) cJSON *reply = oci_call(platform, &call, err);
    const char *compartment = name_at(platform->kept_pool, reply, "compartmentId", OCID_LIMIT);
    if (!compartment)
        return reply ? dt_fail(err, DT_EPROTO, NULL, "OCI's reply names no compartment") : -1;
    platform->target.compartment = compartment;
    struct platform_jobs jobs;
    if (list(platform, &jobs, err) < 0)
        return -1;
    for (size_t i = 0; i < jobs.count; i++) {
        const struct oci_run *run = jobs.items[i].detail;
        if (text_equal(is_run ? jobs.items[i].handle : run->job_ocid, ocid)) {
            *out = jobs.items[i];
            return 0;
        }
    }
    return dt_fail(err, DT_ENOTFOUND, "`ads opctl`, for a job that it started",
                   "dtrain did not start %s", ocid);
}

static int cancel(struct platform *platform, const struct platform_job *job, struct dt_err *err)
{
    struct oci_call call = {
        "POST", .url = OCI_JOBS_URL(platform, "jobRuns/%s/actions/cancelJobRun", job->handle)};
    AUTO(json_free) cJSON *reply = oci_call(platform, &call, err);
    struct platform_job now;
    bool is_over = reply || (err->code != DT_EDENIED &&
                             poll_run(platform, job, &now, &(struct dt_err){0}) == 0 &&
                             (platform_job_is_over(&now) || now.state == PLATFORM_STOPPING));
    return is_over ? 0 : -1;
}

static int create(struct platform *platform, const struct submission *submission,
                  const cJSON *details, struct platform_job *out, struct dt_err *err)
{
    struct oci_call call = {"POST", OCI_JOBS_URL(platform, "jobs"), details, .creates = true};
    AUTO(json_free) cJSON *job = oci_call(platform, &call, err);
    const char *ocid = name_at(platform->pool, job, "id", OCID_LIMIT);
    if (!ocid)
        return job ? dt_fail(err, DT_EPROTO, NULL, "OCI's reply does not name the job") : -1;
    AUTO(json_free) cJSON *run_details = oci_describe_run(platform, submission, ocid);
    call =
        (struct oci_call){"POST", OCI_JOBS_URL(platform, "jobRuns"), run_details, .creates = true};
    AUTO(json_free) cJSON *run = oci_call(platform, &call, err);
    if (read_reply(platform, run, out, err) == 0)
        return 0;
    if (call.may_have_acted) {
        dt_err_hint(err, "`dtrain jobs` before you launch again: the job may have started");
        return -1;
    }
    call = (struct oci_call){"DELETE", .url = OCI_JOBS_URL(platform, "jobs/%s", ocid)};
    AUTO(json_free) cJSON *deleted = oci_call(platform, &call, &(struct dt_err){0});
    if (!deleted)
        say_warning("the job %s is left, with no run; it costs nothing", ocid);
    return -1;
}

static int check(struct platform *platform, const struct submission *submission, struct dt_err *err)
{
    AUTO(json_free) cJSON *body = oci_describe_job(platform, submission, err);
    return body ? 0 : -1;
}

static int submit(struct platform *platform, const struct submission *submission,
                  struct platform_job *out, struct dt_err *err)
{
    AUTO(json_free) cJSON *details = oci_describe_job(platform, submission, err);
    if (!details)
        return -1;
    if (submission->is_dry) {
        AUTO(json_free)
        cJSON *run = oci_describe_run(platform, submission, "(the OCID of that job)");
        cloud_print_request(OCI_JOBS_URL(platform, "jobs"), details);
        cloud_print_request(OCI_JOBS_URL(platform, "jobRuns"), run);
        return 0;
    }
    if (create(platform, submission, details, out, err) == 0)
        return 0;
    cloud_hide_token(submission, err);
    return -1;
}

const struct platform_ops oci_platform = {
    .name = "oci",
    .settings = "project region compartment oci-config oci-profile image gpu gpus vram disk "
                "machine-type cpus memory subnet log-group log results-store",
    .runs_images = true,
    .poll_ms = SECONDS(3),
    .log_lag_ms = SECONDS(90),
    .console = NO_SHELL_HINT,
    .open = oci_open,
    .submit = submit,
    .list = list,
    .poll = poll_run,
    .read_log = oci_read_log,
    .cancel = cancel,
    .check = check,
    .results = &oci_results,
};
