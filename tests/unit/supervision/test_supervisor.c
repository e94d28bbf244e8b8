/* Seeded simulations of the supervisor. With DTRAIN_SEED set, runs that one and prints what
 * happens. */
#include "tests/unit/supervision/simulation/simulation.h"
#include "tests/unit/unit.h"

#define TROUBLED_MS MINUTES(25)
#define LONGEST_CALM_MS MINUTES(90)

enum {
    SEEDS = 1000
};

static void set_up(struct simulation *sim, uint32_t seed)
{
    memset(sim, 0, sizeof *sim);
    sim->random = sim->seed = seed;
    sim->pace = (struct pace){
        .boot = {SECONDS(5), SECONDS(95)}, .setup = {0, SECONDS(40)}, .save_every_ms = SECONDS(20)};
    sim->provider_count = 1 + roll_below(sim, PROVIDERS);
    Dt__Policy *policy = &sim->policy;
    policy->most_nodes = 1 + roll_below(sim, 4);
    policy->least_nodes = roll_below(sim, 3) ? policy->most_nodes : 1;
    policy->n_slots = policy->most_nodes + (roll_below(sim, 4) == 0);
    policy->idle_timeout_ms = roll_below(sim, 2) ? MINUTES(30) : MINUTES(5);
    if (seed % 2)
        policy->budget = (double)policy->n_slots * PRICE * (10 + roll_below(sim, 30)) / 60;
    laptop_launch(sim);
    sim->boxes[0].is_own = seed % 6 == 0;
    sim->boxes[0].is_dud &= !sim->boxes[0].is_own;
    note(sim, "%u to %u nodes in %zu slots", policy->least_nodes, policy->most_nodes,
         policy->n_slots);
}

/* Another laptop can take the job up only from a node that has it. */
static void try_to_supervise(struct simulation *sim, struct laptop *laptop)
{
    for (size_t i = 0; i < sim->box_count && !laptop->id && !sim->has_ended; i++) {
        const struct box *box = &sim->boxes[i];
        if (laptop != sim->laptops && (!box_runs(box) || box->standing != HAS_JOINED))
            continue;
        if (laptop != sim->laptops) {
            laptop->group = box->group;
            bills_merge(&laptop->ledger, &box->ledger, sim->box_count);
        }
        laptop_supervise(sim, laptop);
    }
}

static void step(struct simulation *sim)
{
    sim->now += STEP_MS;
    market_step(sim);
    agents_step(sim);
    for (struct laptop *laptop = sim->laptops; laptop < sim->laptops + LAPTOPS; laptop++) {
        if (laptop->id && happens(sim, MINUTES(10))) {
            laptop->id = 0;
            note(sim, "laptop %td's supervisor is killed", laptop - sim->laptops);
        } else if (!laptop->id && happens(sim, laptop == sim->laptops ? MINUTES(3) : MINUTES(20))) {
            try_to_supervise(sim, laptop);
        }
        if (laptop->id)
            laptop_step(sim, laptop);
    }
}

/* NULL if each slot has one machine, nothing else stands, and the job trains. */
static const char *why_unsettled(const struct simulation *sim)
{
    size_t in_slot[MOST_SLOTS] = {0};
    for (const struct box *box = sim->boxes; box < sim->boxes + sim->box_count; box++) {
        if (!box->is_destroyed && !box->is_own && !box_runs(box))
            return "a machine has leaked";
        in_slot[box->slot] += box_runs(box);
    }
    for (size_t i = 0; i < sim->policy.n_slots; i++)
        if (in_slot[i] != 1)
            return in_slot[i] ? "a duplicate is left standing" : "a slot stays empty";
    return sim->now == sim->committed_at ? NULL : "the job does not go on";
}

static const char *why_still_billing(const struct simulation *sim)
{
    for (const struct box *box = sim->boxes; box < sim->boxes + sim->box_count; box++)
        if (box_runs(box) || box->returns_at ||
            (!box->is_destroyed && box->state == MACHINE_BOOTING))
            return "a machine runs on";
    return NULL;
}

/* A job with a budget is left to run out, with or without a supervisor. */
static const char *simulate(struct simulation *sim, uint32_t seed)
{
    set_up(sim, seed);
    while (sim->now < TROUBLED_MS && !sim->violation)
        step(sim);
    sim->is_calm = true;
    note(sim, "calm");
    if (sim->policy.budget == 0)
        try_to_supervise(sim, sim->laptops);
    const char *why = "";
    while (why && sim->now < TROUBLED_MS + LONGEST_CALM_MS && !sim->violation) {
        step(sim);
        why = sim->policy.budget > 0 ? why_still_billing(sim) : why_unsettled(sim);
    }
    for (const struct box *box = sim->boxes; box < sim->boxes + sim->box_count; box++)
        if (!box->is_destroyed)
            note(sim, "machine %zu is left in state %d, with %jd at stake", box->id, box->state,
                 (intmax_t)sim->laptops->nodes[box->id].unsaved_work_ms);
    return sim->violation ? sim->violation : why;
}

TEST(no_seed_leaks_duplicates_forks_loses_or_overspends)
{
    struct simulation *sim = POOL_NEW(&pool, struct simulation, 1);
    const char *only = getenv("DTRAIN_SEED");
    size_t failures = 0, machines = 0, regroupings = 0, failovers = 0;
    for (uint32_t seed = 0; seed < (only ? 1 : SEEDS); seed++) {
        const char *why = simulate(sim, only ? (uint32_t)strtoul(only, NULL, 10) : seed);
        machines += sim->box_count;
        regroupings += sim->regroupings;
        failovers += sim->failovers;
        failures += why != NULL;
        if (why)
            print_error("seed %u: %s\n", sim->seed, why);
    }
    assert_int_equal(failures, 0);
    if (only)
        return;
    /* Or the faults have stopped happening. */
    assert_true(machines > (size_t)5 * SEEDS);
    assert_true(regroupings > SEEDS / 10 && failovers > SEEDS / 10);
}

RUN_TESTS(CASE(no_seed_leaks_duplicates_forks_loses_or_overspends))
