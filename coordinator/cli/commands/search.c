#include "common/text.h"
#include "coordinator/cli/shared/command.h"
#include "coordinator/cluster/market.h"
#include "coordinator/cluster/ranking.h"
#include "coordinator/start/forecast.h"
#include "coordinator/start/rent.h"
#include "coordinator/status/offers.h"
#include "coordinator/ui/say.h"

static void explain_prices(struct offers offers, const struct requirements *job, bool is_mixed)
{
    if (!is_mixed) {
        say("prices are %s, with %g GB of disk; traffic is extra",
            job->spot ? "for a bid" : "on demand", offers.items[0].disk_gb);
        return;
    }
    say("prices are %s, with the disk", job->spot ? "for a bid where there are bids" : "on demand");
    say("$/JOB is for one node and %g hours, with its downloads and traffic; --max-hours and "
        "--params fit it to your job",
        job_hours(job));
}

static int search(struct args *args, struct dt_err *err)
{
    const struct settings *settings = &args->settings;
    AUTO(cluster_close) struct cluster cluster = {0};
    if (open_cluster(args, TO_SEARCH, &cluster, err) < 0)
        return -1;
    EACH_PROVIDER (provider, &cluster)
        if (!provider->ops->bills)
            return dt_fail(err, DT_EUSAGE, "--provider vast",
                           "the %s provider has no offers to search", provider->ops->name);
    struct offers offers = {0};
    struct requirements job = requirements_from_settings(&args->pool, settings);
    double parameters;
    if (rent_check_settings(settings, &cluster, err) < 0 ||
        forecast_read_params(settings, &parameters, err) < 0 ||
        market_search(&cluster, &job, false, &offers, err) < 0)
        return -1;
    job.traffic_gb_per_hour = forecast_traffic(settings, parameters);
    bool is_mixed = cluster.provider_count > 1;
    if (is_mixed)
        offers_sort_by_job_cost(&offers, &job);
    if (settings->json) {
        AUTO(json_free) cJSON *json = offers_to_json(offers, &job);
        json_print(json);
    } else if (offers.count == 0) {
        say("no offer matches");
        if (text_equal(cluster.asked_for, "vast"))
            say("unless the query has duration=any, rentals of under a week are left out");
    } else {
        print_offers(stdout, offers, is_mixed ? &job : NULL);
        explain_prices(offers, &job, is_mixed);
    }
    return 0;
}

const struct command search_command = {
    .name = "search",
    .operands = "[QUERY]",
    .summary = "list offers, cheapest first",
    .example = "dtrain search --spot 'gpu_ram>=24 gpu_name in [RTX_4090,RTX_3090]'",
    .details = "The query is in vast.ai's own language. Unless it names a duration, rentals of "
               "under a week are left out. With --provider any, or a list such as vast,runpod, the "
               "offers are ordered by what a job would cost.",
    .settings = {OFFER_SETTINGS, .names = "nodes max-hours params json"},
    .most_words = SIZE_MAX,
    .run = search,
};
