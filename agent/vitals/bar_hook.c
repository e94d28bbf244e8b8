#include "agent/vitals/bar_hook.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "agent/embedded/embedded.h"
#include "agent/host/shell.h"
#include "common/env.h"
#include "common/files.h"
#include "common/io.h"
#include "common/text.h"

#define WRAPPER_BYTES (64 * KIB)
#define VARIABLE "PYTHONPATH"

enum {
    WRAPPER_WORDS = 4 /* as in "bash -e -x run.sh" */
};

/* Empty unless it is a file of text. */
static const char *read_start(struct pool *pool, const char *path)
{
    struct stat info;
    if (stat(path, &info) < 0 || !S_ISREG(info.st_mode))
        return "";
    AUTO(io_close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    char *text = pool_alloc(pool, WRAPPER_BYTES + 1);
    ssize_t size = fd < 0 ? -1 : read(fd, text, WRAPPER_BYTES);
    text[MAX(size, 0)] = '\0';
    return (ssize_t)strlen(text) == size ? text : "";
}

/* Python takes the hook off the path before the script starts. A wrapper would see it, so one that
 * has its own use for the variable, as in ${PYTHONPATH:-src}, is left alone. */
static bool may_be_hooked(const struct process_spec *spec)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *program = spec->argv.items[0];
    if (text_after(path_base(program), "python"))
        return true;
    struct strings texts = {0};
    strings_add_all(&pool, &texts, spec->argv.items, spec->argv.count);
    const char *installed = strchr(program, '/')
                                ? NULL
                                : path_search(&pool, &spec->env, (const char *[]){program, NULL});
    if (installed)
        strings_add(&pool, &texts, read_start(&pool, installed));
    for (size_t i = 0; i < MIN(spec->argv.count, WRAPPER_WORDS); i++) {
        const char *word = spec->argv.items[i];
        if (text_ends_with(word, ".py"))
            continue;
        strings_add(&pool, &texts,
                    read_start(&pool, *word == '/' ? word : path_join(&pool, spec->folder, word)));
    }
    const char *text = strings_join(&pool, &texts, " ");
    return (strstr(text, "python") || strstr(text, ".py")) && !strstr(text, VARIABLE);
}

void bar_hook_add(struct pool *pool, const char *state_folder, struct process_spec *spec)
{
    const char *hook =
        spec->argv.count && may_be_hooked(spec)
            ? embedded_path(pool, state_folder, EMBEDDED_BAR_HOOK, &(struct dt_err){0})
            : NULL;
    if (!hook)
        return;
    const char *folder = path_parent(pool, hook), *given = env_get(&spec->env, VARIABLE);
    /* An empty entry would stand for the current folder. */
    if (given)
        env_set(pool, &spec->env, VARIABLE, "%s:%s", folder, *given ? given : folder);
    else
        env_set(pool, &spec->env, VARIABLE, "%s", folder);
}
