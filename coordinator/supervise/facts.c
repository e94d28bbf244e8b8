/* Turning what the nodes have said into the planner's terms. */
#include "coordinator/supervise/internal.h"

#include <math.h>

#include "common/text.h"
#include "coordinator/ui/say.h"
#include "proto/job_state.h"

#define LEAST_AVERAGED_MS MINUTES(5)

Dt__Allowance allowance_for(const struct machine *machine, const struct post *post)
{
    Dt__Allowance allowance = DT__ALLOWANCE__INIT;
    allowance.machine = (char *)machine->id;
    allowance.rent_price = fmax(post->price - post->disk_price, 0);
    allowance.disk_price = post->disk_price;
    allowance.price_per_gb_in = fmax(machine->terms.download_price_per_gb, 0);
    allowance.price_per_gb_out = post->price_per_gb_out;
    allowance.limit = post->limit;
    allowance.reserve = post->reserve;
    allowance.disposable = !post->borrowed;
    return allowance;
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
           text_equal(job->run_id, supervisor->book.pages->run_id) &&
           (!supervisor->epoch || epoch_compare(job->epoch, supervisor->epoch) > 0);
}

/* Whether somebody has put that job, which is not ours, on one of our machines. */
static bool is_taken_by(const struct supervisor *supervisor, const struct station *station,
                        const Dt__JobStatus *job)
{
    bool is_of_this_run = text_equal(job->run_id, supervisor->book.pages->run_id);
    bool is_later = supervisor->epoch && epoch_compare(job->epoch, supervisor->epoch) > 0 &&
                    strings_contain(&supervisor->members, station->id);
    return !job->standby && (is_later || (!is_of_this_run && !job_state_is_final(job->state)));
}

