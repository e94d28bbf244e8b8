/* A supervisor: hearing the machines, planning, and doing as planned. */
#include "tests/unit/supervision/simulation/simulation.h"

#define LEASE_MS SECONDS(10)
#define HOLD_MS SECONDS(15)
#define LISTING_LAG_MS SECONDS(20)
#define SETTLE_FORM_MS SECONDS(2)

static struct box *box_of(struct simulation *sim, const struct laptop *laptop,
                          const struct node_facts *node)
{
    return &sim->boxes[node - laptop->nodes];
}

static bool reaches(const struct simulation *sim, const struct laptop *laptop,
                    const struct box *box)
{
    return box_runs(box) && sim->now >= MAX(laptop->offline_until, box->offline_until);
}

static bool reaches_provider(const struct simulation *sim, const struct laptop *laptop,
                             size_t provider)
{
    return sim->now >= MAX(laptop->offline_until, sim->api_down_until[provider]);
}

static size_t count_providers_reached(const struct simulation *sim, const struct laptop *laptop)
{
    size_t count = 0;
    for (size_t i = 0; i < sim->provider_count; i++)
        count += reaches_provider(sim, laptop, i);
    return count;
}

/* A host of the user's own has only itself to be asked. */
bool laptop_reaches_provider_of(const struct simulation *sim, const struct laptop *laptop,
                                const struct box *box)
{
    return box->is_own ? sim->now >= MAX(laptop->offline_until, box->offline_until)
                       : reaches_provider(sim, laptop, box->provider);
}

/* A laptop keeps its checkpoint, its ledger and the members that it last knew. */
void laptop_supervise(struct simulation *sim, struct laptop *laptop)
{
    laptop->id = (uint64_t)sim->now * LAPTOPS + (uint64_t)(laptop - sim->laptops);
    laptop->plan = (struct plan){0};
    laptop->is_finishing = false;
    laptop->roster.count = 0;
    laptop->world = (struct world){.spec = &sim->spec,
                                   .renews = true,
                                   .price_limit = PRICE,
                                   .nodes = laptop->listed,
                                   .slots = laptop->slots,
                                   .slot_count = sim->policy.n_slots};
    for (size_t i = 0; i < MOST_MACHINES; i++)
        laptop->knows[i] = false;
    for (uint32_t i = 0; i < MOST_SLOTS; i++)
        laptop->slots[i] = (struct slot_state){.slot = i};
    note(sim, "laptop %td supervises", laptop - sim->laptops);
}

void laptop_launch(struct simulation *sim)
{
    sim->now = SECONDS(1);
    sim->spec.policy = &sim->policy;
    sim->spec.checkpoints = &sim->checkpoints;
    sim->spec.node_timeout_ms = sim->spec.grace_ms = SECONDS(30);
    sim->policy.boot_timeout_ms = MINUTES(45);
    for (uint32_t slot = 0; slot < sim->policy.n_slots; slot++) {
        market_rent(sim, slot % sim->provider_count, slot, 1);
        sim->boxes[slot].listed_at = 0; /* launch waits for that */
        sim->laptops->ledger.bills[slot] =
            (Dt__Bill){.counted_at_ms = sim->now, .rent_price = PRICE};
    }
    for (size_t i = 0; i < LAPTOPS; i++)
        sim->laptops[i].held = (Dt__Version)DT__VERSION__INIT;
    laptop_supervise(sim, sim->laptops);
}

