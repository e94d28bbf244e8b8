/* A run's accounts and timeline. Any two copies merge into the same one. For one thread at a time.
 */
#pragma once

#include "proto/message.h"

#define HOUR_MS 36e5 /* as prices are by the hour */

struct ledger {
    struct pool pool;
    Dt__Ledger *pages; /* events are in the order in which they became known here */
};

void ledger_begin(struct ledger *ledger, const char *run_id); /* an empty one */
/* Reads the file, and starts empty if there is none or it is of another run. `run_id` NULL takes
 * any. If it cannot be read the ledger is empty too, and must be closed, but not saved over it. */
int ledger_open(struct ledger *ledger, const char *path, const char *run_id, struct dt_err *err);
int ledger_save(const struct ledger *ledger, const char *path, struct dt_err *err);
void ledger_close(struct ledger *ledger);

Dt__Bill *ledger_bill(struct ledger *ledger, const char *machine); /* made if need be */
double bill_total(const Dt__Bill *bill);
double ledger_total(const struct ledger *ledger);

Dt__Event *ledger_note(struct ledger *ledger, Dt__EventKind kind, const char *text);
/* The bills, and the events from that number on, to be sent. */
Dt__Ledger *ledger_extract(const struct ledger *ledger, size_t first_event, struct pool *pool);
/* Takes in what was sent, which may be NULL. Returns how many events were new. */
size_t ledger_merge(struct ledger *ledger, const Dt__Ledger *sent);
/* `counted_at_ms` is theirs, on our clock. */
void bill_merge(Dt__Bill *own, const Dt__Bill *theirs, int64_t counted_at_ms);
double ledger_doubt(const struct ledger *ledger);
int64_t ledger_age_ms(const struct ledger *ledger); /* since its first event */
