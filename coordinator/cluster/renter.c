#include "coordinator/cluster/renter.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/base/interrupt.h"
#include "coordinator/cluster/market.h"
#include "coordinator/cluster/ranking.h"
#include "coordinator/cluster/teardown.h"
#include "coordinator/cluster/unlisted.h"
#include "coordinator/machine/bad_hosts.h"
#include "coordinator/machine/warm_hosts.h"
#include "coordinator/ui/say.h"

#define STARTING_MS MINUTES(1) /* in which a provider may yet end a machine that it accepted */
#define QUOTA_POLL_MS SECONDS(3)
#define FIRST_POLL_MS 250
#define LONGEST_POLL_MS SECONDS(4)
/* Without --max-price, how much dearer than those shown a substitute may be. */
#define SUBSTITUTE_PRICE_FACTOR 1.5
#define SUBSTITUTE_PRICE_PER_GB 0.05

enum {
    SPARE_SETBACKS = 4 /* beyond one for each node */
};

static bool is_by_name(const struct renter *renter)
{
    return market_is_by_name(renter->cluster, &renter->requirements);
}

static struct provider *provider_of(const struct renter *renter, const struct offer *offer)
{
    return cluster_provider(renter->cluster, offer->provider);
}

static struct company find_company(const struct cluster *cluster)
{
    struct company company = {0};
    for (size_t i = 0; i < cluster->nodes.count; i++) {
        const struct machine *machine = &cluster->nodes.items[i]->machine;
        if (!company.like && machine->provider->bills)
            company.like = &machine->terms;
        if (machine->used && machine->state == MACHINE_RUNNING && machine->price_per_hour > 0)
            company.price_per_hour += machine->price_per_hour;
    }
    return company;
}

static int find_offers(struct renter *renter, size_t count, struct dt_err *err)
{
    struct cluster *cluster = renter->cluster;
    struct offers *offers = &renter->offers;
    *offers = (struct offers){0};
    if (market_search(cluster, &renter->requirements, true, offers, err) < 0)
        return -1;
    size_t own = market_own_hosts(cluster, &renter->requirements);
    if (market_bills(cluster, &renter->requirements) && !is_by_name(renter)) {
        struct offers rented = {offers->items + own, offers->count - own};
        bad_hosts_drop(&rented);
        warm_hosts_mark(&rented);
        offers_rank(&rented, count - MIN(own, count), &renter->requirements, find_company(cluster));
        offers->count = own + rented.count;
    }
    zones_stock(&cluster->pool, offers, count);
    return 0;
}

/* Only renting shows how many there are of such an offer. */
static bool any_repeats(struct offers offers)
{
    for (size_t i = 0; i < offers.count; i++)
        if (offers.items[i].provider->offers_repeat)
            return true;
    return false;
}

int renter_plan(struct renter *renter, size_t count, struct dt_err *err)
{
    return renter_plan_some(renter, count, count, err);
}

int renter_plan_some(struct renter *renter, size_t least, size_t count, struct dt_err *err)
{
    if (find_offers(renter, count, err) < 0)
        return -1;
    renter->zoning.optional = any_repeats(renter->offers) ? count - least : 0;
    if (renter->offers.count < least)
        return dt_fail(err, DT_ENOTFOUND, "looser filters; `dtrain search` shows what there is",
                       "%zu machine%s wanted, and %zu can be had", least, text_plural(least),
                       renter->offers.count);
    renter->shown = count = MIN(count, renter->offers.count);
    renter->price_limit = renter->requirements.max_price;
    for (size_t i = 0; i < count && renter->requirements.max_price == 0; i++)
        renter->price_limit = fmax(renter->price_limit, renter->offers.items[i].price_per_hour *
                                                            SUBSTITUTE_PRICE_FACTOR);
    return 0;
}

void renter_add_vacancy(struct renter *renter, uint32_t index)
{
    POOL_APPEND(&renter->cluster->pool, renter->vacancies, renter->vacancy_count,
                (struct vacancy){.index = index});
}

bool node_is_new(const struct node *node)
{
    return !node->machine.used && !node->route;
}

bool node_is_dud(const struct node *node)
{
    enum machine_state state = node->machine.state;
    return node_is_new(node) &&
           (state == MACHINE_STOPPED || state == MACHINE_BAD_HOST || state == MACHINE_BAD_IMAGE);
}

