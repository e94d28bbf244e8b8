/* Turning what the nodes have said into the planner's terms. */
#include "coordinator/supervise/internal.h"

#include <math.h>

#include "common/text.h"
#include "coordinator/supervise/trials.h"
#include "coordinator/ui/say.h"
#include "lib/job/job_state.h"

#define LEAST_AVERAGED_MS MINUTES(5)

Dt__BudgetShare budget_share_for(const struct machine *machine, const struct node_facts *node)
{
    Dt__BudgetShare share = DT__BUDGET_SHARE__INIT;
    share.machine = (char *)machine->id;
    share.rent_price = fmax(node->price - node->disk_price, 0);
    share.disk_price = node->disk_price;
    share.price_per_gb_in = fmax(machine->terms.download_price_per_gb, 0);
    share.price_per_gb_out = node->price_per_gb_out;
    share.limit = node->limit;
    share.reserve = node->reserve;
    share.disposable = !node->borrowed;
    return share;
}

void facts_set_members(struct supervisor *supervisor, const Dt__Epoch *epoch,
                       struct strings machines)
{
    struct pool pool = {0};
    supervisor->epoch = message_copy(&pool, epoch);
    supervisor->members = (struct strings){0};
    for (size_t i = 0; i < MIN(machines.count, JOB_NODE_LIMIT); i++)
        strings_add(&pool, &supervisor->members, pool_string(&pool, machines.items[i]));
    pool_free(&supervisor->members_pool);
    supervisor->members_pool = pool;
    supervisor->highest_counter = MAX(supervisor->highest_counter, epoch->counter);
}

bool supervisor_is_outdone_by(const struct supervisor *supervisor, const Dt__JobStatus *job)
{
    return job && !job->standby && !text_equal(job->id, supervisor->task.spec->id) &&
           text_equal(job->run_id, supervisor->ledger.pages->run_id) &&
           (!supervisor->epoch || epoch_compare(job->epoch, supervisor->epoch) > 0);
}

/* Whether somebody has put that job, which is not ours, on one of our machines. */
static bool is_taken_by(const struct supervisor *supervisor, const struct node_session *session,
                        const Dt__JobStatus *job)
{
    bool is_of_this_run = text_equal(job->run_id, supervisor->ledger.pages->run_id);
    bool is_later = supervisor->epoch && epoch_compare(job->epoch, supervisor->epoch) > 0 &&
                    strings_contain(&supervisor->members, session->id);
    return !job->standby && (is_later || (!is_of_this_run && !job_state_is_final(job->state)));
}

/* The members are those of the highest epoch that anyone has seen. */
static void learn_from(struct supervisor *supervisor, const struct node_session *session)
{
    const Dt__JobStatus *any = session->status ? session->status->job : NULL,
                        *job = session_job(session);
    if (any && any->epoch)
        supervisor->highest_counter = MAX(supervisor->highest_counter, any->epoch->counter);
    if (supervisor_is_outdone_by(supervisor, any))
        supervisor->has_successor = true;
    else if (any && !job && is_taken_by(supervisor, session, any))
        supervisor->is_displaced = true;
    if (!job || job->standby)
        return;
    if (epoch_compare(job->epoch, supervisor->epoch) > 0) {
        facts_set_members(supervisor, job->epoch,
                          (struct strings){job->member_machines, job->n_member_machines});
        supervisor->formed = NULL;
    }
    supervisor->attempt = MAX(supervisor->attempt, job->attempt);
    supervisor->restarts = MAX(supervisor->restarts, job->restarts);
    supervisor->forgiven = MAX(supervisor->forgiven, job->forgiven);
    supervisor->world.checkpoint_bytes =
        MAX(supervisor->world.checkpoint_bytes, job->checkpoint_bytes);
}

static int position_of(const struct supervisor *supervisor, const struct node_session *session)
{
    for (size_t i = 0; i < supervisor->members.count; i++)
        if (text_equal(supervisor->members.items[i], session->id))
            return (int)i;
    return NOT_A_MEMBER;
}

/* A machine that has been stopped and started may have other ports. */
static bool has_moved(const struct supervisor *supervisor, const struct node_session *session)
{
    const struct machine *machine = &session->machine;
    int position = session->facts.position;
    if (!supervisor->formed || position < 0 || (size_t)position >= supervisor->formed->n_members ||
        !machine->public_stream_port)
        return false;
    const Dt__Member *member = supervisor->formed->members[position];
    return !member->n_endpoints || member->endpoints[0]->port != machine->public_stream_port ||
           !text_equal(member->endpoints[0]->host, machine->public_host);
}

