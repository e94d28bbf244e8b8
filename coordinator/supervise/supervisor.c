/* The supervisor's main thread. */
#include "coordinator/supervise/internal.h"

#include <ctype.h>
#include <poll.h>
#include <signal.h>
#include <sodium.h>
#include <unistd.h>

#include "common/io.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/base/interrupt.h"
#include "coordinator/cluster/await.h"
#include "coordinator/data/bucket.h"
#include "coordinator/data/plan.h"
#include "coordinator/logs/archive.h"
#include "coordinator/runs/curves.h"
#include "coordinator/supervise/trials.h"
#include "coordinator/ui/say.h"
#include "lib/checkpoint/cache.h"

#define TICK_MS 200
#define SAVE_EVERY_MS SECONDS(2)
#define REMIND_EVERY_MS SECONDS(60)
#define SETTLE_FORM_MS SECONDS(2) /* for the members to say that they have it */
#define FIRST_LEASE_MS SECONDS(2) /* until then it may only be that the lead has yet to answer */
#define SUCCESSOR_MS MINUTES(15)  /* for `deploy --replace` to bring the next job */
#define CLOSING_MS SECONDS(1)
#define LOCAL_CLOSING_MS SECONDS(15)

static struct supervisor *latest; /* see internal.h for why none is freed */

/* If the member has gone already, its empty archive shows that its output is missing. */
static void expect_log(struct supervisor *supervisor, const Dt__Member *member)
{
    struct pool *pool = &supervisor->pool;
    const struct supervision *task = &supervisor->task;
    const char *path = archive_path(pool, run_path(pool, task->run, RUN_LOGS), task->spec->id,
                                    member->index, member->node_id);
    AUTO(archive_close) struct archive archive = {.fd = -1};
    struct dt_err ignored; /* the ledger has the member too */
    if (!file_exists(path))
        archive_open(&archive, path, &ignored);
}

static void take_over_members(struct supervisor *supervisor)
{
    const Dt__JobSpec *spec = supervisor->task.spec;
    struct strings machines = {0};
    for (size_t i = 0; i < spec->n_members; i++) {
        strings_add(&supervisor->pool, &machines, spec->members[i]->machine);
        /* The ledger may have been saved last before the job was formed. */
        ledger_bill(&supervisor->ledger, spec->members[i]->machine)->ran = true;
        expect_log(supervisor, spec->members[i]);
    }
    facts_set_members(supervisor, spec->epoch, machines);
    stager_add_holders(supervisor->stager, spec->members, spec->n_members);
    supervisor->formed = spec;
    supervisor->attempt = MAX(spec->least_attempt, 1) - 1;
}

static struct supervisor *supervisor_new(const struct supervision *task,
                                         const struct provider_list *providers,
                                         struct ledger ledger, const Dt__StoredData *data)
{
    struct supervisor *supervisor = xcalloc(1, sizeof *supervisor);
    struct pool *pool = &supervisor->pool;
    *supervisor = (struct supervisor){
        .task = *task, .ledger = ledger, .billed_at = clock_steady_ms(), .earlier = latest};
    latest = supervisor;
    struct run *run = supervisor->task.run = pool_copy(pool, task->run, sizeof *run);
    *run = (struct run){pool,
                        pool_string(pool, run->cluster),
                        pool_string(pool, run->id),
                        pool_string(pool, run->folder),
                        run->output ? pool_string(pool, run->output) : NULL,
                        run->keep_until_ms,
                        false};
    const Dt__JobSpec *spec = supervisor->task.spec = message_copy(pool, task->spec);
    const Dt__Policy *policy = spec->policy;
    randombytes_buf(&supervisor->id, sizeof supervisor->id);
    supervisor->id |= 1;
    monitor_init(&supervisor->lock);
    monitor_init(&supervisor->printing);
    supervisor->printer = printer_new(
        (struct printer_settings){.output = task->json ? stderr : stdout, .notes = stderr});

