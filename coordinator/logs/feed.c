#include "coordinator/logs/sources.h"

#include <fcntl.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/logs/gaps.h"
#include "coordinator/ui/say.h"

#define SILENCE_MS SECONDS(8)    /* the agent sends something every two seconds */
#define MERGE_WAIT_MS SECONDS(2) /* how long the others wait for a node that is behind */
#define AFTER_END_MS SECONDS(15) /* the same, once the job has ended elsewhere */
#define LONGEST_PAUSE_MS SECONDS(2)
#define FLOOD_BYTES (64 * KIB) /* in one batch, with more behind it */

static bool shows_workers(const Dt__LogRequest *request)
{
    return request->selection <= DT__LOG_SELECTION__LOG_ONE_RANK;
}

/* Waits for the previous batch to be used up, which is what slows a node down to our pace. */
static int hand_over(struct source *source, const Dt__LogBatch *batch, struct pool *pool,
                     struct dt_err *err)
{
    struct feed *feed = source->feed;
    HOLD(&feed->lock);
    while (source->batch && !feed->cancelled)
        monitor_wait(&feed->lock, NEVER);
    if (feed->cancelled)
        return dt_fail(err, DT_ECANCELLED, NULL, "cancelled");
    source->pool = *pool;
    *pool = (struct pool){0};
    source->batch = batch;
    source->is_lost = false;
    source->used = source->next.size = 0;
    monitor_notify(&feed->lock);
    return 0;
}

/* Returns 0 at the end of the log, and 1 if it has given way to a flood. */
static int read_batches(struct source *source, struct link *link, bool gives_way,
                        struct dt_err *err)
{
    AUTO(rpc_call_free) struct rpc_call call = {0};
    if (rpc_begin(&call, link, "Logs", &source->request, NEVER, err) < 0)
        return -1;
    call.patience_ms = SILENCE_MS;
    for (;;) {
        AUTO(pool_free) struct pool pool = {0};
        Dt__LogBatch *batch;
        int got = rpc_receive(&call, &pool, &batch, err);
        if (got <= 0)
            return got;
        if (log_batch_check(batch, source->request.offset, err) < 0)
            return -1;
        if (source->reported_lost)
            say("node %u is answering again", source->index);
        source->reported_lost = false;
        source->request.offset = batch->next_offset;
        source->request.tail_lines = 0;
        bool is_flood = batch->records.len >= FLOOD_BYTES && !batch->caught_up;
        if (hand_over(source, batch, &pool, err) < 0)
            return -1;
        source->heard_at = clock_ms();
        if (is_flood && gives_way)
            return 1;
    }
}

/* The workers' output is followed over nng. A backlog is bulk data, and so takes the stream port,
 * as do the few notes that would not repay a TLS handshake. */
static int read_logs(struct node *node, struct link *link, void *context, struct dt_err *err)
{
    struct source *source = context;
    bool follows_output =
        shows_workers(&source->request) && source->request.until == DT__LOG_UNTIL__UNTIL_ENDED;
    struct link *nng = follows_output ? node_dial_nng(node) : NULL;
    int result = nng ? read_batches(source, nng, true, err) : 1;
    link_free(&nng);
    if (result <= 0)
        return result;
    link = node_link(node, err); /* it may have been idle for long */
    return link ? read_batches(source, link, false, err) : -1;
}

static bool pause_and_persist(struct source *source, int64_t pause_ms)
{
    struct feed *feed = source->feed;
    HOLD(&feed->lock);
    source->awaited_until = 0;
    source->is_lost = true;
    monitor_notify(&feed->lock);
    for (int64_t until = clock_after(pause_ms);
         !feed->cancelled && monitor_wait(&feed->lock, until);) {
    }
    int64_t deadline = source->heard_at + GIVE_UP_MS;
    for (size_t i = 0; i < feed->count; i++)
        if (feed->sources[i]->job == source->job && feed->sources[i]->completed_at)
            deadline = MIN(deadline, feed->sources[i]->completed_at + AFTER_END_MS);
    return !feed->cancelled && !source->is_abandoned && clock_left(deadline) > 0;
}

