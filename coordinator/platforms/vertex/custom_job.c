/* A submission as a CustomJob. */
#include <ctype.h>
#include <math.h>
#include <string.h>

#include "common/clock.h"
#include "common/env.h"
#include "common/text.h"
#include "common/web/url.h"
#include "coordinator/platforms/cloud/machine_type.h"
#include "coordinator/platforms/vertex/vertex.h"
#include "coordinator/ui/say.h"

#define CPU_MACHINE "n1-standard-4"
#define TAKES_ANY_GPU "n1-" /* the other families have theirs built in */
#define BUCKETS_MOUNT "/gcs"
#define LONGEST_FLEX_START_MS MINUTES(7 * 24 * 60)

enum {
    VARIABLE_LIMIT = 100,
    LEAST_DISK_GB = 100
};

static const struct machine_type machine_types[] = {
    {"n1-standard-8", "T4", 1, 16, "NVIDIA_TESLA_T4"},
    {"n1-standard-16", "T4", 2, 16, "NVIDIA_TESLA_T4"},
    {"n1-standard-32", "T4", 4, 16, "NVIDIA_TESLA_T4"},
    {"g2-standard-8", "L4", 1, 24, "NVIDIA_L4"},
    {"g2-standard-4", "L4", 1, 24, "NVIDIA_L4"},
    {"g2-standard-12", "L4", 1, 24, "NVIDIA_L4"},
    {"g2-standard-16", "L4", 1, 24, "NVIDIA_L4"},
    {"g2-standard-32", "L4", 1, 24, "NVIDIA_L4"},
    {"g2-standard-24", "L4", 2, 24, "NVIDIA_L4"},
    {"g2-standard-48", "L4", 4, 24, "NVIDIA_L4"},
    {"g2-standard-96", "L4", 8, 24, "NVIDIA_L4"},
    {"n1-standard-8", "V100", 1, 16, "NVIDIA_TESLA_V100"},
    {"n1-standard-16", "V100", 2, 16, "NVIDIA_TESLA_V100"},
    {"n1-standard-32", "V100", 4, 16, "NVIDIA_TESLA_V100"},
    {"n1-standard-64", "V100", 8, 16, "NVIDIA_TESLA_V100"},
    {"a2-highgpu-1g", "A100", 1, 40, "NVIDIA_TESLA_A100"},
    {"a2-highgpu-2g", "A100", 2, 40, "NVIDIA_TESLA_A100"},
    {"a2-highgpu-4g", "A100", 4, 40, "NVIDIA_TESLA_A100"},
    {"a2-highgpu-8g", "A100", 8, 40, "NVIDIA_TESLA_A100"},
    {"a2-megagpu-16g", "A100", 16, 40, "NVIDIA_TESLA_A100"},
    {"a2-ultragpu-1g", "A100", 1, 80, "NVIDIA_A100_80GB"},
    {"a2-ultragpu-2g", "A100", 2, 80, "NVIDIA_A100_80GB"},
    {"a2-ultragpu-4g", "A100", 4, 80, "NVIDIA_A100_80GB"},
    {"a2-ultragpu-8g", "A100", 8, 80, "NVIDIA_A100_80GB"},
    {"a3-highgpu-1g", "H100", 1, 80, "NVIDIA_H100_80GB"},
    {"a3-highgpu-2g", "H100", 2, 80, "NVIDIA_H100_80GB"},
    {"a3-highgpu-4g", "H100", 4, 80, "NVIDIA_H100_80GB"},
    {"a3-highgpu-8g", "H100", 8, 80, "NVIDIA_H100_80GB"},
    {"a3-megagpu-8g", "H100", 8, 80, "NVIDIA_H100_MEGA_80GB"},
    {"a3-ultragpu-8g", "H200", 8, 141, "NVIDIA_H200_141GB"},
    {"a4-highgpu-8g", "B200", 8, 180, "NVIDIA_B200"},
    {0},
};

/* These are sold only as Spot, with Flex-start or from a reservation. */
static const char *const never_on_demand[] = {"a3-highgpu-1g",  "a3-highgpu-2g", "a3-highgpu-4g",
                                              "a3-ultragpu-8g", "a4-highgpu-8g", NULL};

