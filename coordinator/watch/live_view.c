/* Which nodes there are, which job is watched, and what can be told of them. */
#include "coordinator/watch/internal.h"

#include <math.h>
#include <stdlib.h>

#include "common/text.h"
#include "coordinator/runs/receipt.h"
#include "coordinator/runs/record.h"
#include "coordinator/runs/run.h"
#include "coordinator/status/report.h"
#include "coordinator/submit/submit.h"
#include "coordinator/submit/survey.h"
#include "coordinator/sweep/trials_json.h"

#define LISTING_MS SECONDS(15)
#define TROUBLED_LISTING_MS SECONDS(3)
#define STALE_MS SECONDS(8)
#define CHOOSE_MS 250

enum {
    EVENTS_SHOWN = 200
};

static struct node_poller *take_poller(struct live_view *view, const char *id)
{
    for (size_t i = 0; i < view->count; i++) {
        struct node_poller *poller = view->pollers[i];
        if (poller && text_equal(poller->node.machine.id, id)) {
            view->pollers[i] = NULL;
            return poller;
        }
    }
    return NULL;
}

static void take_listing(struct live_view *view, struct nodes nodes)
{
    struct node_poller **pollers = xcalloc(nodes.count + 1, sizeof(struct node_poller *));
    for (size_t i = 0; i < nodes.count; i++) {
        const struct node *node = nodes.items[i];
        if ((pollers[i] = take_poller(view, node->machine.id))) {
            poller_relist(pollers[i], &node->machine);
        } else {
            pollers[i] = poller_new(view, &node->machine);
            if (!view->platform)
                pthread_detach(thread_start(poller_run, pollers[i]));
        }
        if (view->platform)
            poller_hear(pollers[i], node);
    }
    for (size_t i = 0; i < view->count; i++) {
        if (view->pollers[i] && view->platform)
            poller_free(view->pollers[i]);
        else if (view->pollers[i])
            view->pollers[i]->is_gone = true;
    }
    free(view->pollers);
    view->pollers = pollers;
    view->count = nodes.count;
}

static int list_machines(struct live_view *view, struct dt_err *err)
{
    AUTO(cluster_close) struct cluster cluster = {0};
    const struct settings *settings = view->settings;
    if (cluster_open(&cluster, settings->cluster, settings->provider, TO_USE, err) < 0 ||
        cluster_list(&cluster, ONLY_LOOK, err) < 0)
        return -1;
    HOLD(&view->lock);
    const char *names = cluster.nodes.count ? nodes_provider_names(&cluster.pool, cluster.nodes)
                                            : cluster.asked_for;
    text_copy(view->provider, sizeof view->provider, names);
    view->is_free_to_list = !cluster_bills(&cluster);
    take_listing(view, cluster.nodes);
    return 0;
}

static int list_platform(struct live_view *view, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct platform *platform = view->platform;
    struct platform_job job;
    platform->pool = &pool;
    int result = platform_job_find(platform, view->settings->job, &job, err);
    struct cluster_job seen =
        result < 0 ? (struct cluster_job){0} : platform_job_survey(platform, &job, EVERY_NODE);
    platform->pool = platform->kept_pool;
    if (result < 0 && err->code != DT_ENOTFOUND)
        return -1;
    HOLD(&view->lock);
    pool_free(&view->told_pool);
    view->told_job = seen.status ? message_copy(&view->told_pool, seen.status) : NULL;
    take_listing(view, seen.nodes);
    return 0;
}

static int list(struct live_view *view, struct dt_err *err)
{
    return view->platform ? list_platform(view, err) : list_machines(view, err);
}

static bool is_stale(const struct live_view *view, const struct node_poller *poller)
{
    int64_t silent_ms = clock_wall_ms() - poller->heard_wall_ms;
    return poller->node.failed ||
           (poller->heard_wall_ms && !view->platform && silent_ms > STALE_MS);
}

/* Copies that last while the lock is held. */
static struct nodes gather_nodes(const struct live_view *view, struct pool *pool, bool with_stale)
{
    struct nodes nodes = {0};
    for (size_t i = 0; i < view->count; i++) {
        const struct node_poller *poller = view->pollers[i];
        struct node *node = pool_copy(pool, &poller->node, sizeof *node);
        if (is_stale(view, poller) && !node->failed)
            dt_err_set(&node->err, DT_ETIMEOUT, NULL, "it does not answer");
        node->failed = is_stale(view, poller);
        node->status = node->failed && !with_stale ? NULL : node->status;
        nodes_add(pool, &nodes, node);
    }
    return nodes;
}

