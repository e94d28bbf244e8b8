/* The supervisor's dealings with the provider. Only the main thread has any. */
#include "coordinator/supervise/internal.h"

#include <math.h>
#include <string.h>

#include "common/text.h"
#include "common/units.h"
#include "coordinator/cluster/renter.h"
#include "coordinator/ui/say.h"

#define LONGEST_AWAKE_MS MINUTES(2) /* a longer gap was sleep, which the nodes' own bills cover */
#define SETBACK_PAUSE_MS MINUTES(5)
#define UNSEEN_MS SECONDS(15)
#define FIRST_SEARCH_PAUSE_MS SECONDS(2)
#define LONGEST_SEARCH_PAUSE_MS MINUTES(1)

enum {
    SPARE_SETBACKS = 4
};

static int open_cluster(const struct supervisor *supervisor, struct cluster *cluster,
                        struct dt_err *err)
{
    return cluster_open(cluster, supervisor->task.run->cluster, supervisor->task.provider, TO_USE,
                        err);
}

static bool has_lower_id(const char *left, const char *right)
{
    return strlen(left) != strlen(right) ? strlen(left) < strlen(right) : strcmp(left, right) < 0;
}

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
    for (; at > 0 && has_lower_id(station->id, supervisor->stations[at - 1]->id); at--)
        supervisor->stations[at] = supervisor->stations[at - 1];
    supervisor->stations[at] = station;
    for (struct berth *berth = world->berths; berth < world->berths + world->berth_count; berth++) {
        if (berth->slot == machine->index && station->post.generation >= berth->generation &&
            berth->awaited_until) {
            berth->awaited_until = 0;
            book_bill(&supervisor->book, machine->id)->counted_at_ms = clock_wall_ms();
        }
    }
}

/* A job that has enough nodes goes on, and only tries less often for more. */
static void note_setback(struct supervisor *supervisor, const char *why)
{
    struct world *world = &supervisor->world;
    if ((size_t)++supervisor->setbacks <= world->berth_count + SPARE_SETBACKS)
        return;
    if (supervisor->plan.is_short)
        supervisor->fatal =
            pool_printf(&supervisor->pool, "%d machines in a row were of no use; the last: %s",
                        supervisor->setbacks, why);
    for (size_t i = 0; i < world->berth_count; i++)
        world->berths[i].retry_at = clock_after(SETBACK_PAUSE_MS);
}

/* A script may wedge every host that it runs on. */
static void note_breakdown(struct supervisor *supervisor, const char *why)
{
    const struct world *world = &supervisor->world;
    int64_t trained_ms = world_safe_version(world, NULL)->trained_ms;
    supervisor->breakdowns =
        trained_ms > supervisor->broke_down_at ? 1 : supervisor->breakdowns + 1;
    supervisor->broke_down_at = trained_ms;
    if (supervisor->breakdowns > 2 * world->berth_count + SPARE_SETBACKS)
        supervisor->fatal = pool_printf(
            &supervisor->pool, "%zu machines have broken down with no new checkpoint; the last: %s",
            supervisor->breakdowns, why);
}

