/* What the clouds that run a job's image have in common. */
#pragma once

#include "coordinator/base/http.h"
#include "coordinator/platforms/cloud/kept_results.h"

#define CLOUD_FORMAT "1" /* of what dtrain keeps with a job */
#define NO_SHELL_HINT "`dtrain status` and `logs`; `dtrain launch -b local` runs the image here"

/* The first of these variables that is set, trimmed, or NULL. The list ends with NULL. */
const char *cloud_variable(struct pool *pool, const char *const *names);
/* `name` goes into a host name or a path. NULL is an error too. */
int cloud_check_name(const char *name, const char *what, const char *hint, struct dt_err *err);

/* The container's variables: the user's, and the token. */
struct strings cloud_environment(struct pool *pool, const struct submission *submission);
/* All that follows `dtrain-agent run`. The results go below a bucket that the platform has mounted.
 */
struct strings cloud_arguments(struct pool *pool, const struct submission *submission,
                               bool has_gpus, const char *mounted_at, const char *below);
/* The provider's `check`, as if the results were kept below `store`, which is as --results-store
 * has it. */
int cloud_check(struct platform *platform, const char *store, struct submission *submission,
                struct dt_err *err);
/* Refuses text that JSON cannot carry. */
int cloud_check_text(const struct submission *submission, struct dt_err *err);
/* A service may quote the request that it refuses. */
void cloud_hide_token(const struct submission *submission, struct dt_err *err);

char *cloud_json_text(struct pool *pool, const cJSON *json);
void cloud_print_request(const char *url, const cJSON *body); /* a POST, for --dry-run */
/* The number that follows `words` in the reason, or 0. */
int cloud_exit_code(const char *reason, const char *words);
/* The service's own time, in seconds since 1970, or 0. */
int64_t cloud_reply_time(const struct web_reply *reply);
char *cloud_time(struct pool *pool, int64_t seconds); /* as in RFC 3339 */
