/* Listing the account's pods, and reading their states and ports. */
#include <math.h>

#include "common/text.h"
#include "coordinator/machine/wishes.h"
#include "coordinator/providers/runpod/runpod.h"

#define QUICK_START_SECONDS 5 /* in which a host that has the image needs no watching */

struct mapping {
    const char *host; /* NULL while the port is unmapped */
    uint32_t port;
};

static struct mapping read_mapping(struct pool *pool, const cJSON *entry, const char *host_key,
                                   const char *port_key)
{
    const char *host = json_text(entry, host_key, "");
    double port = json_number(entry, port_key, 0);
    bool is_safe_for_ssh = text_is_name(host, 253) && port >= 1 && port <= UINT16_MAX;
    return is_safe_for_ssh ? (struct mapping){pool_string(pool, host), (uint32_t)port}
                           : (struct mapping){0};
}

static struct mapping find_mapping(struct pool *pool, const cJSON *pod, int inside)
{
    const cJSON *entry;
    cJSON_ArrayForEach (entry, json_get(json_get(pod, "runtime"), "ports"))
        if (json_number(entry, "private", 0) == inside &&
            text_equal(json_text(entry, "type", "tcp"), "tcp"))
            return read_mapping(pool, entry, "ip", "public");
    return (struct mapping){0};
}

/* RUNNING is said while the image is still being pulled, so a new pod must show all its ports. For
 * one at work, SSH will do: a gap in RunPod's figures must not pass for its loss. */
static void read_routes(struct pool *pool, const cJSON *pod, struct machine *machine)
{
    struct mapping ssh = find_mapping(pool, pod, RUNPOD_SSH_PORT);
    struct mapping calls = find_mapping(pool, pod, RUNPOD_CALL_PORT);
    struct mapping stream = find_mapping(pool, pod, RUNPOD_STREAM_PORT);
    bool has_all = ssh.host && calls.host && stream.host;
    if (!ssh.host)
        ssh = read_mapping(pool, json_get(json_get(pod, "ssh"), "direct"), "host", "port");
    if (!has_all && !(machine->used && ssh.host)) {
        machine->state = MACHINE_BOOTING;
        machine->detail = "its container is starting";
        return;
    }
    machine->ssh_routes[machine->ssh_route_count++] = (struct ssh_route){ssh.host, (int)ssh.port};
    machine->public_host = stream.host ? stream.host : ssh.host;
    machine->public_port = calls.port;
    machine->public_stream_port = stream.port;
}

/* A stopped pod may still show the ports that it had, which are another's by now. */
static void read_state(struct pool *pool, const cJSON *pod, struct machine *machine)
{
    const char *status = json_text(pod, "status", "");
    if (text_equal(status, "RUNNING")) {
        machine->state = MACHINE_RUNNING;
        read_routes(pool, pod, machine);
    } else if (text_equal(status, "PROVISIONING") || text_equal(status, "STARTING")) {
        machine->state = MACHINE_BOOTING;
        machine->detail = "its container is starting";
    } else if (text_equal(status, "EXITED")) {
        machine->state = MACHINE_STOPPED;
        machine->detail = machine->ended_job ? "its job is over, and it bills for its volume"
                                             : "it bills for its volume";
    } else if (text_equal(status, "ERROR")) { /* whatever broke a used one, its volume is wanted */
        machine->state = machine->used ? MACHINE_STOPPED : MACHINE_BAD_HOST;
        machine->detail = "RunPod says that its container has failed";
    } else {
        machine->state = MACHINE_OFFLINE;
        machine->detail = pool_printf(pool, "RunPod gives its status as '%.40s'", status);
    }
}

