/* The follower: it stands on the laptop where a supervisor would. */
#include "coordinator/handover/internal.h"

#include <signal.h>

#include "common/clock.h"
#include "common/text.h"
#include "coordinator/base/interrupt.h"
#include "coordinator/cluster/jobs.h"
#include "coordinator/logs/printer.h"
#include "coordinator/ui/say.h"
#include "lib/billing/ledger.h"

#define LOOK_MS 500
#define MIRROR_MS SECONDS(2)
#define RETRY_MS SECONDS(3)
#define LOG_MS SECONDS(30)

struct follower {
    struct stand_in stand_in;
    struct run *run;
    struct printer *printer; /* or NULL */
    uint64_t log_offset;
    uint64_t mirrored_epoch;
    int64_t mirror_at;
    bool has_mirrored, has_passed_stop, is_out_of_reach;
};

static void follower_close(struct follower *follower)
{
    if (follower->printer)
        printer_close(follower->printer);
    stand_in_close(&follower->stand_in);
}

static int show_log(struct follower *follower, struct dt_err *err)
{
    struct node *node = follower->stand_in.node;
    struct link *link = node_link(node, err);
    Dt__LogRequest request = DT__LOG_REQUEST__INIT;
    request.job_id = node->status->job->id;
    request.offset = follower->log_offset;
    AUTO(rpc_call_free) struct rpc_call call = {0};
    if (!link || rpc_begin(&call, link, "Logs", &request, NEVER, err) < 0)
        return -1;
    call.patience_ms = LOG_MS;
    for (;;) {
        AUTO(pool_free) struct pool pool = {0};
        Dt__LogBatch *batch;
        int got = rpc_receive(&call, &pool, &batch, err);
        if (got <= 0 || log_batch_check(batch, follower->log_offset, err) < 0)
            return got == 0 ? 0 : -1;
        follower->log_offset = batch->next_offset;
        if (batch->lost_bytes)
            printer_note_loss(follower->printer, NO_NODE, batch->lost_bytes);
        struct log_record record;
        for (size_t at = 0, length = 1; length && at < batch->records.len; at += length) {
            length = log_record_parse((char *)batch->records.data + at, batch->records.len - at,
                                      &record);
            /* Its agent's notes are of the supervisor, and would be taken for the job's. */
            if (length && record.source != LOG_SOURCE_NOTE)
                printer_take(follower->printer, 0, &record);
        }
        printer_pause(follower->printer);
    }
}

static bool leave_order(struct stand_in *stand_in, const char *name, struct dt_err *err)
{
    const char *order = their_run_path(&stand_in->pool, stand_in, name);
    return stand_in_ask(stand_in, pool_printf(&stand_in->pool, "touch %s", order), err);
}

void handover_cancel_now(const struct run *run)
{
    AUTO(stand_in_close) struct stand_in stand_in = {0};
    struct dt_err err; /* the follower tries again, and says why it cannot */
    if (stand_in_load(&stand_in, run, &err) == 0 && stand_in_reach(&stand_in, &err) == 0)
        leave_order(&stand_in, RUN_CANCELLED, &err);
}

static int pass_on_orders(struct follower *follower, struct dt_err *err)
{
    bool is_cancelled = run_is_cancelled(follower->run);
    if (follower->has_passed_stop || !(is_cancelled || run_is_asked_to_stop(follower->run)))
        return 0;
    follower->has_passed_stop =
        leave_order(&follower->stand_in, is_cancelled ? RUN_CANCELLED : RUN_STOPPING, err);
    return follower->has_passed_stop ? 0 : -1;
}

/* Logs grow all the time, and matter here only for nodes that have gone. */
static int mirror(struct follower *follower, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct run run = *follower->run;
    run.pool = &pool;
    const Dt__JobStatus *status = run_load_status(&run);
    uint64_t epoch = status && status->epoch ? status->epoch->counter : 0;
    bool has_new_members = epoch != follower->mirrored_epoch || !follower->has_mirrored;
    if (homecoming_mirror(&follower->stand_in, &run, has_new_members, err) < 0)
        return -1;
    follower->has_mirrored = true;
    follower->mirrored_epoch = epoch;
    follower->mirror_at = clock_after(MIRROR_MS);
    return 0;
}

static enum sighting look(struct follower *follower, struct dt_err *err)
{
    struct stand_in *stand_in = &follower->stand_in;
    if (stand_in_reach(stand_in, err) < 0)
        return NOT_REACHED;
    bool has_job = stand_in->node->status->job, is_at_work = node_has_active_job(stand_in->node);
    bool has_failed = (has_job && follower->printer && show_log(follower, err) < 0) ||
                      (is_at_work && pass_on_orders(follower, err) < 0) ||
                      (is_at_work && !clock_left(follower->mirror_at) && mirror(follower, err) < 0);
    if (!has_failed)
        return is_at_work ? SEEN_AT_WORK : SEEN_ENDED;
    node_disconnect(stand_in->node);
    err->code = DT_EUNAVAILABLE;
    return NOT_REACHED;
}

