/* A reading's `offset` is the second at which its next search starts. Its `state` is a sorted array
 * of the entries that it has given and that a search may still find. */
#include "coordinator/platforms/cloud/log_search.h"

#include <sodium.h>
#include <string.h>

#include "common/text.h"
#include "coordinator/submit/submit.h"

enum {
    SETTLE_S = 2, /* an entry waits this long for any that it has overtaken */
    STATUS_LINES_A_NODE = 32
};

struct given {
    int64_t written_s;
    uint64_t hash;
    int64_t found_until_s;
};

static bool is_before(const struct given *left, const struct given *right)
{
    return left->written_s != right->written_s ? left->written_s < right->written_s
                                               : left->hash < right->hash;
}

/* False if it has been given already. */
static bool remember(struct buf *state, const struct log_entry *entry)
{
    static const uint8_t key[crypto_shorthash_KEYBYTES];
    struct given one = {entry->written_s,
                        .found_until_s = MAX(entry->written_s, entry->received_s)};
    const char *name = *entry->id ? entry->id : entry->text;
    crypto_shorthash((uint8_t *)&one.hash, (const uint8_t *)name, strlen(name), key);
    buf_reserve(state, sizeof one);
    struct given *all = (struct given *)(void *)state->data;
    size_t count = state->len / sizeof one, low = 0;
    for (size_t high = count; low < high;) {
        size_t middle = (low + high) / 2;
        if (is_before(&all[middle], &one))
            low = middle + 1;
        else
            high = middle;
    }
    if (low < count && !is_before(&one, &all[low]))
        return false;
    memmove(all + low + 1, all + low, (count - low) * sizeof one);
    all[low] = one;
    state->len += sizeof one;
    return true;
}

static void move_on(struct log_reading *reading, int64_t since_s)
{
    if (since_s <= (int64_t)reading->offset)
        return;
    reading->offset = (uint64_t)since_s;
    struct given *all = (struct given *)(void *)reading->state.data;
    size_t kept = 0;
    for (size_t i = 0; i < reading->state.len / sizeof *all; i++)
        if (all[i].found_until_s >= since_s)
            all[kept++] = all[i];
    reading->state.len = kept * sizeof *all;
}

static void give(struct log_reading *reading, const struct log_entry *entry)
{
    AUTO(buf_free) struct buf line = {0};
    if (!remember(&reading->state, entry))
        return;
    buf_printf(&line, "%s%s", entry->text, text_ends_with(entry->text, "\n") ? "" : "\n");
    reading->take(reading->context, line.data, line.len);
}

static int read_status(const struct log_search *search, const struct platform_job *job,
                       struct log_reading *reading, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    size_t wanted = (size_t)MAX(job->nodes, 1) * STATUS_LINES_A_NODE;
    struct log_page page = {(int64_t)reading->offset, true, MIN(wanted, LOG_PAGE_SIZE),
                            .pool = &pool};
    int64_t began_s = 0;
    while (!page.is_last && page.count < wanted) {
        if (search->turn_page(search->context, &page, err) < 0)
            return -1;
        began_s = began_s ? began_s : page.now_s;
    }
    while (page.count)
        give(reading, &page.entries[--page.count]);
    move_on(reading, began_s - search->overlap_s);
    return 0;
}

int log_search_read(const struct log_search *search, const struct platform_job *job,
                    struct log_reading *reading, struct dt_err *err)
{
    if (reading->only_status)
        return read_status(search, job, reading, err);
    int64_t complete_to_s = INT64_MAX;
    for (bool is_done = false; !is_done;) {
        AUTO(pool_free) struct pool pool = {0};
        struct log_page page = {(int64_t)reading->offset, false, LOG_PAGE_SIZE, .pool = &pool};
        if (search->turn_page(search->context, &page, err) < 0)
            return -1;
        complete_to_s = MIN(complete_to_s, page.now_s);
        is_done = page.is_last;
        for (size_t i = 0; i < page.count; i++) {
            const struct log_entry *entry = &page.entries[i];
            if (!platform_job_is_over(job) && page.now_s &&
                entry->received_s > page.now_s - SETTLE_S) {
                complete_to_s = MIN(complete_to_s, entry->written_s);
                is_done = true;
                break;
            }
            give(reading, entry);
        }
    }
    move_on(reading, complete_to_s - search->overlap_s);
    return 0;
}
