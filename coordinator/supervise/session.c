/* One machine as the supervisor keeps it, and what its threads share. */
#include "coordinator/supervise/internal.h"

#include <math.h>
#include <stdlib.h>

#include "common/text.h"
#include "coordinator/ui/say.h"

#define CONNECT_MS SECONDS(10)

struct thread_work {
    struct supervisor *supervisor;
    void (*work)(void *);
    void *argument;
};

static void *run_work(void *argument)
{
    struct thread_work work = *(struct thread_work *)argument;
    free(argument);
    work.work(work.argument);
    HOLD(&work.supervisor->lock);
    work.supervisor->threads--;
    supervisor_wake(work.supervisor);
    return NULL;
}

void supervisor_spawn(struct supervisor *supervisor, void (*work)(void *), void *argument)
{
    struct thread_work *copy = xcalloc(1, sizeof *copy);
    *copy = (struct thread_work){supervisor, work, argument};
    supervisor->threads++;
    pthread_detach(thread_start(run_work, copy));
}

void supervisor_wake(struct supervisor *supervisor)
{
    supervisor->news++;
    monitor_notify(&supervisor->lock);
}

Dt__Event *supervisor_tell(struct supervisor *supervisor, Dt__EventKind kind, const char *format,
                           ...)
{
    AUTO(pool_free) struct pool pool = {0};
    va_list args;
    va_start(args, format);
    const char *text = pool_vprintf(&pool, format, args);
    va_end(args);
    say("%s", text);
    if ((kind == DT__EVENT_KIND__EVENT_LOST || kind == DT__EVENT_KIND__EVENT_PREEMPTED) &&
        supervisor->plan.leads)
        supervisor_notify(supervisor, "lost", text);
    Dt__Event *event = ledger_note(&supervisor->ledger, kind, text);
    ledger_save(&supervisor->ledger, run_path(&pool, supervisor->task.run, RUN_LEDGER),
                &(struct dt_err){0});
    return event;
}

static bool is_reached_alike(const struct machine *left, const struct machine *right)
{
    return (left->state == MACHINE_RUNNING) == (right->state == MACHINE_RUNNING) &&
           left->public_stream_port == right->public_stream_port &&
           left->ssh_route_count == right->ssh_route_count &&
           text_equal(left->public_host ? left->public_host : "",
                      right->public_host ? right->public_host : "");
}

void session_update(struct node_session *session, const struct machine *machine)
{
    const Dt__Policy *policy = session->supervisor->task.spec->policy;
    struct node_facts *node = &session->facts;
    if (!is_reached_alike(&session->machine, machine)) {
        session->supervisor->directives++;
        node->watched_since = clock_ms();
    }
    struct pool older = session->pool;
    session->pool = (struct pool){0};
    session->machine = machine_copy(&session->pool, machine);
    pool_free(&older);

    policy_covers(policy, machine, &node->generation);
    node->slot = machine->index;
    node->state = machine->state;
    node->is_own = !machine->provider->renews;
    node->borrowed = policy_has_borrowed(policy, machine);
    /* A provider without tags marks every machine as used, even one that is new. */
    node->ran |= machine->used && (machine->tag || node->borrowed);
    node->price = fmax(machine->terms.price_per_hour, 0);
    node->disk_price = fmax(machine->terms.disk_price_per_hour, 0);
    node->price_per_gb_out = fmax(machine->terms.upload_price_per_gb, 0);
    node->saw_job_end =
        machine->ended_job && text_equal(machine->ended_job, session->supervisor->task.spec->id);
    node->is_on_demand = isnan(machine->terms.bid);
    /* An unknown floor is NaN, and counts as within the limit. */
    bool is_priced_out = !node->is_on_demand && machine->terms.least_bid + node->disk_price >
                                                    session->supervisor->world.price_limit;
    node->can_win_back = machine->provider->start && !is_priced_out;
}

struct node_session *session_new(struct supervisor *supervisor, const struct machine *machine)
{
    struct node_session *session = POOL_NEW(&supervisor->pool, struct node_session, 1);
    *session = (struct node_session){supervisor, .id = pool_string(&supervisor->pool, machine->id)};
    session->facts = (struct node_facts){
        .position = NOT_A_MEMBER, .next_position = NOT_A_MEMBER, .watched_since = clock_ms()};
    version_set(&session->facts.committed, NULL);
    version_set(&session->facts.held, NULL);
    session_update(session, machine);
    supervisor_spawn(supervisor, steer_session, session);
    return session;
}

void session_set_unfit(struct node_session *session, enum blame blame, const char *why)
{
    if (session->facts.unfit)
        return;
    text_copy(session->unfit, sizeof session->unfit, why);
    session->facts.unfit = session->unfit;
    session->blame = blame;
}

bool session_is_being_taken_back(const struct node_session *session)
{
    return session->facts.is_leaving && !session->facts.is_at_fault &&
           session->machine.terms.bid > 0;
}

Dt__EventKind session_kind_of_loss(const struct node_session *session, bool is_preempted)
{
    bool has_had_trials = session->supervisor->trials && session->facts.ran;
    if (session->facts.position == NOT_A_MEMBER &&
        !has_had_trials) /* the job loses nothing by it */
        return DT__EVENT_KIND__EVENT_NOTE;
    return is_preempted ? DT__EVENT_KIND__EVENT_PREEMPTED : DT__EVENT_KIND__EVENT_LOST;
}

const Dt__JobStatus *session_job(const struct node_session *session)
{
    const Dt__JobStatus *job = session->status ? session->status->job : NULL;
    return job && job->epoch && text_equal(job->id, session->supervisor->task.spec->id) ? job
                                                                                        : NULL;
}

bool session_keeps_nothing(const struct node_session *session)
{
    const Dt__JobStatus *job = session_job(session);
    return job && !job->standby && !job->keeps_files &&
           !*session->supervisor->task.spec->checkpoints->folder;
}

void session_open(struct node_session *session, struct node *node)
{
    HOLD(&session->supervisor->lock);
    struct pool pool = {0};
    struct machine machine = machine_copy(&pool, &session->machine);
    node_init(node, &machine);
    node->machine = machine_copy(&node->pool, &machine);
    pool_free(&pool);
    node->effort = session->status ? RESTART_ONLY : UPGRADE_IF_IDLE;
    node->patience_ms = session->status ? CONNECT_MS : node->patience_ms;
    node->hurried = true;
    /* A cached route to ports that have since moved would only time out. */
    const Dt__Endpoint *direct = node->route ? node->route->stream : NULL;
    if (direct && node->machine.public_stream_port &&
        direct->port != node->machine.public_stream_port)
        node->route = NULL;
}

bool session_pause(struct node_session *session, int64_t pause_ms)
{
    struct supervisor *supervisor = session->supervisor;
    HOLD(&supervisor->lock);
    uint64_t seen = supervisor->directives;
    int64_t deadline = clock_after(pause_ms);
    while (supervisor->directives == seen && !supervisor->closing &&
           monitor_wait(&supervisor->lock, deadline)) {
    }
    return !supervisor->closing && !session->is_gone;
}
