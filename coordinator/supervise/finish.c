/* The end of a job: stopping it, fetching its results and giving the machines back. */
#include "coordinator/supervise/ending.h"

#include "common/io.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/cluster/teardown.h"
#include "coordinator/cluster/wake.h"
#include "coordinator/data/bucket.h"
#include "coordinator/results/fetch.h"
#include "coordinator/results/run_info.h"
#include "coordinator/runs/receipt.h"
#include "coordinator/runs/record.h"
#include "coordinator/status/report.h"
#include "coordinator/supervise/trials.h"
#include "coordinator/sweep/report.h"
#include "coordinator/ui/say.h"

#define LAST_LOGS_MS SECONDS(10)
#define LISTING_PATIENCE_MS MINUTES(10)
#define LISTING_PAUSE_MS SECONDS(5)
#define LEEWAY_SHARE 0.01 /* of the budget, by which fetching the results may pass it */
#define LEAST_LEEWAY 0.01 /* dollars */

static void ending_free(struct ending *ending)
{
    cluster_close(&ending->cluster);
}

static struct node_session *session_of(const struct supervisor *supervisor, const struct node *node)
{
    for (size_t i = 0; i < supervisor->world.node_count; i++)
        if (text_equal(supervisor->sessions[i]->id, node->machine.id))
            return supervisor->sessions[i];
    return NULL;
}

static int fail_for_no_listing(struct dt_err *err)
{
    dt_err_hint(err, "`dtrain supervise` or `dtrain destroy` as soon as it answers");
    return dt_wrap(err, "MACHINES MAY STILL BE BILLING");
}

/* A machine that was only just asked for may not be listed yet. */
static int list_settled(struct ending *ending, struct dt_err *err)
{
    struct supervisor *supervisor = ending->supervisor;
    const struct world *world = &supervisor->world;
    for (int64_t deadline = clock_after(LISTING_PATIENCE_MS);;) {
        int result = listing_refresh(supervisor, err) < 0
                         ? -1
                         : cluster_list(&ending->cluster, RESTART_ONLY, err);
        if (result == 0 && supervisor->stray_count) {
            ending->has_left_strays |= !strays_destroy(supervisor, &ending->cluster);
            continue;
        }
        bool is_awaited = false;
        for (size_t i = 0; i < world->slot_count; i++)
            is_awaited = is_awaited || clock_left(world->slots[i].awaited_until);
        if (result == 0 && !is_awaited)
            return 0;
        if (result < 0 && (!dt_err_is_transient(err) || !clock_left(deadline)))
            return fail_for_no_listing(err);
        clock_sleep(result < 0 ? LISTING_PAUSE_MS : SECONDS(1));
    }
}

static void sort_nodes(struct ending *ending)
{
    struct supervisor *supervisor = ending->supervisor;
    struct cluster *cluster = &ending->cluster;
    HOLD(&supervisor->lock);
    ending->ours = ending->members = (struct nodes){0};
    for (size_t i = 0; i < cluster->nodes.count; i++)
        if (policy_covers(supervisor->task.spec->policy, &cluster->nodes.items[i]->machine,
                          &(uint32_t){0}))
            nodes_add(&cluster->pool, &ending->ours, cluster->nodes.items[i]);
    for (size_t i = 0; i < supervisor->members.count; i++) {
        struct node *node = cluster_find(cluster, supervisor->members.items[i]);
        const struct node_session *session = node ? session_of(supervisor, node) : NULL;
        if (session && !session->facts.released_at)
            nodes_add(&cluster->pool, &ending->members, node);
    }
}

/* A failure says more than the stop that followed it, and the lead more than a member. */
static void choose_status(struct ending *ending, struct nodes nodes)
{
    for (size_t i = 0; i < nodes.count; i++) {
        const Dt__NodeStatus *status = nodes.items[i]->status;
        if (!status || !status->job ||
            !text_equal(status->job->id, ending->supervisor->task.spec->id))
            continue;
        bool says_more = !ending->status || (ending->status->state == DT__JOB_STATE__JOB_STOPPED &&
                                             job_state_is_final(status->job->state));
        if (says_more)
            ending->status = message_copy(&ending->cluster.pool, status->job);
    }
}

static void stop_everywhere(struct ending *ending)
{
    struct nodes reached = {0};
    monitor_lock(&ending->supervisor->lock);
    for (size_t i = 0; i < ending->ours.count; i++) {
        const struct node_session *session = session_of(ending->supervisor, ending->ours.items[i]);
        if (session && session_job(session) && !session->facts.lost_at)
            nodes_add(&ending->cluster.pool, &reached, ending->ours.items[i]);
    }
    monitor_unlock(&ending->supervisor->lock);
    jobs_stop(reached, -1);
    /* Before the job is formed, the nodes that stand by are all that can tell. */
    choose_status(ending, ending->members.count ? ending->members : reached);
}