static int read_to_the_end(struct source *source, struct dt_err *err)
{
    struct node *node = source->node;
    bool following = source->request.until != DT__LOG_UNTIL__UNTIL_NOW;
    if (!following && !node->status)
        return -1; /* `err` still says why the survey failed */
    node->hurried = following;
    node->effort = MIN(node->effort, RESTART_ONLY);
    for (int64_t pause_ms = 100; node_try(node, read_logs, source, err) < 0;) {
        if (!following || !dt_err_is_transient(err))
            return -1;
        if (!source->reported_lost) {
            say("node %u is not answering (%s); retrying for up to %s", node->machine.index,
                err->msg, format_duration(GIVE_UP_MS).text);
            pause_ms = 100;
        }
        source->reported_lost = true;
        if (!pause_and_persist(source, pause_ms))
            return -1;
        pause_ms = MIN(pause_ms * 2, LONGEST_PAUSE_MS);
    }
    return 0;
}

/* Hands over what the source has not read yet. Returns whether that reached the log's end. */
static bool read_archive(struct source *source, const char *path)
{
    AUTO(io_close) int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    bool is_whole = false;
    for (bool going = fd >= 0; going;) {
        AUTO(pool_free) struct pool pool = {0};
        Dt__LogBatch *batch = archive_read(fd, &pool);
        if (!batch)
            break;
        is_whole = batch->caught_up;
        if (source->request.offset)
            archive_skip_to(batch, source->request.offset);
        going = hand_over(source, batch, &pool, &(struct dt_err){0}) == 0;
    }
    return is_whole;
}

/* A supervisor on this laptop destroys a node once it has the whole log, and does not wait for
 * slower readers. They get the rest from its copy. */
static bool finish_from_archive(struct source *source)
{
    AUTO(pool_free) struct pool pool = {0};
    const struct cluster_job *job = source->job;
    struct archives archives =
        job->cluster ? archives_find(&pool, job->cluster, job->past_run) : (struct archives){0};
    /* The copy of a node that was silent from the start is being replayed already. */
    bool has_answered = source->node->status || source->owns_node;
    for (size_t i = 0; i < archives.count && has_answered; i++) {
        const struct archived *kept = &archives.items[i];
        bool is_its_log = text_equal(kept->job_id, job->status->id) &&
                          text_equal(kept->node_id, node_id(source->node));
        if (is_its_log && archive_is_whole(kept->path))
            return read_archive(source, kept->path);
    }
    return false;
}

static void *replay_archive(void *argument)
{
    struct source *source = argument;
    bool is_whole = read_archive(source, source->archive_path);
    HOLD(&source->feed->lock);
    source->done = true;
    source->has_untold_gap = source->may_be_cut_short && !is_whole;
    monitor_notify(&source->feed->lock);
    return NULL;
}

static void *run_source(void *argument)
{
    struct source *source = argument;
    struct node *node = source->node;
    bool was_hurried = node->hurried;
    node->failed = read_to_the_end(source, &node->err) < 0 && !finish_from_archive(source);
    node->hurried = was_hurried;
    HOLD(&source->feed->lock);
    source->done = true;
    source->completed_at = node->failed ? 0 : clock_ms();
    source->has_untold_gap =
        node->failed && source->is_abandoned && shows_workers(&source->request);
    node->failed = node->failed && !source->is_abandoned;
    monitor_notify(&source->feed->lock);
    return NULL;
}

