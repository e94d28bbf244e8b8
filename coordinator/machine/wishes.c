#include "coordinator/machine/wishes.h"

#include <ctype.h>
#include <string.h>

#include "common/text.h"

#define DEFAULT_DISK_GB 100
#define DISK_TOLERANCE 0.95
#define PRICE_TOLERANCE 1.02

static const char european_union[] =
    "AT,BE,BG,CY,CZ,DE,DK,EE,ES,FI,FR,GR,HR,HU,IE,IT,LT,LU,LV,MT,NL,PL,PT,RO,SE,SI,SK";

double wishes_disk_gb(const struct requirements *requirements)
{
    return requirements->disk_gb > 0 ? requirements->disk_gb : DEFAULT_DISK_GB;
}

int wishes_countries(struct pool *pool, const char *typed, struct strings *codes,
                     struct dt_err *err)
{
    char *rest = pool_string(pool, typed);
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
            strings_add(pool, codes, text_equal(code, "UK") ? "GB" : code);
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

struct strings wishes_gpus(struct pool *pool, const char *typed, struct strings known)
{
    struct strings whole = {0}, partial = {0};
    for (size_t i = 0; i < known.count; i++) {
        const char *name = known.items[i];
        if (text_equal(squeezed(pool, name), squeezed(pool, typed)))
            strings_add(pool, &whole, name);
        else if (text_contains_any_case(pool_printf(pool, " %s ", name),
                                        pool_printf(pool, " %s ", typed)))
            strings_add(pool, &partial, name);
    }
    return whole.count ? whole : partial;
}

int wishes_refuse_gpu(const char *service, const char *typed, struct strings known,
                      struct dt_err *err)
{
    struct nearest nearest = {.typed = typed};
    for (size_t i = 0; i < known.count; i++)
        nearest_offer(&nearest, known.items[i]);
    dt_err_set(err, DT_EINVAL, "`dtrain search` shows names", "%s has no GPU named '%s'", service,
               typed);
    if (nearest.best)
        dt_err_hint(err, "--gpu '%s'", nearest.best);
    return -1;
}

const char *wishes_check_terms(struct pool *pool, const struct machine *machine)
{
    const struct offer *granted = &machine->terms;
    const struct requirements *asked = &machine->successor;
    if (granted->disk_gb > 0 && granted->disk_gb < asked->disk_gb * DISK_TOLERANCE)
        return pool_printf(pool, "it was given %.0f GB of disk, not %.0f", granted->disk_gb,
                           asked->disk_gb);
    if (asked->max_price > 0 && granted->price_per_hour > asked->max_price * PRICE_TOLERANCE)
        return pool_printf(pool, "it costs $%.3f an hour, over the limit of $%.3f",
                           granted->price_per_hour, asked->max_price);
    return NULL;
}