bool node_is_duplicate(const struct cluster *cluster, const struct node *node)
{
    const struct machine *own = &node->machine;
    for (size_t i = 0; i < cluster->nodes.count && !own->used; i++) {
        const struct machine *other = &cluster->nodes.items[i]->machine;
        bool is_rival = other->index == own->index && !node_is_dud(cluster->nodes.items[i]);
        /* Every laptop must pick the same one to keep: the one in use, or else the older. */
        bool has_better_claim = other->used || machine_id_is_lower(other->id, own->id);
        if (is_rival && has_better_claim)
            return true;
    }
    return false;
}

static int count_setback(struct renter *renter, const char *what, struct dt_err *err)
{
    size_t nodes = MAX(renter->vacancy_count, renter->cluster->nodes.count);
    *renter->setbacks += 1;
    if ((size_t)*renter->setbacks <= nodes + SPARE_SETBACKS)
        return 0;
    return dt_fail(err, DT_EFAILED, "again later, or with another --image",
                   "giving up after %d machines that did not come up; the last: %s",
                   *renter->setbacks, what);
}

int renter_discard(struct renter *renter, struct node *node, struct dt_err *err)
{
    struct cluster *cluster = renter->cluster;
    const struct machine *machine = &node->machine;
    const char *why = machine->detail ? machine->detail : machine_state_name(machine->state);
    if (node_is_duplicate(cluster, node) && !node_is_dud(node))
        why = "it is a duplicate";
    say("destroying %s, which is of no use: %s", node_name(&cluster->pool, node), why);
    if (node_is_dud(node))
        bad_hosts_add(machine, host_blame(machine), why);
    for (size_t i = 0; i < renter->vacancy_count; i++) {
        struct vacancy *vacancy = &renter->vacancies[i];
        if (vacancy->tag && machine->tag && text_equal(vacancy->tag, machine->tag))
            *vacancy = (struct vacancy){.index = vacancy->index};
    }
    struct nodes alone = {&node, 1};
    if (teardown_destroy(alone) > 0)
        return nodes_report(alone, err);
    if (machine->state == MACHINE_BAD_IMAGE)
        return dt_fail(err, DT_EINVAL, "`dtrain destroy`, then rent with another --image",
                       "the image %s cannot be pulled: %s",
                       machine->terms.image ? machine->terms.image : "", why);
    return count_setback(renter, why, err);
}

int renter_succeed(struct renter *renter, const struct machine *machine, struct dt_err *err)
{
    if (machine->successor.max_price <= 0)
        return dt_fail(err, DT_ESTATE, "`dtrain rent` another",
                       "its price limit is not known, so it was not replaced");
    renter->requirements = machine->successor;
    if (!renter->requirements.providers)
        renter->requirements.providers = machine->provider->name;
    renter->requirements.ssh_key = renter->cluster->record.ssh_key;
    renter->price_limit = renter->requirements.max_price;
    renter->shown = renter->zoning.optional = 0;
    return find_offers(renter, 1, err);
}

/* The limit stays as it is, however many times the machine is replaced. */
struct requirements renter_successor(const struct renter *renter, const struct offer *offer)
{
    struct requirements requirements = renter->requirements;
    requirements.max_price = renter->price_limit;
    if (market_own_hosts(renter->cluster, &requirements))
        requirements.names = (struct strings){0};
    if (!offer || !offer->provider->bills)
        return requirements;
    if (renter->cluster->provider_count == 1) /* each has a default of its own */
        requirements.disk_gb = offer->disk_gb;
    if (is_by_name(renter)) {
        requirements.names = (struct strings){0};
        requirements.gpu_name = offer->gpu_name;
        requirements.gpus = offer->gpus >= 1 && offer->gpus < 1024 ? (int64_t)offer->gpus : 0;
    }
    return requirements;
}

struct slot renter_slot(const struct renter *renter, uint32_t index, const struct offer *offer)
{
    struct cluster *cluster = renter->cluster;
    const char *tag =
        pool_printf(&cluster->pool, "%s%s", renter->tag_prefix ? renter->tag_prefix : "",
                    text_random_hex(&cluster->pool, 4));
    return (struct slot){
        cluster->name,      index, tag, renter_successor(renter, offer), renter->unvisited_ms,
        renter->may_be_used};
}

static bool is_passed_over(const struct renter *renter, const struct offer *offer)
{
    return provider_of(renter, offer)->is_down ||
           provider_list_has(&renter->refusing, offer->provider);
}

