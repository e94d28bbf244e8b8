#include "coordinator/platforms/cloud/machine_type.h"

#include <ctype.h>
#include <string.h>

#include "common/text.h"

bool requirements_has_gpus(const struct requirements *requirements)
{
    return requirements->gpu_name || requirements->gpus || requirements->vram_gb > 0;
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
                                               const struct requirements *requirements,
                                               struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct strings names = {0}, counts = {0};
    for (const struct machine_type *type = table; type->name; type++) {
        add_once(&pool, &names, pool_printf(&pool, "%s (%d GB)", type->gpu, type->vram_gb));
        if (!has_gpu(&pool, type, requirements->gpu_name) || type->vram_gb < requirements->vram_gb)
            continue;
        if (!requirements->gpus || type->gpus == requirements->gpus)
            return type;
        add_once(&pool, &counts, pool_printf(&pool, "%d", type->gpus));
    }
    if (counts.count) {
        dt_err_set(err, DT_EUSAGE, NULL, "no machine there has %lld of that GPU",
                   (long long)requirements->gpus);
        dt_err_hint(err, "--gpus %s", strings_join(&pool, &counts, " or "));
    } else {
        dt_err_set(err, DT_EUSAGE, NULL, "dtrain knows of no GPU there%s%.100s%s",
                   requirements->gpu_name ? " named " : "",
                   requirements->gpu_name ? requirements->gpu_name : "",
                   requirements->vram_gb > 0 ? " with that much memory" : "");
        dt_err_hint(err, "--gpu with one of %s; or --machine-type",
                    strings_join(&pool, &names, ", "));
    }
    return NULL;
}
