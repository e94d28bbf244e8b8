#include <unistd.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/text.h"
#include "coordinator/base/json.h"
#include "coordinator/cli/commands/supervise.h"
#include "coordinator/cli/platform/platform.h"
#include "coordinator/cli/shared/command.h"
#include "coordinator/cluster/jobs.h"
#include "coordinator/cluster/teardown.h"
#include "coordinator/cluster/wake.h"
#include "coordinator/data/bucket.h"
#include "coordinator/data/plan.h"
#include "coordinator/handover/handover.h"
#include "coordinator/results/fetch.h"
#include "coordinator/status/census.h"
#include "coordinator/supervise/supervisor.h"
#include "coordinator/ui/hints.h"
#include "coordinator/ui/say.h"

#define SUPERVISOR_NOTICES_MS SECONDS(15) /* longer than its lease */
#define LOOK_MS 100

enum {
    SETTLING_LISTINGS = 3
};

struct outcome {
    struct pool *pool;
    struct strings destroyed, remaining, folders;
};

static bool may_hold_results(const struct args *args, const struct node *node)
{
    return !args->discard && node->machine.cluster && (node->machine.used || node->route);
}

/* To a supervisor on another laptop, a machine that goes before it has seen the job end is lost,
 * and is to be replaced. */
static void let_supervisor_notice(struct nodes nodes)
{
    int64_t deadline = clock_after(SUPERVISOR_NOTICES_MS);
    for (size_t i = 0; i < nodes.count; i++) {
        struct node *node = nodes.items[i];
        while (!node->failed && node_survey(node, false, &(struct dt_err){0}) == 0 &&
               node->status->supervisor_is_behind && clock_left(deadline))
            clock_sleep(LOOK_MS);
    }
}

/* Returns the nodes that hold nothing of value any more. The others are stopped. */
static int save_results(const struct args *args, struct cluster *cluster, struct nodes targets,
                        struct outcome *outcome, struct nodes *doomed, struct dt_err *err)
{
    struct pool *pool = &cluster->pool;
    struct nodes holders = {0}, kept = {0};
    for (size_t i = 0; i < targets.count; i++)
        nodes_add(pool, may_hold_results(args, targets.items[i]) ? &holders : doomed,
                  targets.items[i]);
    nodes_survey(holders, false);
    const struct cluster_job *job = jobs_foremost(jobs_gather(pool, holders));
    if (job && !job_state_is_final(job->state) &&
        !confirm(
            args->settings.yes || args->all,
            pool_printf(pool, "Job %s is still running. Stop it and destroy?", job->status->id)))
        return dt_fail(err, DT_ECANCELLED, NULL, "nothing was destroyed");
    struct fetch_request request = {.destination = args->settings.output,
                                    .is_partial = targets.count < cluster->nodes.count ||
                                                  cluster_outage(cluster, &(struct dt_err){0}) < 0};
    struct fetched fetched = {0};
    fetch_before_teardown(outcome->pool, holders, request, &fetched);
    strings_add_all(outcome->pool, &outcome->folders, fetched.folders.items, fetched.folders.count);
    bucket_await(holders);
    let_supervisor_notice(holders);
    for (size_t i = 0; i < holders.count; i++) {
        struct node *node = holders.items[i];
        bool stays_anyway = node->machine.provider->destroy_keeps_files && !fetched.is_too_large;
        if (node->failed && stays_anyway && node->status)
            say_warning("%s keeps results that could not be fetched: %s", node_name(pool, node),
                        node->err.msg);
        bool has_results = node->machine.used || fetched.is_too_large;
        nodes_add(pool, node->failed && has_results && !stays_anyway ? &kept : doomed, node);
    }
    teardown_stop(kept);
    return 0;
}

