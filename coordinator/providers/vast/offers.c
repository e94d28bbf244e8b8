/* Searching for offers. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/text.h"
#include "coordinator/machine/bad_hosts.h"
#include "coordinator/machine/container_image.h"
#include "coordinator/machine/wishes.h"
#include "coordinator/providers/vast/query.h"
#include "coordinator/providers/vast/vast.h"

#define BLACKWELL_CAPABILITY 1000

#define BID_MARGIN 1.15
#define LOWEST_BID 0.001
#define HOURS_A_MONTH 720
#define LATEST_DATE 1e11

/* An account may be sent only so many offers a day: 20,000, as far as is known. A supervisor that
 * searches all day keeps to half of that. */
#define ROWS_A_DAY 10000
enum {
    ROWS_FOR_A_PRICE = 4,
    ROWS_FOR_A_NODE = 4,
    LEAST_ROWS = 32,
    MOST_ROWS = 64, /* beyond which the service may cut a reply short */
    SPARE_HOSTS = 8,
    PAGE_LIMIT = 32,
};

const char *vast_read_id(struct pool *pool, const cJSON *row, const char *key)
{
    double id = json_number(row, key, -1);
    return id >= 0 && id < 1e15 ? pool_printf(pool, "%.0f", fabs(id)) : NULL;
}

static const char *read_text(struct pool *pool, const cJSON *row, const char *key)
{
    const char *text = text_trim(pool_string(pool, json_text(row, key, "")));
    text += strspn(text, ", "); /* a location may be ", US" */
    return *text ? text : NULL;
}

struct offer vast_read_terms(struct pool *pool, const cJSON *row)
{
    struct offer offer = offer_unknown(vast_read_id(pool, row, "id"));
    offer.host = vast_read_id(pool, row, "machine_id");
    offer.gpu_name = read_text(pool, row, "gpu_name");
    offer.location = read_text(pool, row, "geolocation");
    offer.region = query_country(offer.location) ? query_country(offer.location) : offer.location;
    offer.image = read_text(pool, row, "image_uuid");
    offer.gpus = json_number(row, "num_gpus", NAN);
    offer.vram_gb = round(json_number(row, "gpu_ram", NAN) / 102.4) / 10;
    offer.disk_gb = json_number(row, "disk_space", NAN);
    offer.reliability = json_number(row, "reliability2", json_number(row, "reliability", NAN));
    offer.price_per_hour = json_number(row, "dph_total", NAN);
    offer.disk_price_per_hour = json_number(row, "storage_total_cost", NAN);
    offer.least_bid = json_number(row, "min_bid", NAN);
    offer.ends_at = floor(fmin(fmax(json_number(row, "end_date", 0), 0), LATEST_DATE));
    offer.download_mbps = json_number(row, "inet_down", NAN);
    offer.upload_mbps = json_number(row, "inet_up", NAN);
    offer.download_price_per_gb = json_number(row, "inet_down_cost", NAN);
    offer.upload_price_per_gb = json_number(row, "inet_up_cost", NAN);
    return offer;
}

static double cap_bid(double bid, double max_price, double disk_price)
{
    return MAX(max_price > 0 ? MIN(bid, floor((max_price - disk_price) * 1e4) / 1e4) : bid,
               LOWEST_BID);
}

double vast_bid_for(double floor_bid, double max_price, double disk_price)
{
    return isnan(floor_bid)
               ? NAN
               : cap_bid(ceil(floor_bid * BID_MARGIN * 1e4 - 1e-6) / 1e4, max_price, disk_price);
}

static void set_price(const struct requirements *requirements, const cJSON *row,
                      struct offer *offer)
{
    double disk =
        json_number(row, "storage_total_cost",
                    offer->disk_gb * json_number(row, "storage_cost", NAN) / HOURS_A_MONTH);
    if (!requirements->spot) {
        offer->price_per_hour =
            json_number(row, "dph_total", json_number(row, "dph_base", NAN) + disk);
        return;
    }
    double floor_bid = json_number(row, "min_bid", NAN);
    offer->bid = requirements->bid > 0 ? cap_bid(requirements->bid, requirements->max_price, disk)
                                       : vast_bid_for(floor_bid, requirements->max_price, disk);
    offer->price_per_hour = offer->bid >= floor_bid ? offer->bid + disk : NAN;
}

