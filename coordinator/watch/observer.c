/* Which nodes there are, which job is watched, and what can be told of them. */
#include "coordinator/watch/internal.h"

#include <math.h>
#include <stdlib.h>

#include "common/text.h"
#include "coordinator/cli/report.h"
#include "coordinator/submit/submit.h"
#include "coordinator/submit/survey.h"
#include "coordinator/supervise/receipt.h"
#include "coordinator/supervise/run.h"

#define LISTING_MS SECONDS(15)
#define TROUBLED_LISTING_MS SECONDS(3)
#define STALE_MS SECONDS(8)
#define CHOOSE_MS 250

enum {
    EVENTS_SHOWN = 200
};

static struct lookout *take_lookout(struct observer *observer, const char *id)
{
    for (size_t i = 0; i < observer->count; i++) {
        struct lookout *lookout = observer->lookouts[i];
        if (lookout && text_equal(lookout->node.machine.id, id)) {
            observer->lookouts[i] = NULL;
            return lookout;
        }
    }
    return NULL;
}

static void take_listing(struct observer *observer, struct nodes nodes)
{
    struct lookout **lookouts = xcalloc(nodes.count + 1, sizeof(struct lookout *));
    for (size_t i = 0; i < nodes.count; i++) {
        const struct node *node = nodes.items[i];
        if ((lookouts[i] = take_lookout(observer, node->machine.id))) {
            lookout_relist(lookouts[i], &node->machine);
        } else {
            lookouts[i] = lookout_new(observer, &node->machine);
            if (!observer->platform)
                pthread_detach(thread_start(lookout_run, lookouts[i]));
        }
        if (observer->platform)
            lookout_hear(lookouts[i], node);
    }
    for (size_t i = 0; i < observer->count; i++) {
        if (observer->lookouts[i] && observer->platform)
            lookout_free(observer->lookouts[i]);
        else if (observer->lookouts[i])
            observer->lookouts[i]->is_gone = true;
    }
    free(observer->lookouts);
    observer->lookouts = lookouts;
    observer->count = nodes.count;
}

static int list_machines(struct observer *observer, struct dt_err *err)
{
    AUTO(cluster_close) struct cluster cluster = {0};
    const struct args *args = observer->args;
    if (cluster_open(&cluster, args->cluster, args->provider, TO_USE, err) < 0 ||
        cluster_list(&cluster, ONLY_LOOK, err) < 0)
        return -1;
    HOLD(&observer->lock);
    observer->provider = cluster.provider.ops->name;
    observer->is_free_to_list = !cluster.provider.ops->bills;
    take_listing(observer, cluster.nodes);
    return 0;
}

static int list_platform(struct observer *observer, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct job_provider *platform = observer->platform;
    struct remote_job job;
    platform->pool = &pool;
    int result = remote_job_find(platform, observer->args->job, &job, err);
    struct cluster_job seen =
        result < 0 ? (struct cluster_job){0} : remote_job_survey(platform, &job, EVERY_NODE);
    platform->pool = platform->kept_pool;
    if (result < 0 && err->code != DT_ENOTFOUND)
        return -1;
    HOLD(&observer->lock);
    pool_free(&observer->told_pool);
    observer->told_job = seen.status ? message_copy(&observer->told_pool, seen.status) : NULL;
    take_listing(observer, seen.nodes);
    return 0;
}

static int list(struct observer *observer, struct dt_err *err)
{
    return observer->platform ? list_platform(observer, err) : list_machines(observer, err);
}

static bool is_stale(const struct observer *observer, const struct lookout *lookout)
{
    int64_t silent_ms = clock_wall_ms() - lookout->heard_wall_ms;
    return lookout->node.failed ||
           (lookout->heard_wall_ms && !observer->platform && silent_ms > STALE_MS);
}

