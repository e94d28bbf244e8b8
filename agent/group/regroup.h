/* Whom a lead makes its members, and when, while no supervisor does. No sockets, clock or threads.
 *
 * Only the lead regroups, and it stays the lead. A supervisor that wants another lead first makes
 * sure that this one cannot go on, in coordinator/supervise/fence.c. */
#pragma once

#include "lib/job/growth.h"

#define PRESENT_MS SECONDS(3) /* a node that was heard since is there */

/* The members come first, in their order. */
struct candidate {
    bool is_member;
    bool is_ready;   /* of the others: it has set up, and may join */
    bool is_leaving; /* of a member */
    bool is_chosen;  /* the plan */
    int64_t silent_ms;
};

struct regrouping {
    size_t least, most;
    int64_t node_timeout_ms, grace_ms;

    bool is_gathering; /* no attempt runs */
    bool is_at_rest;   /* no worker runs, and all that can be committed has been */
    bool holds_newest; /* the lead has the newest version whole */
    bool is_ending;    /* some member's workers have finished */
    struct save_rhythm saves;

    /* The planner's own. They are 0 at first, and after each regrouping. */
    int64_t leaving_since, holding_since;
};

struct regroup_plan {
    const char *hold; /* why the workers are to be stopped, or NULL */
    bool regroups;
};

struct regroup_plan regroup_step(struct regrouping *group, struct candidate *candidates,
                                 size_t count, int64_t now);