static void judge_newcomer(struct node_session *session)
{
    struct node_facts *node = &session->facts;
    bool is_new =
        !node->heard_at && !node->ran && !session->status && session->machine.provider->bills;
    const char *why_bad =
        host_judge_silence(&session->silence, &session->machine, session->trouble.code,
                           session->supervisor->task.spec->node_timeout_ms);
    node->is_coming_up =
        is_new && (!session->trouble.code || dt_err_is_transient(&session->trouble));
    if (is_new && why_bad)
        session_set_unfit(session, BLAME_HOST, why_bad);
}

static void judge_fitness(struct node_session *session, const Dt__JobStatus *job)
{
    AUTO(pool_free) struct pool pool = {0};
    for (size_t i = 0; i < session->status->n_gpus; i++) {
        const Dt__Gpu *gpu = session->status->gpus[i];
        if (text_equal(gpu->health, "failed"))
            session_set_unfit(
                session, BLAME_HOST,
                pool_printf(&pool, "GPU %u is unhealthy: %s", gpu->index, gpu->problem));
    }
    double ends_at = session->machine.terms.ends_at;
    bool is_at_its_end = ends_at > 0 && ends_at * 1000 - (double)clock_wall_ms() < HOUR_MS;
    bool is_hosts_fault = *job->own_fault && !is_at_its_end;
    /* A machine of the user's own may come back from its shutdown. */
    if (job->leaving && session->supervisor->world.renews && session->machine.provider->bills)
        session_set_unfit(session, is_hosts_fault ? BLAME_HOST : BLAME_UNSURE,
                          *job->own_fault ? job->own_fault : "it cannot go on");
    /* Setup has passed elsewhere, so it may pass on the next machine. */
    if (job->standby && job->state == DT__JOB_STATE__JOB_FAILED &&
        (session->supervisor->members.count || session->supervisor->world.has_begun))
        session_set_unfit(session, BLAME_UNSURE,
                          job->cause ? job->cause->summary : "its setup failed");
}

static enum standing_in_job standing_of(const Dt__JobStatus *job)
{
    if (!job)
        return HAS_NO_JOB;
    return job->standby ? STANDS_BY : HAS_JOINED;
}

static void name_hardware(struct ledger *ledger, Dt__Bill *bill, const struct node_session *session)
{
    const struct offer *terms = &session->machine.terms;
    const Dt__NodeStatus *status = session->status;
    if (*bill->hardware)
        return;
    if (terms->gpu_name)
        bill->hardware =
            pool_printf(&ledger->pool, "%gx %s%s%s", terms->gpus, terms->gpu_name,
                        terms->image ? ", with " : "", terms->image ? terms->image : "");
    else if (status && status->n_gpus)
        bill->hardware =
            pool_printf(&ledger->pool, "%zux %.100s", status->n_gpus, status->gpus[0]->name);
}

static void describe(struct supervisor *supervisor, struct node_session *session)
{
    struct node_facts *node = &session->facts;
    const Dt__JobStatus *job = session_job(session);
    Dt__Bill *bill = ledger_bill(&supervisor->ledger, session->id);
    node->position = position_of(supervisor, session);
    node->standing = standing_of(job);
    node->is_current =
        node->standing == HAS_JOINED && epoch_compare(job->epoch, supervisor->epoch) == 0;
    node->prepared = job && job->prepared;
    node->is_leaving = job && job->leaving;
    node->is_at_fault = node->is_leaving && *job->own_fault;
    node->state_of_job = job ? job->state : DT__JOB_STATE__JOB_UNKNOWN;
    node->lead_silent_ms = job ? job->lead_silent_ms : 0;
    node->silent_to_lead_ms = 0;
    node->moved = has_moved(supervisor, session);
    node->is_busy = session->has_action_under_way || clock_left(session->action_at);
    node->ran |= node->position != NOT_A_MEMBER || node->standing == HAS_JOINED ||
                 (bill->ran && session->machine.tag);
    bill->ran |= node->ran;
    bill->index = node->slot;
    name_hardware(&supervisor->ledger, bill, session);
    /* Machines of a provider without tags reuse their ids. */
    if (session->machine.tag)
        bill->unsaved_work_ms = node->unsaved_work_ms =
            MAX(bill->unsaved_work_ms, node->unsaved_work_ms);
    version_set(&node->committed, job ? job->committed : NULL);
    version_set(&node->held, job ? job->held : NULL);
    session->is_planned = true;
    judge_newcomer(session);
    if (!job)
        return;
    node->keeps_nothing = session_keeps_nothing(session);
    node->copies_wait = job->copies_wait;
    if (job->copied_bytes != node->copied_bytes)
        node->copied_at = supervisor->world.now;
    node->copied_bytes = job->copied_bytes;
    /* On average, or one burst would decide the shares. */
    node->traffic_price =
        bill->traffic / ((double)MAX(bill->running_ms, LEAST_AVERAGED_MS) / HOUR_MS);
    judge_fitness(session, job);
    if (job->prepared && !session->has_proved_itself)
        supervisor->setbacks = supervisor->own_faults = 0;
    session->has_proved_itself |= job->prepared;
    if (session->machine.provider->bills && !session->can_release && !session->has_warned)
        say_warning("node %u cannot end its own billing, so keep a supervisor awake", node->slot);
    session->has_warned = true;
}

