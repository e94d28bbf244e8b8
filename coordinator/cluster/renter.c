#include "coordinator/cluster/renter.h"

#include <math.h>
#include <string.h>

#include "common/clock.h"
#include "common/text.h"
#include "coordinator/cluster/ranking.h"
#include "coordinator/cluster/teardown.h"
#include "coordinator/interrupt.h"
#include "coordinator/ui/say.h"

#define LISTING_LAG_MS SECONDS(20) /* how long a new machine may be missing from the listing */
#define FIRST_POLL_MS 250
#define LONGEST_POLL_MS SECONDS(4)
/* Without --max-price, how much dearer than those shown a substitute may be. */
#define SUBSTITUTE_PRICE_FACTOR 1.5
#define BAD_HOSTS "bad-hosts"

enum {
    SPARE_SETBACKS = 4 /* beyond one for each node */
};

static const char *host_entry(struct cluster *cluster, const char *host)
{
    return pool_printf(&cluster->pool, "%s:%s", cluster->provider.ops->name, host ? host : "");
}

static void drop_bad_hosts(struct renter *renter)
{
    struct strings bad = home_list_load(&renter->cluster->pool, BAD_HOSTS);
    struct offers *offers = &renter->offers;
    size_t kept = 0;
    for (size_t i = 0; i < offers->count; i++)
        if (!strings_contain(&bad, host_entry(renter->cluster, offers->items[i].host)))
            offers->items[kept++] = offers->items[i];
    offers->count = kept;
}

int renter_plan(struct renter *renter, size_t count, struct dt_err *err)
{
    struct cluster *cluster = renter->cluster;
    struct provider *provider = &cluster->provider;
    renter->offers = (struct offers){0};
    if (provider->ops->search(provider, &renter->want, &renter->offers, err) < 0)
        return -1;
    if (provider->ops->bills && !want_is_by_name(&renter->want, true)) {
        drop_bad_hosts(renter);
        offers_rank(&renter->offers, count,
                    cluster->nodes.count ? &cluster->nodes.items[0]->machine.terms : NULL);
    }
    if (renter->offers.count < count)
        return dt_fail(err, DT_ENOTFOUND, "looser filters; `dtrain search` shows what there is",
                       "%zu machine%s wanted, and %zu can be had", count, text_plural(count),
                       renter->offers.count);
    renter->price_limit = renter->want.max_price;
    for (size_t i = 0; i < count && renter->want.max_price == 0; i++)
        renter->price_limit = MAX(renter->price_limit,
                                  renter->offers.items[i].price_per_hour * SUBSTITUTE_PRICE_FACTOR);
    return 0;
}

void renter_add_vacancy(struct renter *renter, uint32_t index)
{
    POOL_APPEND(&renter->cluster->pool, renter->vacancies, renter->vacancy_count,
                (struct vacancy){.index = index});
}

bool machine_is_dud(const struct machine *machine)
{
    return !machine->used && machine->state != MACHINE_RUNNING && machine->state != MACHINE_BOOTING;
}

bool node_is_duplicate(const struct cluster *cluster, const struct node *node)
{
    const struct machine *own = &node->machine;
    for (size_t i = 0; i < cluster->nodes.count && !own->used; i++) {
        const struct machine *other = &cluster->nodes.items[i]->machine;
        size_t digits = strlen(own->id), other_digits = strlen(other->id);
        bool older =
            digits != other_digits ? other_digits < digits : strcmp(other->id, own->id) < 0;
        if (other->index == own->index && !machine_is_dud(other) && (other->used || older))
            return true;
    }
    return false;
}

static int count_setback(struct renter *renter, const char *what, struct dt_err *err)
{
    size_t nodes = MAX(renter->vacancy_count, renter->cluster->nodes.count);
    if ((size_t)++ * renter->setbacks <= nodes + SPARE_SETBACKS)
        return 0;
    return dt_fail(err, DT_EFAILED, "again later, or with another --image",
                   "giving up after %d machines that did not come up; the last: %s",
                   *renter->setbacks, what);
}

