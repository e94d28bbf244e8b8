/* cJSON, with this project's habits: an unknown value is null, and text is always valid. */
#pragma once

#include <cjson/cJSON.h>

#include "common/buf.h"
#include "common/err.h"
#include "common/pool.h"

void json_free(cJSON **json);

/* NULL or empty text, and NaN, become null. A NULL `key` appends to an array. */
void json_add_text(cJSON *parent, const char *key, const char *text);
void json_add_bytes(cJSON *parent, const char *key, struct buf *bytes); /* never null */
void json_add_texts(cJSON *parent, const char *key, const struct strings *texts);
void json_add_number(cJSON *parent, const char *key, double number);
cJSON *json_add_object(cJSON *parent, const char *key);

/* Anything absent or of another type reads as `otherwise`. Numbers may be given as text. */
const char *json_text(const cJSON *object, const char *key, const char *otherwise);
const char *json_copy_text(struct pool *pool, const cJSON *object, const char *key); /* or NULL */
double json_number(const cJSON *object, const char *key, double otherwise);
cJSON *json_get(const cJSON *object, const char *key);

/* One line on stdout. */
void json_print(const cJSON *json);

/* Files under DTRAIN_HOME. Saving adds the "format" key; loading refuses a newer one. */
int json_save(const char *path, cJSON *object, struct dt_err *err);
cJSON *json_load(const char *path, struct dt_err *err);
