#include <arpa/inet.h>
#include <string.h>
#include <unistd.h>

#include "common/env.h"
#include "common/net.h"
#include "common/text.h"
#include "coordinator/base/interrupt.h"
#include "coordinator/cli/shared/command.h"
#include "coordinator/runs/record.h"
#include "coordinator/ui/say.h"
#include "coordinator/web/server.h"

#define TOKEN_VARIABLE "DTRAIN_SERVE_TOKEN"

enum {
    SHORTEST_TOKEN = 16,
    LONGEST_TOKEN = 256
};

static int settle(struct args *args, struct server_settings *settings, struct dt_err *err)
{
    struct in6_addr room;
    const char *address =
        !args->listen || text_equal(args->listen, "localhost") ? "127.0.0.1" : args->listen;
    const char *token = env_own(TOKEN_VARIABLE);
    if (inet_pton(AF_INET, address, &room) != 1 && inet_pton(AF_INET6, address, &room) != 1)
        return dt_fail(err, DT_EUSAGE, "--listen 0.0.0.0",
                       "--listen takes a numeric address, not '%s'", address);
    if (token && (strlen(token) < SHORTEST_TOKEN || !text_is_name(token, LONGEST_TOKEN)))
        return dt_fail(err, DT_EUSAGE, "openssl rand -hex 16",
                       TOKEN_VARIABLE " must be %d to %d letters, digits, '-', '_' and '.'",
                       SHORTEST_TOKEN, LONGEST_TOKEN);
    *settings = (struct server_settings){
        address, (int)args->port,
        token || net_is_loopback(address) ? token : text_random_hex(&args->pool, 16)};
    return 0;
}

static void print_address(struct server_settings settings, int port)
{
    char host[256] = "localhost";
    bool is_any = text_equal(settings.address, "0.0.0.0") || text_equal(settings.address, "::");
    bool is_made_here = settings.token && !env_own(TOKEN_VARIABLE);
    if (is_any)
        gethostname(host, sizeof host - 1);
    else
        snprintf(host, sizeof host, strchr(settings.address, ':') ? "[%s]" : "%s",
                 settings.address);
    printf("http://%s:%d/%s%s\n", host, port, settings.token ? "?token=" : "",
           is_made_here ? settings.token : "");
    fflush(stdout);
    if (settings.token && !is_made_here)
        say("end that address with " TOKEN_VARIABLE "'s value");
    if (!net_is_loopback(settings.address))
        say_warning(
            "this is plain HTTP, so whoever sees the traffic can read the token and the log");
}

static int show(struct args *args, struct platform *platform, struct dt_err *err)
{
    struct server_settings settings;
    /* Earlier runs can be compared with no network. */
    enum listing_need need = records_list(&args->pool).count ? LISTING_MAY_WAIT : LISTING_NEEDED;
    struct live_view *view =
        settle(args, &settings, err) < 0
            ? NULL
            : live_view_start(args->program, &args->settings, platform, need, err);
    if (!view)
        return -1;
    interrupt_defer("");
    int port = server_start(view, settings, err);
    if (port < 0)
        live_view_exit(err);
    print_address(settings, port);
    while (interrupt_pause(MINUTES(60), err) == 0) {
    }
    live_view_exit(NULL);
}

static int serve(struct args *args, struct dt_err *err)
{
    return show(args, NULL, err);
}

static const struct option_spec flags[] = {
    {"port", 'p', OPTION_COUNT, ARG(port), "P", "0 takes a free one", .fallback = "8420",
     .most = UINT16_MAX},
    {"listen", 0, OPTION_TEXT, ARG(listen), "ADDRESS",
     "default: 127.0.0.1; any other needs a token"},
    {0},
};

const struct command serve_command = {
    .name = "serve",
    .operands = "",
    .summary = "watch the cluster and compare runs in a browser; also JSON and Prometheus",
    .example = "dtrain serve --port 8420",
    .settings = {.names = "job"},
    .flags = {flags},
    .run = serve,
    .at_platform = show,
};
