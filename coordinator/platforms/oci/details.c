/* A submission as a job, with one node group if it has several nodes, and as that job's run. */
#include <math.h>
#include <string.h>

#include "common/clock.h"
#include "common/text.h"
#include "coordinator/platforms/cloud/machine_type.h"
#include "coordinator/platforms/oci/oci.h"
#include "coordinator/ui/say.h"

#define CPU_SHAPE "VM.Standard.E4.Flex"

enum {
    COMMAND_LIMIT = 2047,
    VARIABLES_LIMIT = 20000,
    TAG_LIMIT = 256,
    MOST_FREE_TAGS = 10,
    LEAST_DISK_GB = 50,
    DEFAULT_DISK_GB = 100,
    DEFAULT_CPUS = 2,
    MEMORY_GB_A_CPU = 16
};

static const char *const entrypoint[] = {"dtrain-agent", "run", "--line-numbers"};

static const struct machine_type shapes[] = {
    {"VM.GPU.A10.1", "A10", 1, 24, NULL},      {"VM.GPU.A10.2", "A10", 2, 24, NULL},
    {"BM.GPU.A10.4", "A10", 4, 24, NULL},      {"VM.GPU3.1", "V100", 1, 16, NULL},
    {"VM.GPU3.2", "V100", 2, 16, NULL},        {"VM.GPU3.4", "V100", 4, 16, NULL},
    {"BM.GPU4.8", "A100", 8, 40, NULL},        {"BM.GPU.L40S-NC.4", "L40S", 4, 48, NULL},
    {"BM.GPU.A100-v2.8", "A100", 8, 80, NULL}, {"BM.GPU.H100.8", "H100", 8, 80, NULL},
    {"BM.GPU.H200.8", "H200", 8, 141, NULL},   {0},
};

static const char *choose_shape(const struct submission *submission, struct dt_err *err)
{
    if (submission->settings.machine_type)
        return submission->settings.machine_type;
    if (!requirements_has_gpus(&submission->requirements)) {
        if (!submission->is_checked)
            say("no --gpu was asked for, so the job runs on the CPUs of " CPU_SHAPE);
        return CPU_SHAPE;
    }
    const struct machine_type *shape = machine_type_choose(shapes, &submission->requirements, err);
    return shape ? shape->name : NULL;
}

static size_t total_length(const struct strings *texts)
{
    size_t length = 0;
    for (size_t i = 0; i < texts->count; i++)
        length += strlen(texts->items[i]);
    return length;
}

static int check(const struct platform *platform, const struct submission *submission,
                 const struct strings *words, const struct strings *env, struct dt_err *err)
{
    const struct settings *settings = &submission->settings;
    size_t command = total_length(&(struct strings){(char **)entrypoint, COUNT_OF(entrypoint)}) +
                     total_length(words);
    if (command > COMMAND_LIMIT)
        return dt_fail(err, DT_EUSAGE, "put the arguments in a file in the image",
                       "the command has %zu bytes, and OCI takes %d", command, COMMAND_LIMIT);
    if (total_length(env) > VARIABLES_LIMIT)
        return dt_fail(err, DT_EUSAGE, "set some in the image",
                       "the variables have %zu bytes, and OCI takes %d", total_length(env),
                       VARIABLES_LIMIT);
    if ((submission->store && strlen(submission->store) > TAG_LIMIT) ||
        (submission->results && strlen(submission->results) > TAG_LIMIT))
        return dt_fail(err, DT_EUSAGE, NULL,
                       "the addresses of the checkpoints and the results are kept in tags, so each "
                       "may have %d bytes",
                       TAG_LIMIT);
    if ((settings->log || settings->log_group) &&
        cloud_check_name(settings->log_group, "log group", "--log-group OCID", err) < 0)
        return -1;
    if (cloud_check_name(platform->target.project, "Data Science project", "--project OCID", err) <
        0)
        return -1;
    return cloud_check_text(submission, err);
}