static int choose_machine(const struct submission *submission, struct machine_type *chosen,
                          struct dt_err *err)
{
    const struct requirements *requirements = &submission->requirements;
    const char *name = submission->settings.machine_type;
    for (const struct machine_type *type = machine_types; name && type->name; type++) {
        if (!text_equal(type->name, name) || text_after(name, TAKES_ANY_GPU))
            continue;
        *chosen = *type;
        if (machine_type_choose((struct machine_type[]){*type, {0}}, requirements, err))
            return 0;
        return dt_fail(err, DT_EUSAGE, "leave out either --machine-type or the flags about GPUs",
                       "%s has %d %s of %d GB", name, type->gpus, type->gpu, type->vram_gb);
    }
    if (name && requirements->gpu_name &&
        text_after(requirements->gpu_name, "NVIDIA_")) { /* newer than our table */
        *chosen = (struct machine_type){name, .gpus = (int)MAX(requirements->gpus, 1),
                                        .accelerator = requirements->gpu_name};
        return 0;
    }
    const struct machine_type *type = &(struct machine_type){.name = CPU_MACHINE};
    if (requirements_has_gpus(requirements) &&
        !(type = machine_type_choose(machine_types, requirements, err)))
        return -1;
    if (!name && !type->gpus && !submission->is_checked)
        say("no --gpu was asked for, so the job runs on the CPUs of " CPU_MACHINE);
    *chosen = *type;
    chosen->name = name ? name : type->name;
    return 0;
}

static const char *choose_strategy(const struct submission *submission,
                                   const struct machine_type *type, struct dt_err *err)
{
    const struct settings *settings = &submission->settings;
    int ways =
        submission->requirements.spot + settings->flex_start + (settings->reservation != NULL);
    bool must_queue = !ways && text_is_among(type->name, never_on_demand);
    bool queues = must_queue || settings->flex_start;
    if (ways > 1) {
        dt_err_set(err, DT_EUSAGE, NULL, "give only one of --spot, --flex-start and --reservation");
    } else if (queues && (!type->gpus || text_after(type->name, TAKES_ANY_GPU))) {
        dt_err_set(err, DT_EUSAGE, "--gpu L4, A100, H100, H200 or B200",
                   "%s cannot be had with --flex-start", type->name);
    } else if (queues && submission->time_limit_ms > LONGEST_FLEX_START_MS) {
        dt_err_set(err, DT_EUSAGE, "--max-hours 168, --spot or --reservation",
                   "with Flex-start, %s runs for at most 7 days", type->name);
    } else if (settings->reservation && !text_equal(settings->reservation, "any") &&
               !text_after(settings->reservation, "projects/")) {
        dt_err_set(err, DT_EUSAGE, NULL,
                   "--reservation is any, or projects/PROJECT/zones/ZONE/reservations/NAME");
    } else {
        if (must_queue && !submission->is_checked)
            say("%s is not sold on demand, so the job queues for it with Flex-start, for up to a "
                "day",
                type->name);
        return queues ? "FLEX_START" : submission->requirements.spot ? "SPOT" : "STANDARD";
    }
    return NULL;
}

/* The service expands $(NAME) and reads $$ as $, in arguments and variables alike. */
static const char *escape(struct pool *pool, const char *text)
{
    char *escaped = pool_alloc(pool, 2 * strlen(text) + 1);
    for (char *out = escaped; *text; *out++ = *text++)
        if (text[0] == '$' && (text[1] == '(' || text[1] == '$'))
            *out++ = '$';
    return escaped;
}

static void add_container(struct pool *pool, cJSON *container, const struct submission *submission,
                          bool has_gpus, const struct strings *env)
{
    char *below = pool_string(
        pool, submission->results ? text_after(submission->results, VERTEX_SCHEME) : "");
    const char *bucket = pool_printf(pool, BUCKETS_MOUNT "/%s", text_split(&below, '/'));
    struct strings words = cloud_arguments(pool, submission, has_gpus, bucket, below);
    cJSON_AddStringToObject(container, "imageUri", submission->requirements.image);
    cJSON_AddItemToObject(container, "command",
                          cJSON_CreateStringArray((const char *[]){"dtrain-agent", "run"}, 2));
    cJSON *args = cJSON_AddArrayToObject(container, "args");
    for (size_t i = 0; i < words.count; i++)
        cJSON_AddItemToArray(args, cJSON_CreateString(escape(pool, words.items[i])));
    cJSON *variables = cJSON_AddArrayToObject(container, "env");
    for (size_t i = 0; i < env->count; i++) {
        char *value = pool_string(pool, env->items[i]);
        const char *name = text_split(&value, '=');
        cJSON *variable = json_add_object(variables, NULL);
        cJSON_AddStringToObject(variable, "name", name);
        cJSON_AddStringToObject(variable, "value", escape(pool, value ? value : ""));
    }
}

