/* What is left to us of HTTP, once the libraries have done their part. */
#include <stdlib.h>

#include "common/io.h"
#include "common/text.h"
#include "common/web/channel.h"
#include "coordinator/web/dashboard.h"
#include "tests/fuzz/stand_ins.h"
#include "tests/fuzz/targets.h"

#define TOKEN "s3cret"

/* Other targets have a stand-in for it. */
__typeof__(channel_open) real_channel_open __asm__("__real_channel_open");

static bool is_admitted(struct trial *trial, const char *token, struct dashboard_request request)
{
    struct dashboard dashboard = {.settings = {"127.0.0.1", 8080, token}};
    struct dashboard_answer answer = dashboard_answer(&dashboard, request, trial->pool);
    REQUIRE(answer.body && answer.headers.count % 2 == 0);
    for (size_t i = 0; i < answer.headers.count; i++)
        REQUIRE(!strpbrk(answer.headers.items[i], "\r\n"));
    return answer.status != 401 && answer.status != 403;
}

/* The address, and then Host, Authorization and Cookie. */
static bool fuzz_dashboard_request(struct trial *trial)
{
    struct dashboard_request request;
    request.uri = next_text(trial);
    request.host = next_text(trial);
    request.authorization = next_text(trial);
    request.cookie = next_text(trial);
    bool may_be_loopback = text_contains_any_case(request.host, "localhost") ||
                           text_after(request.host, "127.") || text_after(request.host, "[::1]");
    bool has_token = strstr(request.uri, TOKEN) || strstr(request.authorization, TOKEN) ||
                     strstr(request.cookie, TOKEN);
    bool is_admitted_by_name = is_admitted(trial, NULL, request);
    bool is_admitted_by_token = is_admitted(trial, TOKEN, request);
    REQUIRE(may_be_loopback || !is_admitted_by_name);
    REQUIRE(has_token || !is_admitted_by_token);
    return is_admitted_by_name || is_admitted_by_token;
}

/* The reply to CONNECT, and whatever follows it. No input can finish a handshake. */
static bool fuzz_proxy_reply(struct trial *trial)
{
    AUTO(buf_free) struct buf sent = {0};
    AUTO(io_close) int far_end = -1;
    struct part reply = next_part(trial);
    struct url url;
    REQUIRE(url_parse(trial->pool, "https://web.invalid/", &url, trial->err) == 0);
    REQUIRE(setenv("https_proxy", "me:pw@proxy.invalid:3128", 1) == 0);
    stand_ins_dial(socket_holding(reply, &far_end));
    REQUIRE(!judged(trial, real_channel_open(&url, 1000, (struct cancellation){0}, trial->err)));
    REQUIRE(unsetenv("https_proxy") == 0);

    socket_drain(far_end, &sent);
    const char *blank_line = strstr(buf_text(&sent), "\r\n\r\n");
    REQUIRE(text_after(sent.data, "CONNECT web.invalid:443 ") && blank_line);
    bool began_handshake = blank_line[strlen("\r\n\r\n")];
    REQUIRE(!began_handshake || strstr(pool_copy(trial->pool, reply.data, reply.size), " 200"));
    return began_handshake;
}

const struct target web_targets[] = {TARGET(dashboard_request), TARGET(proxy_reply), {0}};
