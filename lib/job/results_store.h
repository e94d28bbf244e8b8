/* How a job's results lie in its folder of a bucket:
 *
 *   node-N/PATH                           each node's files
 *   dtrain-v1/node-N.open                 while that node may still copy more
 *   dtrain-v1/node-N.whole.FILES.BYTES    once it has copied all, and how much that is
 *
 * The marks are empty, so a listing tells everything. Anything else is the script's own. */
#pragma once

#define RESULTS_NODE_FOLDER "node-"
#define RESULTS_MARKS_FOLDER "dtrain-v1"
#define RESULTS_OPEN_MARK ".open"
#define RESULTS_WHOLE_MARK ".whole."

/* A:B:..., the volumes of a container. They outlive it, and others may write there, so no results
 * are looked for in them. */
#define VOLUMES_VARIABLE "DTRAIN_VOLUMES"
