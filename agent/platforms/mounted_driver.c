#include "agent/platforms/mounted_driver.h"

#include <stdlib.h>
#include <string.h>

#include "common/env.h"
#include "common/files.h"

#define DRIVER_FOLDER "/usr/local/nvidia"

static void append(struct pool *pool, const char *variable, const char *otherwise,
                   const char *folder)
{
    const char *list = env_own_or(variable, otherwise);
    bool is_listed = strstr(pool_printf(pool, ":%s:", list), pool_printf(pool, ":%s:", folder));
    if (!is_listed && file_exists(folder))
        setenv(variable, pool_printf(pool, "%s%s%s", list, *list ? ":" : "", folder), 1);
}

void mounted_driver_add_to_paths(struct pool *pool)
{
    append(pool, "PATH", "/usr/local/bin:/usr/bin:/bin", DRIVER_FOLDER "/bin");
    append(pool, "LD_LIBRARY_PATH", "", DRIVER_FOLDER "/lib64");
}
