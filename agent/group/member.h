/* One node's decisions in a job. No sockets, clock or threads. The lead's node is a member too. */
#pragma once

#include "agent/group/group.h"

struct member {
    struct group_limits limits;
    uint32_t node;
    struct report report;
    struct failure failure; /* this node's own, in its latest attempt or in setup */
    struct order order;     /* the latest from the lead */
    struct failure cause;   /* that came with it */
    int64_t heard_at;
    bool stopping, probing;
};

enum member_event_kind {
    MEMBER_TICK,
    MEMBER_ORDERED,  /* `order` and `failure`, its cause */
    MEMBER_PREPARED, /* `workers` */
    MEMBER_FAILED,   /* `failure`, of setup or of one worker */
    MEMBER_IDLE,     /* setup or all workers are gone */
    MEMBER_STOP,     /* by the owner */
    MEMBER_FINISHED, /* the script has succeeded, and all other workers only served it */
    MEMBER_PROBED,   /* `blocked`, or NULL if the network is open */
    MEMBER_LEAVING,  /* `blocked` says why this node should run no more attempts */
    MEMBER_UNFIT,    /* `failure`, which ends the job */
};

struct member_event {
    enum member_event_kind kind;
    const struct order *order;
    const struct failure *failure;
    uint32_t workers;
    const char *blocked;
};

struct member_actions {
    bool changed; /* store the state, before anything else, and report it */
    bool prepare, start_workers, stop, probe;
};

void member_init(struct member *member, struct group_limits limits, uint32_t node, int64_t now);
/* After the agent was restarted, with the stored fields put back: its processes are gone. */
void member_resume(struct member *member, int64_t now);
struct member_actions member_step(struct member *member, struct member_event event, int64_t now);

Dt__JobState member_job_state(const struct member *member);
const struct failure *member_cause(const struct member *member);
/* Whether there is still anything to tell the lead or to hear from it. */
bool member_needs_lead(const struct member *member, int64_t now);
