/* What a host says as it pulls a pod's image, which is the only place where a failure shows. */
#include <pthread.h>
#include <string.h>

#include "common/clock.h"
#include "common/text.h"
#include "common/web/client.h"
#include "coordinator/machine/container_image.h"
#include "coordinator/providers/runpod/runpod.h"

#define LISTENING_MS SECONDS(1) /* the stream never ends */
#define ASK_AGAIN_MS SECONDS(15)
#define STREAM_LIMIT (256 * KIB)

struct news {
    char pod[RUNPOD_ID_LIMIT + 1];
    int64_t stale_at;
    enum machine_state state;
    char line[300];
};

/* Kept for the whole command, as a supervisor opens its provider anew for each listing. */
static struct {
    pthread_mutex_t lock;
    struct news items[256];
} heard = {.lock = PTHREAD_MUTEX_INITIALIZER};

struct listening {
    struct buf text;
    int64_t until;
};

static int take(void *context, const struct web_reply *reply, const char *data, size_t size,
                struct dt_err *err)
{
    (void)reply, (void)err;
    struct listening *listening = context;
    listening->until = listening->until ? listening->until : clock_after(LISTENING_MS);
    buf_add(&listening->text, data, size);
    return !clock_left(listening->until) || listening->text.len > STREAM_LIMIT;
}

/* Server-sent events. A host tries again after an error, so only its last word condemns it. */
static void read_events(char *stream, struct news *news)
{
    for (char *line; news->state != MACHINE_BAD_IMAGE && (line = text_split(&stream, '\n'));) {
        const char *data = text_after(line, "data:");
        AUTO(json_free) cJSON *event = data ? cJSON_Parse(data) : NULL;
        const char *said = json_text(event, "line", "");
        if (!*said)
            continue;
        text_copy(news->line, sizeof news->line, said);
        news->state = !text_after(said, "error")        ? MACHINE_BOOTING
                      : container_image_is_blamed(said) ? MACHINE_BAD_IMAGE
                                                        : MACHINE_BAD_HOST;
    }
}

/* A log that cannot be read leaves the pod to --boot-timeout. */
static void ask(struct news *news)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(web_close) struct web web = {.patience_ms = 2 * LISTENING_MS};
    AUTO(web_reply_free) struct web_reply reply = {0};
    struct dt_err ignored;
    struct listening listening = {0};
    struct web_request request = {
        .url = pool_printf(&pool, "%s/v2/pods/%s/logs?source=system&tail=20", runpod_origin(&pool),
                           news->pod),
        .bearer = runpod_key(&pool, &ignored),
        .take = take,
        .context = &listening,
    };
    strings_add(&pool, &request.headers, "Accept: text/event-stream");
    web_send(&web, &request, &reply, &ignored);
    read_events(buf_text(&listening.text), news);
    buf_free(&listening.text);
    news->stale_at = clock_after(ASK_AGAIN_MS);
}

/* The pod's own, or else a new one in place of the oldest. */
static struct news *news_of(const char *pod)
{
    struct news *oldest = heard.items;
    for (struct news *news = heard.items; news < heard.items + COUNT_OF(heard.items); news++) {
        if (text_equal(news->pod, pod))
            return news;
        oldest = news->stale_at < oldest->stale_at ? news : oldest;
    }
    *oldest = (struct news){.state = MACHINE_BOOTING};
    text_copy(oldest->pod, sizeof oldest->pod, pod);
    return oldest;
}

void runpod_consult_host_log(struct pool *pool, struct machine *machine, bool *may_ask)
{
    pthread_mutex_lock(&heard.lock);
    struct news *news = news_of(machine->id);
    if (*may_ask && !clock_left(news->stale_at)) {
        *may_ask = false;
        ask(news);
    }
    machine->state = news->state;
    if (*news->line)
        machine->detail = pool_string(pool, news->line);
    pthread_mutex_unlock(&heard.lock);
}
