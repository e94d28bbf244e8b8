#include "coordinator/start/launch.h"

#include <math.h>

#include "common/clock.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/cluster/jobs.h"
#include "coordinator/cluster/market.h"
#include "coordinator/code/account_guard.h"
#include "coordinator/code/copy.h"
#include "coordinator/code/inventory.h"
#include "coordinator/data/bucket.h"
#include "coordinator/data/plan.h"
#include "coordinator/handover/handover.h"
#include "coordinator/job/job_spec.h"
#include "coordinator/job/laptop_settings.h"
#include "coordinator/job/limits.h"
#include "coordinator/job/saves.h"
#include "coordinator/results/fetch.h"
#include "coordinator/runs/record.h"
#include "coordinator/start/claim.h"
#include "coordinator/start/forecast.h"
#include "coordinator/start/rent.h"
#include "coordinator/supervise/plan.h"
#include "coordinator/ui/say.h"
#include "lib/checkpoint/cache.h"
#include "lib/job/growth.h"
#include "lib/job/job_state.h"
#include "storage/data_set.h"

#define DEFAULT_KEEP_MS MINUTES(15)
/* The supervisor and --idle-timeout do its work. */
#define NO_BARRIER_TIMEOUT_MS (MINUTES(60) * 24 * 365)
#define ON_DEMAND_FACTOR 1.5
#define LEAST_USEFUL_MS SECONDS(1)

/* A limit for machines that are rented on demand after all, as the one for bids would be too low.
 */
static void limit_on_demand(struct renter *renter, Dt__Policy *policy)
{
    struct requirements requirements =
        renter_successor(renter, renter->offers.count ? renter->offers.items : NULL);
    struct offers offers = {0};
    requirements.spot = false;
    requirements.bid = 0;
    policy->on_demand_limit = requirements.max_price = renter->requirements.max_price;
    if (!policy->on_demand_after_ms || requirements.max_price > 0 ||
        market_search(renter->cluster, &requirements, false, &offers, &(struct dt_err){0}) < 0 ||
        !offers.count)
        return;
    policy->on_demand_limit =
        offers.items[MIN(offers.count, policy->most_nodes) - 1].price_per_hour * ON_DEMAND_FACTOR;
}

static struct requirements successor_of_borrowed(const struct cluster *cluster)
{
    for (size_t i = 0; i < cluster->nodes.count; i++)
        if (cluster->nodes.items[i]->machine.provider->bills)
            return cluster->nodes.items[i]->machine.successor;
    return (struct requirements){0};
}

static int plan_renting(struct pool *pool, const struct settings *settings, struct renter *renter,
                        Dt__Policy *policy, struct dt_err *err)
{
    struct cluster *cluster = renter->cluster;
    bool by_name = market_is_by_name(cluster, &renter->requirements);
    size_t borrowed = policy->n_slots, wanted = policy->most_nodes + (size_t)settings->spares;
    size_t missing = !settings->given.nodes && borrowed ? 0 : wanted - borrowed;
    size_t own = market_own_hosts(cluster, &renter->requirements);
    if (!settings->given.nodes) /* they come on top of the one that is rented */
        missing += own;
    /* A job that can start small, or wait, goes on with what there is. */
    size_t needed = policy->on_demand_after_ms || borrowed >= policy->least_nodes
                        ? 0
                        : policy->least_nodes - borrowed;

    renter->requirements.count = (int64_t)missing;
    if ((missing || by_name) &&
        rent_plan(renter, by_name ? 0 : missing - MIN(needed, missing), err) < 0)
        return -1;
    uint32_t next = cluster->nodes.count
                        ? cluster->nodes.items[cluster->nodes.count - 1]->machine.index + 1
                        : 0;
    for (size_t i = 0; i < (by_name ? renter->vacancy_count : missing); i++)
        POOL_APPEND(pool, policy->slots, policy->n_slots, next + (uint32_t)i);
    if (!settings->given.nodes)
        policy->least_nodes = policy->most_nodes =
            (uint32_t)MAX((int64_t)policy->n_slots - settings->spares, 1);
    if (policy->n_slots < policy->least_nodes)
        return dt_fail(err, DT_EUSAGE, NULL, "-n asks for more nodes than were named");
    struct requirements successor =
        renter->shown || !borrowed
            ? renter_successor(renter, renter->shown ? renter->offers.items : NULL)
            : successor_of_borrowed(cluster);
    limit_on_demand(renter, policy);
    if (cluster_bills(cluster) && successor.max_price <= 0)
        successor.max_price = policy->on_demand_limit;
    successor.run_slots = renter->requirements.run_slots = (int64_t)policy->n_slots;
    successor.run_on_demand_limit = renter->requirements.run_on_demand_limit =
        policy->on_demand_limit;
    policy->requirements = requirements_encode(pool, &successor);
    return 0;
}

