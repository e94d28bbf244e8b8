/* Preloaded below a script that starts a launcher. Such a script often sets PYTHONPATH itself, so
 * this puts the hooks back on it, inside each Python and nowhere else. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "agent/embedded/programs/python_path.h"

static int is_python(const char *program)
{
    const char *slash = strrchr(program, '/');
    return strncmp(slash ? slash + 1 : program, "python", strlen("python")) == 0;
}

__attribute__((constructor)) static void put_hooks_on_path(void)
{
    const char *hooks = getenv(PYTHON_HOOKS_VARIABLE), *given = getenv("PYTHONPATH");
    if (!hooks || !is_python(program_invocation_name) || (given && strstr(given, hooks)))
        return;
    char *path;
    /* An empty entry would stand for the current folder. */
    if (asprintf(&path, "%s%s%s", hooks, given ? ":" : "",
                 !given   ? ""
                 : *given ? given
                          : hooks) < 0)
        return;
    setenv("PYTHONPATH", path, 1);
    free(path);
}
