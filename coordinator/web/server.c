#include "coordinator/web/server.h"

#include <arpa/inet.h>
#include <nng/nng.h>
#include <nng/supplemental/http/http.h>
#include <string.h>

static struct dashboard dashboard;

static const char *header(nng_http_req *request, const char *name)
{
    const char *value = nng_http_req_get_header(request, name);
    return value ? value : "";
}

static void handle(nng_aio *aio)
{
    AUTO(pool_free) struct pool pool = {0};
    nng_http_req *request = nng_aio_get_input(aio, 0);
    nng_http_res *response;
    if (nng_http_res_alloc(&response) != 0) {
        nng_aio_finish(aio, NNG_ENOMEM);
        return;
    }
    struct dashboard_request asked = {nng_http_req_get_uri(request), header(request, "Host"),
                                      header(request, "Authorization"), header(request, "Cookie")};
    struct dashboard_answer answer = dashboard_answer(&dashboard, asked, &pool);
    nng_http_res_set_status(response, (uint16_t)answer.status);
    for (size_t i = 0; i + 1 < answer.headers.count; i += 2)
        nng_http_res_set_header(response, answer.headers.items[i], answer.headers.items[i + 1]);
    nng_http_res_copy_data(response, answer.body, strlen(answer.body));
    nng_aio_set_output(aio, 0, response);
    nng_aio_finish(aio, 0);
}

int server_start(struct live_view *view, struct server_settings settings, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    static nng_http_server *server;
    nng_http_handler *handler = NULL;
    nng_url *url = NULL;
    nng_sockaddr bound;
    dashboard = (struct dashboard){view, settings};
    bool is_v6 = strchr(settings.address, ':');
    const char *address = pool_printf(&pool, "http://%s%s%s:%d", is_v6 ? "[" : "", settings.address,
                                      is_v6 ? "]" : "", settings.port);
    /* The handler takes GET and HEAD alone, and no body. */
    int code = nng_url_parse(&url, address);
    code = code ? code : nng_http_server_hold(&server, url);
    code = code ? code : nng_http_handler_alloc(&handler, "/", handle);
    code = code ? code : nng_http_handler_set_tree(handler);
    code = code ? code : nng_http_handler_collect_body(handler, true, 0);
    code = code ? code : nng_http_server_add_handler(server, handler);
    code = code ? code : nng_http_server_start(server);
    code = code ? code : nng_http_server_get_addr(server, &bound);
    nng_url_free(url);
    if (code)
        return dt_fail(err, code == NNG_EADDRINUSE ? DT_EEXISTS : DT_EFAILED,
                       code == NNG_EADDRINUSE ? "another --port, or --port 0" : NULL,
                       "cannot serve at %s: %s", address, nng_strerror(code));
    return ntohs(bound.s_family == NNG_AF_INET ? bound.s_in.sa_port : bound.s_in6.sa_port);
}