/* Fails for a budget that would be spent before the job had begun. */
static int review_limits(const struct renter *renter, const Dt__JobSpec *spec,
                         const Dt__StoredData *data, bool is_handed_over, struct dt_err *err)
{
    const Dt__Policy *policy = spec->policy;
    double price = fmax(nodes_price(renter->cluster->nodes), 0) + policy->stand_in_price;
    for (size_t i = 0; i < renter->vacancy_count; i++)
        price += fmax(renter->offers.items[i].price_per_hour, 0);
    data_plan_show_upload(data, price);
    int64_t lasts_ms =
        policy->budget > 0 && price > 0
            ? (int64_t)fmin(policy->budget / price * 36e5, 1e15) - budget_ending_ms(spec)
            : NEVER;
    if (lasts_ms <= 0)
        return dt_fail(err, DT_EUSAGE, "a larger --budget, or cheaper machines",
                       "at $%.3f an hour, a budget of $%g does not even pay for the %s that it "
                       "takes to stop and fetch",
                       price, policy->budget, format_duration(budget_ending_ms(spec)).text);
    if (lasts_ms != NEVER)
        say("the budget of $%.2f lasts about %s, less what traffic takes", policy->budget,
            format_duration(lasts_ms).text);
    else if (cluster_bills(renter->cluster) && !policy->time_limit_ms)
        say("there is no --budget or --max-hours, so it bills until the script ends");
    if (policy->on_demand_after_ms && policy->on_demand_limit > 0)
        say("after %s without a spot machine, one is taken on demand at up to $%.3f an hour",
            format_duration(policy->on_demand_after_ms).text, policy->on_demand_limit);
    if (cluster_bills(renter->cluster) && !is_handed_over)
        say("lost nodes are replaced only while a supervisor is awake; if this laptop sleeps, the "
            "job goes on%s, and its nodes end their own billing when it ends or stalls",
            policy_is_elastic(policy) && !spec->sweep
                ? " with any spare and the nodes that are left"
                : "");
    return 0;
}

static int take_earlier_saves(const struct launch *launch, const struct run *run,
                              struct dt_err *err)
{
    struct pool *pool = run->pool;
    const char *cache = run_path(pool, run, RUN_CHECKPOINT_CACHE);
    if (launch->settings->resume_from)
        return checkpoint_cache_seed(pool, cache, launch->settings->resume_from, err) ? 0 : -1;
    if (!launch->resumed)
        return 0;
    return checkpoint_cache_share(record_path(pool, launch->resumed->id, RUN_CHECKPOINT_CACHE),
                                  cache, err);
}

static const char *choose_output(struct pool *pool, const struct launch *launch,
                                 const Dt__JobSpec *spec)
{
    if (launch->agenda)
        return launch->agenda->book->folder;
    if (launch->settings->output)
        return path_absolute(pool, launch->settings->output);
    /* Beside the earlier results, wherever `resume` is typed. */
    const char *parent =
        launch->resumed ? path_parent(pool, launch->resumed->folder) : RESULTS_FOLDER;
    return path_absolute(pool, path_join(pool, parent, spec->id));
}

