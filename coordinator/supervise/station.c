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
    Dt__Event *event = book_note(&supervisor->book, kind, text);
    book_save(&supervisor->book, run_path(&pool, supervisor->task.run, RUN_BOOK),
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

void station_update(struct station *station, const struct machine *machine)
{
    const Dt__Policy *policy = station->supervisor->task.spec->policy;
    struct post *post = &station->post;
    if (!is_reached_alike(&station->machine, machine)) {
        station->supervisor->directives++;
        post->watched_since = clock_ms();
    }
    struct pool older = station->pool;
    station->pool = (struct pool){0};
    station->machine = machine_copy(&station->pool, machine);
    pool_free(&older);

    policy_covers(policy, machine, &post->generation);
    post->slot = machine->index;
    post->state = machine->state;
    post->borrowed = policy_has_borrowed(policy, machine);
    post->ran |= machine->used && (machine->tag || post->borrowed);
    post->price = fmax(machine->terms.price_per_hour, 0);
    post->disk_price = fmax(machine->terms.disk_price_per_hour, 0);
    post->price_per_gb_out = fmax(machine->terms.upload_price_per_gb, 0);
    post->saw_job_end =
        machine->ended_job && text_equal(machine->ended_job, station->supervisor->task.spec->id);
    post->is_on_demand = isnan(machine->terms.bid);
    post->can_win_back =
        machine->provider->start &&
        (isnan(machine->terms.bid) ||
         !(machine->terms.least_bid + post->disk_price > station->supervisor->world.price_limit));
}

struct station *station_new(struct supervisor *supervisor, const struct machine *machine)
{
    struct station *station = POOL_NEW(&supervisor->pool, struct station, 1);
    *station = (struct station){supervisor, .id = pool_string(&supervisor->pool, machine->id)};
    station->post = (struct post){
        .position = NOT_A_MEMBER, .next_position = NOT_A_MEMBER, .watched_since = clock_ms()};
    version_set(&station->post.committed, NULL);
    version_set(&station->post.held, NULL);
    station_update(station, machine);
    supervisor_spawn(supervisor, steer_station, station);
    return station;
}

void station_set_unfit(struct station *station, enum blame blame, const char *why)
{
    if (station->post.unfit)
        return;
    text_copy(station->unfit, sizeof station->unfit, why);
    station->post.unfit = station->unfit;
    station->blame = blame;
}

bool station_is_being_taken_back(const struct station *station)
{
    return station->post.is_leaving && !station->post.is_at_fault && station->machine.terms.bid > 0;
}

const Dt__JobStatus *station_job(const struct station *station)
{
    const Dt__JobStatus *job = station->status ? station->status->job : NULL;
    return job && job->epoch && text_equal(job->id, station->supervisor->task.spec->id) ? job
                                                                                        : NULL;
}

bool station_keeps_nothing(const struct station *station)
{
    const Dt__JobStatus *job = station_job(station);
    return job && !job->standby && !job->is_keeping &&
           !*station->supervisor->task.spec->checkpoints->folder;
}

void station_open(struct station *station, struct node *node)
{
    HOLD(&station->supervisor->lock);
    struct pool pool = {0};
    struct machine machine = machine_copy(&pool, &station->machine);
    node_init(node, &machine);
    node->machine = machine_copy(&node->pool, &machine);
    pool_free(&pool);
    node->effort = station->status ? RESTART_ONLY : UPGRADE_IF_IDLE;
    node->patience_ms = station->status ? CONNECT_MS : node->patience_ms;
    node->hurried = true;
    /* A cached route to ports that have since moved would only time out. */
    const Dt__Endpoint *direct = node->route ? node->route->stream : NULL;
    if (direct && node->machine.public_stream_port &&
        direct->port != node->machine.public_stream_port)
        node->route = NULL;
}

bool station_pause(struct station *station, int64_t pause_ms)
{
    struct supervisor *supervisor = station->supervisor;
    HOLD(&supervisor->lock);
    uint64_t seen = supervisor->directives;
    int64_t deadline = clock_after(pause_ms);
    while (supervisor->directives == seen && !supervisor->closing &&
           monitor_wait(&supervisor->lock, deadline)) {
    }
    return !supervisor->closing && !station->is_gone;
}
