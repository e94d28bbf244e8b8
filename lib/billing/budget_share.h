/* When a node ends its job or its own billing. No I/O, so that simulations can run it too. */
#pragma once

#include "proto/message.h"

/* What a node that has no supervisor leaves with its provider, before ":JOB". */
#define MARK_OVER "over"
#define MARK_IDLE "idle" /* it stopped itself before the job's end */

/* The node as it is now. */
struct circumstances {
    double spent;
    int64_t elapsed_ms;
    bool over, failed;     /* the job */
    int64_t quiet_ms;      /* since workers ran, anything made progress, or the owner called */
    bool is_being_fetched; /* out of money, and yet its owner has started it again */
    bool holds_nothing;    /* that is not safe elsewhere */
};

enum remedy {
    CARRY_ON,
    STOP_JOB,
    STOP_MACHINE,
    DESTROY_MACHINE
};

/* Sets `why` unless it is to carry on. Either message may be NULL. */
enum remedy budget_share_judge(const Dt__Policy *policy, const Dt__BudgetShare *share,
                               const struct circumstances *now, const char **why);
/* How long a node whose job is over waits for its results to be fetched. */
int64_t budget_share_linger_ms(const Dt__Policy *policy);

/* Copies may cost a tenth of a machine's rent. Its first hour's is theirs from the start. */
bool budget_share_copies_are_too_dear(const Dt__BudgetShare *share, const Dt__Bill *bill);
/* Whether only the reserve is left, which pays for ending the job and fetching it. */
bool budget_share_is_spent(const Dt__BudgetShare *share, double spent);
