/* Making a job's objects, sending its code to the keeper, and only then letting it start. */
#include "coordinator/platforms/kubernetes/kubernetes.h"

#include <sodium.h>
#include <string.h>

#include "common/clock.h"
#include "common/env.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/base/interrupt.h"
#include "coordinator/code/project.h"
#include "coordinator/machine/container_image.h"
#include "coordinator/platforms/cloud/cloud.h"
#include "coordinator/ui/say.h"
#include "lib/job/results_store.h"
#include "storage/keeper.h"

#define LOOK_MS 250
#define LONGEST_LOOK_MS SECONDS(5)
#define SPEAK_AFTER_MS SECONDS(3)

enum {
    KEY_BYTES = 16
};

int kubernetes_check(struct platform *platform, const struct submission *submission,
                     struct dt_err *err)
{
    const struct settings *settings = &submission->settings;
    if (settings->resume && !settings->volume && !submission->store)
        return dt_fail(err, DT_EUSAGE, "--volume CLAIM or --checkpoint-store URL, for both jobs",
                       "a job's own disk starts empty, so --resume has nothing to go on from");
    return objects_check(settings, err) < 0 ? -1 : kubernetes_follow_kubectl(platform, err);
}

/* One for each pod if the cluster shows any, as on a rented machine. */
static int64_t choose_gpus(struct platform *platform, const struct settings *settings)
{
    if (settings->given.gpus)
        return settings->gpus;
    AUTO(buf_free) struct buf counts = {0};
    struct kubectl_call call = {
        .words = WORDS("get", "nodes",
                       "--output=jsonpath={.items[*].status.allocatable.nvidia\\.com/gpu}")};
    bool is_known = kubectl_once(platform, &call, &counts, &(struct dt_err){0}) == 0;
    bool has_any = strpbrk(buf_text(&counts), "123456789");
    if (has_any)
        say("each pod gets one GPU; --gpus N asks for more, or for none");
    else
        say("no GPU is asked for, as %s; --gpus N does that",
            is_known ? "no node has any now" : "the cluster's nodes cannot be listed");
    return has_any;
}

/* A pod that comes back has an empty disk, so all that the job writes is kept, as on machines. */
static struct strings choose_arguments(struct pool *pool, const struct job_plan *plan)
{
    struct submission job = *plan->job;
    job.results = plan->name;
    struct strings given = cloud_arguments(pool, &job, plan->gpus > 0, OWN_MOUNT "/outbox", "");
    struct strings words = {0};
    STRINGS_ADD(pool, &words, "--state=" OWN_MOUNT, "--mask=" KEEPER_KEY_VARIABLE);
    if (!job.store)
        strings_add(pool, &words,
                    pool_printf(pool,
                                "--checkpoint-store=" KEEPER_SCHEME "%s" KEEPER_SUFFIX
                                "-0.%s:%d/saves",
                                plan->name, plan->name, KEEPER_PORT));
    /* The first folder is the one in which {checkpoint} is found, so ours comes after. */
    const Dt__CheckpointSettings *kept = job.spec->checkpoints;
    const char *first = pool_printf(pool, "--checkpoint-dir=%s", kept ? kept->folder : ".");
    if (!kept)
        strings_add(pool, &words, first);
    bool has_all = !kept || text_equal(kept->folder, ".");
    for (size_t i = 0; i < given.count; i++) {
        strings_add(pool, &words, given.items[i]);
        if (!has_all && (has_all = text_equal(given.items[i], first)))
            strings_add(pool, &words, "--checkpoint-dir=.");
    }
    return words;
}

static json_t *patch_pod(struct platform *platform, json_t *pod, const char *path,
                         struct dt_err *err)
{
    AUTO(buf_free) struct buf reply = {0};
    const char *text = json_take_text(platform->pool, pod);
    struct kubectl_call call = {WORDS("patch", "--local", "--filename=-", "--output=json",
                                      pool_printf(platform->pool, "--patch-file=%s", path)),
                                text, .input_size = strlen(text)};
    bool is_patched = kubectl_once(platform, &call, &reply, err) == 0;
    json_t *patched = is_patched ? json_from(&reply) : NULL;
    if (!patched)
        dt_err_set(err, DT_EUSAGE, "a part of a Pod, such as `spec: {nodeSelector: {pool: a100}}`",
                   "--pod-patch %s: %s", path, is_patched ? "kubectl gave no JSON" : err->msg);
    return patched;
}

