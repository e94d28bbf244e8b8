/* The manifests. No user's text is in a command or a variable, where Kubernetes would expand $(X).
 */
#include "coordinator/platforms/kubernetes/kubernetes.h"

#include <ctype.h>
#include <math.h>
#include <sodium.h>
#include <string.h>

#include "common/files.h"
#include "common/text.h"

#define WORKSPACE "/workspace"
#define DISK_MOUNT "/var/dtrain/disk"
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyz0123456789-."

enum {
    ID_IN_NAME_LIMIT = 29, /* a StatefulSet's name may have 52 characters */
    HASH_IN_NAME_BYTES = 4,
    LABEL_LIMIT = 63,
    NAME_LIMIT = 253,
    KEEPING_RESULTS_S = 600, /* after the workers' grace */
    USUAL_DISK_GB = 100,
    DISK_GROUP = 1000,
    KILLED = 137
};

extern const char kubernetes_keeper_script[], kubernetes_pod_script[];

char *kubernetes_name(struct pool *pool, const char *id)
{
    uint8_t hash[crypto_generichash_BYTES_MIN];
    crypto_generichash(hash, sizeof hash, (const uint8_t *)id, strlen(id), NULL, 0);
    char *plain = pool_copy(pool, id, strnlen(id, ID_IN_NAME_LIMIT));
    for (char *at = plain; *at; at++)
        *at = (char)(isalnum((unsigned char)*at) ? tolower((unsigned char)*at) : '-');
    return pool_printf(pool, "dtrain-%s-%s", plain, text_hex(pool, hash, HASH_IN_NAME_BYTES));
}

static int check_name(const char *flag, const char *name, size_t limit, struct dt_err *err)
{
    if (!name || (text_is_name(name, limit) && !name[strspn(name, NAME_LETTERS)]))
        return 0;
    return dt_fail(err, DT_EUSAGE, NULL,
                   "%s takes a name of small letters, digits, '-' and '.', not '%.100s'", flag,
                   name);
}

static bool is_plain_text(const char *text)
{
    size_t size = strlen(text);
    for (size_t at = 0, length; at < size; at += length)
        if (!(length = text_character_length(text + at, size - at)))
            return false;
    return size;
}

int objects_check(const struct settings *settings, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    if (check_name("--queue", settings->queue, LABEL_LIMIT, err) < 0 ||
        check_name("--volume", settings->volume, NAME_LIMIT, err) < 0 ||
        check_name("--service-account", settings->service_account, NAME_LIMIT, err) < 0)
        return -1;
    if (settings->image && (!is_plain_text(settings->image) || strchr(settings->image, ' ')))
        return dt_fail(err, DT_EUSAGE, NULL, "'%.200s' names no image", settings->image);
    if (settings->checkpoint_store && !is_plain_text(settings->checkpoint_store))
        return dt_fail(err, DT_EUSAGE, NULL, "--checkpoint-store is not plain text");
    for (size_t i = 0; i < settings->mounts.count; i++) {
        char *path = pool_string(&pool, settings->mounts.items[i]);
        const char *claim = text_split(&path, ':');
        if (!path || *path != '/' || !is_plain_text(path) || strchr(path, ':'))
            return dt_fail(err, DT_EUSAGE, "--mount datasets:/data",
                           "--mount takes CLAIM:/PATH, not '%.200s'", settings->mounts.items[i]);
        if (file_path_is_within(path_tidy(&pool, WORKSPACE), path_tidy(&pool, path)))
            return dt_fail(err, DT_EUSAGE, "--mount datasets:/data",
                           "--mount cannot be in " WORKSPACE
                           ", all of which is saved and restored");
        if (check_name("--mount", claim, NAME_LIMIT, err) < 0)
            return -1;
    }
    return 0;
}

static json_t *labels(const struct job_plan *plan, const char *role)
{
    return json_pack("{ss ss ss*}", "app.kubernetes.io/managed-by", "dtrain", JOB_LABEL, plan->name,
                     ROLE_LABEL, role);
}

static json_t *quantity(struct pool *pool, double amount, const char *unit)
{
    return amount > 0 ? json_string(pool_printf(pool, "%.0f%s", ceil(amount), unit)) : NULL;
}

static json_t *claim_source(const char *claim)
{
    return json_pack("{s{ss}}", "persistentVolumeClaim", "claimName", claim);
}

