/* OCI Data Science's jobs, with their output in OCI Logging. dtrain's job is a job run,
 * of a job that is made for it alone. */
#pragma once

#include "common/ini.h"
#include "coordinator/platforms/cloud/cloud.h"

/* The free-form tags on both. */
#define OCI_TAG_FORMAT "dtrain-format"
#define OCI_TAG_ID "dtrain-job"
#define OCI_TAG_CLUSTER "dtrain-cluster"
#define OCI_TAG_NODES "dtrain-nodes"
#define OCI_TAG_STORE "dtrain-store"
#define OCI_TAG_LOG_GROUP "dtrain-log-group"
#define OCI_TAG_RESULTS "dtrain-results"

#define OCI_SCHEME "oci://"
#define OCI_OBJECTS "objectstorage" /* the service */
#define OCI_RESULTS_MOUNT "/mnt/dtrain-results"

/* A provider's state. */
struct oci_account {
    const char *path, *profile;
    struct ini config;
    const char *key;                         /* in plain PEM, once it has been needed */
    const char *log_group, *log_compartment; /* the last that was looked up, and where it is */
};

/* A remote job's detail. */
struct oci_run {
    const char *job_ocid;
    const char *log_group; /* NULL if no output is kept */
    int64_t finished_s;
};

/* oci://BUCKET@NAMESPACE/PREFIX. The namespace may be left out, and is then NULL. */
struct oci_folder {
    const char *bucket, *space, *prefix;
};

struct oci_call {
    const char *method, *url;
    const cJSON *body;
    bool creates;          /* it gets a token that makes it safe to repeat */
    const char *next_page; /* set by the call, as are the rest; NULL after the last page */
    bool may_have_acted;   /* although it failed */
    int64_t answered_s;
};

int oci_open(struct platform *platform, struct dt_err *err);
/* Adds the headers that authenticate the request, which is otherwise complete. */
int oci_sign(struct platform *platform, struct pool *pool, struct web_request *request,
             struct dt_err *err);
/* A private key's file, as PEM without a pass phrase. `pass_phrase` may be NULL. */
const char *oci_read_key(struct pool *pool, const char *path, const char *pass_phrase,
                         struct dt_err *err);

char *oci_url(const struct platform *platform, const char *service, const char *format, ...)
    PRINTF_LIKE(3, 4);
#define OCI_JOBS_URL(platform, ...) oci_url(platform, "datascience", "20190101/" __VA_ARGS__)
/* A reply with no body is an empty object. */
cJSON *oci_call(struct platform *platform, struct oci_call *call, struct dt_err *err);

int oci_folder_parse(struct pool *pool, const char *address, struct oci_folder *folder,
                     struct dt_err *err);
/* The user's, and the one for the results. A dry run leaves a file system's address as it is. */
int oci_add_mounts(struct platform *platform, const struct submission *submission, cJSON *job,
                   struct dt_err *err);
/* Finds dtrain's run by its OCID or its job's, and turns the provider to its compartment. */
int oci_find_run(struct platform *platform, const char *ocid, struct platform_job *out,
                 struct dt_err *err);

/* CreateJobDetails, and CreateJobRunDetails. */
cJSON *oci_describe_job(struct platform *platform, const struct submission *submission,
                        struct dt_err *err);
cJSON *oci_describe_run(struct platform *platform, const struct submission *submission,
                        const char *job_ocid);

int oci_read_log(struct platform *platform, const struct platform_job *job,
                 struct log_reading *reading, struct dt_err *err);

extern const struct results_ops oci_results;
extern const struct platform_ops oci_platform;