static int prepare_run(struct pool *pool, const struct launch *launch, const char *cluster,
                       Dt__JobSpec *spec, const struct bundle *bundle, struct run *run,
                       struct dt_err *err)
{
    if (run_begin(pool, pool_string(pool, cluster), spec->policy->run_id, run, err) < 0 ||
        run_keep_code(run, bundle, err) < 0 || take_earlier_saves(launch, run, err) < 0 ||
        (launch->agenda && agenda_commit(launch->agenda, spec, err) < 0))
        return -1;
    run->output = choose_output(pool, launch, spec);
    return run_save(run, err) < 0 ? -1 : run_save_spec(run, spec, err);
}

static void record_run(struct pool *pool, const struct launch *launch,
                       const struct supervision *supervision, const struct bundle *bundle)
{
    const struct run *run = supervision->run;
    Dt__StoredRun *record = record_new(pool, run->id);
    record->cluster = (char *)run->cluster;
    record->provider = (char *)supervision->provider;
    record->folder = (char *)run->output;
    record->sweep = launch->agenda ? (char *)launch->agenda->key : "";
    record_describe(pool, record, launch->settings, supervision->spec, bundle);
    if (launch->resumed)
        record_carry_on(pool, record, launch->resumed);
    record_save(record);
}

/* The bills begin now, though the supervisor may be a while. */
static void open_ledger(struct cluster *cluster, const Dt__JobSpec *spec, const struct run *run)
{
    struct pool *pool = &cluster->pool;
    size_t count = spec->policy->n_slots;
    AUTO(ledger_close) struct ledger ledger;
    ledger_begin(&ledger, run->id);
    ledger_note(
        &ledger, DT__EVENT_KIND__EVENT_RENTED,
        pool_printf(pool, "launched job %s on %zu machine%s", spec->id, count, text_plural(count)));
    for (size_t i = 0; i < cluster->nodes.count; i++) {
        const struct machine *machine = &cluster->nodes.items[i]->machine;
        if (!policy_covers(spec->policy, machine, &(uint32_t){0}))
            continue;
        Dt__Bill *bill = ledger_bill(&ledger, machine->id);
        bill->index = machine->index;
        bill->counted_at_ms = clock_steady_ms();
        bill->rent_price = fmax(machine->terms.price_per_hour, 0);
    }
    struct dt_err err;
    if (ledger_save(&ledger, run_path(pool, run, RUN_LEDGER), &err) < 0)
        say_warning("the first moments of the bill may go uncounted: %s", err.msg);
}

static Dt__JobSpec *draft_job(struct pool *pool, const struct settings *settings,
                              struct bundle *bundle, struct dt_err *err)
{
    if (settings->nodes.most + settings->spares > JOB_NODE_LIMIT) {
        dt_err_set(err, DT_EUSAGE, NULL, "-n and --spare come to at most %d", JOB_NODE_LIMIT);
        return NULL;
    }
    Dt__JobSpec *spec = job_spec_draft(pool, settings, SUPERVISED, bundle, err);
    if (!spec)
        return NULL;
    if (!settings->given.barrier_timeout_ms)
        spec->barrier_timeout_ms = NO_BARRIER_TIMEOUT_MS;
    Dt__Policy *policy = spec->policy;
    policy->least_nodes = (uint32_t)settings->nodes.least;
    policy->most_nodes = (uint32_t)settings->nodes.most;
    policy->boot_timeout_ms = settings->boot_timeout_ms;
    /* Machines are kept for mending a failed job only where somebody is there to mend it. */
    bool keeps_unasked = !settings->given.keep_ms && !settings->supervisor && is_terminal(stdin);
    policy->keep_ms = keeps_unasked ? DEFAULT_KEEP_MS : settings->keep_ms;
    if (settings->given.on_demand_after_ms)
        policy->on_demand_after_ms = MAX(settings->on_demand_after_ms, LEAST_USEFUL_MS);
    return spec;
}

