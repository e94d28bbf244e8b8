/* The errands for a trial that runs: its figures, its log and its saves. */
#include "coordinator/sweep/errands.h"

#include "common/clock.h"
#include "common/text.h"
#include "coordinator/logs/archive.h"
#include "coordinator/runs/curves.h"
#include "coordinator/sweep/book.h"
#include "lib/checkpoint/cache_transfer.h"
#include "lib/job/metric.h"

#define CALL_MS SECONDS(30)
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
