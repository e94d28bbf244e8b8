/* The agent's executables, carried inside the coordinator so that one file is an install. */
#include "agents.h"
#include "common/embed.inc"
    .globl SYMBOL(first_agent), SYMBOL(first_agent_end), SYMBOL(second_agent_end)
SYMBOL(first_agent):
    .incbin FIRST_AGENT
SYMBOL(first_agent_end):
#ifdef SECOND_AGENT
    .incbin SECOND_AGENT
#endif
SYMBOL(second_agent_end):