static int open_earlier_code(struct pool *pool, const Dt__StoredRun *resumed, struct bundle *bundle,
                             struct dt_err *err)
{
    struct whole_saves saves;
    if (code_open_copy(record_path(pool, resumed->id, RUN_CODE), pool, bundle, err) < 0 ||
        checkpoint_cache_find_whole(pool, record_path(pool, resumed->id, RUN_CHECKPOINT_CACHE),
                                    &saves, err) < 0)
        return -1;
    bundle->script = resumed->script;
    bundle->is_whole_project = resumed->is_whole_project;
    /* Data is still found, and named, as seen from where the code was. */
    bundle->folder = resumed->code_folder;
    if (saves.newest && *saves.newest->resume)
        say("run %s goes on from %s%s", resumed->id, saves.newest->resume,
            saves.newest->version->step
                ? pool_printf(pool, ", at step %llu",
                              (unsigned long long)saves.newest->version->step)
                : "");
    else if (!*resumed->sweep)
        say_warning("this laptop has no save of run %s, so only its code and settings are taken",
                    resumed->id);
    return 0;
}

/* A sweep needs no more machines than it has trials, and goes on with fewer. */
static int make_sweep(struct pool *pool, const struct launch *launch, const struct bundle *bundle,
                      Dt__JobSpec *spec, struct dt_err *err)
{
    if (agenda_make(pool, launch->agenda, launch->settings, bundle, spec, err) < 0)
        return -1;
    Dt__Policy *policy = spec->policy;
    size_t lanes = (size_t)MAX(launch->settings->gpus / launch->settings->gpus_per_trial, 1);
    size_t useful = MAX((spec->sweep->n_trials + lanes - 1) / lanes, 1);
    policy->most_nodes = (uint32_t)MIN(policy->most_nodes, useful);
    policy->least_nodes = 1;
    policy->keep_ms = 0;
    return 0;
}

static Dt__JobSpec *draft_launch(struct pool *pool, const struct launch *launch,
                                 struct bundle *bundle, struct dt_err *err)
{
    if (record_check_name(launch->settings->name, err) < 0 ||
        (launch->resumed && open_earlier_code(pool, launch->resumed, bundle, err) < 0))
        return NULL;
    Dt__JobSpec *spec = draft_job(pool, launch->settings, bundle, err);
    if (spec && launch->resumed)
        spec->checkpoints->owner = launch->resumed->owner;
    return spec && (!launch->agenda || make_sweep(pool, launch, bundle, spec, err) == 0) ? spec
                                                                                         : NULL;
}

/* Returns whether to go on, or -1. */
static int propose(struct pool *pool, const struct settings *settings, struct renter *renter,
                   Dt__JobSpec *spec, const struct bundle *bundle, const Dt__StoredData *data,
                   struct stand_in *stand_in, struct dt_err *err)
{
    struct cluster *cluster = renter->cluster;
    double parameters;
    if (spec->sweep && !renter->requirements.gpus && cluster_bills(cluster) &&
        settings->gpus_per_trial > 1)
        renter->requirements.gpus = settings->gpus_per_trial;
    for (size_t i = 0; i < data->n_sets; i++)
        renter->requirements.data_gb += (double)data_set_bytes(data->sets[i]) / 1e9;
    if (forecast_read_params(settings, &parameters, err) < 0)
        return -1;
    if (!spec->sweep)
        renter->requirements.traffic_gb_per_hour = forecast_traffic(settings, parameters);
    if ((!spec->sweep && saves_check_owner(spec, cluster->nodes, err) < 0) ||
        plan_renting(pool, settings, renter, spec->policy, err) < 0)
        return -1;
    bucket_choose_access(cluster_sole_provider(cluster), &renter->requirements, cluster->name,
                         spec);
    spec->is_rented = cluster_bills(cluster);
    struct strings idle = settings_unhonoured(pool, settings, MACHINES, NULL);
    say_flags_are_idle(cluster->asked_for, &idle);
    inventory_show(bundle, settings->dry_run ? INVENTORY_WHOLE : INVENTORY_BRIEF);
    job_spec_list_left_out(pool, bundle, spec);
    if (job_spec_choose_setup(pool, settings, bundle, spec, err) < 0)
        return -1;
    rent_show_plan(settings, renter);
    if (!spec->sweep)
        forecast_show(settings, renter, parameters);
    if (settings->supervisor && handover_plan(stand_in, settings, renter, spec, data, err) < 0)
        return -1;
    if (review_limits(renter, spec, data, settings->supervisor, err) < 0)
        return -1;
    renter->unvisited_ms = policy_unvisited_ms(spec->policy);
    renter->tag_prefix = policy_tag_prefix(pool, spec->policy, 1);
    limits_warn_of_credit(cluster_sole_provider(cluster), spec);
    return rent_agree(settings, renter, err);
}

