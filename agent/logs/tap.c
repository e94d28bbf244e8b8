#define _GNU_SOURCE
#include "agent/logs/tap.h"

#include <ctype.h>
#include <string.h>

#include "common/clock.h"

#define HOLD_MS 200
#define HOLD_BYTES (64 * KIB)
#define RECENT_BYTES (32 * KIB)

static void remember(struct tap *tap, const char *data, size_t size)
{
    size_t kept = MIN(size, RECENT_BYTES);
    if (tap->recent.len + kept > 2 * RECENT_BYTES)
        buf_drop_front(&tap->recent, tap->recent.len + kept - RECENT_BYTES);
    buf_add(&tap->recent, data + size - kept, kept);
}

static void pass_on(struct tap *tap, size_t size)
{
    if (size == 0)
        return;
    spool_write(tap->spool, tap->source, tap->unfinished.data, size);
    if (tap->on_text)
        tap->on_text(tap, tap->unfinished.data, size);
    if (tap->file)
        log_file_write(tap->file, tap->unfinished.data, size);
    buf_drop_front(&tap->unfinished, size);
    tap->unfinished_since = clock_ms();
}

void tap_feed(struct tap *tap, const char *data, size_t size)
{
    struct buf *unfinished = &tap->unfinished;
    size_t before = unfinished->len;
    if (before == 0)
        tap->unfinished_since = clock_ms();
    mask_feed(&tap->mask, data, size, unfinished);
    const char *fresh = buf_text(unfinished) + before;
    remember(tap, fresh, unfinished->len - before);
    const char *line_end = memrchr(fresh, '\n', unfinished->len - before);
    if (line_end)
        pass_on(tap, (size_t)(line_end + 1 - unfinished->data));
    if (unfinished->len >= HOLD_BYTES)
        pass_on(tap, unfinished->len);
}

void tap_tick(struct tap *tap)
{
    if (tap->unfinished.len && clock_ms() - tap->unfinished_since >= HOLD_MS)
        pass_on(tap, tap->unfinished.len);
}

void tap_flush(struct tap *tap)
{
    size_t before = tap->unfinished.len;
    mask_finish(&tap->mask, &tap->unfinished);
    remember(tap, buf_text(&tap->unfinished) + before, tap->unfinished.len - before);
    pass_on(tap, tap->unfinished.len);
}

void tap_close(struct tap *tap)
{
    tap_flush(tap);
    buf_free(&tap->unfinished);
    buf_free(&tap->recent);
}

void tap_last_lines(const struct tap *tap, size_t lines, char *out, size_t size)
{
    /* Built backwards, from the end of `out`. */
    const char *data = tap->recent.data;
    char *start = out + size - 1;
    *start = '\0';
    for (size_t at = tap->recent.len; lines > 0 && start > out; lines--) {
        while (at > 0 && isspace((unsigned char)data[at - 1]))
            at--;
        if (at == 0)
            break;
        if (*start)
            *--start = '\n';
        for (; at > 0 && data[at - 1] != '\n' && data[at - 1] != '\r' && start > out; at--)
            *--start = (char)(data[at - 1] ? data[at - 1] : '?');
        while (at > 0 && data[at - 1] != '\n') /* what the line's last "\r" painted over */
            at--;
    }
    memmove(out, start, strlen(start) + 1);
}
