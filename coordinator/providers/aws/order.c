/* The words after `search`, `rent` or `launch`. */
#include "coordinator/providers/aws/internal.h"

#include <string.h>

#include "common/text.h"
#include "common/units.h"

#define EXAMPLES                                                                                   \
    "a type such as g5.xlarge or g5.xlarge@us-east-1a, subnet=ID, group=ID, profile=NAME, "        \
    "throughput=MIB_PER_S or efa=off"

static int read_word(struct pool *pool, const char *word, struct aws_order *order,
                     struct strings *zones, struct dt_err *err)
{
    char *zone = pool_string(pool, word);
    const char *type = text_split(&zone, '@');
    if (text_after(word, "subnet=subnet-")) {
        strings_add(pool, &order->subnets, strchr(word, '=') + 1);
    } else if (text_after(word, "group=sg-")) {
        strings_add(pool, &order->groups, strchr(word, '=') + 1);
    } else if (text_after(word, "profile=") && strchr(word, '=')[1]) {
        order->profile = strchr(word, '=') + 1;
    } else if (text_after(word, "throughput=")) {
        if (!parse_count(strchr(word, '=') + 1, &order->throughput) ||
            order->throughput < AWS_FREE_THROUGHPUT || order->throughput > AWS_MOST_THROUGHPUT)
            return dt_fail(err, DT_EUSAGE, NULL, "%s: a disk writes from %d to %d MiB/s", word,
                           AWS_FREE_THROUGHPUT, AWS_MOST_THROUGHPUT);
    } else if (text_equal(word, "efa=off")) {
        order->shuns_efa = true;
    } else if (text_is_name(type, 64) && strchr(type, '.')) {
        strings_add(pool, &order->types, word);
        if (zone)
            strings_add(pool, zones, zone);
    } else {
        return dt_fail(err, DT_EUSAGE, EXAMPLES, "the aws provider cannot read '%s'", word);
    }
    return 0;
}

int aws_order_read(struct pool *pool, const struct requirements *requirements,
                   struct aws_order *order, struct dt_err *err)
{
    *order = (struct aws_order){0};
    struct strings zones = {0};
    if (requirements->min_reliability > 0)
        return dt_fail(err, DT_EUSAGE, NULL, "AWS gives no figure for --min-reliability");
    for (size_t i = 0; i < requirements->names.count; i++)
        if (read_word(pool, requirements->names.items[i], order, &zones, err) < 0)
            return -1;
    if (order->profile && strpbrk(order->profile, "<> "))
        return dt_fail(err, DT_EUSAGE,
                       "your own account's number in it, or no profile after `dtrain aws setup`",
                       "'%s' is not the name or ARN of an instance profile", order->profile);
    struct aws_place named = {0};
    if (zones.count && aws_place_read(pool, strings_join(pool, &zones, ","), &named, err) < 0)
        return -1;
    return aws_place_read(pool, requirements->region ? requirements->region : named.region,
                          &order->place, err);
}

bool aws_order_allows(const struct aws_order *order, const char *type, const char *zone)
{
    for (size_t i = 0; i < order->types.count; i++) {
        const char *rest = text_after(order->types.items[i], type);
        if (rest && (!*rest || (*rest == '@' && text_equal(rest + 1, zone))))
            return true;
    }
    return !order->types.count;
}