static void await_last_logs(struct supervisor *supervisor)
{
    HOLD(&supervisor->lock);
    int64_t deadline = clock_after(LAST_LOGS_MS);
    for (size_t i = 0; i < supervisor->world.node_count; i++) {
        const struct node_session *session = supervisor->sessions[i];
        while (session->is_logging && !session->has_whole_log && !session->facts.is_broken &&
               !session->facts.lost_at && monitor_wait(&supervisor->lock, deadline)) {
        }
    }
    facts_gather(supervisor);
}

/* The budget was shared out by rent, so a node could stop itself partway through its results. */
static void grant_traffic(void *context, const struct node *node, double cost)
{
    struct supervisor *supervisor = context;
    HOLD(&supervisor->lock);
    struct node_session *session = session_of(supervisor, node);
    if (!session || session->facts.limit <= 0)
        return;
    struct node_facts *facts = &session->facts;
    double spent = bill_total(ledger_bill(&supervisor->ledger, session->id));
    facts->limit = MAX(facts->limit, spent + cost + facts->reserve);
    supervisor->directives++;
    monitor_notify(&supervisor->lock);
}

static struct fetch_budget budget_for_fetch(struct supervisor *supervisor)
{
    HOLD(&supervisor->lock);
    double budget = supervisor->task.spec->policy->budget;
    return (struct fetch_budget){MAX(budget - ledger_total(&supervisor->ledger), 0),
                                 MAX(budget * LEEWAY_SHARE, LEAST_LEEWAY), grant_traffic,
                                 supervisor};
}

static void fetch_all(struct ending *ending)
{
    const struct supervision *task = &ending->supervisor->task;
    struct pool *pool = &ending->cluster.pool;
    struct dt_err err;
    /* Members may have stopped themselves, or been outbid, since the job succeeded. */
    if (has_succeeded(ending) &&
        cluster_wake(&ending->cluster, &ending->members, &(struct strings){0}, &err) < 0)
        say_warning("%s", err.msg);
    sort_nodes(ending);
    nodes_survey(ending->members, false);
    bucket_await(ending->members);
    struct fetch_budget budget = budget_for_fetch(ending->supervisor);
    struct fetch_request request = {.destination = task->run->output,
                                    .unless_held = task->run->keep_until_ms,
                                    .budget = task->spec->policy->budget > 0 ? &budget : NULL};
    struct fetched fetched = {0};
    bool is_whole = fetch_results(pool, ending->members, &request, &fetched, &err) == 0;
    if (!is_whole)
        say_error(&err);
    ending->has_all_results =
        is_whole && ending->members.count == ending->supervisor->world.member_count;
    for (size_t i = 0; i < ending->members.count; i++) {
        struct node *node = ending->members.items[i];
        if (!is_whole)
            node->err = err;
        node->failed |= !is_whole;
        ending->has_all_results &= !node->failed;
        ending->has_failed_to_fetch |= node->failed && has_succeeded(ending);
    }
    ending->is_too_large = fetched.is_too_large;
    ending->has_fetched_any = fetched.folders.count;
    ending->has_failed_to_fetch |= !is_whole;
    ending->has_leads_results = ending->members.count && !ending->members.items[0]->failed &&
                                ending->members.items[0]->status;
    ending->folder = fetched.folders.count ? fetched.folders.items[0] : NULL;
}

static void keep_history(struct ending *ending)
{
    struct supervisor *supervisor = ending->supervisor;
    if (!ending->has_leads_results || !record_load(&ending->cluster.pool, supervisor->task.run->id))
        return;
    supervisor_take_leads_curves(supervisor, ending->members.items[0]);
    if (!has_succeeded(ending))
        supervisor_take_last_save(supervisor, ending->members.items[0], ending->folder);
}

static bool has_everything(const struct ending *ending)
{
    return has_succeeded(ending) && ending->has_all_results;
}

static bool is_member(const struct ending *ending, const struct node *node)
{
    for (size_t i = 0; i < ending->members.count; i++)
        if (ending->members.items[i] == node)
            return true;
    return false;
}