/* Gives the pod's one container a volume, and takes `source` over. */
static void mount(json_t *spec, const char *name, const char *path, json_t *source)
{
    json_t *container = json_array_get(json_object_get(spec, "containers"), 0);
    json_object_set_new(source, "name", json_string(name));
    json_array_append_new(json_object_get(spec, "volumes"), source);
    json_array_append_new(json_object_get(container, "volumeMounts"),
                          json_pack("{ss ss}", "name", name, "mountPath", path));
}

/* Takes the last two over. */
static json_t *pod_spec(const struct job_plan *plan, const char *container, json_t *command,
                        json_t *resources)
{
    return json_pack("{sb s[] s[{ss ss so so s[]}]}", "enableServiceLinks", false, "volumes",
                     "containers", "name", container, "image", plan->image, "command", command,
                     "resources", resources, "volumeMounts");
}

static json_t *node_resources(struct pool *pool, const struct job_plan *plan)
{
    const struct settings *settings = &plan->job->settings;
    return json_pack("{s{so*} s{so* so*}}", "requests", "cpu",
                     quantity(pool, settings->cpus * 1000, "m"), "limits", "memory",
                     quantity(pool, settings->memory_gb * 1024, "Mi"), GPU_RESOURCE,
                     quantity(pool, (double)plan->gpus, ""));
}

static void add_claims(struct pool *pool, const struct strings *mounts, json_t *spec)
{
    for (size_t i = 0; i < mounts->count; i++) {
        char *path = pool_string(pool, mounts->items[i]);
        const char *claim = text_split(&path, ':');
        mount(spec, pool_printf(pool, "claim-%zu", i), path, claim_source(claim));
    }
}

json_t *objects_pod(struct pool *pool, const struct job_plan *plan)
{
    const struct submission *job = plan->job;
    const char *account = job->settings.service_account;
    json_t *command = json_pack(
        "[sss sss]", "python3", "-I", SECRET_MOUNT "/pod.py",
        pool_printf(pool, "%s" KEEPER_SUFFIX "-0.%s:%d", plan->name, plan->name, KEEPER_PORT),
        pool_printf(pool, "%lld", (long long)job->spec->barrier_timeout_ms / 1000),
        /* Named results may lie where no save has them, and then only the keeper has the old. */
        job->settings.results.count ? "add" : "replace");
    json_t *spec = pod_spec(plan, "node", command, node_resources(pool, plan));
    json_object_update_new(spec,
                           json_pack("{ss ss sI sb ss*}", "restartPolicy", "Never", "subdomain",
                                     plan->name, "terminationGracePeriodSeconds",
                                     (json_int_t)job->spec->grace_ms / 1000 + KEEPING_RESULTS_S,
                                     "automountServiceAccountToken", account != NULL,
                                     "serviceAccountName", account));
    json_object_set_new(json_array_get(json_object_get(spec, "containers"), 0), "env",
                        json_pack("[{ss ss} {ss ss}]", "name", "NNODES", "value",
                                  pool_printf(pool, "%lld", (long long)job->nodes), "name",
                                  "MASTER_ADDR", "value",
                                  pool_printf(pool, "%s-0.%s", plan->name, plan->name)));
    mount(spec, "secret", SECRET_MOUNT, json_pack("{s{ss}}", "secret", "secretName", plan->name));
    mount(spec, "own", OWN_MOUNT, json_pack("{s{}}", "emptyDir"));
    mount(spec, "workspace", WORKSPACE, json_pack("{s{}}", "emptyDir"));
    mount(spec, "shared-memory", "/dev/shm", json_pack("{s{ss}}", "emptyDir", "medium", "Memory"));
    add_claims(pool, &job->settings.mounts, spec);
    return json_pack("{ss ss s{ss so} so}", "apiVersion", "v1", "kind", "Pod", "metadata", "name",
                     plan->name, "labels", labels(plan, "node"), "spec", spec);
}

/* A patch may have added others. */
static const json_t *node_container(const json_t *spec)
{
    const json_t *containers = json_object_get(spec, "containers");
    for (size_t i = 0; i < json_array_size(containers); i++)
        if (text_equal(json_field(json_array_get(containers, i), "name"), "node"))
            return json_array_get(containers, i);
    return NULL;
}

void objects_tolerate_gpus(json_t *pod)
{
    json_t *spec = json_object_get(pod, "spec");
    if (!json_object_get(spec, "tolerations"))
        json_object_set_new(spec, "tolerations", json_array());
    json_array_append_new(json_object_get(spec, "tolerations"),
                          json_pack("{ss ss}", "key", GPU_RESOURCE, "operator", "Exists"));
}

