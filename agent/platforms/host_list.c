#include "agent/platforms/host_list.h"

#include <string.h>

#include "common/text.h"
#include "common/units.h"

enum {
    NAME_LIMIT = 255,
    DIGITS_LIMIT = 18
};

struct expansion {
    struct pool *pool;
    struct strings *hosts;
    size_t limit;
};

/* Adds every name that starts with `prefix` and goes on as `rest` says. */
static int expand(const struct expansion *expansion, const char *prefix, const char *rest,
                  struct dt_err *err)
{
    AUTO(pool_free) struct pool scratch = {0};
    size_t plain = strcspn(rest, "[]");
    const char *head = pool_printf(&scratch, "%s%.*s", prefix, (int)plain, rest),
               *close = strchr(rest + plain, ']');
    if (strlen(head) > NAME_LIMIT || expansion->hosts->count == expansion->limit)
        return dt_fail(err, DT_EUSAGE, NULL, "it may have %zu names of up to %d characters",
                       expansion->limit, NAME_LIMIT);
    if (!rest[plain]) {
        strings_add(expansion->pool, expansion->hosts, pool_string(expansion->pool, head));
        return 0;
    }
    if (rest[plain] == ']' || !close)
        return dt_fail(err, DT_EUSAGE, NULL, "its brackets do not match");
    char *ranges = pool_copy(&scratch, rest + plain + 1, (size_t)(close - rest) - plain - 1);
    for (char *range; (range = text_split(&ranges, ','));) {
        const char *low = text_split(&range, '-'), *high = range ? range : low;
        int64_t number, last;
        if (strlen(high) > DIGITS_LIMIT || !parse_count(low, &number) ||
            !parse_count(high, &last) || last < number)
            return dt_fail(err, DT_EUSAGE, NULL, "'%.40s' does not begin a range of numbers", low);
        for (; number <= last; number++)
            if (expand(expansion,
                       pool_printf(&scratch, "%s%0*lld", head, (int)strlen(low), (long long)number),
                       close + 1, err) < 0)
                return -1;
    }
    return 0;
}

int host_list_expand(struct pool *pool, const char *list, size_t limit, struct strings *hosts,
                     struct dt_err *err)
{
    AUTO(pool_free) struct pool scratch = {0};
    const struct expansion expansion = {pool, hosts, limit};
    bool is_inside = false;
    for (const char *name = list, *at = list;; at++) {
        is_inside = *at == '[' || (is_inside && *at != ']');
        if (*at && (is_inside || *at != ','))
            continue;
        const char *pattern = text_trim(pool_copy(&scratch, name, (size_t)(at - name)));
        if (*pattern && expand(&expansion, "", pattern, err) < 0)
            return -1;
        if (!*at)
            return hosts->count ? 0 : dt_fail(err, DT_EUSAGE, NULL, "it names no host");
        name = at + 1;
    }
}