/* A stopped pod shows a cost of 0, so the terms keep the price that it was rented at. */
static void read_terms(struct pool *pool, const cJSON *pod, struct machine *machine)
{
    struct offer *terms = &machine->terms;
    const cJSON *gpu = json_get(pod, "gpu");
    double volume_gb = json_number(json_get(json_get(pod, "mounts"), "persistent"), "size", 0);
    double cost = json_number(pod, "cost", NAN);
    double disks = runpod_disk_price(volume_gb, json_number(pod, "disk", 0),
                                     machine->state == MACHINE_STOPPED);
    terms->gpu_name = terms->gpu_name ? terms->gpu_name : json_copy_text(pool, gpu, "id");
    terms->gpus = json_number(gpu, "count", gpu ? 1 : 0);
    terms->image = json_copy_text(pool, pod, "image");
    terms->disk_gb = volume_gb;
    terms->disk_price_per_hour = disks;
    terms->download_price_per_gb = terms->upload_price_per_gb = 0;
    if (cost > 0)
        terms->price_per_hour = cost + disks;
    machine->price_per_hour = cost + disks;
}

/* The data centre that was asked for is only a preference. */
static void check_terms(struct pool *pool, const cJSON *pod, struct machine *machine)
{
    const char *asked = machine->terms.region, *given = json_text(pod, "dataCenterId", "");
    const char *complaint = wishes_check_terms(pool, machine);
    if (*given)
        runpod_locate(pool, given, &machine->terms);
    if (*given && asked && !text_equal(asked, given))
        complaint = pool_printf(pool, "it was placed in %.64s, not in %s", given, asked);
    if (!complaint || machine->used || !machine->cluster)
        return;
    machine->state = MACHINE_BAD_HOST;
    machine->detail = complaint;
    machine->broke_terms = true;
}

/* All that needs no seal. */
static struct machine identify(struct provider *provider, const cJSON *pod)
{
    struct pool *pool = provider->pool;
    const char *id = pool_string(pool, json_text(pod, "id", ""));
    struct machine machine = {
        .provider = provider->ops,
        .id = id,
        .terms = offer_unknown(id),
        .behind_nat = true,
        .ssh_user = "root",
        .host_key_alias = pool_printf(pool, "runpod-%s", id),
    };
    runpod_read_furnishing(pool, pod, &machine);
    return machine;
}

/* Leaves in `pods` a row for each machine. */
static int identify_all(struct provider *provider, cJSON *pods, struct machines *found,
                        struct dt_err *err)
{
    for (cJSON *pod = pods->child, *next; pod; pod = next) {
        next = pod->next;
        if (!text_is_name(json_text(pod, "id", ""), RUNPOD_ID_LIMIT))
            return dt_fail(err, DT_EPROTO, NULL, "RunPod listed a pod without a usable id");
        if (text_equal(json_text(pod, "status", ""), "TERMINATED"))
            cJSON_Delete(cJSON_DetachItemViaPointer(pods, pod));
        else
            POOL_APPEND(provider->pool, found->items, found->count, identify(provider, pod));
    }
    return 0;
}

static bool has_ours(struct machines machines)
{
    for (size_t i = 0; i < machines.count; i++)
        if (machines.items[i].cluster)
            return true;
    return false;
}

int runpod_list(struct provider *provider, struct machines *out, struct dt_err *err)
{
    struct pool *pool = provider->pool;
    struct machines found = {0};
    AUTO(json_free) cJSON *pods = runpod_list_all("pods", err);
    if (!pods || identify_all(provider, pods, &found, err) < 0)
        return -1;
    /* After the pods, as a seal is made before its pod. */
    AUTO(json_free) cJSON *seals = has_ours(found) ? runpod_list_seals(err) : cJSON_CreateArray();
    if (!seals)
        return -1;
    bool may_ask = true;
    const cJSON *pod = pods->child;
    for (size_t i = 0; i < found.count && pod; i++, pod = pod->next) {
        struct machine *machine = &found.items[i];
        int64_t seal_age = machine->cluster ? runpod_seal_age(seals, machine->tag) : -1;
        machine->used = machine->cluster && seal_age < 0;
        read_state(pool, pod, machine);
        read_terms(pool, pod, machine);
        check_terms(pool, pod, machine);
        if (machine->state == MACHINE_BOOTING && seal_age >= QUICK_START_SECONDS)
            runpod_consult_host_log(pool, machine, &may_ask);
        POOL_APPEND(pool, out->items, out->count, *machine);
    }
    runpod_tidy_seals(seals, found);
    return 0;
}
