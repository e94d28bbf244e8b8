#include "coordinator/supervise/internal.h"

#include <stdlib.h>

#include "common/text.h"
#include "common/web/webhook.h"
#include "coordinator/ui/say.h"
#include "lib/job/job_state.h"

#define LOOK_MS 100

/* Copies, as it may outlast its supervisor. */
struct news {
    struct pool pool;
    const char *url, *job_id, *event, *text;
};

static void node(const char *url, const char *job_id, const char *event, const char *text)
{
    struct dt_err err;
    if (*url && webhook_post(url, job_id, event, text, &err) < 0)
        say_warning("%s", err.msg);
}

static void send_news(void *argument)
{
    struct news *news = argument;
    node(news->url, news->job_id, news->event, news->text);
    pool_free(&news->pool);
    free(news);
}

void supervisor_notify(struct supervisor *supervisor, const char *event, const char *text)
{
    const Dt__JobSpec *spec = supervisor->task.spec;
    struct news *news = xcalloc(1, sizeof *news);
    news->url = pool_string(&news->pool, spec->notify);
    news->job_id = pool_string(&news->pool, spec->id);
    news->event = event;
    news->text = pool_string(&news->pool, text);
    supervisor_spawn(supervisor, send_news, news);
}

void supervisor_notify_of_end(struct supervisor *supervisor, struct nodes members,
                              const Dt__JobStatus *status)
{
    AUTO(pool_free) struct pool pool = {0};
    const Dt__JobSpec *spec = supervisor->task.spec;
    struct node *lead =
        *spec->notify && members.count && members.items[0]->status ? members.items[0] : NULL;
    const Dt__JobStatus *own = lead ? lead->status->job : NULL;
    if (own && own->n_member_ids && text_equal(own->member_ids[0], node_id(lead))) {
        int64_t deadline = clock_after(2 * WEBHOOK_PATIENCE_MS);
        while (lead->status->job && lead->status->job->is_notifying && clock_left(deadline)) {
            clock_sleep(LOOK_MS);
            if (node_survey(lead, false, &(struct dt_err){0}) < 0)
                break;
        }
        return;
    }
    const char *outcome = job_state_name(status ? status->state : DT__JOB_STATE__JOB_STOPPED);
    bool has_cause = status && status->cause && status->state == DT__JOB_STATE__JOB_FAILED;
    node(spec->notify, spec->id, outcome,
         pool_printf(&pool, "job %s %s%s%s", spec->id, outcome, has_cause ? ": " : "",
                     has_cause ? status->cause->summary : ""));
}
