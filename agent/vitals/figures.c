#include "agent/vitals/figures.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"

#define LARGEST_STEP 1e15
#define DIGITS "0123456789"
#define RICH_DOT " • "
#define AMONG(word, ...) text_is_among(word, (const char *[]){__VA_ARGS__, NULL})

/* What one line says. */
struct findings {
    double step, total, bar_done, bar_total, loss, rate;
    double counted, counted_total; /* as in "[50/1251]" */
    enum loss_name loss_name;
    bool has_any_loss; /* if only a part, such as loss_d */
    bool has_epoch, is_labelled_training;
    const char *rate_unit;
    double validation_loss;
    bool has_validation_loss, is_of_test_set;
    bool follows_best; /* the word before, as in "best val loss" */
};

static bool is_in_word(char c)
{
    return isalnum((unsigned char)c) || c == '_';
}

static const char *skip_spaces(const char *at)
{
    return at + strspn(at, " ");
}

/* Digits, with any commas between their thousands. Returns where they end, or NULL. */
static const char *read_digits(const char *at, double *count)
{
    size_t first_group = strspn(at, DIGITS);
    bool may_have_commas = first_group <= 3 && *at != '0';
    if (!first_group)
        return NULL;
    for (*count = 0; isdigit((unsigned char)*at);) {
        *count = fmin(*count * 10 + (*at++ - '0'), LARGEST_STEP);
        at += may_have_commas && *at == ',' && strspn(at + 1, DIGITS) == 3;
    }
    return at;
}

static const char *read_count(const char *at, double *count)
{
    at = read_digits(at, count);
    return at && *at == '.' && isdigit((unsigned char)at[1]) ? NULL : at;
}

static const char *read_number(const char *at, double *number)
{
    char *end;
    double whole;
    *number = strtod(at, &end);
    const char *grouped_end = read_digits(at + (*at == '-'), &whole);
    if (!grouped_end || grouped_end <= end)
        return end == at ? NULL : end;
    bool has_fraction = *grouped_end == '.' && isdigit((unsigned char)grouped_end[1]);
    *number = copysign(whole + (has_fraction ? strtod(grouped_end, &end) : 0), *number);
    return has_fraction ? end : grouped_end;
}

/* "50/1251", or Lightning's "50/?" and "50/--" for data of unknown length. */
static const char *read_counter(const char *at, double *done, double *total)
{
    at = read_count(skip_spaces(at), done);
    if (!at || *(at = skip_spaces(at)) != '/')
        return NULL;
    at = skip_spaces(at + 1);
    *total = NAN;
    return strspn(at, "?-") ? at + strspn(at, "?-") : read_count(at, total);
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
    end = skip_spaces(end);
    const char *total = *end == '/' ? end + 1 : text_after(end, "of ");
    if (total)
        read_count(skip_spaces(total), &found->total);
}

static enum loss_name name_of_loss(const char *word)
{
    if (text_equal(word, "loss"))
        return PLAIN_LOSS;
    if (AMONG(word, "total_loss", "loss_total", "train_total_loss", "loss_step", "train_loss_step"))
        return WHOLE_LOSS;
    return AMONG(word, "train_loss", "training_loss", "loss_train", "avg_loss", "mean_loss")
               ? AVERAGE_LOSS
               : NO_LOSS;
}

static void find_loss(const char *word, const char *value, struct findings *found)
{
    double loss;
    const char *end = read_number(value, &loss);
    if (!end || is_in_word(*end))
        return;
    found->has_any_loss = true;
    if (name_of_loss(word) > found->loss_name) {
        found->loss = loss;
        found->loss_name = name_of_loss(word);
    }
}

/* Not detectron2's date, "[12/31 10:00:00]". The last one counts, as in "[1/25][50/1583]". */
static void find_bracketed(const char *inside, const char *label, struct findings *found)
{
    double done, total;
    const char *end = read_counter(inside, &done, &total);
    if (!end || done > total || !strchr("](", *skip_spaces(end)) || !*skip_spaces(end) ||
        AMONG(label, "epoch", "rank", "node", "gpu", "worker", "fold"))
        return;
    found->counted = done;
    found->counted_total = total;
}