/* Returns the field that rules the offer out, or NULL. The service does not always obey filters. */
static const char *read_offer(struct pool *pool, const struct requirements *requirements,
                              const cJSON *filters, const cJSON *row, struct offer *offer)
{
    *offer = vast_read_terms(pool, row);
    bool blackwell = json_number(row, "compute_cap", 0) >= BLACKWELL_CAPABILITY;
    offer->image = container_image_for(requirements, blackwell);
    offer->disk_gb = wishes_disk_gb(requirements);
    set_price(requirements, row, offer);
    const char *objection = query_objection(filters, row);
    if (!objection && json_number(row, "cuda_max_good", 0) < container_image_cuda(offer->image))
        return "cuda_max_good";
    if (!objection &&
        (!offer->id || !(offer->price_per_hour >= 0) ||
         (requirements->max_price > 0 && offer->price_per_hour > requirements->max_price + 1e-9)))
        return "dph_total";
    return objection;
}

static const char *in_plain_words(const char *field)
{
    static const char *const reasons[][2] = {
        {"cuda_max_good", "its driver is too old for the image"},
        {"direct_port_count", "it has too few ports for SSH and the agent"},
        {"duration", "its rental would end within two hours, or before --max-hours"},
        {"disk_space", "it has less disk than --disk"},
        {"dph_total", "its price is unknown or above --max-price"},
        {"min_bid", "its lowest bid is above --bid"},
        {"cpu_arch", "its processor is another, which only a query such as cpu_arch=arm64 admits"},
    };
    for (size_t i = 0; i < COUNT_OF(reasons); i++)
        if (text_equal(field, reasons[i][0]))
            return reasons[i][1];
    return "it does not meet the other flags";
}

static cJSON *ask(struct provider *provider, const struct requirements *requirements,
                  const cJSON *filters, int rows, struct dt_err *err)
{
    AUTO(json_free) cJSON *body = cJSON_Duplicate(filters, true);
    cJSON_AddItemToObject(body, "order", cJSON_Parse("[[\"dph_total\", \"asc\"]]"));
    json_add_text(body, "type", requirements->spot ? "bid" : "on-demand");
    json_add_number(body, "allocated_storage", wishes_disk_gb(requirements));
    json_add_number(body, "limit", rows);
    cJSON *reply = vast_call(provider, VAST_PUBLIC, "POST", "/api/v0/bundles/", body, err);
    if (reply && !cJSON_IsArray(json_get(reply, "offers"))) {
        dt_err_set(err, DT_EPROTO, NULL, "vast.ai's reply has no list of offers");
        json_free(&reply);
    }
    provider->search_pause_ms +=
        cJSON_GetArraySize(json_get(reply, "offers")) * SECONDS(SECONDS_A_DAY) / ROWS_A_DAY;
    return reply;
}

static int look_up_id(struct provider *provider, const struct requirements *requirements,
                      const cJSON *filters, const char *id, struct offers *out, struct dt_err *err)
{
    AUTO(json_free) cJSON *by_id = cJSON_CreateObject();
    double number = strtod(id, NULL);
    query_set(by_id, "ask_contract_id", "eq", cJSON_CreateNumber(number));
    AUTO(json_free) cJSON *reply = ask(provider, requirements, by_id, ROWS_FOR_A_PRICE, err);
    if (!reply)
        return -1;
    const cJSON *row;
    cJSON_ArrayForEach (row, json_get(reply, "offers"))
        if (json_number(row, "id", -1) == number)
            break;
    if (!row)
        return dt_fail(err, DT_ENOTFOUND, "`dtrain search` for others",
                       "offer %s is not on the market", id);
    struct offer offer;
    const char *objection = read_offer(provider->pool, requirements, filters, row, &offer);
    if (objection)
        return dt_fail(err, DT_EINVAL, NULL, "offer %s will not do: %s", id,
                       in_plain_words(objection));
    POOL_APPEND(provider->pool, out->items, out->count, offer);
    return 0;
}