/* A provider that refuses every request, as for want of credit, leaves the job to the others. */
static bool fail_over(struct renter *renter, const struct offer *refused, const struct dt_err *why)
{
    bool has_other = false;
    for (size_t i = 0; i < renter->offers.count; i++) {
        const struct offer *offer = &renter->offers.items[i];
        has_other |= offer->provider != refused->provider && !is_passed_over(renter, offer) &&
                     offer->price_per_hour <= renter->price_limit;
    }
    if (!has_other || !refused->provider->bills || why->code == DT_ECANCELLED)
        return false;
    say_warning("%s is passed over: %s", refused->provider->name, why->msg);
    provider_list_add(&renter->refusing, refused->provider);
    return true;
}

static const struct offer *next_offer(struct renter *renter, uint32_t index)
{
    for (struct offers *offers = &renter->offers; offers->count;) {
        const struct offer *offer = offers->items++;
        offers->count--;
        bool was_shown = renter->shown;
        renter->shown -= was_shown;
        if (is_passed_over(renter, offer) ||
            !zones_admit(&renter->zoning, renter->cluster, index, offer))
            continue;
        if (was_shown)
            return offer;
        /* The user has not seen this one, so it must be cheap by the hour and by the gigabyte. */
        bool is_too_dear = offer->price_per_hour > renter->price_limit + 1e-9;
        bool has_dear_traffic =
            MAX(offer->download_price_per_gb, offer->upload_price_per_gb) > SUBSTITUTE_PRICE_PER_GB;
        if (is_too_dear || has_dear_traffic)
            continue;
        bool is_mixed = renter->cluster->provider_count > 1;
        if (!renter->is_quiet)
            say("taking offer %s%s%s instead: %gx %s in %s, at $%.3f an hour", offer->id,
                is_mixed ? " at " : "", is_mixed ? offer->provider->name : "", offer->gpus,
                offer->gpu_name ? offer->gpu_name : "GPU",
                offer->location ? offer->location : "an unknown place", offer->price_per_hour);
        return offer;
    }
    return NULL;
}

/* Undoes next_offer(). */
static void put_back(struct renter *renter)
{
    renter->offers.items--;
    renter->offers.count++;
    renter->shown++;
}

const struct offer *renter_request(struct renter *renter, struct vacancy *vacancy,
                                   struct dt_err *err)
{
    struct cluster *cluster = renter->cluster;
    for (const struct offer *offer; (offer = next_offer(renter, vacancy->index));) {
        struct provider *provider = provider_of(renter, offer);
        if (interrupt_pause(0, err) < 0 || cluster_commit_to(cluster, provider, err) < 0)
            return NULL;
        struct requirements asked = market_ask_of(cluster, provider->ops, &renter->requirements);
        struct slot slot = renter_slot(renter, vacancy->index, offer);
        strings_add(&cluster->pool, &renter->tags, vacancy->tag = slot.tag);
        vacancy->id = NULL;
        vacancy->offer = offer;
        bool made = provider->ops->create(provider, &asked, offer, slot, &vacancy->id, err) == 0;
        /* After an unclear answer, asking for another offer could rent two machines. */
        bool may_exist = made || dt_err_is_transient(err);
        if (may_exist) {
            vacancy->asked_at = clock_ms();
            vacancy->awaited_until = vacancy->asked_at + unlisted_lag_ms(provider->ops);
            if (!made)
                say("no clear answer about offer %s (%s); looking whether it was rented", offer->id,
                    err->msg);
            if (provider->ops->has_zones)
                renter->zoning.zone = offer->region;
            if (provider->ops->offers_repeat) /* the next slot may have the same */
                put_back(renter);
            return offer;
        }
        bool another_may_do = err->code == DT_ENOTFOUND && !is_by_name(renter);
        if (!another_may_do && fail_over(renter, offer, err))
            continue;
        if (!another_may_do) {
            dt_err_prefix(err, "renting %s", offer->id);
            return NULL;
        }
        say("offer %s: %s", offer->id, err->msg);
        strings_add(&cluster->pool, &renter->zoning.sold_out, offer->id);
    }
    const char *zone = zones_current(&renter->zoning, cluster, vacancy->index);
    dt_err_set(err, DT_ENOTFOUND, "again, with looser filters or a higher --max-price",
               "no offer is left%s%s at $%.3f an hour or less", zone ? " in " : "",
               zone ? zone : "", renter->price_limit);
    return NULL;
}

static bool is_ours(const struct renter *renter, const struct machine *machine)
{
    if (machine->tag)
        return strings_contain(&renter->tags, machine->tag);
    for (size_t i = 0; i < renter->vacancy_count; i++)
        if (renter->vacancies[i].index == machine->index)
            return true;
    return false;
}

