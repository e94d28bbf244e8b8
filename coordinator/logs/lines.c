#include "coordinator/logs/lines.h"

#include <string.h>

static void end_line(struct lines *lines, struct line_sink sink)
{
    if (!lines->already_shown)
        sink.take(sink.context, buf_text(&lines->unfinished), lines->unfinished.len);
    lines->unfinished.len = 0;
    lines->repainted = lines->after_return = lines->already_shown = false;
}

static void add_text(struct lines *lines, const char *text, size_t size, struct line_sink sink)
{
    if (size == 0)
        return;
    if (lines->after_return) {
        lines->unfinished.len = 0;
        lines->repainted = true;
    }
    if (lines->unfinished.len && lines->unfinished.len + size > LINE_LIMIT)
        end_line(lines, sink);
    lines->after_return = lines->already_shown = false;
    buf_add(&lines->unfinished, text, size);
}

static void add_within_line(struct lines *lines, const char *at, const char *end,
                            struct line_sink sink)
{
    for (const char *carriage; (carriage = memchr(at, '\r', (size_t)(end - at)));
         at = carriage + 1) {
        add_text(lines, at, (size_t)(carriage - at), sink);
        lines->after_return = true;
    }
    add_text(lines, at, (size_t)(end - at), sink);
}

void lines_feed(struct lines *lines, const char *data, size_t size, struct line_sink sink)
{
    if (size == 0)
        return;
    const char *end = data + size;
    bool plain = !memchr(data, '\r', size);
    for (const char *newline; (newline = memchr(data, '\n', (size_t)(end - data)));
         data = newline + 1) {
        if (plain && lines->unfinished.len == 0 && !lines->after_return) {
            sink.take(sink.context, data, (size_t)(newline - data));
        } else {
            add_within_line(lines, data, newline, sink);
            end_line(lines, sink);
        }
    }
    add_within_line(lines, data, end, sink);
}

bool lines_show_bar(struct lines *lines, struct line_sink sink)
{
    if ((!lines->repainted && !lines->after_return) || lines->already_shown ||
        !lines->unfinished.len)
        return false;
    sink.take(sink.context, lines->unfinished.data, lines->unfinished.len);
    return lines->already_shown = true;
}

void lines_finish(struct lines *lines, struct line_sink sink)
{
    if (lines->unfinished.len)
        end_line(lines, sink);
    buf_free(&lines->unfinished);
    *lines = (struct lines){0};
}
