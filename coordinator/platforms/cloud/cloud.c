#include "coordinator/platforms/cloud/cloud.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "common/env.h"
#include "common/text.h"
#include "proto/token.h"

enum {
    NAME_LIMIT = 255,
    LAST_EXIT_CODE = 255
};

const char *cloud_variable(struct pool *pool, const char *const *names)
{
    for (; *names; names++) {
        const char *value = env_own(*names) ? text_trim(pool_string(pool, env_own(*names))) : "";
        if (*value)
            return value;
    }
    return NULL;
}

int cloud_check_name(const char *name, const char *what, const char *hint, struct dt_err *err)
{
    if (!name)
        return dt_fail(err, DT_EUSAGE, hint, "no %s is set", what);
    if (!text_is_name(name, NAME_LIMIT))
        return dt_fail(err, DT_EUSAGE, hint, "'%.300s' is no %s", name, what);
    return 0;
}

struct strings cloud_environment(struct pool *pool, const struct submission *submission)
{
    struct strings env = {0};
    env_put_all(pool, &env, submission->env.items, submission->env.count);
    env_set(pool, &env, TOKEN_VARIABLE, "%s", submission->token);
    return env;
}

struct strings cloud_arguments(struct pool *pool, const struct submission *submission,
                               bool has_gpus, const char *mounted_at, const char *below)
{
    struct strings words = {0};
    strings_add(pool, &words, "--login-env");
    if (has_gpus)
        strings_add(pool, &words, "--needs-gpus");
    if (submission->results)
        STRINGS_ADD(pool, &words, pool_printf(pool, "--results-to=%s", mounted_at),
                    pool_printf(pool, "--results-below=%s", below), "--results-anywhere");
    strings_add_all(pool, &words, submission->arguments.items, submission->arguments.count);
    return words;
}

int cloud_check(struct platform *platform, const char *store, struct submission *submission,
                struct dt_err *err)
{
    struct submission trial = *submission;
    trial.is_dry = true;
    trial.token = "***";
    trial.title = trial.id;
    submission->is_checked = true;
    if (!kept_results_are_declined(store) && kept_results_place(platform, store, &trial, err) < 0)
        return -1;
    return platform->ops->check(platform, &trial, err);
}

static bool is_utf8(const char *text)
{
    json_t *string = json_string(text);
    bool is_valid = string;
    json_decref(string);
    return is_valid;
}

int cloud_check_text(const struct submission *submission, struct dt_err *err)
{
    const char *hint = "put it in a file in the image";
    for (size_t i = 0; i < submission->arguments.count; i++)
        if (!is_utf8(submission->arguments.items[i]))
            return dt_fail(err, DT_EUSAGE, hint, "an argument is not UTF-8, as the API demands");
    for (size_t i = 0; i < submission->env.count; i++) {
        const char *assignment = submission->env.items[i];
        if (!is_utf8(assignment))
            return dt_fail(err, DT_EUSAGE, hint, "%.*s is not UTF-8, as the API demands",
                           (int)env_name_length(assignment), assignment);
    }
    return 0;
}

void cloud_hide_token(const struct submission *submission, struct dt_err *err)
{
    size_t length = strlen(submission->token);
    for (char *at = err->msg; length && (at = strstr(at, submission->token)); at += length)
        memset(at, '*', length);
}

char *cloud_json_text(struct pool *pool, const cJSON *json)
{
    char *printed = cJSON_PrintUnformatted(json), *text = pool_string(pool, printed ? printed : "");
    cJSON_free(printed);
    return text;
}

void cloud_print_request(const char *url, const cJSON *body)
{
    char *printed = cJSON_Print(body);
    printf("POST %s\n%s\n", url, printed ? printed : "");
    cJSON_free(printed);
}

int cloud_exit_code(const char *reason, const char *words)
{
    const char *at = reason ? strstr(reason, words) : NULL;
    long code = at ? strtol(at + strlen(words), NULL, 10) : 0;
    return code > 0 && code <= LAST_EXIT_CODE ? (int)code : 0;
}

int64_t cloud_reply_time(const struct web_reply *reply)
{
    const char *date = web_header(reply, "Date");
    struct tm parts = {0};
    return strptime(date, "%a, %d %b %Y %H:%M:%S", &parts) ? timegm(&parts) : 0;
}

char *cloud_time(struct pool *pool, int64_t seconds)
{
    char text[32] = "";
    struct tm parts;
    if (gmtime_r(&(time_t){(time_t)seconds}, &parts))
        strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%SZ", &parts);
    return pool_string(pool, text);
}
