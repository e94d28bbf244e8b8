/* The subreaper: a small process between the agent and each program that it runs.
 *
 * It is a subreaper, so whatever the program forks stays its descendant, and it exits only when
 * all of them are gone. It talks to the agent over a socket. If that closes, because the agent
 * has died, it kills everything at once. */
#pragma once

#include "agent/login/traits.h"
#include "common/base.h"

#define SUBREAPER_COMMAND "keeper"

enum {
    SUBREAPER_SOCKET_FD = 3
};

/* The agent first sends this, then the folder, the arguments and the environment, each string
 * with its NUL. */
struct subreaper_request {
    uint64_t text_bytes, arg_count, env_count;
    struct traits traits;
};

/* Each int64_t that follows asks for TERM now, and KILL after that many milliseconds. */

enum subreaper_news_kind {
    SUBREAPER_STARTED,     /* value: the pid */
    SUBREAPER_CANNOT_EXEC, /* value: errno */
    SUBREAPER_EXITED,      /* value: the wait status */
    SUBREAPER_SIGNALLED,   /* value: what Slurm has sent to the subreaper and the program alike */
};

struct subreaper_news {
    int32_t kind, value;
};

int subreaper_main(void);
