/* The agent's own words on stderr, for what no job's log can show yet. */
#pragma once

#include "common/base.h"

void agent_say(const char *format, ...) PRINTF_LIKE(1, 2);
