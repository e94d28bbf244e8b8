/* The node's own watch on time and money, which needs no coordinator; and its copy of the ledger.
 * Lasts as long as the agent. Any thread may call these. */
#pragma once

#include "lib/billing/budget_share.h"
#include "lib/billing/ledger.h"

struct spend_limit;

struct spend_limit *spend_limit_new(const char *state_folder);
/* A job has come or been taken up. The ledger starts afresh if it is of another run. */
void spend_limit_begin(struct spend_limit *limits, const Dt__JobSpec *spec, bool is_new);

/* `details` may be NULL; its durations are copied. */
void spend_limit_note(struct spend_limit *limits, Dt__EventKind kind, const Dt__Event *details,
                      const char *text);
void spend_limit_count_checkpoint_bytes(struct spend_limit *limits, uint64_t bytes, bool are_sent);
/* Whether they have cost more than their share of this machine's rent. */
bool spend_limit_copies_are_too_dear(struct spend_limit *limits);
/* What --low-traffic has sent, and what DDP would have. */
void spend_limit_count_rounds(struct spend_limit *limits, double sent_bytes, double ddp_bytes);

struct hourly_prices {
    double rent, traffic;
};

/* Of this machine, with so many bytes an hour. Both are 0 if it has no bill. */
struct hourly_prices spend_limit_price(struct spend_limit *limits, double received, double sent);
/* The owner has begun (1) or ended (-1) a call that uses the node. */
void spend_limit_count_use(struct spend_limit *limits, int change);
void spend_limit_set_results_held(struct spend_limit *limits, bool held);

/* The ledger's and the lease's part of the Steer call. */
void spend_limit_steer(struct spend_limit *limits, const Dt__Steering *steering,
                       Dt__SteerReply *reply, struct pool *pool);

struct job_condition {
    const char *id;
    const Dt__Policy *policy;
    bool over, failed, has_run;
    int64_t active_at;
};

/* Call every second or so, with the node's traffic since the agent started. Brings the bill up to
 * date. With STOP_JOB, sets `why`; the machine it stops or destroys itself. */
enum remedy spend_limit_tick(struct spend_limit *limits, const struct job_condition *job,
                             const Dt__Traffic *traffic, const char **why);

/* Whether it is still being ticked, and so would end the bill. */
bool spend_limit_is_alert(struct spend_limit *limits);
bool spend_limit_is_supervised(struct spend_limit *limits);
/* Of a job that is over: a reply has told its supervisor so, and whether that may not know yet. */
void spend_limit_note_end_told(struct spend_limit *limits);
bool spend_limit_supervisor_lacks_end(struct spend_limit *limits);
bool spend_limit_has_noted(struct spend_limit *limits, const char *text);
/* How near the job is to being stopped for money, from 0 to 1. */
double spend_limit_budget_used(struct spend_limit *limits, double budget);
