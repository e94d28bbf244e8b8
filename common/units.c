#include "common/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/text.h"

#define DIGITS "0123456789"
#define LARGEST 1e15 /* leaves room to add to a clock or an offset */

bool parse_count(const char *text, int64_t *value)
{
    size_t digits = strspn(text, DIGITS);
    if (digits == 0 || digits > 18 || text[digits])
        return false;
    *value = strtoll(text, NULL, 10);
    return true;
}

/* Unlike strtod alone, takes no sign, exponent, hexadecimal or "nan". */
static const char *take_decimal(const char *text, double *value)
{
    char *end;
    *value = strtod(text, &end);
    return end > text && end == text + strspn(text, DIGITS ".") && *value < LARGEST ? end : NULL;
}

bool parse_decimal(const char *text, double *value)
{
    const char *end = take_decimal(text, value);
    return end && !*end;
}

bool parse_quantity(const char *text, double *value)
{
    static const struct {
        const char *name;
        double scale;
    } units[] = {{"", 1}, {"K", 1e3}, {"M", 1e6}, {"B", 1e9}, {"G", 1e9}, {"T", 1e12}};
    char *end;
    *value = strtod(text, &end);
    if (!isdigit((unsigned char)*text) || end != text + strspn(text, DIGITS ".eE"))
        return false;
    for (size_t i = 0; i < COUNT_OF(units); i++)
        if (strcasecmp(end, units[i].name) == 0)
            return (*value *= units[i].scale) < LARGEST;
    return false;
}

static const char *take_time_unit(const char *text, double *scale)
{
    static const struct {
        const char *name;
        double ms;
    } units[] = {{"ms", 1}, {"s", 1e3}, {"min", 6e4}, {"m", 6e4}, {"h", 36e5}, {"d", 864e5}};
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        if (text_after(text, units[i].name)) {
            *scale = units[i].ms;
            return text + strlen(units[i].name);
        }
    }
    return NULL;
}

bool parse_duration(const char *text, int64_t *ms)
{
    double total = 0, amount, scale;
    if (parse_decimal(text, &amount)) {
        total = amount * 1e3;
    } else {
        do {
            if (!(text = take_decimal(text, &amount)) || !(text = take_time_unit(text, &scale)))
                return false;
            total += amount * scale;
        } while (*text);
    }
    if (total >= LARGEST)
        return false;
    *ms = (int64_t)total;
    return true;
}

bool parse_size(const char *text, int64_t *bytes)
{
    static const char prefixes[] = "KMGT";
    double amount;
    if (!(text = take_decimal(text, &amount)))
        return false;
    const char *prefix = *text ? strchr(prefixes, toupper((unsigned char)*text)) : NULL;
    if (prefix) {
        amount *= (double)((uint64_t)1024 << (10 * (prefix - prefixes)));
        text += text[1] == 'i' ? 2 : 1;
    }
    if ((*text && strcasecmp(text, "B") != 0) || amount >= LARGEST)
        return false;
    *bytes = (int64_t)amount;
    return true;
}

struct formatted format_size(uint64_t bytes)
{
    static const char *const names[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double amount = (double)bytes;
    size_t unit = 0;
    for (; amount >= 1024 && unit + 1 < COUNT_OF(names); unit++)
        amount /= 1024;
    struct formatted out;
    snprintf(out.text, sizeof out.text, "%.*f %s", unit && amount < 10, amount, names[unit]);
    return out;
}

struct formatted format_duration(int64_t ms)
{
    int64_t seconds = ms / 1000, minutes = seconds / 60, hours = minutes / 60;
    int64_t major = hours ? hours : minutes ? minutes : seconds;
    int minor = (int)((hours ? minutes : minutes ? seconds : 0) % 60);
    const char *letters = hours ? "hm" : minutes ? "ms" : "s";
    struct formatted out;
    if (minor)
        snprintf(out.text, sizeof out.text, "%" PRId64 "%c%02d%c", major, letters[0], minor,
                 letters[1]);
    else
        snprintf(out.text, sizeof out.text, "%" PRId64 "%c", major, letters[0]);
    return out;
}
