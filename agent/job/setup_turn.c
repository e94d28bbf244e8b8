/* Hosts that share a home run their setups one after another, or they would all install into the
 * same environment at once. The lock is in the home, so other hosts never meet at it. */
#include "agent/job/internal.h"

#include "agent/worker/process_set.h"
#include "agent/workspace/claim.h"

#define LOOK_MS 200

int job_await_setup_turn(struct job *job)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *state_folder = job->node->state_folder;
    const char *cluster = claim_cluster(&pool, state_folder);
    if (!cluster)
        return -1;
    const char *folder =
        path_join(&pool, path_parent(&pool, path_parent(&pool, state_folder)), "setups");
    struct dt_err err;
    if (folder_make(folder, 0700, &err) < 0)
        return -1;
    for (bool has_said = false; job_task_grace(job) == KEEP_GOING; has_said = true) {
        int turn = file_lock(path_join(&pool, folder, cluster), clock_after(LOOK_MS), &err);
        if (turn >= 0 || err.code != DT_ETIMEOUT) /* some file systems have no locks */
            return turn;
        if (!has_said)
            spool_note(job->spool,
                       "setup waits for that of another node with the same home folder");
        HOLD(&job->lock);
        job->worked_at = clock_ms();
    }
    return -1;
}
