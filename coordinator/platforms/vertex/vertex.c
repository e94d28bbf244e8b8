#include "coordinator/platforms/vertex/vertex.h"

#include <string.h>

#include "common/clock.h"
#include "common/files.h"
#include "common/text.h"
#include "common/web/url.h"
#include "coordinator/submit/submit.h"
#include "coordinator/ui/say.h"
#include "lib/job/job_state.h"
#include "storage/store.h"

#define LOOK_PAUSE_MS SECONDS(2)
#define UNSURE_HINT "`dtrain jobs` before you launch again: the job may have been made"

enum {
    SENDS = 3,
    LOOKS = 4, /* for a job whose reply was lost, before it is sent again */
    NAME_LIMIT = 64
};

static const struct {
    const char *name;
    enum platform_state state;
} states[] = {
    {"RUNNING", PLATFORM_RUNNING},     {"UPDATING", PLATFORM_RUNNING},
    {"CANCELLING", PLATFORM_STOPPING}, {"CANCELLED", PLATFORM_STOPPED},
    {"SUCCEEDED", PLATFORM_SUCCEEDED}, {"FAILED", PLATFORM_FAILED},
    {"EXPIRED", PLATFORM_FAILED},      {"PARTIALLY_SUCCEEDED", PLATFORM_FAILED},
};

static void read_pools(struct pool *pool, const cJSON *pools, struct platform_job *job)
{
    const cJSON *env = json_get(json_get(cJSON_GetArrayItem(pools, 0), "containerSpec"), "env"),
                *item;
    cJSON_ArrayForEach (item, pools)
        job->nodes += (int64_t)MIN(MAX(json_number(item, "replicaCount", 0), 0), JOB_NODE_LIMIT);
    cJSON_ArrayForEach (item, env) {
        if (!text_equal(json_text(item, "name", ""), VERTEX_RECORD))
            continue;
        char *rest = pool_string(pool, json_text(item, "value", ""));
        job->id = text_split(&rest, ' ');
        job->cluster = text_split(&rest, ' ');
        job->store = rest ? url_unescape(pool, text_split(&rest, ' '), false) : NULL;
    }
}

/* False if it is not one of dtrain's. */
static bool read_job(struct pool *pool, const cJSON *json, struct platform_job *job)
{
    const char *state = json_text(json, "state", ""), *brief = text_after(state, "JOB_STATE_");
    *job = (struct platform_job){
        .handle = pool_string(pool, path_base(json_text(json, "name", ""))),
        .state = PLATFORM_QUEUED,
        .native_state = pool_string(pool, brief ? brief : state),
        .reason = json_copy_text(pool, json_get(json, "error"), "message"),
        .submitted_s = time_from_iso(json_text(json, "createTime", "")),
    };
    for (size_t i = 0; i < COUNT_OF(states); i++)
        if (text_equal(job->native_state, states[i].name))
            job->state = states[i].state;
    if (job->state == PLATFORM_FAILED)
        job->exit_code = cloud_exit_code(job->reason, "non-zero status of ");
    read_pools(pool, json_get(json_get(json, "jobSpec"), "workerPoolSpecs"), job);
    job->results = json_copy_text(pool, json_get(json_get(json, "jobSpec"), "baseOutputDirectory"),
                                  "outputUriPrefix");
    return job->id && job->cluster && text_is_name(job->id, NAME_LIMIT) &&
           text_is_name(job->cluster, NAME_LIMIT) && text_is_name(job->handle, NAME_LIMIT);
}

static int list_where(struct platform *platform, const char *filter, struct platform_jobs *out,
                      struct dt_err *err)
{
    struct pool *pool = platform->pool;
    const char *token = "";
    *out = (struct platform_jobs){0};
    do {
        const char *query =
            pool_printf(pool, "?filter=%s&pageSize=100%s%s", url_escape(pool, filter, ""),
                        *token ? "&pageToken=" : "", url_escape(pool, token, ""));
        AUTO(json_free)
        cJSON *reply = vertex_call(
            platform, &(struct vertex_call){.url = vertex_jobs_url(platform, query)}, err);
        if (!reply)
            return -1;
        const cJSON *jobs = json_get(reply, "customJobs"), *item;
        cJSON_ArrayForEach (item, jobs) {
            struct platform_job job;
            if (read_job(pool, item, &job))
                POOL_APPEND(pool, out->items, out->count, job);
        }
        token = pool_string(pool, json_text(reply, "nextPageToken", ""));
    } while (*token);
    return 0;
}

static int list(struct platform *platform, struct platform_jobs *out, struct dt_err *err)
{
    return list_where(platform, "labels." VERTEX_LABEL ":*", out, err);
}

static int read_reply(struct platform *platform, const cJSON *reply, struct platform_job *out,
                      struct dt_err *err)
{
    if (reply && !read_job(platform->pool, reply, out))
        return dt_fail(err, DT_EUNAVAILABLE, NULL, "Google's reply does not describe the job");
    return reply ? 0 : -1;
}

