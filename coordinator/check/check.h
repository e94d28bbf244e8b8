/* Testing a cluster's nodes and the links between them. */
#pragma once

#include <stdio.h>

#include "coordinator/cluster/cluster.h"

/* Each result is NULL if the node did not get as far as that step. */
struct node_check {
    struct node *node;
    const Dt__CheckResult *machine, *probe, *gpus, *all_reduce;
    const Dt__LinkResult **links; /* from this node; their peers are positions in the check */
    size_t link_count;
};

enum severity {
    SEVERITY_SLOW, /* or otherwise worth knowing */
    SEVERITY_BAD
};

struct concern {
    enum severity severity;
    const struct node *node; /* NULL if no one node is to blame */
    const char *text;
    const struct node *unreached; /* if it is about a missing route: the node at its far end */
};

struct check {
    struct pool *pool;
    bool thorough;
    const Dt__JobSpec *party; /* the members, their key, variables and network settings */

    struct node_check *nodes;
    size_t count;
    bool mesh;
    const char *blocked;       /* why the plain network will not do, or NULL */
    uint32_t ranks;            /* in the all-reduce */
    const char *no_all_reduce; /* why there was none */

    struct concern *concerns;
    size_t concern_count;
};

/* steps.c. `nodes` are surveyed, and are the party's members. Sets `failed` on any that drop out.
 * Fails if the check cannot be made, through no fault of a machine. */
int check_run(struct check *check, struct nodes nodes, struct dt_err *err);

/* verdict.c */
void check_judge(struct check *check);
void check_add_concern(struct check *check, enum severity severity, const struct node *node,
                       const char *format, ...) PRINTF_LIKE(4, 5);
bool check_passed(const struct check *check);
void check_say_concerns(const struct check *check, FILE *out);
double check_bus_bytes_per_s(const struct check *check); /* NaN unless the all-reduce passed */

/* What averaging a model's gradients would take for one step. Unknown numbers are NaN. */
struct estimate {
    double parameters, bytes_each, seconds, dollars;
};

/* estimate.c */
double check_gradient_bytes(double parameters, double ranks); /* that each node sends */
struct estimate check_estimate(const struct check *check, double parameters);

/* show.c. `estimate` may be NULL. */
void check_print(const struct check *check, const struct estimate *estimate);
void check_print_json(const struct check *check, const struct estimate *estimate);
const char *check_rate(struct pool *pool, double bytes_per_s); /* "940 Mbit/s" */
