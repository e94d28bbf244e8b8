/* A shell on a platform's head. */
#include "coordinator/cli/platform/platform.h"

#include <signal.h>
#include <unistd.h>

#include "common/text.h"
#include "coordinator/base/json.h"
#include "coordinator/machine/bootstrap.h"
#include "coordinator/machine/shell.h"

#define PATIENCE_MS MINUTES(24 * 60)

/* An empty command opens a shell. */
static const char *find_way(struct platform *platform, const char *command, struct machine *machine,
                            struct dt_err *err)
{
    const struct platform_ops *ops = platform->ops;
    struct pool *pool = platform->pool;
    if (!ops->head) {
        dt_err_set(err, DT_EUNSUPPORTED, ops->console, "%s has no SSH", ops->name);
        return NULL;
    }
    const char *folder = ops->head(platform, machine, err);
    if (!folder)
        return NULL;
    if (*command)
        return bootstrap_login_script(pool, machine, folder, command, err);
    return pool_printf(pool, "cd; cd %s 2>/dev/null; exec \"${SHELL:-sh}\" -l",
                       text_shell_quote(pool, folder));
}

int platform_ssh(struct args *args, struct platform *platform, struct dt_err *err)
{
    struct machine machine = {0};
    const char *script =
        find_way(platform, shell_text(&args->pool, &args->operands.after_break), &machine, err);
    if (!script)
        return -1;
    if (args->operands.words.count || args->settings.node != EVERY_NODE)
        return dt_fail(err, DT_EUNSUPPORTED, platform->ops->console,
                       "at %s only the head can be reached", platform->ops->name);
    char **argv = shell_login_command(&args->pool, &machine, 0, script);
    signal(SIGPIPE, SIG_DFL);
    execvp(argv[0], argv);
    return dt_fail_errno(err, "cannot run %s", argv[0]);
}

static int run_for_json(const struct machine *machine, const char *script, struct dt_err *err)
{
    AUTO(captured_free) struct captured result = {0};
    if (shell_run(machine, &(size_t){0}, script, NULL, 0, PATIENCE_MS, &result, err) < 0)
        return -1;
    AUTO(json_free) cJSON *json = cJSON_CreateArray();
    cJSON *entry = json_add_object(json, NULL);
    cJSON_AddNullToObject(entry, "node");
    json_add_number(entry, "exit_code", result.exit_code);
    json_add_bytes(entry, "stdout", &result.output);
    json_add_bytes(entry, "stderr", &result.errors);
    cJSON_AddNullToObject(entry, "problem");
    json_print(json);
    return result.exit_code;
}

int platform_run(struct args *args, struct platform *platform, struct dt_err *err)
{
    const char *command = shell_text(&args->pool, &args->operands.words);
    if (!*command)
        return dt_fail(err, DT_EUSAGE, "dtrain run \"ls\"", "there is no command to run");
    struct machine machine = {0};
    const char *script = find_way(platform, command, &machine, err);
    if (!script)
        return -1;
    if (args->settings.node != EVERY_NODE)
        return dt_fail(err, DT_EUNSUPPORTED, platform->ops->console,
                       "at %s only the head can be reached", platform->ops->name);
    int code;
    if (args->settings.json) {
        code = run_for_json(&machine, script, err);
    } else {
        script = pool_printf(&args->pool, "exec </dev/null; %s", script);
        pid_t pid = spawn(&(struct spawn_spec){shell_command(&args->pool, &machine, 0, script),
                                               .fds = (int[]){0, 1, 2}, .fd_count = 3},
                          err);
        code = pid < 0 ? -1 : spawn_wait(pid, NEVER);
    }
    return code > 0 ? dt_fail(err, DT_EFAILED, NULL, "the command exited with code %d", code)
                    : code;
}