static bool means_evaluation(const char *word)
{
    return AMONG(word, "val", "valid", "validate", "validating", "validation", "eval", "evaluate",
                 "evaluating", "evaluation", "test", "testing", "sanity", "predicting");
}

/* `heading` is the word for evaluation that covers this place in the line, or "". */
static void find_validation_loss(const char *word, const char *heading, const char *value,
                                 struct findings *found)
{
    bool is_named = AMONG(word, "val_loss", "valid_loss", "validation_loss", "eval_loss",
                          "dev_loss", "test_loss", "loss_val", "val_loss_epoch");
    bool is_covered = *heading && AMONG(word, "loss", "avg_loss", "mean_loss");
    bool is_of_test_set = text_after(is_named ? word : heading, "test");
    double loss;
    const char *end = is_named || is_covered ? read_number(value, &loss) : NULL;
    if (!end || is_in_word(*end) || (found->has_validation_loss && !found->is_of_test_set))
        return;
    found->validation_loss = loss;
    found->has_validation_loss = true;
    found->is_of_test_set = is_of_test_set;
}

/* As in "Test: " and "Epoch(val)", and not in a path or a setting. */
static bool stands_alone(const char *line, const char *word, const char *end)
{
    return (word == line || strchr(" \t[(|*>", word[-1])) && strchr(" \t:)]|", *end);
}

/* A word for evaluation covers the loss that it names, or else all up to a word for training. */
static void find_named(const char *line, struct findings *found)
{
    char word[24], label[24] = "", heading[24] = "";
    bool is_evaluation = false, follows_label = false;
    for (const char *at = line; *at;) {
        const char *start = at;
        while (is_in_word(*at))
            at++;
        if (at == start) {
            if (*at++ == '[' && !is_evaluation)
                find_bracketed(at, label, found);
            continue;
        }
        text_copy(word, MIN((size_t)(at - start) + 1, sizeof word), start);
        const char *value = skip_separator(at), *before = follows_label ? label : "";
        const char *covering = means_evaluation(before) ? before : is_evaluation ? heading : "";
        if (value && !text_equal(before, "best") && !(*covering && found->follows_best))
            find_validation_loss(word, covering, value, found);
        found->follows_best = text_equal(before, "best");
        if (value && strstr(word, "loss") && !text_after(word, "val_")) {
            bool is_aside = means_evaluation(before) || AMONG(before, "best", "dev");
            if (!is_aside && (!is_evaluation || text_after(word, "train")))
                find_loss(word, value, found);
            is_evaluation &= !is_aside;
        } else if (value && AMONG(word, "step", "global_step", "iter", "iteration")) {
            if (!is_evaluation && !text_equal(before, "per"))
                find_step(value, found);
        }
        bool means_training = AMONG(word, "train", "training");
        if (stands_alone(line, start, at) && (means_training || means_evaluation(word))) {
            is_evaluation = !means_training;
            text_copy(heading, sizeof heading, word);
        }
        found->has_epoch |= text_equal(word, "epoch");
        found->is_labelled_training |= isnan(found->counted) && stands_alone(line, start, at) &&
                                       (means_training || text_equal(word, "epoch"));
        text_copy(label, sizeof label, word);
        follows_label = *at == ' ' || *at == '/';
    }
}

/* The number just before `unit`, or else just after it. */
static double number_beside(const char *line, const char *unit, size_t length)
{
    const char *end = unit - (unit > line && unit[-1] == ' '), *start = end;
    while (start > line && strchr(DIGITS ".,", start[-1]))
        start--;
    const char *after = unit + length + strspn(unit + length, "econd");
    double number;
    if (!strchr(":=\"'", *after) || !*after) {
        /* A comma may also part it from the figure before. */
        for (; start < end; start += strcspn(start, ",") + 1)
            if (read_number(start, &number) == end)
                return number;
    }
    start = skip_separator(after);
    return start && read_number(start, &number) ? number : NAN;
}

