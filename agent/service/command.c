#include "agent/service/command.h"

#include <string.h>

#include "agent/host/shell.h"
#include "agent/logs/mask.h"
#include "agent/worker/contract.h"
#include "agent/worker/process_set.h"
#include "common/clock.h"
#include "common/env.h"
#include "common/io.h"

/* Only a failed send shows that the caller has gone. */
#define LIFE_SIGN_MS 500
#define ABANDONED_GRACE_MS SECONDS(2)

struct command {
    struct rpc_call *call;
    struct dt_err *err;
    bool abandoned;
    int64_t sent_at;
    struct mask masks[2];
    struct buf pending[2];
    int exit_code;
};

static void send_pending(struct command *command, bool exited)
{
    Dt__RunOutput message = DT__RUN_OUTPUT__INIT;
    struct buf *pending = command->pending;
    message.output = (ProtobufCBinaryData){pending[0].len, (uint8_t *)pending[0].data};
    message.errors = (ProtobufCBinaryData){pending[1].len, (uint8_t *)pending[1].data};
    message.exited = exited;
    message.exit_code = command->exit_code;
    if (!command->abandoned)
        command->abandoned = rpc_send(command->call, &message, command->err) < 0;
    command->sent_at = clock_ms();
    pending[0].len = pending[1].len = 0;
}

static void on_output(void *context, size_t index, bool is_errors, const char *data, size_t size)
{
    (void)index;
    struct command *command = context;
    mask_feed(&command->masks[is_errors], data, size, &command->pending[is_errors]);
    send_pending(command, false);
}

static void on_ended(void *context, size_t index, struct ending ending)
{
    (void)index;
    struct command *command = context;
    command->exit_code = ending_exit_code(ending);
    if (ending.kind == NEVER_STARTED)
        buf_printf(&command->pending[1], "cannot start a shell: %s\n", strerror(ending.value));
}

static int64_t on_tick(void *context)
{
    struct command *command = context;
    if (clock_ms() - command->sent_at >= LIFE_SIGN_MS)
        send_pending(command, false);
    return command->abandoned ? ABANDONED_GRACE_MS : KEEP_GOING;
}

int command_run(struct rpc_call *call, const Dt__RunRequest *request, struct local_node *node,
                const Dt__JobSpec *job, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(io_close) int exists = workspace_open(&node->workspace, err);
    if (exists < 0)
        return -1;
    struct process_spec spec = {.folder = node->workspace.path, .separate_errors = true};
    spec.env = local_node_view(node, &pool, job, ANY_AGE, clock_after(SECONDS(2))).env;
    env_set(&pool, &spec.env, NODE_INDEX_VARIABLE, "%u", request->node_index);
    spec.argv = shell_argv(&pool, &spec.env, request->command);

    struct command command = {.call = call, .err = err, .sent_at = clock_ms()};
    for (size_t i = 0; job && i < 2; i++)
        command.masks[i] = (struct mask){.secrets = job->masked, .secret_count = job->n_masked};
    call->patience_ms = MINUTES(60); /* the output may be going to a pager */
    process_set_run(
        &spec, 1,
        &(struct process_set_hooks){&command, NULL, on_output, on_ended, .tick = on_tick});
    for (size_t i = 0; i < 2; i++)
        mask_finish(&command.masks[i], &command.pending[i]);
    send_pending(&command, true);
    for (size_t i = 0; i < 2; i++)
        buf_free(&command.pending[i]);
    return command.abandoned ? -1 : 0;
}
