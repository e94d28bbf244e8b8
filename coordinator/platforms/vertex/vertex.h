/* Vertex AI's custom jobs, with their output in Cloud Logging. */
#pragma once

#include "coordinator/platforms/cloud/cloud.h"

#define VERTEX_LABEL "dtrain" /* on all our jobs, with CLOUD_FORMAT as its value */
#define VERTEX_SCHEME "gs://"
#define VERTEX_JOB_LABEL "dtrain_job"
/* Labels have no capitals, so a variable holds the rest: "ID CLUSTER STORE", the last escaped. */
#define VERTEX_RECORD "DTRAIN_SUBMITTED"

struct vertex_call {
    const char *url;
    const cJSON *body; /* NULL for a GET */
    bool is_once;      /* never sent again, unless it was throttled */
    bool was_sent;     /* set by the call, as is the next */
    int64_t answered_s;
};

int vertex_open(struct platform *platform, struct dt_err *err);
/* `rest` follows ".../customJobs". */
char *vertex_jobs_url(const struct platform *platform, const char *rest);
char *vertex_logs_url(struct pool *pool);
cJSON *vertex_call(struct platform *platform, struct vertex_call *call, struct dt_err *err);

char *vertex_label(struct pool *pool, const char *text);
/* The CustomJob to create. */
cJSON *vertex_describe(struct platform *platform, const struct submission *submission,
                       struct dt_err *err);
int vertex_read_log(struct platform *platform, const struct platform_job *job,
                    struct log_reading *reading, struct dt_err *err);

extern const struct results_ops vertex_results;
