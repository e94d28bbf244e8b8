/* A submission as a job with one node group, and as that job's run. */
#include <math.h>
#include <string.h>

#include "common/clock.h"
#include "common/text.h"
#include "coordinator/providers/cloud/machine_type.h"
#include "coordinator/providers/oci/oci.h"
#include "coordinator/ui/say.h"

#define CPU_SHAPE "VM.Standard.E4.Flex"

enum {
    COMMAND_LIMIT = 2047,
    VARIABLES_LIMIT = 20000,
    TAG_LIMIT = 256,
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
    if (submission->placement.machine_type)
        return submission->placement.machine_type;
    if (!want_has_gpus(&submission->want)) {
        say("no --gpu was asked for, so the job runs on the CPUs of " CPU_SHAPE);
        return CPU_SHAPE;
    }
    const struct machine_type *shape = machine_type_choose(shapes, &submission->want, err);
    return shape ? shape->name : NULL;
}

static size_t total_length(const struct strings *texts)
{
    size_t length = 0;
    for (size_t i = 0; i < texts->count; i++)
        length += strlen(texts->items[i]);
    return length;
}

static int check(const struct job_provider *provider, const struct submission *submission,
                 const struct strings *env, struct dt_err *err)
{
    const struct placement *placement = &submission->placement;
    size_t command = total_length(&(struct strings){(char **)entrypoint, COUNT_OF(entrypoint)}) +
                     total_length(&submission->arguments);
    if (command > COMMAND_LIMIT)
        return dt_fail(err, DT_EUSAGE, "put the arguments in a file in the image",
                       "the command has %zu bytes, and OCI takes %d", command, COMMAND_LIMIT);
    if (total_length(env) > VARIABLES_LIMIT)
        return dt_fail(err, DT_EUSAGE, "set some in the image",
                       "the variables have %zu bytes, and OCI takes %d", total_length(env),
                       VARIABLES_LIMIT);
    if (submission->store && strlen(submission->store) > TAG_LIMIT)
        return dt_fail(err, DT_EUSAGE, NULL,
                       "the checkpoint store is kept in a tag, so its address may have %d bytes",
                       TAG_LIMIT);
    if ((placement->log || placement->log_group) &&
        cloud_check_name(placement->log_group, "log group", "--log-group OCID", err) < 0)
        return -1;
    if (cloud_check_name(provider->venue.project, "Data Science project", "--project OCID", err) <
        0)
        return -1;
    return cloud_check_text(submission, err);
}

static cJSON *describe_either(struct job_provider *provider, const struct submission *submission)
{
    cJSON *details = cJSON_CreateObject();
    cJSON_AddStringToObject(details, "projectId", provider->venue.project);
    cJSON_AddStringToObject(details, "compartmentId", provider->venue.compartment);
    cJSON_AddStringToObject(details, "displayName", submission->title);
    cJSON *tags = json_add_object(details, "freeformTags");
    cJSON_AddStringToObject(tags, OCI_TAG_FORMAT, CLOUD_FORMAT);
    cJSON_AddStringToObject(tags, OCI_TAG_ID, submission->id);
    cJSON_AddStringToObject(tags, OCI_TAG_CLUSTER, provider->cluster);
    cJSON_AddStringToObject(tags, OCI_TAG_NODES,
                            pool_printf(provider->pool, "%lld", (long long)submission->nodes));
    if (submission->store)
        cJSON_AddStringToObject(tags, OCI_TAG_STORE, submission->store);
    if (submission->placement.log_group)
        cJSON_AddStringToObject(tags, OCI_TAG_LOG_GROUP, submission->placement.log_group);
    return details;
}

