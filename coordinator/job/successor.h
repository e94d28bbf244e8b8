/* A deployed job that takes the place of another, and may go on with its run: under its supervisor,
 * within its budget and from its saves. */
#pragma once

#include "coordinator/cluster/jobs.h"
#include "coordinator/job/job_spec.h"

struct predecessor {
    const Dt__JobSpec *spec;     /* NULL if there is none. It is a node's word */
    const Dt__JobStatus *status; /* this lasts until the cluster is listed again */
};

/* With --replace it is the latest job of the nodes that are meant. Without, it is only a run that
 * waits for a successor. The cluster has just been listed. */
int predecessor_find(struct pool *pool, const struct settings *settings, struct cluster *cluster,
                     struct predecessor *earlier, struct dt_err *err);

bool successor_continues_run(const struct settings *settings, bool has_new_limits,
                             const struct predecessor *earlier);
void successor_join_run(struct pool *pool, const struct settings *settings,
                        const struct predecessor *earlier, Dt__JobSpec *draft,
                        const struct bundle *bundle);
/* The same script from a copy of its project does not go on from the saves, which few expect. */
void successor_warn_of_other_folder(const struct predecessor *earlier, const Dt__JobSpec *draft);
/* Of a launched run. Both lists get surveyed nodes. */
void successor_sort_nodes(struct cluster *cluster, const struct predecessor *earlier,
                          struct nodes *members, struct nodes *spares);
