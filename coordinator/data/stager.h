/* Gets a plan's data onto nodes, so that what comes from the laptop leaves it once. */
#pragma once

#include "coordinator/cluster/cluster.h"

struct stager;

/* `plan` must outlive it. Any thread may call the others, each for a node of its own. */
struct stager *stager_new(const Dt__StoredData *plan);
void stager_free(struct stager **stager);
void stager_add_holders(struct stager *stager, Dt__Member *const *members, size_t count);
void stager_drop_holder(struct stager *stager, const char *machine);
/* The node must have been surveyed. What the source itself answered fails with DT_EDENIED,
 * DT_ENOTFOUND or DT_EINVAL, and a node that cannot reach it with a transient error. */
int stager_serve(struct stager *stager, struct node *node, struct dt_err *err);

/* All of that, for nodes that are there now. */
int stage_data(const Dt__StoredData *plan, struct nodes nodes, struct dt_err *err);
