#include "coordinator/start/rent.h"

#include "common/io.h"
#include "common/text.h"
#include "coordinator/base/interrupt.h"
#include "coordinator/cluster/ray_nodes.h"
#include "coordinator/status/offers.h"
#include "coordinator/ui/hints.h"
#include "coordinator/ui/say.h"
#include "lib/job/job_state.h"

struct patience patience_for(const struct settings *settings, const struct cluster *cluster)
{
    bool boots = cluster->provider.ops->bills;
    return (struct patience){boots ? settings->boot_timeout_ms : settings->barrier_timeout_ms,
                             settings->node_timeout_ms};
}

static bool asks_of_a_market(const struct settings *settings)
{
    EACH_SETTING (row)
        if ((row->groups & OFFER_SETTINGS) && !setting_is_zero(row, settings))
            return true;
    return false;
}

int rent_check_settings(const struct settings *settings, const struct provider_ops *provider,
                        struct dt_err *err)
{
    if (settings->given.max_price && settings->bid > settings->max_price)
        return dt_fail(err, DT_EUSAGE, NULL, "--bid is above --max-price");
    if (!provider->bills && asks_of_a_market(settings))
        return dt_fail(err, DT_EUSAGE, NULL, "the %s provider has no offers to choose among",
                       provider->name);
    return 0;
}

static int check_provider_is_free(struct cluster *cluster, struct dt_err *err)
{
    const char *own = cluster->record.provider;
    if (own && !cluster->record.destroyed && !text_equal(own, cluster->provider.ops->name))
        return dt_fail(err, DT_ESTATE, "another --cluster NAME, or `dtrain destroy` first",
                       "cluster '%s' has %s nodes, and a cluster has one provider", cluster->name,
                       own);
    return 0;
}

/* Naming a host again, or twice, adds nothing. */
static void drop_repeats(const struct cluster *cluster, struct offers *offers)
{
    AUTO(pool_free) struct pool pool = {0};
    struct strings seen = {0};
    for (size_t i = 0; i < cluster->nodes.count && !cluster->provider.ops->bills; i++)
        strings_add(&pool, &seen, cluster->nodes.items[i]->machine.id);
    size_t kept = 0;
    for (size_t i = 0; i < offers->count; i++) {
        if (!strings_contain(&seen, offers->items[i].id))
            offers->items[kept++] = offers->items[i];
        strings_add(&pool, &seen, offers->items[i].id);
    }
    offers->count = kept;
}

int rent_plan(struct renter *renter, size_t optional, struct dt_err *err)
{
    struct cluster *cluster = renter->cluster;
    struct provider *provider = &cluster->provider;
    bool by_name = requirements_are_by_name(&renter->requirements, provider->ops->bills);
    size_t count =
        by_name ? renter->requirements.names.count : (size_t)MAX(renter->requirements.count, 1);
    if (cluster->nodes.count + count > JOB_NODE_LIMIT)
        return dt_fail(err, DT_EUSAGE, NULL, "a cluster has at most %d nodes", JOB_NODE_LIMIT);
    if (renter_plan_some(renter, count - optional, count, err) < 0)
        return -1;
    count = renter->shown;
    if (by_name) {
        drop_repeats(cluster, &renter->offers);
        count = renter->offers.count;
    }
    size_t before = cluster->nodes.count;
    uint32_t first_index = before ? cluster->nodes.items[before - 1]->machine.index + 1 : 0;
    for (uint32_t i = 0; i < count; i++)
        renter_add_vacancy(renter, first_index + i);
    return 0;
}

void rent_show_plan(const struct settings *settings, const struct renter *renter)
{
    if ((!renter->cluster->provider.ops->bills || !renter->vacancy_count) && !settings->dry_run)
        return;
    struct offers chosen = {renter->offers.items, renter->vacancy_count};
    if (settings->dry_run && settings->json) {
        AUTO(json_free) cJSON *json = offers_to_json(chosen);
        json_print(json);
    } else {
        print_offers(settings->dry_run ? stdout : stderr, chosen);
    }
    double total = 0;
    for (size_t i = 0; i < chosen.count; i++)
        total += chosen.items[i].price_per_hour;
    if (!renter->cluster->provider.ops->bills || !chosen.count)
        return;
    say("%zu machine%s %s, with %g GB of disk and %s", chosen.count, text_plural(chosen.count),
        renter->requirements.spot ? "by bid" : "on demand", chosen.items[0].disk_gb,
        chosen.items[0].image);
    if (renter->cluster->nodes.count)
        say("on top of the %zu that cluster '%s' has already", renter->cluster->nodes.count,
            renter->cluster->name);
    if (!requirements_are_by_name(&renter->requirements, true))
        say("if one is gone or bad, another is taken at up to $%.3f an hour", renter->price_limit);
    say("total: $%.3f an hour ($%.2f a day), and traffic", total, total * 24);
}

