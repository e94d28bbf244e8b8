/* The agents that this coordinator carries. */
#pragma once

#include "common/err.h"

/* As `uname -sm` prints them. */
#define PLATFORM_X86 "Linux x86_64"
#define PLATFORM_ARM "Linux aarch64"

struct agent_binary {
    const char *platform;
    const void *data;
    size_t size;
};

/* Ends with one whose size is 0. */
const struct agent_binary *agent_binaries(void);
/* NOLINTBEGIN(bugprone-macro-parentheses): `name` is a declarator */
#define EACH_AGENT_BINARY(name)                                                                    \
    for (const struct agent_binary *name = agent_binaries(); name->size; name++)
/* NOLINTEND(bugprone-macro-parentheses) */

const struct agent_binary *agent_binary_for(const char *platform, struct dt_err *err);
/* Fails where no agent runs, as on a Mac. */
const struct agent_binary *agent_binary_for_laptop(struct dt_err *err);
/* Of all that are carried, with commas between. */
const char *agent_binary_builds(void);
