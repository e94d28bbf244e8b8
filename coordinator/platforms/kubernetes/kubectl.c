/* Running kubectl, and telling its complaints apart. */
#include "coordinator/platforms/kubernetes/kubernetes.h"

#include <string.h>

#include "common/clock.h"
#include "common/env.h"
#include "common/text.h"
#include "common/web/back_off.h"
#include "coordinator/base/interrupt.h"

#define PATIENCE_MS MINUTES(3)
#define REPLY_LIMIT (512 * MIB)
#define LOGIN_HINT "log in again, until `kubectl get jobs` works"
#define CONFIG_HINT "`kubectl config get-contexts`, then --context NAME"

enum {
    NAMESPACE_LIMIT = 63
};

/* The first that fits counts. Anything else is taken for a passing failure. */
static const struct complaint {
    const char *words;
    enum dt_code code;
    const char *meaning, *hint;
} complaints[] = {
    {"(AlreadyExists)", DT_EEXISTS, "", NULL},
    {"(Unauthorized)", DT_EDENIED, "the cluster refused the login: ", LOGIN_HINT},
    {"You must be logged in", DT_EDENIED, "the cluster refused the login: ", LOGIN_HINT},
    {"getting credentials", DT_EDENIED, "", LOGIN_HINT},
    {"x509:", DT_EDENIED, "", CONFIG_HINT},
    {"exceeded quota", DT_ELIMIT, "", "`kubectl describe resourcequota`"},
    {"(Forbidden)", DT_EDENIED,
     "the cluster refused: ", "--namespace NAME, one in which you have the role `edit`"},
    {"(NotFound): error when creating", DT_EINVAL, "", "`kubectl get namespaces`"},
    {"(NotFound)", DT_ENOTFOUND, "", NULL},
    {" is invalid", DT_EINVAL, "", NULL},
    {"error when creating \"STDIN\": admission", DT_EINVAL, "", NULL},
    {"(BadRequest): error when creating", DT_EINVAL, "", NULL},
    {"keeper: ", DT_EFAILED, "", NULL},
};

/* Without the lines of kubectl's own log, as "E0102 10:20:09...", its warnings and exit codes. */
static char *plain_complaint(struct pool *pool, struct buf *errors)
{
    struct strings lines = {0};
    char *rest = buf_text(errors);
    for (char *line; (line = text_split(&rest, '\n'));) {
        bool is_log = *line && strchr("IWE", *line) && strspn(line + 1, "0123456789") == 4;
        bool is_aside = text_after(line, "Warning:") || text_after(line, "command terminated");
        if (*text_trim(line) && !is_log && !is_aside)
            strings_add(pool, &lines, text_trim(line));
    }
    return lines.count ? strings_join(pool, &lines, " ") : "it gave no reason";
}

static int explain(struct buf *errors, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *said = plain_complaint(&pool, errors);
    for (const struct complaint *one = complaints; one < complaints + COUNT_OF(complaints); one++)
        if (strstr(said, one->words))
            return dt_fail(err, one->code, one->hint, "%s%.700s", one->meaning, said);
    return dt_fail(err, DT_EUNAVAILABLE, "`kubectl get jobs`, to see if the cluster answers",
                   "kubectl: %.700s", said);
}

static bool keep_all(void *unused, struct buf *output)
{
    (void)unused;
    return output->len <= REPLY_LIMIT;
}

int kubectl_once(struct platform *platform, const struct kubectl_call *call, struct buf *out,
                 struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const struct settings *target = &platform->target;
    struct strings argv = {0};
    strings_add(&pool, &argv, "kubectl");
    if (target->context)
        strings_add(&pool, &argv, pool_printf(&pool, "--context=%s", target->context));
    if (target->namespace)
        strings_add(&pool, &argv, pool_printf(&pool, "--namespace=%s", target->namespace));
    for (const char *const *word = call->words; *word; word++)
        strings_add(&pool, &argv, *word);
    AUTO(captured_free) struct captured result = {0};
    struct drain drain = call->drain.take ? call->drain : (struct drain){.take = keep_all};
    if (spawn_drain(argv.items, call->input ? call->input : "", call->input_size, PATIENCE_MS,
                    drain, &result, err) < 0) {
        if (err->code == DT_ENOTFOUND)
            dt_err_set(err, DT_EUNSUPPORTED, "install it, as dtrain reaches Kubernetes through it",
                       "kubectl is not on the PATH");
        return -1;
    }
    if (result.exit_code)
        return explain(&result.errors, err);
    if (out)
        buf_add(out, buf_text(&result.output), result.output.len);
    return 0;
}

