/* Asking until each slot has one sound machine, and discarding the rest. */
#include "coordinator/cluster/renter_internal.h"

#include "common/clock.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/base/interrupt.h"
#include "coordinator/cluster/teardown.h"
#include "coordinator/machine/bad_hosts.h"
#include "coordinator/ui/say.h"

#define QUOTA_POLL_MS SECONDS(3)
#define FIRST_POLL_MS 250
#define LONGEST_POLL_MS SECONDS(4)

enum {
    SPARE_SETBACKS = 4 /* beyond one for each node */
};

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
        if (!is_useless || !renter_owns(renter, &node->machine))
            continue;
        *changed = true;
        if (renter_discard(renter, node, err) < 0)
            return -1;
        bool needs_substitute = renter_is_by_name(renter) &&
                                !is_filled(cluster, node->machine.index) &&
                                renter->offers.count == 0;
        if (needs_substitute && renter_succeed(renter, &node->machine, err) < 0)
            return -1;
    }
    return 0;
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
        if (!renter_owns(renter, &nodes->items[i]->machine))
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
    struct provider *provider = renter_provider_of(renter, offer);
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
    renter_put_back(renter);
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
        if ((never_came && vacancy_give_up(renter, vacancy, err) < 0) ||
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
        bool changed = false, awaited = vacancies_note_arrivals(renter);
        if (vacancies_trace(renter, &awaited, err) < 0 || discard_duds(renter, &changed, err) < 0 ||
            fill_vacancies(renter, &changed, err) < 0 ||
            interrupt_pause(awaited && !changed ? pause_ms : 0, err) < 0)
            return -1;
        if (!changed && !awaited)
            return 0;
        if (cluster_list(cluster, UPGRADE_IF_IDLE, err) < 0)
            return -1;
    }
}
