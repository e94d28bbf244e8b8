/* Spot prices are EC2's own. All others come from the Price List service. */
#include "coordinator/providers/aws/internal.h"

#include <math.h>
#include <string.h>
#include <time.h>

#include "common/text.h"
#include "common/units.h"

#define HOURS_A_MONTH 730.0

enum {
    PAGE_LIMIT = 50
};

static const struct aws_price *find(const struct aws_prices *prices, const char *type,
                                    const char *zone)
{
    for (size_t i = 0; i < prices->count; i++)
        if (text_equal(prices->items[i].type, type) &&
            (!prices->items[i].zone || text_equal(prices->items[i].zone, zone)))
            return &prices->items[i];
    return NULL;
}

double aws_price_of(const struct aws_prices *prices, const char *type, const char *zone)
{
    const struct aws_price *price = find(prices, type, zone);
    return price ? price->dollars : NAN;
}

static bool is_superseded(const struct xml *row, const struct xml_list *rows)
{
    for (size_t i = 0; i < rows->count; i++) {
        const struct xml *other = rows->items[i];
        if (text_equal(xml_text(other, "instanceType"), xml_text(row, "instanceType")) &&
            text_equal(xml_text(other, "availabilityZone"), xml_text(row, "availabilityZone")) &&
            strcmp(xml_text(other, "timestamp"), xml_text(row, "timestamp")) > 0)
            return true;
    }
    return false;
}

int aws_spot_prices(struct pool *pool, const char *region, struct strings types,
                    struct aws_prices *out, struct dt_err *err)
{
    struct aws_call call = {pool, AWS_EC2, region, .action = "DescribeSpotPriceHistory"};
    char now[32];
    strftime(now, sizeof now, "%Y-%m-%dT%H:%M:%SZ",
             gmtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    aws_set(&call, "StartTime=%s", now);
    aws_set(&call, "ProductDescription.1=Linux/UNIX");
    for (size_t i = 0; i < types.count; i++)
        aws_set(&call, "InstanceType.%zu=%s", i + 1, types.items[i]);
    struct xml_list rows = {0};
    if (aws_query_all(&call, "spotPriceHistorySet", &rows, err) < 0)
        return -1;
    for (size_t i = 0; i < rows.count; i++) {
        const struct xml *row = rows.items[i];
        struct aws_price price = {xml_text(row, "instanceType"),
                                  .zone = xml_text(row, "availabilityZone")};
        if (parse_decimal(xml_text(row, "spotPrice"), &price.dollars) && !is_superseded(row, &rows))
            POOL_APPEND(pool, out->items, out->count, price);
    }
    return 0;
}

/* Each product is JSON within a string, with its terms under keys that cannot be foreseen. */
static void add_product(struct pool *pool, const char *text, struct aws_prices *out)
{
    AUTO(json_free) cJSON *json = cJSON_Parse(text);
    const cJSON *attributes = json_get(json_get(json, "product"), "attributes"), *term, *rate;
    struct aws_price price = {.type = pool_string(pool, json_text(attributes, "instanceType", ""))};
    cJSON_ArrayForEach (term, json_get(json_get(json, "terms"), "OnDemand")) {
        cJSON_ArrayForEach (rate, json_get(term, "priceDimensions")) {
            /* Throughput is sold by the MiB/s, and listed by the GiB/s. */
            double units = text_after(json_text(rate, "unit", ""), "GiBps") ? 1024 : 1;
            price.dollars =
                fmax(price.dollars, json_number(json_get(rate, "pricePerUnit"), "USD", 0) / units);
        }
    }
    if (price.dollars > 0)
        POOL_APPEND(pool, out->items, out->count, price);
}

/* `terms` are pairs of a field and its value, and end with NULL. */
static int get_products(struct pool *pool, const char *const *terms, struct aws_prices *out,
                        struct dt_err *err)
{
    struct aws_call call = {pool, AWS_PRICING, .action = "GetProducts"};
    AUTO(json_free) cJSON *body = cJSON_CreateObject();
    json_add_text(body, "ServiceCode", "AmazonEC2");
    for (cJSON *filters = cJSON_AddArrayToObject(body, "Filters"); *terms; terms += 2) {
        cJSON *filter = json_add_object(filters, NULL);
        json_add_text(filter, "Type", "TERM_MATCH");
        json_add_text(filter, "Field", terms[0]);
        json_add_text(filter, "Value", terms[1]);
    }
    for (int pages = 0; pages < PAGE_LIMIT; pages++) {
        AUTO(json_free) cJSON *page = aws_json(&call, body, err);
        const cJSON *product;
        if (!page)
            return -1;
        cJSON_ArrayForEach (product, json_get(page, "PriceList"))
            add_product(pool, cJSON_IsString(product) ? product->valuestring : "", out);
        if (!*json_text(page, "NextToken", ""))
            return 0;
        cJSON_DeleteItemFromObjectCaseSensitive(body, "NextToken");
        json_add_text(body, "NextToken", json_text(page, "NextToken", ""));
    }
    return dt_fail(err, DT_EPROTO, NULL, "the price list has not ended after %d pages", PAGE_LIMIT);
}

int aws_on_demand_prices(struct pool *pool, const char *region, struct strings types,
                         struct aws_prices *out, struct dt_err *err)
{
    for (size_t i = 0; i < MAX(types.count, 1); i++) {
        struct strings terms = {0};
        STRINGS_ADD(pool, &terms, "regionCode", region, "operatingSystem", "Linux", "tenancy",
                    "Shared", "preInstalledSw", "NA", "capacitystatus", "Used", "marketoption",
                    "OnDemand");
        if (types.count)
            STRINGS_ADD(pool, &terms, "instanceType", types.items[i]);
        else
            STRINGS_ADD(pool, &terms, "instanceFamily", "GPU instance");
        if (get_products(pool, (const char *const *)terms.items, out, err) < 0)
            return dt_wrap(err, "asking for on-demand prices");
    }
    return 0;
}

static int price_gp3(struct pool *pool, const char *region, const char *family, double *hourly,
                     struct dt_err *err)
{
    const char *terms[] = {"regionCode", region, "productFamily", family, "volumeApiName",
                           "gp3",        NULL};
    struct aws_prices monthly = {0};
    if (get_products(pool, terms, &monthly, err) < 0)
        return -1;
    if (!monthly.count)
        return dt_fail(err, DT_ENOTFOUND, NULL, "the price list has no '%s' for gp3 in %s", family,
                       region);
    *hourly = monthly.items[0].dollars / HOURS_A_MONTH;
    return 0;
}

int aws_disk_prices(struct pool *pool, const char *region, struct aws_disk_prices *out,
                    struct dt_err *err)
{
    *out = (struct aws_disk_prices){NAN, NAN, NAN};
    if (price_gp3(pool, region, "Storage", &out->per_gb, err) < 0 ||
        price_gp3(pool, region, "Provisioned Throughput", &out->per_mibps, err) < 0)
        return -1;
    return price_gp3(pool, region, "System Operation", &out->per_iops, err);
}
