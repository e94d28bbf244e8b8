/* Two providers, their machines and two laptops, on a made-up clock.
 *
 * The supervisors' decisions are plan_step()'s, a lead's about its members are regroup_step()'s,
 * and the machines' about money are budget_share_judge()'s. The rest is a model of what carries
 * those out. */
#pragma once

#include "agent/group/regroup.h"
#include "common/clock.h"
#include "coordinator/supervise/plan.h"
#include "lib/billing/ledger.h"

#define STEP_MS 500
#define PRICE 1.0 /* an hour, with the disk */
#define DISK_PRICE 0.05

enum {
    MOST_MACHINES = 250,
    MOST_SLOTS = 9,
    ROSTER_SIZE = 2 * MOST_SLOTS,
    PROVIDERS = 2,
    LAPTOPS = 2
};

/* What agents and supervisors tell each other. */
struct bills {
    Dt__Bill bills[MOST_MACHINES];
};

struct membership {
    uint64_t epoch;
    size_t count, ids[MOST_SLOTS];
    Dt__Version awaited;
};

struct roster_copy {
    uint64_t key;                          /* the epoch at which it was drawn up */
    size_t least, count, ids[ROSTER_SIZE]; /* the lead first; none if there is no roster */
};

/* Each of a span's lengths is as likely as any other. */
struct span {
    int64_t least_ms, most_ms;
};

/* How long things take. */
struct pace {
    struct span boot, setup;
    int64_t restart_ms; /* from the barrier to the first step */
    int64_t save_every_ms;
};

struct box {
    /* At the provider. */
    size_t id, provider;
    uint32_t slot, generation;
    enum machine_state state;
    bool is_destroyed, is_marked_used, was_given_up, is_dud, is_too_dear, is_own;
    int64_t listed_at, up_at, returns_at; /* the last if it was outbid, and not stopped since */
    int64_t cut_until, offline_until;     /* from the other nodes, and from everyone */

    /* Its agent. */
    enum standing_in_job standing;
    struct membership group;
    int64_t prepared_at, heard_lead_at, heard_by_lead_at, held_until, copy_at;
    int64_t visited_at, active_at, lease_until;
    int64_t unreached_ms; /* of running, as its watchdog counts it */
    bool was_reached;
    uint64_t supervisor;
    bool is_over, was_spent_at_boot, is_wanted, has_budget_share;
    Dt__BudgetShare share;
    struct bills ledger;
    Dt__Version committed, held;
    struct roster_copy roster;
    int64_t answered_at; /* a roll call */

    /* As a lead. */
    bool is_training, was_away, is_deposed, is_beyond_fence;
    uint32_t attempt, sequence;
    int64_t trained_ms, first_step_at, save_at;
    uint64_t work; /* milliseconds times nodes, which a version keeps as its step */
    struct regrouping regrouping;
};

struct laptop {
    uint64_t id; /* of its supervisor; 0 while it has none */
    bool is_finishing;
    int64_t offline_until, formed_at, copy_at;
    Dt__Version held;
    struct bills ledger;
    struct membership group;
    struct roster_copy roster;

    struct world world;
    struct plan plan;
    struct node_facts nodes[MOST_MACHINES], *listed[MOST_MACHINES]; /* the former by id */
    bool knows[MOST_MACHINES];
    struct slot_state slots[MOST_SLOTS];
};

struct simulation {
    uint32_t seed;
    uint64_t random;
    int64_t now;
    bool is_calm, has_ended;
    bool skips_ledgers; /* which take the most time, and matter only to a budget or a second laptop
                         */
    const char *violation;

    struct pace pace;
    size_t provider_count;
    Dt__JobSpec spec;
    Dt__Policy policy;
    Dt__CheckpointSettings checkpoints;
    struct box boxes[MOST_MACHINES];
    size_t box_count;
    struct laptop laptops[LAPTOPS];
    int64_t api_down_until[PROVIDERS], sold_out_until[PROVIDERS];

    double running_cost; /* all but stopped machines' disks */
    uint64_t trained_epoch;
    int64_t committed_at, trained_at;
    const struct box *trainer; /* the lead that did so then */
    size_t regroupings, failovers;
};

/* market.c */
uint32_t dice_roll(uint64_t *dice, uint32_t limit);
uint32_t roll_below(struct simulation *sim, uint32_t limit);
int64_t roll_span(struct simulation *sim, struct span span);
bool happens(struct simulation *sim, int64_t every_ms); /* never once it is calm */
void note(const struct simulation *sim, const char *format, ...) PRINTF_LIKE(2, 3);
void violate(struct simulation *sim, const char *what, size_t id);
bool box_runs(const struct box *box);
bool boxes_are_linked(const struct simulation *sim, const struct box *one, const struct box *other);
void market_step(struct simulation *sim);
void market_rent(struct simulation *sim, size_t provider, uint32_t slot, uint32_t generation);
void market_start(struct simulation *sim, struct box *box);
void market_stop(struct box *box);
void market_destroy(struct simulation *sim, struct box *box);

/* agents.c */
void bills_merge(struct bills *own, const struct bills *theirs, size_t count);
int membership_position(const struct membership *group, size_t id);
uint64_t epoch_after(struct simulation *sim, uint64_t highest);
struct save_rhythm lead_save_rhythm(const struct simulation *sim, const struct box *lead);
void agent_boot(const struct simulation *sim, struct box *box);
void agent_join(const struct simulation *sim, struct box *box, const struct membership *group);
void agents_step(struct simulation *sim);

/* roster.c */
void roster_model_draw_up(struct simulation *sim, struct laptop *laptop);
void roster_model_deliver(const struct laptop *laptop, const struct node_facts *node,
                          struct box *box);
void roster_model_lead(struct simulation *sim, struct box *lead);

/* laptop.c */
bool laptop_reaches_provider_of(const struct simulation *sim, const struct laptop *laptop,
                                const struct box *box);
/* Rents a machine for each slot, and supervises from the first laptop. */
void laptop_launch(struct simulation *sim);
void laptop_supervise(struct simulation *sim, struct laptop *laptop);
void laptop_step(struct simulation *sim, struct laptop *laptop);