bool kubectl_may_retry(int failures, struct dt_err *err)
{
    int64_t pause_ms;
    struct setback setback = {failures, .is_repeatable = err->code != DT_ETIMEOUT,
                              .is_throttled = strstr(err->msg, "(TooManyRequests)")};
    if (!back_off_plan(setback, err, &pause_ms))
        return false;
    clock_sleep(pause_ms);
    return interrupt_pause(0, err) == 0;
}

int kubectl(struct platform *platform, const struct kubectl_call *call, struct buf *out,
            struct dt_err *err)
{
    for (int failures = 1; kubectl_once(platform, call, out, err) < 0; failures++)
        if (!kubectl_may_retry(failures, err))
            return -1;
    return 0;
}

static cJSON *parse(struct buf *reply, struct dt_err *err)
{
    cJSON *json = cJSON_Parse(buf_text(reply));
    if (cJSON_IsObject(json))
        return json;
    cJSON_Delete(json);
    dt_err_set(err, DT_EPROTO, NULL, "kubectl's answer is not JSON: %.100s", buf_text(reply));
    return NULL;
}

cJSON *kubectl_get(struct platform *platform, const char *what, const char *filter,
                   struct dt_err *err)
{
    AUTO(buf_free) struct buf reply = {0};
    struct kubectl_call call = {.words = WORDS("get", what, "--output=json", filter)};
    return kubectl(platform, &call, &reply, err) < 0 ? NULL : parse(&reply, err);
}

int kubectl_patch_job(struct platform *platform, const char *name, json_t *patch,
                      struct dt_err *err)
{
    const char *text = json_take_text(platform->pool, patch);
    struct kubectl_call call = {.words =
                                    WORDS("patch", "job", name, "--type=merge", "--patch", text)};
    return kubectl(platform, &call, NULL, err);
}

/* In a pod with no kubeconfig, kubectl has no context, and finds the cluster by itself. */
static int complete_target(struct platform *platform, struct dt_err *err)
{
    struct settings *target = &platform->target;
    AUTO(buf_free) struct buf reply = {0};
    struct kubectl_call call = {.words = WORDS("config", "view", "--minify", "--output=json")};
    if (kubectl_once(platform, &call, &reply, err) < 0) {
        if (err->code == DT_EUNSUPPORTED)
            return -1;
        if (!target->context && env_own("KUBERNETES_SERVICE_HOST"))
            return 0;
        return dt_fail(err, DT_EUSAGE, CONFIG_HINT, "no cluster is chosen: %s", err->msg);
    }
    AUTO(json_free) cJSON *config = parse(&reply, err);
    if (!config)
        return -1;
    const cJSON *context = cJSON_GetArrayItem(json_get(config, "contexts"), 0);
    const char *namespace = object_text(context, "context", "namespace");
    target->context = json_copy_text(platform->kept_pool, context, "name");
    if (!target->namespace)
        target->namespace = pool_string(platform->kept_pool, *namespace ? namespace : "default");
    return 0;
}

int kubernetes_open(struct platform *platform, struct dt_err *err)
{
    const struct settings *target = &platform->target;
    if (target->namespace && !text_is_name(target->namespace, NAMESPACE_LIMIT))
        return dt_fail(err, DT_EUSAGE, "`kubectl get namespaces`", "'%.100s' is no namespace",
                       target->namespace);
    if (target->context && !*target->context)
        return dt_fail(err, DT_EUSAGE, CONFIG_HINT, "--context is empty");
    return target->context && target->namespace ? 0 : complete_target(platform, err);
}

int kubernetes_follow_kubectl(struct platform *platform, struct dt_err *err)
{
    struct settings *target = &platform->target;
    target->context = target->given.context ? target->context : NULL;
    target->namespace = target->given.namespace ? target->namespace : NULL;
    return complete_target(platform, err);
}
