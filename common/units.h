/* Numbers, sizes and durations as people type and read them. */
#pragma once

#include "common/base.h"

/* Each accepts the whole text or returns false. None accepts a negative value. */
bool parse_count(const char *text, int64_t *value);
bool parse_decimal(const char *text, double *value);
bool parse_duration(const char *text, int64_t *ms);   /* 90, 500ms, 90s, 15m, 2h, 1h30m, 7d */
bool parse_size(const char *text, int64_t *bytes);    /* 4096, 64K, 256MiB, 2G; powers of 1024 */
bool parse_quantity(const char *text, double *value); /* 124M, 1.5B, 70e9; powers of 1000 */

/* Lives until the end of the statement: printf("%s", format_size(n).text). */
struct formatted {
    char text[32];
};

struct formatted format_size(uint64_t bytes);
struct formatted format_duration(int64_t ms);