static void take_leads_view(struct supervisor *supervisor, struct node_session *lead)
{
    struct world *world = &supervisor->world;
    const Dt__JobStatus *job = session_job(lead);
    world->lead_is_at_rest = job->at_rest;
    world->saves.unsaved_ms = MIN(MAX(job->unsaved_ms, 0), INT32_MAX);
    if (job->save_every_ms > 0) /* a lead with new members has yet to see two saves */
        world->saves.every_ms = MIN(job->save_every_ms, INT32_MAX);
    for (size_t i = 0; i < world->node_count; i++) {
        struct node_facts *node = world->nodes[i];
        if (node->position > 0 && (size_t)node->position < job->n_member_silent_ms)
            node->silent_to_lead_ms = job->member_silent_ms[node->position];
    }
    if (!job->awaits_version || !supervisor->plan.leads || supervisor->is_pushing)
        return;
    const Dt__JobSpec *formed = supervisor->formed;
    const Dt__Version *awaited =
        formed && formed->checkpoints ? formed->checkpoints->awaited : NULL;
    version_set(&supervisor->to_push, job->wanted ? job->wanted : awaited);
    bool is_on_laptop = version_compare(&supervisor->to_push, &world->on_laptop) == 0 ||
                        version_compare(&supervisor->to_push, &world->earlier_on_laptop) == 0;
    if (supervisor->to_push.sequence && is_on_laptop) {
        supervisor->is_pushing = true;
        supervisor_spawn(supervisor, push_checkpoint, lead);
    } else {
        world->lead_awaits_in_vain = job->at_rest;
    }
}

static int64_t find_most_trained(const struct supervisor *supervisor)
{
    const Dt__Ledger *pages = supervisor->ledger.pages;
    /* A jump ahead may have been sleep, and too high a figure only keeps a disk for longer. */
    int64_t most_ms = 0, now = MAX(clock_steady_ms(), clock_wall_ms());
    for (size_t i = 0; i < pages->n_events; i++)
        if (pages->events[i]->kind == DT__EVENT_KIND__EVENT_STARTED)
            most_ms = MAX(most_ms, pages->events[i]->trained_ms + now - pages->events[i]->time_ms);
    /* A borrowed machine may have brought any checkpoint with it. */
    if (most_ms || supervisor->task.spec->policy->n_borrowed)
        return most_ms;
    return ledger_age_ms(&supervisor->ledger);
}

void facts_gather(struct supervisor *supervisor)
{
    struct world *world = &supervisor->world;
    world->now = clock_ms();
    for (size_t i = 0; i < world->node_count; i++)
        learn_from(supervisor, supervisor->sessions[i]);
    for (size_t i = 0; i < world->node_count; i++)
        describe(supervisor, supervisor->sessions[i]);
    if (supervisor->trials)
        trials_gather_facts(supervisor);
    listing_accrue_bills(supervisor);
    world->member_count = supervisor->members.count;
    world->lead_is_at_rest = world->lead_awaits_in_vain = false;
    world->spent = ledger_total(&supervisor->ledger) + ledger_doubt(&supervisor->ledger);
    world->most_trained_ms = find_most_trained(supervisor);
    world->elapsed_ms = supervisor->ledger.pages->elapsed_ms;
    for (size_t i = 0; i < world->node_count; i++)
        if (world->nodes[i]->position == 0 && world->nodes[i]->is_current &&
            node_is_answering(world, world->nodes[i]))
            take_leads_view(supervisor, supervisor->sessions[i]);
}
