/* A supervisor: hearing the machines, planning, and doing as planned. */
#include "tests/unit/simulation/simulation.h"

#define LEASE_MS SECONDS(10)
#define HOLD_MS SECONDS(15)
#define LISTING_LAG_MS SECONDS(20)
#define SETTLE_FORM_MS SECONDS(2)

static struct box *box_of(struct simulation *sim, const struct laptop *laptop,
                          const struct post *post)
{
    return &sim->boxes[post - laptop->posts];
}

static bool reaches(const struct simulation *sim, const struct laptop *laptop,
                    const struct box *box)
{
    return box_runs(box) && sim->now >= MAX(laptop->offline_until, box->offline_until);
}

static bool reaches_provider(const struct simulation *sim, const struct laptop *laptop)
{
    return sim->now >= MAX(laptop->offline_until, sim->api_down_until);
}

/* A laptop keeps its checkpoint, its book and the members that it last knew. */
void laptop_supervise(struct simulation *sim, struct laptop *laptop)
{
    laptop->id = (uint64_t)sim->now * LAPTOPS + (uint64_t)(laptop - sim->laptops);
    laptop->plan = (struct plan){0};
    laptop->is_finishing = false;
    laptop->world = (struct world){.spec = &sim->spec,
                                   .renews = true,
                                   .price_limit = PRICE,
                                   .posts = laptop->listed,
                                   .berths = laptop->berths,
                                   .berth_count = sim->policy.n_slots};
    for (size_t i = 0; i < MOST_MACHINES; i++)
        laptop->knows[i] = false;
    for (uint32_t i = 0; i < MOST_SLOTS; i++)
        laptop->berths[i] = (struct berth){.slot = i};
    note(sim, "laptop %td supervises", laptop - sim->laptops);
}

static void list(struct simulation *sim, struct laptop *laptop)
{
    struct world *world = &laptop->world;
    world->tried_listing_at = sim->now;
    if (!reaches_provider(sim, laptop))
        return;
    world->listed_at = sim->now;
    world->post_count = 0;
    for (const struct box *box = sim->boxes; box < sim->boxes + sim->box_count; box++) {
        struct post *post = &laptop->posts[box->id];
        laptop->ledger.bills[box->id].retired |= box->is_destroyed && laptop->knows[box->id];
        if (box->is_destroyed || sim->now < box->listed_at)
            continue;
        if (!laptop->knows[box->id]) {
            *post = (struct post){.slot = box->slot,
                                  .generation = box->generation,
                                  .price = PRICE,
                                  .disk_price = DISK_PRICE,
                                  .watched_since = sim->now,
                                  .committed = DT__VERSION__INIT,
                                  .held = DT__VERSION__INIT};
            struct berth *berth = &laptop->berths[box->slot];
            if (box->generation >= berth->generation && berth->awaited_until) {
                berth->awaited_until = 0;
                laptop->ledger.bills[box->id].counted_at_ms = sim->now;
            }
        }
        laptop->knows[box->id] = true;
        if ((post->state == MACHINE_RUNNING) != (box->state == MACHINE_RUNNING))
            post->watched_since = sim->now;
        post->state = box->state;
        post->ran |= box->is_marked_used;
        post->can_win_back = !box->is_too_dear;
        world->posts[world->post_count++] = post;
    }
}

static void steer(struct simulation *sim, struct laptop *laptop, struct post *post)
{
    struct box *box = box_of(sim, laptop, post);
    if ((post->is_broken = !reaches(sim, laptop, box)))
        return;
    post->heard_at = box->visited_at = sim->now;
    box->is_wanted = true;
    post->standing = box->standing;
    if (box->standing == HAS_NO_JOB)
        return;
    if (box->supervisor == laptop->id || sim->now >= box->lease_until) {
        box->supervisor = laptop->id;
        box->lease_until = sim->now + LEASE_MS;
        box->held_until = laptop->plan.hold ? sim->now + HOLD_MS : 0;
    }
    if (laptop->plan.leads && post->reserve > 0) {
        box->has_allowance = true;
        box->allowance.disposable = true;
        box->allowance.rent_price = PRICE - DISK_PRICE;
        box->allowance.disk_price = DISK_PRICE;
        box->allowance.limit = post->limit;
        box->allowance.reserve = post->reserve;
        box->was_spent_at_boot &=
            bill_total(&box->ledger.bills[box->id]) >= post->limit - post->reserve;
    }
    ledger_merge(&box->ledger, &laptop->ledger, sim->box_count);
    ledger_merge(&laptop->ledger, &box->ledger, sim->box_count);
    if (box->group.epoch > laptop->group.epoch)
        laptop->group = box->group;
    post->known_limit = box->allowance.limit;
    post->has_lease = box->supervisor == laptop->id;
    post->prepared = sim->now >= box->prepared_at;
    post->state_of_job = box->is_over ? DT__JOB_STATE__JOB_STOPPED : DT__JOB_STATE__JOB_RUNNING;
    post->lead_silent_ms = sim->now - box->heard_lead_at;
    post->committed = box->committed;
    post->held = box->held;
}

static void take_leads_view(struct simulation *sim, struct laptop *laptop, struct box *lead)
{
    struct world *world = &laptop->world;
    Dt__Version newest = lead->held;
    world->lead_is_at_rest = !lead->is_training;
    for (size_t i = 1; i < lead->group.count; i++) {
        const struct box *member = &sim->boxes[lead->group.ids[i]];
        laptop->posts[member->id].silent_to_lead_ms = sim->now - member->heard_by_lead_at;
        newest = version_compare(&member->held, &newest) > 0 ? member->held : newest;
    }
    if (version_compare(&newest, &lead->group.awaited) >= 0 || !laptop->plan.leads)
        return;
    if (version_compare(&laptop->held, &lead->group.awaited) == 0)
        lead->held = lead->committed = laptop->held;
    else
        world->lead_awaits_in_vain = true;
}

