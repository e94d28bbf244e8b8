#include "coordinator/submit/reports.h"

#include <stdlib.h>

#include "common/text.h"

#define STATUS_LIMIT MIB

/* The pieces of a node's status, and the last whole one. */
struct report {
    struct buf pieces, whole;
};

void reports_take(struct reports *reports, uint32_t node, const struct log_record *record)
{
    if (record->source != JOURNAL_SOURCE_STATUS || node >= reports->count)
        return;
    if (!reports->items)
        reports->items = xcalloc(reports->count, sizeof *reports->items);
    struct report *report = &reports->items[node];
    if (text_after(record->data, JOURNAL_STATUS_START) || report->pieces.len > STATUS_LIMIT)
        report->pieces.len = 0;
    buf_add(&report->pieces, record->data, record->size);
    if (text_ends_with(record->data, "\n") &&
        text_after(buf_text(&report->pieces), JOURNAL_STATUS_START)) {
        buf_free(&report->whole);
        *report = (struct report){.whole = report->pieces};
    }
}

Dt__NodeStatus *reports_get(const struct reports *reports, struct pool *pool, uint32_t node)
{
    bool has_one = reports->items && reports->items[node].whole.len;
    Dt__NodeStatus *status =
        has_one ? journal_read_status(pool, &reports->items[node].whole) : NULL;
    return status && status->job ? status : NULL;
}

void reports_free(struct reports *reports)
{
    for (size_t i = 0; reports->items && i < reports->count; i++) {
        buf_free(&reports->items[i].pieces);
        buf_free(&reports->items[i].whole);
    }
    free(reports->items);
    reports->items = NULL;
}
