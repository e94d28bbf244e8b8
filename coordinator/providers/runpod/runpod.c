/* The RunPod provider: the calls that change a pod, and the checks of the account. */
#include "coordinator/providers/runpod/runpod.h"

#include <stdatomic.h>

#include "common/text.h"
#include "coordinator/machine/container_image.h"
#include "coordinator/machine/ssh_key.h"
#include "coordinator/ui/say.h"

static cJSON *draft_request(struct provider *provider, const struct requirements *requirements,
                            const struct offer *offer, const struct slot *slot, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *public_key = ssh_key_public(&pool, requirements->ssh_key, err);
    const char *gpu_id = public_key ? runpod_gpu_id(provider, offer, err) : NULL;
    if (!gpu_id)
        return NULL;
    cJSON *body = cJSON_CreateObject();
    json_add_text(body, "image", offer->image);
    json_add_text(body, "cloud", "SECURE");
    json_add_text(cJSON_AddArrayToObject(body, "dataCenterIds"), NULL, offer->region);
    cJSON *gpu = json_add_object(body, "gpu");
    json_add_text(gpu, "id", gpu_id);
    json_add_number(gpu, "count", offer->gpus);
    double cuda = container_image_cuda(offer->image);
    if (cuda > 0)
        json_add_text(gpu, "minCudaVersion", pool_printf(&pool, "%.1f", cuda));
    runpod_furnish(body, public_key, offer, slot);
    return body;
}

static int request_pod(struct provider *provider, const cJSON *body, const struct offer *offer,
                       const char **id, struct dt_err *err)
{
    AUTO(json_free) cJSON *pod = runpod_call(RUNPOD_RENTING, "POST", "/pods", body, err);
    if (!pod)
        return -1;
    if (!text_is_name(json_text(pod, "id", ""), RUNPOD_ID_LIMIT))
        return dt_fail(err, DT_EUNAVAILABLE, NULL, "RunPod's reply names no pod");
    *id = json_copy_text(provider->pool, pod, "id");
    /* If it is not placed yet, or will not go now, a listing shows it as broken. */
    const char *place = json_text(pod, "dataCenterId", offer->region);
    if (!*place || text_equal(place, offer->region) || runpod_delete("pods", *id, err) < 0)
        return 0;
    *id = NULL;
    return dt_fail(err, DT_ENOTFOUND, NULL, "RunPod had room only in %.64s", place);
}

static int runpod_create(struct provider *provider, const struct requirements *requirements,
                         const struct offer *offer, struct slot slot, const char **id,
                         struct dt_err *err)
{
    AUTO(json_free) cJSON *body = draft_request(provider, requirements, offer, &slot, err);
    if (!body || runpod_seal(slot.tag, offer->image, err) < 0) {
        if (dt_err_is_transient(err)) /* which would say that the pod may exist */
            err->code = DT_EFAILED;
        return -1;
    }
    if (request_pod(provider, body, offer, id, err) == 0)
        return 0;
    if (!dt_err_is_transient(err))
        runpod_unseal(slot.tag, &(struct dt_err){0});
    return -1;
}

static int runpod_destroy(struct provider *provider, const struct machine *machine,
                          struct dt_err *err)
{
    (void)provider;
    if (runpod_delete("pods", machine->id, err) < 0)
        return -1;
    if (machine->tag && !machine->used) /* a later listing tidies up if this fails */
        runpod_unseal(machine->tag, &(struct dt_err){0});
    return 0;
}

/* Returns its status, which is TERMINATED if it has gone. */
static const char *ask_status(struct pool *pool, const char *id, struct dt_err *err)
{
    AUTO(json_free)
    cJSON *pod =
        runpod_call(RUNPOD_REPEATABLE, "GET", pool_printf(pool, "/pods/%s", id), NULL, err);
    if (!pod)
        return err->code == DT_ENOTFOUND ? "TERMINATED" : NULL;
    return pool_string(pool, json_text(pod, "status", ""));
}

