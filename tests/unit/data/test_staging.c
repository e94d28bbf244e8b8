/* Whose fault a failed download is said to be, which decides whether a machine is replaced. */
#include "common/clock.h"
#include "common/text.h"
#include "storage/staging.h"
#include "tests/unit/unit.h"

#define STAND_IN(name) __typeof__(name) stand_in_##name __asm__("__wrap_" #name)

STAND_IN(channel_open);
STAND_IN(channel_write);
STAND_IN(channel_read);
STAND_IN(channel_has_input);
STAND_IN(channel_close);
STAND_IN(clock_ms);
STAND_IN(clock_after);
STAND_IN(clock_left);
STAND_IN(clock_sleep);

/* There is one piece, and so one thread at a time. */
static struct channel {
    const char *reply; /* NULL: connecting fails with `trouble` */
    enum dt_code trouble;
    int64_t limited_until;
    int requests;
} server;
static int64_t now_ms;

struct channel *stand_in_channel_open(const struct url *url, int64_t patience_ms,
                                      struct cancellation cancellation, struct dt_err *error)
{
    (void)url, (void)patience_ms, (void)cancellation;
    server.requests++;
    if (!server.reply)
        dt_err_set(error, server.trouble, NULL, "no connection");
    return server.reply ? &server : NULL;
}

int stand_in_channel_write(struct channel *channel, const void *data, size_t size,
                           struct dt_err *error)
{
    (void)channel, (void)data, (void)size, (void)error;
    return 0;
}

ssize_t stand_in_channel_read(struct channel *channel, void *data, size_t size,
                              struct dt_err *error)
{
    (void)error;
    if (now_ms >= channel->limited_until)
        return snprintf(data, size, "%s", channel->reply);
    return snprintf(
        data, size,
        "HTTP/1.1 429 X\r\nRateLimit: \"resolvers\";r=0;t=299\r\nContent-Length: 0\r\n\r\n");
}

bool stand_in_channel_has_input(const struct channel *channel)
{
    return channel;
}

void stand_in_channel_close(struct channel **channel)
{
    *channel = NULL;
}

int64_t stand_in_clock_ms(void)
{
    return now_ms;
}

int64_t stand_in_clock_after(int64_t duration_ms)
{
    return now_ms + duration_ms;
}

int stand_in_clock_left(int64_t deadline)
{
    return (int)MAX(deadline - now_ms, 0);
}

void stand_in_clock_sleep(int64_t duration_ms)
{
    now_ms += duration_ms;
}

static char *reply(int status, const char *headers, const char *body)
{
    return pool_printf(&pool, "HTTP/1.1 %d X\r\n%sContent-Length: %zu\r\n\r\n%s", status, headers,
                       strlen(body), body);
}

static enum dt_code stage(struct channel answers, bool loses_folder)
{
    struct digest md5 = digest_md5("good", 4);
    Dt__Object object = DT__OBJECT__INIT, *objects[] = {&object};
    object.path = "file";
    object.url = "http://source.invalid/file";
    object.size = 4;
    object.etag = "listed";
    object.hash_kind = DT__HASH_KIND__HASH_MD5;
    object.hash = (ProtobufCBinaryData){md5.size, md5.bytes};
    Dt__DataSet set = DT__DATA_SET__INIT;
    set.objects = objects;
    set.n_objects = 1;
    server = answers;
    now_ms = 0;
    const char *folder = path_join(&pool, scratch, text_random_hex(&pool, 8));
    AUTO(staging_close)
    struct staging *staging = staging_open(&set, folder, (struct staging_watch){0}, &err);
    assert_non_null(staging);
    if (loses_folder)
        assert_int_equal(path_remove(folder, &err), 0);
    return staging_download(staging, NULL, &err) < 0 ? err.code : DT_OK;
}

static enum dt_code stage_from(const char *text)
{
    return stage((struct channel){.reply = text}, false);
}

TEST(a_refusal_is_the_sources_and_keeps_its_words)
{
    static const struct {
        int status;
        enum dt_code code;
    } refusals[] = {{301, DT_EINVAL},    {400, DT_EINVAL},    {401, DT_EDENIED}, {403, DT_EDENIED},
                    {404, DT_ENOTFOUND}, {410, DT_ENOTFOUND}, {416, DT_EINVAL},  {451, DT_EINVAL}};
    for (size_t i = 0; i < COUNT_OF(refusals); i++) {
        int status = refusals[i].status;
        assert_int_equal(stage_from(reply(status, "", "<Error><Message>Not so</Message></Error>")),
                         refusals[i].code);
        assert_contains(err.msg, status == 416 ? "shorter" : "Not so");
        assert_int_equal(server.requests, 1);
    }
}

TEST(so_are_other_contents_than_were_listed)
{
    assert_int_equal(stage_from(reply(200, "", "good")), DT_OK);
    assert_int_equal(stage_from(reply(200, "", "evil")), DT_EINVAL);
    assert_contains(err.msg, "its checksum is wrong");
    assert_int_equal(stage_from(reply(200, "ETag: \"newer\"\r\n", "good")), DT_EINVAL);
    assert_contains(err.msg, "changed since it was listed");
}

/* A certificate that the laptop has accepted is refused only where the host meddles with it. */
TEST(no_way_of_failing_to_connect_is)
{
    static const enum dt_code troubles[] = {DT_EUNAVAILABLE, DT_ETIMEOUT, DT_EFAILED, DT_EDENIED};
    for (size_t i = 0; i < COUNT_OF(troubles); i++)
        assert_int_equal(stage((struct channel){.trouble = troubles[i]}, false), DT_EUNAVAILABLE);
    assert_int_equal(stage_from(reply(503, "", "")), DT_EUNAVAILABLE);
}

TEST(nor_is_the_nodes_disk)
{
    assert_int_equal(stage((struct channel){.reply = reply(200, "", "good")}, true), DT_EFAILED);
}

TEST(a_rate_limit_outlasts_the_usual_patience_but_not_for_ever)
{
    struct channel limited = {reply(200, "", "good"), .limited_until = MINUTES(10)};
    assert_int_equal(stage(limited, false), DT_OK);
    assert_int_equal(server.requests, 3);
    limited.limited_until = NEVER;
    assert_int_equal(stage(limited, false), DT_EUNAVAILABLE);
    assert_in_range(now_ms, MINUTES(25), MINUTES(35));
}

RUN_TESTS(CASE(a_refusal_is_the_sources_and_keeps_its_words),
          CASE(so_are_other_contents_than_were_listed), CASE(no_way_of_failing_to_connect_is),
          CASE(nor_is_the_nodes_disk),
          CASE(a_rate_limit_outlasts_the_usual_patience_but_not_for_ever))
