/* The agents: training while all members are in touch, committing, copying and keeping to
 * budget shares. */
#include "tests/unit/supervision/simulation/simulation.h"

#include "coordinator/machine/policy.h"
#include "lib/billing/budget_share.h"

void bills_merge(struct bills *own, const struct bills *theirs, size_t count)
{
    for (size_t i = 0; i < count; i++)
        bill_merge(&own->bills[i], &theirs->bills[i], theirs->bills[i].counted_at_ms);
}

int membership_position(const struct membership *group, size_t id)
{
    for (size_t i = 0; i < group->count; i++)
        if (group->ids[i] == id)
            return (int)i;
    return NOT_A_MEMBER;
}

/* The low digits stand for the nonce. */
uint64_t epoch_after(struct simulation *sim, uint64_t highest)
{
    return (highest / 1000 + 1) * 1000 + roll_below(sim, 1000);
}

struct save_rhythm lead_save_rhythm(const struct simulation *sim, const struct box *lead)
{
    return (struct save_rhythm){lead->trained_ms - lead->held.trained_ms, sim->pace.save_every_ms};
}

void agent_boot(const struct simulation *sim, struct box *box)
{
    box->visited_at = box->active_at = box->heard_lead_at = sim->now;
    box->is_wanted = false;
    box->was_away = true;
    box->is_deposed = false;
    box->was_spent_at_boot = box->has_budget_share && bill_total(&box->ledger.bills[box->id]) >=
                                                          box->share.limit - box->share.reserve;
}

void agent_join(const struct simulation *sim, struct box *box, const struct membership *group)
{
    if (group->epoch <= box->group.epoch)
        return;
    box->group = *group;
    box->standing = HAS_JOINED;
    box->is_training = box->is_deposed = false;
    box->held_until = 0;
    box->heard_lead_at = box->heard_by_lead_at = box->active_at = sim->now;
}

static bool is_in_touch(const struct simulation *sim, const struct box *lead,
                        const struct box *member)
{
    return member == lead ||
           (member->group.epoch == lead->group.epoch && boxes_are_linked(sim, lead, member));
}

static struct box *member_of(struct simulation *sim, const struct box *lead, size_t position)
{
    return &sim->boxes[lead->group.ids[position]];
}

static void begin_attempt(struct simulation *sim, struct box *lead)
{
    Dt__Version base = lead->held;
    for (size_t i = 1; i < lead->group.count; i++)
        if (version_compare(&member_of(sim, lead, i)->held, &base) > 0)
            base = member_of(sim, lead, i)->held;
    if (version_compare(&base, &lead->group.awaited) < 0)
        return;
    for (size_t i = 0; i < lead->group.count; i++) {
        struct box *member = member_of(sim, lead, i);
        member->held = base;
        member->committed =
            version_compare(&base, &member->committed) > 0 ? base : member->committed;
    }
    lead->is_training = true;
    lead->attempt++;
    lead->sequence = 0;
    lead->trained_ms = base.trained_ms;
    lead->work = base.step;
    lead->first_step_at = sim->now + sim->pace.restart_ms;
    lead->save_at = lead->first_step_at + sim->pace.save_every_ms;
    sim->trained_epoch = MAX(sim->trained_epoch, lead->group.epoch);
    note(sim, "machine %zu leads %zu at epoch %ju, from %jd", lead->id, lead->group.count,
         (uintmax_t)lead->group.epoch, (intmax_t)base.trained_ms);
}

/* A machine that nobody can reach cannot be fenced, but must be on its way out. */
static bool is_doomed(struct simulation *sim, const struct box *lead)
{
    for (size_t i = 0; i < lead->group.count; i++)
        if (member_of(sim, lead, i)->was_given_up)
            return true;
    return false;
}

/* A lead that can choose its members is never doomed by them. */
static bool may_train_beside_another(struct simulation *sim, const struct box *lead)
{
    return lead->is_beyond_fence || (!policy_is_elastic(&sim->policy) && is_doomed(sim, lead));
}