static int complete_plan(struct platform *platform, struct job_plan *plan, struct buf *package,
                         struct dt_err *err)
{
    struct pool *pool = platform->pool;
    const struct submission *job = plan->job;
    const char *patch = job->settings.pod_patch;
    const char *wanted = job->settings.given.setup ? NULL : project_requirements(pool, job->bundle);
    if (wanted)
        say("what %s asks for is not installed here; --setup COMMAND or --image does that", wanted);
    plan->name = kubernetes_name(pool, job->id);
    plan->image = container_image_for(&job->requirements, false);
    plan->gpus = choose_gpus(platform, &job->settings);
    plan->key = job->is_dry ? "***" : text_random_hex(pool, KEY_BYTES);
    plan->pod = objects_pod(pool, plan);
    if (patch && !(plan->pod = patch_pod(platform, plan->pod, patch, err)))
        return -1;
    if (plan->gpus)
        objects_tolerate_gpus(plan->pod);
    plan->arguments = choose_arguments(pool, plan);
    env_set(pool, &plan->variables, VOLUMES_VARIABLE, "%s",
            objects_lasting_mounts(pool, plan->pod));
    env_put_all(pool, &plan->variables, job->env.items, job->env.count);
    if (package_make(plan, package, err) < 0)
        return -1;
    uint8_t digest[crypto_hash_sha256_BYTES];
    crypto_hash_sha256(digest, (const uint8_t *)package->data, package->len);
    plan->digest = text_hex(pool, digest, sizeof digest);
    return 0;
}

static void print_words(struct pool *pool, const struct strings *words)
{
    for (size_t i = 0; i < words->count; i++)
        printf(" %s", text_shell_quote(pool, words->items[i]));
}

static void print_plan(struct pool *pool, struct job_plan *plan, const struct buf *package)
{
    plan->owner = "THE JOB'S";
    AUTO(json_release) json_t *all = objects_owned(pool, plan);
    json_array_insert_new(all, 0, objects_job(pool, plan));
    for (size_t i = 0; i < json_array_size(all); i++) {
        puts("kubectl create -f -");
        json_dumpf(json_array_get(all, i), stdout, JSON_INDENT(2));
        puts("\n");
    }
    size_t files = plan->job->bundle->files.count;
    printf("kubectl exec %s\n%s, with %zu file%s of code, the agent, and its command:\n",
           keeper_address(pool, plan->name), format_size(package->len).text, files,
           text_plural(files));
    fputs("env", stdout);
    print_words(pool, &plan->variables);
    fputs(" dtrain-agent run", stdout);
    print_words(pool, &plan->arguments);
    putchar('\n');
}

/* The name is this job's alone, so one that exists is from a try whose reply was lost. */
static cJSON *create(struct platform *platform, json_t *object, struct dt_err *err)
{
    const char *kind = json_field(object, "kind"),
               *name = json_field(json_object_get(object, "metadata"), "name");
    const char *text = json_take_text(platform->pool, json_incref(object));
    AUTO(buf_free) struct buf reply = {0};
    struct kubectl_call call = {WORDS("create", "--filename=-", "--output=json"), text,
                                .input_size = strlen(text)};
    if (kubectl(platform, &call, &reply, err) < 0 && err->code != DT_EEXISTS) {
        dt_err_prefix(err, "making its %s", kind);
        return NULL;
    }
    cJSON *made = cJSON_Parse(buf_text(&reply));
    return made ? made : kubectl_get(platform, kind, name, err);
}

static int create_owned(struct platform *platform, const struct job_plan *plan, struct dt_err *err)
{
    AUTO(json_release) json_t *all = objects_owned(platform->pool, plan);
    for (size_t i = 0; i < json_array_size(all); i++) {
        AUTO(json_free) cJSON *made = create(platform, json_array_get(all, i), err);
        if (!made)
            return -1;
        if (text_equal(json_text(made, "kind", ""), "PersistentVolumeClaim") &&
            !*object_text(made, "spec", "storageClassName"))
            return dt_fail(err, DT_ESTATE, "--volume CLAIM, a PersistentVolumeClaim that you have",
                           "the cluster has no default StorageClass, so nothing would keep the "
                           "job's saves and results");
    }
    return 0;
}

/* Sets `why` to NULL once it runs. */
static int look_at_keeper(struct platform *platform, const struct job_plan *plan, const char **why,
                          struct dt_err *err)
{
    struct pool *pool = platform->pool;
    AUTO(json_free) cJSON *pod = kubectl_get(platform, keeper_address(pool, plan->name), NULL, err);
    if (!pod && err->code != DT_ENOTFOUND)
        return -1;
    if (!pod) {
        *why = object_warning(platform, pool_printf(pool, "%s" KEEPER_SUFFIX, plan->name));
        if (*why && strstr(*why, "forbidden"))
            return dt_fail(err, DT_EDENIED, "--pod-patch FILE, or another --namespace", "%s", *why);
        *why = *why ? *why : "its pod is not made yet";
        return 0;
    }
    *why = pod_is_running(pod) ? NULL : pod_why_waiting(platform, pod);
    if (*why && pod_cannot_start(pod))
        return dt_fail(err, DT_EFAILED,
                       "an --image that the cluster can pull, and that has python3 on its PATH",
                       "%s cannot be started: %s", plan->image, *why);
    return 0;
}

