#include "agent/vitals/figures.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"

#define LARGEST_STEP 1e15
#define AMONG(word, ...) text_is_among(word, (const char *[]){__VA_ARGS__, NULL})

/* What one line says. */
struct findings {
    double step, total, bar_done, bar_total, loss, rate;
    bool has_loss, names_loss;
    const char *rate_unit;
};

static bool is_in_word(char c)
{
    return isalnum((unsigned char)c) || c == '_';
}

/* With any commas between its thousands. Returns where it ends, or NULL. */
static const char *read_count(const char *at, double *count)
{
    if (!isdigit((unsigned char)*at))
        return NULL;
    for (*count = 0; isdigit((unsigned char)*at);) {
        *count = fmin(*count * 10 + (*at++ - '0'), LARGEST_STEP);
        at += *at == ',' && strspn(at + 1, "0123456789") == 3;
    }
    return *at == '.' && isdigit((unsigned char)at[1]) ? NULL : at;
}

/* What stands between a name and its value. NULL if nothing does. */
static const char *skip_separator(const char *at)
{
    const char *after = at + strspn(at, "\"' :=[(\t");
    return after == at ? NULL : text_after(after, "tensor(") ? after + strlen("tensor(") : after;
}

static void find_step(const char *value, struct findings *found)
{
    double step;
    const char *end = isnan(found->step) ? read_count(value, &step) : NULL;
    if (!end || is_in_word(*end))
        return;
    found->step = step;
    end += strspn(end, " ");
    const char *total = *end == '/' ? end + 1 : text_after(end, "of ");
    if (total)
        read_count(total + strspn(total, " "), &found->total);
}

static void find_loss(const char *value, bool is_plain, struct findings *found)
{
    char *end;
    double loss = strtod(value, &end);
    if (end == value || is_in_word(*end) || found->names_loss || (found->has_loss && !is_plain))
        return;
    found->loss = loss;
    found->has_loss = true;
    found->names_loss = is_plain;
}

static void find_named(const char *line, struct findings *found)
{
    char word[24], before[24] = "";
    for (const char *at = line; *at; at += *at != '\0') {
        size_t length = 0;
        while (is_in_word(at[length]))
            length++;
        if (!length)
            continue;
        text_copy(word, MIN(length + 1, sizeof word), at);
        at += length;
        const char *value = skip_separator(at);
        bool is_aside = AMONG(before, "val", "valid", "validation", "eval", "test", "best", "dev");
        if (value && AMONG(word, "step", "global_step", "iter", "iteration"))
            find_step(value, found);
        if (value && !is_aside &&
            AMONG(word, "loss", "train_loss", "training_loss", "train_loss_step"))
            find_loss(value, text_equal(word, "loss"), found);
        text_copy(before, sizeof before, *at == ' ' || *at == '/' ? word : "");
    }
}

/* The number just before `unit`, or else just after it. */
static double number_beside(const char *line, const char *unit, size_t length)
{
    const char *end = unit - (unit > line && unit[-1] == ' '), *start = end;
    while (start > line && strchr("0123456789.", start[-1]))
        start--;
    const char *after = unit + length + strspn(unit + length, "ec");
    if (*after == ':' || *after == '=' || start == end)
        start = skip_separator(after);
    return start && isdigit((unsigned char)*start) ? strtod(start, NULL) : NAN;
}

static void find_rate(const char *line, struct findings *found)
{
    static const struct {
        const char *printed, *unit;
    } known[] = {{"tokens/s", "tokens"}, {"tok/s", "tokens"}, {"samples/s", "samples"},
                 {"img/s", "samples"},   {"it/s", "it"},      {"steps/s", "it"},
                 {"step/s", "it"},       {"batch/s", "it"},   {"s/it", "it"}};
    for (size_t i = 0; i < COUNT_OF(known) && !found->rate_unit; i++) {
        const char *unit = strstr(line, known[i].printed);
        double rate = unit ? number_beside(line, unit, strlen(known[i].printed)) : NAN;
        if (rate > 0 && isfinite(rate)) {
            found->rate = text_equal(known[i].printed, "s/it") ? 1 / rate : rate;
            found->rate_unit = known[i].unit;
        }
    }
}

/* tqdm's "LABEL: 40%|####   | 40/100 [00:04<00:06, 9.8it/s]". Returns false for one of other work.
 */
static bool find_bar(const char *line, struct findings *found)
{
    static const char *const asides[] = {"val",    "eval",  "test",      "sanity",   "predict",
                                         "map",    "load",  "download",  "fetching", "writing",
                                         "filter", "token", "generating"};
    const char *bar = strstr(line, "%|"), *counts = bar ? strchr(bar + 2, '|') : NULL;
    if (!counts)
        return true;
    for (size_t i = 0; i < COUNT_OF(asides); i++) {
        const char *aside = strstr(line, asides[i]);
        if (aside && aside < bar)
            return false;
    }
    const char *end = read_count(counts + 1 + strspn(counts + 1, " "), &found->bar_done);
    end = end && *end == '/' ? read_count(end + 1, &found->bar_total) : NULL;
    return end && text_after(end, " [") && !strstr(end, "b/s");
}

