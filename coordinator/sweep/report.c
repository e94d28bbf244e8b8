#include "coordinator/sweep/report.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "coordinator/results/output_folder.h"
#include "coordinator/sweep/book.h"
#include "coordinator/sweep/folder.h"
#include "coordinator/ui/say.h"
#include "coordinator/ui/table.h"

enum {
    MOST_ROWS_PRINTED = 50,
    CELL_WIDTH = 30
};

/* The keys that any trial has under `part`, in the order in which they first appear. */
static struct strings list_keys(struct pool *pool, const cJSON *trials, const char *part)
{
    struct strings keys = {0};
    const cJSON *trial, *item;
    cJSON_ArrayForEach (trial, trials)
        cJSON_ArrayForEach (item, json_get(trial, part))
            if (!strings_contain(&keys, item->string))
                strings_add(pool, &keys, item->string);
    return keys;
}

static const char *metric_text(struct pool *pool, const cJSON *metric, const char *absent,
                               int digits)
{
    if (!metric)
        return absent;
    if (!cJSON_IsNumber(metric))
        return text_is_among(metric->string, (const char *[]){"loss", "val_loss", NULL}) ? "nan"
                                                                                         : absent;
    return pool_printf(pool, "%.*g", text_equal(metric->string, "step") ? 15 : digits,
                       metric->valuedouble);
}

char *trial_params_text(struct pool *pool, const cJSON *trial)
{
    struct strings words = {0};
    const cJSON *item;
    cJSON_ArrayForEach (item, json_get(trial, "params"))
        strings_add(pool, &words, pool_printf(pool, "%s=%s", item->string, item->valuestring));
    return strings_join(pool, &words, " ");
}

char *trial_metrics_text(struct pool *pool, const cJSON *trial)
{
    struct strings words = {0};
    const cJSON *item;
    cJSON_ArrayForEach (item, json_get(trial, "metrics"))
        strings_add(pool, &words,
                    pool_printf(pool, "%s %s", item->string, metric_text(pool, item, "-", 5)));
    return strings_join(pool, &words, ", ");
}

/* A script that rounds what it prints may hide which is better. */
static const char *describe_tie(struct pool *pool, const cJSON *best, const char *score)
{
    double value = json_number(json_get(best, "metrics"), score, NAN);
    size_t equals = 0;
    for (const cJSON *other = best->next; other; other = other->next)
        equals += json_number(json_get(other, "metrics"), score, NAN) == value;
    return equals ? pool_printf(pool, ", which %zu other trial%s printed too", equals,
                                text_plural(equals))
                  : "";
}

static void print_verdict(struct pool *pool, const cJSON *trials, const Dt__StoredSweep *book)
{
    const cJSON *best = trials->child, *trial;
    cJSON_ArrayForEach (trial, trials)
        if (cJSON_IsString(json_get(trial, "cause")))
            printf("%s failed: %s\n", json_text(trial, "id", ""), json_text(trial, "cause", ""));
    if (!*book->score || !best)
        return;
    const cJSON *score = json_get(json_get(best, "metrics"), book->score);
    if (cJSON_IsNumber(score) && !cJSON_IsString(json_get(best, "cause")))
        printf("best        %s (%s), with %s %s%s\n", json_text(best, "id", ""),
               text_printable(pool, trial_params_text(pool, best)), book->score,
               metric_text(pool, score, "", 5), describe_tie(pool, best, book->score));
    else
        printf("best        none, as no trial has ended well and printed %s; the same command with "
               "another --best or a --metric ranks them anew\n",
               book->score);
}

static void trials_print(const cJSON *trials, const Dt__StoredSweep *book)
{
    AUTO(pool_free) struct pool pool = {0};
    struct strings params = list_keys(&pool, trials, "params"),
                   metrics = list_keys(&pool, trials, "metrics");
    struct strings headings = {0};
    STRINGS_ADD(&pool, &headings, "TRIAL", "STATE");
    strings_add_all(&pool, &headings, params.items, params.count);
    strings_add_all(&pool, &headings, metrics.items, metrics.count);
    strings_add(&pool, &headings, "COST");
    struct table table = table_new(&pool, strings_join(&pool, &headings, "|"));
    const cJSON *trial = trials->child;
    for (size_t row = 0; trial && row < MOST_ROWS_PRINTED; row++, trial = trial->next) {
        table_add(&table, "%s", json_text(trial, "id", ""));
        table_add(&table, "%s", json_text(trial, "state", ""));
        for (size_t i = 0; i < params.count; i++)
            table_add(&table, "%s",
                      text_shorten(&pool,
                                   text_printable(&pool, json_text(json_get(trial, "params"),
                                                                   params.items[i], "-")),
                                   CELL_WIDTH));
        for (size_t i = 0; i < metrics.count; i++)
            table_add(
                &table, "%s",
                metric_text(&pool, json_get(json_get(trial, "metrics"), metrics.items[i]), "-", 5));
        table_add(&table, "$%.4f", json_number(trial, "dollars", 0));
    }
    table_print(&table);
    if (trial)
        printf("and %d more, in " SWEEP_TABLE "\n", cJSON_GetArraySize(trials) - MOST_ROWS_PRINTED);
    putchar('\n');
    print_verdict(&pool, trials, book);
}

