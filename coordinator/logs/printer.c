#include "coordinator/logs/printer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/base/json.h"
#include "coordinator/logs/lines.h"
#include "coordinator/ui/hints.h"
#include "coordinator/ui/say.h"

#define BAR_INTERVAL_MS SECONDS(5)
#define WRITE_BYTES (64 * KIB)
#define UNFINISHED_LIMIT (16 * MIB) /* of all voices together */

enum {
    VOICE_LIMIT = 8192 /* far more ranks than a real job has; a node could invent any number */
};

/* One rank, or one node's setup or notes. */
struct voice {
    struct printer *printer;
    uint32_t node, attempt;
    int32_t source;
    char prefix[64];
    struct lines lines;
    struct buf raw_unfinished; /* only while a raw tail is being collected */
    int64_t bar_shown_at;
};

struct printer {
    struct printer_settings settings;
    bool colours;
    struct pool pool;
    struct voice **voices;
    size_t voice_count, unfinished_bytes;
    struct buf pending;
    struct buf *tail; /* a ring, until the first pause */
    size_t tail_size, tail_lines;
};

struct printer *printer_new(struct printer_settings settings)
{
    struct printer *printer = xcalloc(1, sizeof *printer);
    printer->settings = settings;
    printer->colours = wants_colour(settings.output) && settings.style == LOG_PREFIXED;
    return printer;
}

static void write_pending(struct printer *printer)
{
    fwrite(buf_text(&printer->pending), 1, printer->pending.len, printer->settings.output);
    printer->pending.len = 0;
}

/* Where the next line goes. */
static struct buf *next_line(struct printer *printer)
{
    if (!printer->settings.only_tail) {
        if (printer->pending.len >= WRITE_BYTES)
            write_pending(printer);
        return &printer->pending;
    }
    size_t ring = MAX(printer->settings.tail, 1);
    if (printer->tail_size < ring)
        POOL_APPEND(&printer->pool, printer->tail, printer->tail_size, (struct buf){0});
    struct buf *oldest = &printer->tail[printer->tail_lines++ % ring];
    oldest->len = 0;
    return oldest;
}

static void add_json(struct buf *out, const struct voice *voice, const char *line, size_t size)
{
    AUTO(buf_free) struct buf text = {0};
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    text_add_printable(&text, line, size, DROP_COLOURS);
    json_add_number(json, "node", voice->node == NO_NODE ? NAN : (double)voice->node);
    json_add_text(json, "source",
                  voice->source >= 0                  ? "worker"
                  : voice->source == LOG_SOURCE_SETUP ? "setup"
                                                      : "dtrain");
    json_add_number(json, "rank", voice->source >= 0 ? (double)voice->source : NAN);
    json_add_number(json, "attempt", voice->attempt);
    cJSON_AddStringToObject(json, "line", buf_text(&text));
    char *printed = cJSON_PrintUnformatted(json);
    buf_printf(out, "%s\n", printed ? printed : "null");
    cJSON_free(printed);
}

static void show_line(void *context, const char *line, size_t size)
{
    const struct voice *voice = context;
    struct printer *printer = voice->printer;
    if (printer->settings.style == LOG_JSON) {
        add_json(next_line(printer), voice, line, size);
        return;
    }
    bool aside = voice->source == LOG_SOURCE_NOTE;
    if (aside && printer->settings.only_tail)
        return;
    AUTO(buf_free) struct buf note = {0};
    struct buf *out = aside ? &note : next_line(printer);
    bool colours = printer->colours && !aside;
    buf_add_text(out, voice->prefix);
    text_add_printable(out, line, size, colours ? KEEP_COLOURS : DROP_COLOURS);
    buf_add_text(out, colours ? "\033[m\n" : "\n");
    if (aside) {
        write_pending(printer);
        fflush(printer->settings.output);
        AUTO(pool_free) struct pool pool = {0};
        fputs(hints_name_cluster(&pool, buf_text(&note)), printer->settings.notes);
    }
}

static void name_voice(struct voice *voice)
{
    AUTO(pool_free) struct pool pool = {0};
    const struct printer *printer = voice->printer;
    const char *node = pool_printf(&pool, "node %u", voice->node), *name = node;
    if (voice->node == NO_NODE)
        name = "job";
    else if (voice->source == LOG_SOURCE_SETUP)
        name = pool_printf(&pool, "%s setup", node);
    else if (voice->source >= 0 && printer->settings.name_nodes)
        name = pool_printf(&pool, "%s rank %d", node, voice->source);
    else if (voice->source >= 0)
        name = pool_printf(&pool, "rank %d", voice->source);
    unsigned colour = 32 + (voice->node + (unsigned)MAX(voice->source, 0)) % 5;
    if (printer->colours && voice->source != LOG_SOURCE_NOTE)
        snprintf(voice->prefix, sizeof voice->prefix, "\033[%um[%s]\033[m ", colour, name);
    else
        snprintf(voice->prefix, sizeof voice->prefix, "[%s] ", name);
}

static struct voice *find_voice(struct printer *printer, uint32_t node, int32_t source,
                                uint32_t attempt)
{
    for (size_t i = 0; i < printer->voice_count; i++)
        if (printer->voices[i]->node == node && printer->voices[i]->source == source)
            return printer->voices[i];
    if (printer->voice_count == VOICE_LIMIT)
        return printer->voices[VOICE_LIMIT - 1];
    struct voice *voice = POOL_NEW(&printer->pool, struct voice, 1);
    *voice = (struct voice){.printer = printer, .node = node, .source = source};
    voice->attempt = attempt;
    name_voice(voice);
    POOL_APPEND(&printer->pool, printer->voices, printer->voice_count, voice);
    return voice;
}