/* Makes `next` the source's next record, or lets go of a batch that has no more. */
static void peek(struct source *source, struct printer *printer)
{
    const Dt__LogBatch *batch = source->batch;
    if (!batch || source->next.size)
        return;
    if (source->used == 0 && batch->lost_bytes)
        printer_note_loss(printer, source->index, batch->lost_bytes);
    size_t length;
    do {
        size_t left = batch->records.len - source->used;
        length =
            left ? log_record_parse((char *)batch->records.data + source->used, left, &source->next)
                 : 0;
        source->used += length;
    } while (length && !log_is_selected(&source->request, source->next.source));
    if (length)
        return;
    source->next.size = 0;
    source->awaited_until = batch->caught_up ? 0 : clock_after(MERGE_WAIT_MS);
    source->batch = NULL;
    pool_free(&source->pool);
    monitor_notify(&source->feed->lock);
}

static bool comes_before(const struct log_record *left, const struct log_record *right)
{
    return left->attempt != right->attempt ? left->attempt < right->attempt
                                           : left->time_ms < right->time_ms;
}

struct survey {
    struct source *earliest;
    int64_t awaited_until;
    bool all_done;
};

static struct survey survey_sources(struct feed *feed, struct printer *printer)
{
    struct survey survey = {.all_done = true};
    bool has_ended = false;
    for (size_t i = 0; i < feed->count; i++) {
        struct source *source = feed->sources[i];
        peek(source, printer);
        if (source->has_untold_gap && !source->batch) {
            printer_note_gap(printer, source->index);
            source->has_untold_gap = false;
        }
        has_ended = has_ended || source->completed_at;
        if (source->next.size && source->next.attempt > feed->attempt) {
            feed->attempt = source->next.attempt;
            monitor_notify(&feed->lock);
        }
        survey.all_done = survey.all_done && source->done && !source->batch;
        if (source->batch &&
            (!survey.earliest || comes_before(&source->next, &survey.earliest->next)))
            survey.earliest = source;
        if (!source->batch && !source->done)
            survey.awaited_until = MAX(survey.awaited_until, source->awaited_until);
    }
    survey.all_done = survey.all_done && (has_ended || !feed->expects_more);
    return survey;
}

/* Returns false at the deadline. Prints without the lock, as the output may block. */
static bool merge(struct feed *feed, bool following, int64_t deadline, struct printer *printer)
{
    HOLD(&feed->lock);
    for (bool paused = false; clock_left(deadline) != 0;) {
        struct survey survey = survey_sources(feed, printer);
        if (survey.all_done || printer_is_broken(printer))
            return true;
        if (survey.awaited_until > clock_ms()) {
            monitor_wait(&feed->lock, MIN(survey.awaited_until, deadline));
        } else if (survey.earliest || (following && !paused)) {
            paused = !survey.earliest;
            monitor_unlock(&feed->lock);
            if (survey.earliest)
                printer_take(printer, survey.earliest->index, &survey.earliest->next);
            else
                printer_pause(printer);
            monitor_lock(&feed->lock);
            if (survey.earliest)
                survey.earliest->next.size = 0;
        } else {
            monitor_wait(&feed->lock, deadline);
            paused = false;
        }
    }
    return false;
}

static struct source *add_source(struct feed *feed, struct source source, void *(*body)(void *))
{
    struct source *added = pool_copy(&feed->pool, &source, sizeof source);
    added->feed = feed;
    added->request = feed->request;
    added->request.job_id = source.job->status->id;
    added->heard_at = clock_ms();
    POOL_APPEND(&feed->pool, feed->sources, feed->count, added);
    added->thread = thread_start(body, added);
    return added;
}

struct source *feed_add_node(struct feed *feed, const struct cluster_job *job, struct node *node)
{
    struct source source = {.node = node, .index = node->machine.index, .job = job};
    source.awaited_until = node->status ? clock_after(MERGE_WAIT_MS) : 0;
    return add_source(feed, source, run_source);
}

/* A member that is not being read may have been left out, or be about to join or come back. */
static bool has_lost_unread_members(const struct feed *feed, const struct cluster_job *job)
{
    bool is_settled =
        feed->request.until == DT__LOG_UNTIL__UNTIL_NOW || job_state_is_final(job->state);
    return is_settled && !job->is_partial;
}

/* What a supervisor on this laptop has kept of the nodes that the job no longer has, and a mark
 * for what it has not. */