static bool ends_with_pod(const json_t *spec, const char *name)
{
    const json_t *volumes = json_object_get(spec, "volumes");
    for (size_t i = 0; i < json_array_size(volumes); i++)
        if (text_equal(json_field(json_array_get(volumes, i), "name"), name))
            return json_object_get(json_array_get(volumes, i), "emptyDir");
    return false;
}

char *objects_lasting_mounts(struct pool *pool, const json_t *pod)
{
    const json_t *spec = json_object_get(pod, "spec"),
                 *mounts = json_object_get(node_container(spec), "volumeMounts");
    struct strings paths = {0};
    for (size_t i = 0; i < json_array_size(mounts); i++) {
        const json_t *one = json_array_get(mounts, i);
        if (!ends_with_pod(spec, json_field(one, "name")))
            strings_add(pool, &paths,
                        pool_printf(pool, "/%s", path_tidy(pool, json_field(one, "mountPath"))));
    }
    return strings_join(pool, &paths, ":");
}

/* A pod that was taken away is replaced, and so is one that was killed or never started, but only
 * --max-restarts times. Any other exit is the agent's, which has used up its own restarts. */
static json_t *failure_policy(void)
{
    return json_pack("{s[{ss s[{ss ss}]} {ss s{ss s[i]}} {ss s{ss s[i]}}]}", "rules", "action",
                     "Ignore", "onPodConditions", "type", "DisruptionTarget", "status", "True",
                     "action", "Ignore", "onExitCodes", "operator", "In", "values",
                     LEFT_ON_A_SIGNAL, "action", "FailJob", "onExitCodes", "operator", "NotIn",
                     "values", KILLED);
}

/* It starts suspended, so that no GPU waits for the code. */
json_t *objects_job(struct pool *pool, const struct job_plan *plan)
{
    const struct submission *job = plan->job;
    json_t *own_labels = labels(plan, NULL);
    json_object_update_new(own_labels, json_pack("{ss*}", QUEUE_LABEL, job->settings.queue));
    json_t *notes =
        json_pack("{ss ss ss ss* ss*}", FORMAT_NOTE, pool_printf(pool, "%d", KUBERNETES_FORMAT),
                  ID_NOTE, job->id, CLUSTER_NOTE, plan->cluster, STORE_NOTE, job->store,
                  VOLUME_NOTE, job->settings.volume);
    const json_t *about = json_object_get(plan->pod, "metadata");
    json_t *template = json_pack(
        "{s{sO* sO*} sO*}", "metadata", "labels", json_object_get(about, "labels"), "annotations",
        json_object_get(about, "annotations"), "spec", json_object_get(plan->pod, "spec"));
    json_t *spec =
        json_pack("{sb ss sI sI sI ss so so}", "suspend", true, "completionMode", "Indexed",
                  "completions", (json_int_t)job->nodes, "parallelism", (json_int_t)job->nodes,
                  "backoffLimit", (json_int_t)job->spec->max_restarts, "podReplacementPolicy",
                  "Failed", "podFailurePolicy", failure_policy(), "template", template);
    if (job->time_limit_ms)
        json_object_set_new(spec, "activeDeadlineSeconds",
                            json_integer((job->time_limit_ms + 999) / 1000));
    return json_pack("{ss ss s{ss so so} so}", "apiVersion", "batch/v1", "kind", "Job", "metadata",
                     "name", plan->name, "labels", own_labels, "annotations", notes, "spec", spec);
}

/* Takes `rest` over. */
static json_t *owned(const struct job_plan *plan, const char *version, const char *kind,
                     const char *name, json_t *rest)
{
    json_t *object =
        json_pack("{ss ss s{ss so s[{ss ss ss ss}]}}", "apiVersion", version, "kind", kind,
                  "metadata", "name", name, "labels", labels(plan, NULL), "ownerReferences",
                  "apiVersion", "batch/v1", "kind", "Job", "name", plan->name, "uid", plan->owner);
    json_object_update_new(object, rest);
    return object;
}

static json_t *secret(struct pool *pool, const struct job_plan *plan)
{
    const struct submission *job = plan->job;
    AUTO(buf_free) struct buf variables = {0};
    for (size_t i = 0; i < job->spec->n_secrets; i++)
        buf_add(&variables, job->spec->secrets[i], strlen(job->spec->secrets[i]) + 1);
    const char *encoded =
        job->is_dry ? "***" : text_base64(pool, buf_text(&variables), variables.len);
    return json_pack("{sb s{ss} s{ss ss ss ss ss}}", "immutable", true, "data", "variables",
                     encoded, "stringData", "token", job->token, "key", plan->key, "digest",
                     plan->digest, "keeper.py", kubernetes_keeper_script, "pod.py",
                     kubernetes_pod_script);
}

