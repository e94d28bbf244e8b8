#include "lib/job/advice.h"

#include <string.h>

#include "common/env.h"
#include "common/text.h"

#define NO_MODULE "No module named "

/* A library may print an error that it has caught, and go on to fail for another reason. */
static const char *last_error(const char *lines)
{
    for (const char *at = lines; (at = strstr(at, "Traceback (most recent")); at++)
        lines = at;
    return lines;
}

static const char *advice_to_send(struct pool *pool, const Dt__LeftOut *file)
{
    return pool_printf(pool, "%s was not sent (%s); to send it, put a line !%s in .dtrainignore",
                       file->path, file->why, path_base(file->path));
}

const char *advice_on_module(struct pool *pool, const Dt__JobSpec *spec, const char *last_lines)
{
    if (strstr(last_error(last_lines), ": attempted relative import with no known parent"))
        return "the script is part of a package; run it as a module, as in -m pkg.train";
    const char *said = strstr(last_error(last_lines), ": " NO_MODULE);
    if (!said)
        return NULL;
    said += strlen(": " NO_MODULE);
    said += *said == '\'';
    const char *name = pool_copy(pool, said, MIN(env_name_length(said), 100));
    for (size_t i = 0; i < spec->n_left_out; i++) {
        const char *rest = text_after(path_base(spec->left_out[i]->path), name);
        if (rest && (!*rest || text_equal(rest, ".py")))
            return advice_to_send(pool, spec->left_out[i]);
    }
    if (*spec->install)
        return pool_printf(pool, "the module %s is missing; add its package to %s, or give --setup",
                           name, spec->install);
    return pool_printf(pool,
                       "the module %s is missing; install its package with --setup, as in "
                       "--setup 'pip install %s'",
                       name, name);
}

/* Whole, or as the folder of a longer path. */
static bool names_path(const char *line, const char *path)
{
    for (const char *at = line; (at = strstr(at, path)); at++) {
        const char *start = at - line >= 2 && text_after(at - 2, "./") ? at - 2 : at;
        const char *end = at + strlen(path);
        bool starts = start == line || strchr(" '\"`[(=", start[-1]);
        if (starts && (strchr(" /'\"`]):,", *end) || text_equal(end, ".")))
            return true;
    }
    return false;
}

static bool tells_of_missing_file(const char *line)
{
    return strstr(line, "No such file") || strstr(line, "FileNotFoundError") ||
           strstr(line, "not found") || strstr(line, "does not exist");
}

const char *advice_on_file(struct pool *pool, const Dt__JobSpec *spec, const char *workspace,
                           const char *last_lines)
{
    char *rest = pool_string(pool, last_error(last_lines));
    for (const char *line; (line = text_split(&rest, '\n'));) {
        for (size_t i = 0; i < spec->n_left_out && tells_of_missing_file(line); i++) {
            const Dt__LeftOut *file = spec->left_out[i];
            if (!names_path(line, file->path) &&
                !names_path(line, path_join(pool, workspace, file->path)))
                continue;
            if (file->is_secret)
                return advice_to_send(pool, file);
            return pool_printf(pool, "%s was not sent (%s); add --data %s", file->path, file->why,
                               text_shell_quote(pool, file->source));
        }
    }
    return NULL;
}
