#include "coordinator/start/launch.h"

#include <math.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/cluster/jobs.h"
#include "coordinator/code/account_guard.h"
#include "coordinator/code/inventory.h"
#include "coordinator/data/bucket.h"
#include "coordinator/data/plan.h"
#include "coordinator/job/job_spec.h"
#include "coordinator/job/laptop_settings.h"
#include "coordinator/job/limits.h"
#include "coordinator/job/saves.h"
#include "coordinator/results/fetch.h"
#include "coordinator/start/forecast.h"
#include "coordinator/start/rent.h"
#include "coordinator/ui/say.h"
#include "lib/job/job_state.h"

#define LEAVING_MS SECONDS(15) /* for the supervisor of a run that has just been destroyed */
#define DEFAULT_KEEP_MS MINUTES(15)
/* The supervisor and --idle-timeout do its work. */
#define NO_BARRIER_TIMEOUT_MS (MINUTES(60) * 24 * 365)
#define ON_DEMAND_FACTOR 1.5
#define LEAST_USEFUL_MS SECONDS(1)

static char *suggest_name(struct cluster *cluster)
{
    for (int number = 2;; number++) {
        char *name = pool_printf(&cluster->pool, "%.28s-%d", cluster->name, number);
        bool is_taken = false;
        for (size_t i = 0; i < cluster->listing.count; i++)
            is_taken |= cluster->listing.items[i].cluster &&
                        text_equal(cluster->listing.items[i].cluster, name);
        if (!is_taken)
            return name;
    }
}

/* Machines that are there already are used, and are never destroyed. */
static int borrow_idle_nodes(struct pool *pool, const struct settings *settings,
                             struct cluster *cluster, bool is_supervised, Dt__Policy *policy,
                             struct dt_err *err)
{
    nodes_glance(cluster->nodes);
    for (size_t i = 0; i < cluster->nodes.count || is_supervised; i++) {
        struct node *node = is_supervised ? NULL : cluster->nodes.items[i];
        if (!node || node_has_active_job(node) ||
            (node->failed && (node->machine.used || machine_was_launched(&node->machine)))) {
            dt_err_set(err, DT_ESTATE, NULL, "cluster '%s' %s", cluster->name,
                       node && node->failed ? "has machines of another job" : "has a job already");
            dt_err_hint(err, "--cluster %s", suggest_name(cluster));
            return -1;
        }
        if (settings->given.nodes &&
            policy->n_slots == policy->most_nodes + (size_t)settings->spares)
            continue;
        POOL_APPEND(pool, policy->slots, policy->n_slots, node->machine.index);
        POOL_APPEND(pool, policy->borrowed, policy->n_borrowed,
                    pool_string(pool, node->machine.id));
    }
    return 0;
}

/* A limit for machines that are rented on demand after all, as the one for bids would be too low.
 */
static void limit_on_demand(struct renter *renter, Dt__Policy *policy)
{
    struct provider *provider = &renter->cluster->provider;
    struct requirements requirements =
        renter_successor(renter, renter->offers.count ? renter->offers.items : NULL);
    struct offers offers = {0};
    requirements.spot = false;
    requirements.bid = 0;
    policy->on_demand_limit = requirements.max_price = renter->requirements.max_price;
    if (!policy->on_demand_after_ms || requirements.max_price > 0 ||
        provider->ops->search(provider, &requirements, &offers, &(struct dt_err){0}) < 0 ||
        !offers.count)
        return;
    policy->on_demand_limit =
        offers.items[MIN(offers.count, policy->most_nodes) - 1].price_per_hour * ON_DEMAND_FACTOR;
}

static int plan_renting(struct pool *pool, const struct settings *settings, struct renter *renter,
                        Dt__Policy *policy, struct dt_err *err)
{
    struct cluster *cluster = renter->cluster;
    bool by_name = requirements_are_by_name(&renter->requirements, cluster->provider.ops->bills);
    size_t borrowed = policy->n_slots, wanted = policy->most_nodes + (size_t)settings->spares;
    size_t missing = !settings->given.nodes && borrowed ? 0 : wanted - borrowed;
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
            : cluster->nodes.items[0]->machine.successor;
    limit_on_demand(renter, policy);
    if (cluster->provider.ops->bills && successor.max_price <= 0)
        successor.max_price = policy->on_demand_limit;
    successor.run_slots = renter->requirements.run_slots = (int64_t)policy->n_slots;
    successor.run_on_demand_limit = renter->requirements.run_on_demand_limit =
        policy->on_demand_limit;
    policy->requirements = requirements_encode(pool, &successor);
    return 0;
}

static void show_limits(const struct renter *renter, const Dt__JobSpec *spec,
                        const Dt__StoredData *data)
{
    const Dt__Policy *policy = spec->policy;
    double price = nodes_price(renter->cluster->nodes);
    for (size_t i = 0; i < renter->vacancy_count; i++)
        price += renter->offers.items[i].price_per_hour;
    data_plan_show_upload(data, price);
    int64_t lasts_ms = policy->budget > 0 && price > 0
                           ? (int64_t)fmin(policy->budget / price * 36e5, 1e15)
                           : NEVER;
    if (lasts_ms != NEVER)
        say("the budget of $%.2f lasts about %s, less what traffic takes", policy->budget,
            format_duration(lasts_ms).text);
    else if (renter->cluster->provider.ops->bills && !policy->time_limit_ms)
        say("there is no --budget or --max-hours, so it bills until the script ends");
    if (policy->on_demand_after_ms && policy->on_demand_limit > 0)
        say("after %s without a spot machine, one is taken on demand at up to $%.3f an hour",
            format_duration(policy->on_demand_after_ms).text, policy->on_demand_limit);
    if (renter->cluster->provider.ops->bills)
        say("lost nodes are replaced only while a supervisor is awake; if this laptop sleeps, the "
            "job goes on, and its nodes end their own billing when it ends or stalls");
}

