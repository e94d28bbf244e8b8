/* A shell's state, as it passes between processes of this one build. */
#pragma once

#include "agent/login/traits.h"
#include "common/buf.h"
#include "common/pool.h"

struct answer {
    struct traits traits;
    const char *shell;     /* the program that was in this state, or "" */
    const char *functions; /* as that shell lists them, or "" */
    const char *problem;   /* why this is less than a login gets, or "" */
    struct strings env;
};

/* The state of this process. */
struct answer answer_own(struct pool *pool);
void answer_write(const struct answer *answer, struct buf *out);
/* False unless the bytes are a whole answer. */
bool answer_read(struct pool *pool, const struct buf *bytes, struct answer *answer);
