#include "coordinator/sweep/table.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/env.h"
#include "common/text.h"
#include "coordinator/results/output_folder.h"
#include "coordinator/runs/record.h"
#include "coordinator/runs/run.h"
#include "coordinator/sweep/book.h"
#include "coordinator/ui/say.h"
#include "coordinator/ui/table.h"
#include "lib/job/job_state.h"

#define CSV_NAME "trials.csv"

enum {
    MOST_ROWS_PRINTED = 50,
    CELL_WIDTH = 30
};

static bool has_ended(Dt__TrialState state)
{
    return state != DT__TRIAL_STATE__TRIAL_STATE_QUEUED &&
           state != DT__TRIAL_STATE__TRIAL_STATE_RUNNING &&
           state != DT__TRIAL_STATE__TRIAL_STATE_ELSEWHERE;
}

void trial_set_metrics(cJSON *trial, const Dt__Progress *progress)
{
    cJSON_DeleteItemFromObject(trial, "metrics");
    cJSON *metrics = json_add_object(trial, "metrics");
    if (!progress)
        return;
    if (!isnan(progress->step))
        json_add_number(metrics, "step", progress->step);
    if (progress->has_loss)
        json_add_number(metrics, "loss", progress->loss);
    if (progress->has_validation_loss)
        json_add_number(metrics, "val_loss", progress->validation_loss);
    for (size_t i = 0; i < progress->n_metrics; i++) {
        const char *name = progress->metrics[i]->name;
        if (*name && !name[env_name_length(name)] && !json_get(metrics, name))
            json_add_number(metrics, name, progress->metrics[i]->value);
    }
}

cJSON *trial_to_json(const Dt__Trial *trial, const Dt__StoredTrial *record, const char *results)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *name = trial_name(&pool, trial->number);
    const char *folder = results ? path_join(&pool, results, name) : NULL;
    cJSON *json = cJSON_CreateObject();
    json_add_text(json, "id", name);
    cJSON *params = json_add_object(json, "params");
    for (size_t i = 0; i < trial->n_params; i++) {
        char *rest = pool_string(&pool, trial->params[i]);
        const char *parameter = text_printable(&pool, text_split(&rest, '='));
        AUTO(buf_free) struct buf value = {0};
        buf_add_text(&value, rest ? rest : "");
        json_add_bytes(params, parameter, &value);
    }
    bool has_exited = record->state == DT__TRIAL_STATE__TRIAL_STATE_SUCCEEDED ||
                      record->state == DT__TRIAL_STATE__TRIAL_STATE_FAILED;
    json_add_text(json, "state", trial_state_name(record->state));
    json_add_number(json, "exit_code", has_exited ? record->exit_code : NAN);
    trial_set_metrics(json, record->progress);
    json_add_number(json, "dollars", trial_dollars(record));
    json_add_text(json, "folder",
                  has_ended(record->state) && folder && file_exists(folder) ? folder : NULL);
    double seconds = 0, restarts = 0;
    for (size_t i = 0; i < record->n_turns; i++) {
        seconds += (double)record->turns[i]->ran_ms / 1000;
        restarts += record->turns[i]->restarts;
    }
    json_add_number(json, "seconds", seconds);
    json_add_number(json, "restarts", restarts);
    json_add_number(json, "moves", (double)MAX(record->n_turns, 1) - 1);
    json_add_number(json, "node", record->n_turns ? record->turns[record->n_turns - 1]->node : NAN);
    json_add_text(json, "cause", record->cause);
    return json;
}

struct ranked {
    cJSON *json;
    int group; /* a trial that has failed, or has no score, beats none that has one */
    double score;
    uint32_t number;
};

static int compare_ranks(const void *left, const void *right)
{
    const struct ranked *a = left, *b = right;
    if (a->group != b->group)
        return a->group - b->group;
    if (a->score != b->score)
        return a->score < b->score ? -1 : 1;
    return (a->number > b->number) - (a->number < b->number);
}

cJSON *trials_to_json(const char *key, const Dt__StoredSweep *book, bool is_at_work,
                      struct trial_counts *counts)
{
    AUTO(pool_free) struct pool pool = {0};
    struct ranked *ranked = POOL_NEW(&pool, struct ranked, book->n_chosen + 1);
    struct trial_counts own = {0};
    for (size_t i = 0; i < book->n_chosen; i++) {
        AUTO(pool_free) struct pool scratch = {0};
        const Dt__Trial *trial = book_find_trial(book, book->chosen[i]);
        if (!trial)
            continue;
        Dt__StoredTrial *record = book_load_trial(&scratch, key, trial->number);
        if (record->state == DT__TRIAL_STATE__TRIAL_STATE_RUNNING && !is_at_work)
            record->state = DT__TRIAL_STATE__TRIAL_STATE_STOPPED;
        bool has_failed = record->state == DT__TRIAL_STATE__TRIAL_STATE_FAILED;
        double score = progress_figure(record->progress, book->score);
        ranked[own.all++] = (struct ranked){trial_to_json(trial, record, book->folder),
                                            *book->score ? 2 * has_failed + !isfinite(score) : 0,
                                            !isfinite(score)  ? 0
                                            : book->maximizes ? -score
                                                              : score,
                                            trial->number};
        own.failed += has_failed;
        own.unfinished += !has_failed && !trial_is_done(record->state);
    }
    qsort(ranked, own.all, sizeof *ranked, compare_ranks);
    cJSON *all = cJSON_CreateArray();
    for (size_t i = 0; i < own.all; i++)
        cJSON_AddItemToArray(all, ranked[i].json);
    if (counts)
        *counts = own;
    return all;
}

cJSON *trials_of_run(const Dt__StoredRun *record)
{
    AUTO(pool_free) struct pool pool = {0};
    const Dt__StoredSweep *book =
        record && *record->sweep ? book_load(&pool, record->sweep, &(struct dt_err){0}) : NULL;
    if (!book)
        return NULL;
    const Dt__StoredRun *latest = record_load(&pool, book->run_id);
    bool is_at_work = latest && !run_of_record(&pool, latest).is_finished;
    return trials_to_json(record->sweep, book, is_at_work, NULL);
}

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
        printf("best        %s (%s), with %s %s\n", json_text(best, "id", ""),
               text_printable(pool, trial_params_text(pool, best)), book->score,
               metric_text(pool, score, "", 5));
    else
        printf("best        none, as no trial has ended well and printed %s; --metric says how to "
               "find it\n",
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
        printf("and %d more, in " CSV_NAME "\n", cJSON_GetArraySize(trials) - MOST_ROWS_PRINTED);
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
        output_folder_vacate(&output, CSV_NAME, err) < 0 ||
        file_replace(path_join(&pool, book->folder, CSV_NAME), out.data, out.len, 0644,
                     SURVIVES_CRASH, err) < 0)
        return -1;
    output_folder_claim(&output, CSV_NAME);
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