int renter_discard(struct renter *renter, struct node *node, struct dt_err *err)
{
    struct cluster *cluster = renter->cluster;
    const struct machine *machine = &node->machine;
    const char *why = node_is_duplicate(cluster, node) && !machine_is_dud(machine)
                          ? "it is a duplicate"
                      : machine->detail ? machine->detail
                                        : machine_state_name(machine->state);
    say("destroying %s, which is of no use: %s", node_name(&cluster->pool, node), why);
    if ((machine->state == MACHINE_BAD_HOST || machine->state == MACHINE_OFFLINE) &&
        machine->terms.host)
        home_list_add(BAD_HOSTS, host_entry(cluster, machine->terms.host));
    struct nodes alone = {&node, 1};
    if (teardown_destroy(&cluster->provider, alone) > 0)
        return nodes_report(alone, err);
    if (machine->state == MACHINE_BAD_IMAGE)
        return dt_fail(err, DT_EINVAL, "`dtrain destroy`, then rent with another --image",
                       "the image %s cannot be pulled: %s",
                       machine->terms.image ? machine->terms.image : "", why);
    return count_setback(renter, why, err);
}

struct want replacement_want(struct cluster *cluster, const struct machine *machine)
{
    const struct offer *terms = &machine->terms;
    struct want want = cluster->record.want;
    if (!cluster->record.has_want || want_is_by_name(&want, true)) {
        want.names = (struct strings){0};
        want.gpu_name = terms->gpu_name;
        want.gpus = terms->gpus >= 1 && terms->gpus < 1024 ? (int64_t)terms->gpus : 0;
        want.image = terms->image;
        want.disk_gb = terms->disk_gb > 0 ? terms->disk_gb : 0;
        want.spot = !isnan(terms->bid);
    }
    if (want.max_price == 0)
        want.max_price =
            terms->price_per_hour > 0 ? terms->price_per_hour * SUBSTITUTE_PRICE_FACTOR : 0;
    return want;
}

static const struct offer *next_offer(struct renter *renter)
{
    for (struct offers *offers = &renter->offers; offers->count;) {
        const struct offer *offer = offers->items++;
        offers->count--;
        if (!(offer->price_per_hour > renter->price_limit + 1e-9))
            return offer;
    }
    return NULL;
}

