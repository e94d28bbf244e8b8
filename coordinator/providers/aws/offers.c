/* An offer is an instance type in a zone. Only renting shows whether there is capacity. */
#include "coordinator/providers/aws/internal.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/text.h"
#include "coordinator/base/agent_binary.h"
#include "coordinator/ui/say.h"

#define DEFAULT_DISK_GB 100
#define VRAM_TOLERANCE 0.92 /* a "24 GB" card reports 22888 MiB */

struct search {
    struct pool *pool;
    const struct requirements *requirements;
    struct aws_order order;
    struct aws_subnets subnets;
    struct offers kinds;          /* one for each type that will do, with the type as its id */
    struct xml_list descriptions; /* of the same types */
    struct strings types, arm_types;
    struct aws_prices prices;
    struct offer common;
};

static bool runs(const struct xml *type, const char *wanted)
{
    XML_EACH (architecture, type, "processorInfo/supportedArchitectures")
        if (text_equal(architecture->text, wanted))
            return true;
    return false;
}

/* A Graviton type must be named, and be given an image of its own. */
static int check_processor(const struct search *search, const struct xml *type, struct dt_err *err)
{
    if (runs(type, "x86_64") || !runs(type, "arm64"))
        return 0;
    if (!agent_binary_for(PLATFORM_ARM, err))
        return dt_wrap(err, "%s is arm64", xml_text(type, "instanceType"));
    if (!search->requirements->image)
        return dt_fail(err, DT_EINVAL, "--image with an arm64 AMI",
                       "%s is arm64, and the default image is for x86_64",
                       xml_text(type, "instanceType"));
    return 0;
}

static struct offer read_type(const struct xml *type)
{
    struct offer kind = offer_unknown(xml_text(type, "instanceType"));
    const struct xml *gpu = xml_first(type, "gpuInfo/gpus");
    kind.gpus = 0;
    if (strcasecmp(xml_text(gpu, "manufacturer"), "NVIDIA") == 0) {
        kind.gpu_name = xml_text(gpu, "name");
        kind.gpus = strtod(xml_text(gpu, "count"), NULL);
        kind.vram_gb = strtod(xml_text(gpu, "memoryInfo/sizeInMiB"), NULL) / 1024;
    }
    return kind;
}

/* The image's open driver needs Turing or later. */
static bool suits_the_image(const struct offer *kind)
{
    return kind->gpus >= 1 && !text_after(kind->id, "g2") && !text_after(kind->id, "g3") &&
           !text_after(kind->id, "p2") && !text_after(kind->id, "p3");
}

static bool has_name(struct pool *pool, const struct offer *kind, const char *typed)
{
    char *spaced = pool_string(pool, typed);
    for (char *at; (at = strchr(spaced, '_'));)
        *at = ' ';
    return kind->gpu_name && text_contains_any_case(pool_printf(pool, " %s ", kind->gpu_name),
                                                    pool_printf(pool, " %s ", spaced));
}

static struct strings named_types(const struct search *search)
{
    struct strings types = {0};
    for (size_t i = 0; i < search->order.types.count; i++) {
        const char *word = search->order.types.items[i];
        const char *type = pool_copy(search->pool, word, strcspn(word, "@"));
        if (!strings_contain(&types, type))
            strings_add(search->pool, &types, type);
    }
    return types;
}

static int describe_types(struct search *search, struct xml_list *rows, struct dt_err *err)
{
    struct pool *pool = search->pool;
    struct strings named = named_types(search), found = {0};
    struct aws_call call = {pool, AWS_EC2, search->order.place.region,
                            .action = "DescribeInstanceTypes"};
    aws_set(&call, "Filter.1.Name=instance-type");
    for (size_t i = 0; i < named.count; i++)
        aws_set(&call, "Filter.1.Value.%zu=%s", i + 1, named.items[i]);
    if (!named.count)
        STRINGS_ADD(pool, &call.fields, "Filter.1.Value.1=g*", "Filter.1.Value.2=p*");
    if (aws_query_all(&call, "instanceTypeSet", rows, err) < 0)
        return -1;
    for (size_t i = 0; i < rows->count && named.count; i++) {
        if (check_processor(search, rows->items[i], err) < 0)
            return -1;
        strings_add(pool, &found, xml_text(rows->items[i], "instanceType"));
    }
    for (size_t i = 0; i < named.count; i++)
        if (!strings_contain(&found, named.items[i]))
            return dt_fail(err, DT_EINVAL, "a type that `dtrain search --provider aws` shows",
                           "%s has no instance type %s", call.region, named.items[i]);
    return 0;
}