static int await_keeper(struct platform *platform, const struct job_plan *plan, struct dt_err *err)
{
    int64_t began_at = clock_ms(), patience_ms = plan->job->spec->barrier_timeout_ms;
    for (const char *why, *said = "";;) {
        if (look_at_keeper(platform, plan, &why, err) < 0)
            return -1;
        int64_t waited_ms = clock_ms() - began_at;
        if (!why)
            return 0;
        if (waited_ms >= patience_ms)
            return dt_fail(err, DT_ESTATE, "a longer --barrier-timeout",
                           "the job's keeper has not started after %s: %s",
                           format_duration(patience_ms).text, why);
        if (waited_ms >= SPEAK_AFTER_MS && !text_equal(why, said)) {
            say("waiting for the pod that keeps the job's files: %s", why);
            said = why;
        }
        if (interrupt_pause(MIN(MAX(waited_ms / 10, LOOK_MS), LONGEST_LOOK_MS), err) < 0)
            return -1;
    }
}

/* Kueue lets its own jobs start, and may have put one in a default queue. */
static int let_start(struct platform *platform, const char *name, const cJSON *job,
                     struct dt_err *err)
{
    json_t *patch = json_pack("{s{s{ss}}}", "metadata", "annotations", SENT_NOTE, "true");
    if (!*object_label(job, QUEUE_LABEL))
        json_object_set_new(patch, "spec", json_pack("{sb}", "suspend", false));
    return kubectl_patch_job(platform, name, patch, err);
}

static int check_claims(struct platform *platform, const struct settings *settings,
                        struct dt_err *err)
{
    for (size_t i = 0; i <= settings->mounts.count; i++) {
        const char *given = i ? settings->mounts.items[i - 1] : settings->volume;
        if (!given)
            continue;
        const char *claim = pool_copy(platform->pool, given, strcspn(given, ":"));
        AUTO(json_free) cJSON *found = kubectl_get(platform, "pvc", claim, err);
        if (!found && err->code == DT_ENOTFOUND)
            return dt_fail(err, DT_EUSAGE, "`kubectl get pvc`",
                           "the namespace has no PersistentVolumeClaim '%s'", claim);
        if (!found)
            return -1;
    }
    return 0;
}

/* A job that never got its code has nothing to lose. */
static int take_back(struct platform *platform, const struct platform_job *job, struct dt_err *err)
{
    struct dt_err of_removal;
    interrupt_take();
    if (platform->ops->remove(platform, job, &of_removal) == 0)
        return dt_fail(err, dt_err_is_transient(err) ? DT_EFAILED : err->code, err->hint,
                       "nothing was started: %s", err->msg);
    say_warning("%s", of_removal.msg);
    return dt_fail(err, DT_EUNAVAILABLE, NULL, "%s", err->msg);
}

static int carry_out(struct platform *platform, struct job_plan *plan, const struct buf *package,
                     const struct platform_job *job, struct dt_err *err)
{
    AUTO(json_release) json_t *manifest = objects_job(platform->pool, plan);
    kubernetes_name_unfetched(platform, plan->cluster);
    interrupt_defer("");
    AUTO(json_free) cJSON *made = create(platform, manifest, err);
    if (!made)
        return -1;
    plan->owner = object_text(made, "metadata", "uid");
    if (create_owned(platform, plan, err) < 0 || await_keeper(platform, plan, err) < 0 ||
        keeper_send(platform, plan, package, err) < 0 || interrupt_pause(0, err) < 0 ||
        let_start(platform, plan->name, made, err) < 0)
        return take_back(platform, job, err);
    return 0;
}

static void plan_free(struct job_plan *plan)
{
    json_decref(plan->pod);
}

int kubernetes_submit(struct platform *platform, const struct submission *submission,
                      struct platform_job *out, struct dt_err *err)
{
    struct pool *pool = platform->pool;
    AUTO(plan_free) struct job_plan plan = {submission, .cluster = platform->cluster};
    AUTO(buf_free) struct buf package = {0};
    if (complete_plan(platform, &plan, &package, err) < 0)
        return -1;
    if (submission->is_dry) {
        print_plan(pool, &plan, &package);
        return 0;
    }
    struct job_detail *detail = POOL_NEW(pool, struct job_detail, 1);
    detail->volume = submission->settings.volume;
    *out = (struct platform_job){submission->id,
                                 platform->cluster,
                                 plan.name,
                                 .nodes = submission->nodes,
                                 .store = submission->store,
                                 keeper_address(pool, plan.name),
                                 .detail = detail};
    return check_claims(platform, &submission->settings, err) < 0
               ? -1
               : carry_out(platform, &plan, &package, out, err);
}