static void list(struct simulation *sim, struct laptop *laptop)
{
    struct world *world = &laptop->world;
    world->tried_listing_at = sim->now;
    bool bears_outages = world->listed_at > world->followed_at;
    if (count_providers_reached(sim, laptop) < (bears_outages ? 1 : sim->provider_count))
        return;
    world->listed_at = sim->now;
    world->node_count = 0;
    for (const struct box *box = sim->boxes; box < sim->boxes + sim->box_count; box++) {
        struct node_facts *node = &laptop->nodes[box->id];
        node->is_unlisted = !box->is_own && !reaches_provider(sim, laptop, box->provider);
        if (node->is_unlisted && laptop->knows[box->id])
            world->nodes[world->node_count++] = node;
        if (node->is_unlisted)
            continue;
        laptop->ledger.bills[box->id].retired |= box->is_destroyed && laptop->knows[box->id];
        laptop->knows[box->id] &= !box->is_destroyed;
        if (box->is_destroyed || sim->now < box->listed_at)
            continue;
        if (!laptop->knows[box->id]) {
            *node = (struct node_facts){.slot = box->slot,
                                        .generation = box->generation,
                                        .is_own = box->is_own,
                                        .price = PRICE,
                                        .disk_price = DISK_PRICE,
                                        .watched_since = sim->now,
                                        .committed = DT__VERSION__INIT,
                                        .held = DT__VERSION__INIT};
            struct slot_state *slot = &laptop->slots[box->slot];
            if (box->generation >= slot->generation && slot->awaited_until) {
                slot->awaited_until = 0;
                laptop->ledger.bills[box->id].counted_at_ms = sim->now;
            }
        }
        laptop->knows[box->id] = true;
        if ((node->state == MACHINE_RUNNING) != (box->state == MACHINE_RUNNING))
            node->watched_since = sim->now;
        node->state = box->state;
        node->ran |= box->is_marked_used;
        node->can_win_back = !box->is_too_dear && !box->is_own;
        world->nodes[world->node_count++] = node;
    }
}

static void steer(struct simulation *sim, struct laptop *laptop, struct node_facts *node)
{
    struct box *box = box_of(sim, laptop, node);
    if ((node->is_broken = !reaches(sim, laptop, box)))
        return;
    node->heard_at = box->visited_at = sim->now;
    box->was_reached = true;
    box->is_wanted = true;
    node->standing = box->standing;
    if (box->standing == HAS_NO_JOB)
        return;
    if (box->supervisor == laptop->id || sim->now >= box->lease_until) {
        box->supervisor = laptop->id;
        box->lease_until = sim->now + LEASE_MS;
        if (box->group.epoch == laptop->group.epoch)
            box->held_until = laptop->plan.hold ? sim->now + HOLD_MS : 0;
        bool is_left_out = membership_position(&laptop->group, box->id) == NOT_A_MEMBER;
        if (is_left_out && laptop->group.epoch > box->group.epoch) {
            box->is_deposed = membership_position(&box->group, box->id) == 0;
            box->is_beyond_fence = false;
        }
    }
    if (laptop->plan.leads && node->reserve > 0) {
        box->has_budget_share = true;
        box->share.disposable = true;
        box->share.rent_price = PRICE - DISK_PRICE;
        box->share.disk_price = DISK_PRICE;
        box->share.limit = node->limit;
        box->share.reserve = node->reserve;
        box->was_spent_at_boot &=
            bill_total(&box->ledger.bills[box->id]) >= node->limit - node->reserve;
    }
    if (!sim->skips_ledgers) {
        bills_merge(&box->ledger, &laptop->ledger, sim->box_count);
        bills_merge(&laptop->ledger, &box->ledger, sim->box_count);
    }
    if (box->group.epoch > laptop->group.epoch)
        laptop->group = box->group;
    if (laptop->plan.leads && box->supervisor == laptop->id)
        roster_model_deliver(laptop, node, box);
    node->has_roster = box->roster.count;
    node->known_limit = box->share.limit;
    node->has_lease = box->supervisor == laptop->id;
    node->prepared = sim->now >= box->prepared_at;
    node->state_of_job = box->is_over ? DT__JOB_STATE__JOB_STOPPED : DT__JOB_STATE__JOB_RUNNING;
    node->lead_silent_ms = sim->now - box->heard_lead_at;
    node->committed = box->committed;
    node->held = box->held;
}

static void take_leads_view(struct simulation *sim, struct laptop *laptop, struct box *lead)
{
    struct world *world = &laptop->world;
    Dt__Version newest = lead->held;
    world->lead_is_at_rest = !lead->is_training;
    world->saves = lead_save_rhythm(sim, lead);
    for (size_t i = 1; i < lead->group.count; i++) {
        const struct box *member = &sim->boxes[lead->group.ids[i]];
        laptop->nodes[member->id].silent_to_lead_ms = sim->now - member->heard_by_lead_at;
        newest = version_compare(&member->held, &newest) > 0 ? member->held : newest;
    }
    if (version_compare(&newest, &lead->group.awaited) >= 0 || !laptop->plan.leads)
        return;
    if (version_compare(&laptop->held, &lead->group.awaited) == 0)
        lead->held = lead->committed = laptop->held;
    else
        world->lead_awaits_in_vain = true;
}

