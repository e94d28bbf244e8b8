/* The lead's decisions: the barrier, ranks and attempts. No sockets, clock or threads.
 *
 *   GATHER(n) --all idle and arrived--> RUN(n) --all succeeded--> END
 *       ^                                  |
 *       `---- n + 1, after a failure ------'
 *
 * Arriving for an attempt includes having ended the one before, so two never overlap. */
#pragma once

#include "agent/group/group.h"
#include "common/buf.h"

/* How long a failure that looks like an effect waits for its cause to be reported. */
#define CAUSE_WAIT_MS SECONDS(3)

struct member_state {
    uint32_t node; /* its number in the cluster, for messages */
    bool heard;
    int64_t heard_at;
    struct report report;
    uint32_t first_rank;
    uint64_t life;
};

struct lead {
    struct group_limits limits;
    struct member_state *members;
    size_t member_count;
    struct order order;
    int64_t order_at, staged_at;
    struct failure cause;   /* of the latest restart, or of the end */
    struct failure suspect; /* in this attempt, until it is acted on */

    /* Set by the caller. */
    uint32_t restored_for; /* the attempt for which every member has its checkpoint */
    int64_t held_until;    /* no attempt runs until then */
    char held_because[200];
};

/* `members` need only their node numbers, and must outlive the lead. */
void lead_init(struct lead *lead, struct group_limits limits, struct member_state *members,
               size_t count, int64_t now);
/* After the lead's agent was restarted: continues from its last stored order. */
void lead_resume(struct lead *lead, const struct order *stored, const struct failure *cause);

/* There is a new checkpoint, so earlier restarts no longer count. */
void lead_forgive(struct lead *lead);
/* Before hearing a member that stores nothing: a new `life` has forgotten all that it reported. */
void lead_recognise(struct lead *lead, size_t member, uint64_t life, int64_t now);
void lead_hear(struct lead *lead, size_t member, const struct report *report,
               const struct failure *failure, int64_t now);
/* Call after hearing reports, and once a heartbeat. True if there is a new order, which must be
 * stored before it is sent. */
bool lead_step(struct lead *lead, int64_t now);

struct order lead_order_for(const struct lead *lead, size_t member);
bool lead_is_at_rest(const struct lead *lead); /* gathering, and no member has workers */
/* One that found the plain network closed, or NULL. */
const struct member_state *lead_blocked_member(const struct lead *lead);
/* Appends who keeps the barrier shut, and why: "node 2 is still setting up". */
void lead_name_missing(const struct lead *lead, int64_t now, struct buf *out);