static void copy_field(json_t *to, const json_t *from, const char *key)
{
    if (json_object_get(from, key))
        json_object_set(to, key, json_object_get(from, key));
}

/* What a cluster demands of the nodes' pods, it demands of this one. It stays until the results
 * are fetched, so it must not keep a GPU's machine from being given back. */
static void follow_patch(json_t *spec, const struct job_plan *plan)
{
    const json_t *theirs = json_object_get(plan->pod, "spec"),
                 *given = json_object_get(theirs, "tolerations");
    json_t *tolerations = json_array();
    for (size_t i = 0; i < json_array_size(given); i++)
        if (!text_equal(json_field(json_array_get(given, i), "key"), GPU_RESOURCE))
            json_array_append(tolerations, json_array_get(given, i));
    json_object_set_new(spec, "tolerations", tolerations);
    copy_field(spec, theirs, "imagePullSecrets");
    copy_field(spec, theirs, "serviceAccountName");
    copy_field(spec, theirs, "securityContext");
    copy_field(json_array_get(json_object_get(spec, "containers"), 0), node_container(theirs),
               "securityContext");
}

static json_t *keeper(struct pool *pool, const struct job_plan *plan)
{
    const char *volume = plan->job->settings.volume;
    json_t *spec = pod_spec(plan, KEEPER_CONTAINER,
                            json_pack("[ssss s]", "python3", "-I", SECRET_MOUNT "/keeper.py",
                                      "serve", pool_printf(pool, "%d", KEEPER_PORT)),
                            json_pack("{s{ss ss} s{ss ss}}", "requests", "cpu", "100m", "memory",
                                      "256Mi", "limits", "cpu", "2", "memory", "2Gi"));
    json_object_update_new(json_array_get(json_object_get(spec, "containers"), 0),
                           json_pack("{s[{ss ss}] ss}", "env", "name", "DTRAIN_FOLDER", "value",
                                     pool_printf(pool, DISK_MOUNT "/" KEPT_FOLDER "/%s/%s",
                                                 plan->cluster, plan->job->id),
                                     "terminationMessagePolicy", "FallbackToLogsOnError"));
    json_object_set_new(spec, "automountServiceAccountToken", json_false());
    /* For an image that is not root's. On the user's own volume it would change every file. */
    if (!volume)
        json_object_set_new(spec, "securityContext", json_pack("{si}", "fsGroup", DISK_GROUP));
    follow_patch(spec, plan);
    mount(spec, "secret", SECRET_MOUNT,
          json_pack("{s{ss s[{ss ss} {ss ss}]}}", "secret", "secretName", plan->name, "items",
                    "key", "key", "path", "key", "key", "keeper.py", "path", "keeper.py"));
    mount(spec, "disk", DISK_MOUNT, claim_source(volume ? volume : plan->name));
    return json_pack("{s{ss s{so} s{s{so} so}}}", "spec", "serviceName", plan->name, "selector",
                     "matchLabels", labels(plan, "keeper"), "template", "metadata", "labels",
                     labels(plan, "keeper"), "spec", spec);
}

json_t *objects_owned(struct pool *pool, const struct job_plan *plan)
{
    const struct settings *settings = &plan->job->settings;
    json_t *service =
        json_pack("{s{ss sb s{ss}}}", "spec", "clusterIP", "None", "publishNotReadyAddresses", true,
                  "selector", JOB_LABEL, plan->name);
    json_t *all = json_pack("[oo]", owned(plan, "v1", "Secret", plan->name, secret(pool, plan)),
                            owned(plan, "v1", "Service", plan->name, service));
    double disk_gb = settings->disk_gb > 0 ? settings->disk_gb : USUAL_DISK_GB;
    if (!settings->volume)
        json_array_append_new(all, owned(plan, "v1", "PersistentVolumeClaim", plan->name,
                                         json_pack("{s{s[s] s{s{so}}}}", "spec", "accessModes",
                                                   "ReadWriteOnce", "resources", "requests",
                                                   "storage", quantity(pool, disk_gb, "Gi"))));
    json_array_append_new(all, owned(plan, "apps/v1", "StatefulSet",
                                     pool_printf(pool, "%s" KEEPER_SUFFIX, plan->name),
                                     keeper(pool, plan)));
    return all;
}
