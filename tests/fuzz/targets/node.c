/* What an agent reads about its machine: the GPUs, and where a platform has put it. */
#include <math.h>
#include <stdlib.h>

#include "agent/gpu/share.h"
#include "agent/job/xid_watch.h"
#include "agent/platforms/host_list.h"
#include "agent/platforms/platform.h"
#include "common/env.h"
#include "common/files.h"
#include "tests/fuzz/targets.h"

/* The output of a query that failed, of the next one, then a share and CUDA_VISIBLE_DEVICES. */
static bool fuzz_nvidia_smi(struct trial *trial)
{
    uint32_t fields = smi_fewer_fields(SMI_ALL_FIELDS, next_text(trial));
    struct gpu_list list = smi_parse(trial->pool, fields, next_text(trial));
    for (size_t i = 0; i < list.count; i++) {
        const Dt__Gpu *gpu = message_copy(trial->pool, list.gpus[i]);
        REQUIRE(*gpu->health && !isinf(gpu->ecc_errors) && !(gpu->ecc_errors < 0));
    }
    size_t found = list.count;
    struct gpu_share share = {0, 1};
    struct strings env = {0};
    if (has_part(trial) && !gpu_share_parse(next_text(trial), &share))
        return found;
    REQUIRE(share.index < share.count);
    size_t most = found;
    if (has_part(trial)) {
        const char *visible = next_text(trial);
        env_set(trial->pool, &env, "CUDA_VISIBLE_DEVICES", "%s", visible);
        for (most = 1; (visible = strchr(visible, ',')); visible++)
            most++; /* MIG slices are named only here */
    }
    gpu_share_apply(trial->pool, share, &list, &env);
    REQUIRE(list.count <= (most + share.count - 1) / share.count);
    for (size_t i = 0; i < list.count; i++)
        REQUIRE(*list.gpus[i]->health);
    return found;
}

/* The output of the carried watch, a read a part. */
static bool fuzz_xid_lines(struct trial *trial)
{
    struct local_node node = {0};
    Dt__Gpu *gpus[] = {gpu_new(trial->pool), gpu_new(trial->pool)};
    struct local_node_view view = {.gpus = {.gpus = gpus, .count = COUNT_OF(gpus)}};
    struct spool *spool = spool_open(fenced_folder_make(trial), MIB);
    xid_watch_stop(xid_watch_start(&node, &view, spool, true, COUNT_OF(gpus)));
    bool has_noted = spool_end(spool) > 0;
    spool_close(spool);
    fenced_folder_remove(trial);
    return has_noted;
}

static bool fuzz_host_list(struct trial *trial)
{
    const size_t limit = 64;
    struct strings hosts = {0};
    if (!judged(trial,
                host_list_expand(trial->pool, next_text(trial), limit, &hosts, trial->err) == 0))
        return false;
    REQUIRE(hosts.count >= 1 && hosts.count <= limit);
    for (size_t i = 0; i < hosts.count; i++)
        REQUIRE(*hosts.items[i] && !strpbrk(hosts.items[i], "[,"));
    return true;
}

static bool find_place(struct trial *trial, const char *variable, const char *value)
{
    struct place place = {0};
    REQUIRE(setenv(variable, value, 1) == 0);
    bool is_placed = judged(trial, place_from_platform(trial->pool, &place, trial->err) == 0);
    unsetenv(variable);
    REQUIRE(!is_placed || !place.platform || (place.rank >= 0 && place.rank < place.nodes));
    return is_placed && place.lead_host;
}

static bool fuzz_vertex_cluster_spec(struct trial *trial)
{
    return find_place(trial, "CLUSTER_SPEC", next_text(trial));
}

static bool fuzz_oci_addresses(struct trial *trial)
{
    REQUIRE(setenv("NODE_COUNT", "2", 1) == 0 && setenv("NODE_RANK", "1", 1) == 0);
    bool has_lead =
        find_place(trial, "CLUSTER_NODES_METADATA_FILE", next_as_file(trial, "addresses.json"));
    unsetenv("NODE_COUNT");
    unsetenv("NODE_RANK");
    return has_lead;
}

const struct target node_targets[] = {
    TARGET(nvidia_smi),          TARGET(xid_lines),     TARGET(host_list),
    TARGET(vertex_cluster_spec), TARGET(oci_addresses), {0},
};
