/* What the supervisor asks of the provider. Only the main thread does. */
#include "coordinator/supervise/internal.h"

#include "common/text.h"
#include "common/units.h"
#include "coordinator/cluster/market.h"
#include "coordinator/cluster/renter.h"
#include "coordinator/machine/bad_hosts.h"
#include "coordinator/ui/say.h"

#define FIRST_SEARCH_PAUSE_MS SECONDS(2)
#define LONGEST_SEARCH_PAUSE_MS MINUTES(1)

int supervisor_open_cluster(const struct supervisor *supervisor, struct cluster *cluster,
                            struct dt_err *err)
{
    if (cluster_open(cluster, supervisor->task.run->cluster, supervisor->task.provider, TO_USE,
                     err) < 0)
        return -1;
    /* A provider that is down leaves its machines as they were last listed. That takes a listing
     * of them all, since another supervisor last could rent. */
    cluster->bears_outages = supervisor->world.listed_at > supervisor->world.followed_at;
    for (size_t i = 0; i < supervisor->world.node_count; i++) {
        const struct machine *machine = &supervisor->sessions[i]->machine;
        struct provider *provider = cluster_provider(cluster, machine->provider);
        POOL_APPEND(provider->pool, provider->listing.items, provider->listing.count,
                    machine_copy(provider->pool, machine));
    }
    return 0;
}

/* And not merely superseded, for which the plan gives a reason of its own. */
static bool was_found_unfit(const struct node_session *session)
{
    return session->facts.unfit == session->unfit;
}

static void announce_discard(struct supervisor *supervisor, const struct node_session *session)
{
    const struct node_facts *node = &session->facts;
    const struct machine *machine = &session->machine;
    /* A loss has been told already. A machine that goes for another reason is told of here. */
    bool is_news = !node->lost_at;
    if (is_news && session_is_being_taken_back(session)) {
        supervisor_tell(supervisor, DT__EVENT_KIND__EVENT_PREEMPTED,
                        "destroying node %u (%s), which is being taken back", node->slot,
                        session->id);
        return;
    }
    bool has_broken_down = is_news && node->ran && was_found_unfit(session) && !session->was_parked;
    bool provider_says_why = !node->ran && !was_found_unfit(session) &&
                             machine->state >= MACHINE_BAD_HOST && machine->detail;
    const char *why = provider_says_why ? machine->detail : node->why;
    if (session->was_parked)
        why = "the job has passed all that it held";
    supervisor_tell(supervisor,
                    has_broken_down ? DT__EVENT_KIND__EVENT_LOST : DT__EVENT_KIND__EVENT_RELEASED,
                    "destroying node %u (%s): %s", node->slot, session->id, why);
}

static void announce_parking(struct supervisor *supervisor, const struct node_session *session)
{
    AUTO(pool_free) struct pool pool = {0};
    const struct node_facts *node = &session->facts;
    bool is_amount_known = !supervisor->trials && supervisor->task.spec->checkpoints &&
                           node->unsaved_work_ms && node->unsaved_work_ms < UNKNOWN_UNSAVED_WORK_MS;
    int64_t safe_ms = world_safe_version(&supervisor->world, node)->trained_ms;
    const char *why = "it may hold work that is nowhere else";
    if (node->borrowed)
        why = "it was not rented for this job";
    else if (is_amount_known)
        why = pool_printf(&pool, "it may hold up to %s of work that is nowhere else",
                          format_duration(node->unsaved_work_ms - safe_ms).text);
    supervisor_tell(supervisor, DT__EVENT_KIND__EVENT_RELEASED,
                    "leaving node %u (%s) stopped, at $%.2f a day: %s", node->slot, session->id,
                    node->disk_price * 24, why);
}

static void announce_release(struct supervisor *supervisor, const struct node_session *session)
{
    const struct node_facts *node = &session->facts;
    HOLD(&supervisor->lock);
    if (node->action == DISCARD)
        announce_discard(supervisor, session);
    else if (node->action == PARK)
        announce_parking(supervisor, session);
    else if (node->saw_job_end)
        supervisor_tell(supervisor, DT__EVENT_KIND__EVENT_NOTE,
                        "starting node %u (%s) for the results", node->slot, session->id);
    else
        supervisor_tell(supervisor, DT__EVENT_KIND__EVENT_NOTE,
                        "node %u (%s) may hold %s; asking for it back", node->slot, session->id,
                        supervisor->trials ? "finished trials" : "the newest checkpoint");
}

