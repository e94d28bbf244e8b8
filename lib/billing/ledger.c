#include "lib/billing/ledger.h"

#include <math.h>
#include <sodium.h>
#include <string.h>

#include "common/clock.h"
#include "common/text.h"

#define LONGEST_MS (MINUTES(60) * 24 * 3650)

enum {
    EVENT_LIMIT = 5000,
    ROUTINE_EVENT_LIMIT = 2500, /* checkpoints leave room for what matters more */
    BILL_LIMIT = 5000,
    TEXT_LIMIT = 400
};

void ledger_begin(struct ledger *ledger, const char *run_id)
{
    *ledger = (struct ledger){0};
    ledger->pages = NEW_MESSAGE(&ledger->pool, ledger);
    ledger->pages->run_id = pool_string(&ledger->pool, run_id);
}

static int fail_to_open(const char *path, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *quoted = text_shell_quote(&pool, path);
    if (err->code != DT_EUNSUPPORTED)
        dt_err_hint(err, "`mv %s{,.bad}` to go by the nodes' copies, which may lack lost machines",
                    quoted);
    return dt_wrap(err, "cannot tell what the run has spent");
}

int ledger_open(struct ledger *ledger, const char *path, const char *run_id, struct dt_err *err)
{
    AUTO(pool_free) struct pool scratch = {0};
    Dt__Ledger *stored = message_load(&scratch, &dt__ledger__descriptor, path, err);
    ledger_begin(ledger, run_id ? run_id : stored ? stored->run_id : "");
    Dt__Ledger *pages = ledger->pages;
    if (!stored)
        return err->code == DT_ENOTFOUND ? 0 : fail_to_open(path, err);
    if (!text_equal(stored->run_id, pages->run_id))
        return 0;
    pages->elapsed_ms = stored->elapsed_ms;
    pages->is_taken_back = stored->is_taken_back;
    for (size_t i = 0; i < stored->n_bills; i++)
        POOL_APPEND(&ledger->pool, pages->bills, pages->n_bills,
                    message_copy(&ledger->pool, stored->bills[i]));
    for (size_t i = 0; i < stored->n_events; i++)
        POOL_APPEND(&ledger->pool, pages->events, pages->n_events,
                    message_copy(&ledger->pool, stored->events[i]));
    return 0;
}

int ledger_save(const struct ledger *ledger, const char *path, struct dt_err *err)
{
    return message_save(path, ledger->pages, SURVIVES_CRASH, err);
}

void ledger_close(struct ledger *ledger)
{
    pool_free(&ledger->pool);
    ledger->pages = NULL;
}

Dt__Bill *ledger_bill(struct ledger *ledger, const char *machine)
{
    Dt__Ledger *pages = ledger->pages;
    for (size_t i = 0; i < pages->n_bills; i++)
        if (text_equal(pages->bills[i]->machine, machine))
            return pages->bills[i];
    Dt__Bill *bill = NEW_MESSAGE(&ledger->pool, bill);
    bill->machine = pool_string(&ledger->pool, machine);
    POOL_APPEND(&ledger->pool, pages->bills, pages->n_bills, bill);
    return bill;
}

double bill_total(const Dt__Bill *bill)
{
    return bill->rent + bill->disk + bill->traffic;
}

double ledger_total(const struct ledger *ledger)
{
    double total = 0;
    for (size_t i = 0; i < ledger->pages->n_bills; i++)
        total += bill_total(ledger->pages->bills[i]);
    return total;
}

double ledger_doubt(const struct ledger *ledger)
{
    double doubt = 0;
    for (size_t i = 0; i < ledger->pages->n_bills; i++)
        doubt += ledger->pages->bills[i]->doubt;
    return doubt;
}

int64_t ledger_age_ms(const struct ledger *ledger)
{
    int64_t now = clock_steady_ms(), first = now;
    for (size_t i = 0; i < ledger->pages->n_events; i++)
        first = MIN(first, ledger->pages->events[i]->time_ms);
    return now - first;
}

static bool has_room_for(const struct ledger *ledger, Dt__EventKind kind)
{
    return ledger->pages->n_events <
           (kind == DT__EVENT_KIND__EVENT_CHECKPOINT || kind == DT__EVENT_KIND__EVENT_TRIAL
                ? ROUTINE_EVENT_LIMIT
                : EVENT_LIMIT);
}

