/* Copying results back.
 *
 * The nodes of one job share a folder, so that shards written by different nodes come together.
 * Where two hold different files of one name, the lower node's keeps the name and the other's goes
 * under node-N/. A node goes there whole if it ran a job alone, or is fetched without the lower
 * nodes. Unless paths are named, nothing but the run's own files is replaced: see output_folder.h.
 */
#pragma once

#include "coordinator/cluster/cluster.h"

#define RESULTS_FOLDER "dtrain-results"
#define MERGED_LOG "all-ranks.log"

/* In dollars. */
struct fetch_budget {
    double left;
    double leeway; /* so that small results still come when nothing is left */
    /* Called before a fetch that fits, with what each node's traffic will cost. */
    void (*grant)(void *context, const struct node *node, double cost);
    void *context;
};

struct fetch_request {
    struct strings paths;    /* none: the job's results, and its merged log */
    const char *destination; /* NULL: a folder for each job under ./dtrain-results */
    bool unless_held;        /* skip a job whose results have been fetched and not changed since */
    bool is_partial;         /* the user chose only some of the nodes */
    bool takes_any_node;     /* one whose results are too large fails alone, and the others' come */
    const struct fetch_budget *budget; /* or NULL */
};

struct fetched {
    struct strings folders;
    size_t files;
    uint64_t bytes;
    bool is_too_large; /* the fetch failed for want of room or money, and was never begun */
};

/* The nodes must have been surveyed. Sets `failed` on those whose files did not all arrive, and
 * fails outright only for what concerns no one node. */
int fetch_results(struct pool *pool, struct nodes nodes, const struct fetch_request *request,
                  struct fetched *fetched, struct dt_err *err);

/* Stops the jobs and fetches what has not been fetched. Sets `failed` on each node that may still
 * hold the only copy of a result. */
void fetch_before_teardown(struct pool *pool, struct nodes nodes, struct fetch_request request,
                           struct fetched *fetched);
