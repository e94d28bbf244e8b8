#include "tests/unit/unit.h"

#include <math.h>

#include "common/clock.h"
#include "coordinator/runs/receipt.h"

static void add_event(Dt__Ledger *pages, Dt__EventKind kind, int64_t time_ms)
{
    Dt__Event *event = NEW_MESSAGE(&pool, event);
    event->kind = kind;
    event->time_ms = event->trained_ms = time_ms;
    POOL_APPEND(&pool, pages->events, pages->n_events, event);
}

/* For a run of ten hours, in which every so many hours so many machines go at once. */
static double advised_seconds(int hours, int at_once)
{
    struct ledger ledger = {.pages = NEW_MESSAGE(&pool, ledger)};
    for (int64_t at = 0; at < MINUTES(600); at += hours * MINUTES(60)) {
        add_event(ledger.pages, DT__EVENT_KIND__EVENT_STARTED, at);
        for (int i = 0; i < at_once; i++)
            add_event(ledger.pages, DT__EVENT_KIND__EVENT_PREEMPTED, at + hours * MINUTES(60));
    }
    add_event(ledger.pages, DT__EVENT_KIND__EVENT_ENDED, MINUTES(600));
    AUTO(json_free) cJSON *json = receipt_to_json(&(struct receipt){0}, &ledger);
    return json_number(json_get(json, "seconds"), "advised_between_saves", NAN);
}

TEST(the_advice_on_saving_follows_the_time_between_losses)
{
    assert_int_equal(advised_seconds(1, 1), 4 * 60);
    assert_int_equal(advised_seconds(5, 1), 10 * 60);
    assert_int_equal(advised_seconds(5, 3), 10 * 60);
    assert_true(isnan(advised_seconds(10, 0)));
}

RUN_TESTS(CASE(the_advice_on_saving_follows_the_time_between_losses))
