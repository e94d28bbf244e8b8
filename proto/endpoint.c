#include "proto/endpoint.h"

#include <string.h>

#include "common/text.h"
#include "common/units.h"

Dt__Endpoint *endpoint_new(struct pool *pool, const char *host, int64_t port)
{
    Dt__Endpoint *endpoint = NEW_MESSAGE(pool, endpoint);
    endpoint->host = pool_string(pool, host);
    endpoint->port = (uint32_t)port;
    return endpoint;
}

Dt__Endpoint *endpoint_parse(struct pool *pool, const char *flag, const char *text, int64_t port,
                             struct dt_err *err)
{
    char *host = text_trim(pool_string(pool, text)), *colon = strrchr(host, ':');
    bool has_port = colon && (colon == strchr(host, ':') || colon[-1] == ']');
    if (has_port)
        *colon = '\0';
    if (*host == '[' && text_ends_with(host, "]"))
        host = pool_copy(pool, host + 1, strlen(host) - 2);
    if (*host && !strpbrk(host, "/ []") && (!has_port || parse_count(colon + 1, &port)) &&
        port >= 1 && port <= UINT16_MAX)
        return endpoint_new(pool, host, port);
    dt_err_set(err, DT_EUSAGE, NULL, "%s takes HOST:PORT, not '%s'", flag, text);
    return NULL;
}
