#include "agent/vitals/python_hooks.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "agent/embedded/embedded.h"
#include "agent/embedded/programs/python_path.h"
#include "agent/host/listening.h"
#include "agent/host/shell.h"
#include "agent/worker/proc.h"
#include "common/env.h"
#include "common/files.h"
#include "common/io.h"
#include "common/text.h"

#define WRAPPER_BYTES (64 * KIB)
#define VARIABLE "PYTHONPATH"
#define LOW_TRAFFIC_VARIABLE "DTRAIN_LOW_TRAFFIC"
#define MAPPED_MARK "/dtrain_hooks/__init__.py"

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

static int put_on_path(struct pool *pool, const char *state_folder, struct strings *env,
                       struct dt_err *err)
{
    const char *hook = embedded_path(pool, state_folder, EMBEDDED_PYTHON, err);
    if (!hook)
        return -1;
    const char *folder = path_parent(pool, hook), *given = env_get(env, VARIABLE);
    /* An empty entry would stand for the current folder. */
    if (given)
        env_set(pool, env, VARIABLE, "%s:%s", folder, *given ? given : folder);
    else
        env_set(pool, env, VARIABLE, "%s", folder);
    return 0;
}

void python_hooks_offer(struct pool *pool, const char *state_folder, struct process_spec *spec)
{
    if (spec->argv.count && !env_get(&spec->env, LOW_TRAFFIC_VARIABLE) && may_be_hooked(spec))
        put_on_path(pool, state_folder, &spec->env, &(struct dt_err){0});
}

int python_hooks_insist(struct pool *pool, const char *state_folder, struct strings *env,
                        struct dt_err *err)
{
    const char *hook = embedded_path(pool, state_folder, EMBEDDED_PYTHON, err);
    const char *library =
        hook ? embedded_path(pool, state_folder, EMBEDDED_PYTHON_PATH, err) : NULL;
    if (!library)
        return -1;
    const char *others = env_get(env, "LD_PRELOAD");
    env_set(pool, env, "LD_PRELOAD", "%s%s%s", others ? others : "", others && *others ? ":" : "",
            library);
    env_set(pool, env, PYTHON_HOOKS_VARIABLE, "%s", path_parent(pool, hook));
    return 0;
}

int python_hooks_require_low_traffic(struct pool *pool, const char *state_folder,
                                     int64_t sync_every, struct strings *env, struct dt_err *err)
{
    env_set(pool, env, LOW_TRAFFIC_VARIABLE, "%lld", (long long)sync_every);
    return put_on_path(pool, state_folder, env, err);
}

static bool has_open(struct pool *pool, pid_t pid, uint64_t inode)
{
    const char *folder = pool_printf(pool, "/proc/%d/fd", pid);
    const char *wanted = pool_printf(pool, "socket:[%llu]", (unsigned long long)inode);
    struct strings descriptors = {0};
    folder_list(pool, AT_FDCWD, folder, &descriptors, &(struct dt_err){0});
    for (size_t i = 0; i < descriptors.count; i++) {
        char target[64] = "";
        if (readlink(path_join(pool, folder, descriptors.items[i]), target, sizeof target - 1) >
                0 &&
            text_equal(target, wanted))
            return true;
    }
    return false;
}

static bool listens(struct pool *pool, pid_t pid)
{
    struct listening_sockets sockets = listening_sockets_read(pool);
    for (size_t i = 0; i < sockets.count; i++)
        if (has_open(pool, pid, sockets.items[i].inode))
            return true;
    return false;
}

/* The store, Gloo and NCCL all listen before any gradient is sent. A program that merely imports
 * PyTorch, as to count the GPUs, does not. */
static void look_at(void *context, pid_t pid)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *maps = proc_read(&pool, pid, "maps");
    if (strstr(maps, "/libtorch") && !strstr(maps, MAPPED_MARK) && listens(&pool, pid))
        *(bool *)context = true;
}

bool python_hooks_are_bypassed(pid_t pid)
{
    bool are_bypassed = false;
    proc_each_in_tree(pid, look_at, &are_bypassed);
    return are_bypassed;
}
