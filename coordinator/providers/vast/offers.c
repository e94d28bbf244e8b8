/* Searching for offers. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/text.h"
#include "common/units.h"
#include "coordinator/agent_binary.h"
#include "coordinator/providers/vast/query.h"
#include "coordinator/providers/vast/vast.h"

/* One PyTorch release in two builds: the older CUDA runs on more hosts, but not on Blackwell. */
#define DEFAULT_IMAGE "pytorch/pytorch:2.13.0-cuda12.6-cudnn9-runtime"
#define BLACKWELL_IMAGE "pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime"
#define BLACKWELL_CAPABILITY 1000

#define DEFAULT_DISK_GB 100
#define BID_MARGIN 1.15
#define LOWEST_BID 0.001
/* "24 GB" cards report from 22,731 MB up; a 22 GB one reports 22,528. */
#define MB_PER_ADVERTISED_GB 940
#define PORTS_NEEDED 3 /* SSH and the agent's two */
#define HOURS_A_MONTH 720

static const char european_union[] =
    "AT,BE,BG,CY,CZ,DE,DK,EE,ES,FI,FR,GR,HR,HU,IE,IT,LT,LU,LV,MT,NL,PL,PT,RO,SE,SI,SK";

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
    offer.download_mbps = json_number(row, "inet_down", NAN);
    offer.upload_mbps = json_number(row, "inet_up", NAN);
    offer.download_price_per_gb = json_number(row, "inet_down_cost", NAN);
    offer.upload_price_per_gb = json_number(row, "inet_up_cost", NAN);
    return offer;
}

/* From a name such as "...-cuda12.6-..." or "nvidia/cuda:12.4.1-...". 0 if it does not say. */
static double cuda_needed(const char *image)
{
    for (const char *at = image; (at = strstr(at, "cuda")); at++) {
        const char *version = at + 4 + (at[4] == '-' || at[4] == ':');
        double number = isdigit((unsigned char)*version) ? strtod(version, NULL) : 0;
        if (number > 0)
            return number >= 100 ? floor(number) / 10 : number; /* "cuda121" is 12.1 */
    }
    return 0;
}

static double disk_wanted(const struct want *want)
{
    return want->disk_gb > 0 ? want->disk_gb : DEFAULT_DISK_GB;
}

static void at_least(cJSON *filters, const char *field, double least)
{
    if (least > json_number(json_get(filters, field), "gte", 0))
        query_set(filters, field, "gte", cJSON_CreateNumber(least));
}

static void at_most(cJSON *filters, const char *field, double most)
{
    if (most > 0 && most < json_number(json_get(filters, field), "lte", INFINITY))
        query_set(filters, field, "lte", cJSON_CreateNumber(most));
}

static int filter_regions(struct pool *pool, const char *regions, cJSON *filters,
                          struct dt_err *err)
{
    cJSON *codes = cJSON_CreateArray();
    query_set(filters, "geolocation", "in", codes);
    char *rest = pool_string(pool, regions);
    for (char *code; (code = text_split(&rest, ','));) {
        code = text_trim(code);
        if (strlen(code) != 2)
            return dt_fail(err, DT_EUSAGE, "--region US,CA or --region EU",
                           "'%s' is not a two-letter country code", code);
        for (size_t i = 0; i < 2; i++)
            code[i] = (char)toupper((unsigned char)code[i]);
        if (text_equal(code, "EU"))
            rest = pool_printf(pool, "%s%s%s", european_union, rest ? "," : "", rest ? rest : "");
        else
            json_add_text(codes, NULL, text_equal(code, "UK") ? "GB" : code);
    }
    return 0;
}

static char *squeezed(struct pool *pool, const char *name)
{
    char *out = pool_string(pool, name), *end = out;
    for (; *name; name++)
        if (isalnum((unsigned char)*name))
            *end++ = (char)tolower((unsigned char)*name);
    *end = '\0';
    return out;
}

/* The service matches names exactly and says nothing of a wrong one, so they are looked up. A name
 * that is not a whole one, such as "A100", means all that have it as a word. */
