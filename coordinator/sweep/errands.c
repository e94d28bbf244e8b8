#include "coordinator/sweep/errands.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/text.h"
#include "coordinator/logs/archive.h"
#include "coordinator/results/fetch.h"
#include "coordinator/results/output_folder.h"
#include "coordinator/results/run_info.h"
#include "coordinator/runs/curves.h"
#include "coordinator/sweep/book.h"
#include "coordinator/sweep/table.h"
#include "coordinator/ui/say.h"
#include "lib/checkpoint/cache_transfer.h"
#include "lib/files/file_receive.h"
#include "lib/job/metric.h"

#define CALL_MS SECONDS(30)
#define LISTING_MS MINUTES(10)
#define LONGEST_TURN_MS (MINUTES(60) * 24 * 365)

void errand_free(struct errand *errand)
{
    history_free(&errand->curves);
}

static const char *key_of(const struct errand *errand)
{
    return errand->spec->sweep->key;
}

static size_t find_turn(struct errand *errand)
{
    Dt__StoredTrial *record = errand->record;
    Dt__Turn **turns = POOL_NEW(errand->pool, Dt__Turn *, record->n_turns + 1);
    for (size_t i = 0; i < record->n_turns; i++)
        if ((turns[i] = record->turns[i])->id == errand->report->turn)
            return i;
    turns[record->n_turns] = NEW_MESSAGE(errand->pool, turn);
    turns[record->n_turns]->id = errand->report->turn;
    record->turns = turns;
    return record->n_turns++;
}

static int copy_log(struct errand *errand, struct link *link, size_t turn, struct dt_err *err)
{
    AUTO(archive_close) struct archive archive = {.fd = -1};
    AUTO(rpc_call_free) struct rpc_call call = {0};
    Dt__TrialRequest request = DT__TRIAL_REQUEST__INIT;
    if (archive_open(&archive, book_log_path(errand->pool, key_of(errand), errand->number, turn),
                     err) < 0)
        return -1;
    request.number = errand->number;
    request.log_offset = archive.next_offset;
    if (rpc_begin(&call, link, "ReadTrialLog", &request, NEVER, err) < 0)
        return -1;
    for (call.patience_ms = CALL_MS;;) {
        AUTO(pool_free) struct pool pool = {0};
        Dt__LogBatch *batch;
        int got = rpc_receive(&call, &pool, &batch, err);
        if (got == 0 && errand->report->has_ended)
            archive_end(&archive);
        if (got <= 0 || log_batch_check(batch, archive.next_offset, err) < 0)
            return got ? -1 : 0;
        if (batch->records.len || batch->lost_bytes)
            archive_add(&archive, batch, errand->spec->log_limit);
    }
}

static void take_curves(struct errand *errand, const Dt__Turn *turn)
{
    const char *path = book_trial_path(errand->pool, key_of(errand), errand->number, BOOK_CURVES);
    const Dt__History *theirs = errand->report->history;
    double total = trial_dollars(errand->record);
    curves_load(path, &errand->curves);
    if (!theirs || !theirs->n_samples)
        return;
    int64_t age_ms = MIN(MAX(theirs->samples[theirs->n_samples - 1]->time_ms, 0), LONGEST_TURN_MS);
    int64_t ended_ms = clock_wall_ms() - (errand->report->has_ended ? age_ms : 0);
    curves_take_nodes(
        &errand->curves, theirs,
        (struct spending){ended_ms - turn->ran_ms, ended_ms, total - turn->dollars, total});
    curves_save(path, &errand->curves);
}

int errand_look(struct errand *errand, struct dt_err *err)
{
    Dt__TrialRequest request = DT__TRIAL_REQUEST__INIT;
    struct link *link = node_link(errand->node, err);
    request.number = errand->number;
    const Dt__TrialReport *report = errand->report =
        link ? rpc_unary(link, "ReadTrial", &request, errand->pool, clock_after(CALL_MS), err)
             : NULL;
    if (!report)
        return -1;
    if (!report->status)
        return dt_fail(err, DT_EUNAVAILABLE, NULL, "it has yet to start");
    Dt__StoredTrial *record = errand->record =
        book_load_trial(errand->pool, key_of(errand), errand->number);
    size_t index = find_turn(errand);
    Dt__Turn *turn = record->turns[index];
    turn->node = errand->node->machine.index;
    turn->ran_ms = MIN(MAX(report->ran_ms, 0), LONGEST_TURN_MS);
    turn->dollars = errand->price * (double)turn->ran_ms / HOUR_MS;
    turn->restarts = report->status->restarts;
    record->state = DT__TRIAL_STATE__TRIAL_STATE_RUNNING;
    record->run_id = errand->spec->policy->run_id;
    if (report->status->progress && report->status->progress->n_metrics <= METRIC_LIMIT)
        record->progress = report->status->progress;
    if (book_save_trial(key_of(errand), errand->number, record, err) < 0)
        return -1;
    take_curves(errand, turn);
    return copy_log(errand, link, index, err);
}

