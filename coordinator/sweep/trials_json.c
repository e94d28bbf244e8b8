#include "coordinator/sweep/trials_json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/env.h"
#include "common/text.h"
#include "coordinator/runs/record.h"
#include "coordinator/runs/run.h"
#include "coordinator/sweep/book.h"
#include "lib/job/job_state.h"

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
    json_add_number(json, "exit_code", has_exited ? (double)record->exit_code : NAN);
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
    json_add_number(json, "node",
                    record->n_turns ? (double)record->turns[record->n_turns - 1]->node : NAN);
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
