#include "proto/book.h"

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

void book_begin(struct book *book, const char *run_id)
{
    *book = (struct book){0};
    book->pages = NEW_MESSAGE(&book->pool, book);
    book->pages->run_id = pool_string(&book->pool, run_id);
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

int book_open(struct book *book, const char *path, const char *run_id, struct dt_err *err)
{
    AUTO(pool_free) struct pool scratch = {0};
    Dt__Book *stored = message_load(&scratch, &dt__book__descriptor, path, err);
    book_begin(book, run_id ? run_id : stored ? stored->run_id : "");
    Dt__Book *pages = book->pages;
    if (!stored)
        return err->code == DT_ENOTFOUND ? 0 : fail_to_open(path, err);
    if (!text_equal(stored->run_id, pages->run_id))
        return 0;
    pages->elapsed_ms = stored->elapsed_ms;
    for (size_t i = 0; i < stored->n_bills; i++)
        POOL_APPEND(&book->pool, pages->bills, pages->n_bills,
                    message_copy(&book->pool, stored->bills[i]));
    for (size_t i = 0; i < stored->n_events; i++)
        POOL_APPEND(&book->pool, pages->events, pages->n_events,
                    message_copy(&book->pool, stored->events[i]));
    return 0;
}

int book_save(const struct book *book, const char *path, struct dt_err *err)
{
    return message_save(path, book->pages, SURVIVES_CRASH, err);
}

void book_close(struct book *book)
{
    pool_free(&book->pool);
    book->pages = NULL;
}

Dt__Bill *book_bill(struct book *book, const char *machine)
{
    Dt__Book *pages = book->pages;
    for (size_t i = 0; i < pages->n_bills; i++)
        if (text_equal(pages->bills[i]->machine, machine))
            return pages->bills[i];
    Dt__Bill *bill = NEW_MESSAGE(&book->pool, bill);
    bill->machine = pool_string(&book->pool, machine);
    POOL_APPEND(&book->pool, pages->bills, pages->n_bills, bill);
    return bill;
}

double bill_total(const Dt__Bill *bill)
{
    return bill->rent + bill->disk + bill->traffic;
}

double book_total(const struct book *book)
{
    double total = 0;
    for (size_t i = 0; i < book->pages->n_bills; i++)
        total += bill_total(book->pages->bills[i]);
    return total;
}

double book_doubt(const struct book *book)
{
    double doubt = 0;
    for (size_t i = 0; i < book->pages->n_bills; i++)
        doubt += book->pages->bills[i]->doubt;
    return doubt;
}

int64_t book_age_ms(const struct book *book)
{
    int64_t now = clock_steady_ms(), first = now;
    for (size_t i = 0; i < book->pages->n_events; i++)
        first = MIN(first, book->pages->events[i]->time_ms);
    return now - first;
}

static bool has_room_for(const struct book *book, Dt__EventKind kind)
{
    return book->pages->n_events <
           (kind == DT__EVENT_KIND__EVENT_CHECKPOINT ? ROUTINE_EVENT_LIMIT : EVENT_LIMIT);
}

Dt__Event *book_note(struct book *book, Dt__EventKind kind, const char *text)
{
    static _Thread_local Dt__Event unrecorded;
    if (!has_room_for(book, kind))
        return &unrecorded;
    Dt__Event *event = NEW_MESSAGE(&book->pool, event);
    randombytes_buf(&event->id, sizeof event->id);
    event->kind = kind;
    event->text = pool_printf(&book->pool, "%.*s", TEXT_LIMIT, text);
    event->time_ms = clock_steady_ms();
    POOL_APPEND(&book->pool, book->pages->events, book->pages->n_events, event);
    return event;
}

Dt__Book *book_extract(const struct book *book, size_t first_event, struct pool *pool)
{
    Dt__Book part = *book->pages;
    first_event = MIN(first_event, part.n_events);
    part.n_events -= first_event;
    part.events = part.n_events ? part.events + first_event : NULL;
    Dt__Book *copy = message_copy(pool, &part);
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
    own->running_ms = MAX(own->running_ms, as_duration(theirs->running_ms));
    own->stake_ms = MAX(own->stake_ms, as_duration(theirs->stake_ms));
    own->ran |= theirs->ran;
}

static bool is_known(const struct book *book, const Dt__Event *event)
{
    for (size_t i = book->pages->n_events; i-- > 0;)
        if (book->pages->events[i]->id == event->id)
            return true;
    return false;
}

size_t book_merge(struct book *book, const Dt__Book *sent)
{
    Dt__Book *pages = book->pages;
    size_t before = pages->n_events;
    if (!sent || !text_equal(sent->run_id, pages->run_id))
        return 0;
    pages->elapsed_ms = MAX(pages->elapsed_ms, as_duration(sent->elapsed_ms));
    for (size_t i = 0; i < sent->n_bills && pages->n_bills < BILL_LIMIT; i++)
        if (*sent->bills[i]->machine && strlen(sent->bills[i]->machine) <= TEXT_LIMIT)
            bill_merge(book_bill(book, sent->bills[i]->machine), sent->bills[i],
                       clock_steady_ms() - as_duration(sent->bills[i]->counted_at_ms));
    for (size_t i = 0; i < MIN(sent->n_events, EVENT_LIMIT); i++) {
        const Dt__Event *theirs = sent->events[i];
        if (is_known(book, theirs))
            continue;
        Dt__Event *event = book_note(book, theirs->kind, theirs->text);
        event->id = theirs->id;
        event->time_ms = clock_steady_ms() - as_duration(theirs->time_ms);
        event->trained_ms = as_duration(theirs->trained_ms);
        event->earlier_ms = as_duration(theirs->earlier_ms);
        event->starts_over = theirs->starts_over;
    }
    return pages->n_events - before;
}