static void tell_of_reach(struct follower *follower, enum sighting sighting,
                          const struct dt_err *why)
{
    bool was_out_of_reach = follower->is_out_of_reach;
    follower->is_out_of_reach = sighting == NOT_REACHED;
    if (follower->is_out_of_reach && !was_out_of_reach)
        say_warning("the supervisor at %s cannot be reached (%s). dtrain keeps trying; `dtrain "
                    "supervise --take-back` gives it up",
                    follower->stand_in.name, why->msg);
}

static int bring_home(struct follower *follower, bool as_json, enum follower_end *end,
                      struct dt_err *err)
{
    struct stand_in *stand_in = &follower->stand_in;
    AUTO(json_free) cJSON *ending = NULL;
    bool has_begun = stand_in->node->status->job;
    if (has_begun && homecoming_fetch_all(stand_in, follower->run, &ending, err) < 0) {
        if (!*err->hint)
            dt_err_hint(err, "`dtrain supervise` again; they stay there until then");
        return dt_wrap(err, "fetching the results from %s", stand_in->name);
    }
    struct dt_err left;
    bool is_clean = stand_in_dismiss(stand_in, &left) == 0;
    if (!is_clean)
        stand_in_warn_of_leftovers(stand_in, &left);
    int code = ending ? homecoming_conclude(follower->run, ending, as_json) : 0;
    stand_in_forget(follower->run);
    if (!ending) {
        say("%s has not seen the job through, so this laptop takes it back", stand_in->name);
        *end = FOLLOWER_TOOK_BACK;
    }
    return MAX(code, !is_clean);
}

/* Returns whether to go on. */
static bool take_interrupt(struct follower *follower, int *code, enum follower_end *end)
{
    int number = interrupt_take();
    if (!number && !follower_is_dismissed(follower->run))
        return true;
    *code = number ? 128 + number : 1;
    int answer = number && number != SIGTERM ? interrupt_ask(number) : 'l';
    if (answer == 's')
        run_order_stop(follower->run, &(struct dt_err){0});
    if (answer != 'd' && answer != 'l')
        return true;
    *end = answer == 'd' ? FOLLOWER_DETACHED : FOLLOWER_LEFT;
    return false;
}

int handover_follow(struct run *run, const struct settings *settings, enum follower_end *end,
                    struct dt_err *err)
{
    AUTO(follower_close) struct follower follower = {.run = run};
    struct stand_in *stand_in = &follower.stand_in;
    if (stand_in_load(stand_in, run, err) < 0)
        return -1;
    if (stand_in->is_quiet || !settings->quiet)
        follower.printer = printer_new((struct printer_settings){
            .output = settings->json ? stderr : stdout, .notes = stderr, .style = LOG_RAW});
    *end = FOLLOWER_FINISHED;
    follower_is_dismissed(run); /* that was meant for the one before */
    interrupt_defer("");
    int code = 0;
    while (take_interrupt(&follower, &code, end)) {
        enum sighting sighting = look(&follower, err);
        bool has_gone = sighting == NOT_REACHED && err->code == DT_ENOTFOUND;
        sighting_save(run, has_gone ? SEEN_ENDED : sighting);
        if (has_gone) {
            say_warning("the supervisor at %s has gone, with all that it had fetched (%s)",
                        stand_in->name, err->msg);
            *end = FOLLOWER_TOOK_BACK;
            return handover_take_back(run, err);
        }
        if (sighting == SEEN_ENDED)
            return bring_home(&follower, settings->json, end, err);
        tell_of_reach(&follower, sighting, err);
        interrupt_pause(sighting == NOT_REACHED ? RETRY_MS : LOOK_MS, &(struct dt_err){0});
        stand_in_free_replies(stand_in);
    }
    return code;
}

/* The nodes tell the stand-in, should it come back. It would otherwise fetch the results to where
 * this laptop no longer looks. */
static int note_in_ledger(const struct run *run, struct dt_err *err)
{
    const char *path = run_path(run->pool, run, RUN_LEDGER);
    AUTO(ledger_close) struct ledger ledger;
    if (ledger_open(&ledger, path, run->id, err) < 0)
        return -1;
    ledger.pages->is_taken_back = true;
    return ledger_save(&ledger, path, err);
}

int handover_take_back(struct run *run, struct dt_err *err)
{
    AUTO(follower_close) struct follower follower = {.run = run};
    struct stand_in *stand_in = &follower.stand_in;
    if (stand_in_load(stand_in, run, err) < 0)
        return -1;
    struct dt_err why;
    if (stand_in_reach(stand_in, &why) == 0) {
        jobs_stop((struct nodes){&stand_in->node, 1}, -1);
        return bring_home(&follower, false, &(enum follower_end){0}, err) < 0 ? -1 : 0;
    }
    if (note_in_ledger(run, err) < 0)
        return -1;
    /* A rented one that cannot be reached may hold the results, so only one that has gone goes. */
    if (why.code != DT_ENOTFOUND || stand_in_dismiss(stand_in, &why) < 0)
        stand_in_warn_of_leftovers(stand_in, &why);
    stand_in_forget(run);
    return 0;
}