static void note_departure(struct supervisor *supervisor, struct station *station)
{
    const struct post *post = &station->post;
    station->is_gone = true;
    book_bill(&supervisor->book, station->id)->retired =
        post->released_at || post->lost_at || clock_ms() - post->heard_at < UNSEEN_MS;
    if (!post->released_at)
        supervisor_tell(supervisor,
                        post->position == NOT_A_MEMBER ? DT__EVENT_KIND__EVENT_NOTE
                                                       : DT__EVENT_KIND__EVENT_LOST,
                        "node %u (%s) has gone from the provider's list", post->slot, station->id);
    if (!post->released_at && !post->heard_at && !post->ran)
        note_setback(supervisor, "it was gone before it could be reached");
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
        if (!node) {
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

/* What each spot machine would cost on demand, for the receipt. */
static void price_on_demand(struct supervisor *supervisor, struct cluster *cluster)
{
    struct offers offers = {0};
    bool has_searched = false;
    for (size_t i = 0; i < supervisor->world.post_count; i++) {
        struct station *station = supervisor->stations[i];
        const struct offer *terms = &station->machine.terms;
        if (station->is_priced || !supervisor->ops->bills)
            continue;
        station->is_priced = true;
        struct want want = want_decode(&cluster->pool, supervisor->task.spec->policy->want);
        want.spot = false;
        want.bid = want.max_price = 0;
        if (!isnan(terms->bid) && !has_searched)
            supervisor->ops->search(&cluster->provider, &want, &offers, &(struct dt_err){0});
        has_searched |= !isnan(terms->bid);
        double price = isnan(terms->bid) ? terms->price_per_hour : NAN;
        for (const struct offer *offer = offers.items;
             isnan(price) && offer < offers.items + offers.count; offer++)
            if (offer->gpus == terms->gpus && offer->gpu_name && terms->gpu_name &&
                text_equal(offer->gpu_name, terms->gpu_name))
                price = offer->price_per_hour;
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
        open_cluster(supervisor, &cluster, err) < 0 ? -1 : cluster_list(&cluster, ONLY_LOOK, err);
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
    if (result == 0)
        price_on_demand(supervisor, &cluster);
    return result;
}

void market_accrue(struct supervisor *supervisor)
{
    int64_t passed_ms = clock_wall_ms() - supervisor->billed_at;
    supervisor->billed_at += passed_ms;
    bool has_slept = passed_ms > LONGEST_AWAKE_MS;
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

static void announce_release(struct supervisor *supervisor, const struct station *station)
{
    const struct post *post = &station->post;
    HOLD(&supervisor->lock);
    int64_t stake_ms = post->stake_ms - world_safe_version(&supervisor->world, post)->trained_ms;
    const char *name = station->id;
    if (post->errand == WIN_BACK)
        supervisor_tell(supervisor, DT__EVENT_KIND__EVENT_NOTE,
                        "node %u (%s) may hold the newest checkpoint; asking for it back",
                        post->slot, name);
    else if (post->errand == DISCARD)
        supervisor_tell(supervisor, DT__EVENT_KIND__EVENT_RELEASED, "destroying node %u (%s): %s",
                        post->slot, name,
                        station->was_parked ? "the job has passed all that it held" : post->why);
    else if (post->borrowed || !supervisor->task.spec->checkpoints || !post->stake_ms ||
             stake_ms > supervisor->book.pages->elapsed_ms)
        supervisor_tell(supervisor, DT__EVENT_KIND__EVENT_RELEASED,
                        "leaving node %u (%s) stopped, at $%.2f a day: %s", post->slot, name,
                        post->disk_price * 24,
                        post->borrowed ? "it was not rented for this job"
                                       : "it may hold work that is nowhere else");
    else
        supervisor_tell(supervisor, DT__EVENT_KIND__EVENT_RELEASED,
                        "leaving node %u (%s) stopped, at $%.2f a day: it may hold up to %s of "
                        "work that is nowhere else",
                        post->slot, name, post->disk_price * 24, format_duration(stake_ms).text);
}

static void count_setback(struct supervisor *supervisor, struct cluster *cluster,
                          const struct station *station)
{
    const struct machine *machine = &station->machine;
    if (machine->state == MACHINE_BAD_HOST || station->post.unfit == station->unfit)
        renter_ban(cluster, machine);
    HOLD(&supervisor->lock);
    const char *why =
        machine->detail && machine->state >= MACHINE_BAD_HOST ? machine->detail : station->post.why;
    if (machine->state == MACHINE_BAD_IMAGE && supervisor->members.count == 0)
        supervisor->fatal = pool_printf(&supervisor->pool, "the image cannot be pulled: %s", why);
    /* Being outbid is no sign that the next machine will fail too. */
    else if (!station->post.ran && machine->state != MACHINE_STOPPED)
        note_setback(supervisor, why);
    else if (machine->state != MACHINE_STOPPED)
        note_breakdown(supervisor, why);
}

static void release(struct supervisor *supervisor, struct cluster *cluster, struct station *station)
{
    struct provider *provider = &cluster->provider;
    enum errand errand = station->post.errand;
    struct dt_err err;
    if (errand != station->last_errand)
        announce_release(supervisor, station);
    if (errand != WIN_BACK && station->last_errand < PARK)
        count_setback(supervisor, cluster, station);
    station->last_errand = errand;
    station->was_parked |= errand == PARK;
    int result = errand == WIN_BACK ? provider->ops->start(provider, &station->machine,
                                                           supervisor->world.price_limit, &err)
                 : errand == PARK   ? provider->ops->stop(provider, &station->machine, &err)
                                    : provider->ops->destroy(provider, &station->machine, &err);
    if (result < 0)
        say_warning("node %u (%s): %s", station->post.slot, station->id, err.msg);
    if (errand == DISCARD)
        node_forget_route(&station->machine);
    HOLD(&supervisor->lock);
    station->post.was_refused = result < 0;
}

static int rent_into(struct supervisor *supervisor, struct renter *renter, struct berth *berth,
                     struct dt_err *err)
{
    const Dt__Policy *policy = supervisor->task.spec->policy;
    struct pool *pool = &renter->cluster->pool;
    struct want want = want_decode(pool, policy->want);
    want.ssh_key = renter->cluster->record.ssh_key;
    if (berth->on_demand) {
        want.max_price = policy->on_demand_limit;
        want.spot = false;
        want.bid = 0;
    }
    /* Offers that an earlier slot has used up are not asked for again. */
    if (renter->offers.count == 0 || renter->want.spot != want.spot) {
        renter->want = want;
        if (renter_plan(renter, 1, err) < 0)
            return -1;
        renter->shown = !supervisor->ops->bills;
    }
    renter->tag_prefix = policy_tag_prefix(pool, policy, berth->generation + 1);
    renter->unvisited_ms = policy_unvisited_ms(policy);
    renter->is_quiet = true;
    struct vacancy vacancy = {.index = berth->slot};
    const struct offer *offer = renter_request(renter, &vacancy, err);
    if (!offer)
        return -1;
    HOLD(&supervisor->lock);
    berth->generation += supervisor->ops->bills;
    berth->awaited_until = vacancy.awaited_until;
    supervisor_tell(supervisor, DT__EVENT_KIND__EVENT_RENTED, "rented a machine for node %u%s",
                    berth->slot,
                    supervisor->ops->bills
                        ? pool_printf(pool, ": %gx %s %s, at $%.3f an hour", offer->gpus,
                                      offer->gpu_name ? offer->gpu_name : "GPU",
                                      want.spot ? "by bid" : "on demand", offer->price_per_hour)
                        : "");
    return 0;
}

static void fill_berths(struct supervisor *supervisor, struct cluster *cluster)
{
    struct world *world = &supervisor->world;
    struct renter renter = {.cluster = cluster, .setbacks = &(int){0}};
    for (struct berth *berth = world->berths; berth < world->berths + world->berth_count; berth++) {
        struct dt_err err;
        if (!berth->rent || run_is_cancelled(supervisor->task.run))
            continue;
        /* The listing shows which GPUs the others have, and that the slot is still empty. */
        if (!cluster->listing.count && cluster_list(cluster, ONLY_LOOK, &err) < 0)
            return;
        if (rent_into(supervisor, &renter, berth, &err) == 0) {
            supervisor->wants_listing = true;
            continue;
        }
        int64_t waited_ms = clock_ms() - berth->vacant_since;
        if (berth->retry_at < berth->vacant_since)
            say("no machine for node %u yet (%s); dtrain will keep looking", berth->slot, err.msg);
        berth->retry_at =
            clock_after(MIN(MAX(waited_ms / 4, FIRST_SEARCH_PAUSE_MS), LONGEST_SEARCH_PAUSE_MS));
    }
}

/* From now on any laptop can see that they may hold results. */
static bool mark_members(struct supervisor *supervisor, struct cluster *cluster)
{
    for (size_t i = 0; i < supervisor->world.post_count && supervisor->ops->mark_used; i++) {
        struct station *station = supervisor->stations[i];
        struct dt_err err;
        if (station->post.next_position == NOT_A_MEMBER || station->machine.used)
            continue;
        if (supervisor->ops->mark_used(&cluster->provider, &station->machine, &err) < 0) {
            say_warning("node %u cannot be labelled as in use yet: %s", station->post.slot,
                        err.msg);
            clock_sleep(SECONDS(1));
            return false;
        }
        HOLD(&supervisor->lock);
        station->machine.used = true;
    }
    return true;
}

void market_act(struct supervisor *supervisor)
{
    AUTO(cluster_close) struct cluster cluster = {0};
    struct dt_err err;
    if (open_cluster(supervisor, &cluster, &err) < 0)
        return;
    for (size_t i = 0; i < supervisor->world.post_count; i++) {
        struct station *station = supervisor->stations[i];
        if (station->post.errand > WARM_UP)
            release(supervisor, &cluster, station);
        if (station->needs_key && supervisor->ops->authorize)
            supervisor->ops->authorize(&cluster.provider, &station->machine, &err);
    }
    fill_berths(supervisor, &cluster);
    if (supervisor->plan.form && mark_members(supervisor, &cluster)) {
        HOLD(&supervisor->lock);
        errand_form(supervisor);
    }
}
