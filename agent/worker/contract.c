#include "agent/worker/contract.h"

#include <string.h>
#include <unistd.h>

#include "agent/host/shell.h"
#include "agent/worker/far_nodes.h"
#include "agent/worker/login_env.h"
#include "agent/worker/thread_pools.h"
#include "common/env.h"
#include "common/text.h"

void contract_add_job_env(struct pool *pool, struct strings *env, const Dt__JobSpec *job)
{
    env_set(pool, env, "DTRAIN_JOB_ID", "%s", job->id);
    env_set(pool, env, "DTRAIN_NUM_NODES", "%u", job->cluster_size);
    env_put_all(pool, env, job->env, job->n_env);
    env_put_all(pool, env, job->secrets, job->n_secrets);
}

const char *contract_python(struct pool *pool, const struct strings *env)
{
    const char *named = env_get(env, "PYTHON_EXEC");
    return named && *named ? named
                           : path_search(pool, env, (const char *[]){"python", "python3", NULL});
}

int contract_command(struct pool *pool, const Dt__JobSpec *job, const struct strings *env,
                     const char *workspace, struct strings *argv, struct dt_err *err)
{
    const char *script = job->script[0] == '-' ? path_join(pool, ".", job->script) : job->script;
    const char *whole_path = *script == '/' ? script : path_join(pool, workspace, script);
    bool is_module = job->is_module || (job->launcher && job->launcher->is_module);
    bool may_be_program = !job->launcher && !is_module;
    if (!*script) {
        /* the arguments are the whole command */
    } else if (may_be_program && !text_ends_with(script, ".py") && access(whole_path, X_OK) == 0) {
        strings_add(pool, argv, whole_path);
    } else if (may_be_program && text_ends_with(script, ".sh")) {
        STRINGS_ADD(pool, argv, shell_argv(pool, env, "").items[0], script);
    } else {
        const char *python = contract_python(pool, env);
        if (!python && job->launcher)
            return dt_fail(
                err, DT_ENOTFOUND, NULL,
                "has no python or python3 on the PATH; set PYTHON_EXEC, or give --no-python");
        if (!python)
            return dt_fail(err, DT_ENOTFOUND, NULL,
                           "has no python or python3 on the PATH of a login shell; install one "
                           "with --setup, or name one with --env PYTHON_EXEC=PATH");
        STRINGS_ADD(pool, argv, python, "-u");
        if (is_module)
            strings_add(pool, argv, "-m");
        strings_add(pool, argv, script);
    }
    strings_add_all(pool, argv, job->args, job->n_args);
    return 0;
}

char *contract_fill_in_local_rank(struct pool *pool, const char *argument, uint32_t local_rank)
{
    static const char macro[] = "${local_rank}";
    AUTO(buf_free) struct buf filled = {0};
    for (const char *at; (at = strstr(argument, macro)); argument = at + strlen(macro))
        buf_printf(&filled, "%.*s%u", (int)(at - argument), argument, local_rank);
    return pool_printf(pool, "%s%s", buf_text(&filled), argument);
}

static void set_unless_in(struct pool *pool, struct strings *env, const struct strings *chosen,
                          const char *name, const char *value)
{
    if (!env_get(chosen, name))
        env_set(pool, env, name, "%s", value);
}

static void add_ranks(struct pool *pool, struct strings *env, const Dt__JobSpec *job,
                      const struct placement *place, uint32_t local_rank)
{
    uint32_t rank = place->first_rank + local_rank, nodes = (uint32_t)job->n_members;
    const struct {
        const char *name;
        uint32_t value;
    } numbers[] = {
        {"RANK", rank},
        {"ROLE_RANK", rank},
        {"LOCAL_RANK", local_rank},
        {"GROUP_RANK", place->position},
        {"WORLD_SIZE", place->world_size},
        {"ROLE_WORLD_SIZE", place->world_size},
        {"LOCAL_WORLD_SIZE", place->workers},
        {"GROUP_WORLD_SIZE", nodes},
        {"MASTER_PORT", place->master_port},
        {"TORCHELASTIC_RESTART_COUNT", place->restarts},
        {"TORCHELASTIC_MAX_RESTARTS", job->max_restarts},
        {"DTRAIN_ATTEMPT", place->attempt},
        {NODE_INDEX_VARIABLE, job->members[place->position]->index},
        /* DeepSpeed's own launcher sets these, and one of its checkpoint writers reads them. */
        {"LOCAL_SIZE", place->workers},
        {"CROSS_RANK", place->position},
        {"CROSS_SIZE", nodes},
    };
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        env_set(pool, env, numbers[i].name, "%u", numbers[i].value);
}

