#include "coordinator/status/rental_end.h"

#include <time.h>

#include "common/clock.h"
#include "common/units.h"
#include "coordinator/ui/say.h"

#define WARNING_MS (MINUTES(60) * 48)

const char *rental_end_text(struct pool *pool, const struct offer *terms)
{
    time_t seconds = (time_t)terms->ends_at;
    struct tm local;
    char text[32];
    bool is_known = seconds > 0 && localtime_r(&seconds, &local) &&
                    strftime(text, sizeof text, "%Y-%m-%d %H:%M", &local);
    return is_known ? pool_string(pool, text) : "-";
}

void rental_end_warn(struct nodes nodes, int64_t job_ms)
{
    AUTO(pool_free) struct pool pool = {0};
    for (size_t i = 0; i < nodes.count; i++) {
        const struct node *node = nodes.items[i];
        int64_t left_ms = SECONDS(node->machine.terms.ends_at) - clock_wall_ms();
        if (node->machine.terms.ends_at > 0 && left_ms > 0 && left_ms < job_ms + WARNING_MS)
            say_warning("%s: its rental ends in %s, and its files go with it; `dtrain fetch` them "
                        "before then, or have `dtrain supervise` move the job",
                        node_name(&pool, node), format_duration(left_ms).text);
    }
}