/* Copies that last while the lock is held. */
static struct nodes gather_nodes(const struct observer *observer, struct pool *pool,
                                 bool with_stale)
{
    struct nodes nodes = {0};
    for (size_t i = 0; i < observer->count; i++) {
        const struct lookout *lookout = observer->lookouts[i];
        struct node *node = pool_copy(pool, &lookout->node, sizeof *node);
        if (is_stale(observer, lookout) && !node->failed)
            dt_err_set(&node->err, DT_ETIMEOUT, NULL, "it does not answer");
        node->failed = is_stale(observer, lookout);
        node->status = node->failed && !with_stale ? NULL : node->status;
        nodes_add(pool, &nodes, node);
    }
    return nodes;
}

static struct cluster_jobs gather_jobs(const struct observer *observer, struct pool *pool)
{
    struct nodes nodes = gather_nodes(observer, pool, false);
    struct cluster_jobs jobs =
        observer->platform ? (struct cluster_jobs){0} : jobs_gather(pool, nodes);
    const Dt__JobStatus *status = observer->told_job;
    if (status)
        POOL_APPEND(pool, jobs.items, jobs.count,
                    ((struct cluster_job){status, status->state, .nodes = nodes}));
    for (size_t i = 0; i < jobs.count; i++)
        if (text_equal(jobs.items[i].status->run_id, observer->book.pages->run_id))
            jobs.items[i].spent = book_total(&observer->book);
    return jobs;
}

/* A supervisor on this laptop knows of what no node has heard, such as the loss of them all. */
static void read_own_book(struct observer *observer)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(book_close) struct book own = {0};
    struct run run;
    if (run_load(&pool, observer->cluster, &run, &(struct dt_err){0}) < 0)
        return;
    /* If it cannot be read, the view goes on with the nodes' books. */
    book_open(&own, run_path(&pool, &run, RUN_BOOK), run.id, &(struct dt_err){0});
    const Dt__JobStatus *outcome = run_load_outcome(&run);
    HOLD(&observer->lock);
    if (!*observer->book.pages->run_id) {
        book_close(&observer->book);
        book_begin(&observer->book, run.id);
    }
    book_merge(&observer->book, book_extract(&own, 0, &pool));
    if (observer->platform)
        return;
    pool_free(&observer->told_pool);
    bool stands_in =
        outcome && !observer->count && text_equal(run.id, observer->book.pages->run_id);
    observer->told_job = stands_in ? message_copy(&observer->told_pool, outcome) : NULL;
}

/* Returns whether the listing is likely to be out of date. */
static bool choose_job(struct observer *observer)
{
    AUTO(pool_free) struct pool pool = {0};
    HOLD(&observer->lock);
    const struct cluster_job *job = jobs_foremost(gather_jobs(observer, &pool));
    if (job && !text_equal(job->status->id, observer->job_id)) {
        text_copy(observer->job_id, sizeof observer->job_id, job->status->id);
        history_free(&observer->losses);
        for (size_t i = 0; i < observer->count; i++)
            history_free(&observer->lookouts[i]->history);
        monitor_notify(&observer->lock);
    }
    if (job && !text_equal(job->status->run_id, observer->book.pages->run_id)) {
        book_close(&observer->book);
        book_begin(&observer->book, job->status->run_id);
    }
    bool is_troubled =
        job && job->state != DT__JOB_STATE__JOB_RUNNING && !job_state_is_final(job->state);
    for (size_t i = 0; job && i < job->nodes.count; i++)
        is_troubled |= job->nodes.items[i]->failed;
    return is_troubled || observer->is_free_to_list ||
           (job && job->nodes.count < job->status->n_member_ids);
}

static void *keep_listing(void *argument)
{
    struct observer *observer = argument;
    for (int64_t listed_at = clock_ms(); true; clock_sleep(CHOOSE_MS)) {
        int64_t pause_ms = observer->platform ? MAX(3 * observer->platform->ops->poll_ms, LOOK_MS)
                           : observer->is_troubled ? TROUBLED_LISTING_MS
                                                   : LISTING_MS;
        if (clock_ms() - listed_at < pause_ms)
            continue;
        struct dt_err err = {0};
        if (list(observer, &err) == 0)
            err.code = DT_OK;
        listed_at = clock_ms();
        HOLD(&observer->lock);
        observer->problem = err;
    }
    return NULL;
}