static void count_setback(struct supervisor *supervisor, const struct node_session *session)
{
    const struct machine *machine = &session->machine;
    const struct node_facts *node = &session->facts;
    HOLD(&supervisor->lock);
    enum blame blame = host_blame(machine);
    bool never_came_up = !node->ran && machine->state >= MACHINE_STOPPED;
    const char *why = never_came_up && machine->detail ? machine->detail : node->why;
    bool turns_us_down = machine->state == MACHINE_RUNNING && !session->status &&
                         session->trouble.code && !dt_err_is_transient(&session->trouble);
    if (was_found_unfit(session)) {
        blame = session->blame;
        why = session->unfit;
    } else if (turns_us_down) {
        blame = BLAME_JOB; /* our key, or its image */
        why = session->trouble.msg;
    }
    bool was_only_superseded = node->unfit && !was_found_unfit(session) && !node->lost_at;
    if (was_only_superseded)
        return;
    if (!node->ran || blame == BLAME_HOST)
        bad_hosts_add(machine, blame, why);
    if (machine->state == MACHINE_BAD_IMAGE && supervisor->members.count == 0 &&
        !supervisor->world.has_begun)
        supervisor->fatal = pool_printf(&supervisor->pool, "the image cannot be pulled: %s", why);
    else if (!node->ran && blame == BLAME_JOB)
        supervisor_note_own_fault(supervisor, why);
    /* Being outbid once it has come up is no sign that the next machine will fail too. */
    else if (!node->ran && (machine->state != MACHINE_STOPPED || !session->status))
        supervisor_note_setback(supervisor, why);
    else if (machine->state != MACHINE_STOPPED)
        supervisor_note_breakdown(supervisor, why);
}

static void release(struct supervisor *supervisor, struct cluster *cluster,
                    struct node_session *session)
{
    struct provider *provider = cluster_provider(cluster, session->machine.provider);
    enum action action = session->facts.action;
    struct dt_err err;
    if (action != session->last_action)
        announce_release(supervisor, session);
    bool was_given_up = session->last_action == PARK || session->last_action == DISCARD;
    if (action != WIN_BACK && !was_given_up && !session->is_left_behind)
        count_setback(supervisor, session);
    bool is_bidding_again = action == WIN_BACK && session->last_action == WIN_BACK;
    session->last_action = action;
    session->was_parked |= action == PARK;
    int result;
    if (action == WIN_BACK)
        result =
            provider->ops->start(provider, &session->machine, supervisor->world.price_limit, &err);
    else if (action == PARK)
        result = provider->ops->stop(provider, &session->machine, &err);
    else
        result = provider->ops->destroy(provider, &session->machine, &err);
    if (result < 0 && !is_bidding_again)
        say_warning("node %u (%s): %s%s", session->facts.slot, session->id,
                    action == WIN_BACK ? "it cannot be won back yet: " : "", err.msg);
    if (action == DISCARD)
        node_forget_route(&session->machine);
    HOLD(&supervisor->lock);
    session->facts.was_refused = result < 0;
}

/* A provider without tags may answer with the id of a machine that was left stopped. */
static void note_reissue(struct supervisor *supervisor, const char *id)
{
    for (size_t i = 0; i < supervisor->world.node_count; i++)
        supervisor->sessions[i]->is_reissued |= text_equal(supervisor->sessions[i]->id, id);
}

static const char *describe_rental(const struct renter *renter, const struct offer *offer)
{
    bool is_mixed = renter->cluster->provider_count > 1;
    bool is_by_bid = market_ask_of(renter->cluster, offer->provider, &renter->requirements).spot;
    return pool_printf(&renter->cluster->pool, ": %gx %s %s%s%s, at $%.3f an hour", offer->gpus,
                       offer->gpu_name ? offer->gpu_name : "GPU",
                       is_by_bid ? "by bid" : "on demand", is_mixed ? " from " : "",
                       is_mixed ? offer->provider->name : "", offer->price_per_hour);
}

static int rent_into(struct supervisor *supervisor, struct renter *renter, struct slot_state *slot,
                     struct dt_err *err)
{
    const Dt__Policy *policy = supervisor->task.spec->policy;
    struct pool *pool = &renter->cluster->pool;
    struct requirements requirements = requirements_decode(pool, policy->requirements);
    requirements.ssh_key = renter->cluster->record.ssh_key;
    if (slot->on_demand) {
        requirements.max_price = policy->on_demand_limit;
        requirements.spot = false;
        requirements.bid = 0;
    }
    /* Offers that an earlier slot has used up are not asked for again. */
    if (renter->offers.count == 0 || renter->requirements.spot != requirements.spot) {
        renter->requirements = requirements;
        if (renter_plan(renter, 1, err) < 0)
            return -1;
        renter->shown = !supervisor->bills;
    }
    renter->tag_prefix = policy_tag_prefix(pool, policy, slot->generation + 1);
    renter->unvisited_ms = policy_unvisited_ms(policy);
    renter->is_quiet = true;
    struct vacancy vacancy = {.index = slot->slot};
    const struct offer *offer = renter_request(renter, &vacancy, err);
    if (!offer)
        return -1;
    HOLD(&supervisor->lock);
    slot->generation += supervisor->bills;
    slot->awaited_until = vacancy.awaited_until;
    if (vacancy.id)
        note_reissue(supervisor, vacancy.id);
    if (vacancy.id && offer->provider->trace)
        strays_add(supervisor, &(struct machine){offer->provider, vacancy.id, .index = slot->slot,
                                                 .terms = *offer});
    supervisor_tell(supervisor, DT__EVENT_KIND__EVENT_RENTED, "rented a machine for node %u%s",
                    slot->slot, supervisor->bills ? describe_rental(renter, offer) : "");
    return 0;
}

