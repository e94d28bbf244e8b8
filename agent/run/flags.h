/* From the flags of `dtrain-agent run` to a job. */
#pragma once

#include "agent/cli.h"
#include "proto/message.h"

#define TOKEN_VARIABLE "DTRAIN_TOKEN"

extern const struct option_spec run_flags[];

void run_set_defaults(struct agent_args *args);
/* Every member has an id, and the lead its endpoint. Fills in args->port for the lead. */
Dt__JobSpec *run_describe_job(struct agent_args *args, struct dt_err *err);
/* Gives this node's member the places at which it may be reached. */
int run_advertise(const struct agent_args *args, Dt__Member *own, int port, struct dt_err *err);