static void find_rate(const char *line, struct findings *found)
{
    static const struct {
        const char *printed, *unit;
    } known[] = {{"tokens/s", "tokens"}, {"tok/s", "tokens"},      {"tokens_per_s", "tokens"},
                 {"tps", "tokens"},      {"samples/s", "samples"}, {"images/s", "samples"},
                 {"img/s", "samples"},   {"it/s", "it"},           {"steps/s", "it"},
                 {"step/s", "it"},       {"batch/s", "it"},        {"s/it", "it"},
                 {"/s ", "samples"} /* timm's */};
    for (size_t i = 0; i < COUNT_OF(known) && !found->rate_unit; i++) {
        const char *unit = strstr(line, known[i].printed);
        if (!unit || (unit > line && isalpha((unsigned char)unit[-1])))
            continue;
        double rate = number_beside(line, unit, strlen(known[i].printed));
        rate = text_equal(known[i].printed, "s/it") ? 1 / rate : rate;
        if (rate > 0 && isfinite(rate)) {
            found->rate = rate;
            found->rate_unit = known[i].unit;
        }
    }
}

/* Where "40/100" is in tqdm's "LABEL: 40%|####   | 40/100 [00:04<00:06, 9.8it/s]". */
static const char *tqdm_counter(const char *line)
{
    const char *bar = strstr(line, "%|");
    bar = bar || !strstr(line, "/? [") ? bar : strstr(line, " |");
    const char *end = bar ? strchr(bar + 2, '|') : NULL;
    return end ? end + 1 : NULL;
}

/* And in Lightning's Rich bar, "LABEL ━━━╸    40/100 0:00:04 • 0:00:06 9.80it/s". */
static const char *rich_counter(const char *line)
{
    const char *at = strstr(line, RICH_DOT);
    static const char *const backwards[] = {DIGITS ":-", " ", DIGITS "/-"};
    for (size_t i = 0; at && i < COUNT_OF(backwards); i++)
        while (at > line && strchr(backwards[i], at[-1]))
            at--;
    return at && read_counter(at, &(double){0}, &(double){0}) ? at : NULL;
}

/* Returns false for a bar of other work. */
static bool find_bar(const char *line, struct findings *found)
{
    static const char *const asides[] = {"val",    "eval",  "test",      "sanity",   "predict",
                                         "map",    "load",  "download",  "fetching", "writing",
                                         "filter", "token", "generating"};
    const char *of_tqdm = tqdm_counter(line), *counter = of_tqdm ? of_tqdm : rich_counter(line);
    if (!counter)
        return true;
    for (size_t i = 0; i < COUNT_OF(asides); i++) {
        const char *aside = strstr(line, asides[i]);
        if (aside && aside < counter)
            return false;
    }
    const char *end = read_counter(counter, &found->bar_done, &found->bar_total);
    return end && (!of_tqdm || text_after(end, " [")) && !strstr(end, "b/s");
}

static void follow_counter(struct figure_reader *reader, double done, double total)
{
    reader->is_in_shorter_bar = reader->has_second_phase = false;
    reader->bar_done = done;
    reader->bar_total = total;
    if (!reader->counts_steps)
        reader->figures.step = done;
    if (!reader->counts_steps || reader->figures.step <= total)
        reader->figures.total = total;
}

/* A shorter bar within an unfinished one is an evaluation. So is one that follows the training's,
 * until a training loss shows it to be a second phase. */
static bool is_evaluations_bar(struct figure_reader *reader, const char *line, double total)
{
    if (!(total < reader->bar_total))
        return false;
    if (reader->bar_done < reader->bar_total)
        return true;
    bool is_bare = !strstr(line, "loss") && !strstr(line, "epoch") && !strstr(line, "train");
    reader->is_in_shorter_bar = reader->figures.has_loss && is_bare && !reader->has_second_phase;
    return reader->is_in_shorter_bar;
}