static struct cluster_jobs gather_jobs(const struct live_view *view, struct pool *pool)
{
    struct nodes nodes = gather_nodes(view, pool, false);
    struct cluster_jobs jobs = view->platform ? (struct cluster_jobs){0} : jobs_gather(pool, nodes);
    const Dt__JobStatus *status = view->told_job;
    if (status)
        POOL_APPEND(pool, jobs.items, jobs.count,
                    ((struct cluster_job){status, status->state, .nodes = nodes}));
    for (size_t i = 0; i < jobs.count; i++)
        if (text_equal(jobs.items[i].status->run_id, view->ledger.pages->run_id))
            jobs.items[i].spent = ledger_total(&view->ledger);
    return jobs;
}

/* A supervisor on this laptop knows of what no node has heard, such as the loss of them all. */
static void read_own_ledger(struct live_view *view)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(ledger_close) struct ledger own = {0};
    struct run run;
    if (run_load(&pool, view->cluster, &run, &(struct dt_err){0}) < 0)
        return;
    /* If it cannot be read, the view goes on with the nodes' ledgers. */
    ledger_open(&own, run_path(&pool, &run, RUN_LEDGER), run.id, &(struct dt_err){0});
    const Dt__JobStatus *outcome = run_load_outcome(&run);
    AUTO(json_free) cJSON *trials = trials_of_run(record_load(&pool, run.id));
    HOLD(&view->lock);
    if (!*view->ledger.pages->run_id) {
        ledger_close(&view->ledger);
        ledger_begin(&view->ledger, run.id);
    }
    ledger_merge(&view->ledger, ledger_extract(&own, 0, &pool));
    bool is_watched = text_equal(run.id, view->ledger.pages->run_id);
    cJSON_Delete(view->trials);
    view->trials = is_watched ? cJSON_Duplicate(trials, true) : NULL;
    if (view->platform)
        return;
    pool_free(&view->told_pool);
    bool stands_in = outcome && !view->count && is_watched;
    view->told_job = stands_in ? message_copy(&view->told_pool, outcome) : NULL;
}

/* Returns whether the listing is likely to be out of date. */
static bool choose_job(struct live_view *view)
{
    AUTO(pool_free) struct pool pool = {0};
    HOLD(&view->lock);
    const struct cluster_job *job = jobs_foremost(gather_jobs(view, &pool));
    if (job && !text_equal(job->status->id, view->job_id)) {
        text_copy(view->job_id, sizeof view->job_id, job->status->id);
        history_free(&view->losses);
        for (size_t i = 0; i < view->count; i++)
            history_free(&view->pollers[i]->history);
        monitor_notify(&view->lock);
    }
    if (job && !text_equal(job->status->run_id, view->ledger.pages->run_id)) {
        ledger_close(&view->ledger);
        ledger_begin(&view->ledger, job->status->run_id);
    }
    bool is_troubled =
        job && job->state != DT__JOB_STATE__JOB_RUNNING && !job_state_is_final(job->state);
    for (size_t i = 0; job && i < job->nodes.count; i++)
        is_troubled |= job->nodes.items[i]->failed;
    return is_troubled || view->is_free_to_list ||
           (job && job->nodes.count < job->status->n_member_ids);
}

static void *keep_listing(void *argument)
{
    struct live_view *view = argument;
    for (int64_t listed_at = clock_ms(); true; clock_sleep(CHOOSE_MS)) {
        int64_t pause_ms = view->platform      ? MAX(3 * view->platform->ops->poll_ms, LOOK_MS)
                           : view->is_troubled ? TROUBLED_LISTING_MS
                                               : LISTING_MS;
        if (clock_ms() - listed_at < pause_ms)
            continue;
        struct dt_err err = {0};
        if (list(view, &err) == 0)
            err.code = DT_OK;
        listed_at = clock_ms();
        HOLD(&view->lock);
        view->problem = err;
    }
    return NULL;
}

