/* vast.ai's search filters, {"field": {"operator": value}}: from the language that its CLI takes,
 * and checked against an offer. */
#pragma once

#include "coordinator/base/json.h"

/* Takes ownership of `value`, and replaces an earlier one for that field and operator. */
void query_set(cJSON *filters, const char *field, const char *op, cJSON *value);
/* Adds terms such as `gpu_ram>=24 gpu_name in [RTX_4090,RTX_3090]`. */
int query_parse(const char *text, cJSON *filters, struct dt_err *err);
/* The first field whose filter the offer fails, or NULL. */
const char *query_objection(const cJSON *filters, const cJSON *offer);
/* The country code in "Texas, US", or NULL if the text has none. */
const char *query_country(const char *geolocation);
