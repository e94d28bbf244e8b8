/* The agent's commands. Each returns the exit code, or -1 with `err` filled in. */
#pragma once

#include "common/options.h"

struct agent_args {
    struct pool *pool;
    char **flags; /* as they were given */
    struct operands operands;
    const char *executable; /* a path that runs this same program */
    bool help;

    const char *state, *workspace, *listen;
    int64_t port, stream_port;
    bool login_env, if_known, token, spot_warnings;
    const char *gpu_share, *expect_build;
    bool forget;
};

int agent_commit(struct agent_args *args, struct dt_err *err);  /* commit.c */
int agent_rescue(struct agent_args *args, struct dt_err *err);  /* rescue.c */
int agent_shelter(struct agent_args *args, struct dt_err *err); /* shelter.c */
int agent_login(struct agent_args *args, struct dt_err *err);   /* login.c */
int agent_serve(struct agent_args *args, struct dt_err *err);   /* serve.c */
int agent_start(struct agent_args *args, struct dt_err *err);   /* daemon.c, as the rest */
int agent_enrol(struct agent_args *args, struct dt_err *err);
int agent_stop(struct agent_args *args, struct dt_err *err);
int agent_relay(struct agent_args *args, struct dt_err *err);
