#include "coordinator/start/claim.h"

#include "common/clock.h"
#include "common/env.h"
#include "common/io.h"
#include "common/text.h"
#include "coordinator/cluster/jobs.h"
#include "coordinator/cluster/market.h"
#include "coordinator/machine/policy.h"
#include "coordinator/runs/run.h"
#include "coordinator/ui/hints.h"
#include "coordinator/ui/say.h"

#define LEAVING_MS SECONDS(15) /* for the supervisor of a run that has just been destroyed */

enum {
    MOST_CLUSTERS = 100
};

static char *suggest_name(struct cluster *cluster)
{
    for (int number = 2;; number++) {
        char *name = pool_printf(&cluster->pool, "%.28s-%d", cluster->name, number);
        bool is_taken = false;
        for (size_t i = 0; i < cluster->listing.count; i++)
            is_taken |= cluster->listing.items[i].cluster &&
                        text_equal(cluster->listing.items[i].cluster, name);
        if (!is_taken)
            return name;
    }
}

/* Machines that are there already are used, and are never destroyed. */
static int borrow_idle_nodes(struct pool *pool, const struct settings *settings,
                             struct cluster *cluster, bool is_supervised, Dt__Policy *policy,
                             struct dt_err *err)
{
    nodes_glance(cluster->nodes);
    for (size_t i = 0; i < cluster->nodes.count || is_supervised; i++) {
        struct node *node = is_supervised ? NULL : cluster->nodes.items[i];
        if (!node || node_has_active_job(node) ||
            (node->failed && (node->machine.used || machine_was_launched(&node->machine)))) {
            dt_err_set(err, DT_ESTATE, NULL, "cluster '%s' %s", cluster->name,
                       node && node->failed ? "has machines of another job" : "has a job already");
            dt_err_hint(err, "--cluster %s", suggest_name(cluster));
            return -1;
        }
        if (settings->given.nodes &&
            policy->n_slots == policy->most_nodes + (size_t)settings->spares)
            continue;
        POOL_APPEND(pool, policy->slots, policy->n_slots, node->machine.index);
        POOL_APPEND(pool, policy->borrowed, policy->n_borrowed,
                    pool_string(pool, node->machine.id));
    }
    return 0;
}

void claim_release(struct claim *claim)
{
    io_close(&claim->renting_lock);
    cluster_close(&claim->cluster);
}

/* DT_ESTATE if the cluster is taken. */
static int claim_cluster(struct pool *pool, const struct settings *settings, Dt__Policy *policy,
                         struct claim *claim, int *lock, struct dt_err *err)
{
    struct cluster *cluster = &claim->cluster;
    claim->renter = (struct renter){.cluster = cluster, .setbacks = &claim->setbacks};
    policy->slots = NULL;
    policy->borrowed = NULL;
    policy->n_slots = policy->n_borrowed = 0;
    *lock = run_lock(cluster->name, run_is_over(cluster->name) ? LEAVING_MS : 0, err);
    if (*lock < 0 && err->code != DT_EEXISTS)
        return -1;
    if (*lock < 0 && !settings->cluster) /* its supervisor may hold the cluster's lock for long */
        return dt_fail(err, DT_ESTATE, NULL, "cluster '%s' has a job already", cluster->name);
    if ((claim->renting_lock = rent_open(settings, &claim->renter, err)) < 0)
        return -1;
    return borrow_idle_nodes(pool, settings, cluster, *lock < 0, policy, err);
}

int claim_free_cluster(struct pool *pool, struct settings *settings, Dt__Policy *policy,
                       struct claim *claim, int *lock, struct dt_err *err)
{
    const char *first = pool_string(pool, claim->cluster.name),
               *provider = pool_string(pool, claim->cluster.asked_for);
    bool is_named = settings->cluster || env_own("DTRAIN_CLUSTER");
    /* Hosts that are named are busy under any name. */
    struct requirements named = {.names = settings->names};
    bool names_hosts = market_bills(&claim->cluster, &named)
                           ? market_own_hosts(&claim->cluster, &named)
                           : settings->names.count;
    bool may_move = !is_named && !names_hosts;
    struct settings asked = *settings;
    asked.cluster = may_move ? NULL : first;
    int number = 1;
    while (claim_cluster(pool, &asked, policy, claim, lock, err) < 0) {
        if (!may_move || err->code != DT_ESTATE || ++number > MOST_CLUSTERS)
            return -1;
        io_close(lock);
        claim_release(claim);
        claim->cluster = (struct cluster){0};
        settings->cluster = pool_printf(pool, "%s-%d", first, number);
        if (cluster_open(&claim->cluster, settings->cluster, provider, TO_RENT, err) < 0)
            return -1;
    }
    if (number > 1) {
        say("cluster '%s' is taken, so this run gets '%s'", first, settings->cluster);
        hints_set_cluster(settings->cluster);
    }
    return 0;
}