static void abandon_if_allowed(const struct args *args, struct node *node)
{
    struct provider *provider = node->provider;
    struct dt_err err;
    if (!node->failed || !provider->ops->abandon)
        return;
    if (!args->discard) {
        dt_err_hint(&node->err, "again when it is back, or with --discard to forget it");
    } else if (provider->ops->abandon(provider, &node->machine, &err) == 0) {
        say_warning("%s was forgotten, and its agent may still be running: %s",
                    node_name(provider->pool, node), node->err.msg);
        node_forget_route(&node->machine);
        node->failed = false;
    }
}

static bool any_was_launched(struct nodes nodes)
{
    for (size_t i = 0; i < nodes.count; i++)
        if (machine_was_launched(&nodes.items[i]->machine))
            return true;
    return false;
}

static int destroy_nodes(const struct args *args, struct cluster *cluster, struct nodes targets,
                         struct outcome *outcome, struct dt_err *err)
{
    struct nodes doomed = {0};
    /* Otherwise the nodes that stay would wait for these at the barrier, and a supervisor would
     * replace them. An agent that we did not start outlives this. */
    if (args->discard && (targets.count < cluster->nodes.count || any_was_launched(targets) ||
                          (targets.count && targets.items[0]->machine.token))) {
        struct nodes members = {0};
        for (size_t i = 0; i < targets.count; i++)
            if (targets.items[i]->machine.used)
                nodes_add(&cluster->pool, &members, targets.items[i]);
        nodes_hurry(members);
        jobs_stop(members, 0);
        let_supervisor_notice(members);
    }
    if (save_results(args, cluster, targets, outcome, &doomed, err) < 0)
        return -1;
    if (targets.count >= cluster->nodes.count) {
        run_cancel(cluster->name);
        data_plan_forget(cluster->name);
    }
    teardown_destroy(doomed);
    for (size_t i = 0; i < doomed.count; i++)
        abandon_if_allowed(args, doomed.items[i]);
    size_t gone_from_cluster = 0;
    for (size_t i = 0; i < targets.count; i++) {
        const struct node *node = targets.items[i];
        strings_add(outcome->pool, node->failed ? &outcome->remaining : &outcome->destroyed,
                    pool_string(outcome->pool, node->machine.id));
        gone_from_cluster += !node->failed && node->machine.cluster &&
                             text_equal(node->machine.cluster, cluster->name);
    }
    struct dt_err outage;
    bool is_unsure = cluster_outage(cluster, &outage) < 0;
    if (gone_from_cluster == cluster->nodes.count && !is_unsure &&
        cluster_is_as_recorded(cluster)) {
        struct cluster_record emptied = {.provider = cluster->record.provider, .destroyed = true};
        cluster_record_save(cluster->name, &emptied, &(struct dt_err){0});
    }
    int result = nodes_report(targets, err);
    if (!is_unsure)
        return result;
    if (result < 0)
        say_error(err);
    *err = outage;
    if (dt_err_is_transient(err))
        dt_err_hint(err, "`dtrain destroy` again");
    return dt_wrap(err, "MACHINES MAY STILL BE BILLING");
}

/* In this cluster if there is one of that id, and otherwise anywhere at the provider. */
static struct node *find_by_id(struct cluster *cluster, const char *id, struct dt_err *err)
{
    if (cluster_find(cluster, id))
        return cluster_find(cluster, id);
    for (size_t i = 0; i < cluster->listing.count; i++)
        if (cluster->listing.items[i].provider->bills &&
            text_equal(cluster->listing.items[i].id, id))
            return cluster_borrow(cluster, &cluster->listing.items[i], START_IF_STOPPED);
    if (cluster_outage(cluster, err) < 0)
        return NULL;
    dt_err_set(err, DT_ENOTFOUND, "`dtrain status` shows the ids; --node takes a node's number",
               "there is no %s machine '%s'", cluster->asked_for, id);
    return NULL;
}

