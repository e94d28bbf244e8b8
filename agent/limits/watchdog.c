#define _GNU_SOURCE
#include "agent/limits/watchdog.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/worker/proc.h"
#include "common/env.h"
#include "common/files.h"
#include "common/io.h"
#include "common/spawn.h"

#define SCRIPT "watchdog"
#define PID_FILE "watchdog.pid"
#define PULSE_FILE "pulse"
#define ARMED_FILE "armed"
#define BY_HAND_FILE "by-hand"

struct watchdog watchdog_find(const char *state_folder)
{
    AUTO(pool_free) struct pool pool = {0};
    return (struct watchdog){
        file_exists(path_join(&pool, state_folder, SCRIPT)) ? state_folder : NULL, 0};
}

/* Touches the file, or removes it. */
static void set_file(const struct watchdog *watchdog, const char *name, bool is_wanted)
{
    AUTO(pool_free) struct pool pool = {0};
    if (!watchdog->folder)
        return;
    const char *path = path_join(&pool, watchdog->folder, name);
    AUTO(io_close) int fd = is_wanted ? open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600) : -1;
    if (is_wanted)
        futimens(fd, NULL);
    else
        unlink(path);
}

/* The number may have gone to another process since. */
static pid_t find_running(struct pool *pool, const struct watchdog *watchdog)
{
    AUTO(buf_free) struct buf number = {0}, command = {0};
    struct dt_err ignored;
    if (!watchdog->own)
        file_read(path_join(pool, watchdog->folder, PID_FILE), KIB, &number, &ignored);
    pid_t pid = watchdog->own ? watchdog->own : (pid_t)strtol(buf_text(&number), NULL, 10);
    file_read(pool_printf(pool, "/proc/%d/cmdline", (int)pid), 64 * KIB, &command, &ignored);
    return command.len && memmem(command.data, command.len, "/" SCRIPT, sizeof "/" SCRIPT) ? pid
                                                                                           : 0;
}

static void start_again(struct pool *pool, struct watchdog *watchdog)
{
    AUTO(io_close) int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    char *argv[] = {"sh", path_join(pool, watchdog->folder, SCRIPT), NULL};
    struct strings env = env_own_list(pool);
    env_set(pool, &env, MARKER_VARIABLE, SCRIPT); /* or it would take itself for a login */
    struct dt_err err;
    pid_t pid = spawn(&(struct spawn_spec){argv, "/bin/sh", env.items,
                                           (int[]){nothing, nothing, nothing}, 3, true},
                      &err);
    watchdog->own = MAX(pid, 0);
    const char *number = pool_printf(pool, "%d\n", (int)pid);
    if (pid < 0 || file_replace(path_join(pool, watchdog->folder, PID_FILE), number, strlen(number),
                                0600, SURVIVES_CRASH, &err) < 0)
        dt_err_print("dtrain-agent", &err);
}

void watchdog_feed(struct watchdog *watchdog)
{
    AUTO(pool_free) struct pool pool = {0};
    if (!watchdog->folder)
        return;
    set_file(watchdog, PULSE_FILE, true);
    if (watchdog->own)
        waitpid(watchdog->own, NULL, WNOHANG);
    pid_t pid = find_running(&pool, watchdog);
    if (pid)
        kill(pid, SIGCONT);
    else
        start_again(&pool, watchdog);
}

void watchdog_take_leave(const struct watchdog *watchdog)
{
    set_file(watchdog, PULSE_FILE, false);
}

void watchdog_arm(const struct watchdog *watchdog, bool is_armed)
{
    set_file(watchdog, ARMED_FILE, is_armed);
}

int64_t watchdog_used_by_hand_at(const struct watchdog *watchdog)
{
    AUTO(pool_free) struct pool pool = {0};
    struct stat info;
    bool is_known =
        watchdog->folder && stat(path_join(&pool, watchdog->folder, BY_HAND_FILE), &info) == 0;
    return is_known ? stat_modified_ns(&info) : 0;
}