/* A spreadsheet would run a cell that begins like a formula, unless an apostrophe comes first. */
static void add_cell(struct buf *out, const char *text)
{
    char *end;
    const char *start = text + strspn(text, " \t\r\n");
    bool is_number = isfinite(strtod(text, &end)) && !*end;
    bool is_formula = *start && strchr("=+-@", *start) && !is_number;
    bool is_quoted = is_formula || strpbrk(text, ",;\"\t\r\n ");
    buf_printf(out, "%s%s", is_quoted ? "\"" : "", is_formula ? "'" : "");
    for (; *text; text++) {
        buf_add(out, text, 1);
        buf_add(out, text, *text == '"');
    }
    buf_add_text(out, is_quoted ? "\"," : ",");
}

static const char *const first_columns[] = {"id", "state", "exit_code", NULL};
static const char *const last_columns[] = {"dollars", "seconds", "restarts",
                                           "folder",  "cause",   NULL};

static void add_own_cells(struct pool *pool, struct buf *out, const char *const *columns,
                          const cJSON *trial)
{
    for (; *columns; columns++) {
        const cJSON *item = trial ? json_get(trial, *columns) : NULL;
        add_cell(out, !trial                 ? *columns
                      : cJSON_IsNumber(item) ? pool_printf(pool, "%.10g", item->valuedouble)
                                             : json_text(trial, *columns, ""));
    }
}

/* The header, if `trial` is NULL. */
static void add_row(struct buf *out, const struct strings *params, const struct strings *metrics,
                    const cJSON *trial)
{
    AUTO(pool_free) struct pool pool = {0};
    add_own_cells(&pool, out, first_columns, trial);
    for (size_t i = 0; i < params->count; i++) {
        const char *name = params->items[i];
        bool is_taken = text_is_among(name, first_columns) || text_is_among(name, last_columns) ||
                        strings_contain(metrics, name);
        add_cell(out, trial ? json_text(json_get(trial, "params"), name, "")
                            : pool_printf(&pool, "%s%s", is_taken ? "param_" : "", name));
    }
    for (size_t i = 0; i < metrics->count; i++)
        add_cell(out,
                 trial ? metric_text(&pool, json_get(json_get(trial, "metrics"), metrics->items[i]),
                                     "", 10)
                       : metrics->items[i]);
    add_own_cells(&pool, out, last_columns, trial);
    out->data[out->len - 1] = '\n';
}

static int trials_write_csv(const cJSON *trials, const Dt__StoredSweep *book, const char *key,
                            struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(buf_free) struct buf out = {0};
    AUTO(output_folder_flush) struct output_folder output = {0};
    struct strings params = list_keys(&pool, trials, "params"),
                   metrics = list_keys(&pool, trials, "metrics");
    const cJSON *trial;
    add_row(&out, &params, &metrics, NULL);
    cJSON_ArrayForEach (trial, trials)
        add_row(&out, &params, &metrics, trial);
    if (output_folder_open(&output, &pool, book->folder, key, err) < 0 ||
        output_folder_vacate(&output, SWEEP_TABLE, err) < 0 ||
        file_replace(path_join(&pool, book->folder, SWEEP_TABLE), out.data, out.len, 0644,
                     SURVIVES_CRASH, err) < 0)
        return -1;
    output_folder_claim(&output, SWEEP_TABLE);
    return 0;
}

int sweep_report(const char *key, cJSON *json)
{
    AUTO(pool_free) struct pool pool = {0};
    struct trial_counts counts;
    struct dt_err err;
    const Dt__StoredSweep *book = book_load(&pool, key, &err);
    if (!book) {
        say_error(&err);
        return 1;
    }
    cJSON *trials = trials_to_json(key, book, false, &counts);
    if (trials_write_csv(trials, book, key, &err) < 0)
        say_warning("%s", err.msg);
    if (json) {
        cJSON_AddItemToObject(json, "trials", trials);
    } else {
        trials_print(trials, book);
        cJSON_Delete(trials);
    }
    return counts.failed || counts.unfinished;
}