/* RunPod refuses what is done already, so a refusal is held against the statuses that mean that. */
static int act(const char *id, const char *action, const char *const *done, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(json_free) cJSON *body = cJSON_CreateObject();
    json_add_text(body, "action", action);
    const char *path = pool_printf(&pool, "/pods/%s/action", id);
    AUTO(json_free) cJSON *reply = runpod_call(RUNPOD_REPEATABLE, "POST", path, body, err);
    if (reply)
        return 0;
    bool may_be_done = err->code == DT_EEXISTS || err->code == DT_ENOTFOUND;
    const char *status = may_be_done ? ask_status(&pool, id, &(struct dt_err){0}) : NULL;
    return status && text_is_among(status, done) ? 0 : -1;
}

static int runpod_stop(struct provider *provider, const struct machine *machine, struct dt_err *err)
{
    (void)provider;
    if (machine->used && machine->state == MACHINE_RUNNING &&
        runpod_shelter_results(machine, err) < 0)
        say_warning("stopping pod %s erases any results that lie outside /workspace, and they "
                    "could not be copied: %s",
                    machine->id, err->msg);
    return act(machine->id, "stop", (const char *[]){"EXITED", "ERROR", "TERMINATED", NULL}, err);
}

static int runpod_start(struct provider *provider, const struct machine *machine, double max_price,
                        struct dt_err *err)
{
    (void)provider, (void)max_price;
    return act(machine->id, "start", (const char *[]){"PROVISIONING", "STARTING", "RUNNING", NULL},
               err);
}

/* A pod has its place when the reply comes, so none is ended later for want of room. */
static enum fate runpod_trace(struct provider *provider, const struct machine *machine,
                              struct dt_err *why)
{
    (void)provider;
    AUTO(pool_free) struct pool pool = {0};
    const char *status = ask_status(&pool, machine->id, why);
    if (!status || !text_equal(status, "TERMINATED"))
        return status ? FATE_STARTED : FATE_UNKNOWN;
    dt_err_set(why, DT_ENOTFOUND, NULL, "pod %s has been deleted", machine->id);
    return FATE_ENDED;
}

static int runpod_mark_used(struct provider *provider, const struct machine *machine,
                            struct dt_err *err)
{
    (void)provider;
    return runpod_unseal(machine->tag, err);
}

/* The account's keys can only be replaced all at once, and that reaches no pod that exists. */
static int runpod_authorize(struct provider *provider, const struct machine *machine,
                            struct dt_err *err)
{
    (void)provider;
    static atomic_bool has_warned;
    dt_err_set(err, DT_EUNSUPPORTED, NULL,
               "pod %s lets in only the SSH key that rented it and those that the RunPod account "
               "had then, and RunPod cannot add one",
               machine->id);
    if (!atomic_exchange(&has_warned, true))
        say_warning("%s", err->msg);
    return -1;
}

static int runpod_check_ready(struct provider *provider, const struct requirements *requirements,
                              struct dt_err *err)
{
    (void)provider;
    if (ssh_key_check(requirements->ssh_key, err) < 0)
        return -1;
    return requirements->image ? container_image_check(requirements->image, "RunPod", err) : 0;
}

static void runpod_examine(struct provider *provider, const char *ssh_key, struct checkup *checkup)
{
    (void)provider;
    struct dt_err err;
    AUTO(json_free)
    cJSON *keys = runpod_call(RUNPOD_REPEATABLE, "GET", "/account/ssh-keys", NULL, &err);
    if (keys) {
        checkup_add(checkup, "API key", FINDING_OK, NULL,
                    "accepted; only renting shows if it may write");
        checkup_add(checkup, "credit", FINDING_NOTE, "see console.runpod.io/user/billing",
                    "RunPod does not say; at zero every pod is deleted, with its files");
    } else {
        checkup_add(checkup, "API key", FINDING_PROBLEM, err.hint, "%s", err.msg);
    }
    ssh_key_examine(ssh_key, checkup);
}

const struct provider_ops runpod_provider = {
    .name = "runpod",
    .bills = true,
    .renews = true,
    .offers_repeat = true,
    .marketplace = {"RUNPOD_API_KEY", "RUNPOD_API_BASE_URL", "RUNPOD_POD_ID"},
    .search = runpod_search,
    .create = runpod_create,
    .list = runpod_list,
    .destroy = runpod_destroy,
    .stop = runpod_stop,
    .trace = runpod_trace,
    .start = runpod_start,
    .mark_used = runpod_mark_used,
    .authorize = runpod_authorize,
    .check_ready = runpod_check_ready,
    .account_keys = runpod_keys,
    .examine = runpod_examine,
};