    struct world *world = &supervisor->world;
    *world = (struct world){.spec = spec,
                            .slot_count = policy->n_slots,
                            .has_ended = run->keep_until_ms || run_outcome_of(run, spec->id)};
    for (size_t i = 0; i < providers->count; i++) {
        supervisor->bills |= providers->items[i]->bills;
        world->renews |= providers->items[i]->renews;
    }
    world->price_limit = requirements_decode(pool, policy->requirements).max_price;
    world->slots = POOL_NEW(pool, struct slot_state, policy->n_slots);
    for (size_t i = 0; i < policy->n_slots; i++)
        world->slots[i].slot = policy->slots[i];
    curves_load(run_path(pool, run, RUN_CURVES), &supervisor->curves);
    supervisor->data = message_copy(pool, data);
    if (!spec->n_data)
        supervisor->data->n_sets = 0; /* they are an earlier job's */
    supervisor->stager = stager_new(supervisor->data);
    if (spec->n_members && spec->epoch)
        take_over_members(supervisor);
    return supervisor;
}

/* A mark of idleness stays when the machine is started again, and has then been heard since. */
static bool has_stopped_itself(const struct supervisor *supervisor,
                               const struct node_session *session)
{
    const Dt__JobSpec *spec = supervisor->task.spec;
    const char *idle_job = session->machine.idle_job;
    bool was_idle = idle_job && text_equal(idle_job, spec->id) && !session->has_outlived_mark;
    return session->facts.state == MACHINE_STOPPED && (session->facts.saw_job_end || was_idle);
}

static void announce_loss(struct supervisor *supervisor, const struct node_session *session)
{
    const struct node_facts *node = &session->facts;
    bool is_preempted = (node->state == MACHINE_STOPPED && session->machine.terms.bid > 0) ||
                        session_is_being_taken_back(session);
    bool has_had_trials = supervisor->trials && node->ran;
    if (node->position == NOT_A_MEMBER && !has_had_trials &&
        (!node->heard_at || !supervisor->plan.leads))
        return;
    if (has_stopped_itself(supervisor, session)) {
        supervisor_tell(supervisor, DT__EVENT_KIND__EVENT_NOTE,
                        "node %u (%s) has stopped itself, as %s", node->slot, session->id,
                        node->saw_job_end ? "the job is over"
                                          : "nothing ran or its money was spent");
        return;
    }

    Dt__Event *event = supervisor_tell(
        supervisor, session_kind_of_loss(session, is_preempted), "node %u (%s) %s%s", node->slot,
        session->id, is_preempted ? "was preempted" : "is lost: ", is_preempted ? "" : node->why);
    event->earlier_ms = node->heard_at ? supervisor->world.now - node->heard_at : 0;
}

static void remind_of_waiting(struct supervisor *supervisor)
{
    const struct world *world = &supervisor->world;
    for (size_t i = 0; i < world->node_count; i++) {
        struct node_session *session = supervisor->sessions[i];
        const struct node_facts *node = &session->facts;
        int64_t waited_ms = world->now - node->watched_since;
        if (node->heard_at || node->lost_at || waited_ms < SUSPECT_MS ||
            clock_left(session->remind_at))
            continue;
        const char *detail =
            session->machine.detail && node->state != MACHINE_RUNNING
                ? session->machine.detail
                : node_describe_wait(&session->machine, &session->trouble, waited_ms);
        say("waiting for node %u (%s) [%s]: %s", node->slot, session->id,
            format_duration(waited_ms).text, *detail ? detail : "connecting");
        session->remind_at = clock_after(REMIND_EVERY_MS);
    }
}