/* Whether the provider can be asked about its machine, listed or not. */
static bool is_traceable(const struct vacancy *vacancy)
{
    return vacancy->id && vacancy->offer->provider->trace;
}

static struct machine machine_of(const struct vacancy *vacancy)
{
    return (struct machine){vacancy->offer->provider, vacancy->id, .terms = *vacancy->offer};
}

/* A provider without tags cannot lose a reply, so there the slot is proof enough. */
static bool answers_request(const struct machine *machine, const struct vacancy *vacancy)
{
    return machine->tag ? text_equal(machine->tag, vacancy->tag) : machine->index == vacancy->index;
}

/* Ends the wait for each request that has shown up. Returns whether any is still awaited that only
 * a listing can tell of. */
static bool note_arrivals(struct renter *renter)
{
    bool awaited = false;
    for (size_t v = 0; v < renter->vacancy_count; v++) {
        struct vacancy *vacancy = &renter->vacancies[v];
        for (size_t i = 0; vacancy->awaited_until && i < renter->cluster->nodes.count; i++) {
            const struct machine *machine = &renter->cluster->nodes.items[i]->machine;
            if (answers_request(machine, vacancy))
                vacancy->awaited_until = 0;
        }
        awaited |= vacancy->awaited_until > clock_ms() && !is_traceable(vacancy);
    }
    return awaited;
}

static int note_ending(struct renter *renter, struct vacancy *vacancy, enum fate fate,
                       struct dt_err *why)
{
    struct zoning *zoning = &renter->zoning;
    const char *offer = vacancy->offer->id;
    *vacancy = (struct vacancy){.index = vacancy->index};
    if (fate == FATE_REFUSED)
        return -1;
    say("%s", why->msg);
    bool is_hopeless = fate == FATE_SOLD_OUT || strings_contain(&zoning->failed, offer);
    strings_add(&renter->cluster->pool, is_hopeless ? &zoning->sold_out : &zoning->failed, offer);
    return 0;
}

/* Asks after each machine that is not listed as running. Sets `awaited` if one may yet be. */
static int trace_requests(struct renter *renter, bool *awaited, struct dt_err *err)
{
    for (size_t i = 0; i < renter->vacancy_count; i++) {
        struct vacancy *vacancy = &renter->vacancies[i];
        if (!is_traceable(vacancy))
            continue;
        const struct node *node = cluster_find(renter->cluster, vacancy->id);
        if (node && node->machine.state != MACHINE_BOOTING)
            continue;
        struct machine machine = machine_of(vacancy);
        struct provider *provider = provider_of(renter, vacancy->offer);
        enum fate fate = provider->ops->trace(provider, &machine, err);
        if (node) {
            *awaited |= fate != FATE_STARTED && clock_left(vacancy->asked_at + STARTING_MS);
        } else if (fate < FATE_ENDED) {
            vacancy->awaited_until = vacancy->asked_at + unlisted_lag_ms(provider->ops);
            *awaited = true;
        } else if (note_ending(renter, vacancy, fate, err) < 0) {
            return -1;
        }
    }
    return 0;
}

static bool is_filled(const struct cluster *cluster, uint32_t index)
{
    for (size_t i = 0; i < cluster->nodes.count; i++)
        if (cluster->nodes.items[i]->machine.index == index &&
            !node_is_dud(cluster->nodes.items[i]))
            return true;
    return false;
}

bool renter_is_full(const struct renter *renter)
{
    for (size_t v = 0; v < renter->vacancy_count; v++)
        if (!cluster_has_slot(renter->cluster, renter->vacancies[v].index))
            return false;
    return true;
}

/* An offer that was named has no others behind it, so one like it is looked for. */
static int discard_duds(struct renter *renter, bool *changed, struct dt_err *err)
{
    struct cluster *cluster = renter->cluster;
    for (size_t i = 0; i < cluster->nodes.count; i++) {
        struct node *node = cluster->nodes.items[i];
        bool is_useless = node_is_dud(node) || node_is_duplicate(cluster, node);
        if (!is_useless || !is_ours(renter, &node->machine))
            continue;
        *changed = true;
        if (renter_discard(renter, node, err) < 0)
            return -1;
        bool needs_substitute = is_by_name(renter) && !is_filled(cluster, node->machine.index) &&
                                renter->offers.count == 0;
        if (needs_substitute && renter_succeed(renter, &node->machine, err) < 0)
            return -1;
    }
    return 0;
}