/* Apart from the listing, which a provider can hold up for a minute. */
static void *keep_choosing(void *argument)
{
    struct live_view *view = argument;
    for (int64_t read_at = 0; true; clock_sleep(CHOOSE_MS)) {
        view->is_troubled = choose_job(view);
        if (!clock_left(read_at)) {
            read_own_ledger(view);
            read_at = clock_after(LOOK_MS);
        }
    }
    return NULL;
}

struct live_view *live_view_start(const char *program, const struct settings *settings,
                                  struct platform *platform, enum listing_need need,
                                  struct dt_err *err)
{
    static struct live_view view;
    view.program = program;
    view.settings = settings;
    view.platform = platform;
    text_copy(view.provider, sizeof view.provider, platform ? platform->ops->name : "");
    monitor_init(&view.lock);
    ledger_begin(&view.ledger, "");
    if (!(view.cluster = cluster_choose_name(settings->cluster, err)))
        return NULL;
    if (list(&view, err) < 0) {
        if (need == LISTING_NEEDED || err->code == DT_EUSAGE)
            return NULL;
        view.problem = *err;
    }
    pthread_detach(thread_start(keep_listing, &view));
    pthread_detach(thread_start(keep_choosing, &view));
    pthread_detach(thread_start(log_tail_run, &view));
    return &view;
}

cJSON *live_view_status(struct live_view *view)
{
    AUTO(pool_free) struct pool pool = {0};
    HOLD(&view->lock);
    struct cluster_jobs jobs = gather_jobs(view, &pool);
    return nodes_to_json(view->cluster, gather_nodes(view, &pool, false),
                         view->count || view->platform ? jobs : (struct cluster_jobs){0});
}

cJSON *live_view_snapshot(struct live_view *view)
{
    AUTO(pool_free) struct pool pool = {0};
    HOLD(&view->lock);
    cJSON *json =
        nodes_to_json(view->cluster, gather_nodes(view, &pool, true), gather_jobs(view, &pool));
    cJSON *node = json_get(json, "nodes")->child;
    for (size_t i = 0; i < view->count; i++, node = node->next) {
        const struct node_poller *poller = view->pollers[i];
        bool has_age = is_stale(view, poller) && poller->heard_wall_ms;
        json_add_number(node, "stale_s",
                        has_age ? (double)(clock_wall_ms() - poller->heard_wall_ms) / 1000 : NAN);
    }
    json_add_text(json, "provider", *view->provider ? view->provider : NULL);
    json_add_text(json, "problem", view->problem.code ? view->problem.msg : NULL);
    json_add_number(json, "now", (double)clock_wall_ms() / 1000);
    trials_add_to_snapshot(view, json);
    cJSON *events = cJSON_AddArrayToObject(json, "events");
    Dt__Event **timeline = ledger_timeline(&view->ledger, &pool);
    size_t count = view->ledger.pages->n_events;
    for (size_t i = 0; i < count; i++)
        if (count - i <= EVENTS_SHOWN || timeline[i]->kind == DT__EVENT_KIND__EVENT_STARTED)
            add_event_json(events, timeline[i]);
    return json;
}

static void add_point(cJSON *points, const struct sample *sample, bool of_loss)
{
    cJSON *point = cJSON_CreateArray();
    cJSON_AddItemToArray(points, point);
    json_add_number(point, NULL, (double)sample->time_ms / 1000);
    if (of_loss)
        json_add_number(point, NULL, sample->step);
    json_add_number(point, NULL, of_loss ? sample->loss : round(sample->gpu_load));
    if (of_loss)
        json_add_number(point, NULL, sample->attempt);
}

cJSON *live_view_curves(struct live_view *view, size_t most_nodes)
{
    HOLD(&view->lock);
    cJSON *json = cJSON_CreateObject();
    cJSON *loss = cJSON_AddArrayToObject(json, "loss"),
          *load = cJSON_AddArrayToObject(json, "load");
    for (size_t i = 0; i < view->losses.count; i++)
        add_point(loss, &view->losses.samples[i], true);
    for (size_t i = 0; i < MIN(view->count, most_nodes); i++) {
        const struct node_poller *poller = view->pollers[i];
        cJSON *entry = json_add_object(load, NULL);
        json_add_number(entry, "node", poller->node.machine.index);
        cJSON *points = cJSON_AddArrayToObject(entry, "points");
        for (size_t k = 0; k < poller->history.count; k++)
            if (isfinite(poller->history.samples[k].gpu_load))
                add_point(points, &poller->history.samples[k], false);
    }
    return json;
}