/* Apart from the listing, which a provider can hold up for a minute. */
static void *keep_choosing(void *argument)
{
    struct observer *observer = argument;
    for (int64_t read_at = 0; true; clock_sleep(CHOOSE_MS)) {
        observer->is_troubled = choose_job(observer);
        if (!clock_left(read_at)) {
            read_own_book(observer);
            read_at = clock_after(LOOK_MS);
        }
    }
    return NULL;
}

struct observer *observer_start(struct args *args, struct job_provider *platform,
                                struct dt_err *err)
{
    static struct observer observer;
    observer.args = args;
    observer.platform = platform;
    observer.provider = platform ? platform->ops->name : NULL;
    monitor_init(&observer.lock);
    book_begin(&observer.book, "");
    if (!(observer.cluster = cluster_choose_name(args->cluster, err)) || list(&observer, err) < 0)
        return NULL;
    pthread_detach(thread_start(keep_listing, &observer));
    pthread_detach(thread_start(keep_choosing, &observer));
    pthread_detach(thread_start(log_tail_run, &observer));
    return &observer;
}

cJSON *observer_status(struct observer *observer)
{
    AUTO(pool_free) struct pool pool = {0};
    HOLD(&observer->lock);
    struct cluster_jobs jobs = gather_jobs(observer, &pool);
    return nodes_to_json(observer->cluster, gather_nodes(observer, &pool, false),
                         observer->count || observer->platform ? jobs : (struct cluster_jobs){0});
}

cJSON *observer_view(struct observer *observer)
{
    AUTO(pool_free) struct pool pool = {0};
    HOLD(&observer->lock);
    cJSON *json = nodes_to_json(observer->cluster, gather_nodes(observer, &pool, true),
                                gather_jobs(observer, &pool));
    cJSON *node = json_get(json, "nodes")->child;
    for (size_t i = 0; i < observer->count; i++, node = node->next) {
        const struct lookout *lookout = observer->lookouts[i];
        bool has_age = is_stale(observer, lookout) && lookout->heard_wall_ms;
        json_add_number(node, "stale_s",
                        has_age ? (double)(clock_wall_ms() - lookout->heard_wall_ms) / 1000 : NAN);
    }
    json_add_text(json, "provider", observer->provider);
    json_add_text(json, "problem", observer->problem.code ? observer->problem.msg : NULL);
    json_add_number(json, "now", (double)clock_wall_ms() / 1000);
    cJSON *events = cJSON_AddArrayToObject(json, "events");
    Dt__Event **timeline = book_timeline(&observer->book, &pool);
    size_t count = observer->book.pages->n_events;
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

cJSON *observer_curves(struct observer *observer, size_t most_nodes)
{
    HOLD(&observer->lock);
    cJSON *json = cJSON_CreateObject();
    cJSON *loss = cJSON_AddArrayToObject(json, "loss"),
          *load = cJSON_AddArrayToObject(json, "load");
    for (size_t i = 0; i < observer->losses.count; i++)
        add_point(loss, &observer->losses.samples[i], true);
    for (size_t i = 0; i < MIN(observer->count, most_nodes); i++) {
        const struct lookout *lookout = observer->lookouts[i];
        cJSON *entry = json_add_object(load, NULL);
        json_add_number(entry, "node", lookout->node.machine.index);
        cJSON *points = cJSON_AddArrayToObject(entry, "points");
        for (size_t k = 0; k < lookout->history.count; k++)
            if (isfinite(lookout->history.samples[k].gpu_load))
                add_point(points, &lookout->history.samples[k], false);
    }
    return json;
}
