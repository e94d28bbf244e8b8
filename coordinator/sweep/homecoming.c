/* Making the folder of a trial that has ended. */
#include "coordinator/sweep/errands.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/text.h"
#include "coordinator/logs/archive.h"
#include "coordinator/results/fetch.h"
#include "coordinator/results/node_files.h"
#include "coordinator/results/output_folder.h"
#include "coordinator/results/run_info.h"
#include "coordinator/runs/curves.h"
#include "coordinator/sweep/book.h"
#include "coordinator/sweep/trials_json.h"
#include "coordinator/ui/say.h"

int sweep_fetch_shared_files(struct node *node, const char *results, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    Dt__ResultsRequest request = DT__RESULTS_REQUEST__INIT;
    request.without_trials = true;
    return node_files_fetch(node, &request,
                            pool_printf(&pool, "%s/node-%u", results, node->machine.index), err);
}

static void print_turn(const char *path, uint32_t node, bool is_over, struct printer *printer)
{
    AUTO(io_close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    AUTO(pool_free) struct pool pool = {0};
    bool is_whole = false;
    for (const Dt__LogBatch *batch; fd >= 0 && (batch = archive_read(fd, &pool));
         pool_free(&pool)) {
        struct log_record record;
        const char *records = (const char *)batch->records.data;
        if (batch->lost_bytes)
            printer_note_loss(printer, node, batch->lost_bytes);
        for (size_t at = 0, length;
             at < batch->records.len &&
             (length = log_record_parse(records + at, batch->records.len - at, &record));
             at += length)
            printer_take(printer, node, &record);
        is_whole = batch->caught_up;
    }
    if (is_over && !is_whole)
        printer_note_gap(printer, node);
}

void trial_print_log(const char *key, uint32_t number, struct printer *printer)
{
    AUTO(pool_free) struct pool pool = {0};
    const Dt__StoredTrial *record = book_load_trial(&pool, key, number);
    for (size_t i = 0; i < record->n_turns; i++)
        print_turn(book_log_path(&pool, key, number, i), record->turns[i]->node,
                   i + 1 < record->n_turns, printer);
}

/* What dtrain adds gives way to what the script has written. */
static const char *free_path(struct pool *pool, const char *folder, const char *name)
{
    struct stat info;
    while (lstat(path_join(pool, folder, name), &info) == 0)
        name = pool_printf(pool, "dtrain-%s", name);
    return path_join(pool, folder, name);
}

static int add_own_files(struct errand *errand, const char *draft, struct dt_err *err)
{
    struct pool *pool = errand->pool;
    const char *log_path = free_path(pool, draft, MERGED_LOG),
               *info = free_path(pool, draft, RUN_INFO_FOLDER);
    FILE *log = fopen(log_path, "w");
    if (!log)
        return dt_fail_errno(err, "cannot write %s", log_path);
    struct printer *printer = printer_new((struct printer_settings){.output = log, .notes = log});
    trial_print_log(errand->spec->sweep->key, errand->number, printer);
    bool is_written = printer_close(printer);
    if (fclose(log) != 0 || !is_written)
        return dt_fail_errno(err, "cannot write %s", log_path);
    AUTO(buf_free) struct buf curves = {0};
    AUTO(json_free)
    cJSON *json =
        trial_to_json(sweep_find_trial(errand->spec->sweep, errand->number), errand->record, NULL);
    cJSON_DeleteItemFromObject(json, "folder");
    char *printed = cJSON_Print(json);
    const char *text = pool_printf(pool, "%s\n", printed);
    cJSON_free(printed);
    curves_write_csv(&errand->curves, &curves);
    if (folder_make(info, 0777, err) < 0 ||
        file_replace(path_join(pool, info, "trial.json"), text, strlen(text), 0644, SURVIVES_CRASH,
                     err) < 0)
        return -1;
    return errand->curves.count ? file_replace(path_join(pool, info, "curves.csv"), curves.data,
                                               curves.len, 0644, SURVIVES_CRASH, err)
                                : 0;
}

static void judge_ending(const Dt__TrialReport *report, Dt__StoredTrial *record)
{
    const Dt__JobStatus *status = report->status;
    bool has_failed = status->state == DT__JOB_STATE__JOB_FAILED;
    record->exit_code = status->exit_code;
    record->cause = has_failed && status->cause ? status->cause->summary : "";
    record->last_lines = has_failed && status->cause ? status->cause->detail : "";
    if (*report->problem)
        record->cause = report->problem;
    else if (report->verdict == DT__VERDICT__VERDICT_DIVERGED && !has_failed)
        record->cause = "it diverged: its loss is not finite";
    if (has_failed || *record->cause)
        record->state = DT__TRIAL_STATE__TRIAL_STATE_FAILED;
    else if (status->state == DT__JOB_STATE__JOB_SUCCEEDED)
        record->state = DT__TRIAL_STATE__TRIAL_STATE_SUCCEEDED;
    else if (report->verdict == DT__VERDICT__VERDICT_TRAILS)
        record->state = DT__TRIAL_STATE__TRIAL_STATE_STOPPED_EARLY;
    else
        record->state = DT__TRIAL_STATE__TRIAL_STATE_STOPPED;
}

static char *draft_path(struct pool *pool, const char *results, uint32_t number)
{
    return pool_printf(pool, "%s/" OUTPUT_FOLDER_DRAFT "-%s", results, trial_name(pool, number));
}

int trial_put_in_place(const char *results, uint32_t number, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *name = trial_name(&pool, number), *draft = draft_path(&pool, results, number);
    const char *place = path_join(&pool, results, name),
               *earlier = path_join(&pool, results, "earlier");
    if (!file_exists(draft))
        return 0;
    const char *aside = pool_printf(&pool, "%s/%s-%s", earlier, name, text_random_hex(&pool, 2));
    if (file_exists(place) && (folder_make(earlier, 0777, err) < 0 || rename(place, aside) < 0))
        return dt_fail_errno(err, "cannot move %s out of the way", place);
    return rename(draft, place) < 0 ? dt_fail_errno(err, "cannot make %s", place) : 0;
}

int errand_bring_home(struct errand *errand, struct dt_err *err)
{
    const char *draft = draft_path(errand->pool, errand->results, errand->number);
    Dt__ResultsRequest request = DT__RESULTS_REQUEST__INIT;
    request.trial = errand->number;
    judge_ending(errand->report, errand->record);
    if (output_folder_make(errand->results, err) < 0 || path_remove(draft, err) < 0 ||
        folder_make(draft, 0777, err) < 0 ||
        node_files_fetch(errand->node, &request, draft, err) < 0 ||
        add_own_files(errand, draft, err) < 0 ||
        book_save_trial(errand->spec->sweep->key, errand->number, errand->record, err) < 0 ||
        trial_put_in_place(errand->results, errand->number, err) < 0)
        return -1;
    if (errand->record->state != DT__TRIAL_STATE__TRIAL_STATE_STOPPED)
        path_remove(
            book_trial_path(errand->pool, errand->spec->sweep->key, errand->number, BOOK_SAVES),
            &(struct dt_err){0});
    return 0;
}
