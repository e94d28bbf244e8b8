/* A named set of machines at one provider, and work on all of them side by side. */
#pragma once

#include "coordinator/base/cluster_record.h"
#include "coordinator/base/home.h"
#include "coordinator/base/json.h"
#include "coordinator/cluster/node.h"
#include "coordinator/providers/registry.h"
#include "lib/settings/settings.h"

struct nodes {
    struct node **items;
    size_t count;
};

struct cluster {
    struct pool pool;
    const char *name;
    struct cluster_record record;
    struct provider provider;
    struct machines listing; /* all of the provider's, in every cluster and none */
    struct nodes nodes;      /* this cluster's, by index */
    struct nodes borrowed;   /* those and any others, to be freed */
};

enum cluster_purpose {
    TO_USE,
    TO_RENT,
    TO_SEARCH
};

const char *cluster_choose_name(const char *given, struct dt_err *err); /* `given` may be NULL */
/* The name of the provider or platform that is meant where none is given. It is not checked. */
const char *cluster_usual_provider(struct pool *pool, const char *given,
                                   enum cluster_purpose purpose);
/* Settles the name and the provider; either argument may be NULL. Lists nothing yet. Start from
 * {0}, do not move it, and end with cluster_close() even after a failure. */
int cluster_open(struct cluster *cluster, const char *name, const char *provider,
                 enum cluster_purpose purpose, struct dt_err *err);
/* Asks the provider. Earlier nodes are freed. */
int cluster_list(struct cluster *cluster, enum effort effort, struct dt_err *err);
/* A node for any machine at the provider, which lasts until the next listing. */
struct node *cluster_borrow(struct cluster *cluster, const struct machine *machine,
                            enum effort effort);
struct node *cluster_find(const struct cluster *cluster, const char *machine_id); /* or NULL */
bool cluster_has_slot(const struct cluster *cluster, uint32_t index);
void cluster_close(struct cluster *cluster);

/* Fails if the cluster is empty, or has no node of that index. */
int cluster_select(struct cluster *cluster, int64_t index, struct nodes *selected,
                   struct dt_err *err);

void nodes_add(struct pool *pool, struct nodes *nodes, struct node *node);
/* Runs `work` for all nodes at once, and sets each one's `failed` and `err`. Returns how many
 * failed. */
size_t nodes_each(struct nodes nodes, int (*work)(struct node *, void *context, struct dt_err *),
                  void *context);
/* For starting a job: members that knock before their lead is there look for other ways in. The
 * rest are left alone if the lead fails. */
size_t nodes_each_lead_first(struct nodes nodes,
                             int (*work)(struct node *, void *context, struct dt_err *),
                             void *context);
double nodes_price(struct nodes nodes); /* an hour */
size_t nodes_survey(struct nodes nodes, bool hardware);
/* For commands that only look, and should not wait long for a dead node. The second surveys. */
void nodes_hurry(struct nodes nodes);
void nodes_glance(struct nodes nodes);
void nodes_read_ledgers(struct nodes nodes); /* and their status */
/* Returns 0 if no node failed. Otherwise prints all failures but the last, which fills `err`. */
int nodes_report(struct nodes nodes, struct dt_err *err);
/* "node 1 (me@box2)" */
const char *node_name(struct pool *pool, const struct node *node);
