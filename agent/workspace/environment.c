#include "agent/workspace/environment.h"

#include <fcntl.h>
#include <string.h>

#include "common/env.h"
#include "common/text.h"

#define RECORD "environment"
#define TOLD "activated" /* by the shell: a line for each of `variables` */
#define USUAL_NAME ".venv"

static const char *const variables[] = {"VIRTUAL_ENV", "CONDA_PREFIX"};

static char *state_path(const struct workspace *workspace, struct pool *pool, const char *name)
{
    return path_join(pool, path_parent(pool, workspace->record_path), name);
}

static const Dt__StoredEnvironment *load(const struct workspace *workspace, struct pool *pool)
{
    return message_load(pool, &dt__stored_environment__descriptor,
                        state_path(workspace, pool, RECORD), &(struct dt_err){0});
}

const char *environment_ask_shell(struct workspace *workspace, struct pool *pool,
                                  const char *command)
{
    const char *told = state_path(workspace, pool, TOLD);
    path_remove(told, &(struct dt_err){0});
    const char *tell = pool_printf(pool, "printf '%%s\\n' \"${%s-}\" \"${%s-}\" >%s", variables[0],
                                   variables[1], text_shell_quote(pool, told));
    return pool_printf(pool, "trap %s EXIT; %s", text_shell_quote(pool, tell), command);
}

static bool has_python(struct pool *pool, const char *folder)
{
    return file_exists(path_join(pool, folder, "bin/python"));
}

static const char *find_activated(struct workspace *workspace, struct pool *pool,
                                  const struct strings *env)
{
    AUTO(buf_free) struct buf told = {0};
    file_read(state_path(workspace, pool, TOLD), 16 * KIB, &told, &(struct dt_err){0});
    char *rest = pool_string(pool, buf_text(&told));
    for (size_t i = 0; i < COUNT_OF(variables) && rest; i++) {
        const char *folder = text_split(&rest, '\n'), *before = env_get(env, variables[i]);
        if (*folder == '/' && !(before && text_equal(before, folder)) && has_python(pool, folder))
            return folder;
    }
    return NULL;
}

/* Of several, only the usual name says which is meant for the job. */
static const char *find_made(struct workspace *workspace, struct pool *pool, int64_t began_at)
{
    struct strings names = {0}, made = {0};
    folder_list(pool, AT_FDCWD, workspace->path, &names, &(struct dt_err){0});
    for (size_t i = 0; i < names.count; i++) {
        const char *folder = path_join(pool, workspace->path, names.items[i]);
        struct stat mark;
        bool is_environment = stat(path_join(pool, folder, "pyvenv.cfg"), &mark) == 0 ||
                              stat(path_join(pool, folder, "conda-meta"), &mark) == 0;
        if (!is_environment || stat_changed_ns(&mark) < began_at || !has_python(pool, folder))
            continue;
        if (text_equal(names.items[i], USUAL_NAME))
            return folder;
        strings_add(pool, &made, folder);
    }
    return made.count == 1 ? made.items[0] : NULL;
}

const char *environment_find(struct workspace *workspace, struct pool *pool, const char *command,
                             const struct strings *env, int64_t began_at)
{
    const Dt__StoredEnvironment *earlier = load(workspace, pool);
    const char *folder = find_activated(workspace, pool, env);
    if (!folder)
        folder = find_made(workspace, pool, began_at);
    /* A second `uv sync` finds its environment there already. */
    bool is_used_again =
        earlier && *earlier->folder && has_python(pool, earlier->folder) &&
        (text_equal(earlier->setup, command) || strstr(command, path_base(earlier->folder)) ||
         strstr(command, "uv sync"));
    if (!folder && is_used_again)
        folder = earlier->folder;
    Dt__StoredEnvironment record = DT__STORED_ENVIRONMENT__INIT;
    record.setup = (char *)command;
    record.folder = folder ? (char *)folder : "";
    message_save(state_path(workspace, pool, RECORD), &record, SURVIVES_CRASH, &(struct dt_err){0});
    return folder;
}

void environment_activate(struct workspace *workspace, struct pool *pool, const char *command,
                          struct strings *env)
{
    const Dt__StoredEnvironment *record = *command ? load(workspace, pool) : NULL;
    if (!record || !*record->folder || !text_equal(record->setup, command))
        return;
    const char *path = env_get(env, "PATH");
    bool is_conda = file_exists(path_join(pool, record->folder, "conda-meta"));
    env_set(pool, env, "PATH", "%s/bin:%s", record->folder, path ? path : "/usr/bin:/bin");
    env_set(pool, env, variables[is_conda], "%s", record->folder);
}
