#include "coordinator/machine/distance.h"

#include <ctype.h>
#include <string.h>

#include "common/text.h"

/* Places between which a round trip is short. Capitals are countries. The rest are how the names
 * of clouds' regions begin. */
static const char *const continents[] = {
    "US CA MX us ca mx",
    "BR AR CL CO PE UY sa",
    ("AT BE BG CH CY CZ DE DK EE ES FI FR GB GR HR HU IE IS IT LT LU LV MD MT NL NO PL PT RO RS "
     "SE SI SK UA eu"),
    "CN HK ID IN JP KR MY PH SG TH TW VN ap",
    "AU NZ",
};

static bool same(const char *left, const char *right)
{
    return left && right && text_equal(left, right);
}

/* A location ends in its country, as "Texas, US" does. */
static const char *country_of(const struct offer *offer)
{
    size_t length = offer->location ? strlen(offer->location) : 0;
    const char *code = length >= 2 ? offer->location + length - 2 : NULL;
    bool stands_alone = length == 2 || (code && strchr(", ", code[-1]));
    return stands_alone && isupper((unsigned char)code[0]) ? code : NULL;
}

static const char *continent_of(const struct offer *offer)
{
    const char *place = country_of(offer) ? country_of(offer) : offer->region;
    for (size_t i = 0; place && i < COUNT_OF(continents); i++)
        for (size_t at = 0; at < strlen(continents[i]); at += 3)
            if (strncmp(continents[i] + at, place, 2) == 0)
                return continents[i];
    return NULL;
}

enum distance offers_distance(const struct offer *one, const struct offer *other)
{
    if (one->provider == other->provider && same(one->region, other->region))
        return SAME_REGION;
    if (same(country_of(one), country_of(other)))
        return SAME_COUNTRY;
    const char *here = continent_of(one), *there = continent_of(other);
    return here && there && here != there ? OVERSEAS : SAME_CONTINENT;
}
