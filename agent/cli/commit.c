/* `dtrain-agent commit`, for a script that knows when its checkpoint is whole. */
#include "agent/cli/cli.h"
#include "agent/embedded/programs/worker_socket_client.h"
#include "common/env.h"
#include "common/io.h"
#include "common/text.h"

static int plain_connect(int fd, const struct sockaddr *to, socklen_t size)
{
    return connect(fd, to, size);
}

int agent_commit(struct agent_args *args, struct dt_err *err)
{
    (void)args;
    static const char request[] = "commit\n";
    char answer[sizeof err->msg] = "";
    AUTO(io_close)
    int fd = worker_socket_ask(plain_connect, env_own(WORKER_SOCKET_VARIABLE), request,
                               sizeof request - 1);
    if (fd < 0 || recv(fd, answer, sizeof answer - 1, MSG_WAITALL) <= 0)
        return dt_fail(err, DT_EUNAVAILABLE, NULL, "only a worker of a running job can commit");
    const char *why = text_after(text_trim(answer), "error ");
    return why ? dt_fail(err, DT_EFAILED, NULL, "nothing was committed: %s", why) : 0;
}
