#include "agent/node/local_node.h"

#include "agent/gpu/share.h"
#include "agent/worker/contract.h"
#include "agent/workspace/environment.h"
#include "common/env.h"

int local_node_open(struct local_node *node, const char *workspace, enum login_need need,
                    struct dt_err *err)
{
    node->programs_folder = node->state_folder;
    node->login = login_env_new(need, node->state_folder);
    node->gpus = gpu_watch_new(node->login);
    node->spend_limit = spend_limit_new(node->state_folder);
    pthread_mutex_init(&node->taking_version, NULL);
    pthread_mutex_init(&node->watching, NULL);
    return workspace_init(&node->workspace, workspace, node->state_folder, err);
}

/* Read each time, because it changes as nodes on this machine come and go. */
static struct gpu_share read_share(const struct local_node *node, struct pool *pool)
{
    AUTO(buf_free) struct buf text = {0};
    struct dt_err ignored;
    struct gpu_share share = {0, 1};
    if (file_read(path_join(pool, node->programs_folder, GPU_SHARE_FILE), KIB, &text, &ignored) ==
        0)
        gpu_share_parse(buf_text(&text), &share);
    return share;
}

struct local_node_view local_node_view_before_setup(struct local_node *node, struct pool *pool,
                                                    const Dt__JobSpec *job, int64_t max_age_ms,
                                                    int64_t deadline)
{
    struct local_node_view view = {0};
    view.gpus_known = gpu_watch_read(node->gpus, max_age_ms, deadline, pool, &view.gpus);
    view.env = login_env_get(node->login, pool);
    struct gpu_share share = read_share(node, pool);
    if (job) {
        struct strings given = {0};
        contract_add_job_env(pool, &given, job);
        env_put_all(pool, &view.env, given.items, given.count);
        if (env_get(&given, "CUDA_VISIBLE_DEVICES"))
            share = (struct gpu_share){0, 1};
    }
    gpu_share_apply(pool, share, &view.gpus, &view.env);
    return view;
}

struct local_node_view local_node_view(struct local_node *node, struct pool *pool,
                                       const Dt__JobSpec *job, int64_t max_age_ms, int64_t deadline)
{
    struct local_node_view view =
        local_node_view_before_setup(node, pool, job, max_age_ms, deadline);
    if (job && !env_get(&view.env, "PYTHON_EXEC"))
        environment_activate(&node->workspace, pool, job->setup, &view.env);
    return view;
}

int local_node_open_part(struct local_node *part, const struct local_node *whole,
                         const char *workspace, const char *state_folder, struct dt_err *err)
{
    *part = (struct local_node){whole->node_id,
                                state_folder,
                                whole->programs_folder,
                                .login = whole->login,
                                .gpus = whole->gpus,
                                .listener = whole->listener,
                                .spend_limit = whole->spend_limit};
    pthread_mutex_init(&part->taking_version, NULL);
    pthread_mutex_init(&part->watching, NULL);
    return workspace_init(&part->workspace, workspace, state_folder, err);
}

void local_node_close_part(struct local_node *part)
{
    if (!part->state_folder)
        return;
    pthread_mutex_destroy(&part->taking_version);
    pthread_mutex_destroy(&part->watching);
    monitor_destroy(&part->workspace.lock);
    pool_free(&part->workspace.pool);
}
