/* The supervisor's part in a sweep. Its nodes never become members of one job: each stands by, and
 * runs the trials that it is dealt. Unless it says otherwise, each function needs the lock. */
#pragma once

#include "coordinator/supervise/internal.h"
#include "coordinator/sweep/median.h"

struct trials {
    struct dealer dealer;
    const char *results;
    bool *is_in_use;       /* by card: a courier is at work on it */
    struct scores *scores; /* by card, with --stop-early */
    size_t score_count;    /* after the cards, those of earlier runs */
    bool is_others;        /* another laptop began it, and has some of its results */
    bool has_begun, has_missed_score;
    int64_t moved_at; /* when a courier last got anything done */
    size_t couriers_at_work;
};

/* trials.c. The first is called before any thread runs. */
int trials_open(struct supervisor *supervisor, struct dt_err *err);
void trials_hear(struct node_session *session); /* its latest status */
Dt__Deal *trials_deal(const struct node_session *session, struct pool *pool); /* or NULL */
void trials_gather_facts(struct supervisor *supervisor);
void trials_give_up(struct node_session *session);
bool trials_await_node(const struct node_session *session); /* for results that it can hand over */

/* courier.c. A machine's thread, without the lock. */
void carry_trials(void *session);

/* finish_sweep.c. Without the lock, once the nodes have been stopped. The cluster may be listed
 * anew. */
void sweep_bring_all_home(struct supervisor *supervisor, struct cluster *cluster);
/* How the whole sweep has ended. `of_node` is what a node says of its own job, or NULL. */
const Dt__JobStatus *sweep_judge(const struct supervisor *supervisor, const Dt__JobStatus *of_node,
                                 struct pool *pool);
