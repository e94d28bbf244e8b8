/* Whether a state of the job's files holds only whole saves. No I/O.
 *
 * The evidence is the files' own ends, a framework's end marker, the script's habits, renames, and
 * training that visibly went on. How a worker exited is none. */
#pragma once

#include "agent/checkpoint/habits.h"

/* The members whose files were seen, if some have gone. Otherwise it is empty. */
struct presence {
    uint32_t *positions;
    size_t count;
};

struct state {
    struct file_list files, before; /* the latter, of the last version */
    uint64_t number;                /* which the files that have changed since were born in */
    int64_t changed_at, went_on_at;
    int64_t seen_until; /* NEVER if the workers have gone */
    bool shows_steps;
    struct presence present;
};

struct doubt {
    const char *why; /* NULL if there is none */
    const char *path;
    bool is_routine; /* the next steps will most likely settle it, so it is not worth a word */
};

struct doubt judge_state(const struct habits *habits, const struct state *state, struct pool *pool);
