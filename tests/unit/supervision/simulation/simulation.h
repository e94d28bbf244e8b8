/* A market, its machines and two laptops, on a made-up clock.
 *
 * The supervisors' decisions are plan_step()'s, and the machines' about money are
 * budget_share_judge()'s. The rest is a model of what carries those out. */
#pragma once

#include "common/clock.h"
#include "coordinator/supervise/plan.h"
#include "lib/billing/ledger.h"

#define STEP_MS 500
#define PRICE 1.0 /* an hour, with the disk */
#define DISK_PRICE 0.05

enum {
    MOST_MACHINES = 250,
    MOST_SLOTS = 6,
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

struct box {
    /* At the provider. */
    size_t id;
    uint32_t slot, generation;
    enum machine_state state;
    bool is_destroyed, is_marked_used, was_given_up, is_dud, is_too_dear;
    int64_t listed_at, up_at, returns_at; /* the last if it was outbid, and not stopped since */
    int64_t cut_until, offline_until;     /* from the other nodes, and from everyone */

    /* Its agent. */
    enum standing_in_job standing;
    struct membership group;
    int64_t prepared_at, heard_lead_at, heard_by_lead_at, held_until, copy_at;
    int64_t visited_at, active_at, lease_until;
    uint64_t supervisor;
    bool is_over, was_spent_at_boot, is_wanted, has_budget_share;
    Dt__BudgetShare share;
    struct bills ledger;
    Dt__Version committed, held;

    /* As a lead. */
    bool is_training;
    uint32_t attempt, sequence;
    int64_t trained_ms, save_at;
};

struct laptop {
    uint64_t id; /* of its supervisor; 0 while it has none */
    bool is_finishing;
    int64_t offline_until, formed_at, copy_at;
    Dt__Version held;
    struct bills ledger;
    struct membership group;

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
    const char *violation;

    Dt__JobSpec spec;
    Dt__Policy policy;
    Dt__CheckpointSettings checkpoints;
    struct box boxes[MOST_MACHINES];
    size_t box_count;
    struct laptop laptops[LAPTOPS];
    int64_t api_down_until, sold_out_until;

    double running_cost; /* all but stopped machines' disks */
    uint64_t trained_epoch;
    int64_t committed_at;
};

/* market.c */
uint32_t roll_below(struct simulation *sim, uint32_t limit);
bool happens(struct simulation *sim, int64_t every_ms); /* never once it is calm */
void note(const struct simulation *sim, const char *format, ...) PRINTF_LIKE(2, 3);
void violate(struct simulation *sim, const char *what, size_t id);
bool box_runs(const struct box *box);
void market_step(struct simulation *sim);
void market_rent(struct simulation *sim, uint32_t slot, uint32_t generation);
void market_start(struct simulation *sim, struct box *box);
void market_stop(struct box *box);
void market_destroy(struct simulation *sim, struct box *box);

/* agents.c */
void bills_merge(struct bills *own, const struct bills *theirs, size_t count);
int membership_position(const struct membership *group, size_t id);
void agent_boot(const struct simulation *sim, struct box *box);
void agent_join(const struct simulation *sim, struct box *box, const struct membership *group);
void agents_step(struct simulation *sim);

/* laptop.c */
void laptop_supervise(struct simulation *sim, struct laptop *laptop);
void laptop_step(struct simulation *sim, struct laptop *laptop);
