/* What the supervisor asks of the provider. Only the main thread does. */
#include "coordinator/supervise/internal.h"

#include "common/text.h"
#include "common/units.h"
#include "coordinator/cluster/bad_hosts.h"
#include "coordinator/cluster/renter.h"
#include "coordinator/ui/say.h"

#define FIRST_SEARCH_PAUSE_MS SECONDS(2)
#define LONGEST_SEARCH_PAUSE_MS MINUTES(1)

int market_open(const struct supervisor *supervisor, struct cluster *cluster, struct dt_err *err)
{
    return cluster_open(cluster, supervisor->task.run->cluster, supervisor->task.provider, TO_USE,
                        err);
}

/* And not merely superseded, for which the plan gives a reason of its own. */
static bool was_found_unfit(const struct station *station)
{
    return station->post.unfit == station->unfit;
}

static void announce_release(struct supervisor *supervisor, const struct station *station)
{
    const struct post *post = &station->post;
    HOLD(&supervisor->lock);
    int64_t stake_ms = post->stake_ms - world_safe_version(&supervisor->world, post)->trained_ms;
    const char *name = station->id;
    bool ends_unannounced = post->errand == DISCARD && !post->lost_at;
    const char *why = !post->ran && !was_found_unfit(station) &&
                              station->machine.state >= MACHINE_BAD_HOST && station->machine.detail
                          ? station->machine.detail
                          : post->why;
    if (post->errand == WIN_BACK && post->saw_job_end)
        supervisor_tell(supervisor, DT__EVENT_KIND__EVENT_NOTE,
                        "starting node %u (%s) for the results", post->slot, name);
    else if (post->errand == WIN_BACK)
        supervisor_tell(supervisor, DT__EVENT_KIND__EVENT_NOTE,
                        "node %u (%s) may hold the newest checkpoint; asking for it back",
                        post->slot, name);
    else if (ends_unannounced && station_is_being_taken_back(station))
        supervisor_tell(supervisor, DT__EVENT_KIND__EVENT_PREEMPTED,
                        "destroying node %u (%s), which is being taken back", post->slot, name);
    else if (ends_unannounced && post->ran && was_found_unfit(station) && !station->was_parked)
        supervisor_tell(supervisor, DT__EVENT_KIND__EVENT_LOST, "destroying node %u (%s): %s",
                        post->slot, name, post->why);
    else if (post->errand == DISCARD)
        supervisor_tell(supervisor, DT__EVENT_KIND__EVENT_RELEASED, "destroying node %u (%s): %s",
                        post->slot, name,
                        station->was_parked ? "the job has passed all that it held" : why);
    else if (post->borrowed || !supervisor->task.spec->checkpoints || !post->stake_ms ||
             post->stake_ms >= UNKNOWN_STAKE_MS)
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
    const struct post *post = &station->post;
    HOLD(&supervisor->lock);
    enum blame blame = host_blame(machine);
    const char *why = machine->detail && !post->ran && machine->state >= MACHINE_STOPPED
                          ? machine->detail
                          : post->why;
    if (was_found_unfit(station)) {
        blame = station->blame;
        why = station->unfit;
    } else if (machine->state == MACHINE_RUNNING && !station->status && station->trouble.code &&
               !dt_err_is_transient(&station->trouble)) {
        blame = BLAME_JOB; /* it answers, and turns us down: our key, or its image */
        why = station->trouble.msg;
    }
    bool was_only_superseded = post->unfit && !was_found_unfit(station) && !post->lost_at;
    if (was_only_superseded)
        return;
    if (!post->ran || blame == BLAME_HOST)
        bad_hosts_add(cluster, machine, blame, why);
    if (machine->state == MACHINE_BAD_IMAGE && supervisor->members.count == 0)
        supervisor->fatal = pool_printf(&supervisor->pool, "the image cannot be pulled: %s", why);
    else if (!post->ran && blame == BLAME_JOB)
        supervisor_note_own_fault(supervisor, why);
    /* Being outbid once it has come up is no sign that the next machine will fail too. */
    else if (!post->ran && (machine->state != MACHINE_STOPPED || !station->status))
        supervisor_note_setback(supervisor, why);
    else if (machine->state != MACHINE_STOPPED)
        supervisor_note_breakdown(supervisor, why);
}

static void release(struct supervisor *supervisor, struct cluster *cluster, struct station *station)
{
    struct provider *provider = &cluster->provider;
    enum errand errand = station->post.errand;
    struct dt_err err;
    if (errand != station->last_errand)
        announce_release(supervisor, station);
    if (errand != WIN_BACK && station->last_errand < PARK && !station->is_left_behind)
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

/* A provider without tags may answer with the id of a machine that was left stopped. */
static void note_reissue(struct supervisor *supervisor, const char *id)
{
    for (size_t i = 0; i < supervisor->world.post_count; i++)
        supervisor->stations[i]->is_reissued |= text_equal(supervisor->stations[i]->id, id);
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
    if (vacancy.id)
        note_reissue(supervisor, vacancy.id);
    if (vacancy.id && supervisor->ops->trace)
        strays_add(supervisor,
                   &(struct machine){.id = vacancy.id, .index = berth->slot, .terms = *offer});
    supervisor_tell(supervisor, DT__EVENT_KIND__EVENT_RENTED, "rented a machine for node %u%s",
                    berth->slot,
                    supervisor->ops->bills
                        ? pool_printf(pool, ": %gx %s %s, at $%.3f an hour", offer->gpus,
                                      offer->gpu_name ? offer->gpu_name : "GPU",
                                      want.spot ? "by bid" : "on demand", offer->price_per_hour)
                        : "");
    return 0;
}

/* Each empty slot searches for itself, and together they must keep to the provider's quota. */
static int64_t pause_after(const struct dt_err *err, const struct provider *provider,
                           int64_t waited_ms, const struct world *world)
{
    int64_t vacancies = 0;
    for (size_t i = 0; i < world->berth_count; i++)
        vacancies += world->berths[i].vacant_since != 0;
    int64_t longest_ms = MAX(provider->search_pause_ms * vacancies, LONGEST_SEARCH_PAUSE_MS);
    int64_t pause_ms = MIN(MAX(waited_ms / 4, FIRST_SEARCH_PAUSE_MS), longest_ms);
    return err->code == DT_ELIMIT && provider->search_pause_ms ? provider->search_pause_ms
                                                               : pause_ms;
}

static void fill_berths(struct supervisor *supervisor, struct cluster *cluster)
{
    struct world *world = &supervisor->world;
    struct renter renter = {.cluster = cluster, .setbacks = &(int){0}};
    renter.zoning.sold_out = letdowns_shunned(supervisor, &cluster->pool);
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
        if (err.code == DT_ENOTFOUND)
            letdowns_leave_zone(supervisor, cluster);
        int64_t waited_ms = clock_ms() - berth->vacant_since;
        if (berth->retry_at < berth->vacant_since)
            say("no machine for node %u yet (%s); dtrain will keep looking", berth->slot, err.msg);
        berth->retry_at = clock_after(pause_after(&err, &cluster->provider, waited_ms, world));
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
    if (market_open(supervisor, &cluster, &err) < 0)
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