/* Nodes that were there before are enrolled again too, as their share of the GPUs may change. */
static int start_agent(struct node *node, void *context, struct dt_err *err)
{
    (void)context;
    return node_enrol(node, err) < 0 ? -1 : node_survey(node, true, err);
}

static int bring_up(const struct settings *settings, struct renter *renter, struct dt_err *err)
{
    struct cluster *cluster = renter->cluster;
    size_t before = cluster->nodes.count;
    if (renter_fill(renter, err) < 0) {
        cluster_list(cluster, ONLY_LOOK, &(struct dt_err){0});
        return -1;
    }
    if (!cluster->provider.ops->bills) {
        nodes_each(cluster->nodes, start_agent, NULL);
        struct nodes added = {cluster->nodes.items + before, cluster->nodes.count - before};
        return nodes_report(added, err) < 0 ? -1 : interrupt_pause(0, err);
    }
    struct nodes ready;
    if (settings->wait && cluster_await(cluster, EVERY_NODE, patience_for(settings, cluster),
                                        renter, &ready, err) < 0)
        return -1;
    if (settings->wait)
        nodes_survey(ready, true);
    return interrupt_pause(0, err);
}

static void note_settled(const struct renter *renter)
{
    struct cluster *cluster = renter->cluster;
    cluster->record.renting = renter->unsettled;
    cluster_record_save(cluster->name, &cluster->record, &(struct dt_err){0});
}

int rent_give_back(struct renter *renter, struct dt_err *err)
{
    struct dt_err worse;
    if (renter_release(renter, &worse) == 0) {
        note_settled(renter);
        return -1;
    }
    say_error(err);
    *err = worse;
    return -1;
}

int rent_spend(const struct settings *settings, struct renter *renter, struct dt_err *err)
{
    struct cluster *cluster = renter->cluster;
    struct cluster_record *record = &cluster->record;
    record->provider = cluster->provider.ops->name;
    record->destroyed = false;
    record->renting = cluster->provider.ops->bills;
    record->ssh_key =
        record->ssh_key && cluster->nodes.count ? record->ssh_key : renter->requirements.ssh_key;
    if ((!cluster->nodes.count && ray_nodes_remember(cluster->name, NULL, err) < 0) ||
        cluster_record_save(cluster->name, record, err) < 0)
        return -1;
    interrupt_defer(hints_name_cluster(
        &cluster->pool,
        "\ninterrupted: releasing what was rented. If you interrupt again, run `dtrain "
        "destroy`.\n"));
    if (bring_up(settings, renter, err) < 0)
        return rent_give_back(renter, err);
    note_settled(renter);
    return 0;
}

int rent_open(const struct settings *settings, struct renter *renter, struct dt_err *err)
{
    struct cluster *cluster = renter->cluster;
    struct requirements *requirements = &renter->requirements;
    if (rent_check_settings(settings, cluster->provider.ops, err) < 0)
        return -1;
    *requirements = requirements_from_settings(&cluster->pool, settings);
    if (!requirements->ssh_key)
        requirements->ssh_key = cluster->record.ssh_key;
    int lock = cluster_lock(cluster->name, err);
    if (lock >= 0 && (check_provider_is_free(cluster, err) < 0 ||
                      cluster_list(cluster, UPGRADE_IF_IDLE, err) < 0 ||
                      zones_narrow(cluster, requirements, err) < 0))
        io_close(&lock);
    return lock;
}

static int show_requests(const struct renter *renter, struct dt_err *err)
{
    struct provider *provider = &renter->cluster->provider;
    for (size_t i = 0; i < renter->vacancy_count; i++) {
        const struct offer *offer = &renter->offers.items[i];
        const char *text =
            provider->ops->preview(provider, &renter->requirements, offer,
                                   renter_slot(renter, renter->vacancies[i].index, offer), err);
        if (!text)
            return -1;
        printf("\nfor node %u:\n", renter->vacancies[i].index);
        say_quoted(stdout, text);
    }
    return 0;
}

int rent_agree(const struct settings *settings, struct renter *renter, struct dt_err *err)
{
    struct provider *provider = &renter->cluster->provider;
    if (provider->ops->check_ready &&
        provider->ops->check_ready(provider, &renter->requirements, err) < 0)
        return -1;
    if (settings->dry_run && !settings->json && provider->ops->preview)
        return show_requests(renter, err);
    if (!settings->dry_run && provider->ops->bills && !confirm(settings->yes, "Rent?"))
        return dt_fail(err, DT_ECANCELLED, NULL, "nothing was rented");
    if (!settings->dry_run && provider->ops->provide_bucket)
        provider->ops->provide_bucket(provider, &renter->requirements);
    return !settings->dry_run;
}
