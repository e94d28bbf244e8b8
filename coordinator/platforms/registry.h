/* Every platform. */
#pragma once

#include "coordinator/submit/platform.h"

/* Ends with NULL. */
extern const struct platform_ops *const all_platforms[];

const struct platform_ops *platform_find(const char *name); /* or NULL */
