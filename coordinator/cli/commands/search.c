#include "common/text.h"
#include "coordinator/cli/shared/command.h"
#include "coordinator/start/rent.h"
#include "coordinator/status/offers.h"
#include "coordinator/ui/say.h"

static int search(struct args *args, struct dt_err *err)
{
    AUTO(cluster_close) struct cluster cluster = {0};
    struct provider *provider = &cluster.provider;
    if (open_cluster(args, TO_SEARCH, &cluster, err) < 0)
        return -1;
    if (!provider->ops->bills)
        return dt_fail(err, DT_EUSAGE, "--provider vast", "the %s provider has no offers to search",
                       provider->ops->name);
    struct offers offers = {0};
    struct requirements requirements = requirements_from_settings(&args->pool, &args->settings);
    if (rent_check_settings(&args->settings, provider->ops, err) < 0 ||
        provider->ops->search(provider, &requirements, &offers, err) < 0)
        return -1;
    if (args->settings.json) {
        AUTO(json_free) cJSON *json = offers_to_json(offers);
        json_print(json);
    } else if (offers.count == 0) {
        say("no offer matches");
        if (text_equal(provider->ops->name, "vast"))
            say("unless the query has duration=any, rentals of under a week are left out");
    } else {
        print_offers(stdout, offers);
        say("prices are %s, with %g GB of disk; traffic is extra",
            requirements.spot ? "for a bid" : "on demand", offers.items[0].disk_gb);
    }
    return 0;
}

const struct command search_command = {
    .name = "search",
    .operands = "[QUERY]",
    .summary = "list offers, cheapest first",
    .example = "dtrain search --spot 'gpu_ram>=24 gpu_name in [RTX_4090,RTX_3090]'",
    .details = "The query is in vast.ai's own language. Unless it names a duration, rentals of "
               "under a week are left out.",
    .settings = {OFFER_SETTINGS, .names = "nodes json"},
    .most_words = SIZE_MAX,
    .run = search,
};
