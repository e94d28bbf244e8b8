#include "coordinator/base/json.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "common/files.h"
#include "common/text.h"
#include "common/units.h"

enum {
    HOME_FORMAT = 1
};

void json_free(cJSON **json)
{
    cJSON_Delete(*json);
    *json = NULL;
}

static cJSON *attach(cJSON *parent, const char *key, cJSON *item)
{
    if (key)
        cJSON_AddItemToObject(parent, key, item);
    else
        cJSON_AddItemToArray(parent, item);
    return item;
}

static cJSON *printable_lines(const char *data, size_t size)
{
    AUTO(buf_free) struct buf text = {0};
    for (size_t length; size; data += length, size -= length) {
        const char *newline = memchr(data, '\n', size);
        length = newline ? (size_t)(newline + 1 - data) : size;
        text_add_printable(&text, data, length - !!newline, DROP_COLOURS);
        buf_add_text(&text, newline ? "\n" : "");
    }
    return cJSON_CreateString(buf_text(&text));
}

void json_add_text(cJSON *parent, const char *key, const char *text)
{
    attach(parent, key, text && *text ? printable_lines(text, strlen(text)) : cJSON_CreateNull());
}

void json_add_bytes(cJSON *parent, const char *key, struct buf *bytes)
{
    attach(parent, key, printable_lines(buf_text(bytes), bytes->len));
}

void json_add_texts(cJSON *parent, const char *key, const struct strings *texts)
{
    cJSON *array = attach(parent, key, cJSON_CreateArray());
    for (size_t i = 0; i < texts->count; i++)
        json_add_text(array, NULL, texts->items[i]);
}

void json_add_number(cJSON *parent, const char *key, double number)
{
    attach(parent, key, isfinite(number) ? cJSON_CreateNumber(number) : cJSON_CreateNull());
}

cJSON *json_add_object(cJSON *parent, const char *key)
{
    return attach(parent, key, cJSON_CreateObject());
}

cJSON *json_get(const cJSON *object, const char *key)
{
    return cJSON_IsObject(object) ? cJSON_GetObjectItemCaseSensitive(object, key) : NULL;
}

const char *json_text(const cJSON *object, const char *key, const char *otherwise)
{
    const char *text = cJSON_GetStringValue(json_get(object, key));
    return text ? text : otherwise;
}

const char *json_copy_text(struct pool *pool, const cJSON *object, const char *key)
{
    const char *text = json_text(object, key, NULL);
    return text ? pool_string(pool, text) : NULL;
}

double json_number(const cJSON *object, const char *key, double otherwise)
{
    const cJSON *item = json_get(object, key);
    double number;
    if (cJSON_IsNumber(item) && isfinite(item->valuedouble))
        return item->valuedouble;
    return cJSON_IsString(item) && parse_decimal(item->valuestring, &number) ? number : otherwise;
}

void json_print(const cJSON *json)
{
    char *text = cJSON_PrintUnformatted(json);
    puts(text ? text : "null");
    cJSON_free(text);
}

int json_save(const char *path, cJSON *object, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    cJSON_DeleteItemFromObjectCaseSensitive(object, "format");
    json_add_number(object, "format", HOME_FORMAT);
    char *printed = cJSON_Print(object);
    const char *text = pool_printf(&pool, "%s\n", printed ? printed : "");
    cJSON_free(printed);
    if (folder_make(path_parent(&pool, path), 0700, err) < 0)
        return -1;
    return file_replace(path, text, strlen(text), 0600, SURVIVES_POWER_LOSS, err);
}

cJSON *json_load(const char *path, struct dt_err *err)
{
    AUTO(buf_free) struct buf text = {0};
    if (file_read_text(path, 16 * MIB, &text, err) < 0)
        return NULL;
    cJSON *object = cJSON_Parse(buf_text(&text));
    double format = json_number(object, "format", 0);
    if (format >= 1 && format <= HOME_FORMAT)
        return object;
    if (format < 1)
        dt_err_set(err, DT_EPROTO, "mend or delete it", "%s is damaged", path);
    else
        dt_err_set(err, DT_EUNSUPPORTED, "upgrade dtrain",
                   "%s has format %g, and this version reads up to %d", path, format, HOME_FORMAT);
    cJSON_Delete(object);
    return NULL;
}
