/* The provider's list of machines, and their bills. */
#include "coordinator/supervise/internal.h"

#include <math.h>
#include <string.h>

#include "common/text.h"
#include "coordinator/ui/say.h"

#define LONGEST_AWAKE_MS MINUTES(2) /* a longer gap was sleep */
#define UNSEEN_MS SECONDS(15)

static void add_station(struct supervisor *supervisor, const struct machine *machine)
{
    struct world *world = &supervisor->world;
    struct station *station = station_new(supervisor, machine);
    if (world->post_count == supervisor->station_room) {
        size_t room = supervisor->station_room = 2 * world->post_count + 8;
        supervisor->stations = xrealloc(supervisor->stations, room * sizeof(struct station *));
        world->posts = xrealloc(world->posts, room * sizeof(struct post *));
    }
    size_t at = world->post_count++;
    for (; at > 0 && machine_id_is_lower(station->id, supervisor->stations[at - 1]->id); at--)
        supervisor->stations[at] = supervisor->stations[at - 1];
    supervisor->stations[at] = station;
    for (struct berth *berth = world->berths; berth < world->berths + world->berth_count; berth++) {
        if (berth->slot == machine->index && station->post.generation >= berth->generation &&
            berth->awaited_until) {
            berth->awaited_until = 0;
            book_bill(&supervisor->book, machine->id)->counted_at_ms = clock_steady_ms();
        }
    }
}

static void note_departure(struct supervisor *supervisor, struct station *station)
{
    const struct post *post = &station->post;
    station->is_gone = true;
    stager_drop_holder(supervisor->stager, station->id);
    book_bill(&supervisor->book, station->id)->retired =
        post->released_at || post->lost_at || clock_ms() - post->heard_at < UNSEEN_MS;
    bool was_warned = station_is_being_taken_back(station);
    if (!post->released_at)
        supervisor_tell(supervisor,
                        post->position == NOT_A_MEMBER ? DT__EVENT_KIND__EVENT_NOTE
                        : was_warned                   ? DT__EVENT_KIND__EVENT_PREEMPTED
                                                       : DT__EVENT_KIND__EVENT_LOST,
                        "node %u (%s) has gone from the provider's list", post->slot, station->id);
    bool never_came_up = !post->released_at && !post->heard_at && !post->ran;
    if (never_came_up && supervisor->ops->trace)
        strays_add(supervisor, &station->machine);
    else if (never_came_up)
        supervisor_note_setback(supervisor, "it was gone before it could be reached");
    /* A provider without tags may give its id to the next machine. */
    if (post->position != NOT_A_MEMBER && (size_t)post->position < supervisor->members.count &&
        text_equal(supervisor->members.items[post->position], station->id))
        supervisor->members.items[post->position] = "";
}

static void take_listing(struct supervisor *supervisor, const struct cluster *cluster)
{
    struct world *world = &supervisor->world;
    size_t kept = 0;
    struct strings known = {0};
    AUTO(pool_free) struct pool pool = {0};
    for (size_t i = 0; i < world->post_count; i++) {
        struct station *station = supervisor->stations[i];
        const struct node *node = cluster_find(cluster, station->id);
        if (!node || station->is_reissued) {
            note_departure(supervisor, station);
            continue;
        }
        station_update(station, &node->machine);
        strings_add(&pool, &known, station->id);
        supervisor->stations[kept++] = station;
    }
    world->post_count = kept;
    for (size_t i = 0; i < cluster->nodes.count; i++) {
        const struct machine *machine = &cluster->nodes.items[i]->machine;
        if (policy_covers(supervisor->task.spec->policy, machine, &(uint32_t){0}) &&
            !strings_contain(&known, machine->id))
            add_station(supervisor, machine);
    }
    for (size_t i = 0; i < world->post_count; i++)
        world->posts[i] = &supervisor->stations[i]->post;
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
    for (size_t i = 0; i < supervisor->world.post_count; i++) {
        struct station *station = supervisor->stations[i];
        const struct offer *terms = &station->machine.terms;
        if (station->is_priced || !supervisor->ops->bills)
            continue;
        station->is_priced = true;
        struct want want = want_decode(&cluster->pool, supervisor->task.spec->policy->want);
        want.spot = false;
        want.bid = want.max_price = 0;
        want.is_for_price = true;
        want.gpu_name = terms->gpu_name;
        want.gpus = terms->gpus >= 1 && terms->gpus < 1024 ? (int64_t)terms->gpus : 0;
        if (!isnan(terms->bid) && isnan(price_of_like(offers, terms))) {
            offers = (struct offers){0};
            supervisor->ops->search(&cluster->provider, &want, &offers, &(struct dt_err){0});
        }
        double price = isnan(terms->bid) ? terms->price_per_hour : price_of_like(offers, terms);
        HOLD(&supervisor->lock);
        Dt__Bill *bill = book_bill(&supervisor->book, station->id);
        bill->on_demand_price = bill->on_demand_price > 0
                                    ? bill->on_demand_price
                                    : fmax(price - station->post.disk_price, 0);
    }
}

int market_list(struct supervisor *supervisor, struct dt_err *err)
{
    AUTO(cluster_close) struct cluster cluster = {0};
    int64_t asked_at = clock_ms();
    int result =
        market_open(supervisor, &cluster, err) < 0 ? -1 : cluster_list(&cluster, ONLY_LOOK, err);
    monitor_lock(&supervisor->lock);
    bool was_failing = supervisor->world.listed_at < supervisor->world.tried_listing_at;
    supervisor->world.tried_listing_at = result < 0 ? clock_ms() : asked_at;
    if (result == 0) {
        market_accrue(supervisor);
        supervisor->world.listed_at = asked_at;
        take_listing(supervisor, &cluster);
    }
    supervisor_wake(supervisor);
    monitor_unlock(&supervisor->lock);
    if (result < 0 && !was_failing)
        say_warning("%s; the job goes on, and dtrain will keep trying", err->msg);
    if (result < 0)
        return -1;
    strays_trace(supervisor, &cluster);
    price_on_demand(supervisor, &cluster);
    return 0;
}

void market_accrue(struct supervisor *supervisor)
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
        for (size_t i = 0; i < world->post_count; i++) {
            world->posts[i]->heard_at = 0;
            world->posts[i]->watched_since = clock_ms();
        }
    }
    if (passed_ms > 0 && !has_slept && !supervisor->plan.is_over)
        supervisor->book.pages->elapsed_ms += passed_ms;
    world->now = clock_ms();
    const Dt__Book *pages = supervisor->book.pages;
    for (size_t i = 0; i < world->post_count; i++)
        budget_accrue(world, world->posts[i],
                      book_bill(&supervisor->book, supervisor->stations[i]->id),
                      supervisor->billed_at);
    for (size_t i = 0; i < pages->n_bills; i++) {
        bool was_in_use = pages->bills[i]->ran && !pages->bills[i]->retired;
        budget_accrue(world, NULL, pages->bills[i], supervisor->billed_at);
        world->is_deserted |= was_in_use && pages->bills[i]->retired && world->post_count == 0;
    }
}
