/* Every platform. */
#pragma once

#include "coordinator/submit/platform.h"

/* Ends with NULL. */
extern const struct platform_ops *const all_platforms[];

const struct platform_ops *platform_find(const char *name); /* or NULL */
/* Of those that list this setting, or with NULL of all. */
char *platform_names(struct pool *pool, const struct setting *row, const char *separator);