/* A shorter bar within an unfinished one is an evaluation. */
static bool follow_bar(struct figure_reader *reader, const struct findings *found)
{
    if (reader->bar_done < reader->bar_total && found->bar_total < reader->bar_total)
        return false;
    reader->bar_done = found->bar_done;
    reader->bar_total = found->bar_total;
    if (!reader->counts_steps)
        reader->figures.step = found->bar_done;
    if (!reader->counts_steps || reader->figures.step <= found->bar_total)
        reader->figures.total = found->bar_total;
    return true;
}

static bool take_usual(struct figure_reader *reader, const char *line)
{
    struct findings found = {NAN, NAN, NAN, NAN, NAN, .rate = NAN};
    struct figures *figures = &reader->figures;
    if (!find_bar(line, &found) || (!isnan(found.bar_total) && !follow_bar(reader, &found)))
        return false;
    find_named(line, &found);
    found.has_loss &= found.names_loss || !reader->names_loss;
    if (!isnan(found.step)) {
        figures->step = found.step;
        figures->total = isnan(found.total) ? figures->total : found.total;
        reader->counts_steps |= found.has_loss || !isnan(found.total);
    }
    if (found.has_loss) {
        figures->loss = found.loss;
        figures->has_loss = true;
        reader->names_loss |= found.names_loss;
    }
    bool has_any = found.has_loss || !isnan(found.step) || !isnan(found.bar_total);
    if (has_any)
        find_rate(line, &found);
    if (found.rate_unit) {
        figures->rate = found.rate;
        text_copy(figures->rate_unit, sizeof figures->rate_unit, found.rate_unit);
    }
    return has_any;
}

static bool take_line(struct figure_reader *reader, char *line)
{
    struct figures *figures = &reader->figures;
    bool has_any = false;
    for (size_t i = 0; i < reader->metric_count; i++)
        has_any |= metric_find(&reader->metrics[i], line, &figures->values[i]);
    for (char *at = line; *at; at++)
        *at = (char)(*at >= 'A' && *at <= 'Z' ? *at - 'A' + 'a' : *at);
    if (strstr(line, "loss") || strstr(line, "step") || strstr(line, "iter") || strstr(line, "%|"))
        has_any |= take_usual(reader, line);
    for (size_t i = 0; i < reader->metric_count && has_any; i++) {
        const char *name = reader->metrics[i].name;
        if (text_equal(name, "step") || text_equal(name, "total"))
            *(*name == 's' ? &figures->step : &figures->total) = figures->values[i];
        if (text_equal(name, "loss")) {
            figures->has_loss =
                !isnan(figures->values[i]) || metric_find(&reader->metrics[i], line, &(double){0});
            figures->loss = figures->values[i];
        }
    }
    if (figures->has_loss && !isfinite(figures->loss) && !reader->bad.is_seen)
        reader->bad = (struct bad_loss){true, figures->loss, figures->step};
    return has_any;
}

bool figure_reader_take(struct figure_reader *reader, const char *text, size_t size)
{
    char line[FIGURES_LINE_LIMIT + 1] = "";
    size_t length = 0;
    bool has_any = false;
    reader->bad.is_seen = false;
    for (size_t at = 0; at <= size; at++) {
        if (at == size || text[at] == '\n' || text[at] == '\r') {
            line[length] = '\0';
            has_any |= length && take_line(reader, line);
            length = 0;
        } else if (text[at] == '\033') { /* a colour */
            while (at + 1 < size && text[at + 1] != '\n' && !isalpha((unsigned char)text[at]))
                at++;
        } else if (length < FIGURES_LINE_LIMIT && text[at]) {
            line[length++] = text[at];
        }
    }
    return has_any;
}

static struct figures figures_unknown(void)
{
    struct figures figures = {NAN, NAN, NAN, .rate = NAN};
    for (size_t i = 0; i < METRIC_LIMIT; i++)
        figures.values[i] = NAN;
    return figures;
}

void figure_reader_open(struct figure_reader *reader, char *const *metrics, size_t count)
{
    *reader = (struct figure_reader){.figures = figures_unknown()};
    for (size_t i = 0; i < MIN(count, METRIC_LIMIT); i++)
        reader->metric_count += metric_compile(metrics[i], &reader->metrics[reader->metric_count],
                                               &(struct dt_err){0}) == 0;
}

void figure_reader_close(struct figure_reader *reader)
{
    while (reader->metric_count)
        regfree(&reader->metrics[--reader->metric_count].pattern);
}