/* With the lock held. Returns whether the provider is needed. */
static bool make_plan(struct supervisor *supervisor)
{
    struct world *world = &supervisor->world;
    facts_gather(supervisor);
    /* To a job that has been replaced its nodes look empty, and it must not fill them. */
    bool is_replaced = run_job_is_replaced(supervisor->task.run, supervisor->task.spec->id);
    world->has_ended |= is_replaced || supervisor->has_successor || supervisor->is_displaced;
    if (is_replaced && !supervisor->successor_by)
        supervisor->successor_by = clock_after(SUCCESSOR_MS);
    world->is_forming =
        supervisor->is_forming || world->now - supervisor->formed_at < SETTLE_FORM_MS;
    struct plan before = supervisor->plan, *plan = &supervisor->plan;
    *plan = plan_step(world);
    roster_draw_up(supervisor);
    if (plan->hold != before.hold || plan->leads != before.leads)
        supervisor->directives++;
    if (plan->awaits_fence && !before.awaits_fence)
        say("the old lead may still be training, so no other is chosen until it has stopped");
    if (plan->leads || !world->listed_at || !supervisor->waiting_since)
        supervisor->waiting_since = world->now;
    bool defers = world->now - supervisor->waiting_since >= FIRST_LEASE_MS;
    if (defers && !supervisor->has_deferred)
        say("another supervisor has this job, or had it until a moment ago; following until it "
            "lets go");
    supervisor->has_deferred |= defers;
    bool needs_provider = plan->form;
    for (size_t i = 0; i < world->node_count; i++) {
        struct node_session *session = supervisor->sessions[i];
        session->has_untold_loss =
            session->facts.is_newly_lost || (session->has_untold_loss && session->facts.lost_at);
        if (session->has_untold_loss && plan->leads)
            announce_loss(supervisor, session);
        session->has_untold_loss &= !plan->leads;
        if (session->facts.is_newly_lost && plan->leads)
            neighbours_note_loss(session);
        if (session->facts.is_newly_lost)
            stager_drop_holder(supervisor->stager, session->id);
        if (session->facts.action == WARM_UP && !plan->end)
            action_warm_up(session);
        session->needs_key = session->refuses_key && !session->was_authorized;
        session->was_authorized |= session->needs_key;
        needs_provider |= action_needs_provider(session->facts.action) || session->needs_key ||
                          (session->facts.awaits_label && plan->leads);
    }
    for (size_t i = 0; i < world->slot_count; i++) {
        if (world->slots[i].rent &&
            (supervisor->fatal || run_is_asked_to_stop(supervisor->task.run)))
            world->slots[i].rent = false;
        needs_provider |= world->slots[i].rent;
    }
    remind_of_waiting(supervisor);
    monitor_notify(&supervisor->lock);
    return needs_provider;
}

/* The job has ended, but its machines are kept for one that may replace it. */
static bool awaits_successor(struct supervisor *supervisor)
{
    for (size_t i = 0; i < supervisor->world.node_count && !supervisor->successor_by; i++) {
        const Dt__JobStatus *job = session_job(supervisor->sessions[i]);
        if (job && job->awaits_successor)
            supervisor->successor_by = clock_after(SUCCESSOR_MS);
    }
    return clock_left(supervisor->successor_by) ||
           clock_wall_ms() < supervisor->task.run->keep_until_ms;
}

static const char *take_interrupt(struct supervisor *supervisor, bool has_started,
                                  enum supervision_end *end)
{
    int number = interrupt_take();
    if (!number)
        return NULL;
    supervisor->signal = number;
    if (number == SIGTERM) {
        *end = SUPERVISION_LEFT;
        return NULL;
    }
    if (number == SIGINT && !has_started)
        return "it was interrupted before it began";
    HOLD(&supervisor->printing);
    char answer = interrupt_ask(number);
    if (answer == 'd')
        *end = SUPERVISION_DETACHED;
    return answer == 's' ? "you stopped it" : NULL;
}

static bool is_taken_back(const struct supervisor *supervisor)
{
    return supervisor->ledger.pages->is_taken_back && run_is_delegated(supervisor->task.run);
}

/* Returns why the job is to be stopped, "" if it has ended by itself, or NULL after setting `end`.
 */
static const char *watch_over(struct supervisor *supervisor, enum supervision_end *end)
{
    struct dt_err err;
    AUTO(pool_free) struct pool pool = {0};
    const char *ledger_path = run_path(&pool, supervisor->task.run, RUN_LEDGER);
    for (int64_t save_at = 0; *end == SUPERVISION_FINISHED;) {
        monitor_lock(&supervisor->lock);
        uint64_t news = supervisor->news;
        bool needs_provider = make_plan(supervisor),
             has_started = supervisor->members.count || supervisor->world.has_begun;
        struct plan plan = supervisor->plan;
        const char *reason = supervisor->fatal ? supervisor->fatal : plan.end;
        if (!reason && plan.is_over && !awaits_successor(supervisor))
            reason = "";
        if (!reason && run_is_asked_to_stop(supervisor->task.run))
            reason = "you stopped it";
        if (run_is_cancelled(supervisor->task.run)) {
            reason = "the cluster is being destroyed";
            plan.leads = true;
        }
        if (supervisor->has_successor || supervisor->is_displaced)
            *end = supervisor->has_successor ? SUPERVISION_REPLACED : SUPERVISION_LEFT;
        if (is_taken_back(supervisor)) {
            *end = SUPERVISION_LEFT;
            needs_provider = false;
        }
        supervisor_note_progress(supervisor);
        if (clock_left(save_at) == 0 && ledger_save(&supervisor->ledger, ledger_path, &err) == 0) {
            supervisor_save_progress(supervisor);
            save_at = clock_after(SAVE_EVERY_MS);
        }
        int64_t deadline = clock_after(TICK_MS);
        while (!needs_provider && !plan.list && supervisor->news == news &&
               monitor_wait(&supervisor->lock, deadline)) {
        }
        monitor_unlock(&supervisor->lock);
        if (needs_provider)
            provider_calls_carry_out(supervisor);
        bool has_ended_by_itself = plan.is_over && !supervisor->task.run->keep_until_ms;
        if (reason && plan.leads && *end == SUPERVISION_FINISHED)
            return has_ended_by_itself ? "" : reason;
        if (plan.list || supervisor->wants_listing)
            listing_refresh(supervisor, &err);
        supervisor->wants_listing = false;
        if ((reason = take_interrupt(supervisor, has_started, end)))
            return reason;
    }
    return NULL;
}

