#include "common/web/client.h"

#include <inttypes.h>
#include <llhttp.h>
#include <stdatomic.h>

#include "common/clock.h"
#include "common/text.h"
#include "common/web/back_off.h"

#define USUAL_PATIENCE_MS SECONDS(60)
#define CHUNK_BYTES (128 * KIB)
#define HEADER_LIMIT MIB
#define LOOK_MS 100
#define LONGEST_ASKED_PAUSE_MS MINUTES(10)

enum {
    MOST_REDIRECTS = 10
};

static _Atomic int64_t paused_until;
static void (*tell_pause)(const char *origin, int64_t pause_ms);

struct reading {
    const struct web_request *request;
    struct web_reply *reply;
    struct dt_err *err;
    struct buf part;       /* of a header's name or value */
    size_t bytes_bodiless; /* since the last of the body, as llhttp has no limits of its own */
    bool is_whole, has_enough, has_failed, may_reuse;
};

static int check_header_size(struct reading *reading)
{
    if (reading->reply->pool.total <= HEADER_LIMIT && reading->bytes_bodiless <= HEADER_LIMIT)
        return 0;
    reading->has_failed = true;
    return dt_fail(reading->err, DT_ELIMIT, NULL,
                   "the reply's headers are over the limit of 1 MiB");
}

static int on_part(llhttp_t *parser, const char *data, size_t size)
{
    buf_add(&((struct reading *)parser->data)->part, data, size);
    return 0;
}

static int on_part_end(llhttp_t *parser)
{
    struct reading *reading = parser->data;
    struct web_reply *reply = reading->reply;
    strings_add(&reply->pool, &reply->headers,
                pool_string(&reply->pool, text_trim(buf_text(&reading->part))));
    reading->part.len = 0;
    return check_header_size(reading);
}

static int on_head(llhttp_t *parser)
{
    ((struct reading *)parser->data)->reply->status = llhttp_get_status_code(parser);
    return 0;
}

static int on_body(llhttp_t *parser, const char *data, size_t size)
{
    struct reading *reading = parser->data;
    const struct web_request *request = reading->request;
    int result = 0;
    if (request->take && web_succeeded(reading->reply))
        result = request->take(request->context, reading->reply, data, size, reading->err);
    else if (reading->reply->body.len + size > WEB_BODY_LIMIT)
        result = dt_fail(reading->err, DT_ELIMIT, NULL, "the reply is over the limit of 32 MiB");
    else
        buf_add(&reading->reply->body, data, size);
    reading->bytes_bodiless = 0;
    reading->has_enough = result > 0;
    reading->has_failed = result < 0;
    return result ? -1 : 0;
}

static int on_end(llhttp_t *parser)
{
    struct reading *reading = parser->data;
    reading->is_whole = llhttp_get_status_code(parser) >= 200; /* else the real reply follows */
    reading->may_reuse = reading->is_whole && llhttp_should_keep_alive(parser);
    return reading->is_whole ? HPE_PAUSED : 0;
}

static void start_parser(llhttp_t *parser, struct reading *reading)
{
    static const llhttp_settings_t settings = {.on_header_field = on_part,
                                               .on_header_field_complete = on_part_end,
                                               .on_header_value = on_part,
                                               .on_header_value_complete = on_part_end,
                                               .on_headers_complete = on_head,
                                               .on_body = on_body,
                                               .on_message_complete = on_end};
    llhttp_init(parser, HTTP_RESPONSE, &settings);
    /* Sloppy servers do both, and curl and browsers take them. */
    llhttp_set_lenient_optional_cr_before_lf(parser, true);
    llhttp_set_lenient_spaces_after_chunk_size(parser, true);
    parser->data = reading;
}

static int read_reply(struct web *web, struct reading *reading, struct buf *room)
{
    llhttp_t parser;
    start_parser(&parser, reading);
    for (;;) {
        char *chunk = buf_reserve(room, CHUNK_BYTES);
        ssize_t got = channel_read(web->channel, chunk, CHUNK_BYTES, reading->err);
        if (got < 0)
            return -1;
        reading->bytes_bodiless += (size_t)got;
        llhttp_errno_t problem =
            got ? llhttp_execute(&parser, chunk, (size_t)got) : llhttp_finish(&parser);
        if (reading->has_failed || check_header_size(reading) < 0)
            return -1;
        if (reading->is_whole || reading->has_enough)
            break;
        if (!got || problem)
            return dt_fail(reading->err, DT_EUNAVAILABLE, NULL, "%s",
                           got ? "the reply is not HTTP" : "the connection was cut");
    }
    if (!reading->may_reuse)
        channel_close(&web->channel);
    return 0;
}

static int write_head(const struct web_request *request, struct web_reply *reply, struct buf *head,
                      struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct strings headers = {0};
    if (web_prepare(request, reply, &pool, &headers, err) < 0)
        return -1;
    buf_printf(head, "%s %s HTTP/1.1\r\n", request->method ? request->method : "GET",
               reply->url.target);
    for (size_t i = 0; i < headers.count; i++)
        buf_printf(head, "%s\r\n", headers.items[i]);
    if (request->method)
        buf_printf(head, "Content-Length: %" PRIu64 "\r\n", request->size);
    buf_add_text(head, "\r\n");
    return 0;
}

