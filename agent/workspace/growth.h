/* Whether a job is still writing files. */
#pragma once

#include "agent/workspace/workspace.h"

/* When the job last wrote to any of its files, on that file's own clock; or 0. Only a change of it
 * means anything. */
int64_t workspace_last_write(struct workspace *workspace, const Dt__JobSpec *spec);
