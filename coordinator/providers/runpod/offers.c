/* Searching the catalogue. An offer is so many GPUs of one type in one data centre. */
#include <ctype.h>
#include <math.h>
#include <string.h>

#include "common/text.h"
#include "common/units.h"
#include "coordinator/base/agent_binary.h"
#include "coordinator/machine/container_image.h"
#include "coordinator/machine/wishes.h"
#include "coordinator/providers/runpod/runpod.h"

#define HOURS_A_MONTH 720
#define PRICE_PER_GB_MONTH 0.10
#define STOPPED_PRICE_PER_GB_MONTH 0.20 /* of the volume alone */
#define LEAST_DISK_GB 10

/* The GPU types that catalogues have shown, as two lists in step. */
struct gpu_types {
    struct strings names, ids;
};

struct search {
    struct provider *provider;
    const struct requirements *requirements;
    int64_t gpus;
    struct strings countries, data_centres; /* both empty: anywhere */
    struct strings gpu_names;               /* empty: any */
};

double runpod_disk_price(double volume_gb, double container_gb, bool is_stopped)
{
    return (is_stopped ? volume_gb * STOPPED_PRICE_PER_GB_MONTH
                       : (volume_gb + container_gb) * PRICE_PER_GB_MONTH) /
           HOURS_A_MONTH;
}

/* Ids go COUNTRY-PLACE-N, as US-DE-1 in Delaware, or CONTINENT-COUNTRY-N. NULL if it is neither. */
static const char *country_of(struct pool *pool, const char *data_centre)
{
    static const char *const continents[] = {"EU", "EUR", "AP", "OC", "SEA", NULL};
    char *rest = pool_string(pool, data_centre);
    const char *first = text_split(&rest, '-'), *second = text_split(&rest, '-');
    const char *country = text_is_among(first, continents) ? second : first;
    return second && strlen(country) == 2 ? country : NULL;
}

void runpod_locate(struct pool *pool, const char *data_centre, struct offer *offer)
{
    const char *country = country_of(pool, data_centre);
    offer->region = pool_string(pool, data_centre);
    offer->location = country ? pool_printf(pool, "%s, %s", data_centre, country) : offer->region;
}

static char *with_replaced(struct pool *pool, const char *text, const char *old, char new)
{
    char *copy = pool_string(pool, text);
    for (char *at = copy; (at = strpbrk(at, old)); at++)
        *at = new;
    return copy;
}

/* `query` may be empty. Remembers the names of the types. */
static cJSON *read_catalogue(struct provider *provider, const char *query, struct dt_err *err)
{
    struct pool *pool = provider->pool;
    cJSON *reply = runpod_call(RUNPOD_REPEATABLE, "GET",
                               pool_printf(pool, "/catalog/gpus%s", query), NULL, err);
    if (reply && !cJSON_IsArray(json_get(reply, "gpus"))) {
        dt_err_set(err, DT_EPROTO, NULL, "RunPod's reply has no list of GPUs");
        json_free(&reply);
    }
    if (!provider->state)
        provider->state = POOL_NEW(pool, struct gpu_types, 1);
    struct gpu_types *types = provider->state;
    const cJSON *type;
    cJSON_ArrayForEach (type, json_get(reply, "gpus")) {
        const char *name = json_text(type, "name", ""), *id = json_text(type, "id", "");
        if (!*name || !*id || strings_contain(&types->names, name))
            continue;
        strings_add(pool, &types->names, pool_string(pool, name));
        strings_add(pool, &types->ids, pool_string(pool, id));
    }
    return reply;
}

static const char *find_gpu_id(const struct gpu_types *types, const char *name)
{
    for (size_t i = 0; types && i < types->names.count; i++)
        if (text_equal(types->names.items[i], name))
            return types->ids.items[i];
    return NULL;
}

const char *runpod_gpu_id(struct provider *provider, const struct offer *offer, struct dt_err *err)
{
    if (!find_gpu_id(provider->state, offer->gpu_name)) {
        AUTO(json_free) cJSON *catalogue = read_catalogue(provider, "", err);
        if (!catalogue)
            return NULL;
    }
    const char *id = find_gpu_id(provider->state, offer->gpu_name);
    if (!id)
        dt_err_set(err, DT_ENOTFOUND, NULL, "RunPod no longer has the %s", offer->gpu_name);
    return id;
}