int launch_set_out(struct pool *pool, const struct launch *launch, struct supervision *supervision,
                   int *lock, struct dt_err *err)
{
    struct settings *settings = launch->settings;
    AUTO(claim_release) struct claim claim = {.renting_lock = -1};
    AUTO(bundle_close) struct bundle bundle = {.folder_fd = -1};
    AUTO(stand_in_close) struct stand_in stand_in = {0};
    struct cluster *cluster = &claim.cluster;
    struct renter *renter = &claim.renter;
    Dt__JobSpec *spec = supervision->spec = forecast_read_params(settings, &(double){0}, err) < 0
                                                ? NULL
                                                : draft_launch(pool, launch, &bundle, err);
    if (spec && spec->sweep && !spec->sweep->n_trials)
        return settings->dry_run                              ? LAUNCH_WAS_DRY
               : agenda_commit(launch->agenda, spec, err) < 0 ? -1
                                                              : LAUNCH_HAS_NO_TRIALS_LEFT;
    struct strings sources = settings_data_sources(pool, settings);
    Dt__StoredData *data = spec ? data_plan_make(pool, &sources, &bundle, spec, err) : NULL;
    if (!data || (!settings->dry_run && bucket_prepare(pool, spec, err) < 0) ||
        cluster_open(cluster, settings->cluster, settings->provider, TO_RENT, err) < 0 ||
        keep_account_keys_home(cluster, spec, &bundle, err) < 0 ||
        job_check_size(pool, settings, cluster, &bundle, err) < 0 ||
        claim_free_cluster(pool, settings, spec->policy, &claim, lock, err) < 0)
        return -1;
    int agreed = propose(pool, settings, renter, spec, &bundle, data, &stand_in, err);
    if (agreed <= 0)
        return agreed < 0 ? -1 : LAUNCH_WAS_DRY;
    if (!spec->sweep && bucket_of_provider(cluster_sole_provider(cluster), &renter->requirements,
                                           cluster->name, pool, spec, err) < 0)
        return -1;
    supervision->provider = cluster_provider_names(pool, cluster);
    if (prepare_run(pool, launch, cluster->name, spec, &bundle, supervision->run, err) < 0 ||
        data_plan_save(cluster->name, data, err) < 0 ||
        (settings->supervisor &&
         handover_furnish(&stand_in, supervision->run, renter, data, err) < 0) ||
        rent_spend(settings, renter, err) < 0) {
        if (supervision->run->folder && settings->supervisor)
            handover_cancel(&stand_in, supervision->run);
        if (supervision->run->folder)
            run_tidy(supervision->run, false);
        return -1;
    }
    laptop_settings_save(cluster->name, spec->id,
                         &(struct laptop_settings){bundle.folder, *settings, *launch->file});
    record_run(pool, launch, supervision, &bundle);
    open_ledger(cluster, spec, supervision->run);
    say("run %s%s%s", spec->policy->run_id, settings->name ? ", named " : "",
        settings->name ? settings->name : "");
    if (settings->supervisor && handover_start(&stand_in, supervision->run, data, err) < 0) {
        say_error(err);
        handover_cancel(&stand_in, supervision->run);
        say_warning("THIS LAPTOP SUPERVISES INSTEAD, so keep it awake");
    }
    return LAUNCH_HAS_BEGUN;
}