void supervisor_close(struct supervisor *supervisor)
{
    AUTO(pool_free) struct pool pool = {0};
    monitor_lock(&supervisor->lock);
    supervisor->closing = true;
    monitor_notify(&supervisor->lock);
    /* A thread that is still connecting could start a local node again after it was destroyed. */
    int64_t deadline = clock_after(supervisor->bills ? CLOSING_MS : LOCAL_CLOSING_MS);
    while (supervisor->threads && monitor_wait(&supervisor->lock, deadline)) {
    }
    ledger_save(&supervisor->ledger, run_path(&pool, supervisor->task.run, RUN_LEDGER),
                &(struct dt_err){0});
    monitor_unlock(&supervisor->lock);
    HOLD(&supervisor->printing);
    if (supervisor->printer)
        printer_close(supervisor->printer);
    supervisor->printer = NULL;
}

static int exit_code_on_leaving(const struct supervisor *supervisor)
{
    if (is_taken_back(supervisor)) {
        say("the laptop has taken the job back");
        return 1;
    }
    if (supervisor->is_displaced) {
        say_warning("another job has taken the machines, and they bill until `dtrain destroy`");
        return 1;
    }
    /* The job has not succeeded yet, and a script must not take it that it has. */
    return supervisor->has_successor ? 0 : 128 + supervisor->signal;
}

int supervise(const struct supervision *supervision, enum supervision_end *end, struct dt_err *err)
{
    struct provider_list providers = {0};
    if (provider_list_read(&providers, supervision->provider, err) < 0)
        return -1;
    AUTO(pool_free) struct pool pool = {0};
    struct ledger ledger;
    struct whole_saves saves;
    const Dt__StoredData *data = data_plan_load(&pool, supervision->run->cluster, err);
    if (!data ||
        checkpoint_cache_find_whole(&pool, run_path(&pool, supervision->run, RUN_CHECKPOINT_CACHE),
                                    &saves, err) < 0)
        return dt_wrap(err, "THE JOB HAS NO SUPERVISOR");
    if (ledger_open(&ledger, run_path(&pool, supervision->run, RUN_LEDGER),
                    supervision->spec->policy->run_id, err) < 0) {
        ledger_close(&ledger);
        return dt_wrap(err, "THE JOB HAS NO SUPERVISOR");
    }
    struct supervisor *supervisor = supervisor_new(supervision, &providers, ledger, data);
    if (supervision->spec->sweep && trials_open(supervisor, err) < 0)
        return dt_wrap(err, "THE SWEEP HAS NO SUPERVISOR");
    interrupt_defer("");
    monitor_lock(&supervisor->lock);
    supervisor_note_copies(supervisor, saves);
    supervisor_spawn(supervisor, copy_checkpoints, supervisor);
    if (bucket_access_runs_out(supervision->spec))
        supervisor_spawn(supervisor, renew_access, supervisor);
    monitor_unlock(&supervisor->lock);
    *end = SUPERVISION_FINISHED;
    const char *reason = watch_over(supervisor, end);
    if (!reason) {
        supervisor_close(supervisor);
        return exit_code_on_leaving(supervisor);
    }
    bool is_kept = false;
    int code = supervisor_finish(supervisor, reason, &is_kept, err);
    if (is_kept)
        *end = SUPERVISION_DETACHED;
    supervision->run->keep_until_ms = supervisor->task.run->keep_until_ms;
    return code;
}
