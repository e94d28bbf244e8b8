#include "coordinator/pcluster/tool.h"

#include <string.h>

#include "common/clock.h"
#include "common/spawn.h"
#include "common/text.h"
#include "coordinator/ui/say.h"

#define PATIENCE_MS MINUTES(10) /* create-cluster first compiles and uploads its templates */
/* Its package imports six without asking for it. */
#define ADD_SIX "`pipx inject aws-parallelcluster six`"
#define INSTALL_IT "`pipx install aws-parallelcluster`, then " ADD_SIX "; it also needs Node.js"

static const struct cause {
    const char *sign;
    enum dt_code code;
    const char *hint;
} causes[] = {
    {"does not exist or belongs to", DT_ENOTFOUND, "`dtrain pcluster create`, or another --region"},
    {"Invalid cluster configuration", DT_EINVAL, "correct what is listed above"},
    {"locate credentials", DT_EDENIED, "`aws configure`, or set AWS_PROFILE"},
    {"security token", DT_EDENIED, "log in again, or set AWS_PROFILE"},
    {"not authorized", DT_EDENIED, "ask for ParallelCluster's user policies, which include IAM"},
    {"Node.js", DT_EUNSUPPORTED, "install Node.js"},
    {"No module named 'six'", DT_EUNSUPPORTED, ADD_SIX},
    {"invalid choice", DT_EUNSUPPORTED, "version 3 of pcluster: " INSTALL_IT},
    {"", DT_EFAILED, "its log is ~/.parallelcluster/pcluster-cli.log"},
};

struct strings pcluster_argv(const struct pcluster *pcluster, const char *operation,
                             const char *const *words)
{
    struct strings argv = {0};
    STRINGS_ADD(pcluster->pool, &argv, "pcluster", operation, "--cluster-name", pcluster->name,
                "--region", pcluster->region);
    for (; words && *words; words++)
        strings_add(pcluster->pool, &argv, *words);
    return argv;
}

static void say_findings(const cJSON *findings)
{
    const cJSON *finding;
    cJSON_ArrayForEach (finding, findings) {
        const char *level = json_text(finding, "level", "");
        if (text_equal(level, "ERROR"))
            say("error: %s", json_text(finding, "message", ""));
        else if (text_equal(level, "WARNING"))
            say_warning("%s", json_text(finding, "message", ""));
    }
}

/* A refusal is JSON on stdout. A crash ends with its cause on stderr. */
static void explain(const char *operation, const cJSON *reply, struct captured *result,
                    struct dt_err *err)
{
    const char *errors = text_trim(buf_text(&result->errors));
    const char *last_line = strrchr(errors, '\n') ? strrchr(errors, '\n') + 1 : errors;
    const char *message = json_text(reply, "message", *last_line ? last_line : "it gave no reason");
    const struct cause *cause = causes;
    while (!strstr(message, cause->sign))
        cause++;
    dt_err_set(err, cause->code, cause->hint, "`pcluster %s` failed: %s", operation, message);
}

cJSON *pcluster_call(const struct pcluster *pcluster, const char *operation,
                     const char *const *words, struct dt_err *err)
{
    AUTO(captured_free) struct captured result = {0};
    if (spawn_capture(pcluster_argv(pcluster, operation, words).items, "", 0, PATIENCE_MS, &result,
                      err) < 0) {
        if (err->code == DT_ENOTFOUND)
            dt_err_set(err, DT_EUNSUPPORTED, INSTALL_IT,
                       "this needs AWS's pcluster, which is not on the PATH");
        return NULL;
    }
    cJSON *reply = cJSON_Parse(buf_text(&result.output));
    say_findings(json_get(reply, "validationMessages"));
    say_findings(json_get(reply, "configurationValidationErrors"));
    if (!result.exit_code && cJSON_IsObject(reply))
        return reply;
    if (result.exit_code)
        explain(operation, reply, &result, err);
    else
        dt_err_set(err, DT_EPROTO, "version 3 of pcluster: " INSTALL_IT,
                   "`pcluster %s` did not print JSON", operation);
    cJSON_Delete(reply);
    return NULL;
}
