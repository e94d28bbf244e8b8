#include "agent/gpu/share.h"

#include "common/env.h"
#include "common/text.h"
#include "common/units.h"

#define VISIBLE "CUDA_VISIBLE_DEVICES"

bool gpu_share_parse(const char *text, struct gpu_share *share)
{
    AUTO(pool_free) struct pool pool = {0};
    char *rest = text_trim(pool_string(&pool, text)), *first = text_split(&rest, '/');
    int64_t index, count;
    if (!rest || !parse_count(first, &index) || !parse_count(rest, &count) || index >= count ||
        count > UINT32_MAX)
        return false;
    *share = (struct gpu_share){(uint32_t)index, (uint32_t)count};
    return true;
}

static Dt__Gpu *find(struct pool *pool, const struct gpu_list *list, const char *name)
{
    int64_t index = -1;
    parse_count(name, &index);
    for (size_t i = 0; i < list->count; i++)
        if (list->gpus[i]->index == index ||
            (text_after(name, "GPU-") && text_after(list->gpus[i]->uuid, name)))
            return list->gpus[i];
    if (!text_after(name, "MIG-"))
        return NULL;
    Dt__Gpu *slice = gpu_new(pool); /* a query lists whole GPUs only */
    slice->name = "MIG slice";
    return slice;
}

/* Returns the name that CUDA knows each remaining GPU by. */
static struct strings keep_visible(struct pool *pool, struct gpu_list *list, const char *visible)
{
    struct strings names = {0};
    if (!visible) {
        for (size_t i = 0; i < list->count; i++)
            strings_add(pool, &names, pool_printf(pool, "%u", list->gpus[i]->index));
        return names;
    }
    struct gpu_list kept = {.error = list->error};
    char *rest = pool_string(pool, visible);
    for (char *name; (name = text_split(&rest, ','));) {
        Dt__Gpu *gpu = find(pool, list, name = text_trim(name));
        if (!gpu)
            break; /* as CUDA does at the first name that it does not know */
        POOL_APPEND(pool, kept.gpus, kept.count, gpu);
        strings_add(pool, &names, name);
    }
    *list = kept;
    return names;
}

void gpu_share_apply(struct pool *pool, struct gpu_share share, struct gpu_list *list,
                     struct strings *env)
{
    const char *visible = env_get(env, VISIBLE);
    struct strings names = keep_visible(pool, list, visible);
    if (share.count <= 1 || list->count == 0)
        return;
    size_t each = list->count / share.count, extra = each ? list->count % share.count : 0;
    size_t first = share.index * each + MIN(share.index, extra);
    list->gpus += first;
    list->count = each + (share.index < extra);
    struct strings own = {names.items + first, list->count};
    env_set(pool, env, VISIBLE, "%s", strings_join(pool, &own, ","));
    if (!visible) /* otherwise CUDA numbers the GPUs differently from nvidia-smi */
        env_put(pool, env, "CUDA_DEVICE_ORDER=PCI_BUS_ID");
}
