/* A run's accounts and timeline. Any two copies merge into the same one. For one thread at a time.
 */
#pragma once

#include "proto/message.h"

#define HOUR_MS 36e5 /* as prices are by the hour */

struct book {
    struct pool pool;
    Dt__Book *pages; /* events are in the order in which they became known here */
};

void book_begin(struct book *book, const char *run_id); /* an empty one */
/* Reads the file, and starts empty if there is none or it is of another run. `run_id` NULL takes
 * any. If it cannot be read the book is empty too, and must be closed, but not saved over it. */
int book_open(struct book *book, const char *path, const char *run_id, struct dt_err *err);
int book_save(const struct book *book, const char *path, struct dt_err *err);
void book_close(struct book *book);

Dt__Bill *book_bill(struct book *book, const char *machine); /* made if need be */
double bill_total(const Dt__Bill *bill);
double book_total(const struct book *book);

Dt__Event *book_note(struct book *book, Dt__EventKind kind, const char *text);
/* The bills, and the events from that number on, to be sent. */
Dt__Book *book_extract(const struct book *book, size_t first_event, struct pool *pool);
/* Takes in what was sent, which may be NULL. Returns how many events were new. */
size_t book_merge(struct book *book, const Dt__Book *sent);
/* `counted_at_ms` is theirs, on our clock. */
void bill_merge(Dt__Bill *own, const Dt__Bill *theirs, int64_t counted_at_ms);
double book_doubt(const struct book *book);
int64_t book_age_ms(const struct book *book); /* since its first event */