static void add_own_tags(struct platform *platform, const struct submission *submission,
                         cJSON *tags)
{
    const char *const own[][2] = {
        {OCI_TAG_FORMAT, CLOUD_FORMAT},
        {OCI_TAG_ID, submission->id},
        {OCI_TAG_CLUSTER, platform->cluster},
        {OCI_TAG_NODES, pool_printf(platform->pool, "%lld", (long long)submission->nodes)},
        {OCI_TAG_STORE, submission->store},
        {OCI_TAG_RESULTS, submission->results},
        {OCI_TAG_LOG_GROUP, submission->settings.log_group},
    };
    for (size_t i = 0; i < COUNT_OF(own); i++)
        if (own[i][1] && cJSON_GetArraySize(tags) < MOST_FREE_TAGS && !json_get(tags, own[i][0]))
            cJSON_AddStringToObject(tags, own[i][0], own[i][1]);
}

static cJSON *object_at(cJSON *parent, const char *key)
{
    return json_get(parent, key) ? json_get(parent, key) : json_add_object(parent, key);
}

static void add_users_tags(const struct job_extras *extras, bool is_run, cJSON *details)
{
    cJSON *free_form = object_at(details, "freeformTags");
    for (size_t i = 0; i < extras->tag_count; i++) {
        const struct job_tag *tag = &extras->tags[i];
        if (tag->space)
            cJSON_AddStringToObject(object_at(object_at(details, "definedTags"), tag->space),
                                    tag->name, tag->value);
        else if (!is_run || (cJSON_GetArraySize(free_form) < MOST_FREE_TAGS &&
                             !json_get(free_form, tag->name)))
            cJSON_AddStringToObject(free_form, tag->name, tag->value);
        else
            say_warning("the tag %s is on the job alone, as its run has no room for it", tag->name);
    }
}

/* dtrain reads only the run's tags, so on the job the user's come first. */
static cJSON *describe_either(struct platform *platform, const struct submission *submission,
                              bool is_run)
{
    cJSON *details = cJSON_CreateObject();
    cJSON_AddStringToObject(details, "projectId", platform->target.project);
    cJSON_AddStringToObject(details, "compartmentId", platform->target.compartment);
    cJSON_AddStringToObject(details, "displayName", submission->title);
    if (!is_run)
        add_users_tags(&submission->extras, false, details);
    add_own_tags(platform, submission, object_at(details, "freeformTags"));
    if (is_run)
        add_users_tags(&submission->extras, true, details);
    return details;
}

static void add_machine(cJSON *holder, const struct submission *submission, const char *shape)
{
    const struct settings *settings = &submission->settings;
    double disk_gb =
        submission->requirements.disk_gb > 0 ? submission->requirements.disk_gb : DEFAULT_DISK_GB;
    cJSON *machine = json_add_object(holder, "jobInfrastructureConfigurationDetails");
    bool is_alone = submission->nodes == 1;
    cJSON_AddStringToObject(machine, "jobInfrastructureType",
                            !is_alone          ? "MULTI_NODE"
                            : settings->subnet ? "STANDALONE"
                                               : "ME_STANDALONE");
    if (is_alone && settings->subnet)
        cJSON_AddStringToObject(machine, "subnetId", settings->subnet);
    cJSON_AddStringToObject(machine, "shapeName", shape);
    cJSON_AddNumberToObject(machine, "blockStorageSizeInGBs", ceil(MAX(disk_gb, LEAST_DISK_GB)));
    if (!text_ends_with(shape, ".Flex"))
        return;
    double cpus = settings->cpus > 0 ? settings->cpus : DEFAULT_CPUS;
    cJSON *size = json_add_object(machine, "jobShapeConfigDetails");
    cJSON_AddNumberToObject(size, "ocpus", cpus);
    cJSON_AddNumberToObject(size, "memoryInGBs",
                            settings->memory_gb > 0 ? settings->memory_gb : cpus * MEMORY_GB_A_CPU);
}

static cJSON *add_settings(struct pool *pool, cJSON *holder, const struct strings *env)
{
    cJSON *settings = json_add_object(holder, "jobConfigurationDetails");
    cJSON_AddStringToObject(settings, "jobType", "DEFAULT");
    cJSON *variables = json_add_object(settings, "environmentVariables");
    for (size_t i = 0; i < env->count; i++) {
        char *value = pool_string(pool, env->items[i]);
        const char *name = text_split(&value, '=');
        cJSON_AddStringToObject(variables, name, value ? value : "");
    }
    return settings;
}

