/* The providers, and all that goes wrong with their machines. */
#include "tests/unit/supervision/simulation/simulation.h"

#include <stdio.h>
#include <stdlib.h>

uint32_t dice_roll(uint64_t *dice, uint32_t limit)
{
    *dice = *dice * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*dice >> 33) % limit;
}

uint32_t roll_below(struct simulation *sim, uint32_t limit)
{
    return dice_roll(&sim->random, limit);
}

int64_t roll_span(struct simulation *sim, struct span span)
{
    return span.least_ms + roll_below(sim, (uint32_t)(span.most_ms - span.least_ms + 1));
}

bool happens(struct simulation *sim, int64_t every_ms)
{
    return !sim->is_calm && roll_below(sim, (uint32_t)(every_ms / STEP_MS)) == 0;
}

void note(const struct simulation *sim, const char *format, ...)
{
    if (!getenv("DTRAIN_SEED"))
        return;
    va_list args;
    va_start(args, format);
    printf("%7.1f  ", (double)sim->now / 1000);
    vprintf(format, args);
    putchar('\n');
    va_end(args);
}

void violate(struct simulation *sim, const char *what, size_t id)
{
    note(sim, "%s: machine %zu", what, id);
    sim->violation = sim->violation ? sim->violation : what;
}

bool box_runs(const struct box *box)
{
    return !box->is_destroyed && (box->state == MACHINE_RUNNING || box->state == MACHINE_OFFLINE);
}

bool boxes_are_linked(const struct simulation *sim, const struct box *one, const struct box *other)
{
    int64_t cut_until =
        MAX(MAX(one->cut_until, one->offline_until), MAX(other->cut_until, other->offline_until));
    return box_runs(one) && box_runs(other) && sim->now >= cut_until;
}

void market_rent(struct simulation *sim, size_t provider, uint32_t slot, uint32_t generation)
{
    if (sim->box_count == MOST_MACHINES) {
        violate(sim, "it rents without end", sim->box_count);
        return;
    }
    /* Some are listed later than the supervisor waits for, which makes duplicates. */
    int64_t lag_ms = SECONDS(roll_below(sim, !sim->is_calm && roll_below(sim, 8) == 0 ? 60 : 3));
    sim->boxes[sim->box_count] = (struct box){
        .id = sim->box_count,
        .provider = provider,
        .slot = slot,
        .generation = generation,
        .state = MACHINE_BOOTING,
        .is_dud = !sim->is_calm && roll_below(sim, 10) == 0,
        .listed_at = sim->now + lag_ms,
        .up_at = sim->now + roll_span(sim, sim->pace.boot),
        .committed = DT__VERSION__INIT,
        .held = DT__VERSION__INIT,
    };
    note(sim, "machine %zu is rented for slot %u", sim->box_count++, slot);
}

void market_start(struct simulation *sim, struct box *box)
{
    if (box->state != MACHINE_STOPPED)
        return;
    box->state = MACHINE_BOOTING;
    box->returns_at = 0;
    box->up_at = sim->now + SECONDS(2 + roll_below(sim, 20));
}

void market_stop(struct box *box)
{
    box->state = MACHINE_STOPPED;
    box->returns_at = box->offline_until = 0;
    box->is_training = false;
}

void market_destroy(struct simulation *sim, struct box *box)
{
    int64_t elsewhere_ms = 0;
    for (size_t i = 0; i < sim->box_count; i++)
        if (i != box->id && !sim->boxes[i].is_destroyed)
            elsewhere_ms = MAX(elsewhere_ms, sim->boxes[i].held.trained_ms);
    for (size_t i = 0; i < LAPTOPS; i++)
        elsewhere_ms = MAX(elsewhere_ms, sim->laptops[i].held.trained_ms);
    if (!box->is_destroyed && box->held.trained_ms > elsewhere_ms)
        violate(sim, "the last copy of a checkpoint was destroyed", box->id);
    market_stop(box);
    box->is_destroyed = true;
}

static void bring_trouble(struct simulation *sim, struct box *box)
{
    if (!box->is_own && box->state != MACHINE_STOPPED && happens(sim, MINUTES(12))) {
        market_stop(box);
        box->returns_at = sim->now + SECONDS(1 + roll_below(sim, 600));
        box->is_too_dear = roll_below(sim, 2);
        note(sim, "machine %zu is outbid", box->id);
    } else if (box_runs(box) && happens(sim, MINUTES(40))) {
        box->cut_until = sim->now + SECONDS(roll_below(sim, 120));
        note(sim, "machine %zu is cut off from the others", box->id);
    } else if (box_runs(box) && happens(sim, MINUTES(box->is_own ? 10 : 40))) {
        box->offline_until = sim->now + SECONDS(roll_below(sim, 200));
        box->state = !box->is_own && roll_below(sim, 2) ? MACHINE_OFFLINE : MACHINE_RUNNING;
        note(sim, "machine %zu is offline", box->id);
    }
}

void market_step(struct simulation *sim)
{
    for (size_t i = 0; i < sim->provider_count; i++) {
        if (happens(sim, MINUTES(10))) {
            sim->api_down_until[i] = sim->now + SECONDS(roll_below(sim, i ? 600 : 120));
            note(sim, "provider %zu is down until %jd", i, (intmax_t)sim->api_down_until[i]);
        }
        if (happens(sim, MINUTES(20)))
            sim->sold_out_until[i] = sim->now + SECONDS(roll_below(sim, 300));
    }
    for (struct box *box = sim->boxes; box < sim->boxes + sim->box_count; box++) {
        if (box->is_destroyed)
            continue;
        bring_trouble(sim, box);
        if (box->returns_at && sim->now >= box->returns_at)
            market_start(sim, box);
        if (box->state == MACHINE_OFFLINE && sim->now >= box->offline_until)
            box->state = MACHINE_RUNNING;
        if (box->state == MACHINE_BOOTING && sim->now >= box->up_at) {
            box->state = box->is_dud ? MACHINE_BAD_HOST : MACHINE_RUNNING;
            agent_boot(sim, box);
            note(sim, "machine %zu %s", box->id, box->is_dud ? "will not start" : "is up");
        }
        Dt__Bill *bill = &box->ledger.bills[box->id];
        bill->disk += DISK_PRICE * STEP_MS / 36e5;
        bill->rent += box_runs(box) ? (PRICE - DISK_PRICE) * STEP_MS / 36e5 : 0;
        bill->counted_at_ms = sim->now;
        bill->doubt = 0;
        bill->granted = box->share.limit;
        bill->retired = false;
        sim->running_cost += box_runs(box) ? PRICE * STEP_MS / 36e5 : 0;
        if (box_runs(box) && sim->policy.budget > 0 && sim->running_cost > sim->policy.budget)
            violate(sim, "a machine runs past the budget", box->id);
    }
}
