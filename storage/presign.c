#include "storage/presign.h"

#include <ctype.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "common/text.h"

static int compare_texts(const void *left, const void *right)
{
    return strcmp(*(char *const *)left, *(char *const *)right);
}

struct signed_headers {
    const char *lines, *names;
};

static struct signed_headers list_headers(struct pool *pool, struct strings given, const char *host)
{
    struct strings lines = {0}, names = {0};
    strings_add(pool, &lines, pool_printf(pool, "host:%s", host));
    for (size_t i = 0; i < given.count; i++) {
        char *value = pool_string(pool, given.items[i]), *name = text_split(&value, ':');
        for (char *letter = name; *letter; letter++)
            *letter = (char)tolower((unsigned char)*letter);
        strings_add(pool, &lines, pool_printf(pool, "%s:%s", name, text_trim(value)));
    }
    qsort(lines.items, lines.count, sizeof(char *), compare_texts);
    for (size_t i = 0; i < lines.count; i++)
        strings_add(pool, &names, pool_copy(pool, lines.items[i], strcspn(lines.items[i], ":")));
    return (struct signed_headers){strings_join(pool, &lines, "\n"),
                                   strings_join(pool, &names, ";")};
}

int presign(struct pool *pool, struct presigning request, struct presigned *out, struct dt_err *err)
{
    struct url url;
    if (url_parse(pool, request.url, &url, err) < 0)
        return -1;
    time_t now = time(NULL) - BACKDATED_S;
    struct tm parts;
    char moment[32];
    strftime(moment, sizeof moment, "%Y%m%dT%H%M%SZ", gmtime_r(&now, &parts));
    out->date = pool_copy(pool, moment, strcspn(moment, "T"));
    const char *scope = pool_printf(pool, "%s/%s", out->date, request.scope),
               *brand = request.brand;
    struct signed_headers headers = list_headers(pool, request.headers, url.authority);
    struct strings query = {0};
    strings_add_all(pool, &query, request.query.items, request.query.count);
    STRINGS_ADD(
        pool, &query, pool_printf(pool, "X-%s-Algorithm=%s", brand, request.algorithm),
        pool_printf(pool, "X-%s-Credential=%s", brand,
                    url_escape(pool, pool_printf(pool, "%s/%s", request.signer, scope), "")),
        pool_printf(pool, "X-%s-Date=%s", brand, moment),
        pool_printf(pool, "X-%s-Expires=%lld", brand, (long long)LONGEST_SIGNED_S),
        pool_printf(pool, "X-%s-SignedHeaders=%s", brand, url_escape(pool, headers.names, "")));
    qsort(query.items, query.count, sizeof(char *), compare_texts);
    const char *joined = strings_join(pool, &query, "&");
    const char *canonical =
        pool_printf(pool, "%s\n%s\n%s\n%s\n\n%s\nUNSIGNED-PAYLOAD", request.method, url.path,
                    joined, headers.lines, headers.names);
    uint8_t hash[crypto_hash_sha256_BYTES];
    crypto_hash_sha256(hash, (const uint8_t *)canonical, strlen(canonical));
    out->text = pool_printf(pool, "%s\n%s\n%s\n%s", request.algorithm, moment, scope,
                            text_hex(pool, hash, sizeof hash));
    out->url = pool_printf(pool, "%s%s?%s&X-%s-Signature=", url.origin, url.path, joined, brand);
    return 0;
}