static void end_raw_line(struct voice *voice)
{
    if (voice->raw_unfinished.len)
        buf_add(next_line(voice->printer), voice->raw_unfinished.data, voice->raw_unfinished.len);
    buf_free(&voice->raw_unfinished);
}

static void take_raw(struct voice *voice, const char *data, size_t size)
{
    if (!voice->printer->settings.only_tail) {
        buf_add(next_line(voice->printer), data, size);
        return;
    }
    for (size_t length; size; data += length, size -= length) {
        const char *newline = memchr(data, '\n', size);
        length = newline ? (size_t)(newline + 1 - data) : size;
        buf_add(&voice->raw_unfinished, data, length);
        if (newline || voice->raw_unfinished.len > LINE_LIMIT)
            end_raw_line(voice);
    }
}

static void finish_lines(struct printer *printer, const uint32_t *only_node)
{
    for (size_t i = 0; i < printer->voice_count; i++) {
        struct voice *voice = printer->voices[i];
        if (!only_node || voice->node == *only_node)
            lines_finish(&voice->lines, (struct line_sink){show_line, voice});
    }
}

static size_t bytes_held(const struct voice *voice)
{
    return voice->lines.unfinished.cap + voice->raw_unfinished.cap;
}

static void limit_unfinished(struct printer *printer)
{
    printer->unfinished_bytes = 0;
    for (size_t i = 0; i < printer->voice_count; i++)
        printer->unfinished_bytes += bytes_held(printer->voices[i]);
    if (printer->unfinished_bytes <= UNFINISHED_LIMIT)
        return;
    finish_lines(printer, NULL);
    for (size_t i = 0; i < printer->voice_count; i++)
        end_raw_line(printer->voices[i]);
    printer->unfinished_bytes = 0;
}

void printer_take(struct printer *printer, uint32_t node, const struct log_record *record)
{
    struct voice *voice = find_voice(printer, node, record->source, record->attempt);
    struct line_sink sink = {show_line, voice};
    if (record->attempt != voice->attempt) {
        finish_lines(printer, &node);
        for (size_t i = 0; i < printer->voice_count; i++)
            if (printer->voices[i]->node == node)
                printer->voices[i]->attempt = record->attempt;
    }
    size_t held = bytes_held(voice);
    if (printer->settings.style != LOG_RAW || record->source == LOG_SOURCE_NOTE)
        lines_feed(&voice->lines, record->data, record->size, sink);
    else if (record->source >= 0)
        take_raw(voice, record->data, record->size);
    printer->unfinished_bytes += bytes_held(voice) - held;
    if (printer->unfinished_bytes > UNFINISHED_LIMIT)
        limit_unfinished(printer);
}

static void tell_of_loss(struct printer *printer, uint32_t node, const char *text)
{
    finish_lines(printer, &node);
    struct voice *voice = find_voice(printer, node, LOG_SOURCE_NOTE, 0);
    bool only_tail = printer->settings.only_tail;
    printer->settings.only_tail = false; /* a loss is told even where other notes are not */
    lines_feed(&voice->lines, text, strlen(text), (struct line_sink){show_line, voice});
    printer->settings.only_tail = only_tail;
}

void printer_note_loss(struct printer *printer, uint32_t node, uint64_t bytes)
{
    char text[160];
    snprintf(text, sizeof text,
             "about %s of output is lost here: it passed --log-limit, or the disk was full\n",
             format_size(bytes).text);
    tell_of_loss(printer, node, text);
}

void printer_note_gap(struct printer *printer, uint32_t node)
{
    tell_of_loss(
        printer, node,
        "any further output is lost here: the machine went before its log was read to the end\n");
}

static void release_tail(struct printer *printer)
{
    for (size_t i = 0; i < printer->voice_count; i++)
        end_raw_line(printer->voices[i]);
    for (size_t i = 0; i < printer->tail_size; i++) {
        struct buf *line = &printer->tail[(printer->tail_lines + i) % printer->tail_size];
        if (printer->settings.tail)
            fwrite(buf_text(line), 1, line->len, printer->settings.output);
        buf_free(line);
    }
    printer->settings.only_tail = false;
    printer->tail_size = 0;
}

void printer_pause(struct printer *printer)
{
    int64_t now = clock_ms();
    for (size_t i = 0; i < printer->voice_count; i++) {
        struct voice *voice = printer->voices[i];
        if ((!voice->bar_shown_at || now - voice->bar_shown_at >= BAR_INTERVAL_MS) &&
            lines_show_bar(&voice->lines, (struct line_sink){show_line, voice}))
            voice->bar_shown_at = now;
    }
    release_tail(printer);
    write_pending(printer);
    fflush(printer->settings.output);
}

bool printer_is_broken(const struct printer *printer)
{
    return ferror(printer->settings.output);
}

bool printer_close(struct printer *printer)
{
    finish_lines(printer, NULL);
    printer_pause(printer);
    bool written = !printer_is_broken(printer);
    buf_free(&printer->pending);
    pool_free(&printer->pool);
    free(printer);
    return written;
}