static bool take_usual(struct figure_reader *reader, const char *line)
{
    struct findings found = {NAN, NAN, NAN, NAN, NAN, NAN, NAN, .counted_total = NAN};
    struct figures *figures = &reader->figures;
    if (!find_bar(line, &found) || is_evaluations_bar(reader, line, found.bar_total))
        return false;
    find_named(line, &found);
    bool has_bar = !isnan(found.bar_done);
    /* Compilers count in brackets too. */
    bool has_counter = !has_bar && !isnan(found.counted) && isnan(found.step) &&
                       (found.has_any_loss || found.is_labelled_training);
    if (has_bar)
        follow_counter(reader, found.bar_done, found.bar_total);
    if (has_counter)
        follow_counter(reader, found.counted, found.counted_total);
    reader->steps_wrap |= !reader->counts_steps &&
                          (has_counter || (found.has_epoch && found.bar_done == found.bar_total));
    bool has_loss = found.loss_name && found.loss_name >= reader->loss_name;
    if (!isnan(found.step)) {
        figures->step = found.step;
        figures->total = isnan(found.total) ? figures->total : found.total;
        reader->counts_steps |= has_loss || !isnan(found.total);
    }
    if (has_loss) {
        figures->loss = found.loss;
        figures->has_loss = true;
        reader->loss_name = found.loss_name;
        reader->has_second_phase |= reader->is_in_shorter_bar;
    }
    bool validates = found.has_validation_loss && !(found.is_of_test_set && reader->has_validated);
    if (validates) {
        figures->validation_loss = found.validation_loss;
        figures->has_validation_loss = true;
        reader->has_validated |= !found.is_of_test_set;
    }
    bool has_any = has_loss || !isnan(found.step) || has_bar || has_counter;
    if (has_any)
        find_rate(line, &found);
    if (found.rate_unit) {
        figures->rate = found.rate;
        text_copy(figures->rate_unit, sizeof figures->rate_unit, found.rate_unit);
    }
    return has_any || validates;
}

/* Most lines are spared the closer look. */
static bool may_have_figures(const char *line)
{
    static const char *const signs[] = {"loss", "step", "iter", "epoch", "train", "%|", RICH_DOT};
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        if (strstr(line, signs[i]))
            return true;
    return false;
}

static bool take_line(struct figure_reader *reader, char *line)
{
    struct figures *figures = &reader->figures;
    bool has_any = false;
    for (size_t i = 0; i < reader->metric_count; i++)
        has_any |= metric_find(&reader->metrics[i], line, &figures->values[i]);
    for (char *at = line; *at; at++)
        *at = (char)(*at >= 'A' && *at <= 'Z' ? *at - 'A' + 'a' : *at);
    if (may_have_figures(line))
        has_any |= take_usual(reader, line);
    for (size_t i = 0; i < reader->metric_count && has_any; i++) {
        const char *name = reader->metrics[i].name;
        if (text_equal(name, "step") || text_equal(name, "total"))
            *(*name == 's' ? &figures->step : &figures->total) = figures->values[i];
        if (text_equal(name, "val_loss") && !isnan(figures->values[i])) {
            figures->validation_loss = figures->values[i];
            figures->has_validation_loss = true;
        }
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

bool figure_reader_take_results(struct figure_reader *reader, const char *text, size_t size)
{
    struct figures before = reader->figures, *figures = &reader->figures;
    bool has_any = figure_reader_take(reader, text, size);
    before.validation_loss = figures->validation_loss;
    before.has_validation_loss = figures->has_validation_loss;
    memcpy(before.values, figures->values, sizeof before.values);
    *figures = before;
    return has_any;
}

static struct figures figures_unknown(void)
{
    struct figures figures = {NAN, NAN, NAN, .rate = NAN, .validation_loss = NAN};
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
