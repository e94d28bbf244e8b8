/* Aligned columns. */
#pragma once

#include <stdio.h>

#include "common/pool.h"

struct table {
    struct pool *pool;
    FILE *out; /* stdout, unless changed */
    size_t columns;
    struct strings cells;
    bool fit_last_column; /* cut it to the terminal's width */
};

/* `headings` is separated by '|'. Cells then fill rows from left to right. */
struct table table_new(struct pool *pool, const char *headings);
void table_add(struct table *table, const char *format, ...) PRINTF_LIKE(2, 3);
void table_print(const struct table *table);

/* With its unit, or "-" for NaN. */
const char *figure(struct pool *pool, double value, int decimals, const char *unit);
