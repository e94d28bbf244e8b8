#include "coordinator/image/engine.h"

#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/env.h"
#include "common/spawn.h"
#include "common/text.h"

#define PATIENCE_MS SECONDS(30)

static int run_quietly(char *const *argv)
{
    AUTO(captured_free) struct captured result = {0};
    return spawn_capture(argv, "", 0, PATIENCE_MS, &result, &(struct dt_err){0}) < 0
               ? -1
               : result.exit_code;
}

const char *engine_find(struct dt_err *err)
{
    if (env_own("DTRAIN_CONTAINER_ENGINE"))
        return env_own("DTRAIN_CONTAINER_ENGINE");
    int docker = run_quietly((char *[]){"docker", "version", NULL});
    if (docker == 0)
        return "docker";
    if (run_quietly((char *[]){"podman", "--version", NULL}) == 0)
        return "podman";
    dt_err_set(err, DT_ENOTFOUND, docker > 0 ? "`docker version` to see why" : NULL, "%s",
               docker > 0 ? "docker's engine does not answer, and podman is not installed"
                          : "this needs docker or podman, and neither is installed");
    return NULL;
}

bool engine_has_image(const char *engine, const char *image)
{
    return run_quietly((char *[]){(char *)engine, "image", "inspect", (char *)image, NULL}) == 0;
}

const char *engine_image_variable(struct pool *pool, const char *engine, const char *image,
                                  const char *name)
{
    AUTO(captured_free) struct captured result = {0};
    char *argv[] = {(char *)engine, "image",
                    "inspect",      "--format={{range .Config.Env}}{{println .}}{{end}}",
                    (char *)image,  NULL};
    if (spawn_capture(argv, "", 0, PATIENCE_MS, &result, &(struct dt_err){0}) < 0)
        return NULL;
    struct strings env = {0};
    char *rest = pool_string(pool, buf_text(&result.output));
    for (const char *line; (line = text_split(&rest, '\n'));)
        strings_add(pool, &env, line);
    return env_get(&env, name);
}

bool engine_registry_lacks(const char *engine, const char *image)
{
    AUTO(captured_free) struct captured result = {0};
    if (spawn_capture((char *[]){(char *)engine, "manifest", "inspect", (char *)image, NULL}, "", 0,
                      PATIENCE_MS, &result, &(struct dt_err){0}) < 0 ||
        !result.exit_code)
        return false;
    const char *said = buf_text(&result.errors);
    return strstr(said, "manifest unknown") || strstr(said, "no such manifest") ||
           strstr(said, "name unknown");
}

int engine_run(const struct strings *argv, struct dt_err *err)
{
    pid_t pid = spawn(
        &(struct spawn_spec){
            argv->items, .fds = (int[]){STDIN_FILENO, STDERR_FILENO, STDERR_FILENO}, .fd_count = 3},
        err);
    int code = pid < 0 ? -1 : spawn_wait(pid, NEVER);
    if (code > 0)
        return dt_fail(err, DT_EFAILED, NULL, "`%s %s` failed with code %d", argv->items[0],
                       argv->items[1], code);
    return code;
}
