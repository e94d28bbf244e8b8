/* What has been edited in the job file since a job read it. Only that overrules the job's settings,
 * or the file would undo each flag that had been typed over it. */
#pragma once

#include "coordinator/job/laptop_settings.h"

/* `before` is the file as the job read it. Returns `sources` without what the file says still, and
 * takes what has been deleted from it out of `job`. Says what the file changes. */
struct sources edits_since(struct pool *pool, const struct sources *sources,
                           const struct settings *before, struct settings *job);
/* Whether a limit is typed, or is another in the file than in the job. */
bool edits_change_limits(const struct sources *edited, const struct settings *job);