/* Whether it may hold the only copy of anything, and so is stopped and not destroyed. */
static bool must_stay(const struct ending *ending, const struct node *node)
{
    struct supervisor *supervisor = ending->supervisor;
    HOLD(&supervisor->lock);
    const struct node_session *session = session_of(supervisor, node);
    if (!session) /* it turned up after the last plan, so only its label tells */
        return node->machine.used && !has_everything(ending);
    bool holds_only_copy = node_may_hold_only_copy(&supervisor->world, &session->facts);
    if (!is_member(ending, node))
        return holds_only_copy && !has_everything(ending);
    if (!node->failed) /* its files are on the laptop */
        return false;
    /* Only a member that was lost before the end can be known to hold nothing newer. */
    bool may_hold_results = has_succeeded(ending) || !session->facts.lost_at;
    return may_hold_results || holds_only_copy;
}

/* Returns 0 if nothing that was rented for the job is left. */
static int give_back(struct ending *ending, struct receipt *receipt, struct dt_err *err)
{
    struct supervisor *supervisor = ending->supervisor;
    struct cluster *cluster = &ending->cluster;
    struct nodes doomed = {0}, kept = {0}, all = {0};
    for (size_t i = 0; i < ending->ours.count; i++) {
        struct node *node = ending->ours.items[i];
        if (policy_has_borrowed(supervisor->task.spec->policy, &node->machine))
            continue;
        /* Giving up a host of the user's own deletes nothing, but it ends the means to fetch. */
        bool is_still_needed = ending->is_too_large || !node->machine.provider->destroy_keeps_files;
        bool stays = must_stay(ending, node) && is_still_needed;
        if (stays && !node->failed)
            dt_err_set(&node->err, DT_ESTATE, NULL, "it may hold work that is nowhere else");
        nodes_add(&cluster->pool, stays ? &kept : &doomed, node);
        nodes_add(&cluster->pool, &all, node);
        if (stays)
            receipt->stopped_price_per_day += 24 * MAX(node->machine.terms.disk_price_per_hour, 0);
    }
    teardown_stop(kept);
    size_t destroyed = doomed.count - teardown_destroy(doomed);
    receipt->stopped_nodes = kept.count;
    monitor_lock(&supervisor->lock);
    listing_accrue_bills(supervisor);
    if (destroyed)
        supervisor_tell(supervisor, DT__EVENT_KIND__EVENT_RELEASED, "destroyed %zu node%s",
                        destroyed, text_plural(destroyed));
    monitor_unlock(&supervisor->lock);
    struct dt_err outage;
    bool is_unsure = cluster_outage(cluster, &outage) < 0;
    ending->is_destroyed =
        destroyed == cluster->nodes.count && !ending->has_left_strays && !is_unsure;
    if (ending->is_destroyed)
        cluster_record_save(
            cluster->name,
            &(struct cluster_record){.provider = supervisor->task.provider, .destroyed = true},
            &(struct dt_err){0});
    int result = nodes_report(all, err);
    if (result < 0 || !is_unsure)
        return result;
    *err = outage;
    return fail_for_no_listing(err);
}

static bool keep_for_a_mend(struct ending *ending)
{
    const struct supervision *task = &ending->supervisor->task;
    int64_t keep_ms = task->spec->policy->keep_ms;
    bool has_failed = ending->status && ending->status->state == DT__JOB_STATE__JOB_FAILED;
    bool was_kept_already = task->run->keep_until_ms;
    if (!keep_ms || !has_failed || was_kept_already)
        return false;
    task->run->keep_until_ms = clock_wall_ms() + keep_ms;
    struct dt_err err;
    if (run_save(task->run, &err) < 0) {
        say_warning("the nodes cannot be kept: %s", err.msg);
        return false;
    }
    say("the nodes are kept for %s: mend the script and `dtrain deploy --replace`, or "
        "`dtrain destroy` now",
        format_duration(keep_ms).text);
    return true;
}

static int show_outcome(const struct ending *ending)
{
    if (!ending->status)
        return 1;
    struct cluster_job job = {ending->status, ending->status->state, .cluster = NULL};
    print_jobs(stderr, (struct cluster_jobs){&job, 1});
    return job_exit_code(&job);
}

static void end_sweep(struct ending *ending)
{
    struct supervisor *supervisor = ending->supervisor;
    sweep_bring_all_home(supervisor, &ending->cluster);
    sort_nodes(ending);
    ending->status = sweep_judge(supervisor, ending->status, &ending->cluster.pool);
    ending->folder = supervisor->trials->results;
    ending->has_all_results = true;
}

