#include "coordinator/base/checkup.h"

#include "coordinator/ui/hints.h"

void checkup_add(struct checkup *checkup, const char *subject, enum finding_level level,
                 const char *remedy, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    struct finding finding = {
        subject, level, pool_vprintf(checkup->pool, format, args),
        pool_string(checkup->pool, hints_command(checkup->pool, remedy ? remedy : ""))};
    va_end(args);
    POOL_APPEND(checkup->pool, checkup->findings, checkup->count, finding);
}

bool checkup_is_healthy(const struct checkup *checkup)
{
    for (size_t i = 0; i < checkup->count; i++)
        if (checkup->findings[i].level == FINDING_PROBLEM)
            return false;
    return true;
}

const char *finding_level_name(enum finding_level level)
{
    static const char *const names[] = {"ok", "note", "problem"};
    return names[level];
}
