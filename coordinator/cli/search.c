#include "common/text.h"
#include "coordinator/cli/offers.h"
#include "coordinator/ui/say.h"

static int search(struct args *args, struct dt_err *err)
{
    AUTO(cluster_close) struct cluster cluster = {0};
    struct provider *provider = &cluster.provider;
    if (cluster_open(&cluster, args->cluster, args->provider, TO_SEARCH, err) < 0)
        return -1;
    if (!provider->ops->bills)
        return dt_fail(err, DT_EUSAGE, "--provider vast", "the %s provider has no offers to search",
                       provider->ops->name);
    struct offers offers = {0};
    if (requirements_from_args(args, provider->ops, err) < 0 ||
        provider->ops->search(provider, &args->requirements, &offers, err) < 0)
        return -1;
    if (args->json) {
        AUTO(json_free) cJSON *json = offers_to_json(offers);
        json_print(json);
    } else if (offers.count == 0) {
        say("no offer matches");
        if (text_equal(provider->ops->name, "vast"))
            say("unless the query has duration=any, rentals of under a week are left out");
    } else {
        print_offers(stdout, offers);
        say("prices are %s, with %g GB of disk; traffic is extra",
            args->requirements.spot ? "for a bid" : "on demand", offers.items[0].disk_gb);
    }
    return 0;
}

static const struct option_spec flags[] = {
    {"nodes", 'n', OPTION_COUNT, ARG(requirements.count), "N",
     "vast: list enough for so many nodes"},
    JSON_FLAG,
    {0},
};

const struct command search_command = {
    .name = "search",
    .operands = "[QUERY]",
    .summary = "list offers, cheapest first",
    .example = "dtrain search --spot 'gpu_ram>=24 gpu_name in [RTX_4090,RTX_3090]'",
    .flags = {offer_flags, flags},
    .most_words = SIZE_MAX,
    .run = search,
};