/* Each empty slot searches for itself, and together they must keep to the provider's quota. */
static int64_t pause_after(const struct dt_err *err, const struct cluster *cluster,
                           int64_t waited_ms, const struct world *world)
{
    int64_t vacancies = 0, quota_pause_ms = 0;
    EACH_PROVIDER (provider, cluster)
        quota_pause_ms = MAX(quota_pause_ms, provider->search_pause_ms);
    for (size_t i = 0; i < world->slot_count; i++)
        vacancies += world->slots[i].vacant_since != 0;
    int64_t longest_ms = MAX(quota_pause_ms * vacancies, LONGEST_SEARCH_PAUSE_MS);
    int64_t pause_ms = MIN(MAX(waited_ms / 4, FIRST_SEARCH_PAUSE_MS), longest_ms);
    bool is_over_quota = err->code == DT_ELIMIT && quota_pause_ms;
    return is_over_quota ? quota_pause_ms : pause_ms;
}

static void fill_slots(struct supervisor *supervisor, struct cluster *cluster)
{
    struct world *world = &supervisor->world;
    struct renter renter = {.cluster = cluster, .setbacks = &(int){0}};
    renter.zoning.sold_out = failed_starts_shunned(supervisor, &cluster->pool);
    neighbours_add_taken_regions(supervisor, &cluster->pool, &renter.zoning.sold_out);
    for (struct slot_state *slot = world->slots; slot < world->slots + world->slot_count; slot++) {
        struct dt_err err;
        if (!slot->rent || run_is_cancelled(supervisor->task.run))
            continue;
        /* The listing shows which GPUs the others have, and that the slot is still empty. */
        if (!cluster->listing.count && cluster_list(cluster, ONLY_LOOK, &err) < 0)
            return;
        if (rent_into(supervisor, &renter, slot, &err) == 0) {
            supervisor->wants_listing = true;
            continue;
        }
        if (err.code == DT_ENOTFOUND) {
            failed_starts_leave_zone(supervisor, cluster);
            neighbours_note_no_offer(supervisor);
        }
        int64_t waited_ms = clock_ms() - slot->vacant_since;
        if (slot->retry_at < slot->vacant_since)
            say("no machine for node %u yet (%s); dtrain will keep looking", slot->slot, err.msg);
        slot->retry_at = clock_after(pause_after(&err, cluster, waited_ms, world));
    }
}

/* From now on any laptop can see that they may hold results. */
static bool mark_members(struct supervisor *supervisor, struct cluster *cluster)
{
    for (size_t i = 0; i < supervisor->world.node_count; i++) {
        struct node_session *session = supervisor->sessions[i];
        struct provider *provider = cluster_provider(cluster, session->machine.provider);
        struct dt_err err;
        bool will_run = (supervisor->plan.form && session->facts.next_position != NOT_A_MEMBER) ||
                        session->facts.awaits_label;
        if (!will_run || session->machine.used || !provider->ops->mark_used)
            continue;
        if (provider->ops->mark_used(provider, &session->machine, &err) < 0) {
            say_warning("node %u cannot be labelled as in use yet: %s", session->facts.slot,
                        err.msg);
            clock_sleep(SECONDS(1));
            return false;
        }
        HOLD(&supervisor->lock);
        session->machine.used = true;
    }
    return true;
}

void provider_calls_carry_out(struct supervisor *supervisor)
{
    AUTO(cluster_close) struct cluster cluster = {0};
    struct dt_err err;
    if (supervisor_open_cluster(supervisor, &cluster, &err) < 0)
        return;
    for (size_t i = 0; i < supervisor->world.node_count; i++) {
        struct node_session *session = supervisor->sessions[i];
        if (action_needs_provider(session->facts.action))
            release(supervisor, &cluster, session);
        const struct provider_ops *ops = session->machine.provider;
        if (session->needs_key && ops->authorize)
            ops->authorize(cluster_provider(&cluster, ops), &session->machine, &err);
    }
    fill_slots(supervisor, &cluster);
    if (supervisor->plan.leads && mark_members(supervisor, &cluster) && supervisor->plan.form) {
        HOLD(&supervisor->lock);
        action_form(supervisor);
    }
}
