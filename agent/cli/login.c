/* `dtrain-agent login`: becomes a command that has what a login gets, where no agent serves. */
#define _GNU_SOURCE
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "agent/cli/cli.h"
#include "agent/host/shell.h"
#include "agent/worker/login_env.h"
#include "agent/worker/process.h"
#include "common/files.h"
#include "common/text.h"
#include "proto/enrolment.h"

int agent_login(struct agent_args *args, struct dt_err *err)
{
    struct pool *pool = args->pool;
    struct strings *words = &args->operands.words, *last = &args->operands.after_break;
    strings_add_all(pool, words, last->items, last->count);
    if (words->count > 1)
        return dt_fail(err, DT_EUSAGE, NULL, "give the command as one word, in quotes");
    if (words->count == 0) { /* the coordinator asks whether this build can */
        reply_print(REPLY_DONE);
        return 0;
    }
    if (folder_make(args->state, 0700, err) < 0)
        return -1;
    process_setup(args->executable, text_random_hex(pool, 8));
    static struct login_env *login; /* lasts until the exec */
    login = login_env_new(args->login_env ? LOGIN_ALL : LOGIN_FUNCTIONS, args->state);
    struct strings env = login_env_get(login, pool);
    const char *problem = login_env_problem(login, pool);
    if (problem)
        fprintf(stderr, "dtrain-agent: warning: %s\n", problem);

    struct traits traits = process_traits();
    traits_adopt(&traits);
    prctl(PR_SET_CHILD_SUBREAPER, 0);
    signal(SIGPIPE, SIG_DFL);
    signal(SIGXFSZ, SIG_DFL);
    char **argv = shell_argv(pool, &env, words->items[0]).items;
    execve(argv[0], argv, env.items);
    return dt_fail_errno(err, "cannot run %s", argv[0]);
}
