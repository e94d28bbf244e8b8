/* What is kept with an instance, so that any laptop can take it up. */
#include "coordinator/providers/aws/internal.h"

#include <math.h>
#include <string.h>

#include "common/text.h"
#include "common/units.h"
#include "coordinator/base/home.h"

#define FORMAT "1"
#define CLUSTER_TAG "dtrain:cluster"
#define NODE_TAG "dtrain:node"
#define REQUEST_TAG "dtrain:request"
#define LOGIN_TAG "dtrain:login"
#define GPU_TAG "dtrain:gpu"
#define REQUIREMENTS_TAG "dtrain:want:%zu" /* numbered from 0 */

enum {
    VALUE_LIMIT = 256,
    REQUIREMENTS_PIECE_LIMIT = 30 /* of the 50 tags that an instance may have */
};

static const struct figure {
    const char *key;
    size_t offset;
} figures[] = {
    {"dtrain:price", offsetof(struct offer, price_per_hour)},
    {"dtrain:disk-price", offsetof(struct offer, disk_price_per_hour)},
    {"dtrain:disk-gb", offsetof(struct offer, disk_gb)},
    {"dtrain:bid", offsetof(struct offer, bid)},
    {"dtrain:gpus", offsetof(struct offer, gpus)},
    {"dtrain:vram-gb", offsetof(struct offer, vram_gb)},
};

static void specify(struct aws_call *call, int number, const char *resource, char *const *pairs,
                    size_t count)
{
    aws_set(call, "TagSpecification.%d.ResourceType=%s", number, resource);
    for (size_t i = 0; i < count; i++) {
        aws_set(call, "TagSpecification.%d.Tag.%zu.Key=%s", number, i + 1, pairs[2 * i]);
        aws_set(call, "TagSpecification.%d.Tag.%zu.Value=%s", number, i + 1, pairs[2 * i + 1]);
    }
}

int aws_tags_write(struct aws_call *call, const struct slot *slot, const struct offer *offer,
                   const char *login, bool has_efa, struct dt_err *err)
{
    struct pool *pool = call->pool;
    struct strings pairs = {0};
    STRINGS_ADD(pool, &pairs, "Name", pool_printf(pool, "dtrain-%s-%u", slot->cluster, slot->index),
                CLUSTER_TAG, slot->cluster, AWS_FORMAT_TAG, FORMAT, NODE_TAG,
                pool_printf(pool, "%u", slot->index), REQUEST_TAG, slot->tag, LOGIN_TAG, login);
    if (has_efa)
        STRINGS_ADD(pool, &pairs, AWS_EFA_TAG, "true");
    if (offer->gpu_name)
        STRINGS_ADD(pool, &pairs, GPU_TAG, offer->gpu_name);
    for (size_t i = 0; i < COUNT_OF(figures); i++) {
        double value = *(const double *)((const char *)offer + figures[i].offset);
        if (!isnan(value))
            STRINGS_ADD(pool, &pairs, figures[i].key, pool_printf(pool, "%.6f", value));
    }
    const char *encoded = requirements_encode(pool, &slot->successor);
    if (strlen(encoded) > (size_t)REQUIREMENTS_PIECE_LIMIT * VALUE_LIMIT)
        return dt_fail(err, DT_EUSAGE, "fewer types and subnets",
                       "what was asked for is too long to keep in an instance's tags");
    for (size_t i = 0; i * VALUE_LIMIT < strlen(encoded); i++)
        STRINGS_ADD(pool, &pairs, pool_printf(pool, REQUIREMENTS_TAG, i),
                    pool_printf(pool, "%.*s", VALUE_LIMIT, encoded + i * VALUE_LIMIT));
    specify(call, 1, "instance", pairs.items, pairs.count / 2);
    specify(call, 2, "volume", pairs.items, 2);
    return 0;
}

const char *aws_tag(const struct xml *resource, const char *key)
{
    XML_EACH (tag, resource, "tagSet")
        if (text_equal(xml_text(tag, "key"), key))
            return xml_text(tag, "value");
    return "";
}

/* One whose tags have been spoilt is still listed, in no cluster. */
int aws_tags_read(struct pool *pool, const struct xml *instance, struct machine *machine,
                  struct dt_err *err)
{
    int64_t number;
    if (parse_count(aws_tag(instance, AWS_FORMAT_TAG), &number) && number > 1)
        return dt_fail(err, DT_EUNSUPPORTED, "upgrade dtrain", "a newer dtrain has rented %s",
                       machine->id);
    const char *cluster = aws_tag(instance, CLUSTER_TAG), *tag = aws_tag(instance, REQUEST_TAG);
    if (text_is_name(cluster, CLUSTER_NAME_LIMIT) && text_is_name(tag, 64) &&
        parse_count(aws_tag(instance, NODE_TAG), &number) && number <= INT32_MAX) {
        machine->cluster = cluster;
        machine->index = (uint32_t)number;
        machine->tag = tag;
    }
    machine->used = *aws_tag(instance, AWS_USED_TAG);
    const char *login = aws_tag(instance, LOGIN_TAG), *gpu = aws_tag(instance, GPU_TAG);
    machine->ssh_user = text_is_name(login, 32) ? login : "ubuntu";
    machine->terms.gpu_name = *gpu ? gpu : NULL;
    for (size_t i = 0; i < COUNT_OF(figures); i++) {
        double value;
        if (parse_decimal(aws_tag(instance, figures[i].key), &value))
            *(double *)((char *)&machine->terms + figures[i].offset) = value;
    }
    struct strings pieces = {0};
    for (const char *piece;
         *(piece = aws_tag(instance, pool_printf(pool, REQUIREMENTS_TAG, pieces.count)));)
        strings_add(pool, &pieces, piece);
    machine->successor = requirements_decode(pool, strings_join(pool, &pieces, ""));
    return 0;
}