static void describe(struct simulation *sim, struct laptop *laptop, struct node_facts *node)
{
    size_t id = box_of(sim, laptop, node)->id;
    Dt__Bill *bill = &laptop->ledger.bills[id];
    budget_accrue(&laptop->world, node, bill, sim->now);
    bill->unsaved_work_ms = node->unsaved_work_ms =
        MAX(bill->unsaved_work_ms, node->unsaved_work_ms);
    node->position = membership_position(&laptop->group, id);
    node->ran |= node->position != NOT_A_MEMBER || node->standing == HAS_JOINED;
    if (!node->is_broken)
        node->is_current = node->standing == HAS_JOINED && !sim->boxes[id].is_deposed &&
                           sim->boxes[id].group.epoch == laptop->group.epoch;
    node->silent_to_lead_ms = 0;
    if (node_is_answering(&laptop->world, node) && sim->now >= laptop->copy_at &&
        version_compare(&node->held, &laptop->held) > 0) {
        laptop->held = node->held;
        laptop->copy_at = sim->now + SECONDS(roll_below(sim, 120));
    }
}

static void gather_facts(struct simulation *sim, struct laptop *laptop)
{
    struct world *world = &laptop->world;
    world->now = sim->now;
    for (size_t i = 0; i < world->node_count; i++)
        steer(sim, laptop, world->nodes[i]);
    for (size_t i = 0; i < world->node_count; i++)
        describe(sim, laptop, world->nodes[i]);
    world->member_count = laptop->group.count;
    world->on_laptop = laptop->held;
    world->is_forming = sim->now - laptop->formed_at < SETTLE_FORM_MS;
    world->lead_is_at_rest = world->lead_awaits_in_vain = false;
    world->most_trained_ms = sim->now;
    world->spent = 0;
    for (Dt__Bill *bill = laptop->ledger.bills; bill < laptop->ledger.bills + sim->box_count;
         bill++) {
        if (bill->counted_at_ms)
            budget_accrue(world, NULL, bill, sim->now);
        world->spent += bill_total(bill) + bill->doubt;
    }
    for (size_t i = 0; i < world->node_count; i++)
        if (world->nodes[i]->position == 0 && world->nodes[i]->is_current &&
            node_is_answering(world, world->nodes[i]))
            take_leads_view(sim, laptop, box_of(sim, laptop, world->nodes[i]));
}

static void run_action(struct simulation *sim, struct laptop *laptop, struct node_facts *node)
{
    struct box *box = box_of(sim, laptop, node);
    if (node->action == WARM_UP && box->standing == HAS_NO_JOB) {
        box->standing = STANDS_BY;
        box->prepared_at = sim->now + roll_span(sim, sim->pace.setup);
    }
    if (node->action <= WARM_UP || box->is_destroyed)
        return;
    note(sim, "laptop %td: errand %d for machine %zu: %s", laptop - sim->laptops, node->action,
         box->id, node->why);
    box->was_given_up |= node->action != WIN_BACK;
    node->was_refused = !laptop_reaches_provider_of(sim, laptop, box);
    if (node->was_refused)
        return;
    if (node->action == WIN_BACK && (sim->is_calm || roll_below(sim, 4)))
        market_start(sim, box);
    else if (node->action == PARK)
        market_stop(box);
    else if (node->action == DISCARD)
        market_destroy(sim, box);
}

/* Nothing can be done about a lead that is not running as far as its provider can tell, or that is
 * the user's own and has all its members, until it can be reached again. */
static void note_lead_beyond_fence(struct simulation *sim, const struct membership *old,
                                   const struct membership *next)
{
    if (!old->count)
        return;
    struct box *lead = &sim->boxes[old->ids[0]];
    bool keeps_members = true;
    for (size_t i = 0; i < old->count; i++)
        keeps_members &= membership_position(next, old->ids[i]) == NOT_A_MEMBER;
    lead->is_beyond_fence = lead->state != MACHINE_RUNNING || (lead->is_own && keeps_members);
}

