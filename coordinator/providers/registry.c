#include "coordinator/providers/registry.h"

#include "common/text.h"

/* A new provider needs only its name here. */
#define PROVIDERS(ROW) ROW(vast) ROW(runpod) ROW(aws) ROW(local) ROW(ssh) ROW(agent)

#define DECLARE(name) extern const struct provider_ops name##_provider;
#define LIST(name) &name##_provider,

PROVIDERS(DECLARE)
const struct provider_ops *const all_providers[] = {PROVIDERS(LIST) NULL};
_Static_assert(COUNT_OF(all_providers) - 1 <= PROVIDER_LIMIT, "a list has room for them all");

const struct provider_ops *provider_find(const char *name, struct dt_err *err)
{
    for (const struct provider_ops *const *ops = all_providers; *ops; ops++)
        if (text_equal((*ops)->name, name))
            return *ops;
    dt_err_set(err, DT_EUSAGE, NULL, "'%s' is no provider of machines", name);
    return NULL;
}

bool provider_exists(const char *names)
{
    return provider_list_read(&(struct provider_list){0}, names, &(struct dt_err){0}) == 0;
}

bool provider_list_has(const struct provider_list *list, const struct provider_ops *ops)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i] == ops)
            return true;
    return false;
}

void provider_list_add(struct provider_list *list, const struct provider_ops *ops)
{
    if (!provider_list_has(list, ops))
        list->items[list->count++] = ops;
}

/* With no key at all it is the default, whose own error says how to get one. */
static void add_any(struct provider_list *list)
{
    for (const struct provider_ops *const *ops = all_providers; *ops; ops++)
        if ((*ops)->bills && provider_is_set_up(*ops))
            provider_list_add(list, *ops);
    if (!list->count)
        provider_list_add(list, all_providers[0]);
}

int provider_list_read(struct provider_list *list, const char *names, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    char *rest = text_with_plain_spaces(pool_string(&pool, names));
    int result = 0;
    for (char *name; (name = text_split(&rest, ','));) {
        name = text_trim(name);
        const struct provider_ops *ops = NULL;
        if (text_equal(name, ANY_PROVIDER))
            add_any(list);
        else if ((ops = provider_find(name, result < 0 ? &(struct dt_err){0} : err)))
            provider_list_add(list, ops);
        else
            result = -1;
    }
    return result;
}

char *provider_list_names(struct pool *pool, const struct provider_list *list)
{
    struct strings names = {0};
    for (size_t i = 0; i < list->count; i++)
        strings_add(pool, &names, list->items[i]->name);
    return strings_join(pool, &names, ",");
}

struct provider_list providers_in_use(void)
{
    struct provider_list list = {0};
    for (const struct provider_ops *const *ops = all_providers; *ops; ops++)
        if ((*ops)->bills && (!(*ops)->is_in_use || (*ops)->is_in_use()) &&
            provider_is_set_up(*ops))
            provider_list_add(&list, *ops);
    return list;
}