static int choose_targets(const struct args *args, struct cluster *cluster, struct nodes *targets,
                          struct dt_err *err)
{
    const struct strings *ids = &args->operands.words;
    if (ids->count == 0)
        return cluster->nodes.count ? cluster_select(cluster, args->settings.node, targets, err)
                                    : 0;
    for (size_t i = 0; i < ids->count; i++) {
        if (strings_contain(&(struct strings){ids->items, i}, ids->items[i]))
            continue;
        struct node *node = find_by_id(cluster, ids->items[i], err);
        if (!node)
            return -1;
        nodes_add(&cluster->pool, targets, node);
    }
    return 0;
}

static void name_other_bills(const struct cluster *cluster)
{
    AUTO(pool_free) struct pool pool = {0};
    struct census census = {0};
    census_add(&pool, &census, cluster->listing);
    for (const struct tally *tally = census.items; tally < census.items + census.count; tally++)
        if (tally->cluster && !text_equal(tally->cluster, cluster->name) &&
            tally->price_per_hour > 0)
            say("cluster '%s' still bills $%.3f an hour for %zu machine%s", tally->cluster,
                tally->price_per_hour, tally->ids.count, text_plural(tally->ids.count));
}

/* A `rent` that was killed may have made a machine that the listing does not show yet. */
static int list_settled(struct cluster *cluster, struct dt_err *err)
{
    for (int more = cluster->record.renting ? SETTLING_LISTINGS : 0;; more--) {
        if (cluster_list(cluster, START_IF_STOPPED, err) < 0) {
            if (dt_err_is_transient(err))
                dt_err_hint(err,
                            "`dtrain destroy` again; nothing was destroyed, so the bill goes on");
            return -1;
        }
        if (more == 0)
            return 0;
        clock_sleep(SECONDS(1));
    }
}

/* Stopped machines of this cluster are started, so that their results can be fetched. */
static int wake_targets(struct cluster *cluster, struct nodes *targets, struct dt_err *err)
{
    for (size_t i = 0; i < targets->count; i++)
        if (!cluster_find(cluster, targets->items[i]->machine.id))
            return 0;
    return cluster_wake(cluster, targets, &(struct strings){0}, err);
}

/* Also gives their ids. */
static bool are_whole_cluster(struct pool *pool, const struct cluster *cluster,
                              struct nodes targets, struct strings *ids)
{
    for (size_t i = 0; i < targets.count; i++)
        if (cluster_find(cluster, targets.items[i]->machine.id))
            strings_add(pool, ids, pool_string(pool, targets.items[i]->machine.id));
    return ids->count == targets.count && ids->count == cluster->nodes.count;
}

/* After a supervisor has given back what it could of those machines. */
static int keep_those_left(struct cluster *cluster, struct strings ids, struct nodes *targets,
                           struct outcome *outcome, struct dt_err *err)
{
    if (list_settled(cluster, err) < 0)
        return -1;
    for (size_t i = 0; i < ids.count; i++)
        if (!cluster_find(cluster, ids.items[i]))
            strings_add(outcome->pool, &outcome->destroyed, ids.items[i]);
    *targets = cluster->nodes;
    return 0;
}

/* Leaves as targets the machines that its supervisor has not given back. */
static int end_sweep_first(const struct args *args, struct cluster *cluster, int *lock,
                           struct nodes *targets, struct outcome *outcome, struct dt_err *err)
{
    struct pool *pool = outcome->pool;
    const Dt__StoredRun *sweep = unfinished_sweep(pool, cluster->name);
    struct strings ids = {0};
    if (!sweep || !are_whole_cluster(pool, cluster, *targets, &ids) || !ids.count)
        return 0;
    if (!confirm(args->settings.yes || args->all,
                 pool_printf(pool, "Sweep %s has not ended. Stop it and destroy?", sweep->id)))
        return dt_fail(err, DT_ECANCELLED, NULL, "nothing was destroyed");
    io_close(lock);
    if (wind_up_sweep(args, sweep, err) < 0 || (*lock = cluster_lock(cluster->name, err)) < 0)
        return -1;
    strings_add(pool, &outcome->folders, sweep->folder);
    return keep_those_left(cluster, ids, targets, outcome, err);
}