/* Where no name fits, an id may: "A100 SXM4", as vast.ai has it, is in "NVIDIA A100-SXM4-80GB". */
static int choose_gpus(struct search *search, const char *typed, struct dt_err *err)
{
    struct pool *pool = search->provider->pool;
    const struct gpu_types *types = search->provider->state;
    search->gpu_names = wishes_gpus(pool, typed, types->names);
    if (search->gpu_names.count)
        return 0;
    for (size_t i = 0; i < types->ids.count; i++) {
        char *words = with_replaced(pool, types->ids.items[i], "-", ' ');
        if (wishes_gpus(pool, with_replaced(pool, typed, "-_", ' '), (struct strings){&words, 1})
                .count)
            strings_add(pool, &search->gpu_names, types->names.items[i]);
    }
    return search->gpu_names.count ? 0 : wishes_refuse_gpu("RunPod", typed, types->names, err);
}

static int choose_places(struct search *search, const char *typed, struct dt_err *err)
{
    struct pool *pool = search->provider->pool;
    char *rest = pool_string(pool, typed);
    for (char *place; (place = text_split(&rest, ','));) {
        if (strchr(place, '-')) {
            for (char *at = place; *at; at++)
                *at = (char)toupper((unsigned char)*at);
            strings_add(pool, &search->data_centres, text_trim(place));
        } else if (wishes_countries(pool, place, &search->countries, err) < 0) {
            dt_err_hint(err, "--region US,CA or --region EU, or a data centre such as EU-RO-1");
            return -1;
        }
    }
    return 0;
}

static bool is_wanted_place(const struct search *search, const char *data_centre)
{
    const char *country = country_of(search->provider->pool, data_centre);
    return !search->requirements->region || strings_contain(&search->data_centres, data_centre) ||
           (country && strings_contain(&search->countries, country));
}

static bool is_blackwell(const cJSON *type)
{
    static const char *const signs[] = {"Blackwell", "GeForce RTX 50", "B200", "B300", NULL};
    return text_mentions_any(json_text(type, "id", ""), signs);
}

/* All but its id and its place. */
static struct offer describe_type(const struct search *search, const cJSON *type)
{
    struct offer offer = offer_unknown(NULL);
    offer.gpu_name = pool_string(search->provider->pool, json_text(type, "name", ""));
    offer.image = container_image_for(search->requirements, is_blackwell(type));
    offer.gpus = (double)search->gpus;
    offer.vram_gb = json_number(type, "memory", NAN);
    offer.disk_gb = fmax(ceil(wishes_disk_gb(search->requirements)), LEAST_DISK_GB);
    offer.disk_price_per_hour = runpod_disk_price(offer.disk_gb, offer.disk_gb, false);
    offer.price_per_hour = json_number(json_get(type, "price"), "secure", NAN) * offer.gpus +
                           offer.disk_price_per_hour;
    offer.download_price_per_gb = offer.upload_price_per_gb = 0;
    return offer;
}

static bool is_wanted_type(const struct search *search, const cJSON *type,
                           const struct offer *offer)
{
    const struct requirements *asked = search->requirements;
    bool is_for_rent = *offer->gpu_name && offer->price_per_hour > offer->disk_price_per_hour &&
                       isfinite(offer->price_per_hour) &&
                       json_number(json_get(type, "maxCount"), "secure", INFINITY) >= offer->gpus;
    return is_for_rent && text_equal(json_text(type, "manufacturer", ""), "NVIDIA") &&
           (!asked->gpu_name || strings_contain(&search->gpu_names, offer->gpu_name)) &&
           (asked->vram_gb <= 0 || offer->vram_gb >= asked->vram_gb) &&
           (asked->max_price <= 0 || offer->price_per_hour <= asked->max_price + 1e-9);
}