static int choose_types(struct search *search, struct dt_err *err)
{
    struct pool *pool = search->pool;
    const struct requirements *requirements = search->requirements;
    struct xml_list rows = {0};
    struct strings other_gpus = {0};
    bool is_gpu_known = !requirements->gpu_name;
    if (describe_types(search, &rows, err) < 0)
        return -1;
    for (size_t i = 0; i < rows.count; i++) {
        struct offer kind = read_type(rows.items[i]);
        if (!search->order.types.count &&
            !(runs(rows.items[i], "x86_64") && suits_the_image(&kind)))
            continue;
        if (requirements->gpu_name && !has_name(pool, &kind, requirements->gpu_name)) {
            if (kind.gpu_name && !strings_contain(&other_gpus, kind.gpu_name))
                strings_add(pool, &other_gpus, kind.gpu_name);
            continue;
        }
        is_gpu_known = true;
        if ((requirements->gpus && kind.gpus != (double)requirements->gpus) ||
            fmax(kind.vram_gb, 0) < requirements->vram_gb * VRAM_TOLERANCE)
            continue;
        POOL_APPEND(pool, search->kinds.items, search->kinds.count, kind);
        POOL_APPEND(pool, search->descriptions.items, search->descriptions.count, rows.items[i]);
        strings_add(pool, &search->types, kind.id);
        if (!runs(rows.items[i], "x86_64"))
            strings_add(pool, &search->arm_types, kind.id);
    }
    if (is_gpu_known)
        return 0;
    dt_err_set(err, DT_EINVAL, NULL, "no such instance in %s has a GPU named '%s'",
               search->order.place.region, requirements->gpu_name);
    if (other_gpus.count)
        dt_err_hint(err, "--gpu %s", strings_join(pool, &other_gpus, "|"));
    return -1;
}

/* Many users may rent and yet not read the price list. Spot prices do without it. */
static int find_terms(struct search *search, struct dt_err *err)
{
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;
    struct pool *pool = search->pool;
    const struct requirements *requirements = search->requirements;
    const char *region = search->order.place.region;
    struct aws_image image;
    if (aws_image_find(pool, region, requirements->image, &image, err) < 0 ||
        (requirements->spot
             ? aws_spot_prices(pool, region, search->types, &search->prices, err)
             : aws_on_demand_prices(pool, region, named_types(search), &search->prices, err)) < 0)
        return -1;
    for (size_t i = 0; i < search->types.count; i++)
        if (strings_contain(&search->arm_types, search->types.items[i]) != image.is_arm)
            return dt_fail(err, DT_EINVAL, "a type and an --image of one processor",
                           "%s cannot run %s", search->types.items[i], image.id);
    struct aws_disk_prices disk_prices;
    if (aws_disk_prices(pool, region, &disk_prices, err) < 0 &&
        !atomic_flag_test_and_set(&has_warned))
        say_warning("prices leave out the disk%s: %s", isnan(disk_prices.per_gb) ? "" : "'s speed",
                    err->msg);
    struct offer *common = &search->common;
    common->image = pool_printf(pool, "%s (%s)", image.id, image.name);
    common->disk_gb =
        fmax(requirements->disk_gb > 0 ? ceil(requirements->disk_gb) : DEFAULT_DISK_GB,
             image.least_disk_gb);
    for (size_t i = 0; i < search->kinds.count; i++) {
        struct aws_disk disk =
            aws_disk_for(&search->order, search->descriptions.items[i], common->disk_gb);
        search->kinds.items[i].disk_price_per_hour =
            aws_disk_cost(&disk_prices, disk, common->disk_gb);
    }
    return 0;
}

static bool has_subnet(const struct search *search, const char *zone)
{
    for (size_t i = 0; i < search->subnets.count; i++)
        if (text_equal(search->subnets.items[i].zone, zone))
            return true;
    return false;
}

static void add_offer(const struct search *search, struct offer offer, const char *zone,
                      struct offers *out)
{
    const struct requirements *requirements = search->requirements;
    double price = aws_price_of(&search->prices, offer.id, zone);
    if (isnan(price) || !has_subnet(search, zone) ||
        !aws_order_allows(&search->order, offer.id, zone) ||
        (requirements->bid > 0 && price > requirements->bid))
        return;
    offer.id = pool_printf(search->pool, "%s@%s", offer.id, zone);
    offer.location = offer.region = zone;
    offer.image = search->common.image;
    offer.disk_gb = search->common.disk_gb;
    offer.price_per_hour = price + fmax(offer.disk_price_per_hour, 0);
    if (requirements->spot) {
        offer.least_bid = price;
        offer.bid = fmax(requirements->bid, price);
    }
    if (requirements->max_price <= 0 || offer.price_per_hour <= requirements->max_price)
        POOL_APPEND(search->pool, out->items, out->count, offer);
}

int aws_search(struct provider *provider, const struct requirements *requirements,
               struct offers *out, struct dt_err *err)
{
    struct pool *pool = provider->pool;
    struct search search = {pool, .requirements = requirements};
    struct aws_order *order = &search.order;
    if (aws_order_read(pool, requirements, order, err) < 0 ||
        aws_subnets_find(pool, &order->place, order->subnets, &search.subnets, err) < 0 ||
        choose_types(&search, err) < 0)
        return -1;
    if (!search.types.count)
        return 0;
    struct aws_call call = {pool, AWS_EC2, order->place.region,
                            .action = "DescribeInstanceTypeOfferings"};
    STRINGS_ADD(pool, &call.fields, "LocationType=availability-zone",
                "Filter.1.Name=instance-type");
    for (size_t i = 0; i < search.types.count; i++)
        aws_set(&call, "Filter.1.Value.%zu=%s", i + 1, search.types.items[i]);
    struct xml_list sold = {0};
    if (find_terms(&search, err) < 0 ||
        aws_query_all(&call, "instanceTypeOfferingSet", &sold, err) < 0)
        return -1;
    for (size_t i = 0; i < sold.count; i++)
        for (size_t k = 0; k < search.kinds.count; k++)
            if (text_equal(search.kinds.items[k].id, xml_text(sold.items[i], "instanceType")))
                add_offer(&search, search.kinds.items[k], xml_text(sold.items[i], "location"), out);
    offers_sort_by_price(out);
    return 0;
}
