/* The agent's executables, carried inside the coordinator so that one file is an install. */
#include "common/embed.inc"
    .globl SYMBOL(agent_image_start), SYMBOL(agent_image_end), SYMBOL(cross_agent_image_end)
SYMBOL(agent_image_start):
    .incbin AGENT_PATH
SYMBOL(agent_image_end):
#ifdef CROSS_AGENT_PATH
    .incbin CROSS_AGENT_PATH
#endif
SYMBOL(cross_agent_image_end):