/* The members are those of the highest epoch that anyone has seen. */
static void learn_from(struct supervisor *supervisor, const struct station *station)
{
    const Dt__JobStatus *any = station->status ? station->status->job : NULL,
                        *job = station_job(station);
    if (any && any->epoch)
        supervisor->highest_counter = MAX(supervisor->highest_counter, any->epoch->counter);
    if (supervisor_is_outdone_by(supervisor, any))
        supervisor->is_succeeded = true;
    else if (any && !job && is_taken_by(supervisor, station, any))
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

static int position_of(const struct supervisor *supervisor, const struct station *station)
{
    for (size_t i = 0; i < supervisor->members.count; i++)
        if (text_equal(supervisor->members.items[i], station->id))
            return (int)i;
    return NOT_A_MEMBER;
}

/* A machine that has been stopped and started may have other ports. */
static bool has_moved(const struct supervisor *supervisor, const struct station *station)
{
    const struct machine *machine = &station->machine;
    int position = station->post.position;
    if (!supervisor->formed || position < 0 || (size_t)position >= supervisor->formed->n_members ||
        !machine->public_stream_port)
        return false;
    const Dt__Member *member = supervisor->formed->members[position];
    return !member->n_endpoints || member->endpoints[0]->port != machine->public_stream_port ||
           !text_equal(member->endpoints[0]->host, machine->public_host);
}

static void judge_newcomer(struct station *station)
{
    struct post *post = &station->post;
    bool is_new =
        !post->heard_at && !post->ran && !station->status && station->supervisor->ops->bills;
    const char *why_bad =
        host_judge_silence(&station->silence, &station->machine, station->trouble.code,
                           station->supervisor->task.spec->node_timeout_ms);
    post->is_coming_up =
        is_new && (!station->trouble.code || dt_err_is_transient(&station->trouble));
    if (is_new && why_bad)
        station_set_unfit(station, BLAME_HOST, why_bad);
}

static void judge_fitness(struct station *station, const Dt__JobStatus *job)
{
    AUTO(pool_free) struct pool pool = {0};
    for (size_t i = 0; i < station->status->n_gpus; i++) {
        const Dt__Gpu *gpu = station->status->gpus[i];
        if (text_equal(gpu->health, "failed"))
            station_set_unfit(
                station, BLAME_HOST,
                pool_printf(&pool, "GPU %u is unhealthy: %s", gpu->index, gpu->problem));
    }
    double ends_at = station->machine.terms.ends_at;
    bool is_at_its_end = ends_at > 0 && ends_at * 1000 - (double)clock_wall_ms() < HOUR_MS;
    bool is_hosts_fault = *job->own_fault && !is_at_its_end;
    /* A machine of the user's own may come back from its shutdown. */
    if (job->leaving && station->supervisor->world.renews && station->supervisor->ops->bills)
        station_set_unfit(station, is_hosts_fault ? BLAME_HOST : BLAME_UNSURE,
                          *job->own_fault ? job->own_fault : "it cannot go on");
    /* Setup has passed elsewhere, so it may pass on the next machine. */
    if (job->standby && job->state == DT__JOB_STATE__JOB_FAILED &&
        station->supervisor->members.count)
        station_set_unfit(station, BLAME_UNSURE,
                          job->cause ? job->cause->summary : "its setup failed");
}

static void describe(struct supervisor *supervisor, struct station *station)
{
    struct post *post = &station->post;
    const Dt__JobStatus *job = station_job(station);
    Dt__Bill *bill = book_bill(&supervisor->book, station->id);
    post->position = position_of(supervisor, station);
    post->standing = !job ? HAS_NO_JOB : job->standby ? STANDS_BY : HAS_JOINED;
    post->is_current =
        post->standing == HAS_JOINED && epoch_compare(job->epoch, supervisor->epoch) == 0;
    post->prepared = job && job->prepared;
    post->is_leaving = job && job->leaving;
    post->is_at_fault = post->is_leaving && *job->own_fault;
    post->state_of_job = job ? job->state : DT__JOB_STATE__JOB_UNKNOWN;
    post->lead_silent_ms = job ? job->lead_silent_ms : 0;
    post->silent_to_lead_ms = 0;
    post->moved = has_moved(supervisor, station);
    post->is_busy = station->is_on_errand || clock_left(station->errand_at);
    post->ran |= post->position != NOT_A_MEMBER || post->standing == HAS_JOINED ||
                 (bill->ran && station->machine.tag);
    bill->ran |= post->ran;
    bill->index = post->slot;
    /* Machines of a provider without tags reuse their ids. */
    if (station->machine.tag)
        bill->stake_ms = post->stake_ms = MAX(bill->stake_ms, post->stake_ms);
    version_set(&post->committed, job ? job->committed : NULL);
    version_set(&post->held, job ? job->held : NULL);
    station->is_planned = true;
    judge_newcomer(station);
    if (!job)
        return;
    post->keeps_nothing = station_keeps_nothing(station);
    post->copies_wait = job->copies_wait;
    if (job->copied_bytes != post->copied_bytes)
        post->copied_at = supervisor->world.now;
    post->copied_bytes = job->copied_bytes;
    /* On average, or one burst would decide the shares. */
    post->traffic_price =
        bill->traffic / ((double)MAX(bill->running_ms, LEAST_AVERAGED_MS) / HOUR_MS);
    judge_fitness(station, job);
    if (job->prepared && !station->has_proved_itself)
        supervisor->setbacks = supervisor->own_faults = 0;
    station->has_proved_itself |= job->prepared;
    if (supervisor->ops->bills && !station->can_release && !station->has_warned)
        say_warning("node %u cannot end its own billing, so keep a supervisor awake", post->slot);
    station->has_warned = true;
}

static void take_leads_view(struct supervisor *supervisor, struct station *lead)
{
    struct world *world = &supervisor->world;
    const Dt__JobStatus *job = station_job(lead);
    world->lead_is_at_rest = job->at_rest;
    for (size_t i = 0; i < world->post_count; i++) {
        struct post *post = world->posts[i];
        if (post->position > 0 && (size_t)post->position < job->n_member_silent_ms)
            post->silent_to_lead_ms = job->member_silent_ms[post->position];
    }
    if (!job->awaits_version || !supervisor->plan.leads || supervisor->is_pushing)
        return;
    const Dt__JobSpec *formed = supervisor->formed;
    const Dt__Version *awaited =
        formed && formed->checkpoints ? formed->checkpoints->awaited : NULL;
    version_set(&supervisor->to_push, job->wanted ? job->wanted : awaited);
    if (supervisor->to_push.sequence &&
        (version_compare(&supervisor->to_push, &world->on_laptop) == 0 ||
         version_compare(&supervisor->to_push, &world->earlier_on_laptop) == 0)) {
        supervisor->is_pushing = true;
        supervisor_spawn(supervisor, push_checkpoint, lead);
    } else {
        world->lead_awaits_in_vain = job->at_rest;
    }
}

static int64_t find_most_trained(const struct supervisor *supervisor)
{
    const Dt__Book *pages = supervisor->book.pages;
    /* A jump ahead may have been sleep, and too high a stake loses no work. */
    int64_t most_ms = 0, now = MAX(clock_steady_ms(), clock_wall_ms());
    for (size_t i = 0; i < pages->n_events; i++)
        if (pages->events[i]->kind == DT__EVENT_KIND__EVENT_STARTED)
            most_ms = MAX(most_ms, pages->events[i]->trained_ms + now - pages->events[i]->time_ms);
    /* A borrowed machine may have brought any checkpoint with it. */
    return most_ms || supervisor->task.spec->policy->n_borrowed ? most_ms
                                                                : book_age_ms(&supervisor->book);
}

void facts_gather(struct supervisor *supervisor)
{
    struct world *world = &supervisor->world;
    world->now = clock_ms();
    for (size_t i = 0; i < world->post_count; i++)
        learn_from(supervisor, supervisor->stations[i]);
    for (size_t i = 0; i < world->post_count; i++)
        describe(supervisor, supervisor->stations[i]);
    market_accrue(supervisor);
    world->member_count = supervisor->members.count;
    world->lead_is_at_rest = world->lead_awaits_in_vain = false;
    world->spent = book_total(&supervisor->book) + book_doubt(&supervisor->book);
    world->most_trained_ms = find_most_trained(supervisor);
    world->elapsed_ms = supervisor->book.pages->elapsed_ms;
    for (size_t i = 0; i < world->post_count; i++)
        if (world->posts[i]->position == 0 && world->posts[i]->is_current &&
            post_is_answering(world, world->posts[i]))
            take_leads_view(supervisor, supervisor->stations[i]);
}
