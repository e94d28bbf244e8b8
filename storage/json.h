/* jansson, which unlike cJSON links statically. */
#pragma once

#include <jansson.h>
#include <stdlib.h>

#include "common/buf.h"
#include "common/pool.h"

static inline void json_release(json_t **json)
{
    json_decref(*json);
}

static inline json_t *json_from(const struct buf *text) /* or NULL */
{
    return text->len ? json_loadb(text->data, text->len, 0, NULL) : NULL;
}

static inline const char *json_field(const json_t *object, const char *key) /* or "" */
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

/* Releases it. "" for NULL. */
static inline char *json_take_text(struct pool *pool, json_t *json)
{
    char *dumped = json_dumps(json, JSON_COMPACT | JSON_ENCODE_ANY);
    char *text = pool_string(pool, dumped ? dumped : "");
    free(dumped);
    json_decref(json);
    return text;
}
