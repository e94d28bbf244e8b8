/* A file that lists trials: CSV with a header, or JSON Lines. Every value is kept as it is spelled.
 */
#pragma once

#include "common/err.h"
#include "common/pool.h"

/* Each row is a list of NAME=value. */
struct rows {
    struct strings *items;
    size_t count;
};

enum {
    PARAMETER_LIMIT = 100,
    PARAMETER_VALUE_LIMIT = 4096
};

/* Every failure is DT_EUSAGE, and names its line. */
int trials_file_read(struct pool *pool, const char *path, struct rows *rows, struct dt_err *err);
int trials_parse(struct pool *pool, const char *text, struct rows *rows, struct dt_err *err);

/* For the readers of both forms, and of --grid. */
int parameter_check_name(const char *name, const struct strings *row, struct dt_err *err);
int parameter_add(struct pool *pool, struct strings *row, const char *name, const char *value,
                  struct dt_err *err);
int rows_add(struct pool *pool, struct rows *rows, struct strings row, struct dt_err *err);
int trials_parse_csv(struct pool *pool, const char *text, struct rows *rows, struct dt_err *err);
