/* The findings of `dtrain doctor`. */
#pragma once

#include "common/pool.h"

enum finding_level {
    FINDING_OK,
    FINDING_NOTE, /* matters only for some uses */
    FINDING_PROBLEM
};

struct finding {
    const char *subject;
    enum finding_level level;
    const char *detail, *remedy;
};

struct checkup {
    struct pool *pool;
    struct finding *findings;
    size_t count;
};

/* `remedy` may be NULL or empty. */
void checkup_add(struct checkup *checkup, const char *subject, enum finding_level level,
                 const char *remedy, const char *format, ...) PRINTF_LIKE(5, 6);
bool checkup_is_healthy(const struct checkup *checkup);
const char *finding_level_name(enum finding_level level);