static void describe(struct simulation *sim, struct laptop *laptop, struct post *post)
{
    size_t id = box_of(sim, laptop, post)->id;
    Dt__Bill *bill = &laptop->ledger.bills[id];
    budget_accrue(&laptop->world, post, bill, sim->now);
    bill->stake_ms = post->stake_ms = MAX(bill->stake_ms, post->stake_ms);
    post->position = membership_position(&laptop->group, id);
    post->ran |= post->position != NOT_A_MEMBER || post->standing == HAS_JOINED;
    if (!post->is_broken)
        post->is_current =
            post->standing == HAS_JOINED && sim->boxes[id].group.epoch == laptop->group.epoch;
    post->silent_to_lead_ms = 0;
    if (post_is_answering(&laptop->world, post) && sim->now >= laptop->copy_at &&
        version_compare(&post->held, &laptop->held) > 0) {
        laptop->held = post->held;
        laptop->copy_at = sim->now + SECONDS(roll_below(sim, 120));
    }
}

static void gather_facts(struct simulation *sim, struct laptop *laptop)
{
    struct world *world = &laptop->world;
    world->now = sim->now;
    for (size_t i = 0; i < world->post_count; i++)
        steer(sim, laptop, world->posts[i]);
    for (size_t i = 0; i < world->post_count; i++)
        describe(sim, laptop, world->posts[i]);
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
    for (size_t i = 0; i < world->post_count; i++)
        if (world->posts[i]->position == 0 && world->posts[i]->is_current &&
            post_is_answering(world, world->posts[i]))
            take_leads_view(sim, laptop, box_of(sim, laptop, world->posts[i]));
}

static void run_errand(struct simulation *sim, struct laptop *laptop, struct post *post)
{
    struct box *box = box_of(sim, laptop, post);
    if (post->errand == WARM_UP && box->standing == HAS_NO_JOB) {
        box->standing = STANDS_BY;
        box->prepared_at = sim->now + SECONDS(roll_below(sim, 40));
    }
    if (post->errand <= WARM_UP || box->is_destroyed)
        return;
    note(sim, "laptop %td: errand %d for machine %zu: %s", laptop - sim->laptops, post->errand,
         box->id, post->why);
    box->was_given_up |= post->errand != WIN_BACK;
    post->was_refused = !reaches_provider(sim, laptop);
    if (post->was_refused)
        return;
    if (post->errand == WIN_BACK && (sim->is_calm || roll_below(sim, 4)))
        market_start(sim, box);
    else if (post->errand == PARK)
        market_stop(box);
    else if (post->errand == DISCARD)
        market_destroy(sim, box);
}

static void form(struct simulation *sim, struct laptop *laptop)
{
    const struct world *world = &laptop->world;
    struct membership group = {.awaited = laptop->held};
    /* The low digits stand for the nonce. */
    uint64_t highest =
        MAX(MAX(laptop->group.epoch, laptop->held.epoch), (uint64_t)world->most_trained_ms);
    group.epoch = (highest / 1000 + 1) * 1000 + roll_below(sim, 1000);
    for (size_t i = 0; i < world->post_count; i++) {
        const struct post *post = world->posts[i];
        struct box *box = box_of(sim, laptop, post);
        if (post->next_position == NOT_A_MEMBER)
            continue;
        if (!box->is_marked_used && !reaches_provider(sim, laptop))
            return;
        box->is_marked_used = true;
        group.ids[post->next_position] = box->id;
        group.count++;
        if (version_compare(&post->held, &laptop->held) >= 0)
            group.awaited.sequence = 0;
    }
    laptop->group = group;
    laptop->formed_at = sim->now;
    note(sim, "laptop %td forms epoch %ju under machine %zu", laptop - sim->laptops,
         (uintmax_t)group.epoch, group.ids[0]);
    for (size_t i = 0; i < group.count; i++)
        if (sim->is_calm || roll_below(sim, 20))
            agent_join(sim, &sim->boxes[group.ids[i]], &group);
}

static void fill_berths(struct simulation *sim, struct laptop *laptop)
{
    for (struct berth *berth = laptop->berths; berth < laptop->berths + sim->policy.n_slots;
         berth++) {
        if (berth->rent && (!reaches_provider(sim, laptop) || sim->now < sim->sold_out_until)) {
            berth->retry_at = sim->now + SECONDS(5);
        } else if (berth->rent) {
            market_rent(sim, berth->slot, ++berth->generation);
            berth->awaited_until = sim->now + LISTING_LAG_MS;
        }
    }
}

static void finish(struct simulation *sim, struct laptop *laptop)
{
    if (!reaches_provider(sim, laptop))
        return;
    list(sim, laptop);
    for (size_t i = 0; i < laptop->world.post_count; i++)
        market_stop(box_of(sim, laptop, laptop->world.posts[i]));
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
    for (size_t i = 0; i < laptop->world.post_count; i++)
        run_errand(sim, laptop, laptop->world.posts[i]);
    fill_berths(sim, laptop);
    if (plan.form)
        form(sim, laptop);
    laptop->is_finishing = plan.leads && (plan.end || plan.is_over);
    if (laptop->is_finishing)
        note(sim, "the job ends: %s", plan.end ? plan.end : "it is over");
    if (plan.list)
        list(sim, laptop);
}
