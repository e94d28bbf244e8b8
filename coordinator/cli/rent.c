#include "coordinator/cli/rent.h"

#include "common/io.h"
#include "common/text.h"
#include "coordinator/base/interrupt.h"
#include "coordinator/cli/offers.h"
#include "coordinator/cli/ray_cluster.h"
#include "coordinator/cluster/await.h"
#include "coordinator/cluster/ray_nodes.h"
#include "coordinator/status/report.h"
#include "coordinator/ui/hints.h"
#include "coordinator/ui/say.h"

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
    bool by_name = requirements_is_by_name(&renter->requirements, provider->ops->bills);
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

void rent_show_plan(const struct args *args, const struct renter *renter)
{
    if ((!renter->cluster->provider.ops->bills || !renter->vacancy_count) && !args->dry_run)
        return;
    struct offers chosen = {renter->offers.items, renter->vacancy_count};
    if (args->dry_run && args->json) {
        AUTO(json_free) cJSON *json = offers_to_json(chosen);
        json_print(json);
    } else {
        print_offers(args->dry_run ? stdout : stderr, chosen);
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
    if (!requirements_is_by_name(&renter->requirements, true))
        say("if one is gone or bad, another is taken at up to $%.3f an hour", renter->price_limit);
    say("total: $%.3f an hour ($%.2f a day), and traffic", total, total * 24);
}

/* Nodes that were there before are enrolled again too, as their share of the GPUs may change. */
static int start_agent(struct node *node, void *context, struct dt_err *err)
{
    (void)context;
    return node_enrol(node, err) < 0 ? -1 : node_survey(node, true, err);
}

static int bring_up(const struct args *args, struct renter *renter, struct dt_err *err)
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
    if (args->wait &&
        cluster_await(cluster, EVERY_NODE, patience_for(args, cluster), renter, &ready, err) < 0)
        return -1;
    if (args->wait)
        nodes_survey(ready, true);
    return interrupt_pause(0, err);
}

static void note_settled(const struct renter *renter)
{
    struct cluster *cluster = renter->cluster;
    cluster->record.renting = renter->unsettled;
    cluster_record_save(cluster->name, &cluster->record, &(struct dt_err){0});
}

/* After the failure `err`. Returns -1. */
static int give_back(struct renter *renter, struct dt_err *err)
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

int rent_spend(const struct args *args, struct renter *renter, struct dt_err *err)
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
    if (bring_up(args, renter, err) < 0)
        return give_back(renter, err);
    note_settled(renter);
    return 0;
}

static void print_outcome(const struct args *args, struct cluster *cluster)
{
    if (args->json) {
        AUTO(json_free) cJSON *json = cluster_to_json(cluster);
        json_print(json);
        return;
    }
    double price = nodes_price(cluster->nodes);
    printf("cluster '%s' has %zu node%s", cluster->name, cluster->nodes.count,
           text_plural(cluster->nodes.count));
    if (cluster->provider.ops->bills)
        printf(", billing $%.3f an hour until `%s`", price,
               hints_command(&cluster->pool, "dtrain destroy"));
    putchar('\n');
}

int rent_open(struct args *args, struct cluster *cluster, struct dt_err *err)
{
    if (requirements_from_args(args, cluster->provider.ops, err) < 0)
        return -1;
    if (!args->requirements.ssh_key)
        args->requirements.ssh_key = cluster->record.ssh_key;
    int lock = cluster_lock(cluster->name, err);
    if (lock >= 0 && (check_provider_is_free(cluster, err) < 0 ||
                      cluster_list(cluster, UPGRADE_IF_IDLE, err) < 0 ||
                      zones_narrow(cluster, &args->requirements, err) < 0))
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

int rent_agree(const struct args *args, struct renter *renter, struct dt_err *err)
{
    struct provider *provider = &renter->cluster->provider;
    if (provider->ops->check_ready &&
        provider->ops->check_ready(provider, &args->requirements, err) < 0)
        return -1;
    if (args->dry_run && !args->json && provider->ops->preview)
        return show_requests(renter, err);
    if (!args->dry_run && provider->ops->bills && !confirm(args->yes, "Rent?"))
        return dt_fail(err, DT_ECANCELLED, NULL, "nothing was rented");
    if (!args->dry_run && provider->ops->provide_bucket)
        provider->ops->provide_bucket(provider, &args->requirements);
    return !args->dry_run;
}

static int rent(struct args *args, struct dt_err *err)
{
    AUTO(cluster_close) struct cluster cluster = {0};
    struct ray_file ray = {0};
    if ((args->file && ray_cluster_adopt(args, &ray, err) < 0) ||
        cluster_open(&cluster, args->cluster, args->provider, TO_RENT, err) < 0)
        return -1;
    AUTO(io_close) int lock = rent_open(args, &cluster, err);
    struct renter renter = {.cluster = &cluster,
                            .requirements = args->requirements,
                            .setbacks = &(int){0},
                            .unvisited_ms = MAX(args->idle_timeout_ms, 0),
                            .may_be_used = true};
    if (lock < 0 || rent_plan(&renter, 0, err) < 0)
        return -1;
    rent_show_plan(args, &renter);
    int agreed = rent_agree(args, &renter, err);
    if (agreed <= 0)
        return agreed;
    if (rent_spend(args, &renter, err) < 0)
        return -1;
    if (args->file && ray_cluster_prepare(args->file, &ray, &renter, err) < 0)
        return give_back(&renter, err);
    print_outcome(args, &cluster);
    return 0;
}

static const struct option_spec flags[] = {
    {"nodes", 'n', OPTION_COUNT, ARG(requirements.count), "N", "how many; default: 1"},
    {"file", 'f', OPTION_TEXT, ARG(file), "FILE", "a Ray cluster file for AWS, to rent as it says"},
    {"ssh-key", 'i', OPTION_TEXT, ARG(requirements.ssh_key), "FILE",
     "the private key to log in with"},
    {"wait", 0, OPTION_SWITCH, ARG(wait), NULL, "wait for the agents"},
    BOOT_TIMEOUT_FLAG,
    {"idle-timeout", 0, OPTION_DURATION, ARG(idle_timeout_ms), "DURATION",
     "a machine that gets no job stops itself"},
    {"dry-run", 0, OPTION_SWITCH, ARG(dry_run), NULL, "show what would be rented, and stop"},
    YES_FLAG,
    JSON_FLAG,
    {0},
};

const struct command rent_command = {
    .name = "rent",
    .operands = "[QUERY | ID... | HOST...]",
    .summary = "add machines to the cluster: the cheapest that match, or these",
    .example =
        "dtrain rent -n 2 --vram 8\n         dtrain rent --provider ssh me@box1 me@box2:2222",
    .flags = {flags, offer_flags},
    .most_words = SIZE_MAX,
    .run = rent,
};
