/* `dtrain-agent shelter`: for a machine whose stop erases all but its workspace and its state. */
#include "agent/cli/cli.h"
#include "agent/job/job.h"
#include "agent/workspace/earlier.h"

int agent_shelter(struct agent_args *args, struct dt_err *err)
{
    static struct workspace workspace; /* it lasts as long as the process */
    const Dt__JobSpec *spec = job_load_spec(args->pool, args->state, &(struct dt_err){0});
    if (workspace_init(&workspace, args->workspace, args->state, err) < 0)
        return -1;
    return earlier_files_shelter(&workspace, spec ? spec->id : NULL, err);
}