static void train(struct simulation *sim, struct box *lead)
{
    if (sim->trained_at == sim->now && !may_train_beside_another(sim, lead) &&
        !may_train_beside_another(sim, sim->trainer))
        violate(sim, "two leads train at once", lead->id);
    sim->trained_at = sim->now;
    sim->trainer = lead;
    lead->trained_ms += STEP_MS;
    lead->work += STEP_MS * lead->group.count;
}

static void commit(struct simulation *sim, struct box *lead)
{
    Dt__Version version = DT__VERSION__INIT;
    version.epoch = lead->group.epoch;
    version.attempt = lead->attempt;
    version.sequence = ++lead->sequence;
    version.trained_ms = lead->trained_ms;
    version.step = lead->work;
    lead->held = version;
    for (size_t i = 0; i < lead->group.count; i++)
        member_of(sim, lead, i)->committed = version;
    if (version.epoch < sim->trained_epoch && !is_doomed(sim, lead) && !lead->is_beyond_fence)
        violate(sim, "a checkpoint was committed under an old epoch", lead->id);
    lead->save_at = sim->now + sim->pace.save_every_ms;
    lead->copy_at = sim->now + SECONDS(roll_below(sim, 15));
    sim->committed_at = sim->now;
}

static void step_lead(struct simulation *sim, struct box *lead)
{
    bool is_whole = true, has_lost_one = false;
    for (size_t i = 0; i < lead->group.count; i++) {
        struct box *member = member_of(sim, lead, i);
        bool is_there = is_in_touch(sim, lead, member);
        if (is_there) {
            member->heard_lead_at = member->heard_by_lead_at = sim->now;
            member->is_over = lead->is_over |= member->is_over;
            member->active_at = lead->is_training ? sim->now : member->active_at;
        }
        if (is_there && i == 1 && sim->now >= lead->copy_at &&
            version_compare(&lead->held, &member->held) > 0)
            member->held = member->committed = lead->held;
        is_whole = is_whole && is_there;
        has_lost_one |= sim->now - member->heard_by_lead_at >= sim->spec.node_timeout_ms;
    }
    lead->was_away &= !is_whole || lead->group.count == 1;
    if (has_lost_one || lead->is_over || lead->is_deposed || sim->now < lead->held_until)
        lead->is_training = false;
    else if (is_whole && !lead->is_training)
        begin_attempt(sim, lead);
    else if (is_whole && sim->now > lead->first_step_at)
        train(sim, lead);
    if (is_whole && lead->is_training && sim->now >= lead->save_at)
        commit(sim, lead);
}

/* Its own way to the provider is taken to work. */
static void spend_limit(struct simulation *sim, struct box *box)
{
    struct circumstances now = {
        .spent = bill_total(&box->ledger.bills[box->id]),
        .over = box->is_over,
        .quiet_ms = sim->now - MAX(box->visited_at, box->active_at),
        .is_being_fetched = box->was_spent_at_boot && box->is_wanted,
        .holds_nothing = box->standing != HAS_JOINED,
    };
    const char *why = "nobody came";
    box->unreached_ms += box->was_reached ? 0 : STEP_MS;
    int64_t unvisited_ms = box->was_reached ? now.quiet_ms : box->unreached_ms;
    enum remedy remedy =
        unvisited_ms >= 2 * policy_unvisited_ms(&sim->policy) ? DESTROY_MACHINE : CARRY_ON;
    if (box->standing != HAS_NO_JOB)
        remedy = budget_share_judge(&sim->policy, box->has_budget_share ? &box->share : NULL, &now,
                                    &why);
    if (remedy != CARRY_ON)
        note(sim, "machine %zu takes remedy %d: %s", box->id, remedy, why);
    box->is_over |= remedy == STOP_JOB;
    if (remedy == STOP_MACHINE)
        market_stop(box);
    if (remedy == DESTROY_MACHINE)
        market_destroy(sim, box);
}

void agents_step(struct simulation *sim)
{
    for (struct box *box = sim->boxes; box < sim->boxes + sim->box_count; box++) {
        if (box_runs(box) && membership_position(&box->group, box->id) == 0) {
            step_lead(sim, box);
            roster_model_lead(sim, box);
        }
        if (box_runs(box) && !box->is_own)
            spend_limit(sim, box);
    }
}
