/* Following a job's output through a service that can only be searched by time. Its entries arrive
 * late and out of turn, so each search overlaps the last, and what was given before is left out. */
#pragma once

#include "coordinator/platforms/cloud/cloud.h"

enum {
    LOG_PAGE_SIZE = 1000
};

struct log_entry {
    const char *id, *text;
    int64_t written_s, received_s; /* by the cloud's clocks */
};

struct log_page {
    int64_t since_s;  /* wanted: all that was written since, or at least received since. 0: all */
    bool only_status; /* wanted: the status lines alone, the newest first */
    size_t size;      /* the most that is wanted */

    struct pool *pool;
    struct log_entry *entries;
    size_t count;
    int64_t now_s; /* by the service's clock */
    bool is_last;
};

struct log_search {
    /* Appends the next page, in the order of writing unless `only_status`. */
    int (*turn_page)(void *context, struct log_page *, struct dt_err *);
    void *context;
    int64_t overlap_s; /* an entry that is later than this is missed by one who follows */
};

int log_search_read(const struct log_search *search, const struct platform_job *job,
                    struct log_reading *reading, struct dt_err *err);