/* For a request that has not shown up in time. A machine that its reply named is destroyed
 * unseen; of any other we can only warn. */
static int give_up_on(struct renter *renter, struct vacancy *vacancy, struct dt_err *err)
{
    struct provider *provider = provider_of(renter, vacancy->offer);
    vacancy->awaited_until = 0;
    if (!vacancy->id) {
        renter->unsettled = true;
        say_warning(
            "a request for node %u has not shown up. If it does later, `dtrain status` will "
            "show it and `dtrain destroy` will end it",
            vacancy->index);
        return 0;
    }
    struct machine machine = machine_of(vacancy);
    vacancy->id = NULL;
    if (unlisted_destroy(provider, &machine, vacancy->asked_at, err) == 0)
        return 0;
    renter->unsettled = true;
    return -1;
}

/* Gives up what it has in a zone that cannot hold the whole cluster, to begin again in the next. */
static int leave_zone(struct renter *renter, struct dt_err *err)
{
    struct zoning *zoning = &renter->zoning;
    say("%s cannot hold all the nodes; trying the other zones", zoning->zone);
    if (renter_release(renter, err) < 0)
        return -1;
    renter->cluster->record.destroyed = false;
    for (size_t i = 0; i < renter->vacancy_count; i++)
        renter->vacancies[i] = (struct vacancy){.index = renter->vacancies[i].index};
    renter->offers = zoning->elsewhere;
    renter->shown = 0;
    zoning->elsewhere = (struct offers){0};
    zoning->zone = NULL;
    return 0;
}

static bool may_leave_zone(const struct renter *renter)
{
    const struct nodes *nodes = &renter->cluster->nodes;
    for (size_t i = 0; i < nodes->count; i++)
        if (!is_ours(renter, &nodes->items[i]->machine))
            return false;
    for (size_t i = 0; renter->zoning.zone && i < renter->zoning.elsewhere.count; i++)
        if (renter->zoning.elsewhere.items[i].price_per_hour <= renter->price_limit)
            return true;
    return false;
}

static bool is_open(const struct renter *renter, const struct vacancy *vacancy)
{
    return !is_filled(renter->cluster, vacancy->index) && vacancy->awaited_until <= clock_ms();
}

/* Drops the open slots from `first` on, if so many are optional. Returns whether it did. */
static bool go_without(struct renter *renter, size_t first)
{
    size_t open = 0, kept = first;
    for (size_t i = first; i < renter->vacancy_count; i++)
        open += is_open(renter, &renter->vacancies[i]);
    if (open > renter->zoning.optional)
        return false;
    renter->zoning.optional -= open;
    for (size_t i = first; i < renter->vacancy_count; i++)
        if (!is_open(renter, &renter->vacancies[i]) || renter->vacancies[i].awaited_until)
            renter->vacancies[kept++] = renter->vacancies[i];
    renter->vacancy_count = kept;
    return true;
}

/* After a request that a quota refused with `err`. Returns 0 when it is time to ask again. */
static int await_quota(struct renter *renter, const struct offer *offer, struct dt_err *err)
{
    struct provider *provider = provider_of(renter, offer);
    if (!provider->ops->is_freeing_quota || !provider->ops->is_freeing_quota(provider, offer))
        return -1;
    if (!renter->quota_awaited_until) {
        renter->quota_awaited_until = clock_after(provider->ops->lag_ms);
        say("the quota is used up, but may still count machines that have just ended; trying "
            "again for up to %s",
            format_duration(provider->ops->lag_ms).text);
    }
    if (!clock_left(renter->quota_awaited_until))
        return -1;
    put_back(renter);
    return interrupt_pause(QUOTA_POLL_MS, err);
}

static int fill_vacancies(struct renter *renter, bool *changed, struct dt_err *err)
{
    for (size_t i = 0; i < renter->vacancy_count; i++) {
        struct vacancy *vacancy = &renter->vacancies[i];
        if (!is_open(renter, vacancy))
            continue;
        *changed = true;
        bool never_came = vacancy->awaited_until;
        const char *what = never_came ? "it never appeared in the list" : "it went from the list";
        if ((never_came && give_up_on(renter, vacancy, err) < 0) ||
            (vacancy->asked_at && count_setback(renter, what, err) < 0))
            return -1;
        vacancy->asked_at = 0;
        if (renter_request(renter, vacancy, err))
            continue;
        if (err->code == DT_ELIMIT)
            return await_quota(renter, vacancy->offer, err);
        if (err->code != DT_ENOTFOUND)
            return -1;
        if (!go_without(renter, i))
            return may_leave_zone(renter) ? leave_zone(renter, err) : -1;
        say("%s; going on with %zu for now", err->msg, renter->vacancy_count);
        break;
    }
    return 0;
}

