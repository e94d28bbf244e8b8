/* Which saves are a job's, where they are kept, and which it starts from. */
#pragma once

#include "coordinator/job/job_spec.h"

/* Gives the job its checkpoint settings, and takes the laptop's saves out of the code. */
int saves_apply_settings(struct pool *pool, const struct settings *settings,
                         enum attendance attendance, Dt__JobSpec *draft, struct bundle *bundle,
                         struct dt_err *err);
/* Of its saves: "SCRIPT of project NAME-HASH". A run may go on with other arguments. */
char *saves_owner(struct pool *pool, const Dt__JobSpec *draft, const struct bundle *bundle);
/* Of two owners of saves. Commands that name no script count as the same. */
bool saves_is_same_script(const char *one, const char *other);
/* Fails if the job's script has succeeded on these surveyed nodes, and no flag says what then. */
int saves_check_owner(const Dt__JobSpec *draft, struct nodes nodes, struct dt_err *err);
/* Where a spot machine's disk goes with it, even an attended job keeps its files in the provider's
 * bucket. */
int saves_keep_for_spot(struct pool *pool, struct cluster *cluster, struct nodes nodes,
                        Dt__JobSpec *draft, struct dt_err *err);