static void add_reservation(cJSON *machine, const char *name)
{
    cJSON *affinity = json_add_object(machine, "reservationAffinity");
    bool is_any = text_equal(name, "any");
    cJSON_AddStringToObject(affinity, "reservationAffinityType",
                            is_any ? "ANY_RESERVATION" : "SPECIFIC_RESERVATION");
    if (is_any)
        return;
    cJSON_AddStringToObject(affinity, "key", "compute.googleapis.com/reservation-name");
    cJSON_AddItemToObject(affinity, "values", cJSON_CreateStringArray(&name, 1));
}

static cJSON *add_pool(struct pool *pool, cJSON *pools, int64_t replicas,
                       const struct machine_type *type, const struct submission *submission)
{
    double disk_gb = submission->requirements.disk_gb;
    cJSON *workers = json_add_object(pools, NULL),
          *machine = json_add_object(workers, "machineSpec");
    cJSON_AddStringToObject(machine, "machineType", type->name);
    if (type->gpus) {
        cJSON_AddStringToObject(machine, "acceleratorType", type->accelerator);
        cJSON_AddNumberToObject(machine, "acceleratorCount", type->gpus);
    }
    if (submission->settings.reservation)
        add_reservation(machine, submission->settings.reservation);
    cJSON_AddStringToObject(workers, "replicaCount",
                            pool_printf(pool, "%lld", (long long)replicas));
    if (disk_gb > 0)
        cJSON_AddNumberToObject(json_add_object(workers, "diskSpec"), "bootDiskSizeGb",
                                ceil(MAX(disk_gb, LEAST_DISK_GB)));
    return json_add_object(workers, "containerSpec");
}

static int check_variables(const struct strings *env, struct dt_err *err)
{
    const char *hint = "ENV in the Dockerfile";
    if (env->count > VARIABLE_LIMIT)
        return dt_fail(err, DT_EUSAGE, hint,
                       "Vertex AI takes %d variables, and with dtrain's there are %zu",
                       VARIABLE_LIMIT, env->count);
    for (size_t i = 0; i < env->count; i++)
        if (text_equal(env->items[i] + env_name_length(env->items[i]), "="))
            return dt_fail(err, DT_EUSAGE, hint, "Vertex AI takes no empty variable, such as %s",
                           env->items[i]);
    return 0;
}

char *vertex_label(struct pool *pool, const char *text)
{
    char *label = pool_string(pool, text);
    for (char *at = label; *at; at++)
        *at = (char)(*at == '.' ? '_' : tolower((unsigned char)*at));
    return label;
}

cJSON *vertex_describe(struct platform *platform, const struct submission *submission,
                       struct dt_err *err)
{
    struct pool *pool = platform->pool;
    struct machine_type type;
    const char *strategy;
    if (cloud_check_text(submission, err) < 0 || choose_machine(submission, &type, err) < 0 ||
        !(strategy = choose_strategy(submission, &type, err)))
        return NULL;
    struct strings env = cloud_environment(pool, submission);
    env_set(pool, &env, VERTEX_RECORD, "%s %s%s%s", submission->id, platform->cluster,
            submission->store ? " " : "",
            submission->store ? url_escape(pool, submission->store, ":/") : "");
    if (check_variables(&env, err) < 0)
        return NULL;
    cJSON *job = cJSON_CreateObject();
    cJSON_AddStringToObject(job, "displayName", submission->title);
    cJSON *labels = json_add_object(job, "labels"), *spec = json_add_object(job, "jobSpec");
    cJSON_AddStringToObject(labels, VERTEX_LABEL, CLOUD_FORMAT);
    cJSON_AddStringToObject(labels, "dtrain_cluster", vertex_label(pool, platform->cluster));
    cJSON_AddStringToObject(labels, VERTEX_JOB_LABEL, vertex_label(pool, submission->id));

    /* The first pool must have one replica. */
    cJSON *pools = cJSON_AddArrayToObject(spec, "workerPoolSpecs");
    const int64_t replicas[] = {1, submission->nodes - 1};
    for (size_t i = 0; i < COUNT_OF(replicas) && replicas[i]; i++)
        add_container(pool, add_pool(pool, pools, replicas[i], &type, submission), submission,
                      type.gpus > 0, &env);

    cJSON *scheduling = json_add_object(spec, "scheduling");
    cJSON_AddStringToObject(scheduling, "strategy", strategy);
    if (submission->time_limit_ms)
        cJSON_AddStringToObject(
            scheduling, "timeout",
            pool_printf(pool, "%llds", (long long)(submission->time_limit_ms + 999) / 1000));
    if (submission->results)
        cJSON_AddStringToObject(json_add_object(spec, "baseOutputDirectory"), "outputUriPrefix",
                                submission->results);
    if (submission->settings.service_account)
        cJSON_AddStringToObject(spec, "serviceAccount", submission->settings.service_account);
    return job;
}