static void form(struct simulation *sim, struct laptop *laptop)
{
    const struct world *world = &laptop->world;
    struct membership group = {.awaited = laptop->held};
    uint64_t highest =
        MAX(MAX(laptop->group.epoch, laptop->held.epoch), (uint64_t)world->most_trained_ms);
    group.epoch = epoch_after(sim, highest);
    for (size_t i = 0; i < world->node_count; i++) {
        const struct node_facts *node = world->nodes[i];
        struct box *box = box_of(sim, laptop, node);
        if (node->next_position == NOT_A_MEMBER)
            continue;
        if (!box->is_marked_used && !laptop_reaches_provider_of(sim, laptop, box))
            return;
        box->is_marked_used = true;
        group.ids[node->next_position] = box->id;
        group.count++;
        if (version_compare(&node->held, &laptop->held) >= 0)
            group.awaited.sequence = 0;
    }
    note_lead_beyond_fence(sim, &laptop->group, &group);
    laptop->group = group;
    laptop->roster.count = 0;
    laptop->formed_at = sim->now;
    note(sim, "laptop %td forms epoch %ju under machine %zu", laptop - sim->laptops,
         (uintmax_t)group.epoch, group.ids[0]);
    for (size_t i = 0; i < group.count; i++) {
        struct box *member = &sim->boxes[group.ids[i]];
        bool arrives = sim->is_calm || roll_below(sim, 20);
        if (!arrives || group.epoch <= member->group.epoch)
            continue;
        member->roster.count = 0;
        agent_join(sim, member, &group);
    }
}

/* Returns whether any provider could be asked, and had an offer. */
static bool rent_anywhere(struct simulation *sim, struct laptop *laptop, struct slot_state *slot)
{
    for (size_t i = 0; i < sim->provider_count; i++) {
        size_t provider = (slot->slot + i) % sim->provider_count;
        if (!reaches_provider(sim, laptop, provider) || sim->now < sim->sold_out_until[provider])
            continue;
        market_rent(sim, provider, slot->slot, ++slot->generation);
        sim->failovers += i > 0;
        return true;
    }
    return false;
}

static void fill_slots(struct simulation *sim, struct laptop *laptop)
{
    for (struct slot_state *slot = laptop->slots; slot < laptop->slots + sim->policy.n_slots;
         slot++) {
        if (slot->rent && rent_anywhere(sim, laptop, slot))
            slot->awaited_until = sim->now + LISTING_LAG_MS;
        else if (slot->rent)
            slot->retry_at = sim->now + SECONDS(5);
    }
}

static void finish(struct simulation *sim, struct laptop *laptop)
{
    list(sim, laptop);
    for (size_t i = 0; i < laptop->world.node_count; i++) {
        struct box *box = box_of(sim, laptop, laptop->world.nodes[i]);
        if (laptop_reaches_provider_of(sim, laptop, box))
            market_stop(box);
    }
    if (count_providers_reached(sim, laptop) < sim->provider_count)
        return;
    sim->has_ended = true;
    laptop->id = 0;
}

void laptop_step(struct simulation *sim, struct laptop *laptop)
{
    if (happens(sim, MINUTES(15))) {
        laptop->offline_until = sim->now + SECONDS(roll_below(sim, 400));
        note(sim, "laptop %td is offline until %jd", laptop - sim->laptops,
             (intmax_t)laptop->offline_until);
    }
    if (laptop->is_finishing) {
        finish(sim, laptop);
        return;
    }
    gather_facts(sim, laptop);
    struct plan plan = laptop->plan = plan_step(&laptop->world);
    for (size_t i = 0; i < laptop->world.node_count; i++)
        run_action(sim, laptop, laptop->world.nodes[i]);
    fill_slots(sim, laptop);
    if (plan.form)
        form(sim, laptop);
    else
        roster_model_draw_up(sim, laptop);
    laptop->is_finishing = plan.leads && (plan.end || plan.is_over);
    if (laptop->is_finishing)
        note(sim, "the job ends: %s", plan.end ? plan.end : "it is over");
    if (plan.list)
        list(sim, laptop);
}
