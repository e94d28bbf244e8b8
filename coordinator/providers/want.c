#include "coordinator/providers/want.h"

#include "common/units.h"

bool want_is_by_name(const struct want *want, bool provider_bills)
{
    int64_t id;
    for (size_t i = 0; provider_bills && i < want->names.count; i++)
        if (!parse_count(want->names.items[i], &id))
            return false;
    return want->names.count > 0;
}
