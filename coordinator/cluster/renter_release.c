/* Giving back all that a renter has rented. */
#include "coordinator/cluster/renter_internal.h"

#include "common/clock.h"
#include "common/text.h"
#include "coordinator/cluster/teardown.h"
#include "coordinator/ui/say.h"

/* A host of the user's own is just dropped if we never reached it, or it has someone's job. */
static int let_go(struct node *node, void *context, struct dt_err *err)
{
    (void)context;
    struct provider *provider = node->provider;
    const struct provider_ops *ops = provider->ops;
    bool ours_to_stop = !ops->destroy_keeps_files || (node->status && !node->status->job);
    node_forget_route(&node->machine);
    if (ours_to_stop && ops->destroy(provider, &node->machine, err) == 0)
        return 0;
    return ops->abandon(provider, &node->machine, err);
}

/* A machine that showed up only after we had left would bill unnoticed. */
static int await_requests(struct renter *renter, struct dt_err *err)
{
    struct cluster *cluster = renter->cluster;
    for (bool awaited = cluster_bills(cluster) && renter->tags.count; awaited;) {
        if (cluster_list(cluster, ONLY_LOOK, err) < 0)
            return -1;
        if ((awaited = vacancies_note_arrivals(renter)))
            clock_sleep(SECONDS(1));
    }
    return 0;
}

static int fail_for_no_listing(struct dt_err *err)
{
    dt_err_hint(err, "`dtrain destroy` as soon as it answers");
    return dt_wrap(err, "MACHINES MAY STILL BE BILLING");
}

static int give_up_on_unlisted(struct renter *renter, struct dt_err *err)
{
    int result = 0;
    for (size_t i = 0; i < renter->vacancy_count; i++) {
        struct vacancy *vacancy = &renter->vacancies[i];
        bool is_unlisted = vacancy->awaited_until || (vacancy_is_traceable(vacancy) &&
                                                      !cluster_find(renter->cluster, vacancy->id));
        struct dt_err failure;
        if (!is_unlisted || !vacancy->offer->provider->bills ||
            vacancy_give_up(renter, vacancy, &failure) == 0)
            continue;
        if (result < 0)
            say_error(err);
        *err = failure;
        result = -1;
    }
    return result;
}

int renter_release(struct renter *renter, struct dt_err *err)
{
    struct cluster *cluster = renter->cluster;
    cluster->bears_outages = true; /* what is at the other providers can still be given back */
    int result = await_requests(renter, err);
    cluster->bears_outages = false;
    if (result < 0)
        return fail_for_no_listing(err);
    result = give_up_on_unlisted(renter, err);
    struct nodes rented = {0}, own = {0};
    for (size_t i = 0; i < cluster->nodes.count; i++) {
        struct node *node = cluster->nodes.items[i];
        bool bills = node->machine.provider->bills;
        /* Another command may have put a job on it meanwhile. */
        if (renter_owns(renter, &node->machine) && bills && node->machine.used)
            say_warning("%s is in use already, so it is kept and STILL BILLS",
                        node_name(&cluster->pool, node));
        else if (renter_owns(renter, &node->machine))
            nodes_add(&cluster->pool, bills ? &rented : &own, node);
    }
    size_t released = rented.count - teardown_destroy(rented);
    if (released)
        say("released %zu machine%s", released, text_plural(released));
    released += own.count - nodes_each(own, let_go, NULL);
    for (size_t i = 0; i < own.count; i++)
        nodes_add(&cluster->pool, &rented, own.items[i]);
    struct dt_err outage;
    bool is_unsure = cluster_outage(cluster, &outage) < 0;
    cluster->record.destroyed = released == cluster->nodes.count && !is_unsure;
    if (nodes_report(rented, err) < 0 || result < 0)
        return -1;
    *err = is_unsure ? outage : *err;
    return is_unsure ? fail_for_no_listing(err) : 0;
}
