/* A figure that --metric NAME=REGEX picks out of a line. */
#pragma once

#include <regex.h>

#include "common/err.h"

enum {
    METRIC_LIMIT = 8,
    METRIC_NAME_LIMIT = 32
};

struct metric {
    char name[METRIC_NAME_LIMIT + 1];
    regex_t pattern; /* its first group is the number */
};

/* POSIX's extended syntax, with \d too. After success, end it with regfree(). */
int metric_compile(const char *given, struct metric *metric, struct dt_err *err);
int metrics_check(char *const *given, size_t count, struct dt_err *err);
bool metric_find(const struct metric *metric, const char *line, double *value);
