#include "coordinator/start/rent.h"
#include "common/io.h"
#include "common/text.h"
#include "coordinator/cli/shared/command.h"
#include "coordinator/cluster/market.h"
#include "coordinator/start/ray_cluster.h"
#include "coordinator/status/report.h"
#include "coordinator/ui/hints.h"

static void print_outcome(const struct args *args, struct cluster *cluster)
{
    if (args->settings.json) {
        AUTO(json_free) cJSON *json = cluster_to_json(cluster);
        json_print(json);
        return;
    }
    double price = nodes_price(cluster->nodes);
    printf("cluster '%s' has %zu node%s", cluster->name, cluster->nodes.count,
           text_plural(cluster->nodes.count));
    if (nodes_bill(cluster->nodes))
        printf(", billing $%.3f an hour until `%s`", price,
               hints_command(&cluster->pool, "dtrain destroy"));
    putchar('\n');
}

static int check_count(const struct renter *renter, struct dt_err *err)
{
    const struct requirements *asked = &renter->requirements;
    bool by_name = market_is_by_name(renter->cluster, asked);
    if (by_name && asked->count && (size_t)asked->count != asked->names.count)
        return dt_fail(err, DT_EUSAGE, NULL, "give either -n or the machines' names");
    return 0;
}

static int rent(struct args *args, struct dt_err *err)
{
    struct settings *settings = &args->settings;
    AUTO(cluster_close) struct cluster cluster = {0};
    struct ray_file ray = {0};
    if ((args->file && ray_cluster_adopt(&args->pool, args->file, settings, &ray, err) < 0) ||
        open_cluster(args, TO_RENT, &cluster, err) < 0)
        return -1;
    struct renter renter = {.cluster = &cluster, .setbacks = &(int){0}, .may_be_used = true};
    if (settings->given.idle_timeout_ms)
        renter.unvisited_ms = settings->idle_timeout_ms;
    AUTO(io_close) int lock = rent_open(settings, &renter, err);
    if (lock < 0 || check_count(&renter, err) < 0 || rent_plan(&renter, 0, err) < 0)
        return -1;
    rent_show_plan(settings, &renter);
    int agreed = rent_agree(settings, &renter, err);
    if (agreed <= 0)
        return agreed;
    if (rent_spend(settings, &renter, err) < 0)
        return -1;
    if (args->file && ray_cluster_prepare(args->file, &ray, &renter, err) < 0)
        return rent_give_back(&renter, err);
    print_outcome(args, &cluster);
    return 0;
}

static const struct option_spec flags[] = {
    {"file", 'f', OPTION_TEXT, ARG(file), "FILE", "a Ray cluster file for AWS, to rent as it says"},
    {0},
};

const struct command rent_command = {
    .name = "rent",
    .operands = "[QUERY | ID... | HOST...]",
    .summary = "add machines to the cluster: the cheapest that match, or these",
    .example =
        "dtrain rent -n 2 --vram 8\n         dtrain rent --provider ssh me@box1 me@box2:2222",
    .details = "A cluster has up to 1,024 machines. A host is [USER@]HOST[:PORT].",
    .settings = {OFFER_SETTINGS,
                 .names = "nodes ssh-key wait boot-timeout idle-timeout dry-run yes json"},
    .flags = {flags},
    .most_words = SIZE_MAX,
    .run = rent,
};