static void add_container(cJSON *holder, const char *image, const struct strings *words)
{
    cJSON *container = json_add_object(holder, "jobEnvironmentConfigurationDetails");
    cJSON_AddStringToObject(container, "jobEnvironmentType", "OCIR_CONTAINER");
    cJSON_AddStringToObject(container, "image", image);
    cJSON_AddItemToObject(container, "entrypoint",
                          cJSON_CreateStringArray(entrypoint, COUNT_OF(entrypoint)));
    cJSON_AddItemToObject(
        container, "cmd",
        cJSON_CreateStringArray((const char *const *)words->items, (int)words->count));
}

static void add_logging(cJSON *job, const struct submission *submission)
{
    const struct settings *settings = &submission->settings;
    if (!settings->log_group && !submission->is_checked)
        say_warning("with no log group, `logs` and `ps` will have nothing to show%s",
                    submission->results ? "; `fetch` gets the output, among the results" : "");
    if (!settings->log_group)
        return;
    cJSON *logging = json_add_object(job, "jobLogConfigurationDetails");
    cJSON_AddBoolToObject(logging, "enableLogging", true);
    cJSON_AddBoolToObject(logging, "enableAutoLogCreation", !settings->log);
    cJSON_AddStringToObject(logging, "logGroupId", settings->log_group);
    if (settings->log)
        cJSON_AddStringToObject(logging, "logId", settings->log);
}

static cJSON *add_node_group(cJSON *nodes, const struct submission *submission)
{
    const char *subnet = submission->settings.subnet;
    cJSON_AddStringToObject(nodes, "jobNodeType", "MULTI_NODE");
    cJSON_AddStringToObject(nodes, "startupOrder", "IN_PARALLEL");
    cJSON *network = json_add_object(nodes, "jobNetworkConfiguration");
    cJSON_AddStringToObject(network, "jobNetworkType",
                            subnet ? "CUSTOM_NETWORK" : "DEFAULT_NETWORK");
    if (subnet)
        cJSON_AddStringToObject(network, "subnetId", subnet);
    cJSON *group = json_add_object(
        cJSON_AddArrayToObject(nodes, "jobNodeGroupConfigurationDetailsList"), NULL);
    cJSON_AddStringToObject(group, "name", "nodes");
    cJSON_AddNumberToObject(group, "replicas", (double)submission->nodes);
    cJSON_AddNumberToObject(group, "minimumSuccessReplicas", (double)submission->nodes);
    return group;
}

cJSON *oci_describe_job(struct platform *platform, const struct submission *submission,
                        struct dt_err *err)
{
    struct pool *pool = platform->pool;
    const char *shape = choose_shape(submission, err);
    if (!shape)
        return NULL;
    struct strings env = cloud_environment(pool, submission), words = {0};
    if (submission->results && !submission->settings.log_group)
        strings_add(pool, &words, "--results-log");
    struct strings rest = cloud_arguments(pool, submission, strstr(shape, ".GPU") != NULL,
                                          OCI_RESULTS_MOUNT, submission->id);
    strings_add_all(pool, &words, rest.items, rest.count);
    if (check(platform, submission, &words, &env, err) < 0)
        return NULL;
    cJSON *job = describe_either(platform, submission, false);
    add_logging(job, submission);
    /* What a job of one node has itself, one of several has in its node group. */
    cJSON *nodes =
        submission->nodes > 1 ? json_add_object(job, "jobNodeConfigurationDetails") : NULL;
    cJSON *holder = nodes ? add_node_group(nodes, submission) : job;
    add_machine(holder, submission, shape);
    cJSON *settings = add_settings(pool, holder, &env);
    add_container(holder, submission->requirements.image, &words);
    if (submission->time_limit_ms)
        cJSON_AddNumberToObject(nodes ? nodes : settings, "maximumRuntimeInMinutes",
                                ceil((double)submission->time_limit_ms / MINUTES(1)));
    if (oci_add_mounts(platform, submission, job, err) < 0)
        json_free(&job);
    return job;
}

cJSON *oci_describe_run(struct platform *platform, const struct submission *submission,
                        const char *job_ocid)
{
    cJSON *run = describe_either(platform, submission, true);
    cJSON_AddStringToObject(run, "jobId", job_ocid);
    return run;
}
