/* A worker that waits to be told what a launcher would have started. */
#include "agent/launchers/launches.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/worker/contract.h"
#include "common/clock.h"
#include "common/env.h"
#include "common/files.h"
#include "common/text.h"

#define LOOK_MS 20
#define LAUNCH_LIMIT (16 * MIB)

extern char **environ;

static _Noreturn void become(char **argv)
{
    execvp(argv[0], argv);
    perror(argv[0]);
    _exit(127);
}

/* The launcher's own preloads are in the launch, beside the agent's. */
static void take_own_place(struct pool *pool, struct strings *env)
{
    char *rest = pool_string(pool, env_own_or(PLACE_VARIABLE, ""));
    for (char *line; (line = text_split(&rest, '\n'));)
        if (*line && !text_after(line, "LD_PRELOAD="))
            env_put(pool, env, line);
    env_set(pool, env, "DTRAIN_MARKER", "%s", env_own_or("DTRAIN_MARKER", ""));
}

static _Noreturn void become_rank(struct pool *pool, struct buf *launch)
{
    struct strings argv = {0}, env = {0};
    const char *folder = buf_text(launch), *end = folder + launch->len;
    const char *word = folder + strlen(folder) + 1;
    size_t count = strtoul(word, NULL, 10);
    uint32_t local_rank = (uint32_t)strtoul(env_own_or("LOCAL_RANK", "0"), NULL, 10);
    while ((word += strlen(word) + 1) < end) {
        if (argv.count < count)
            strings_add(pool, &argv, contract_fill_in_local_rank(pool, word, local_rank));
        else
            strings_add(pool, &env, word);
    }
    take_own_place(pool, &env);
    environ = env.items;
    if (!argv.count || chdir(folder) < 0) {
        perror(folder);
        _exit(127);
    }
    become(argv.items);
}

/* Returns only if the rank succeeds. Otherwise this process ends as it did. */
static void run_rank(struct pool *pool, struct buf *launch)
{
    int status;
    pid_t pid = fork();
    if (pid == 0)
        become_rank(pool, launch);
    if (pid < 0 || waitpid(pid, &status, 0) < 0) {
        perror("starting a rank");
        _exit(126);
    }
    if (WIFSIGNALED(status))
        raise(WTERMSIG(status));
    if (status != 0)
        _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

int follower_main(char **argv)
{
    const char *folder = env_own_or(LAUNCHES_VARIABLE, "");
    for (unsigned number = 1;;) {
        AUTO(pool_free) struct pool pool = {0};
        AUTO(buf_free) struct buf launch = {0};
        struct dt_err err;
        bool is_over = file_exists(path_join(&pool, folder, OVER_FILE));
        if (file_read(pool_printf(&pool, "%s/" LAUNCH_FILE, folder, number), LAUNCH_LIMIT, &launch,
                      &err) == 0) {
            run_rank(&pool, &launch);
            const char *done =
                pool_printf(&pool, "%s/done-%u-%s", folder, number++, env_own_or("RANK", ""));
            if (file_replace(done, "", 0, 0600, SURVIVES_CRASH, &err) == 0)
                continue;
            dt_err_print("dtrain-agent", &err);
            return 1;
        }
        if (number == 1 && file_exists(path_join(&pool, folder, NO_LAUNCHER_FILE)))
            become(argv);
        if (is_over)
            return 0;
        clock_sleep(LOOK_MS);
    }
}