static int begin_save_call(struct errand *errand, struct rpc_call *call, const char *method,
                           const Dt__Version *version, struct dt_err *err)
{
    Dt__VersionStep first = DT__VERSION_STEP__INIT;
    struct link *link = node_link(errand->node, err);
    first.trial = errand->number;
    first.version = (Dt__Version *)version;
    return link ? rpc_begin(call, link, method, &first, NEVER, err) : -1;
}

int errand_fetch_save(struct errand *errand, Dt__Version *on_laptop, struct dt_err *err)
{
    const char *cache = book_trial_path(errand->pool, key_of(errand), errand->number, BOOK_SAVES);
    const Dt__Version *version = errand->report->status->held;
    AUTO(rpc_call_free) struct rpc_call call = {0};
    struct whole_saves saves;
    if (version_compare(version, on_laptop) <= 0)
        return 0;
    if (begin_save_call(errand, &call, "ReadTrialSave", version, err) < 0 ||
        checkpoint_cache_take(&call, cache, version, (struct transfer_meter){0}, err) < 0 ||
        rpc_finish(&call, err) < 0 ||
        checkpoint_cache_find_whole(errand->pool, cache, &saves, err) < 0)
        return -1;
    /* The one before is dropped only once this has reached the disk. */
    if (!saves.newest || checkpoint_cache_flush(cache, saves.newest, NULL, err) < 0)
        return saves.newest ? -1 : 0;
    version_set(on_laptop, saves.newest->version);
    return checkpoint_cache_prune(cache, &(struct checkpoint_cache_keep){.saves = 1}, err);
}

int errand_send_save(struct errand *errand, struct dt_err *err)
{
    const char *cache = book_trial_path(errand->pool, key_of(errand), errand->number, BOOK_SAVES);
    AUTO(rpc_call_free) struct rpc_call call = {0};
    struct whole_saves saves;
    if (checkpoint_cache_find_whole(errand->pool, cache, &saves, err) < 0)
        return -1;
    if (!saves.newest)
        return 0;
    if (begin_save_call(errand, &call, "WriteTrialSave", NULL, err) < 0 ||
        checkpoint_cache_give(&call, cache, saves.newest->version, (struct transfer_meter){0},
                              err) < 0)
        return -1;
    return rpc_finish(&call, err);
}

/* Makes `folder` unless there is nothing to put in it. Files that are there already stay. */
static int fetch_files(struct node *node, Dt__ResultsRequest *request, const char *folder,
                       struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(rpc_call_free) struct rpc_call listing = {0}, reading = {0};
    struct file_list listed = {0}, wanted = {0};
    struct link *link = node_link(node, err);
    if (!link ||
        rpc_begin(&listing, link, "ListResults", request, clock_after(LISTING_MS), err) < 0 ||
        file_list_receive(&listing, &pool, &listed, NULL, err) < 0 || rpc_finish(&listing, err) < 0)
        return -1;
    if (!listed.count || folder_make(folder, 0777, err) < 0)
        return listed.count ? -1 : 0;
    AUTO(io_close) int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct file_sink sink = {fd, "", .untrusted = true, .durable = true, .pool = &pool};
    file_list_sort(&listed);
    for (size_t i = 0; i < listed.count; i++) {
        Dt__File *file = listed.files[i];
        struct stat here;
        file->hash.len = 0;
        if (file->kind != DT__FILE_KIND__FILE_REGULAR && file_sink_make(&sink, file, err) < 0)
            return -1;
        if (file->kind == DT__FILE_KIND__FILE_REGULAR &&
            (fstatat(fd, file->path, &here, AT_SYMLINK_NOFOLLOW) < 0 || !file_matches(file, &here)))
            file_list_add(&pool, &wanted, file);
    }
    if (rpc_begin(&reading, link, "ReadFiles", NULL, NEVER, err) < 0 ||
        file_list_send(&reading, &wanted, NULL, err) < 0 ||
        file_receive_all(&reading, &sink, &wanted, err) < 0)
        return -1;
    for (size_t i = 0; i < sink.notes.count; i++)
        say_warning("node %u: %s", node->machine.index, sink.notes.items[i]);
    return rpc_finish(&reading, err);
}

int sweep_fetch_shared_files(struct node *node, const char *results, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    Dt__ResultsRequest request = DT__RESULTS_REQUEST__INIT;
    request.without_trials = true;
    return fetch_files(node, &request,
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
    trial_print_log(key_of(errand), errand->number, printer);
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
        folder_make(draft, 0777, err) < 0 || fetch_files(errand->node, &request, draft, err) < 0 ||
        add_own_files(errand, draft, err) < 0 ||
        book_save_trial(key_of(errand), errand->number, errand->record, err) < 0 ||
        trial_put_in_place(errand->results, errand->number, err) < 0)
        return -1;
    if (errand->record->state != DT__TRIAL_STATE__TRIAL_STATE_STOPPED)
        path_remove(book_trial_path(errand->pool, key_of(errand), errand->number, BOOK_SAVES),
                    &(struct dt_err){0});
    return 0;
}
