/* The keeper: a small process between the agent and each program that it runs.
 *
 * It is a subreaper, so whatever the program forks stays its descendant, and it exits only when
 * all of them are gone. It talks to the agent over a socket. If that closes, because the agent
 * has died, it kills everything at once. */
#pragma once

#include "agent/login/traits.h"
#include "common/base.h"

#define KEEPER_COMMAND "keeper"

enum {
    KEEPER_SOCKET_FD = 3
};

/* The agent first sends this, then the folder, the arguments and the environment, each string
 * with its NUL. */
struct keeper_request {
    uint64_t text_bytes, arg_count, env_count;
    struct traits traits;
};

/* Each int64_t that follows asks for TERM now, and KILL after that many milliseconds. */

enum keeper_news_kind {
    KEEPER_STARTED,     /* value: the pid */
    KEEPER_CANNOT_EXEC, /* value: errno */
    KEEPER_EXITED,      /* value: the wait status */
    KEEPER_SIGNALLED,   /* value: what Slurm has sent to the keeper and the program alike */
};

struct keeper_news {
    int32_t kind, value;
};

int keeper_main(void);
