/* The supervisor's decisions: who is lost, what to rent and give back, and who the members are.
 * No sockets, clock or threads. The caller fills in the facts, and carries out the plan. */
#pragma once

#include "coordinator/machine/provider.h"
#include "lib/checkpoint/manifest.h"
#include "lib/job/growth.h"

#define SUSPECT_MS SECONDS(3)
#define NOT_A_MEMBER (-1)
#define UNKNOWN_UNSAVED_WORK_MS (MINUTES(60) * 24 * 365)

enum standing_in_job {
    HAS_NO_JOB,
    STANDS_BY,
    HAS_JOINED /* at this epoch or an earlier one */
};

enum action {
    NO_ACTION,
    WARM_UP, /* check it, send the code and have it stand by */
    WIN_BACK,
    PARK, /* stop it, and keep its disk */
    DISCARD
};

/* One machine. */
struct node_facts {
    /* From the provider. */
    uint32_t slot, generation;
    enum machine_state state;
    bool borrowed, ran, is_on_demand, can_win_back;
    bool is_own;                             /* the user's, so it is never given back */
    bool is_unlisted;                        /* its provider is down, so these facts are old */
    bool saw_job_end;                        /* by the mark that it has left there */
    double price, disk_price, traffic_price; /* an hour; the first when it runs, with its disk */
    double price_per_gb_out;

    /* From its agent. */
    int64_t watched_since, heard_at; /* the latter is 0 if it has not been heard since then */
    double known_limit;              /* that it had when it last answered */
    bool is_broken;                  /* the last call failed */
    bool is_coming_up;               /* it has yet to answer, and its host has not been found bad */
    bool has_roster;                 /* so as a lead it would go on without a supervisor */
    bool has_lease, prepared, is_current, moved;
    bool is_leaving;   /* it has been warned, or cannot go on */
    bool is_at_fault;  /* the latter */
    const char *unfit; /* why it should be replaced, or NULL */
    enum standing_in_job standing;
    Dt__JobState state_of_job;
    int64_t lead_silent_ms, silent_to_lead_ms;
    Dt__Version committed, held;
    bool keeps_nothing; /* its job has yet to be told to */
    bool copies_wait;   /* they have cost their share of the rent */
    uint64_t copied_bytes;
    int64_t copied_at;

    /* From its bill. The third is how much more its own budget share would let it spend. */
    double spent, doubt, liability;
    bool is_retired;

    /* In a sweep. */
    bool holds_trials;         /* results or saves that may be nowhere else */
    bool is_worth_waiting_for; /* whole results, and not only the last minutes of a save */
    bool is_idle;              /* no trial is left for it */

    bool awaits_label; /* it may be given work without being made a member by us */
    bool is_busy;      /* with an action */
    bool was_refused;  /* the last request to stop or destroy it failed */
    int position;      /* among the members */

    /* The planner's own. The caller shares `unsaved_work_ms` with other supervisors, as in a Bill.
     */
    int64_t unsaved_work_ms, lost_at, asked_back_at, released_at, unfit_since;
    bool was_cut_off, was_vouched_for, is_parked;

    /* The plan. */
    bool is_newly_lost;
    enum action action;
    const char *why;
    int next_position;
    double limit, reserve;
};

struct slot_state {
    uint32_t slot, generation; /* the highest that it has had */
    int64_t awaited_until,
        retry_at; /* set by the caller after a request, or a failure to make one */
    int64_t vacant_since;
    double phantom_cost;  /* what requests that have never been listed may cost */
    bool rent, on_demand; /* the plan */
};

struct world {
    int64_t now;
    const Dt__JobSpec *spec; /* with a policy */
    bool renews;             /* machines can be given back and others had */
    double price_limit;

    struct node_facts **nodes; /* those that are listed, by id, lowest first */
    size_t node_count;
    struct slot_state *slots;
    size_t slot_count;
    int64_t listed_at; /* when the latest good listing was asked for */
    int64_t tried_listing_at;
    int64_t followed_at; /* when another supervisor last had the lease */

    size_t member_count; /* 0 until the job has been formed */
    bool has_begun;      /* of a sweep, which is never formed: a node has passed the setup */
    size_t waiting_trials;
    bool is_deserted; /* every machine went while this supervisor was not watching */
    bool is_forming, lead_is_at_rest, lead_awaits_in_vain;
    struct save_rhythm saves;
    Dt__Version on_laptop, earlier_on_laptop; /* the newest, and the save before */
    uint64_t checkpoint_bytes;
    double spent; /* with all that is in doubt */
    int64_t elapsed_ms;
    int64_t most_trained_ms; /* that any version can hold; 0 if unknown */

    /* The planner's own. */
    bool has_ended;
    int64_t sighted_at, short_since, enough_since, holding_since;
};

struct plan {
    bool leads; /* otherwise another supervisor does, and this one only watches */
    bool list, form;
    const char *hold;       /* why the workers are to be stopped, or NULL */
    bool is_over, is_short; /* of nodes */
    bool awaits_fence;      /* only the old lead keeps the job from being formed */
    int64_t money_lasts_ms;
    const char *end; /* why the job is to be stopped for good, or NULL */
};

struct plan plan_step(struct world *world);
static inline bool world_is_sweep(const struct world *world)
{
    return world->spec->sweep;
}

bool world_listing_works(const struct world *world); /* the latest try did */
bool node_is_listed(const struct world *world, const struct node_facts *node); /* by that try */
/* Whether the provider is asked to carry it out. */
static inline bool action_needs_provider(enum action action)
{
    return action == WIN_BACK || action == PARK || action == DISCARD;
}
/* Stopped at our request, so that it will not start again by itself. */
bool node_is_settled(const struct node_facts *node);
bool node_is_answering(const struct world *world, const struct node_facts *node);
/* Whether it may hold the only copy of a result. */
bool node_may_hold_only_copy(const struct world *world, const struct node_facts *node);
/* The newest version that is whole on the laptop, or on a sound machine other than this one. */
const Dt__Version *world_safe_version(const struct world *world, const struct node_facts *without);

/* budget.c. Sets each node's `limit` and `reserve`. Returns how long the money lasts before the job
 * has to stop, or NEVER. */
int64_t budget_divide(struct world *world, size_t vacancies);
/* Stopping, lingering and being fetched cost rent too, which is held back as a reserve. */
int64_t budget_ending_ms(const Dt__JobSpec *spec);
/* The most that a machine costs which no supervisor ever reaches. */
double budget_for_a_stray(const struct world *world);
/* Whether a machine that has been asked back may yet show that there is money left. */
bool budget_is_in_doubt(const struct world *world);

/* Brings a machine's bill up to `now`, a time on the bill's own clock, as far as the machine cannot
 * do that itself. `node` is NULL if it is not listed. */
void budget_accrue(const struct world *world, struct node_facts *node, Dt__Bill *bill, int64_t now);

/* fence.c. The fewest nodes with which that lead may go on by itself. */
size_t fence_quorum(const struct world *world, const struct node_facts *lead);
/* Whether a lead that is lost could be training with nodes that we do not hear either. */
bool fence_lead_may_have_gone_on(const struct world *world, const struct node_facts *lead);
/* Once the next members have been chosen. */
bool fence_old_lead_may_train(const struct world *world);

/* losses.c */
void losses_judge(struct world *world);