static int filter_gpu_names(struct provider *provider, const char *typed, cJSON *filters,
                            struct dt_err *err)
{
    struct pool *pool = provider->pool;
    AUTO(json_free)
    cJSON *reply = vast_call(provider, VAST_PUBLIC, "GET", "/api/v0/gpu_names/unique/", NULL, err);
    if (!reply)
        return -1;
    struct strings whole = {0}, partial = {0};
    struct nearest nearest = {.typed = typed};
    const cJSON *known;
    cJSON_ArrayForEach (known, json_get(reply, "gpu_names")) {
        const char *name = cJSON_IsString(known) ? known->valuestring : "";
        nearest_offer(&nearest, name);
        if (text_equal(squeezed(pool, name), squeezed(pool, typed)))
            strings_add(pool, &whole, name);
        else if (text_contains_any_case(pool_printf(pool, " %s ", name),
                                        pool_printf(pool, " %s ", typed)))
            strings_add(pool, &partial, name);
    }
    const struct strings *names = whole.count ? &whole : &partial;
    if (names->count == 0) {
        dt_err_set(err, DT_EINVAL, NULL, "vast.ai has no GPU named '%s'", typed);
        dt_err_hint(err, nearest.best ? "--gpu '%s'" : "`dtrain search` shows names%s",
                    nearest.best ? nearest.best : "");
        return -1;
    }
    query_set(filters, "gpu_name", "in",
              cJSON_CreateStringArray((const char *const *)names->items, (int)names->count));
    return 0;
}

/* Another processor than dtrain's own must be asked for, as the image has to suit it too. */
static int filter_processor(const struct want *want, cJSON *filters, struct dt_err *err)
{
    const char *asked = json_text(json_get(filters, "cpu_arch"), "eq", NULL);
    bool on_arm =
        asked ? text_equal(asked, "arm64") : text_equal(agent_binary_own()->platform, PLATFORM_ARM);
    if (asked && !on_arm && !text_equal(asked, "amd64"))
        return dt_fail(err, DT_EUSAGE, NULL, "cpu_arch is amd64 or arm64, not '%.40s'", asked);
    if (asked && on_arm && !want->image)
        return dt_fail(err, DT_EINVAL, "--image with an arm64 image",
                       "the default image is for x86_64");
    query_set(filters, "cpu_arch", "eq", cJSON_CreateString(on_arm ? "arm64" : "amd64"));
    return agent_binary_for(on_arm ? PLATFORM_ARM : PLATFORM_X86, err) ? 0 : -1;
}

/* What a machine must have for dtrain to work on it, whatever else is asked. */
static void filter_necessities(const struct want *want, cJSON *filters)
{
    at_least(filters, "num_gpus", 1);
    at_least(filters, "direct_port_count", PORTS_NEEDED);
    at_least(filters, "disk_space", disk_wanted(want));
    at_least(filters, "cuda_max_good", cuda_needed(want->image ? want->image : DEFAULT_IMAGE));
}

static int build_filters(struct provider *provider, const struct want *want, cJSON *filters,
                         struct dt_err *err)
{
    if (!want_is_by_name(want, true)) {
        query_set(filters, "verified", "eq", cJSON_CreateTrue());
        query_set(filters, "external", "eq", cJSON_CreateFalse());
        query_set(filters, "rentable", "eq", cJSON_CreateTrue());
        if (query_parse(strings_join(provider->pool, &want->names, " "), filters, err) < 0)
            return -1;
    }
    if (filter_processor(want, filters, err) < 0)
        return -1;
    filter_necessities(want, filters);
    at_least(filters, "gpu_ram", want->vram_gb * MB_PER_ADVERTISED_GB);
    at_least(filters, "reliability", want->min_reliability);
    at_most(filters, "dph_total", want->max_price);
    at_most(filters, "min_bid", want->bid);
    if (want->gpus)
        query_set(filters, "num_gpus", "eq", cJSON_CreateNumber((double)want->gpus));
    if (want->region && filter_regions(provider->pool, want->region, filters, err) < 0)
        return -1;
    return want->gpu_name ? filter_gpu_names(provider, want->gpu_name, filters, err) : 0;
}