/* With the lock held. */
static void show_receipt(struct supervisor *supervisor, struct receipt *receipt)
{
    const struct supervision *task = &supervisor->task;
    AUTO(json_free) cJSON *json = receipt_to_json(receipt, &supervisor->ledger);
    if (supervisor->trials)
        sweep_report(task->spec->sweep->key, task->json ? json : NULL);
    if (receipt->folder)
        run_info_write(task->run, receipt->folder, receipt, &supervisor->ledger);
    if (run_is_delegated(task->run))
        return;
    if (task->json)
        json_print(json);
    else
        receipt_print(receipt, &supervisor->ledger, false);
}

struct verdict {
    int code;
    bool is_given_back, has_last_save;
};

/* All else is for the laptop to do, once it has fetched what is here. */
static int leave_for_laptop(const struct ending *ending, const struct receipt *receipt,
                            struct verdict verdict, struct dt_err *err)
{
    const struct run *run = ending->supervisor->task.run;
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    receipt_store(receipt, json_add_object(json, "receipt"));
    json_add_number(json, "code", verdict.code);
    cJSON_AddBoolToObject(json, "is_given_back", verdict.is_given_back);
    cJSON_AddBoolToObject(json, "has_last_save", verdict.has_last_save);
    cJSON_AddBoolToObject(json, "is_destroyed", ending->is_destroyed);
    return json_save(run_path(run->pool, run, RUN_ENDING), json, err) < 0 ? -1 : verdict.code;
}

/* Gives the machines back and shows the receipt. Returns the exit code. */
static int conclude(struct ending *ending, int code, bool is_saved, struct dt_err *err)
{
    struct supervisor *supervisor = ending->supervisor;
    const struct supervision *task = &supervisor->task;
    struct receipt receipt = {.run_id = task->run->id,
                              .job_id = task->spec->id,
                              .folder = ending->folder,
                              .budget = task->spec->policy->budget};
    receipt.state = ending->status ? job_state_name(ending->status->state) : "stopped";
    monitor_lock(&supervisor->lock);
    receipt.safe_ms = world_safe_version(&supervisor->world, NULL)->trained_ms;
    monitor_unlock(&supervisor->lock);
    int result = give_back(ending, &receipt, err);
    monitor_lock(&supervisor->lock);
    receipt.can_resume = result == 0 && !has_succeeded(ending) &&
                         (supervisor->members.count || supervisor->world.has_begun) &&
                         record_load(&ending->cluster.pool, task->run->id);
    receipt.is_sweep = supervisor->trials;
    show_receipt(supervisor, &receipt);
    monitor_unlock(&supervisor->lock);
    if (result < 0)
        say_error(err);
    code = result < 0 ? MAX(code, 1) : code;
    if (run_is_delegated(task->run))
        return leave_for_laptop(ending, &receipt, (struct verdict){code, result == 0, is_saved},
                                err);
    if (result == 0)
        run_tidy(task->run, !is_saved);
    return code;
}

int supervisor_finish(struct supervisor *supervisor, const char *reason, bool *is_kept,
                      struct dt_err *err)
{
    AUTO(ending_free) struct ending ending = {.supervisor = supervisor};
    const struct supervision *task = &supervisor->task;
    monitor_lock(&supervisor->lock);
    supervisor->is_finishing = true;
    if (*reason)
        supervisor_tell(supervisor, DT__EVENT_KIND__EVENT_MONEY, "ending the job: %s", reason);
    for (int64_t deadline = clock_after(LAST_LOGS_MS);
         supervisor->is_forming && monitor_wait(&supervisor->lock, deadline);) {
    }
    monitor_unlock(&supervisor->lock);
    AUTO(io_close) int lock = cluster_lock(task->run->cluster, err); /* `destroy` may be at work */
    if (supervisor_open_cluster(supervisor, &ending.cluster, err) < 0 ||
        list_settled(&ending, err) < 0) {
        supervisor_close(supervisor);
        return -1;
    }
    sort_nodes(&ending);
    stop_everywhere(&ending);
    if (supervisor->trials)
        end_sweep(&ending);
    await_last_logs(supervisor);
    if (!ending.status) /* an earlier supervisor may have seen it end */
        ending.status = run_outcome_of(task->run, task->spec->id);
    int code = show_outcome(&ending);
    run_save_outcome(task->run, ending.status);
    supervisor_notify_of_end(supervisor, ending.members, ending.status);
    if (!supervisor->trials)
        fetch_all(&ending);
    supervisor_close(supervisor);
    bool is_saved = save_laptops_copy(&ending);
    keep_history(&ending);
    /* A machine that is not ours, or not listed, reports nothing below. */
    if (ending.has_failed_to_fetch || ending.has_left_strays)
        code = MAX(code, 1);
    if ((*is_kept = !*reason && keep_for_a_mend(&ending)))
        return code;

    return conclude(&ending, code, is_saved, err);
}
