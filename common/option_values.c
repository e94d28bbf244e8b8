/* A flag's value, from text and back to it. */
#include "common/options.h"

#include <string.h>

#include "common/clock.h"
#include "common/text.h"
#include "common/units.h"

bool option_is_list(enum option_kind kind)
{
    return kind == OPTION_REPEATED || kind == OPTION_WORDS;
}

/* In the largest unit that loses nothing. */
static const char *write_number(struct pool *pool, enum option_kind kind, double number)
{
    static const struct {
        enum option_kind kind;
        int64_t size;
        const char *suffix;
    } units[] = {
        {OPTION_DURATION, MINUTES(60), "h"},
        {OPTION_DURATION, MINUTES(1), "m"},
        {OPTION_DURATION, SECONDS(1), "s"},
        {OPTION_DURATION, 1, "ms"},
        {OPTION_SIZE, MIB, "M"},
    };
    if (kind == OPTION_DECIMAL) {
        char *text = pool_printf(pool, "%.12f", number), *end = text + strlen(text);
        while (end[-1] == '0')
            end--;
        return pool_copy(pool, text, (size_t)(end - text) - (end[-1] == '.'));
    }
    long long whole = (long long)number;
    for (size_t i = 0; i < COUNT_OF(units) && whole; i++)
        if (units[i].kind == kind && whole % units[i].size == 0)
            return pool_printf(pool, "%lld%s", whole / units[i].size, units[i].suffix);
    return pool_printf(pool, "%lld", whole);
}

static int check_bounds(struct pool *pool, const struct option_spec *spec, double number,
                        const char *value, struct dt_err *err)
{
    bool is_too_low = number < spec->least && !(spec->zero_is_off && number == 0);
    bool is_too_high = spec->most > 0 && number > spec->most;
    if (!is_too_low && !is_too_high)
        return 0;
    const char *least = write_number(pool, spec->kind, spec->least),
               *most = write_number(pool, spec->kind, spec->most), *bounds;
    if (spec->least >= 1 && spec->most > 0)
        bounds = pool_printf(pool, "from %s to %s", least, most);
    else if (is_too_high)
        bounds = pool_printf(pool, "at most %s", most);
    else if (spec->least == ABOVE_ZERO)
        bounds = "above 0";
    else
        bounds = pool_printf(pool, "%sat least %s", spec->zero_is_off ? "0, or " : "", least);
    return dt_fail(err, DT_EUSAGE, NULL, "is %s, not '%s'", bounds, value);
}

static int refuse(const char *expected, const char *value, struct dt_err *err)
{
    return dt_fail(err, DT_EUSAGE, NULL, "takes %s, not '%s'", expected, value);
}

static int store_choice(struct pool *pool, const struct option_spec *spec, const char *value,
                        const char **field, struct dt_err *err)
{
    struct strings earlier = {0};
    char *rest = pool_string(pool, spec->value_name);
    const char *last = text_split(&rest, '|');
    for (; rest; last = text_split(&rest, '|'))
        strings_add(pool, &earlier, last);
    if (strcmp(last, value) == 0 || strings_contain(&earlier, value)) {
        *field = value;
        return 0;
    }
    const char *others = strings_join(pool, &earlier, ", ");
    return refuse(pool_printf(pool, "%s%s%s", others, *others ? " or " : "only ", last), value,
                  err);
}

static int store_range(struct pool *pool, const struct option_spec *spec, const char *value,
                       struct count_range *range, struct dt_err *err)
{
    bool may_vary = strchr(spec->value_name, ':');
    char *most = pool_string(pool, value);
    const char *least = text_split(&most, ':');
    if ((most && !may_vary) || !parse_count(least, &range->least) ||
        !parse_count(most ? most : least, &range->most))
        return refuse(may_vary ? "N or MIN:MAX" : "a whole number", value, err);
    if (range->most < range->least)
        return refuse("a MIN that is not above its MAX", value, err);
    if (check_bounds(pool, spec, (double)range->least, value, err) < 0)
        return -1;
    return check_bounds(pool, spec, (double)range->most, value, err);
}

static int store_number(struct pool *pool, const struct option_spec *spec, const char *value,
                        void *field, struct dt_err *err)
{
    if (spec->kind == OPTION_DECIMAL && !parse_decimal(value, field))
        return refuse("a number such as 0.5", value, err);
    if (spec->kind == OPTION_COUNT && !parse_count(value, field))
        return refuse("a whole number", value, err);
    if (spec->kind == OPTION_DURATION && !parse_duration(value, field))
        return refuse("a duration such as 90s, 15m or 2h", value, err);
    if (spec->kind == OPTION_SIZE && !parse_size(value, field))
        return refuse("a size such as 512K, 100M or 2G", value, err);
    double number = spec->kind == OPTION_DECIMAL ? *(double *)field : (double)*(int64_t *)field;
    return check_bounds(pool, spec, number, value, err);
}

int option_store(struct pool *pool, const struct option_spec *spec, const char *value, void *field,
                 struct dt_err *err)
{
    switch (spec->kind) {
    case OPTION_SWITCH:
        return refuse("no value", value, err);
    case OPTION_TEXT:
        *(const char **)field = value;
        return 0;
    case OPTION_CHOICE:
        return store_choice(pool, spec, value, field, err);
    case OPTION_RANGE:
        return store_range(pool, spec, value, field, err);
    case OPTION_REPEATED:
    case OPTION_WORDS:
        strings_add(pool, field, value);
        return 0;
    default:
        return store_number(pool, spec, value, field, err);
    }
}

static const char *write_value(struct pool *pool, enum option_kind kind, const void *field)
{
    const struct count_range *range = field;
    switch (kind) {
    case OPTION_TEXT:
    case OPTION_CHOICE:
        return *(const char *const *)field;
    case OPTION_RANGE:
        if (range->least == range->most)
            return pool_printf(pool, "%lld", (long long)range->most);
        return pool_printf(pool, "%lld:%lld", (long long)range->least, (long long)range->most);
    case OPTION_DECIMAL:
        return write_number(pool, kind, *(const double *)field);
    default:
        return write_number(pool, kind, (double)*(const int64_t *)field);
    }
}

void option_add_words(struct pool *pool, const struct option_spec *spec, const void *field,
                      struct strings *words)
{
    if (spec->kind == OPTION_SWITCH) {
        if (*(const bool *)field)
            strings_add(pool, words, pool_printf(pool, "--%s", spec->name));
    } else if (option_is_list(spec->kind)) {
        const struct strings *list = field;
        for (size_t i = 0; i < list->count; i++)
            strings_add(pool, words, pool_printf(pool, "--%s=%s", spec->name, list->items[i]));
    } else {
        const char *value = write_value(pool, spec->kind, field);
        if (value)
            strings_add(pool, words, pool_printf(pool, "--%s=%s", spec->name, value));
    }
}
