#include "common/web/url.h"

#include <ctype.h>
#include <nng/nng.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/text.h"
#include "common/units.h"

#define URL_LIMIT (32 * KIB)
#define RESERVED ":/?#[]@!$&'()*+,;=%"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-._"

static void drop_parts(nng_url **parts)
{
    nng_url_free(*parts);
}

/* nng takes any text for a host. Only an IPv6 address has brackets, colons and a zone. */
static bool has_sound_host(const nng_url *parts)
{
    const char *host = parts->u_hostname;
    bool is_v6 = *parts->u_host == '[' && strchr(host, ':');
    return *host && !host[strspn(host, is_v6 ? NAME_CHARACTERS ":%" : NAME_CHARACTERS)];
}

static bool parse_origin(struct pool *pool, const char *text, struct url *url)
{
    AUTO(drop_parts) nng_url *parts = NULL;
    int64_t port = 0;
    if (nng_url_parse(&parts, text) != 0)
        return false;
    bool is_secure = text_equal(parts->u_scheme, "https");
    bool is_web = is_secure || text_equal(parts->u_scheme, "http");
    if (!is_web || !has_sound_host(parts) || !parse_count(parts->u_port, &port) || port < 1 ||
        port > UINT16_MAX)
        return false;
    const char *host = pool_string(pool, parts->u_hostname);
    *url = (struct url){is_secure, host, .port = (int)port};
    url->login = parts->u_userinfo ? url_unescape(pool, parts->u_userinfo, false) : NULL;
    url->authority = strchr(host, ':') ? pool_printf(pool, "[%s]", host) : host;
    if (url->port != (is_secure ? 443 : 80))
        url->authority = pool_printf(pool, "%s:%d", url->authority, url->port);
    url->origin = pool_printf(pool, "%s://%s", parts->u_scheme, url->authority);
    return true;
}

/* nng is not shown the path. It would tidy away "//", "/./" and escapes, which a signature covers
 * and the name of an object may hold. */
int url_parse(struct pool *pool, const char *text, struct url *url, struct dt_err *err)
{
    char *whole = url_escape(pool, text, RESERVED); /* as a browser does with spaces and accents */
    whole[strcspn(whole, "#")] = '\0';
    const char *slashes = strstr(whole, "://");
    const char *rest = slashes ? slashes + 3 + strcspn(slashes + 3, "/?") : whole;
    if (strlen(whole) >= URL_LIMIT ||
        !parse_origin(pool, pool_printf(pool, "%.*s/", (int)(rest - whole), whole), url))
        return dt_fail(err, DT_EINVAL, NULL, "not a usable http:// or https:// address");
    url->target = *rest == '/' ? rest : pool_printf(pool, "/%s", rest);
    url->path = pool_copy(pool, url->target, strcspn(url->target, "?"));
    return 0;
}

char *url_resolve(struct pool *pool, const struct url *base, const char *reference)
{
    if (text_after(reference, "//"))
        return pool_printf(pool, "%s:%s", base->is_secure ? "https" : "http", reference);
    if (reference[strcspn(reference, ":/?")] == ':')
        return pool_string(pool, reference);
    size_t kept = *reference == '/'   ? 0
                  : *reference == '?' ? strlen(base->path)
                                      : (size_t)(strrchr(base->path, '/') + 1 - base->path);
    return pool_printf(pool, "%s%.*s%s", base->origin, (int)kept, base->path, reference);
}

char *url_redact(struct pool *pool, const char *text)
{
    if (strncasecmp(text, "http://", strlen("http://")) != 0 &&
        strncasecmp(text, "https://", strlen("https://")) != 0)
        return pool_string(pool, text);
    const char *authority = strstr(text, "://") + 3, *host = authority;
    for (const char *at = authority; *at && *at != '/'; at++)
        host = *at == '@' ? at + 1 : host;
    return pool_printf(pool, "%.*s%.*s", (int)(authority - text), text, (int)strcspn(host, "?#"),
                       host);
}

char *url_escape(struct pool *pool, const char *text, const char *kept)
{
    AUTO(buf_free) struct buf escaped = {0};
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if (*at < 0x80 && (isalnum(*at) || strchr("-_.~", *at) || strchr(kept, *at)))
            buf_add(&escaped, at, 1);
        else
            buf_printf(&escaped, "%%%02X", *at);
    }
    return pool_string(pool, buf_text(&escaped));
}

char *url_unescape(struct pool *pool, const char *text, bool plus_is_space)
{
    char *plain = pool_string(pool, text), *out = plain;
    for (const char *at = text; *at; at++, out++) {
        *out = (char)(plus_is_space && *at == '+' ? ' ' : *at);
        if (*at != '%' || !isxdigit((unsigned char)at[1]) || !isxdigit((unsigned char)at[2]))
            continue;
        if (!(*out = (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16)))
            return NULL;
        at += 2;
    }
    *out = '\0';
    return plain;
}
