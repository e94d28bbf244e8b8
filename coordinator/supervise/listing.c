/* The provider's list of machines, and their bills. */
#include "coordinator/supervise/internal.h"

#include <math.h>
#include <string.h>

#include "common/text.h"
#include "coordinator/machine/warm_hosts.h"
#include "coordinator/supervise/trials.h"
#include "coordinator/ui/say.h"

#define LONGEST_AWAKE_MS MINUTES(2) /* a longer gap was sleep */
#define UNSEEN_MS SECONDS(15)

static void add_session(struct supervisor *supervisor, const struct machine *machine)
{
    struct world *world = &supervisor->world;
    struct node_session *session = session_new(supervisor, machine);
    if (world->node_count == supervisor->session_room) {
        size_t room = supervisor->session_room = 2 * world->node_count + 8;
        supervisor->sessions = xrealloc(supervisor->sessions, room * sizeof(struct node_session *));
        world->nodes = xrealloc(world->nodes, room * sizeof(struct node_facts *));
    }
    size_t at = world->node_count++;
    for (; at > 0 && machine_id_is_lower(session->id, supervisor->sessions[at - 1]->id); at--)
        supervisor->sessions[at] = supervisor->sessions[at - 1];
    supervisor->sessions[at] = session;
    for (struct slot_state *slot = world->slots; slot < world->slots + world->slot_count; slot++) {
        bool is_the_awaited = slot->awaited_until && slot->slot == machine->index &&
                              session->facts.generation >= slot->generation;
        if (is_the_awaited) { /* so its bill starts now, with nothing in doubt */
            slot->awaited_until = 0;
            ledger_bill(&supervisor->ledger, machine->id)->counted_at_ms = clock_steady_ms();
        }
    }
}

static void note_departure(struct supervisor *supervisor, struct node_session *session)
{
    const struct node_facts *node = &session->facts;
    session->is_gone = true;
    if (supervisor->trials)
        trials_give_up(session);
    stager_drop_holder(supervisor->stager, session->id);
    /* Of a machine that went unseen, the time since it was last heard stays in doubt. */
    bool is_bill_complete =
        node->released_at || node->lost_at || clock_ms() - node->heard_at < UNSEEN_MS;
    ledger_bill(&supervisor->ledger, session->id)->retired = is_bill_complete;
    if (!node->released_at)
        supervisor_tell(supervisor,
                        session_kind_of_loss(session, session_is_being_taken_back(session)),
                        "node %u (%s) has gone from the provider's list", node->slot, session->id);
    bool never_came_up = !node->released_at && !node->heard_at && !node->ran;
    if (never_came_up && session->machine.provider->trace)
        strays_add(supervisor, &session->machine);
    else if (never_came_up)
        supervisor_note_setback(supervisor, "it was gone before it could be reached");
    /* A provider without tags may give its id to the next machine. */
    if (node->position != NOT_A_MEMBER && (size_t)node->position < supervisor->members.count &&
        text_equal(supervisor->members.items[node->position], session->id))
        supervisor->members.items[node->position] = "";
}

static void take_listing(struct supervisor *supervisor, const struct cluster *cluster)
{
    struct world *world = &supervisor->world;
    size_t kept = 0;
    struct strings known = {0};
    AUTO(pool_free) struct pool pool = {0};
    for (size_t i = 0; i < world->node_count; i++) {
        struct node_session *session = supervisor->sessions[i];
        const struct node *node = cluster_find(cluster, session->id);
        if (!node || session->is_reissued) {
            note_departure(supervisor, session);
            continue;
        }
        session->facts.is_unlisted = node->provider->is_down;
        if (!node->provider->is_down)
            session_update(session, &node->machine);
        strings_add(&pool, &known, session->id);
        supervisor->sessions[kept++] = session;
    }
    world->node_count = kept;
    for (size_t i = 0; i < cluster->nodes.count; i++) {
        const struct machine *machine = &cluster->nodes.items[i]->machine;
        if (policy_covers(supervisor->task.spec->policy, machine, &(uint32_t){0}) &&
            !strings_contain(&known, machine->id))
            add_session(supervisor, machine);
    }
    for (size_t i = 0; i < world->node_count; i++)
        world->nodes[i] = &supervisor->sessions[i]->facts;
}

static double price_of_like(struct offers offers, const struct offer *terms)
{
    for (const struct offer *offer = offers.items; offer < offers.items + offers.count; offer++)
        if (offer->gpus == terms->gpus && offer->gpu_name && terms->gpu_name &&
            text_equal(offer->gpu_name, terms->gpu_name))
            return offer->price_per_hour;
    return NAN;
}

/* What each spot machine would cost on demand, for the receipt. */
static void price_on_demand(struct supervisor *supervisor, struct cluster *cluster)
{
    struct offers offers = {0};
    for (size_t i = 0; i < supervisor->world.node_count; i++) {
        struct node_session *session = supervisor->sessions[i];
        const struct offer *terms = &session->machine.terms;
        struct provider *provider = cluster_provider(cluster, session->machine.provider);
        if (session->is_priced || !provider->ops->bills)
            continue;
        session->is_priced = true;
        struct requirements requirements =
            requirements_decode(&cluster->pool, supervisor->task.spec->policy->requirements);
        requirements.spot = false;
        requirements.bid = requirements.max_price = 0;
        requirements.is_for_price = true;
        requirements.gpu_name = terms->gpu_name;
        requirements.gpus = terms->gpus >= 1 && terms->gpus < 1024 ? (int64_t)terms->gpus : 0;
        if (!isnan(terms->bid) && isnan(price_of_like(offers, terms))) {
            offers = (struct offers){0};
            provider->ops->search(provider, &requirements, &offers, &(struct dt_err){0});
        }
        double price = isnan(terms->bid) ? terms->price_per_hour : price_of_like(offers, terms);
        HOLD(&supervisor->lock);
        Dt__Bill *bill = ledger_bill(&supervisor->ledger, session->id);
        if (!(bill->on_demand_price > 0))
            bill->on_demand_price = fmax(price - session->facts.disk_price, 0);
    }
}

