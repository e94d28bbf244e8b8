#include "lib/job/metric.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "common/buf.h"
#include "common/env.h"
#include "common/text.h"

#define EXAMPLE "--metric 'accuracy=acc: ([0-9.]+)'"

enum {
    PATTERN_LIMIT = 256,
    DOUBLING_LIMIT = 6
};

/* regcomp() copies what a + repeats, so each one on a group or a repetition may double its size. */
static size_t count_doublings(const char *pattern)
{
    size_t count = 0;
    for (const char *at = pattern; *at; at++)
        count += at[1] == '+' && strchr(")+*?", *at);
    return count;
}

/* Refuses what would make matching slow, as every line of output is tried. */
static int translate(const char *pattern, struct buf *out, struct dt_err *err)
{
    bool is_in_brackets = false;
    for (const char *at = pattern; *at; at++) {
        if (!is_in_brackets && (*at == '{' || (*at == '\\' && isdigit((unsigned char)at[1]))))
            return dt_fail(err, DT_EUSAGE, "+ or *, and \\{ for a brace",
                           "counts and back-references are not supported");
        if (*at == '\\' && at[1] == 'd')
            buf_add_text(out, is_in_brackets ? "0-9" : "[0-9]");
        else if (*at == '\\' && at[1] && is_in_brackets)
            buf_add(out, at + 1, 1);
        else
            buf_add(out, at, *at == '\\' && at[1] ? 2 : 1);
        is_in_brackets = *at == '[' || (is_in_brackets && *at != ']');
        at += *at == '\\' && at[1];
    }
    return 0;
}

int metric_compile(const char *given, struct metric *metric, struct dt_err *err)
{
    AUTO(buf_free) struct buf pattern = {0};
    size_t length = env_name_length(given);
    if (!length || length > METRIC_NAME_LIMIT || given[length] != '=' ||
        strlen(given + length + 1) > PATTERN_LIMIT)
        return dt_fail(err, DT_EUSAGE, EXAMPLE,
                       "--metric takes NAME=REGEX, of at most %d and %d characters",
                       METRIC_NAME_LIMIT, PATTERN_LIMIT);
    text_copy(metric->name, length + 1, given);
    if (translate(given + length + 1, &pattern, err) < 0)
        return dt_wrap(err, "--metric %s", metric->name);
    if (count_doublings(buf_text(&pattern)) > DOUBLING_LIMIT)
        return dt_fail(err, DT_EUSAGE, NULL, "--metric %s: at most %d groups may be followed by +",
                       metric->name, DOUBLING_LIMIT);
    int problem = regcomp(&metric->pattern, buf_text(&pattern), REG_EXTENDED);
    char why[100] = "it needs a group in parentheses, around the number";
    if (!problem && metric->pattern.re_nsub)
        return 0;
    if (problem)
        regerror(problem, &metric->pattern, why, sizeof why);
    else
        regfree(&metric->pattern);
    return dt_fail(err, DT_EUSAGE, EXAMPLE, "--metric %s: %s", metric->name, why);
}

int metrics_check(char *const *given, size_t count, struct dt_err *err)
{
    if (count > METRIC_LIMIT)
        return dt_fail(err, DT_EUSAGE, NULL, "--metric may be given %d times", METRIC_LIMIT);
    for (size_t i = 0; i < count; i++) {
        struct metric metric;
        if (metric_compile(given[i], &metric, err) < 0)
            return -1;
        regfree(&metric.pattern);
        for (size_t k = 0; k < i; k++)
            if (strncmp(given[k], given[i], strlen(metric.name) + 1) == 0)
                return dt_fail(err, DT_EUSAGE, NULL, "--metric %s is given twice", metric.name);
    }
    return 0;
}

bool metric_find(const struct metric *metric, const char *line, double *value)
{
    regmatch_t groups[2];
    char number[64], *end;
    if (regexec(&metric->pattern, line, COUNT_OF(groups), groups, 0) != 0 || groups[1].rm_so < 0)
        return false;
    text_copy(number, MIN(sizeof number, (size_t)(groups[1].rm_eo - groups[1].rm_so) + 1),
              line + groups[1].rm_so);
    double found = strtod(number, &end);
    *value = end > number ? found : *value;
    return end > number;
}