int renter_fill(struct renter *renter, struct dt_err *err)
{
    struct cluster *cluster = renter->cluster;
    for (int64_t pause_ms = FIRST_POLL_MS;; pause_ms = MIN(pause_ms * 2, LONGEST_POLL_MS)) {
        bool changed = false, awaited = note_arrivals(renter);
        if (trace_requests(renter, &awaited, err) < 0 || discard_duds(renter, &changed, err) < 0 ||
            fill_vacancies(renter, &changed, err) < 0 ||
            interrupt_pause(awaited && !changed ? pause_ms : 0, err) < 0)
            return -1;
        if (!changed && !awaited)
            return 0;
        if (cluster_list(cluster, UPGRADE_IF_IDLE, err) < 0)
            return -1;
    }
}

/* A host of the user's own is just dropped if we never reached it, or it has someone's job. */
static int let_go(struct node *node, void *context, struct dt_err *err)
{
    (void)context;
    struct provider *provider = node->provider;
    const struct provider_ops *ops = provider->ops;
    bool ours_to_stop = !ops->destroy_keeps_files || (node->status && !node->status->job);
    node_forget_route(&node->machine);
    if (ours_to_stop && ops->destroy(provider, &node->machine, err) == 0)
        return 0;
    return ops->abandon(provider, &node->machine, err);
}

/* A machine that showed up only after we had left would bill unnoticed. */
static int await_requests(struct renter *renter, struct dt_err *err)
{
    struct cluster *cluster = renter->cluster;
    for (bool awaited = cluster_bills(cluster) && renter->tags.count; awaited;) {
        if (cluster_list(cluster, ONLY_LOOK, err) < 0)
            return -1;
        if ((awaited = note_arrivals(renter)))
            clock_sleep(SECONDS(1));
    }
    return 0;
}

static int fail_for_no_listing(struct dt_err *err)
{
    dt_err_hint(err, "`dtrain destroy` as soon as it answers");
    return dt_wrap(err, "MACHINES MAY STILL BE BILLING");
}

static int give_up_on_unlisted(struct renter *renter, struct dt_err *err)
{
    int result = 0;
    for (size_t i = 0; i < renter->vacancy_count; i++) {
        struct vacancy *vacancy = &renter->vacancies[i];
        bool is_unlisted = vacancy->awaited_until ||
                           (is_traceable(vacancy) && !cluster_find(renter->cluster, vacancy->id));
        struct dt_err failure;
        if (!is_unlisted || !vacancy->offer->provider->bills ||
            give_up_on(renter, vacancy, &failure) == 0)
            continue;
        if (result < 0)
            say_error(err);
        *err = failure;
        result = -1;
    }
    return result;
}

int renter_release(struct renter *renter, struct dt_err *err)
{
    struct cluster *cluster = renter->cluster;
    cluster->bears_outages = true; /* what is at the other providers can still be given back */
    int result = await_requests(renter, err);
    cluster->bears_outages = false;
    if (result < 0)
        return fail_for_no_listing(err);
    result = give_up_on_unlisted(renter, err);
    struct nodes rented = {0}, own = {0};
    for (size_t i = 0; i < cluster->nodes.count; i++) {
        struct node *node = cluster->nodes.items[i];
        bool bills = node->machine.provider->bills;
        /* Another command may have put a job on it meanwhile. */
        if (is_ours(renter, &node->machine) && bills && node->machine.used)
            say_warning("%s is in use already, so it is kept and STILL BILLS",
                        node_name(&cluster->pool, node));
        else if (is_ours(renter, &node->machine))
            nodes_add(&cluster->pool, bills ? &rented : &own, node);
    }
    size_t released = rented.count - teardown_destroy(rented);
    if (released)
        say("released %zu machine%s", released, text_plural(released));
    released += own.count - nodes_each(own, let_go, NULL);
    for (size_t i = 0; i < own.count; i++)
        nodes_add(&cluster->pool, &rented, own.items[i]);
    struct dt_err outage;
    bool is_unsure = cluster_outage(cluster, &outage) < 0;
    cluster->record.destroyed = released == cluster->nodes.count && !is_unsure;
    if (nodes_report(rented, err) < 0 || result < 0)
        return -1;
    *err = is_unsure ? outage : *err;
    return is_unsure ? fail_for_no_listing(err) : 0;
}
