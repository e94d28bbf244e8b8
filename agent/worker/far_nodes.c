/* The link is taken to carry a gigabit, as measuring that would be billed and delay every start.
 * Whatever has to be the same on all nodes follows from the lead's order alone. */
#include "agent/worker/far_nodes.h"

#include <string.h>

#include "common/env.h"
#include "common/files.h"
#include "common/text.h"

#define BYTES_PER_MS 125000
#define FAR_MS 15 /* up to here a single connection and Gloo's two threads will do */
#define NCCL_SOCKET_BYTES (3 * MIB)
#define NCCL_USUAL_BUFFER (4 * MIB)
#define NCCL_LARGEST_BUFFER (32 * MIB)
#define AMAZONS_CARD "0x1d0f"

enum {
    NCCL_THREADS = 2,
    NCCL_MOST_SOCKETS_A_THREAD = 4,
    GLOO_THREADS = 32 /* for 800 MiB of DDP's usual buckets, which then end together */
};

static bool file_mentions(const char *path, const char *text)
{
    AUTO(buf_free) struct buf contents = {0};
    struct dt_err ignored;
    return file_read(path, MIB, &contents, &ignored) == 0 && strstr(buf_text(&contents), text);
}

/* NCCL also reads two files, and the environment would overrule them. */
static bool is_chosen(struct pool *pool, const struct strings *env, const char *name)
{
    const char *own_file = env_get(env, "NCCL_CONF_FILE"), *home = env_get(env, "HOME");
    if (!own_file || !*own_file)
        own_file = path_join(pool, home ? home : "/", ".nccl.conf");
    return env_get(env, name) || file_mentions(own_file, name) ||
           file_mentions("/etc/nccl.conf", name);
}

/* The accepting end decides, so nodes may differ. NCCL multiplies the two, so one that the user has
 * set keeps both as they are. On Amazon's cards it opens 16 by itself. */
static void add_nccl_sockets(struct pool *pool, struct strings *env, const char *interface,
                             size_t in_flight)
{
    if (is_chosen(pool, env, "NCCL_SOCKET_NTHREADS") ||
        is_chosen(pool, env, "NCCL_NSOCKS_PERTHREAD") ||
        (interface && file_mentions(pool_printf(pool, "/sys/class/net/%s/device/vendor", interface),
                                    AMAZONS_CARD)))
        return;
    size_t each = in_flight / (NCCL_THREADS * NCCL_SOCKET_BYTES) + 1;
    env_set(pool, env, "NCCL_SOCKET_NTHREADS", "%d", NCCL_THREADS);
    env_set(pool, env, "NCCL_NSOCKS_PERTHREAD", "%zu", MIN(each, NCCL_MOST_SOCKETS_A_THREAD));
}

/* Each of NCCL's two or more rings sends half a buffer and then waits for as much. The size also
 * decides which rank begins each sum, and only a sum of two is the same in any order. */
static void add_nccl_buffer(struct pool *pool, struct strings *env, uint32_t world_size,
                            size_t in_flight)
{
    size_t size = NCCL_USUAL_BUFFER;
    while (size < MIN(in_flight, NCCL_LARGEST_BUFFER))
        size *= 2;
    if (world_size == 2 && size > NCCL_USUAL_BUFFER && !is_chosen(pool, env, "NCCL_BUFFSIZE"))
        env_set(pool, env, "NCCL_BUFFSIZE", "%zu", size);
}

void far_nodes_tune(struct pool *pool, struct strings *env, const Dt__JobSpec *job,
                    const struct placement *place)
{
    if (place->round_trip_ms <= FAR_MS)
        return;
    size_t in_flight = (size_t)place->round_trip_ms * BYTES_PER_MS;
    add_nccl_sockets(pool, env, place->interface, in_flight);
    add_nccl_buffer(pool, env, place->world_size, in_flight);
    /* For gloo_threads.py. They share one connection, so they gain only where that has lanes. */
    if (place->mesh && !job->mesh_in_clear && !env_get(env, "DTRAIN_GLOO_THREADS"))
        env_set(pool, env, "DTRAIN_GLOO_THREADS", "%d", GLOO_THREADS);
}
