#include "coordinator/start/rent.h"

#include "common/io.h"
#include "common/text.h"
#include "coordinator/base/interrupt.h"
#include "coordinator/cluster/market.h"
#include "coordinator/cluster/ray_nodes.h"
#include "coordinator/status/offers.h"
#include "coordinator/ui/hints.h"
#include "coordinator/ui/say.h"
#include "lib/job/job_state.h"

struct patience patience_for(const struct settings *settings, const struct cluster *cluster)
{
    bool boots = cluster_bills(cluster);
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

int rent_check_settings(const struct settings *settings, const struct cluster *cluster,
                        struct dt_err *err)
{
    if (settings->given.max_price && settings->bid > settings->max_price)
        return dt_fail(err, DT_EUSAGE, NULL, "--bid is above --max-price");
    struct provider_list sources = market_sources(cluster, &(struct requirements){0});
    size_t take_hosts = 0;
    for (size_t i = 0; i < sources.count; i++)
        take_hosts += !sources.items[i]->bills;
    if (take_hosts > 1 && settings->names.count)
        return dt_fail(err, DT_EUSAGE, "`dtrain rent` for each of them in turn",
                       "the hosts could be meant for more than one of %s", cluster->asked_for);
    if (take_hosts == sources.count && asks_of_a_market(settings))
        return dt_fail(err, DT_EUSAGE, NULL, "the %s provider has no offers to choose among",
                       cluster->asked_for);
    return 0;
}

static int check_provider_is_free(struct cluster *cluster, struct dt_err *err)
{
    const char *own = cluster->record.provider;
    if (!own || cluster->record.destroyed || cluster_is_as_recorded(cluster))
        return 0;
    return dt_fail(err, DT_ESTATE, "another --cluster NAME, or `dtrain destroy` first",
                   "cluster '%s' has %s nodes, which cannot work with those of %s", cluster->name,
                   own, cluster->asked_for);
}

/* Naming a host again, or twice, adds nothing. Only the first `named` offers were named. */
static void drop_repeats(const struct cluster *cluster, struct offers *offers, size_t named)
{
    AUTO(pool_free) struct pool pool = {0};
    struct strings seen = {0};
    for (size_t i = 0; i < cluster->nodes.count; i++)
        if (!cluster->nodes.items[i]->machine.provider->bills)
            strings_add(&pool, &seen, cluster->nodes.items[i]->machine.id);
    size_t kept = 0;
    for (size_t i = 0; i < offers->count; i++) {
        if (i >= named || !strings_contain(&seen, offers->items[i].id))
            offers->items[kept++] = offers->items[i];
        strings_add(&pool, &seen, offers->items[i].id);
    }
    offers->count = kept;
}

int rent_plan(struct renter *renter, size_t optional, struct dt_err *err)
{
    struct cluster *cluster = renter->cluster;
    struct requirements *asked = &renter->requirements;
    bool by_name = market_is_by_name(cluster, asked);
    size_t own = market_own_hosts(cluster, asked);
    size_t count = by_name ? asked->names.count : asked->count ? (size_t)asked->count : own + 1;
    if (count < own)
        return dt_fail(err, DT_EUSAGE, NULL, "-n counts your own hosts too, and %zu were named",
                       own);
    if (cluster->nodes.count + count > JOB_NODE_LIMIT)
        return dt_fail(err, DT_EUSAGE, NULL, "a cluster has at most %d nodes", JOB_NODE_LIMIT);
    if (renter_plan_some(renter, count - optional, count, err) < 0)
        return -1;
    size_t offered = renter->offers.count;
    drop_repeats(cluster, &renter->offers, by_name ? offered : own);
    count = by_name ? renter->offers.count : (renter->shown -= offered - renter->offers.count);
    size_t before = cluster->nodes.count;
    uint32_t first_index = before ? cluster->nodes.items[before - 1]->machine.index + 1 : 0;
    for (uint32_t i = 0; i < count; i++)
        renter_add_vacancy(renter, first_index + i);
    return 0;
}

struct offers rent_billed_offers(const struct renter *renter)
{
    struct offers offers = {renter->offers.items, renter->vacancy_count};
    while (offers.count && !offers.items->provider->bills)
        offers = (struct offers){offers.items + 1, offers.count - 1};
    return offers;
}

static void describe_terms(const struct renter *renter, const struct provider_ops *provider)
{
    struct offers rented = rent_billed_offers(renter);
    const struct offer *first = NULL;
    size_t count = 0;
    for (size_t i = 0; i < rented.count; i++)
        if (rented.items[i].provider == provider && !count++)
            first = &rented.items[i];
    bool is_mixed = renter->cluster->provider_count > 1;
    bool is_by_bid = market_ask_of(renter->cluster, provider, &renter->requirements).spot;
    if (first)
        say("%zu machine%s %s%s%s, with %g GB of disk and %s", count, text_plural(count),
            is_by_bid ? "by bid" : "on demand", is_mixed ? " at " : "",
            is_mixed ? provider->name : "", first->disk_gb, first->image);
}

void rent_show_plan(const struct settings *settings, const struct renter *renter)
{
    struct offers chosen = {renter->offers.items, renter->vacancy_count};
    struct offers rented = rent_billed_offers(renter);
    if (!rented.count && !settings->dry_run)
        return;
    if (settings->dry_run && settings->json) {
        AUTO(json_free) cJSON *json = offers_to_json(chosen, &renter->requirements);
        json_print(json);
    } else {
        print_offers(settings->dry_run ? stdout : stderr, chosen,
                     renter->cluster->provider_count > 1 ? &renter->requirements : NULL);
    }
    if (!rented.count)
        return;
    double total = 0;
    for (size_t i = 0; i < rented.count; i++)
        total += rented.items[i].price_per_hour;
    EACH_PROVIDER (provider, renter->cluster)
        describe_terms(renter, provider->ops);
    if (renter->cluster->nodes.count)
        say("on top of the %zu that cluster '%s' has already", renter->cluster->nodes.count,
            renter->cluster->name);
    if (!market_is_by_name(renter->cluster, &renter->requirements) && !renter->takes_no_substitute)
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
    if (renter_fill(renter, err) < 0) {
        cluster_list(cluster, ONLY_LOOK, &(struct dt_err){0});
        return -1;
    }
    struct nodes own = {0}, added = {0};
    for (size_t i = 0; i < cluster->nodes.count; i++) {
        struct node *node = cluster->nodes.items[i];
        bool is_added = renter->vacancy_count && node->machine.index >= renter->vacancies[0].index;
        if (!node->machine.provider->bills)
            nodes_add(&cluster->pool, &own, node);
        if (!node->machine.provider->bills && is_added)
            nodes_add(&cluster->pool, &added, node);
    }
    nodes_each(own, start_agent, NULL);
    if (nodes_report(added, err) < 0)
        return -1;
    if (!market_bills(cluster, &renter->requirements))
        return interrupt_pause(0, err);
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
    record->renting = market_bills(cluster, &renter->requirements);
    const struct provider_ops *first =
        renter->offers.count ? renter->offers.items->provider
                             : market_sources(cluster, &renter->requirements).items[0];
    cluster_provider(cluster, first)->is_optional = false;
    record->ssh_key =
        record->ssh_key && cluster->nodes.count ? record->ssh_key : renter->requirements.ssh_key;
    if ((!cluster->nodes.count && ray_nodes_remember(cluster->name, NULL, err) < 0) ||
        cluster_remember(cluster, err) < 0)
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
    if (rent_check_settings(settings, cluster, err) < 0)
        return -1;
    *requirements = requirements_from_settings(&cluster->pool, settings);
    requirements->providers = cluster->asked_for;
    if (!requirements->ssh_key)
        requirements->ssh_key = cluster->record.ssh_key;
    const struct provider *sole = cluster_sole_provider(cluster);
    int lock = cluster_lock(cluster->name, err);
    if (lock >= 0 && (check_provider_is_free(cluster, err) < 0 ||
                      cluster_list(cluster, UPGRADE_IF_IDLE, err) < 0 ||
                      (sole && zones_narrow(cluster, sole->ops, requirements, err) < 0)))
        io_close(&lock);
    return lock;
}

static int show_requests(const struct renter *renter, struct dt_err *err)
{
    for (size_t i = 0; i < renter->vacancy_count; i++) {
        const struct offer *offer = &renter->offers.items[i];
        struct provider *provider = cluster_provider(renter->cluster, offer->provider);
        if (!provider->ops->preview)
            continue;
        struct requirements asked =
            market_ask_of(renter->cluster, provider->ops, &renter->requirements);
        const char *text = provider->ops->preview(
            provider, &asked, offer, renter_slot(renter, renter->vacancies[i].index, offer), err);
        if (!text)
            return -1;
        printf("\nfor node %u:\n", renter->vacancies[i].index);
        say_quoted(stdout, text);
    }
    return 0;
}

static bool is_chosen(const struct renter *renter, const struct provider_ops *provider)
{
    for (size_t i = 0; i < renter->vacancy_count; i++)
        if (renter->offers.items[i].provider == provider)
            return true;
    return market_sources(renter->cluster, &renter->requirements).count == 1;
}

int rent_agree(const struct settings *settings, struct renter *renter, struct dt_err *err)
{
    struct cluster *cluster = renter->cluster;
    struct provider_list sources = market_sources(cluster, &renter->requirements);
    for (size_t i = 0; i < sources.count; i++) {
        const struct provider_ops *ops = sources.items[i];
        struct requirements asked = market_ask_of(cluster, ops, &renter->requirements);
        if (ops->check_ready && is_chosen(renter, ops) &&
            ops->check_ready(cluster_provider(cluster, ops), &asked, err) < 0)
            return -1;
    }
    if (settings->dry_run)
        return settings->json ? 0 : show_requests(renter, err);
    if (market_bills(cluster, &renter->requirements) && !confirm(settings->yes, "Rent?"))
        return dt_fail(err, DT_ECANCELLED, NULL, "nothing was rented");
    for (size_t i = 0; i < sources.count; i++) {
        const struct provider_ops *ops = sources.items[i];
        if (ops->provide_bucket && is_chosen(renter, ops))
            ops->provide_bucket(cluster_provider(cluster, ops), &renter->requirements);
    }
    return 1;
}
