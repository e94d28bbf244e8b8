/* The node's own watch on time and money, which needs no coordinator; and its copy of the book.
 * Lasts as long as the agent. Any thread may call these. */
#pragma once

#include "proto/allowance.h"
#include "proto/book.h"

struct guard;

struct guard *guard_new(const char *state_folder);
/* A job has come or been taken up. The book starts afresh if it is of another run. */
void guard_begin(struct guard *guard, const Dt__JobSpec *spec, bool is_new);

/* `details` may be NULL; its durations are copied. */
void guard_note(struct guard *guard, Dt__EventKind kind, const Dt__Event *details,
                const char *text);
void guard_count_checkpoint_bytes(struct guard *guard, uint64_t bytes, bool are_sent);
/* Whether they have cost more than their share of this machine's rent. */
bool guard_copies_are_too_dear(struct guard *guard);
/* The owner has begun (1) or ended (-1) a call that uses the node. */
void guard_count_use(struct guard *guard, int change);
void guard_set_results_held(struct guard *guard, bool held);

/* The book's and the lease's part of the Steer call. */
void guard_steer(struct guard *guard, const Dt__Steering *steering, Dt__Standing *standing,
                 struct pool *pool);

struct job_condition {
    const char *id;
    const Dt__Policy *policy;
    bool over, failed, has_run;
    int64_t active_at;
};

/* Call every second or so, with the node's traffic since the agent started. Brings the bill up to
 * date. With STOP_JOB, sets `why`; the machine it stops or destroys itself. */
enum remedy guard_tick(struct guard *guard, const struct job_condition *job,
                       const Dt__Traffic *traffic, const char **why);

/* Whether it is still being ticked, and so would end the bill. */
bool guard_is_alert(struct guard *guard);
bool guard_is_supervised(struct guard *guard);
/* Of a job that is over: a reply has told its supervisor so, and whether that may not know yet. */
void guard_note_end_told(struct guard *guard);
bool guard_supervisor_lacks_end(struct guard *guard);
bool guard_has_noted(struct guard *guard, const char *text);
/* How near the job is to being stopped for money, from 0 to 1. */
double guard_budget_used(struct guard *guard, double budget);
