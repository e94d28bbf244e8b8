/* A named set of machines, at one provider or several, and work on all of them side by side. */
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
    const char *asked_for; /* the providers that it was opened with, as "vast,runpod" */
    struct provider providers[PROVIDER_LIMIT]; /* those, and others that may have its machines */
    struct pool provider_pools[PROVIDER_LIMIT];
    size_t provider_count;
    /* Whether a listing works as long as one provider answers. The others' machines stay as they
     * were last listed, and the caller must ask cluster_outage(). */
    bool bears_outages;
    struct machines listing; /* all of the providers', in every cluster and none */
    struct nodes nodes;      /* this cluster's, by index */
    struct nodes borrowed;   /* those and any others, to be freed */
};

enum cluster_purpose {
    TO_USE,
    TO_RENT,
    TO_SEARCH
};

const char *cluster_choose_name(const char *given, struct dt_err *err); /* `given` may be NULL */
/* The providers or the platform that are meant where none is given. They are not checked. */
const char *cluster_usual_provider(struct pool *pool, const char *given,
                                   enum cluster_purpose purpose);
/* Settles the name and the providers; either argument may be NULL. Lists nothing yet. Start from
 * {0}, do not move it, and end with cluster_close() even after a failure. */
int cluster_open(struct cluster *cluster, const char *name, const char *provider,
                 enum cluster_purpose purpose, struct dt_err *err);
/* Asks the providers, side by side. Earlier nodes are freed. */
int cluster_list(struct cluster *cluster, enum effort effort, struct dt_err *err);
/* A node for any machine at one of its providers, which lasts until the next listing. */
struct node *cluster_borrow(struct cluster *cluster, const struct machine *machine,
                            enum effort effort);
struct node *cluster_find(const struct cluster *cluster, const char *machine_id); /* or NULL */
bool cluster_has_slot(const struct cluster *cluster, uint32_t index);
void cluster_close(struct cluster *cluster);

/* providers.c */
#define EACH_PROVIDER(name, cluster)                                                               \
    for (__typeof__ (&(cluster)->providers[0])(name) = (cluster)->providers;                       \
         (name) < (cluster)->providers + (cluster)->provider_count; (name)++)
/* The cluster's own for that table. One that it lacks is added, as optional. */
struct provider *cluster_provider(struct cluster *cluster, const struct provider_ops *ops);
struct provider *cluster_sole_provider(struct cluster *cluster); /* NULL if it has several */
const char *cluster_provider_names(struct pool *pool, const struct cluster *cluster);
bool cluster_bills(const struct cluster *cluster); /* at any of its providers */
/* False if the record is of no cluster, or of another one of the same name. */
bool cluster_is_as_recorded(const struct cluster *cluster);
/* Saves the record, as that of a cluster with machines at the providers that are not optional. */
int cluster_remember(struct cluster *cluster, struct dt_err *err);
/* Before a request to rent there: makes it one of those. */
int cluster_commit_to(struct cluster *cluster, struct provider *provider, struct dt_err *err);
int cluster_choose_providers(struct cluster *cluster, const char *given,
                             enum cluster_purpose purpose, struct dt_err *err);
int cluster_list_providers(struct cluster *cluster, struct machines *all, struct dt_err *err);
/* After a listing: fails if a provider that may have machines of the cluster did not answer. */
int cluster_outage(const struct cluster *cluster, struct dt_err *err);
/* Runs `work` for all at once. */
void providers_each(struct provider *const *providers, size_t count,
                    void (*work)(struct provider *, size_t index, void *context), void *context);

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
bool nodes_bill(struct nodes nodes);    /* any of them */
const char *nodes_provider_names(struct pool *pool, struct nodes nodes);
size_t nodes_survey(struct nodes nodes, bool hardware);
/* For commands that only look, and should not wait long for a dead node. The second surveys. */
void nodes_hurry(struct nodes nodes);
void nodes_glance(struct nodes nodes);
void nodes_read_ledgers(struct nodes nodes); /* and their status */
/* Returns 0 if no node failed. Otherwise prints all failures but the last, which fills `err`. */
int nodes_report(struct nodes nodes, struct dt_err *err);
/* "node 1 (me@box2)" */
const char *node_name(struct pool *pool, const struct node *node);
