#include "coordinator/machine/label.h"

#include "common/text.h"
#include "common/units.h"
#include "coordinator/base/home.h"
#include "lib/billing/budget_share.h"

char *label_write(struct pool *pool, struct slot slot, bool used)
{
    return pool_printf(pool, LABEL_PREFIX ":%s:%u:%s%s", slot.cluster, slot.index, slot.tag,
                       used ? ":used" : "");
}

void label_read_mark(struct pool *pool, const char *mark, struct machine *machine)
{
    mark = pool_string(pool, mark);
    machine->idle_job = text_after(mark, MARK_IDLE ":");
    machine->ended_job = text_after(mark, MARK_OVER ":");
}

void label_read(struct pool *pool, const char *label, struct machine *machine)
{
    char *rest = pool_string(pool, label);
    const char *prefix = text_split(&rest, ':'), *cluster = text_split(&rest, ':');
    const char *index = text_split(&rest, ':'), *tag = text_split(&rest, ':');
    int64_t number;
    if (!tag || !text_equal(prefix, LABEL_PREFIX) || !text_is_name(cluster, CLUSTER_NAME_LIMIT) ||
        !parse_count(index, &number) || number > INT32_MAX || !text_is_name(tag, 64))
        return;
    machine->cluster = cluster;
    machine->index = (uint32_t)number;
    machine->tag = tag;
    machine->used = text_split(&rest, ':');
    label_read_mark(pool, rest ? rest : "", machine);
}
