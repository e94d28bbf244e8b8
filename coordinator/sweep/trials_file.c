#include "coordinator/sweep/trials_file.h"

#include <string.h>

#include "common/env.h"
#include "common/files.h"
#include "common/text.h"
#include "coordinator/base/json.h"
#include "lib/job/trial.h"

#define FILE_LIMIT (4 * MIB)
#define BLANKS " \t\n"

int parameter_check_name(const char *name, const struct strings *row, struct dt_err *err)
{
    if (!*name || name[parameter_name_length(name)] || strlen(name) > 64)
        return dt_fail(err, DT_EUSAGE,
                       "up to 64 letters, digits, '_', '.' and '-', with a letter first",
                       "'%.70s' cannot name a parameter", name);
    if (env_get(row, name))
        return dt_fail(err, DT_EUSAGE, NULL, "%s is given twice", name);
    if (row->count == PARAMETER_LIMIT)
        return dt_fail(err, DT_EUSAGE, NULL, "a trial has at most %d parameters", PARAMETER_LIMIT);
    return 0;
}

int parameter_add(struct pool *pool, struct strings *row, const char *name, const char *value,
                  struct dt_err *err)
{
    if (parameter_check_name(name, row, err) < 0)
        return -1;
    if (strlen(value) > PARAMETER_VALUE_LIMIT)
        return dt_fail(err, DT_EUSAGE, NULL, "the value of %s has over %d bytes", name,
                       PARAMETER_VALUE_LIMIT);
    strings_add(pool, row, pool_printf(pool, "%s=%s", name, value));
    return 0;
}

int rows_add(struct pool *pool, struct rows *rows, struct strings row, struct dt_err *err)
{
    if (rows->count == TRIAL_LIMIT)
        return dt_fail(err, DT_EUSAGE, NULL, "a sweep has at most %d trials", TRIAL_LIMIT);
    POOL_APPEND(pool, rows->items, rows->count, row);
    return 0;
}

struct cursor {
    const char *at, *end;
};

static bool take(struct cursor *cursor, char wanted)
{
    cursor->at += strspn(cursor->at, BLANKS);
    bool is_there = *cursor->at == wanted;
    cursor->at += is_there;
    return is_there;
}

/* A string's contents, or anything else as it is written: 1e-3 and 1.0 must not become 0.001 and 1.
 */
static const char *take_value(struct pool *pool, struct cursor *cursor, bool is_name,
                              struct dt_err *err)
{
    const char *start = cursor->at += strspn(cursor->at, BLANKS), *end;
    AUTO(json_free)
    cJSON *json = cJSON_ParseWithLengthOpts(start, (size_t)(cursor->end - start), &end, false);
    if (!json || (is_name && !cJSON_IsString(json))) {
        dt_err_set(err, DT_EUSAGE, NULL, "expected %s",
                   is_name ? "a name in double quotes" : "a JSON value");
        return NULL;
    }
    const char *written = pool_copy(pool, start, (size_t)(end - start));
    if (cJSON_IsNull(json) || strstr(written, "\\u0000")) {
        dt_err_set(err, DT_EUSAGE, "the text that the script takes for it, in quotes",
                   "no command line can hold %s", cJSON_IsNull(json) ? "null" : "a NUL");
        return NULL;
    }
    cursor->at = end;
    return cJSON_IsString(json) ? pool_string(pool, json->valuestring) : written;
}

static int take_object(struct pool *pool, struct cursor *cursor, struct rows *rows,
                       struct dt_err *err)
{
    struct strings row = {0};
    if (!take(cursor, '{'))
        return dt_fail(err, DT_EUSAGE, NULL, "expected an object, such as {\"lr\": 0.1}");
    do {
        const char *name = take_value(pool, cursor, true, err);
        if (name && !take(cursor, ':'))
            return dt_fail(err, DT_EUSAGE, NULL, "expected a colon after \"%.64s\"", name);
        const char *value = name ? take_value(pool, cursor, false, err) : NULL;
        if (!value || parameter_add(pool, &row, name, value, err) < 0)
            return -1;
    } while (take(cursor, ','));
    if (!take(cursor, '}'))
        return dt_fail(err, DT_EUSAGE, NULL, "expected a comma or a closing brace");
    return rows_add(pool, rows, row, err);
}

/* The objects may also be spread over lines, or stand in one list. */
static int parse_json(struct pool *pool, const char *text, struct rows *rows, struct dt_err *err)
{
    struct cursor cursor = {text, text + strlen(text)};
    bool is_in_list = take(&cursor, '[');
    int result = 0;
    while (result == 0) {
        is_in_list &= !(is_in_list && take(&cursor, ']'));
        if (!cursor.at[strspn(cursor.at, BLANKS)])
            break;
        result = take_object(pool, &cursor, rows, err);
        if (result == 0)
            take(&cursor, ',');
    }
    if (result == 0 && is_in_list)
        result = dt_fail(err, DT_EUSAGE, NULL, "the list is not closed");
    size_t line = 1;
    for (const char *at = text; result < 0 && at < cursor.at; at++)
        line += *at == '\n';
    return result < 0 ? dt_wrap(err, "line %zu", line) : 0;
}

int trials_parse(struct pool *pool, const char *text, struct rows *rows, struct dt_err *err)
{
    char first = text[strspn(text, BLANKS)];
    if ((first == '{' || first == '[' ? parse_json : trials_parse_csv)(pool, text, rows, err) < 0)
        return -1;
    return rows->count
               ? 0
               : dt_fail(err, DT_EUSAGE, "a line of names, and one of values for each trial",
                         "it has no trials");
}

int trials_file_read(struct pool *pool, const char *path, struct rows *rows, struct dt_err *err)
{
    AUTO(buf_free) struct buf text = {0};
    int result = file_read_text(path, FILE_LIMIT, &text, err);
    if (result == 0 && trials_parse(pool, buf_text(&text), rows, err) < 0)
        result = dt_wrap(err, "%s", path);
    if (result < 0)
        err->code = DT_EUSAGE;
    return result;
}
