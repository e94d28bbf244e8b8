/* Finding the project and region, and making calls. */
#include <string.h>

#include "common/env.h"
#include "common/files.h"
#include "common/ini.h"
#include "common/text.h"
#include "common/web/url.h"
#include "coordinator/platforms/vertex/vertex.h"
#include "storage/google.h"

#define URL_VARIABLE "DTRAIN_VERTEX_URL"
#define DEFAULT_REGION "us-central1"
#define LOGIN_HINT "`gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS"

static int read_gcloud_settings(struct pool *pool, struct ini *ini, struct dt_err *err)
{
    const char *folder = google_config_folder(pool);
    const char *name = cloud_variable(pool, (const char *[]){"CLOUDSDK_ACTIVE_CONFIG_NAME", NULL});
    AUTO(buf_free) struct buf active = {0};
    if (!name && file_read_text(path_join(pool, folder, "active_config"), KIB, &active, err) == 0)
        name = text_trim(buf_text(&active));
    return ini_read(
        pool,
        pool_printf(pool, "%s/configurations/config_%s", folder, name && *name ? name : "default"),
        ini, err);
}

static void fall_back(const char **value, const char *otherwise)
{
    if (!*value && otherwise && *otherwise)
        *value = otherwise;
}

int vertex_open(struct platform *platform, struct dt_err *err)
{
    static const char *const projects[] = {"GOOGLE_CLOUD_PROJECT", "CLOUDSDK_CORE_PROJECT",
                                           "GCLOUD_PROJECT", NULL};
    static const char *const regions[] = {"GOOGLE_CLOUD_REGION", "CLOUD_ML_REGION",
                                          "CLOUDSDK_AI_REGION", NULL};
    struct pool *pool = platform->kept_pool;
    struct settings *target = &platform->target;
    struct google *google = platform->state = POOL_NEW(pool, struct google, 1);
    google->pool = pool;
    fall_back(&target->project, cloud_variable(pool, projects));
    fall_back(&target->region, cloud_variable(pool, regions));
    struct ini gcloud = {0};
    if ((!target->project || !target->region) && read_gcloud_settings(pool, &gcloud, err) < 0)
        return -1;
    fall_back(&target->project, ini_get(&gcloud, "core", "project"));
    fall_back(&target->region, ini_get(&gcloud, "ai", "region"));
    fall_back(&target->region, ini_get(&gcloud, "compute", "region"));
    fall_back(&target->region, DEFAULT_REGION);
    if (!target->project && google_read_file(google, err) < 0)
        return -1;
    fall_back(&target->project, google->project);
    fall_back(&target->project, google->quota_project);
    /* An old project's id starts with its domain and a colon. */
    const char *colon = target->project ? strchr(target->project, ':') : NULL;
    if (cloud_check_name(colon ? colon + 1 : target->project, "Google Cloud project",
                         "--project ID, or `gcloud config set project ID`", err) < 0)
        return -1;
    return cloud_check_name(target->region, "region", "--region " DEFAULT_REGION, err);
}

static char *service_url(struct pool *pool, const char *service, const char *path)
{
    const char *origin = cloud_variable(pool, (const char *[]){URL_VARIABLE, NULL});
    return path_join(
        pool, origin ? origin : pool_printf(pool, "https://%s.googleapis.com", service), path);
}

char *vertex_jobs_url(const struct platform *platform, const char *rest)
{
    struct pool *pool = platform->pool;
    const struct settings *target = &platform->target;
    return service_url(pool, pool_printf(pool, "%s-aiplatform", target->region),
                       pool_printf(pool, "v1/projects/%s/locations/%s/customJobs%s",
                                   url_escape(pool, target->project, ":"), target->region, rest));
}

char *vertex_logs_url(struct pool *pool)
{
    return service_url(pool, "logging", "v2/entries:list");
}

static int judge(struct web_reply *reply, const cJSON *json, struct dt_err *err)
{
    if (reply->status / 100 == 2)
        return cJSON_IsObject(json)
                   ? 0
                   : dt_fail(err, DT_EUNAVAILABLE, NULL, "Google's reply is not JSON");
    const cJSON *error = json_get(json, "error");
    const char *said = json_text(error, "message", "no reason given");
    /* A lack of GPU quota has the status of too many requests, but no pause cures it. */
    if (reply->status == 429 && strstr(said, "exceed quota limits")) {
        reply->is_throttled = false;
        return dt_fail(err, DT_ELIMIT,
                       "another --gpu or --region, or ask for more at "
                       "console.cloud.google.com/iam-admin/quotas",
                       "the project's quota is too small: %.600s", said);
    }
    if (reply->status == 401)
        return dt_fail(err, DT_EDENIED, LOGIN_HINT, "Google refused the credentials: %.600s", said);
    if (reply->status == 403)
        return dt_fail(
            err, DT_EDENIED,
            "check --project; its credentials need roles/aiplatform.user and roles/logging.viewer",
            "Google refused: %.600s", said);
    enum dt_code code = DT_EINVAL;
    if (reply->status == 404)
        code = DT_ENOTFOUND;
    else if (text_equal(json_text(error, "status", ""), "FAILED_PRECONDITION"))
        code = DT_ESTATE;
    else if (reply->status >= 500 || reply->status == 429 || reply->status == 408)
        code = DT_EUNAVAILABLE;
    return dt_fail(err, code, code == DT_ENOTFOUND ? "check --project and --region" : NULL,
                   "Google answered: %.600s (HTTP %d)", said, reply->status);
}

static int authorize(struct google *google, struct pool *pool, struct web_request *request,
                     struct dt_err *err)
{
    if (google_get_token(google, err) < 0) {
        if (!dt_err_is_transient(err))
            dt_err_set(err, DT_EDENIED, LOGIN_HINT, "the credentials are unusable: %s", err->msg);
        return -1;
    }
    if (!*google->token.text)
        return dt_fail(err, DT_EDENIED, LOGIN_HINT, "there are no credentials for Google Cloud");
    request->bearer = google->token.text;
    request->headers = (struct strings){0};
    if (*google->quota_project)
        strings_add(pool, &request->headers,
                    pool_printf(pool, "X-Goog-User-Project: %s",
                                url_escape(pool, google->quota_project, ":")));
    return 0;
}

static cJSON *send_once(const struct web_request *request, struct web_reply *reply,
                        struct dt_err *err)
{
    if (http_send(request, reply, err) < 0) {
        dt_err_prefix(err, "cannot reach Google Cloud");
        dt_err_hint(err, "check the network, and %s",
                    env_own(URL_VARIABLE) ? URL_VARIABLE : "--region");
        return NULL;
    }
    cJSON *json = cJSON_Parse(buf_text(&reply->body));
    if (judge(reply, json, err) < 0)
        json_free(&json);
    return json;
}

cJSON *vertex_call(struct platform *platform, struct vertex_call *call, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(web_reply_free) struct web_reply reply = {0};
    struct google *google = platform->state;
    struct web_request request = {call->body ? "POST" : "GET", .url = call->url};
    web_set_body(&request, JSON_TYPE, call->body ? cloud_json_text(&pool, call->body) : NULL);
    for (int tries = 1; authorize(google, &pool, &request, err) == 0; tries++) {
        cJSON *json = send_once(&request, &reply, err);
        call->was_sent = !reply.is_throttled;
        call->answered_s = cloud_reply_time(&reply);
        if (json)
            return json;
        if (reply.status == 401 && tries == 1) /* the token may have run out while we slept */
            google->token.renew_at = 0;
        else if (!http_back_off(&reply, tries, !call->is_once, err))
            break;
    }
    return NULL;
}
