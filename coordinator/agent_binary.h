/* The agent that this coordinator carries. */
#pragma once

#include "common/base.h"

const void *agent_binary(size_t *size);
const char *agent_binary_build(void);
/* As `uname -sm` prints it on a machine that can run the agent. */
const char *agent_binary_platform(void);