static void show_one_gpu(struct pool *pool, struct strings *env, uint32_t local_rank)
{
    const char *visible = env_get(env, "CUDA_VISIBLE_DEVICES");
    char *rest = visible ? pool_string(pool, visible) : NULL,
         *own = pool_printf(pool, "%u", local_rank);
    for (uint32_t i = 0; visible && i <= local_rank; i++)
        own = text_split(&rest, ',');
    env_set(pool, env, "CUDA_VISIBLE_DEVICES", "%s", own ? text_trim(own) : "");
    env_put(pool, env, "LOCAL_RANK=0");
}

static void add_launchers_choices(struct pool *pool, struct strings *env,
                                  const Dt__Launcher *launcher, uint32_t local_rank)
{
    env_set(pool, env, "TORCHELASTIC_RUN_ID", "%s", launcher->run_id);
    if (*launcher->role)
        env_set(pool, env, "ROLE_NAME", "%s", launcher->role);
    if (*launcher->signals)
        env_set(pool, env, "TORCHELASTIC_SIGNALS_TO_HANDLE", "%s", launcher->signals);
    if (launcher->virtual_local_rank)
        show_one_gpu(pool, env, local_rank);
}

struct process_spec contract_for_worker(struct pool *pool, const struct process_spec *shared,
                                        const Dt__JobSpec *job, const struct placement *place,
                                        uint32_t local_rank)
{
    struct process_spec spec = {.folder = shared->folder};
    for (size_t i = 0; i < shared->argv.count; i++)
        strings_add(pool, &spec.argv,
                    contract_fill_in_local_rank(pool, shared->argv.items[i], local_rank));

    struct strings *env = &spec.env;
    strings_add_all(pool, env, shared->env.items, shared->env.count);
    add_ranks(pool, env, job, place, local_rank);
    env_set(pool, env, "MASTER_ADDR", "%s", place->master_address);
    env_put(pool, env, "ROLE_NAME=default");
    env_set(pool, env, "TORCHELASTIC_RUN_ID", "%s", job->id);
    env_put(pool, env, "TORCHELASTIC_USE_AGENT_STORE=False"); /* so rank 0 serves the store */
    env_put(pool, env, "TORCHELASTIC_SIGNALS_TO_HANDLE=SIGTERM,SIGINT,SIGHUP,SIGQUIT");
    env_set(pool, env, "TORCHELASTIC_ERROR_FILE", "%s/attempt-%u-worker-%u.json",
            place->error_folder, place->attempt, local_rank);
    set_unless_in(pool, env, env, "TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
    set_unless_in(pool, env, env, "PYTHONUNBUFFERED", "1");
    if (job->hang_timeout_ms)
        set_unless_in(pool, env, env, "PYTHONFAULTHANDLER", "1");
    env_set(pool, env, "DTRAIN_AGENT", "%s", process_agent_file(pool));
    struct strings folders = {0};
    for (size_t i = 0; i < job->n_python_folders; i++)
        strings_add(pool, &folders, path_join(pool, shared->folder, job->python_folders[i]));
    if (folders.count)
        env_set(pool, env, "DTRAIN_PYTHON_FOLDERS", "%s", strings_join(pool, &folders, ":"));
    if (place->workers > 1)
        set_unless_in(pool, env, env, "OMP_NUM_THREADS", "1");
    thread_pools_cap(pool, env, thread_limits_read(""), place->workers);
    far_nodes_tune(pool, env, job, place);
    if (job->launcher)
        add_launchers_choices(pool, env, job->launcher, local_rank);

    /* Images often name an interface that is wrong here, so only --env overrules the route. With no
     * coordinator, the environment is the only way to choose. */
    struct strings given = {0};
    if (job->launcher)
        strings_add_all(pool, &given, shared->env.items, shared->env.count);
    contract_add_job_env(pool, &given, job);
    if (place->interface) {
        const char *exact = pool_printf(pool, "=%s", place->interface);
        set_unless_in(pool, env, &given, "NCCL_SOCKET_IFNAME", exact);
        set_unless_in(pool, env, &given, "GLOO_SOCKET_IFNAME", place->interface);
    }
    return spec;
}