static int poll_job(struct platform *platform, const struct platform_job *job,
                    struct platform_job *out, struct dt_err *err)
{
    const char *url = vertex_jobs_url(platform, pool_printf(platform->pool, "/%s", job->handle));
    AUTO(json_free) cJSON *reply = vertex_call(platform, &(struct vertex_call){.url = url}, err);
    return read_reply(platform, reply, out, err);
}

static int cancel(struct platform *platform, const struct platform_job *job, struct dt_err *err)
{
    const char *url =
        vertex_jobs_url(platform, pool_printf(platform->pool, "/%s:cancel", job->handle));
    AUTO(json_free) cJSON *body = cJSON_CreateObject();
    AUTO(json_free)
    cJSON *reply = vertex_call(platform, &(struct vertex_call){url, .body = body}, err);
    struct platform_job now;
    bool is_over = reply || (err->code == DT_ESTATE &&
                             poll_job(platform, job, &now, &(struct dt_err){0}) == 0 &&
                             (platform_job_is_over(&now) || now.state == PLATFORM_STOPPING));
    return is_over ? 0 : -1;
}

/* Returns whether the job exists. If two sendings made one each, all but one are cancelled. */
static int find_again(struct platform *platform, const struct submission *submission,
                      struct platform_job *kept, struct dt_err *err)
{
    struct pool *pool = platform->pool;
    struct platform_jobs jobs;
    const char *filter =
        pool_printf(pool, "labels." VERTEX_JOB_LABEL "=\"%s\"", vertex_label(pool, submission->id));
    if (list_where(platform, filter, &jobs, err) < 0)
        return -1;
    for (size_t i = 0; i < jobs.count; i++) {
        const struct platform_job *job = &jobs.items[i];
        if (!text_equal(job->id, submission->id) || !text_equal(job->cluster, platform->cluster))
            continue;
        if (!kept->handle)
            *kept = *job;
        else if (!text_equal(job->handle, kept->handle) && cancel(platform, job, err) < 0)
            return -1;
    }
    return kept->handle != NULL;
}

/* The API has no token that makes a create safe to repeat, so only a listing can tell. */
static int create(struct platform *platform, const struct submission *submission, const cJSON *body,
                  struct platform_job *out, struct dt_err *err)
{
    for (int sends = 1;; sends++) {
        struct vertex_call call = {vertex_jobs_url(platform, ""), body, .is_once = true};
        AUTO(json_free) cJSON *reply = vertex_call(platform, &call, err);
        struct dt_err ignored;
        if (read_reply(platform, reply, out, err) == 0) {
            if (sends > 1 && find_again(platform, submission, out, &ignored) < 0)
                say_warning("the job was sent twice; see that `dtrain jobs` shows it once");
            return 0;
        }
        if (sends == 1 && (!call.was_sent || !dt_err_is_transient(err)))
            return -1;
        *out = (struct platform_job){0};
        int found = find_again(platform, submission, out, &ignored);
        for (int looks = 1; !found && looks < LOOKS; looks++) {
            clock_sleep(LOOK_PAUSE_MS);
            found = find_again(platform, submission, out, &ignored);
        }
        if (found > 0)
            return 0;
        if (found < 0 || sends == SENDS || !dt_err_is_transient(err)) {
            dt_err_hint(err, UNSURE_HINT);
            return -1;
        }
    }
}

static void hint_at_acting_as(const struct platform *platform, const struct submission *submission,
                              struct dt_err *err)
{
    if (submission->settings.service_account)
        dt_err_hint(err,
                    "besides roles/aiplatform.user in %.64s, you need roles/iam.serviceAccountUser "
                    "on %.120s, to act as it",
                    platform->target.project, submission->settings.service_account);
}

static int check(struct platform *platform, const struct submission *submission, struct dt_err *err)
{
    AUTO(json_free) cJSON *body = vertex_describe(platform, submission, err);
    return body ? 0 : -1;
}

static int submit(struct platform *platform, const struct submission *submission,
                  struct platform_job *out, struct dt_err *err)
{
    AUTO(json_free) cJSON *body = vertex_describe(platform, submission, err);
    if (!body)
        return -1;
    if (submission->is_dry) {
        cloud_print_request(vertex_jobs_url(platform, ""), body);
        return 0;
    }
    if (create(platform, submission, body, out, err) == 0)
        return 0;
    if (err->code == DT_EDENIED || strstr(err->msg, "act as"))
        hint_at_acting_as(platform, submission, err);
    cloud_hide_token(submission, err);
    return -1;
}

const struct platform_ops vertex_platform = {
    .name = "vertex",
    .settings = "project region image gpu gpus vram spot disk machine-type service-account "
                "flex-start reservation results-store",
    .runs_images = true,
    .poll_ms = SECONDS(3), /* a project may search its logs once a second */
    .log_lag_ms = SECONDS(20),
    .console = NO_SHELL_HINT,
    .open = vertex_open,
    .submit = submit,
    .list = list,
    .poll = poll_job,
    .read_log = vertex_read_log,
    .cancel = cancel,
    .check = check,
    .results = &vertex_results,
};