static int request(struct renter *renter, struct vacancy *vacancy, struct dt_err *err)
{
    struct cluster *cluster = renter->cluster;
    struct provider *provider = &cluster->provider;
    for (const struct offer *offer; (offer = next_offer(renter));) {
        if (interrupt_pause(0, err) < 0)
            return -1;
        vacancy->tag = text_random_hex(&cluster->pool, 4);
        strings_add(&cluster->pool, &renter->tags, vacancy->tag);
        struct slot slot = {cluster->name, vacancy->index, vacancy->tag};
        bool made = provider->ops->create(provider, &renter->want, offer, slot, err) == 0;
        if (made || dt_err_is_transient(err)) {
            vacancy->awaited_until = clock_after(LISTING_LAG_MS);
            if (!made)
                say("no clear answer about offer %s (%s); looking whether it was rented", offer->id,
                    err->msg);
            return 0;
        }
        if (err->code != DT_ENOTFOUND || want_is_by_name(&renter->want, provider->ops->bills))
            return dt_wrap(err, "renting %s", offer->id);
        say("offer %s: %s; taking the next", offer->id, err->msg);
    }
    return dt_fail(err, DT_ENOTFOUND, "again, with looser filters or a higher --max-price",
                   "no offer is left at $%.3f an hour or less", renter->price_limit);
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

/* Ends the wait for each request that has shown up. Returns whether any is still awaited. */
static bool note_arrivals(struct renter *renter)
{
    bool awaited = false;
    for (size_t v = 0; v < renter->vacancy_count; v++) {
        struct vacancy *vacancy = &renter->vacancies[v];
        for (size_t i = 0; vacancy->awaited_until && i < renter->cluster->nodes.count; i++) {
            const struct machine *machine = &renter->cluster->nodes.items[i]->machine;
            if (machine->tag ? text_equal(machine->tag, vacancy->tag)
                             : machine->index == vacancy->index)
                vacancy->awaited_until = 0;
        }
        awaited = awaited || vacancy->awaited_until > clock_ms();
    }
    return awaited;
}

static bool is_filled(const struct cluster *cluster, uint32_t index)
{
    for (size_t i = 0; i < cluster->nodes.count; i++)
        if (cluster->nodes.items[i]->machine.index == index &&
            !machine_is_dud(&cluster->nodes.items[i]->machine))
            return true;
    return false;
}

/* An offer that was named has no others behind it, so one like it is looked for. */
static int discard_duds(struct renter *renter, bool *changed, struct dt_err *err)
{
    struct cluster *cluster = renter->cluster;
    for (size_t i = 0; i < cluster->nodes.count; i++) {
        struct node *node = cluster->nodes.items[i];
        if (!is_ours(renter, &node->machine) ||
            (!machine_is_dud(&node->machine) && !node_is_duplicate(cluster, node)))
            continue;
        *changed = true;
        if (renter_discard(renter, node, err) < 0)
            return -1;
        if (want_is_by_name(&renter->want, true) && !is_filled(cluster, node->machine.index)) {
            renter->want = replacement_want(cluster, &node->machine);
            if (renter_plan(renter, 1, err) < 0)
                return -1;
        }
    }
    return 0;
}

static int fill_vacancies(struct renter *renter, bool *changed, struct dt_err *err)
{
    for (size_t i = 0; i < renter->vacancy_count; i++) {
        struct vacancy *vacancy = &renter->vacancies[i];
        if (is_filled(renter->cluster, vacancy->index) || vacancy->awaited_until > clock_ms())
            continue;
        *changed = true;
        if (vacancy->awaited_until &&
            count_setback(renter, "it never appeared in the list", err) < 0)
            return -1;
        vacancy->awaited_until = 0;
        if (request(renter, vacancy, err) < 0)
            return -1;
    }
    return 0;
}

int renter_fill(struct renter *renter, struct dt_err *err)
{
    struct cluster *cluster = renter->cluster;
    for (int64_t pause_ms = FIRST_POLL_MS;; pause_ms = MIN(pause_ms * 2, LONGEST_POLL_MS)) {
        bool changed = false, awaited = note_arrivals(renter);
        if (discard_duds(renter, &changed, err) < 0 || fill_vacancies(renter, &changed, err) < 0 ||
            interrupt_pause(awaited && !changed ? pause_ms : 0, err) < 0)
            return -1;
        if (!changed && !awaited)
            return 0;
        if (cluster_list(cluster, UPGRADE_IF_IDLE, err) < 0)
            return -1;
    }
}

/* A host of the user's own is just dropped if we never reached it, or it has someone's job. */
static int let_go(struct node *node, void *provider, struct dt_err *err)
{
    const struct provider_ops *ops = node->machine.provider;
    bool ours_to_stop = !ops->destroy_keeps_files || (node->status && !node->status->job);
    node_forget_route(&node->machine);
    if (ours_to_stop && ops->destroy(provider, &node->machine, err) == 0)
        return 0;
    return ops->abandon(provider, &node->machine, err);
}

int renter_release(struct renter *renter, struct dt_err *err)
{
    struct cluster *cluster = renter->cluster;
    bool bills = cluster->provider.ops->bills;
    for (bool awaited = bills && renter->tags.count; awaited;) {
        if (cluster_list(cluster, ONLY_LOOK, err) < 0) {
            dt_err_hint(err, "`dtrain destroy` as soon as it answers");
            return dt_wrap(err, "MACHINES MAY STILL BE BILLING");
        }
        if ((awaited = note_arrivals(renter)))
            clock_sleep(SECONDS(1));
    }
    struct nodes ours = {0};
    for (size_t i = 0; i < cluster->nodes.count; i++)
        if (is_ours(renter, &cluster->nodes.items[i]->machine))
            nodes_add(&cluster->pool, &ours, cluster->nodes.items[i]);
    size_t left = bills ? teardown_destroy(&cluster->provider, ours)
                        : nodes_each(ours, let_go, &cluster->provider);
    if (bills && ours.count > left)
        say("released %zu machine%s", ours.count - left, text_plural(ours.count - left));
    cluster->record.destroyed = ours.count - left == cluster->nodes.count;
    return nodes_report(ours, err);
}
