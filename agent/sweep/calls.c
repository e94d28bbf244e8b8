/* The calls about one trial, whether it runs or is only a folder. */
#include "agent/sweep/internal.h"

#include "agent/logs/log_stream.h"
#include "common/text.h"
#include "lib/checkpoint/cache_transfer.h"
#include "lib/job/history.h"

static struct trial *find_live(struct sweep *sweep, uint32_t number)
{
    HOLD(&sweep->lock);
    for (struct trial *trial = sweep->live; trial; trial = trial->next) {
        if (trial->report.number == number && trial->job) {
            trial->users++;
            return trial;
        }
    }
    return NULL;
}

static void let_go(struct trial **trial)
{
    if (!*trial)
        return;
    HOLD(&(*trial)->sweep->lock);
    (*trial)->users--;
    monitor_notify(&(*trial)->sweep->lock);
}

static int send_report(struct trial *live, const char *folder, const struct rpc_request *request,
                       struct dt_err *err)
{
    struct pool *pool = request->pool;
    Dt__TrialReport *report;
    if (live) {
        HOLD(&live->sweep->lock);
        report = trial_report(live, pool);
        report->history = job_history(live->job, pool);
    } else if (!(report = trial_load_report(pool, folder, err))) {
        return -1;
    } else if (report->history) {
        AUTO(history_free) struct history stored = {0};
        history_from_wire(&stored, report->history, AS_STORED);
        report->history = history_to_wire(pool, &stored, AS_AGES);
    }
    return rpc_send(request->call, report, err);
}

static int is_over(void *context, Dt__LogUntil until)
{
    (void)context;
    (void)until;
    return true;
}

static int send_log(struct sweep *sweep, struct trial *live, const char *folder,
                    const struct rpc_request *request, struct dt_err *err)
{
    const Dt__TrialRequest *asked = request->message;
    Dt__LogRequest logs = DT__LOG_REQUEST__INIT;
    logs.offset = asked->log_offset;
    if (live)
        return log_stream_serve(request->call, &logs, job_spool(live->job), is_over, NULL, err);
    const Dt__TrialReport *report = trial_load_report(request->pool, folder, err);
    if (!report || !report->has_ended) /* a lane may be about to open the same spool */
        return report ? 0 : -1;
    struct spool *spool = spool_open(
        pool_printf(request->pool, "%s/" TRIAL_STATE "/jobs/%s/logs", folder, path_base(folder)),
        sweep->spec->log_limit);
    int result = log_stream_serve(request->call, &logs, spool, is_over, NULL, err);
    spool_close(spool);
    return result;
}

static bool is_absent(struct sweep *sweep, uint32_t number)
{
    HOLD(&sweep->lock);
    return *sweep_stage(sweep, number) == TRIAL_ABSENT;
}

int sweep_serve(struct sweep *sweep, const struct rpc_request *request, struct dt_err *err)
{
    struct pool *pool = request->pool;
    bool is_of_save = text_ends_with(request->method, "Save");
    const Dt__VersionStep *step = is_of_save ? rpc_expect(request->call, pool, err) : NULL;
    if (is_of_save && !step)
        return -1;
    uint32_t number = step ? step->trial : ((const Dt__TrialRequest *)request->message)->number;
    if (!sweep_stage(sweep, number))
        return dt_fail(err, DT_ENOTFOUND, NULL, "its sweep has no trial %u", number);
    const char *folder = sweep_trial_folder(sweep, pool, number);
    const char *cache = path_join(pool, folder, TRIAL_CACHE);
    AUTO(let_go) struct trial *live = find_live(sweep, number);
    if (!step)
        return text_equal(request->method, "ReadTrial")
                   ? send_report(live, folder, request, err)
                   : send_log(sweep, live, folder, request, err);
    if (text_equal(request->method, "WriteTrialSave"))
        return is_absent(sweep, number)
                   ? checkpoint_cache_take(request->call, cache, NULL, (struct transfer_meter){0},
                                           err)
                   : dt_fail(err, DT_EEXISTS, NULL, "it has that trial already");
    if (live)
        return checkpoints_lend(job_checkpoints(live->job), request, step, err);
    return checkpoint_cache_give(request->call, cache, step->version, (struct transfer_meter){0},
                                 err);
}
