#include "agent/launchers/launches.h"

#include <stdlib.h>
#include <string.h>

#include "agent/worker/proc.h"
#include "common/env.h"
#include "common/files.h"
#include "common/text.h"

#define OWN_LAUNCHER "DTRAIN_OWN_LAUNCHER=1" /* the hook has left it alone on purpose */

static bool is_of_place(const char *assignment)
{
    static const char *const starts[] = {"RANK=",
                                         "WORLD_SIZE=",
                                         "LOCAL_RANK=",
                                         "LOCAL_WORLD_SIZE=",
                                         "LOCAL_SIZE=",
                                         "GROUP_",
                                         "ROLE_",
                                         "CROSS_",
                                         "MASTER_ADDR=",
                                         "MASTER_PORT=",
                                         "TORCHELASTIC_",
                                         "CUDA_VISIBLE_DEVICES=",
                                         "NCCL_SOCKET_IFNAME=",
                                         "GLOO_SOCKET_IFNAME=",
                                         "LD_PRELOAD="};
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (text_after(assignment, starts[i]))
            return !strchr(assignment, '\n');
    return false;
}

void launches_give_place(struct pool *pool, struct process_spec *worker, bool may_add_workers)
{
    struct strings place = {0};
    for (size_t i = 0; i < worker->env.count; i++)
        if (is_of_place(worker->env.items[i]))
            strings_add(pool, &place, worker->env.items[i]);
    if (may_add_workers)
        strings_add(pool, &place, "DTRAIN_MAY_ADD_WORKERS=1");
    env_set(pool, &worker->env, PLACE_VARIABLE, "%s", strings_join(pool, &place, "\n"));
}

int launches_begin(struct pool *pool, const char *folder, struct process_spec *workers,
                   size_t count, struct dt_err *err)
{
    if (path_remove(folder, err) < 0 || folder_make(folder, 0700, err) < 0)
        return -1;
    for (size_t i = 0; i < count; i++) {
        struct strings command = workers[i].argv;
        env_set(pool, &workers[i].env, LAUNCHES_VARIABLE, "%s", folder);
        if (i == 0)
            continue;
        workers[i].argv = (struct strings){0};
        STRINGS_ADD(pool, &workers[i].argv, process_agent_path(), FOLLOW_COMMAND);
        strings_add_all(pool, &workers[i].argv, command.items, command.count);
    }
    return 0;
}

static void leave_mark(const char *folder, const char *name)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *path = path_join(&pool, folder, name);
    if (!file_exists(path))
        file_replace(path, "", 0, 0600, SURVIVES_CRASH, &(struct dt_err){0});
}

int64_t launches_began_ns(const char *folder)
{
    AUTO(pool_free) struct pool pool = {0};
    struct stat info;
    bool has_begun = stat(pool_printf(&pool, "%s/" LAUNCH_FILE, folder, 1), &info) == 0;
    return has_begun ? stat_modified_ns(&info) : 0;
}

void launches_give_up(const char *folder)
{
    if (!launches_began_ns(folder))
        leave_mark(folder, NO_LAUNCHER_FILE);
}

int launches_end(const char *folder)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(buf_free) struct buf code = {0};
    launches_give_up(folder);
    leave_mark(folder, OVER_FILE);
    file_read(path_join(&pool, folder, "exit-code"), KIB, &code, &(struct dt_err){0});
    return (int)strtol(buf_text(&code), NULL, 10);
}

struct escape {
    const char *run_id;
    bool is_seen;
};

static struct strings read_words(struct pool *pool, pid_t pid, const char *name)
{
    AUTO(buf_free) struct buf bytes = {0};
    struct strings words = {0};
    file_read(pool_printf(pool, "/proc/%d/%s", (int)pid, name), 4 * MIB, &bytes,
              &(struct dt_err){0});
    const char *all = pool_copy(pool, buf_text(&bytes), bytes.len);
    for (const char *word = all; word < all + bytes.len; word += strlen(word) + 1)
        strings_add(pool, &words, word);
    return words;
}

/* torchrun gives its ranks a run id of its own. DeepSpeed's have a parent with this name. */
static void look_at(void *context, pid_t pid)
{
    struct escape *escape = context;
    AUTO(pool_free) struct pool pool = {0};
    struct strings env = read_words(&pool, pid, "environ"),
                   argv = read_words(&pool, pid, "cmdline");
    const char *run_id = env_get(&env, "TORCHELASTIC_RUN_ID");
    bool is_foreign = (run_id && !text_equal(run_id, escape->run_id)) ||
                      strings_contain(&argv, "deepspeed.launcher.launch");
    escape->is_seen |= is_foreign && !strings_contain(&env, OWN_LAUNCHER);
}

bool launcher_has_escaped(pid_t worker, const char *run_id)
{
    struct escape escape = {run_id, false};
    proc_each_in_tree(worker, look_at, &escape);
    return escape.is_seen;
}
