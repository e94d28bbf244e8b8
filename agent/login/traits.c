#include "agent/login/traits.h"

#include <sys/stat.h>

#include "common/base.h"

struct traits traits_own(void)
{
    struct traits traits = {.umask = umask(077)};
    umask(traits.umask);
    for (int resource = 0; resource < RLIMIT_NLIMITS; resource++)
        getrlimit(resource, &traits.limits[resource]);
    return traits;
}

void traits_adopt(const struct traits *traits)
{
    umask(traits->umask);
    for (int resource = 0; resource < RLIMIT_NLIMITS; resource++) {
        struct rlimit limit;
        if (setrlimit(resource, &traits->limits[resource]) == 0 || getrlimit(resource, &limit) < 0)
            continue;
        limit.rlim_cur = MIN(traits->limits[resource].rlim_cur, limit.rlim_max);
        setrlimit(resource, &limit);
    }
}