/* Sets `run` to the cluster's if a stand-in supervises it, and has that end it. Unless the results
 * are to be discarded, waits, and leaves as targets the machines that were not given back. */
static int end_handed_over_run(const struct args *args, struct cluster *cluster,
                               struct nodes *targets, struct outcome *outcome, struct run *run,
                               struct dt_err *err)
{
    struct strings ids = {0};
    if (!are_whole_cluster(outcome->pool, cluster, *targets, &ids) ||
        run_load(&cluster->pool, cluster->name, run, err) < 0 || !run_is_handed_over(run)) {
        *run = (struct run){0};
        return 0;
    }
    if (!confirm(args->settings.yes || args->all || args->discard,
                 pool_printf(outcome->pool, "Run %s has not ended. Stop it and destroy?", run->id)))
        return dt_fail(err, DT_ECANCELLED, NULL, "nothing was destroyed");
    if (run_order_stop(run, err) < 0)
        return -1;
    if (args->discard) {
        handover_cancel_now(run);
        return 0;
    }
    say("waiting for the supervisor to end the job");
    handover_await_end(run, NEVER);
    if (file_exists(run->output))
        strings_add(outcome->pool, &outcome->folders, pool_string(outcome->pool, run->output));
    return keep_those_left(cluster, ids, targets, outcome, err);
}

static int destroy_cluster(const struct args *args, const char *name, const char *provider,
                           struct outcome *outcome, struct dt_err *err)
{
    AUTO(cluster_close) struct cluster cluster = {.bears_outages = true};
    if (cluster_open(&cluster, name, provider, TO_USE, err) < 0)
        return -1;
    AUTO(io_close) int lock = cluster_lock(cluster.name, err);
    struct nodes targets = {0};
    struct run handed_over;
    if (lock < 0 || list_settled(&cluster, err) < 0 ||
        choose_targets(args, &cluster, &targets, err) < 0 ||
        end_handed_over_run(args, &cluster, &targets, outcome, &handed_over, err) < 0 ||
        (!args->discard && end_sweep_first(args, &cluster, &lock, &targets, outcome, err) < 0) ||
        (!args->discard && wake_targets(&cluster, &targets, err) < 0))
        return -1;
    size_t folders = outcome->folders.count;
    int result = destroy_nodes(args, &cluster, targets, outcome, err);
    if (handed_over.id && args->discard)
        handover_await_end(&handed_over, NEVER);
    else if (handed_over.id && outcome->folders.count > folders && run_is_handed_over(&handed_over))
        handover_forgo_results(&handed_over);
    if (!args->all && args->operands.words.count == 0)
        name_other_bills(&cluster);
    return result;
}

static void list_targets(struct pool *pool, const struct census *census)
{
    for (const struct tally *tally = census->items; tally < census->items + census->count;
         tally++) {
        const char *owner =
            tally->cluster ? pool_printf(pool, "cluster '%s'", tally->cluster) : "NOT dtrain's";
        say("  %s, at %s: %s", owner, tally->provider->name, strings_join(pool, &tally->ids, " "));
    }
}

/* Moves the ids of the cluster's later tallies to this one, so that its results are fetched as one.
 * Returns their providers. */
static const char *take_whole_cluster(struct pool *pool, struct census *census, struct tally *tally)
{
    struct provider_list providers = {{tally->provider}, 1};
    for (struct tally *other = tally + 1; other < census->items + census->count; other++) {
        if (!tally->cluster || !other->cluster || !text_equal(tally->cluster, other->cluster) ||
            tally->provider->stands_alone || other->provider->stands_alone)
            continue;
        provider_list_add(&providers, other->provider);
        strings_add_all(pool, &tally->ids, other->ids.items, other->ids.count);
        other->ids.count = 0;
    }
    return provider_list_names(pool, &providers);
}

