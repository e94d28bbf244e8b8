#include "coordinator/providers/cloud/machine_type.h"

#include <ctype.h>
#include <string.h>

#include "common/text.h"

bool want_has_gpus(const struct want *want)
{
    return want->gpu_name || want->gpus || want->vram_gb > 0;
}

/* So that "Tesla T4", "t4" and "NVIDIA_TESLA_T4" are one name. */
static const char *plain(struct pool *pool, const char *name)
{
    char *letters = pool_alloc(pool, strlen(name) + 1);
    for (size_t length = 0; *name; name++)
        if (isalnum((unsigned char)*name))
            letters[length++] = (char)toupper((unsigned char)*name);
    const char *rest = text_after(letters, "NVIDIA") ? text_after(letters, "NVIDIA") : letters;
    return text_after(rest, "TESLA") ? text_after(rest, "TESLA") : rest;
}

static bool has_gpu(struct pool *pool, const struct machine_type *type, const char *name)
{
    return !name || text_equal(plain(pool, name), plain(pool, type->gpu)) ||
           (type->accelerator && text_equal(plain(pool, name), plain(pool, type->accelerator)));
}

static void add_once(struct pool *pool, struct strings *list, const char *text)
{
    if (!strings_contain(list, text))
        strings_add(pool, list, text);
}

const struct machine_type *machine_type_choose(const struct machine_type *table,
                                               const struct want *want, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct strings names = {0}, counts = {0};
    for (const struct machine_type *type = table; type->name; type++) {
        add_once(&pool, &names, pool_printf(&pool, "%s (%d GB)", type->gpu, type->vram_gb));
        if (!has_gpu(&pool, type, want->gpu_name) || type->vram_gb < want->vram_gb)
            continue;
        if (!want->gpus || type->gpus == want->gpus)
            return type;
        add_once(&pool, &counts, pool_printf(&pool, "%d", type->gpus));
    }
    if (counts.count) {
        dt_err_set(err, DT_EUSAGE, NULL, "no machine there has %lld of that GPU",
                   (long long)want->gpus);
        dt_err_hint(err, "--gpus %s", strings_join(&pool, &counts, " or "));
    } else {
        dt_err_set(err, DT_EUSAGE, NULL, "dtrain knows of no GPU there%s%.100s%s",
                   want->gpu_name ? " named " : "", want->gpu_name ? want->gpu_name : "",
                   want->vram_gb > 0 ? " with that much memory" : "");
        dt_err_hint(err, "--gpu with one of %s; or --machine-type",
                    strings_join(&pool, &names, ", "));
    }
    return NULL;
}
