/* A step that srun has started. A batch script alone runs on one node, and is not placed. */
#include "agent/platforms/platform.h"

#include "agent/platforms/host_list.h"
#include "common/env.h"
#include "lib/job/job_state.h"

/* Jobs may share a node, so each takes a port of its own, below those of outgoing connections. */
enum {
    FIRST_PORT = 10000,
    PORT_COUNT = 9973,
    STEPS_APART = 17
};

int slurm_find(struct pool *pool, struct place *place, struct dt_err *err)
{
    if (!env_own("SLURM_STEP_NODELIST"))
        return 0;
    struct strings hosts = {0};
    int64_t job = 0, step = 0, tasks = 0;
    *place = (struct place){"Slurm", .job_id = env_own("SLURM_JOB_ID")};
    if (host_list_expand(pool, env_own("SLURM_STEP_NODELIST"), JOB_NODE_LIMIT, &hosts, err) < 0)
        return dt_wrap(err, "SLURM_STEP_NODELIST");
    if (platform_count("SLURM_JOB_ID", &job, err) < 0 ||
        platform_count("SLURM_STEP_ID", &step, err) < 0 ||
        platform_count("SLURM_STEP_NUM_TASKS", &tasks, err) < 0 ||
        platform_count("SLURM_NODEID", &place->rank, err) < 0)
        return -1;
    if ((size_t)tasks > hosts.count)
        return dt_fail(err, DT_EUSAGE,
                       "srun --ntasks-per-node=1, as the agent starts the workers itself",
                       "this step has %lld tasks on %zu nodes", (long long)tasks, hosts.count);
    place->nodes = (int64_t)hosts.count;
    place->lead_host = hosts.items[0];
    place->lead_port =
        FIRST_PORT + (job % PORT_COUNT * STEPS_APART + step % PORT_COUNT) % PORT_COUNT;
    return 0;
}