Dt__Event *ledger_note(struct ledger *ledger, Dt__EventKind kind, const char *text)
{
    static _Thread_local Dt__Event unrecorded;
    if (!has_room_for(ledger, kind))
        return &unrecorded;
    Dt__Event *event = NEW_MESSAGE(&ledger->pool, event);
    randombytes_buf(&event->id, sizeof event->id);
    event->kind = kind;
    event->text = pool_printf(&ledger->pool, "%.*s", TEXT_LIMIT, text);
    event->time_ms = clock_steady_ms();
    POOL_APPEND(&ledger->pool, ledger->pages->events, ledger->pages->n_events, event);
    return event;
}

Dt__Ledger *ledger_extract(const struct ledger *ledger, size_t first_event, struct pool *pool)
{
    Dt__Ledger part = *ledger->pages;
    first_event = MIN(first_event, part.n_events);
    part.n_events -= first_event;
    part.events = part.n_events ? part.events + first_event : NULL;
    Dt__Ledger *copy = message_copy(pool, &part);
    for (size_t i = 0; i < copy->n_events; i++)
        copy->events[i]->time_ms = clock_steady_ms() - copy->events[i]->time_ms;
    for (size_t i = 0; i < copy->n_bills; i++)
        copy->bills[i]->counted_at_ms = clock_steady_ms() - copy->bills[i]->counted_at_ms;
    return copy;
}

static int64_t as_duration(int64_t ms)
{
    return MIN(MAX(ms, 0), LONGEST_MS);
}

static void raise_to(double *own, double theirs)
{
    if (isfinite(theirs) && theirs > *own)
        *own = theirs;
}

void bill_merge(Dt__Bill *own, const Dt__Bill *theirs, int64_t counted_at_ms)
{
    if (counted_at_ms > own->counted_at_ms) {
        own->counted_at_ms = counted_at_ms;
        own->retired = theirs->retired;
        own->doubt = own->granted = 0;
        raise_to(&own->granted, theirs->granted);
        raise_to(&own->doubt, theirs->doubt);
    }
    raise_to(&own->rent_price, theirs->rent_price);
    own->index = MAX(own->index, theirs->index);
    raise_to(&own->rent, theirs->rent);
    raise_to(&own->disk, theirs->disk);
    raise_to(&own->traffic, theirs->traffic);
    raise_to(&own->on_demand_price, theirs->on_demand_price);
    raise_to(&own->checkpoint_bytes, theirs->checkpoint_bytes);
    raise_to(&own->checkpoint_traffic, theirs->checkpoint_traffic);
    raise_to(&own->rounds_bytes, theirs->rounds_bytes);
    raise_to(&own->ddp_bytes, theirs->ddp_bytes);
    raise_to(&own->price_per_gb, theirs->price_per_gb);
    own->running_ms = MAX(own->running_ms, as_duration(theirs->running_ms));
    own->unsaved_work_ms = MAX(own->unsaved_work_ms, as_duration(theirs->unsaved_work_ms));
    own->ran |= theirs->ran;
}

static bool is_known(const struct ledger *ledger, const Dt__Event *event)
{
    for (size_t i = ledger->pages->n_events; i-- > 0;)
        if (ledger->pages->events[i]->id == event->id)
            return true;
    return false;
}

size_t ledger_merge(struct ledger *ledger, const Dt__Ledger *sent)
{
    Dt__Ledger *pages = ledger->pages;
    size_t before = pages->n_events;
    if (!sent || !text_equal(sent->run_id, pages->run_id))
        return 0;
    pages->elapsed_ms = MAX(pages->elapsed_ms, as_duration(sent->elapsed_ms));
    pages->is_taken_back |= sent->is_taken_back;
    for (size_t i = 0; i < sent->n_bills && pages->n_bills < BILL_LIMIT; i++)
        if (*sent->bills[i]->machine && strlen(sent->bills[i]->machine) <= TEXT_LIMIT)
            bill_merge(ledger_bill(ledger, sent->bills[i]->machine), sent->bills[i],
                       clock_steady_ms() - as_duration(sent->bills[i]->counted_at_ms));
    for (size_t i = 0; i < MIN(sent->n_events, EVENT_LIMIT); i++) {
        const Dt__Event *theirs = sent->events[i];
        if (is_known(ledger, theirs))
            continue;
        Dt__Event *event = ledger_note(ledger, theirs->kind, theirs->text);
        event->id = theirs->id;
        event->time_ms = clock_steady_ms() - as_duration(theirs->time_ms);
        event->trained_ms = as_duration(theirs->trained_ms);
        event->earlier_ms = as_duration(theirs->earlier_ms);
        event->starts_over = theirs->starts_over;
    }
    return pages->n_events - before;
}
