#include "agent/host/shell.h"

#include <unistd.h>

#include "common/env.h"
#include "common/files.h"
#include "common/text.h"

char *path_search(struct pool *pool, const struct strings *env, const char *const *names)
{
    const char *path = env_get(env, "PATH");
    char *rest = pool_string(pool, path ? path : "/usr/local/bin:/usr/bin:/bin");
    for (char *folder; (folder = text_split(&rest, ':'));) {
        for (const char *const *name = names; *name; name++) {
            char *candidate = path_join(pool, folder, *name);
            struct stat info;
            if (stat(candidate, &info) == 0 && S_ISREG(info.st_mode) && !access(candidate, X_OK))
                return candidate;
        }
    }
    return NULL;
}

struct strings shell_argv(struct pool *pool, const struct strings *env, const char *command)
{
    struct strings argv = {0};
    const char *bash = path_search(pool, env, (const char *[]){"bash", NULL});
    /* bash reads ~/.bashrc when it believes that sshd started it, which has been done already. */
    if (bash)
        STRINGS_ADD(pool, &argv, bash, "--norc", "-c", command);
    else
        STRINGS_ADD(pool, &argv, "/bin/sh", "-c", command);
    return argv;
}