static int destroy_all(struct args *args, struct outcome *outcome, struct dt_err *err)
{
    struct census census = {0};
    int result = census_take(&args->pool, args->settings.provider, &census, err);
    if (census.count == 0)
        return result;
    bool can_ask = args->settings.yes || isatty(STDIN_FILENO);
    say("%s:", can_ask ? "destroying" : "this would destroy");
    list_targets(&args->pool, &census);
    if (!can_ask || !confirm(args->settings.yes, "Destroy all of these?")) {
        for (size_t i = 0; i < census.count; i++)
            strings_add_all(outcome->pool, &outcome->remaining, census.items[i].ids.items,
                            census.items[i].ids.count);
        return dt_fail(err, DT_ECANCELLED, can_ask ? NULL : "the same command with --yes",
                       "nothing was destroyed%s",
                       can_ask ? "" : ", as there is no terminal to ask on");
    }
    /* First, or a stand-in would be destroyed with the results that it holds. */
    struct strings handed_over = handover_list_clusters(&args->pool);
    for (size_t i = 0; i < handed_over.count && !args->settings.provider; i++)
        if (destroy_cluster(args, handed_over.items[i], NULL, outcome, err) < 0)
            return -1;
    if (handed_over.count && !args->settings.provider) {
        census = (struct census){0};
        result = census_take(&args->pool, NULL, &census, err);
    }
    for (struct tally *tally = census.items; tally < census.items + census.count; tally++) {
        struct dt_err failure;
        if (!tally->ids.count)
            continue;
        const char *providers = take_whole_cluster(&args->pool, &census, tally);
        args->operands.words = tally->ids;
        hints_set_cluster(tally->cluster);
        if (destroy_cluster(args, tally->cluster, providers, outcome, &failure) == 0)
            continue;
        hints_complete(&failure);
        hints_set_cluster(HINTS_AS_THEY_ARE);
        if (result < 0)
            say_error(err);
        *err = failure;
        result = -1;
    }
    hints_set_cluster(HINTS_AS_THEY_ARE);
    return result;
}

static int destroy(struct args *args, struct dt_err *err)
{
    if ((args->operands.words.count > 0) + args->all + (args->settings.node != EVERY_NODE) > 1)
        return dt_fail(err, DT_EUSAGE, NULL, "give ids, --node or --all, and not two of them");
    struct outcome outcome = {.pool = &args->pool};
    int result = args->all ? destroy_all(args, &outcome, err)
                           : destroy_cluster(args, args->settings.cluster, args->settings.provider,
                                             &outcome, err);
    if (args->settings.json) {
        AUTO(json_free) cJSON *json = cJSON_CreateObject();
        json_add_texts(json, "destroyed", &outcome.destroyed);
        json_add_texts(json, "remaining", &outcome.remaining);
        json_add_texts(json, "folders", &outcome.folders);
        json_print(json);
    } else if (outcome.destroyed.count) {
        printf("destroyed %zu node%s\n", outcome.destroyed.count,
               text_plural(outcome.destroyed.count));
    } else if (result == 0) {
        puts("there is nothing to destroy");
    }
    return result;
}

static const struct option_spec flags[] = {
    {"all", 0, OPTION_SWITCH, ARG(all), NULL, "every machine, even those that are not dtrain's"},
    {"discard", 0, OPTION_SWITCH, ARG(discard), NULL, "fetch nothing first"},
    {0},
};

const struct command destroy_command = {
    .name = "destroy",
    .operands = "[ID...]",
    .summary = "fetch the logs and results, then give up the machines",
    .example = "dtrain destroy",
    .details = "With --all the machines are listed first, and without a terminal that needs --yes.",
    .settings = {.names = "output node yes json job"},
    .flags = {flags},
    .most_words = SIZE_MAX,
    .run = destroy,
    .at_platform = platform_destroy,
};
