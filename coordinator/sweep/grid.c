#include "coordinator/sweep/grid.h"

#include <sodium.h>
#include <string.h>
#include <strings.h>

#include "common/env.h"
#include "common/text.h"
#include "coordinator/ui/say.h"
#include "lib/job/trial.h"

#define EXAMPLE "--grid lr=1e-3,3e-4"
#define LARGEST_GRID 1e15

struct axis {
    const char *name;
    struct strings values;
};

struct grid {
    struct rows listed;
    struct axis *axes;
    size_t axis_count;
    double size;
};

/* "\," is a comma within a value, as is one within brackets. */
static struct strings split_values(struct pool *pool, const char *text)
{
    struct strings values = {0};
    AUTO(buf_free) struct buf value = {0};
    for (int depth = 0;; text++) {
        if (!*text || (*text == ',' && !depth)) {
            strings_add(pool, &values, text_trim(pool_string(pool, buf_text(&value))));
            value.len = 0;
            if (!*text)
                return values;
            continue;
        }
        text += text_after(text, "\\,") != NULL;
        depth += *text == '[' && strchr(text, ']');
        depth -= *text == ']' && depth;
        buf_add(&value, text, 1);
    }
}

static int add_axis(struct pool *pool, struct grid *grid, const char *given, struct dt_err *err)
{
    char *rest = pool_string(pool, given);
    struct axis axis = {.name = text_trim(text_split(&rest, '='))};
    if (!rest)
        return dt_fail(err, DT_EUSAGE, EXAMPLE, "--grid takes NAME=VALUE,..., not '%.80s'", given);
    axis.values = split_values(pool, rest);
    if (strings_contain(&axis.values, ""))
        return dt_fail(err, DT_EUSAGE, EXAMPLE, "--grid %.64s has an empty value", axis.name);
    /* The later wins, as a flag does over the job file. */
    size_t place = 0;
    while (place < grid->axis_count && !text_equal(grid->axes[place].name, axis.name))
        place++;
    if (place == grid->axis_count)
        POOL_APPEND(pool, grid->axes, grid->axis_count, axis);
    else
        say("%s takes only the values that were given last: %.200s", axis.name, rest);
    grid->axes[place] = axis;
    return 0;
}

/* The last axis varies fastest. */
static int add_point(struct pool *pool, const struct grid *grid, uint64_t index, struct rows *rows,
                     struct dt_err *err)
{
    struct strings row = {0};
    uint64_t span = (uint64_t)grid->size / MAX(grid->listed.count, 1);
    if (grid->listed.count) {
        const struct strings *listed = &grid->listed.items[index / span];
        strings_add_all(pool, &row, listed->items, listed->count);
    }
    for (const struct axis *axis = grid->axes; axis < grid->axes + grid->axis_count; axis++) {
        span /= axis->values.count;
        const char *value = axis->values.items[index / span % axis->values.count];
        if (parameter_add(pool, &row, axis->name, value, err) < 0)
            return dt_wrap(err, "--grid");
    }
    return rows_add(pool, rows, row, err);
}

static int draw(struct pool *pool, const struct grid *grid, size_t count, struct rows *rows,
                struct dt_err *err)
{
    uint64_t *drawn = POOL_NEW(pool, uint64_t, count);
    for (uint64_t round = 0; rows->count < count; round++) {
        uint8_t seed[sizeof round], hash[crypto_generichash_BYTES_MIN];
        le_put(seed, round, sizeof seed);
        crypto_generichash(hash, sizeof hash, seed, sizeof seed, NULL, 0);
        uint64_t index = drawn[rows->count] = le_get(hash, sizeof index) % (uint64_t)grid->size;
        size_t first = 0;
        while (drawn[first] != index)
            first++;
        if (first == rows->count && add_point(pool, grid, index, rows, err) < 0)
            return -1;
    }
    return 0;
}

static struct strings find_placeholders(struct pool *pool, const struct settings *settings)
{
    struct strings names = {0};
    for (size_t i = 0; i < settings->args.count; i++)
        placeholders_find(pool, settings->args.items[i], &names);
    for (size_t i = 0; i < settings->env.count; i++)
        placeholders_find(pool, settings->env.items[i], &names);
    placeholders_find(pool, settings->then ? settings->then : "", &names);
    return names;
}

