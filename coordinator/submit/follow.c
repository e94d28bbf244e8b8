#include "coordinator/submit/follow.h"

#include <string.h>

#include "common/clock.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/base/interrupt.h"
#include "coordinator/submit/submit.h"
#include "coordinator/ui/say.h"
#include "lib/job/job_state.h"

enum {
    QUIET_FOR_EACH_PAUSE = 20, /* the longer nothing has happened, the less often we ask */
    LONGEST_PAUSE_FACTOR = 10,
    PAUSE_FOR_EACH_CALL = 3 /* of the time that the calls took */
};

void each_line(const char *lines, size_t size, void (*take)(void *, const char *, size_t),
               void *context)
{
    for (size_t at = 0, length; at < size; at += length + 1) {
        const char *end = memchr(lines + at, '\n', size - at);
        length = end ? (size_t)(end - lines) - at : size - at;
        take(context, lines + at, length);
    }
}

static void take_line(void *context, const char *line, size_t size)
{
    struct follower *follower = context;
    struct log_record record;
    uint32_t node;
    if (!journal_parse(line, size, &node, &record, &follower->scratch)) {
        bool is_output = follower->job->is_bare;
        follower->scratch.len = 0;
        buf_add(&follower->scratch, line, size);
        buf_add_text(&follower->scratch, "\n");
        node = is_output ? 0 : NO_NODE;
        record = (struct log_record){is_output ? 0 : LOG_SOURCE_NOTE, is_output,
                                     .data = follower->scratch.data, .size = size + 1};
    }
    follower->has_written = true;
    reports_take(&follower->reports, node, &record);
    if (record.source == JOURNAL_SOURCE_STATUS)
        return;
    follower->has_news = true;
    bool is_chosen =
        follower->rank == -1 || (follower->rank == NO_RANK ? record.source == LOG_SOURCE_NOTE
                                                           : record.source == follower->rank);
    if (is_chosen && (follower->node < 0 || follower->node == node))
        printer_take(follower->printer, node, &record);
}

static void take_lines(void *follower, const char *lines, size_t size)
{
    each_line(lines, size, take_line, follower);
}

int follower_read(struct follower *follower, struct dt_err *err)
{
    if (!follower->printer)
        return 0;
    follower->reading.take = take_lines;
    follower->reading.context = follower;
    follower->reports.count = (size_t)MIN(MAX(follower->job->nodes, 1), JOB_NODE_LIMIT);
    int result = follower->platform->ops->read_log(follower->platform, follower->job,
                                                   &follower->reading, err);
    printer_pause(follower->printer);
    return result < 0 ? dt_wrap(err, "reading the log of job %s", follower->job->id) : 0;
}

static const char *keep(struct pool *pool, const char *text)
{
    return text ? pool_string(pool, text) : NULL;
}

/* Only a change is kept, or a week of polling would fill the memory. */
static int poll_once(struct follower *follower, struct dt_err *err)
{
    struct platform *platform = follower->platform;
    struct platform_job now = {0}, *job = follower->job;
    if (platform->ops->poll(platform, job, &now, err) < 0)
        return dt_wrap(err, "asking about job %s", job->id);
    const char *condition = platform_job_condition(platform->pool, &now);
    job->state = now.state;
    job->exit_code = now.exit_code;
    follower->has_run |= now.state == PLATFORM_RUNNING;
    if (text_equal(condition, buf_text(&follower->condition)))
        return 0;
    if (!platform_job_is_over(job))
        say("%s: %s", platform->ops->name, condition);
    follower->has_news = true;
    follower->condition.len = 0;
    buf_add_text(&follower->condition, condition);
    job->native_state = keep(platform->kept_pool, now.native_state);
    job->reason = keep(platform->kept_pool, now.reason);
    return 0;
}

/* The state first, so that the log which is read after the end is whole. */
static int look(struct follower *follower, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct pool *usual = follower->platform->pool;
    follower->platform->pool = &pool;
    follower->has_news = false;
    int result = !platform_job_is_over(follower->job) && poll_once(follower, err) < 0
                     ? -1
                     : follower_read(follower, err);
    follower->platform->pool = usual;
    return result;
}

/* For a job that has ended: whether the lag of its log need not be waited out. */
static bool has_read_all(const struct follower *follower)
{
    AUTO(pool_free) struct pool pool = {0};
    if (!follower->has_written)
        return follower->job->is_bare ||
               (!follower->has_run && follower->job->state != PLATFORM_SUCCEEDED);
    for (uint32_t i = 0; i < follower->reports.count; i++) {
        const Dt__NodeStatus *status = reports_get(&follower->reports, &pool, i);
        if (!status || !job_state_is_final(status->job->state))
            return false;
    }
    return !follower->has_news; /* a few lines may follow a node's last status */
}

int follower_run(struct follower *follower, int64_t deadline, struct dt_err *err)
{
    const struct platform_ops *ops = follower->platform->ops;
    int64_t lag_ms = follower->printer ? ops->log_lag_ms : 0;
    int64_t news_at = clock_ms();
    for (bool has_warned = false;;) {
        int64_t began_at = clock_ms();
        bool has_failed = look(follower, err) < 0;
        if (has_failed && !dt_err_is_transient(err))
            return -1;
        if (has_failed && !has_warned)
            say_warning("%s; the job is not affected, and dtrain will keep asking", err->msg);
        has_warned = has_failed;
        news_at = follower->has_news ? clock_ms() : news_at;
        int64_t quiet_ms = clock_ms() - news_at;
        bool is_over = !has_failed && platform_job_is_over(follower->job);
        bool has_ended = is_over && (quiet_ms >= lag_ms || has_read_all(follower));
        if (has_ended && lag_ms && !follower->has_written && !follower->job->is_bare)
            say("the job's log is empty; %s may take %s to show a line", ops->name,
                format_duration(lag_ms).text);
        if (has_ended || (follower->printer && printer_is_broken(follower->printer)))
            return 0;
        if (!clock_left(deadline))
            return dt_fail(err, DT_ETIMEOUT, "`dtrain status` shows what it is doing",
                           "job %s has not ended", follower->job->id);
        int64_t pause_ms = MIN(MAX(quiet_ms / QUIET_FOR_EACH_PAUSE, ops->poll_ms),
                               LONGEST_PAUSE_FACTOR * ops->poll_ms);
        if (is_over && follower->has_news)
            pause_ms = 0;
        else if (!follower->has_news)
            pause_ms =
                MAX(pause_ms, MIN(PAUSE_FOR_EACH_CALL * (clock_ms() - began_at), MINUTES(1)));
        if (interrupt_pause(MIN(pause_ms, deadline - clock_ms()), err) < 0)
            return -1;
    }
}

void follower_close(struct follower *follower)
{
    if (follower->printer)
        printer_close(follower->printer);
    follower->printer = NULL;
    log_reading_free(&follower->reading);
    reports_free(&follower->reports);
    buf_free(&follower->scratch);
    buf_free(&follower->condition);
}
