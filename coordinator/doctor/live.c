/* Renting for a live check, within its cap. */
#include "coordinator/doctor/live.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/files.h"
#include "common/io.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/base/home.h"
#include "coordinator/cluster/market.h"
#include "coordinator/doctor/internal.h"
#include "coordinator/start/rent.h"
#include "coordinator/ui/hints.h"
#include "coordinator/ui/say.h"

#define HOUR_MS ((double)MINUTES(60))
#define SHORTEST_MS MINUTES(15)
#define LONGEST_MS MINUTES(60)
/* If this laptop dies, a machine ends its own bill after so long. Destroying takes less. */
#define UNVISITED_MS MINUTES(5)
#define DOWNLOADED_GB 10 /* mostly the image */
#define UPLOADED_GB 1

/* What the machines cost, however long they run and by the hour. */
struct tariff {
    double traffic, per_hour;
};

static struct tariff tariff_of(struct offers offers)
{
    struct tariff tariff = {0};
    for (size_t i = 0; i < offers.count; i++) {
        const struct offer *offer = &offers.items[i];
        tariff.per_hour += offer->price_per_hour;
        tariff.traffic += DOWNLOADED_GB * fmax(offer->download_price_per_gb, 0) +
                          UPLOADED_GB * fmax(offer->upload_price_per_gb, 0);
    }
    return tariff;
}

static double cost_of(struct tariff tariff, int64_t duration_ms)
{
    return tariff.traffic + tariff.per_hour * (double)duration_ms / HOUR_MS;
}

/* Returns how long the check may take, once the user has agreed. */
static int64_t agree_on_cap(const struct settings *settings, struct renter *renter,
                            struct dt_err *err)
{
    struct tariff tariff = tariff_of(rent_billed_offers(renter));
    double least = cost_of(tariff, SHORTEST_MS + UNVISITED_MS);
    rent_show_plan(settings, renter);
    if (least > settings->budget) {
        dt_err_set(err, DT_ELIMIT, NULL,
                   "these machines could cost more than the cap of %.0f cents",
                   settings->budget * 100);
        dt_err_hint(err, "the same command with --budget %.2f", ceil(least * 100) / 100);
        return -1;
    }
    double paid_ms = (settings->budget - tariff.traffic) / tariff.per_hour * HOUR_MS;
    int64_t allowed_ms = (int64_t)fmin(paid_ms - UNVISITED_MS, LONGEST_MS);
    say("this costs at most %.0f cents: the machines are destroyed after %s, or as soon as the "
        "check is over",
        settings->budget * 100, format_duration(allowed_ms).text);
    if (!settings->yes && !isatty(STDIN_FILENO))
        return dt_fail(err, DT_EUSAGE, "the same command with -y",
                       "--live spends money, and there is no terminal to ask on");
    return rent_agree(settings, renter, err) < 0 ? -1 : allowed_ms;
}

static struct settings settings_for_renting(const struct settings *asked, const char *providers)
{
    struct settings settings = *asked;
    SETTINGS_GIVE(&settings, nodes, ((struct count_range){2, 2}));
    SETTINGS_GIVE(&settings, gpus, 1);
    SETTINGS_GIVE(&settings, max_hours, (double)LONGEST_MS / HOUR_MS);
    settings.provider = providers;
    settings.wait = true;
    settings.json = false;
    return settings;
}

static void note_machines(struct live_run *run, const struct cluster *cluster, int64_t began_at)
{
    for (size_t i = 0; i < cluster->nodes.count; i++) {
        const struct machine *machine = &cluster->nodes.items[i]->machine;
        checkup_add(run->checkup, "rent", FINDING_OK, NULL, "%s at %s for $%.3f an hour, up in %s",
                    machine->terms.gpu_name ? machine->terms.gpu_name : "a machine",
                    machine->provider->name, machine->price_per_hour,
                    format_duration(clock_ms() - began_at).text);
    }
}

/* Returns 1 if the machines are up, 0 if that was tried in vain, and -1 if it was not tried. */
static int rent_two(struct live_run *run, struct settings *settings, const char *report,
                    struct tariff *tariff, struct dt_err *err)
{
    AUTO(cluster_close) struct cluster cluster = {0};
    if (cluster_open(&cluster, run->cluster, run->providers, TO_RENT, err) < 0)
        return -1;
    struct renter renter = {.cluster = &cluster,
                            .setbacks = &(int){0},
                            .unvisited_ms = UNVISITED_MS,
                            .takes_no_substitute = true};
    AUTO(io_close) int lock = rent_open(settings, &renter, err);
    if (lock < 0 || rent_plan(&renter, 0, err) < 0)
        return -1;
    *tariff = tariff_of(rent_billed_offers(&renter));
    settings->boot_timeout_ms = agree_on_cap(settings, &renter, err);
    /* A folder that cannot take the report is found out before any money is spent. */
    if (settings->boot_timeout_ms < 0 || file_replace(report, "", 0, 0644, SURVIVES_CRASH, err) < 0)
        return -1;
    int64_t began_at = clock_ms();
    run->deadline = began_at + settings->boot_timeout_ms;
    if (rent_spend(settings, &renter, err) < 0) {
        checkup_add(run->checkup, "rent", FINDING_PROBLEM,
                    *err->hint && err->code != DT_ENOTFOUND ? err->hint : "the same command again",
                    "%s", err->msg);
        return 0;
    }
    note_machines(run, &cluster, began_at);
    return 1;
}

int live_check(const char *program, const struct settings *asked, const char *providers,
               struct checkup *checkup, struct dt_err *err)
{
    struct pool *pool = checkup->pool;
    const char *name = pool_printf(pool, "doctor-%s", text_random_hex(pool, 3));
    const char *report = pool_printf(pool, "dtrain-%s.txt", name);
    struct live_run run = {pool, checkup,   program,
                           name, providers, .folder = home_path(pool, "%s", name)};
    struct settings settings = settings_for_renting(asked, providers);
    struct tariff tariff = {0};
    size_t first_live = checkup->count;
    hints_set_cluster(name);
    unsetenv("DTRAIN_NOTIFY"); /* the job fails on purpose, which nobody needs to hear */
    int outcome = rent_two(&run, &settings, report, &tariff, err);
    if (outcome < 0)
        return -1;
    if (outcome > 0)
        live_try_machines(&run);
    live_destroy(&run);
    int64_t took_ms = clock_ms() - (run.deadline - settings.boot_timeout_ms);
    checkup_add(checkup, "cost", FINDING_OK, NULL, "at most %.0f cents at the listed prices, in %s",
                ceil(cost_of(tariff, took_ms) * 100), format_duration(took_ms).text);
    path_remove(run.folder, &(struct dt_err){0});
    if (live_write_report(&run, first_live, report, err) < 0)
        checkup_add(checkup, "report", FINDING_PROBLEM, NULL, "%s", err->msg);
    else
        checkup_add(checkup, "report", FINDING_OK, NULL, "%s", report);
    buf_free(&run.transcript);
    return 0;
}
