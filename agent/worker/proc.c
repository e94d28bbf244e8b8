#define _GNU_SOURCE
#include "agent/worker/proc.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/files.h"
#include "common/text.h"
#include "common/units.h"

#define SWEEP_TIMEOUT_MS SECONDS(5)

/* Calls `visit` with the named file of every other process, after a NUL. */
static size_t each_process(const char *file, void (*visit)(void *, pid_t, struct buf *),
                           void *context)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(buf_free) struct buf contents = {0};
    struct strings names;
    struct dt_err ignored;
    folder_list(&pool, AT_FDCWD, "/proc", &names, &ignored);
    for (size_t i = 0; i < names.count; i++) {
        int64_t pid;
        if (!parse_count(names.items[i], &pid) || pid == getpid())
            continue;
        contents.len = 0;
        buf_add(&contents, "", 1);
        const char *path = pool_printf(&pool, "/proc/%s/%s", names.items[i], file);
        if (file_read(path, 8 * MIB, &contents, &ignored) == 0)
            visit(context, (pid_t)pid, &contents);
    }
    return names.count;
}

struct child_visitor {
    void (*visit)(void *, pid_t);
    void *context;
};

static void visit_if_child(void *context, pid_t pid, struct buf *stat)
{
    /* "PID (NAME) STATE PARENT ...", where NAME may hold anything. */
    const char *name_end = strrchr(buf_text(stat) + 1, ')');
    const struct child_visitor *visitor = context;
    if (name_end && strlen(name_end) > 4 && strtol(name_end + 4, NULL, 10) == getpid())
        visitor->visit(visitor->context, pid);
}

bool proc_each_child(void (*visit)(void *context, pid_t pid), void *context)
{
    return each_process("stat", visit_if_child, &(struct child_visitor){visit, context}) > 0;
}

struct sweep {
    struct buf needle;
    bool found;
};

static void kill_if_marked(void *context, pid_t pid, struct buf *environment)
{
    struct sweep *sweep = context;
    if (memmem(environment->data, environment->len, sweep->needle.data, sweep->needle.len))
        sweep->found |= kill(pid, SIGKILL) == 0;
}

void proc_sweep(const char *prefix)
{
    struct sweep sweep = {.found = true};
    buf_add(&sweep.needle, "", 1);
    buf_printf(&sweep.needle, MARKER_VARIABLE "=%s", prefix);
    for (int64_t deadline = clock_after(SWEEP_TIMEOUT_MS); sweep.found && clock_left(deadline);) {
        sweep.found = false;
        each_process("environ", kill_if_marked, &sweep);
        if (sweep.found)
            clock_sleep(5);
    }
    buf_free(&sweep.needle);
}

int64_t proc_oom_kills(void)
{
    AUTO(buf_free) struct buf counters = {0};
    struct dt_err ignored;
    file_read("/proc/vmstat", MIB, &counters, &ignored);
    const char *line = strstr(buf_text(&counters), "\noom_kill ");
    return line ? strtoll(strchr(line, ' '), NULL, 10) : 0;
}

char *proc_read(struct pool *pool, pid_t pid, const char *name)
{
    AUTO(buf_free) struct buf contents = {0};
    file_read(pool_printf(pool, "/proc/%d/%s", pid, name), 4 * MIB, &contents, &(struct dt_err){0});
    return pool_string(pool, buf_text(&contents));
}

static void walk_tree(pid_t pid, void (*visit)(void *context, pid_t pid), void *context, int depth)
{
    enum {
        DEEPEST = 16
    };
    AUTO(pool_free) struct pool pool = {0};
    struct strings tasks = {0};
    visit(context, pid);
    folder_list(&pool, AT_FDCWD, pool_printf(&pool, "/proc/%d/task", pid), &tasks,
                &(struct dt_err){0});
    for (size_t i = 0; i < tasks.count && depth < DEEPEST; i++) {
        char *children =
            proc_read(&pool, pid, pool_printf(&pool, "task/%s/children", tasks.items[i]));
        for (long child; (child = strtol(children, &children, 10)) > 0;)
            walk_tree((pid_t)child, visit, context, depth + 1);
    }
}

void proc_each_in_tree(pid_t pid, void (*visit)(void *context, pid_t pid), void *context)
{
    walk_tree(pid, visit, context, 0);
}