static cJSON *ask(struct provider *provider, const struct want *want, const cJSON *filters,
                  struct dt_err *err)
{
    AUTO(json_free) cJSON *body = cJSON_Duplicate(filters, true);
    /* Only about 64 rows come back, so the service must do the sorting. */
    cJSON_AddItemToObject(body, "order", cJSON_Parse("[[\"dph_total\", \"asc\"]]"));
    json_add_text(body, "type", want->spot ? "bid" : "on-demand");
    json_add_number(body, "allocated_storage", disk_wanted(want));
    json_add_number(body, "limit", 256);
    cJSON *reply = vast_call(provider, VAST_PUBLIC, "POST", "/api/v0/bundles/", body, err);
    if (reply && !cJSON_IsArray(json_get(reply, "offers"))) {
        dt_err_set(err, DT_EPROTO, NULL, "vast.ai's reply has no list of offers");
        json_free(&reply);
    }
    return reply;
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

static void set_price(const struct want *want, const cJSON *row, struct offer *offer)
{
    double disk =
        json_number(row, "storage_total_cost",
                    offer->disk_gb * json_number(row, "storage_cost", NAN) / HOURS_A_MONTH);
    if (!want->spot) {
        offer->price_per_hour =
            json_number(row, "dph_total", json_number(row, "dph_base", NAN) + disk);
        return;
    }
    double floor_bid = json_number(row, "min_bid", NAN);
    offer->bid = want->bid > 0 ? cap_bid(want->bid, want->max_price, disk)
                               : vast_bid_for(floor_bid, want->max_price, disk);
    offer->price_per_hour = offer->bid >= floor_bid ? offer->bid + disk : NAN;
}

/* Returns the field that rules the offer out, or NULL. The service does not always obey filters. */
static const char *read_offer(struct pool *pool, const struct want *want, const cJSON *filters,
                              const cJSON *row, struct offer *offer)
{
    *offer = vast_read_terms(pool, row);
    bool blackwell = json_number(row, "compute_cap", 0) >= BLACKWELL_CAPABILITY;
    offer->image = want->image ? want->image : blackwell ? BLACKWELL_IMAGE : DEFAULT_IMAGE;
    offer->disk_gb = disk_wanted(want);
    set_price(want, row, offer);
    const char *objection = query_objection(filters, row);
    if (!objection && json_number(row, "cuda_max_good", 0) < cuda_needed(offer->image))
        return "cuda_max_good";
    if (!objection && (!offer->id || !(offer->price_per_hour >= 0) ||
                       (want->max_price > 0 && offer->price_per_hour > want->max_price + 1e-9)))
        return "dph_total";
    return objection;
}

static const char *in_plain_words(const char *field)
{
    static const char *const reasons[][2] = {
        {"cuda_max_good", "its driver is too old for the image"},
        {"direct_port_count", "it has too few ports for SSH and the agent"},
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

static int look_up_ids(struct provider *provider, const struct want *want, const cJSON *filters,
                       struct offers *out, struct dt_err *err)
{
    AUTO(json_free) cJSON *by_id = cJSON_CreateObject();
    const char *list = strings_join(provider->pool, &want->names, ",");
    if (query_parse(pool_printf(provider->pool, "id in [%s]", list), by_id, err) < 0)
        return -1;
    AUTO(json_free) cJSON *reply = ask(provider, want, by_id, err);
    for (size_t i = 0; reply && i < want->names.count; i++) {
        const char *id = want->names.items[i];
        const cJSON *row;
        cJSON_ArrayForEach (row, json_get(reply, "offers"))
            if (json_number(row, "id", -1) == strtod(id, NULL))
                break;
        if (!row)
            return dt_fail(err, DT_ENOTFOUND, "`dtrain search` for others",
                           "offer %s is not on the market", id);
        struct offer offer;
        const char *objection = read_offer(provider->pool, want, filters, row, &offer);
        if (objection)
            return dt_fail(err, DT_EINVAL, NULL, "offer %s will not do: %s", id,
                           in_plain_words(objection));
        POOL_APPEND(provider->pool, out->items, out->count, offer);
    }
    return reply ? 0 : -1;
}

int vast_search(struct provider *provider, const struct want *want, struct offers *out,
                struct dt_err *err)
{
    AUTO(json_free) cJSON *filters = cJSON_CreateObject();
    if (build_filters(provider, want, filters, err) < 0)
        return -1;
    if (want_is_by_name(want, true))
        return look_up_ids(provider, want, filters, out, err);
    /* The service holds a query's price against the floor, and we bid more than that. */
    struct want capped = *want;
    const cJSON *bounds = json_get(filters, "dph_total");
    double bound = MIN(json_number(bounds, "lte", INFINITY), json_number(bounds, "lt", INFINITY));
    capped.max_price = isfinite(bound) ? bound : 0;
    want = &capped;
    AUTO(json_free) cJSON *reply = ask(provider, want, filters, err);
    const cJSON *row;
    cJSON_ArrayForEach (row, json_get(reply, "offers")) {
        struct offer offer;
        if (!read_offer(provider->pool, want, filters, row, &offer))
            POOL_APPEND(provider->pool, out->items, out->count, offer);
    }
    offers_sort_by_price(out);
    return reply ? 0 : -1;
}