static void add_archives(struct feed *feed, const struct cluster_job *job)
{
    struct archives archives = archives_find(&feed->pool, job->cluster, job->past_run);
    struct strings members = {job->status->member_ids, job->status->n_member_ids};
    bool counts_members = has_lost_unread_members(feed, job);
    struct gaps gaps = gaps_find(&feed->pool, job, archives, counts_members);
    for (size_t i = 0; i < gaps.count; i++) {
        struct source source = {.index = gaps.indexes[i], .job = job, .may_be_cut_short = true};
        source.awaited_until = clock_after(MERGE_WAIT_MS);
        add_source(feed, source, replay_archive);
    }
    for (const struct archived *kept = archives.items; kept < archives.items + archives.count;
         kept++) {
        bool is_needed = text_equal(kept->job_id, job->status->id);
        for (size_t i = 0; i < job->nodes.count; i++)
            is_needed = is_needed && !(job->nodes.items[i]->status &&
                                       text_equal(node_id(job->nodes.items[i]), kept->node_id));
        struct source source = {.archive_path = kept->path, .index = kept->index, .job = job};
        source.awaited_until = clock_after(MERGE_WAIT_MS);
        source.may_be_cut_short =
            kept->marks_its_end && (counts_members || !strings_contain(&members, kept->node_id));
        if (is_needed)
            add_source(feed, source, replay_archive);
    }
}

/* A node that the job has lost is no failure, unless no node's log was read to its end. */
static void close_sources(struct feed *feed)
{
    bool has_ended = false;
    for (size_t i = 0; i < feed->count; i++) {
        pthread_join(feed->sources[i]->thread, NULL);
        has_ended = has_ended || feed->sources[i]->completed_at;
    }
    for (size_t i = 0; i < feed->count; i++) {
        struct source *source = feed->sources[i];
        if (source->is_abandoned && !has_ended) {
            source->node->failed = true;
            dt_err_set(&source->node->err, DT_ENOTFOUND, NULL, "it has been removed");
        }
        pool_free(&source->pool);
        if (source->owns_node)
            node_free(source->node);
    }
}

int log_feed_follow(const struct cluster *cluster, struct cluster_jobs jobs,
                    const Dt__LogRequest *request, int64_t deadline, struct printer *printer,
                    struct dt_err *err)
{
    struct feed feed = {
        .request = *request, .cluster = jobs.count == 1 ? cluster : NULL, .job = jobs.items};
    monitor_init(&feed.lock);
    monitor_lock(&feed.lock);
    for (const struct cluster_job *job = jobs.items; job < jobs.items + jobs.count; job++) {
        if (job->cluster && shows_workers(request))
            add_archives(&feed, job);
        for (size_t i = 0; i < job->nodes.count; i++)
            feed_add_node(&feed, job, job->nodes.items[i]);
    }
    feed.request.tail_lines = 0;
    feed.attempt = feed.cluster ? feed.job->status->attempt : 0;
    pthread_t member_watch =
        feed.cluster ? thread_start(feed_watch_members, &feed) : pthread_self();
    monitor_unlock(&feed.lock);
    bool in_time = merge(&feed, request->until != DT__LOG_UNTIL__UNTIL_NOW, deadline, printer);

    monitor_lock(&feed.lock);
    feed.cancelled = true;
    monitor_notify(&feed.lock);
    monitor_unlock(&feed.lock);
    if (feed.cluster)
        pthread_join(member_watch, NULL);
    close_sources(&feed);
    monitor_destroy(&feed.lock);
    pool_free(&feed.pool);
    return in_time ? 0 : dt_fail(err, DT_ETIMEOUT, NULL, "the time is up");
}

int log_feed_run(struct cluster_jobs jobs, const Dt__LogRequest *request, int64_t deadline,
                 struct printer *printer, struct dt_err *err)
{
    return log_feed_follow(NULL, jobs, request, deadline, printer, err);
}
