/* A simulated week of preemptions under the real planner. Takes the milliseconds from a barrier to
 * the first step, and prints for each policy and week the share of the time that was training. */
#include "tests/unit/supervision/simulation/simulation.h"

#include <stdio.h>
#include <stdlib.h>

#define WEEK_MS (MINUTES(60) * 24 * 7)
#define PREEMPTED_EVERY_MS (MINUTES(60) * NODES) /* each machine, so one of the nodes an hour */
#define BOOT_MS MINUTES(5)
#define SETUP_MS MINUTES(1)
#define SAVE_EVERY_MS MINUTES(5)
#define PEER_NOTICES_MS SECONDS(10)

enum {
    NODES = 8,
    WEEKS = 5
};

struct policy {
    const char *name;
    uint32_t least_nodes, spares;
};

/* Returns the slot whose machine is taken now, if it is one. The dice are not the simulation's own,
 * so that every policy meets the same preemptions. */
static uint32_t preempted_slot(uint64_t *dice)
{
    return dice_roll(dice, PREEMPTED_EVERY_MS / STEP_MS);
}

/* With no warning, and at a price that cannot be outbid. */
static void preempt(struct simulation *sim, uint32_t slot)
{
    for (struct box *box = sim->boxes; box < sim->boxes + sim->box_count; box++) {
        if (box->slot == slot && !box->is_destroyed) {
            market_stop(box);
            box->is_too_dear = true;
        }
    }
}

static double with_dtrain(struct simulation *sim, const struct policy *policy, uint64_t *dice,
                          int64_t restart_ms)
{
    *sim = (struct simulation){
        .is_calm = true,
        .skips_ledgers = true,
        .provider_count = 1,
        .pace = {{BOOT_MS, BOOT_MS}, {SETUP_MS, SETUP_MS}, restart_ms, SAVE_EVERY_MS},
        .policy = {.least_nodes = policy->least_nodes,
                   .most_nodes = NODES,
                   .n_slots = NODES + policy->spares,
                   .idle_timeout_ms = MINUTES(30)},
    };
    laptop_launch(sim);
    while (sim->now < WEEK_MS && !sim->violation) {
        sim->now += STEP_MS;
        uint32_t slot = preempted_slot(dice);
        if (slot < sim->policy.n_slots)
            preempt(sim, slot);
        market_step(sim);
        agents_step(sim);
        laptop_step(sim, sim->laptops);
    }
    if (sim->violation || sim->has_ended) {
        fprintf(stderr, "%s: %s\n", policy->name, sim->has_ended ? "it ended" : sim->violation);
        exit(1);
    }
    return (double)sim->trainer->held.step / NODES / (double)WEEK_MS;
}

/* Each loss has every machine given back and rented again. A save is safe at once. */
static double restarting_everything(uint64_t *dice, int64_t restart_ms)
{
    int64_t saved_ms = 0, trains_at = BOOT_MS + SETUP_MS + restart_ms;
    for (int64_t now = 0; now <= WEEK_MS; now += STEP_MS) {
        if (preempted_slot(dice) >= NODES && now < WEEK_MS)
            continue;
        saved_ms += MAX(now - trains_at, 0) / SAVE_EVERY_MS * SAVE_EVERY_MS;
        trains_at = now + PEER_NOTICES_MS + BOOT_MS + SETUP_MS + restart_ms;
    }
    return (double)saved_ms / (double)WEEK_MS;
}

int main(int argc, char **argv)
{
    static const struct policy policies[] = {
        {"restart everything", 0, 0},
        {"-n 8", NODES, 0},
        {"-n 6:8", 6, 0},
        {"-n 8 --spare 1", NODES, 1},
    };
    static struct simulation sim;
    if (argc != 2)
        return 2;
    int64_t restart_ms = strtoll(argv[1], NULL, 10);
    for (const struct policy *policy = policies; policy < policies + COUNT_OF(policies); policy++) {
        printf("%s", policy->name);
        for (uint64_t week = 1; week <= WEEKS; week++) {
            uint64_t dice = week;
            printf(",%.5f", policy->least_nodes ? with_dtrain(&sim, policy, &dice, restart_ms)
                                                : restarting_everything(&dice, restart_ms));
        }
        putchar('\n');
    }
    return 0;
}
