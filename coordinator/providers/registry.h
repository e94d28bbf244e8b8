/* Every provider of machines. */
#pragma once

#include "coordinator/machine/provider.h"

/* Ends with NULL. The first is the default. */
extern const struct provider_ops *const all_providers[];

const struct provider_ops *provider_find(const char *name, struct dt_err *err);
/* Of one name or a list. False for a platform's name too. */
bool provider_exists(const char *names);

enum {
    PROVIDER_LIMIT = 8
};

#define ANY_PROVIDER "any"

struct provider_list {
    const struct provider_ops *items[PROVIDER_LIMIT];
    size_t count;
};

void provider_list_add(struct provider_list *list, const struct provider_ops *ops); /* once each */
bool provider_list_has(const struct provider_list *list, const struct provider_ops *ops);
/* Adds those of a text such as "vast,runpod". Past a name that it refuses, it adds the rest. */
int provider_list_read(struct provider_list *list, const char *names, struct dt_err *err);
char *provider_list_names(struct pool *pool, const struct provider_list *list);
/* Those at which this laptop has a key and may have machines that bill. */
struct provider_list providers_in_use(void);
