/* Sends the job's news to its webhook, in order, from a thread that lasts while there is any. */
#include "agent/job/internal.h"

#include "common/text.h"
#include "common/web/webhook.h"

static void send_all(struct job *job)
{
    HOLD(&job->lock);
    for (; job->news_sent < job->news_count; job->news_sent++) {
        struct news news = job->news[job->news_sent % NEWS_LIMIT];
        struct dt_err err;
        monitor_unlock(&job->lock);
        if (webhook_post(job->spec->notify, job->spec->id, news.event, news.text, &err) < 0)
            spool_note(job->spool, "%s", err.msg);
        monitor_lock(&job->lock);
    }
    monitor_notify(&job->lock);
}

void job_notify(struct job *job, const char *event, const char *text)
{
    size_t waiting = job->news_count - job->news_sent;
    if (!*job->spec->notify)
        return;
    if (waiting == NEWS_LIMIT) /* the newest may be the end, which matters most */
        job->news_count--;
    struct news *news = &job->news[job->news_count++ % NEWS_LIMIT];
    news->event = event;
    text_copy(news->text, sizeof news->text, text);
    if (!waiting)
        job_spawn(job, send_all);
}

void job_finish_notifying(struct job *job)
{
    HOLD(&job->lock);
    int64_t deadline = clock_after(2 * WEBHOOK_PATIENCE_MS);
    while (job->news_sent < job->news_count && monitor_wait(&job->lock, deadline)) {
    }
}
