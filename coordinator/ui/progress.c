#include "coordinator/ui/progress.h"

#include "common/clock.h"
#include "common/pool.h"
#include "common/units.h"
#include "coordinator/ui/say.h"

#define BAR "########################"
#define BAR_INTERVAL_MS 100
#define LINE_INTERVAL_MS SECONDS(10)

void progress_begin(struct progress *progress, const char *verb)
{
    *progress = (struct progress){.verb = verb, .began_at = clock_ms(), .shown_at = clock_ms()};
    monitor_init(&progress->lock);
}

void progress_expect(struct progress *progress, uint64_t bytes)
{
    HOLD(&progress->lock);
    progress->total += bytes;
}

void progress_forgo(struct progress *progress, uint64_t bytes)
{
    HOLD(&progress->lock);
    progress->total -= bytes;
}

void progress_reach(struct progress *progress, uint64_t done, uint64_t total)
{
    monitor_lock(&progress->lock);
    progress->done = done;
    progress->total = total;
    monitor_unlock(&progress->lock);
    progress_advance(progress, 0);
}

void progress_advance(void *context, uint64_t bytes)
{
    struct progress *progress = context;
    HOLD(&progress->lock);
    progress->done += bytes;
    int64_t now = clock_ms();
    if (progress->done == bytes && !bytes) /* the rate counts from the first byte */
        progress->began_at = now - 1;
    bool as_bar = is_terminal(stderr);
    if (!progress->done || now - progress->shown_at < (as_bar ? BAR_INTERVAL_MS : LINE_INTERVAL_MS))
        return;
    progress->shown_at = now;

    AUTO(pool_free) struct pool pool = {0};
    double total = (double)MAX(progress->total, progress->done), done = (double)progress->done;
    double per_ms = done / (double)(now - progress->began_at);
    const char *figures =
        pool_printf(&pool, "%s of %s, %s/s, %s left", format_size(progress->done).text,
                    format_size((uint64_t)total).text, format_size((uint64_t)(per_ms * 1000)).text,
                    format_duration((int64_t)MIN((total - done) / per_ms, 1e12)).text);
    int width = sizeof BAR - 1;
    if (as_bar)
        say_passing(pool_printf(&pool, "%s [%-*.*s] %s", progress->verb, width,
                                (int)(width * done / total), BAR, figures));
    else
        say("%s: %s", progress->verb, figures);
}

void progress_end(struct progress *progress)
{
    say_passing(NULL);
    monitor_destroy(&progress->lock);
}