static void add_machine(cJSON *group, const struct submission *submission, const char *shape)
{
    const struct placement *placement = &submission->placement;
    double disk_gb = submission->want.disk_gb > 0 ? submission->want.disk_gb : DEFAULT_DISK_GB;
    cJSON *machine = json_add_object(group, "jobInfrastructureConfigurationDetails");
    cJSON_AddStringToObject(machine, "jobInfrastructureType", "MULTI_NODE");
    cJSON_AddStringToObject(machine, "shapeName", shape);
    cJSON_AddNumberToObject(machine, "blockStorageSizeInGBs", ceil(MAX(disk_gb, LEAST_DISK_GB)));
    if (!text_ends_with(shape, ".Flex"))
        return;
    double cpus = placement->cpus > 0 ? placement->cpus : DEFAULT_CPUS;
    cJSON *size = json_add_object(machine, "jobShapeConfigDetails");
    cJSON_AddNumberToObject(size, "ocpus", cpus);
    cJSON_AddNumberToObject(size, "memoryInGBs",
                            placement->memory_gb > 0 ? placement->memory_gb
                                                     : cpus * MEMORY_GB_A_CPU);
}

static void add_container(struct pool *pool, cJSON *group, const struct submission *submission,
                          const struct strings *env)
{
    cJSON *settings = json_add_object(group, "jobConfigurationDetails");
    cJSON_AddStringToObject(settings, "jobType", "DEFAULT");
    cJSON *variables = json_add_object(settings, "environmentVariables");
    for (size_t i = 0; i < env->count; i++) {
        char *value = pool_string(pool, env->items[i]);
        const char *name = text_split(&value, '=');
        cJSON_AddStringToObject(variables, name, value ? value : "");
    }
    cJSON *container = json_add_object(group, "jobEnvironmentConfigurationDetails");
    cJSON_AddStringToObject(container, "jobEnvironmentType", "OCIR_CONTAINER");
    cJSON_AddStringToObject(container, "image", submission->want.image);
    cJSON_AddItemToObject(container, "entrypoint",
                          cJSON_CreateStringArray(entrypoint, COUNT_OF(entrypoint)));
    cJSON_AddItemToObject(container, "cmd",
                          cJSON_CreateStringArray((const char *const *)submission->arguments.items,
                                                  (int)submission->arguments.count));
}

static void add_logging(cJSON *job, const struct placement *placement)
{
    if (!placement->log_group) {
        say_warning("with no log group, OCI keeps none of the job's output, so `logs` and `ps` "
                    "will have nothing to show");
        return;
    }
    cJSON *logging = json_add_object(job, "jobLogConfigurationDetails");
    cJSON_AddBoolToObject(logging, "enableLogging", true);
    cJSON_AddBoolToObject(logging, "enableAutoLogCreation", !placement->log);
    cJSON_AddStringToObject(logging, "logGroupId", placement->log_group);
    if (placement->log)
        cJSON_AddStringToObject(logging, "logId", placement->log);
}

cJSON *oci_describe_job(struct job_provider *provider, const struct submission *submission,
                        struct dt_err *err)
{
    const char *subnet = submission->placement.subnet, *shape;
    struct strings env = cloud_environment(provider->pool, submission);
    if (check(provider, submission, &env, err) < 0 || !(shape = choose_shape(submission, err)))
        return NULL;
    cJSON *job = describe_either(provider, submission);
    add_logging(job, &submission->placement);
    cJSON *nodes = json_add_object(job, "jobNodeConfigurationDetails");
    cJSON_AddStringToObject(nodes, "jobNodeType", "MULTI_NODE");
    cJSON_AddStringToObject(nodes, "startupOrder", "IN_PARALLEL");
    if (submission->time_limit_ms)
        cJSON_AddNumberToObject(nodes, "maximumRuntimeInMinutes",
                                ceil((double)submission->time_limit_ms / MINUTES(1)));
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
    add_machine(group, submission, shape);
    add_container(provider->pool, group, submission, &env);
    return job;
}

cJSON *oci_describe_run(struct job_provider *provider, const struct submission *submission,
                        const char *job_ocid)
{
    cJSON *run = describe_either(provider, submission);
    cJSON_AddStringToObject(run, "jobId", job_ocid);
    return run;
}