static int write_body(struct web *web, const struct web_request *request, struct buf *room,
                      struct dt_err *err)
{
    if (request->text)
        return channel_write(web->channel, request->text, request->size, err);
    /* A server that refuses may say so before it has had everything. */
    for (uint64_t at = 0; at < request->size; at += CHUNK_BYTES) {
        size_t size = MIN(CHUNK_BYTES, request->size - at);
        char *chunk = buf_reserve(room, size);
        if (request->give(request->context, at, chunk, size, err) < 0)
            return -1;
        if (channel_write(web->channel, chunk, size, err) < 0)
            return err->code == DT_EUNAVAILABLE ? 0 : -1;
    }
    return 0;
}

static int connect_to(struct web *web, const struct url *url, struct dt_err *err)
{
    if (web->channel && (!text_equal(web->origin, url->origin) || channel_has_input(web->channel)))
        channel_close(&web->channel);
    text_copy(web->origin, sizeof web->origin, url->origin);
    int64_t patience_ms = web->patience_ms ? web->patience_ms : USUAL_PATIENCE_MS;
    if (!web->channel)
        web->channel = channel_open(url, patience_ms, web->cancellation, err);
    return web->channel ? 0 : -1;
}

static int exchange(struct web *web, const struct web_request *request, struct web_reply *reply,
                    struct dt_err *err)
{
    AUTO(buf_free) struct buf room = {0};
    if (write_head(request, reply, &room, err) < 0 || connect_to(web, &reply->url, err) < 0 ||
        channel_write(web->channel, room.data, room.len, err) < 0 ||
        write_body(web, request, &room, err) < 0)
        return -1;
    struct reading reading = {request, reply, .err = err};
    int result = read_reply(web, &reading, &room);
    buf_free(&reading.part);
    return result;
}

int web_send(struct web *web, const struct web_request *request, struct web_reply *reply,
             struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct web_request hop = *request;
    hop.url = pool_string(&pool, request->url); /* it may be from the last reply */
    web->asked_pause_ms = 0;
    web->is_throttled = false;
    for (int redirects = 0; redirects <= MOST_REDIRECTS; redirects++) {
        int result = exchange(web, &hop, reply, err);
        web->has_answered = reply->status;
        if (result < 0) {
            channel_close(&web->channel);
            return -1;
        }
        web_note_throttling(reply);
        web->asked_pause_ms = reply->asked_pause_ms;
        web->is_throttled = reply->is_throttled;
        const char *location = web_header(reply, "Location");
        if (!hop.follows || reply->status / 100 != 3 || !*location)
            return 0;
        struct url next;
        hop.url = url_resolve(&pool, &reply->url, location);
        if (url_parse(&pool, hop.url, &next, err) < 0 || (reply->url.is_secure && !next.is_secure))
            return dt_fail(err, DT_EDENIED, NULL, "it redirects to an address that is not https");
        hop.bearer = text_equal(next.origin, reply->url.origin) ? hop.bearer : NULL;
    }
    return dt_fail(err, DT_EPROTO, NULL, "it redirects more than %d times", MOST_REDIRECTS);
}

void web_announce_pauses(void (*tell)(const char *origin, int64_t pause_ms))
{
    tell_pause = tell;
}

int64_t web_pause_left_ms(void)
{
    return clock_left(paused_until);
}

/* Many threads meet one limit together, and only the first tells of it. */
static void note_pause(const struct web *web)
{
    int64_t before = paused_until, until = clock_after(web->asked_pause_ms);
    if (until > before && atomic_compare_exchange_strong(&paused_until, &before, until) &&
        !clock_left(before) && tell_pause)
        tell_pause(web->origin, web->asked_pause_ms);
}

bool web_back_off(const struct web *web, int failures, const struct dt_err *err)
{
    int64_t longest_ms = web->patience_ms ? web->patience_ms : LONGEST_ASKED_PAUSE_MS;
    bool is_throttled =
        web->is_throttled && dt_err_is_transient(err); /* else it is a later error */
    struct setback setback = {failures, true, is_throttled, web->asked_pause_ms};
    int64_t pause_ms;
    if (web->asked_pause_ms > longest_ms || !back_off_plan(setback, err, &pause_ms))
        return false;
    if (web->asked_pause_ms && !web->patience_ms) /* nobody watches for a side task */
        note_pause(web);
    for (; pause_ms > 0 && !cancellation_is_due(web->cancellation); pause_ms -= LOOK_MS)
        clock_sleep(MIN(pause_ms, LOOK_MS));
    return !cancellation_is_due(web->cancellation);
}

int web_call(struct web *web, const struct web_request *request, struct web_reply *reply,
             struct dt_err *err)
{
    for (int failures = 1;; failures++) {
        int result = web_send(web, request, reply, err);
        if (result == 0 && reply->status < 400)
            return 0;
        if (result == 0)
            web_refusal(reply, NULL, err);
        if (!web_back_off(web, failures, err))
            return result;
    }
}

void web_close(struct web *web)
{
    channel_close(&web->channel);
}
