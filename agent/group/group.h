/* What the lead and the members of a job say to each other, as plain values.
 *
 * Both sides always send their whole state, never a change to it. A message can therefore be lost,
 * repeated or late without harm, and a new connection needs no catching up. */
#pragma once

#include "common/clock.h"
#include "lib/job/job_state.h"

#define HEARTBEAT_MS SECONDS(1)
#define FAILURE_LINES 15

struct failure {
    Dt__FailureKind kind;
    uint32_t attempt, node, rank;
    int code;
    bool out_of_memory;
    bool secondary; /* it reads like the effect of a peer's failure */
    int64_t at;     /* on this node's clock */
    char detail[3000];
    char advice[400]; /* if no restart would mend it */
};

struct report {
    uint32_t attempt; /* the highest heard of; the member will start no lower one */
    uint32_t started; /* the highest that it has started workers for */
    bool prepared;    /* it has the code, and setup has succeeded */
    bool busy;        /* setup or workers still have processes */
    bool succeeded;   /* every worker of `started` exited 0 */
    uint32_t workers;
    Dt__JobState outcome; /* set once it has left the job */
    Dt__Reach reach;
    char blocked[200]; /* why */
    bool leaving;
    int64_t idle_ms;
    uint64_t staged_bytes;  /* 0 unless it is staging data by itself */
    uint32_t round_trip_ms; /* plus one, so that 0 is unknown */
};

struct order {
    Dt__OrderKind kind;
    uint32_t attempt, restarts;
    uint32_t forgiven; /* the restarts before the latest checkpoint, which no longer count */
    uint32_t first_rank, world_size; /* for ORDER_RUN */
    Dt__JobState outcome;            /* for ORDER_END */
    bool probe;                      /* every member is there to be probed */
    bool mesh;                       /* for ORDER_RUN */
    uint32_t round_trip_ms;          /* likewise: the longest between members */
};

struct group_limits {
    uint32_t max_restarts;
    int64_t barrier_timeout_ms, node_timeout_ms;
    Dt__MeshMode mesh;
    int64_t hang_timeout_ms; /* 0: none */
    bool has_checkpoints;
    bool may_be_preempted; /* a failure counts only once every node has shown life after it */
};

static inline bool failure_is_blameless(const struct failure *failure)
{
    return failure->kind == DT__FAILURE_KIND__FAILURE_INTERRUPTED ||
           failure->kind == DT__FAILURE_KIND__FAILURE_PAUSED;
}

/* Whether `candidate` explains what went wrong better than `known` does. */
static inline bool failure_outranks(const struct failure *candidate, const struct failure *known)
{
    if (!candidate->kind || !known->kind)
        return candidate->kind;
    if (candidate->attempt != known->attempt)
        return candidate->attempt > known->attempt;
    if (candidate->secondary != known->secondary)
        return known->secondary;
    return candidate->at < known->at;
}
