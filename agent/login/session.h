/* Starting a shell as a login would, and hearing what state its start-up files leave it in. */
#pragma once

#include "agent/login/answer.h"

#define TELL_LOGIN_COMMAND "tell-login"

struct session {
    struct pool *pool;
    const char *agent;  /* a path that runs this program */
    const char *folder; /* empty and private, for the scripts and the answers */
    bool reads_profile; /* otherwise it is only interactive, as in a terminal's new window */
};

/* Follows the shell through any others that it hands over to. Returns the last state that was
 * reached, whose `functions` are bash code for those of all of them, and whose `problem` says if
 * that falls short. Changes this process's traits, and leaves children for a subreaper to end. */
struct answer session_run(const struct session *session, const char *shell, struct answer start);

/* What the shell runs: writes its state, with the functions on stdin, to `path`. */
int session_tell(const char *path);
