#include "agent/logs/say.h"

#include <stdio.h>

#include "common/text.h"

void agent_say(const char *format, ...)
{
    AUTO(pool_free) struct pool pool = {0};
    va_list args;
    va_start(args, format);
    fprintf(stderr, "dtrain-agent: %s\n", text_printable(&pool, pool_vprintf(&pool, format, args)));
    va_end(args);
}