/* Whether the run has had a machine that this supervisor has never seen listed. With a provider
 * down, it may be training there still. */
static bool misses_any(const struct supervisor *supervisor, const struct cluster *cluster)
{
    const Dt__Ledger *pages = supervisor->ledger.pages;
    for (size_t i = 0; i < pages->n_bills; i++)
        if (!pages->bills[i]->retired && !cluster_find(cluster, pages->bills[i]->machine))
            return !supervisor->has_listed_all;
    return false;
}

static void tell_of_outage(struct supervisor *supervisor, const struct cluster *cluster)
{
    struct dt_err outage;
    bool had_outage = supervisor->has_outage;
    supervisor->has_outage = cluster_outage(cluster, &outage) < 0;
    supervisor->has_listed_all |= !supervisor->has_outage;
    if (supervisor->has_outage && !had_outage)
        say_warning("%s; the job goes on, and lost nodes are replaced elsewhere", outage.msg);
}

static void note_warm_hosts(struct supervisor *supervisor)
{
    for (size_t i = 0; i < supervisor->world.node_count; i++) {
        struct node_session *session = supervisor->sessions[i];
        if (session->has_proved_itself && !session->is_known_warm)
            warm_hosts_add(&session->machine);
        session->is_known_warm = session->has_proved_itself;
    }
}

int listing_refresh(struct supervisor *supervisor, struct dt_err *err)
{
    AUTO(cluster_close) struct cluster cluster = {0};
    int64_t asked_at = clock_ms();
    int result = supervisor_open_cluster(supervisor, &cluster, err) < 0
                     ? -1
                     : cluster_list(&cluster, ONLY_LOOK, err);
    monitor_lock(&supervisor->lock);
    if (result == 0 && misses_any(supervisor, &cluster))
        result = cluster_outage(&cluster, err);
    bool was_failing = supervisor->world.listed_at < supervisor->world.tried_listing_at;
    supervisor->world.tried_listing_at = result < 0 ? clock_ms() : asked_at;
    if (result == 0) {
        listing_accrue_bills(supervisor);
        supervisor->world.listed_at = asked_at;
        take_listing(supervisor, &cluster);
    }
    supervisor_wake(supervisor);
    monitor_unlock(&supervisor->lock);
    if (result < 0 && !was_failing)
        say_warning("%s; the job goes on, and dtrain will keep trying", err->msg);
    if (result < 0)
        return -1;
    tell_of_outage(supervisor, &cluster);
    note_warm_hosts(supervisor);
    strays_trace(supervisor, &cluster);
    price_on_demand(supervisor, &cluster);
    return 0;
}

/* It has run for as long as the run has. Nothing lists it here, so its bill is always retired. */
static void accrue_stand_in(struct supervisor *supervisor)
{
    double price = supervisor->task.spec->policy->stand_in_price;
    if (!(price > 0) || !run_is_delegated(supervisor->task.run))
        return;
    Dt__Bill *bill = ledger_bill(&supervisor->ledger, "supervisor");
    bill->retired = true;
    bill->on_demand_price = price;
    bill->running_ms = MAX(bill->running_ms, ledger_age_ms(&supervisor->ledger));
    bill->rent = price * (double)bill->running_ms / HOUR_MS;
}

void listing_accrue_bills(struct supervisor *supervisor)
{
    int64_t passed_ms = clock_steady_ms() - supervisor->billed_at;
    supervisor->billed_at += passed_ms;
    /* In a virtual machine the host's sleep shows only as a jump of the wall clock. */
    int64_t jump_ms = clock_set_ahead_ms() - supervisor->set_ahead_ms;
    supervisor->set_ahead_ms += jump_ms;
    bool has_slept = passed_ms + MAX(jump_ms, 0) > LONGEST_AWAKE_MS;
    struct world *world = &supervisor->world;
    if (has_slept) { /* nothing that was heard before says anything now */
        world->listed_at = world->tried_listing_at = world->short_since = 0;
        for (size_t i = 0; i < world->node_count; i++) {
            world->nodes[i]->heard_at = 0;
            world->nodes[i]->watched_since = clock_ms();
        }
    }
    if (passed_ms > 0 && !has_slept && !supervisor->plan.is_over)
        supervisor->ledger.pages->elapsed_ms += passed_ms;
    world->now = clock_ms();
    accrue_stand_in(supervisor);
    const Dt__Ledger *pages = supervisor->ledger.pages;
    for (size_t i = 0; i < world->node_count; i++)
        budget_accrue(world, world->nodes[i],
                      ledger_bill(&supervisor->ledger, supervisor->sessions[i]->id),
                      supervisor->billed_at);
    for (size_t i = 0; i < pages->n_bills; i++) {
        bool was_in_use = pages->bills[i]->ran && !pages->bills[i]->retired;
        budget_accrue(world, NULL, pages->bills[i], supervisor->billed_at);
        world->is_deserted |= was_in_use && pages->bills[i]->retired && world->node_count == 0;
    }
}