static void add_data_centres(const struct search *search, const cJSON *type, struct offer offer,
                             struct offers *out)
{
    struct pool *pool = search->provider->pool;
    const struct strings *named = &search->requirements->names;
    const cJSON *centre;
    cJSON_ArrayForEach (centre, json_get(type, "dataCenters")) {
        const char *id = json_text(centre, "id", "");
        if (!text_is_name(id, RUNPOD_ID_LIMIT) || !is_wanted_place(search, id) ||
            text_equal(json_text(centre, "availability", "NONE"), "NONE"))
            continue;
        runpod_locate(pool, id, &offer);
        offer.id = pool_printf(pool, "%.0fx%s@%s", offer.gpus,
                               with_replaced(pool, offer.gpu_name, " ", '_'), id);
        if (!named->count || strings_contain(named, offer.id))
            POOL_APPEND(pool, out->items, out->count, offer);
    }
}

/* Stock is told for the hosts that have that CUDA, so each image needs a look of its own. */
static cJSON *read_stock(const struct search *search, const char *image, struct dt_err *err)
{
    struct pool *pool = search->provider->pool;
    double cuda = container_image_cuda(image);
    const char *query = pool_printf(
        pool, "?include=AVAILABILITY&product=POD&cloud=SECURE&count=%lld%s",
        (long long)search->gpus, cuda > 0 ? pool_printf(pool, "&minCudaVersion=%.1f", cuda) : "");
    return read_catalogue(search->provider, query, err);
}

/* Adds the offers that would get this image. Returns whether others are wanted too. */
static bool add_offers(const struct search *search, const cJSON *stock, const char *image,
                       struct offers *out)
{
    bool has_others = false;
    const cJSON *type;
    cJSON_ArrayForEach (type, json_get(stock, "gpus")) {
        struct offer offer = describe_type(search, type);
        if (!is_wanted_type(search, type, &offer))
            continue;
        if (text_equal(offer.image, image))
            add_data_centres(search, type, offer, out);
        else
            has_others = true;
    }
    return has_others;
}

static int read_wishes(struct search *search, struct dt_err *err)
{
    const struct requirements *asked = search->requirements;
    if (asked->spot)
        return dt_fail(err, DT_EUSAGE, "without --spot and --bid, or with --provider vast or aws",
                       "RunPod has no spot machines: its API takes no bids");
    search->gpus = MAX(asked->gpus, 1);
    for (size_t i = 0; i < asked->names.count; i++) {
        const char *name = asked->names.items[i];
        char *rest = pool_string(search->provider->pool, name);
        int64_t gpus;
        if (!strchr(name, '@') || !parse_count(text_split(&rest, 'x'), &gpus) || !gpus)
            return dt_fail(err, DT_EUSAGE,
                           "--gpu, --vram and --region, or an id such as 1xRTX_4090@EU-RO-1",
                           "RunPod has no query language, and '%.80s' is no offer's id", name);
        if ((i || asked->gpus) && gpus != search->gpus)
            return dt_fail(err, DT_EUSAGE, NULL, "offer %.80s does not have %lld GPU%s", name,
                           (long long)search->gpus, text_plural((size_t)search->gpus));
        search->gpus = gpus;
    }
    if (asked->region && choose_places(search, asked->region, err) < 0)
        return -1;
    return agent_binary_for(PLATFORM_X86, err) ? 0 : -1;
}

int runpod_search(struct provider *provider, const struct requirements *requirements,
                  struct offers *out, struct dt_err *err)
{
    struct search search = {provider, .requirements = requirements};
    if (read_wishes(&search, err) < 0)
        return -1;
    const char *image = container_image_for(requirements, false);
    AUTO(json_free) cJSON *stock = read_stock(&search, image, err);
    if (!stock || (requirements->gpu_name && choose_gpus(&search, requirements->gpu_name, err) < 0))
        return -1;
    if (add_offers(&search, stock, image, out)) {
        image = container_image_for(requirements, true);
        json_free(&stock);
        if (!(stock = read_stock(&search, image, err)))
            return -1;
        add_offers(&search, stock, image, out);
    }
    offers_sort_by_price(out);
    return 0;
}
