#include "coordinator/cluster/unlisted.h"

#include "common/clock.h"
#include "coordinator/ui/say.h"

#define USUAL_LAG_MS SECONDS(20)
#define FIRST_PAUSE_MS 250
#define LONGEST_PAUSE_MS SECONDS(4)

int64_t unlisted_lag_ms(const struct provider_ops *ops)
{
    return ops->lag_ms ? ops->lag_ms : USUAL_LAG_MS;
}

int unlisted_destroy(struct provider *provider, const struct machine *machine, int64_t asked_at,
                     struct dt_err *err)
{
    const struct provider_ops *ops = provider->ops;
    say("%s does not list machine %s; destroying it", ops->name, machine->id);
    for (int64_t pause_ms = FIRST_PAUSE_MS; ops->destroy(provider, machine, err) < 0;
         pause_ms = MIN(2 * pause_ms, LONGEST_PAUSE_MS)) {
        if (!dt_err_is_transient(err) || !clock_left(asked_at + unlisted_lag_ms(ops))) {
            dt_err_hint(err, "`dtrain destroy` once `dtrain status` shows it");
            return dt_wrap(err, "machine %s MAY STILL BE BILLING", machine->id);
        }
        if (pause_ms == FIRST_PAUSE_MS)
            say("%s; asking until it is destroyed", err->msg);
        clock_sleep(pause_ms);
    }
    return 0;
}