static int prepare_run(struct pool *pool, const struct settings *settings, const char *cluster,
                       Dt__JobSpec *spec, const struct bundle *bundle, struct run *run,
                       struct dt_err *err)
{
    if (run_begin(pool, pool_string(pool, cluster), spec->policy->run_id, run, err) < 0 ||
        run_keep_code(run, bundle, err) < 0 ||
        (settings->resume_from &&
         !checkpoint_cache_seed(pool, run_path(pool, run, RUN_CHECKPOINT_CACHE),
                                settings->resume_from, err)))
        return -1;
    run->output = path_absolute(pool, settings->output ? settings->output
                                                       : path_join(pool, RESULTS_FOLDER, spec->id));
    return run_save(run, err) < 0 ? -1 : run_save_spec(run, spec, err);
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
    bool keeps_unasked = !settings->given.keep_ms && is_terminal(stdin);
    policy->keep_ms = keeps_unasked ? DEFAULT_KEEP_MS : settings->keep_ms;
    if (settings->given.on_demand_after_ms)
        policy->on_demand_after_ms = MAX(settings->on_demand_after_ms, LEAST_USEFUL_MS);
    return spec;
}

int launch_set_out(struct pool *pool, const struct settings *settings, const struct settings *file,
                   struct supervision *supervision, int *lock, struct dt_err *err)
{
    AUTO(cluster_close) struct cluster cluster = {0};
    AUTO(bundle_close) struct bundle bundle = {.folder_fd = -1};
    struct provider *provider = &cluster.provider;
    double parameters;
    if (forecast_read_params(settings, &parameters, err) < 0)
        return -1;
    Dt__JobSpec *spec = supervision->spec = draft_job(pool, settings, &bundle, err);
    struct strings sources = settings_data_sources(pool, settings);
    Dt__StoredData *data = spec ? data_plan_make(pool, &sources, &bundle, spec, err) : NULL;
    if (!data || (!settings->dry_run && bucket_prepare(pool, spec, err) < 0) ||
        cluster_open(&cluster, settings->cluster, settings->provider, TO_RENT, err) < 0 ||
        keep_account_keys_home(provider->ops, spec, &bundle, err) < 0 ||
        job_check_size(pool, settings, &cluster, &bundle, err) < 0)
        return -1;
    *lock = run_lock(cluster.name, run_is_over(cluster.name) ? LEAVING_MS : 0, err);
    if (*lock < 0 && err->code != DT_EEXISTS)
        return -1;
    struct renter renter = {.cluster = &cluster, .setbacks = &(int){0}};
    AUTO(io_close) int renting = rent_open(settings, &renter, err);
    if (renting < 0 ||
        borrow_idle_nodes(pool, settings, &cluster, *lock < 0, spec->policy, err) < 0 ||
        saves_check_owner(spec, cluster.nodes, err) < 0 ||
        plan_renting(pool, settings, &renter, spec->policy, err) < 0)
        return -1;
    bucket_choose_access(provider, &renter.requirements, cluster.name, spec);
    spec->is_rented = provider->ops->bills;
    struct strings idle = settings_unhonoured(pool, settings, MACHINES, NULL);
    say_flags_are_idle(provider->ops->name, &idle);
    inventory_show(&bundle, settings->dry_run ? INVENTORY_WHOLE : INVENTORY_BRIEF);
    job_spec_list_left_out(pool, &bundle, spec);
    if (job_spec_choose_setup(pool, settings, &bundle, spec, err) < 0)
        return -1;
    rent_show_plan(settings, &renter);
    forecast_show(settings, &renter, parameters);
    show_limits(&renter, spec, data);
    renter.unvisited_ms = policy_unvisited_ms(spec->policy);
    renter.tag_prefix = policy_tag_prefix(pool, spec->policy, 1);
    limits_warn_of_credit(provider, spec);
    int agreed = rent_agree(settings, &renter, err);
    if (agreed <= 0)
        return agreed;
    if (bucket_of_provider(provider, &renter.requirements, cluster.name, pool, spec, err) < 0)
        return -1;
    supervision->provider = provider->ops->name;
    if (prepare_run(pool, settings, cluster.name, spec, &bundle, supervision->run, err) < 0 ||
        data_plan_save(cluster.name, data, err) < 0 || rent_spend(settings, &renter, err) < 0) {
        if (supervision->run->folder)
            run_tidy(supervision->run, false);
        return -1;
    }
    laptop_settings_save(cluster.name, spec->id,
                         &(struct laptop_settings){bundle.folder, *settings, *file});
    open_ledger(&cluster, spec, supervision->run);
    return 1;
}