/* A renter takes one offer from each host, and none from a bad one. */
static size_t count_good_hosts(const struct provider *provider, struct offers offers)
{
    AUTO(pool_free) struct pool pool = {0};
    offers.items = pool_copy(&pool, offers.items, offers.count * sizeof *offers.items);
    for (size_t i = 0; i < offers.count; i++)
        offers.items[i].provider = provider->ops;
    bad_hosts_drop(&offers);
    struct strings hosts = {0};
    for (const struct offer *offer = offers.items; offer < offers.items + offers.count; offer++)
        if (!offer->host || !strings_contain(&hosts, offer->host))
            strings_add(&pool, &hosts, offer->host ? offer->host : "");
    return hosts.count;
}

/* A search has no next page, so the next one leaves out the hosts of this. Returns whether any of
 * them is new. */
static bool leave_out_hosts(cJSON *filters, const cJSON *rows)
{
    if (!json_get(json_get(filters, "machine_id"), "notin"))
        query_set(filters, "machine_id", "notin", cJSON_CreateArray());
    cJSON *hosts = json_get(json_get(filters, "machine_id"), "notin");
    int before = cJSON_GetArraySize(hosts);
    const cJSON *row, *known;
    cJSON_ArrayForEach (row, rows) {
        double host = json_number(row, "machine_id", -1);
        cJSON_ArrayForEach (known, hosts)
            if (cJSON_GetNumberValue(known) == host)
                break;
        if (!known && host >= 0)
            json_add_number(hosts, NULL, host);
    }
    return cJSON_GetArraySize(hosts) > before;
}

/* Reads on from the cheapest, until there are enough to choose from or no more. */
static int gather(struct provider *provider, const struct requirements *requirements,
                  cJSON *filters, struct offers *out, struct dt_err *err)
{
    size_t nodes = (size_t)MAX(requirements->count, 1);
    size_t enough = requirements->is_for_price ? 1 : nodes + SPARE_HOSTS;
    int asked = requirements->is_for_price
                    ? ROWS_FOR_A_PRICE
                    : (int)MIN(MAX(nodes * ROWS_FOR_A_NODE, LEAST_ROWS), MOST_ROWS);
    for (size_t page = 0; page < PAGE_LIMIT + nodes / ROWS_FOR_A_NODE; page++) {
        AUTO(json_free) cJSON *reply = ask(provider, requirements, filters, asked, err);
        if (!reply)
            return out->count && count_good_hosts(provider, *out) >= nodes ? 0 : -1;
        const cJSON *rows = json_get(reply, "offers"), *row;
        cJSON_ArrayForEach (row, rows) {
            struct offer offer;
            if (!read_offer(provider->pool, requirements, filters, row, &offer))
                POOL_APPEND(provider->pool, out->items, out->count, offer);
        }
        bool has_enough = out->count && count_good_hosts(provider, *out) >= enough;
        if (has_enough || cJSON_GetArraySize(rows) < asked || !leave_out_hosts(filters, rows))
            break;
    }
    return 0;
}

int vast_search(struct provider *provider, const struct requirements *requirements,
                struct offers *out, struct dt_err *err)
{
    AUTO(json_free) cJSON *filters = cJSON_CreateObject();
    provider->search_pause_ms = 0;
    if (vast_build_filters(provider, requirements, filters, err) < 0)
        return -1;
    if (requirements_are_by_name(requirements, true)) {
        for (size_t i = 0; i < requirements->names.count; i++)
            if (look_up_id(provider, requirements, filters, requirements->names.items[i], out,
                           err) < 0)
                return -1;
        return 0;
    }
    /* The service holds a query's price against the floor, and we bid more than that. */
    struct requirements capped = *requirements;
    const cJSON *bounds = json_get(filters, "dph_total");
    double bound = MIN(json_number(bounds, "lte", INFINITY), json_number(bounds, "lt", INFINITY));
    capped.max_price = isfinite(bound) ? bound : 0;
    int result = gather(provider, &capped, filters, out, err);
    offers_sort_by_price(out);
    return result;
}
