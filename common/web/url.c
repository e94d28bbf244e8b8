#include "common/web/url.h"

#include <ctype.h>
#include <http_parser.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/text.h"

#define URL_LIMIT (32 * KIB)
#define RESERVED ":/?#[]@!$&'()*+,;=%"

static char *field(struct pool *pool, const char *text, const struct http_parser_url *parts,
                   enum http_parser_url_fields which)
{
    if (!(parts->field_set & 1 << which))
        return NULL;
    return pool_copy(pool, text + parts->field_data[which].off, parts->field_data[which].len);
}

int url_parse(struct pool *pool, const char *text, struct url *url, struct dt_err *err)
{
    text = url_escape(pool, text, RESERVED); /* as a browser does with spaces and accents */
    struct http_parser_url parts;
    http_parser_url_init(&parts);
    bool is_sound =
        strlen(text) < URL_LIMIT && !http_parser_parse_url(text, strlen(text), 0, &parts);
    const char *scheme = is_sound ? field(pool, text, &parts, UF_SCHEMA) : NULL;
    const char *host = is_sound ? field(pool, text, &parts, UF_HOST) : NULL;
    /* Only an IPv6 address has a zone, but the library allows one in any brackets. */
    if (!scheme || !host || (strchr(host, '%') && !strchr(host, ':')) ||
        (strcasecmp(scheme, "https") != 0 && strcasecmp(scheme, "http") != 0))
        return dt_fail(err, DT_EINVAL, NULL, "not a usable http:// or https:// address");
    bool is_secure = strcasecmp(scheme, "https") == 0;
    int usual_port = is_secure ? 443 : 80;
    const char *path = field(pool, text, &parts, UF_PATH);
    const char *query = field(pool, text, &parts, UF_QUERY);
    const char *login = field(pool, text, &parts, UF_USERINFO);
    *url = (struct url){is_secure, host, parts.port ? parts.port : usual_port,
                        .login = login ? url_unescape(pool, login, false) : NULL,
                        .path = path ? path : "/"};
    url->authority = strchr(host, ':') ? pool_printf(pool, "[%s]", host) : host;
    if (url->port != usual_port)
        url->authority = pool_printf(pool, "%s:%d", url->authority, url->port);
    url->origin = pool_printf(pool, "%s://%s", is_secure ? "https" : "http", url->authority);
    url->target = query ? pool_printf(pool, "%s?%s", url->path, query) : url->path;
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
