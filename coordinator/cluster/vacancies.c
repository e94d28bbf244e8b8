/* What has become of each request for a machine. */
#include "coordinator/cluster/renter_internal.h"

#include "common/clock.h"
#include "common/text.h"
#include "coordinator/cluster/unlisted.h"
#include "coordinator/ui/say.h"

#define STARTING_MS MINUTES(1) /* in which a provider may yet end a machine that it accepted */

bool renter_owns(const struct renter *renter, const struct machine *machine)
{
    if (machine->tag)
        return strings_contain(&renter->tags, machine->tag);
    for (size_t i = 0; i < renter->vacancy_count; i++)
        if (renter->vacancies[i].index == machine->index)
            return true;
    return false;
}

bool vacancy_is_traceable(const struct vacancy *vacancy)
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

bool vacancies_note_arrivals(struct renter *renter)
{
    bool awaited = false;
    for (size_t v = 0; v < renter->vacancy_count; v++) {
        struct vacancy *vacancy = &renter->vacancies[v];
        for (size_t i = 0; vacancy->awaited_until && i < renter->cluster->nodes.count; i++) {
            const struct machine *machine = &renter->cluster->nodes.items[i]->machine;
            if (answers_request(machine, vacancy))
                vacancy->awaited_until = 0;
        }
        awaited |= vacancy->awaited_until > clock_ms() && !vacancy_is_traceable(vacancy);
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

int vacancies_trace(struct renter *renter, bool *awaited, struct dt_err *err)
{
    for (size_t i = 0; i < renter->vacancy_count; i++) {
        struct vacancy *vacancy = &renter->vacancies[i];
        if (!vacancy_is_traceable(vacancy))
            continue;
        const struct node *node = cluster_find(renter->cluster, vacancy->id);
        if (node && node->machine.state != MACHINE_BOOTING)
            continue;
        struct machine machine = machine_of(vacancy);
        struct provider *provider = renter_provider_of(renter, vacancy->offer);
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

int vacancy_give_up(struct renter *renter, struct vacancy *vacancy, struct dt_err *err)
{
    struct provider *provider = renter_provider_of(renter, vacancy->offer);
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