/* A spreadsheet's heading LR is for {lr}, unless the arguments have {LR} too. */
static void match_case(const struct strings *used, const struct strings *row)
{
    for (size_t i = 0; i < row->count; i++) {
        size_t length = strcspn(row->items[i], "="), matches = 0;
        const char *match = NULL;
        for (size_t k = 0; k < used->count; k++) {
            if (strlen(used->items[k]) == length &&
                !strncasecmp(used->items[k], row->items[i], length)) {
                match = used->items[k];
                matches++;
            }
        }
        if (matches == 1 && !env_get(row, match))
            memcpy(row->items[i], match, length);
    }
}

/* Braces may be the script's own, as in Lightning's "{epoch}". They are taken for a slip only where
 * a parameter is left over, or other trials have one of that name. */
static int check_placeholders(struct pool *pool, const struct settings *settings,
                              const struct rows *rows, struct dt_err *err)
{
    struct strings used = find_placeholders(pool, settings), names = {0}, unused = {0};
    for (const struct strings *row = rows->items; row < rows->items + rows->count; row++) {
        match_case(&used, row);
        for (size_t i = 0; i < row->count; i++) {
            const char *name = pool_copy(pool, row->items[i], strcspn(row->items[i], "="));
            if (!strings_contain(&names, name) && !strings_contain(&used, name))
                strings_add(pool, &unused, name);
            if (!strings_contain(&names, name))
                strings_add(pool, &names, name);
        }
        if (names.count > PARAMETER_LIMIT)
            return dt_fail(err, DT_EUSAGE, NULL, "a sweep has at most %d parameters",
                           PARAMETER_LIMIT);
    }
    for (size_t i = 0; i < used.count; i++) {
        const char *name = used.items[i];
        bool is_known = strings_contain(&names, name);
        bool is_stray = !is_known && !text_equal(name, TRIAL_PLACEHOLDER);
        if (is_stray && unused.count)
            return dt_fail(err, DT_EUSAGE, NULL,
                           "there is no parameter for {%s}, and no {%s} for the parameter %s", name,
                           unused.items[0], unused.items[0]);
        if (is_stray)
            say_warning("there is no parameter %s, so the script gets {%s} as it is", name, name);
        for (size_t k = 0; is_known && k < rows->count; k++)
            if (!env_get(&rows->items[k], name))
                return dt_fail(err, DT_EUSAGE, NULL, "trial %zu has no value for {%s}", k + 1,
                               name);
    }
    if (unused.count)
        say_warning("no argument has {%s}, so the script gets it only as $DTRAIN_PARAM_%s",
                    unused.items[0], unused.items[0]);
    return 0;
}

/* It looks like a space, and comes with text that is pasted. */
static void warn_of_no_break_space(const struct rows *rows)
{
    for (size_t i = 0; i < rows->count; i++) {
        for (size_t k = 0; k < rows->items[i].count; k++) {
            const char *param = rows->items[i].items[k];
            if (strstr(param, NO_BREAK_SPACE)) {
                say_warning(
                    "trial %zu has a no-break space in its %.*s, which is passed on as it is",
                    i + 1, (int)strcspn(param, "="), param);
                return;
            }
        }
    }
}

int grid_list_trials(struct pool *pool, const struct settings *settings, struct rows *rows,
                     struct dt_err *err)
{
    struct grid grid = {0};
    if (!settings->trials && !settings->grid.count)
        return dt_fail(err, DT_EUSAGE, EXAMPLE ", or --trials FILE", "there is nothing to vary");
    if (settings->trials && trials_file_read(pool, settings->trials, &grid.listed, err) < 0)
        return -1;
    grid.size = (double)MAX(grid.listed.count, 1);
    for (size_t i = 0; i < settings->grid.count; i++)
        if (add_axis(pool, &grid, settings->grid.items[i], err) < 0)
            return -1;
    for (size_t i = 0; i < grid.axis_count; i++)
        grid.size *= (double)grid.axes[i].values.count;
    bool is_sampled = settings->sample && (double)settings->sample < grid.size;
    if (grid.size > (is_sampled ? LARGEST_GRID : TRIAL_LIMIT))
        return dt_fail(err, DT_EUSAGE, is_sampled ? NULL : "--sample N",
                       "the grid has %.4g points, and the limit is %.5g", grid.size,
                       is_sampled ? LARGEST_GRID : TRIAL_LIMIT);
    if (is_sampled && draw(pool, &grid, (size_t)settings->sample, rows, err) < 0)
        return -1;
    for (uint64_t i = 0; !is_sampled && i < (uint64_t)grid.size; i++)
        if (add_point(pool, &grid, i, rows, err) < 0)
            return -1;
    warn_of_no_break_space(rows);
    return check_placeholders(pool, settings, rows, err);
}
