#include "agent/run/run.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "agent/embedded/embedded.h"
#include "agent/platforms/mounted_driver.h"
#include "agent/platforms/opctl.h"
#include "agent/platforms/spot_warning.h"
#include "agent/run/console.h"
#include "agent/run/internal.h"
#include "agent/run/mirror.h"
#include "agent/run/reporter.h"
#include "agent/service/service.h"
#include "agent/worker/process.h"
#include "common/clock.h"
#include "common/env.h"
#include "common/text.h"

#define LINGER_MS SECONDS(5)
#define HAND_OVER_MS SECONDS(20)
#define OTHERS_RESULTS_MS MINUTES(60)
#define OTHERS_RESULTS_IF_FAILED_MS MINUTES(5) /* as one of them may be gone */
#define REAP_EVERY_MS SECONDS(1)

/* Its threads run until the process exits. */
static struct {
    struct service service;
    struct run_flags flags;
    struct place place;
    struct console console;
    struct reporter reporter;
    struct mirror mirror;
    Dt__Roster *roster; /* of an elastic job */
    atomic_bool is_hurried;
} run;

/* On a platform TERM takes one node away, and the job waits for it to come back. An elastic job
 * goes on without any node but its lead. */
static bool is_leaving(void)
{
    if (run.roster)
        return signals_first() && run.place.rank != 0;
    return signals_first() == SIGTERM && run.place.platform && run.place.nodes > 1;
}

static void *await_signals(void *unused)
{
    (void)unused;
    for (bool is_first = true;;) {
        int number = signals_await(clock_after(REAP_EVERY_MS));
        process_reap_orphans();
        if (!number)
            continue;
        if (!is_first)
            run.is_hurried = true;
        HOLD(&run.service.starting); /* or it might reach a job that is being given new members */
        AUTO(job_release) struct job *job = service_job(&run.service);
        if (is_first)
            job_pass_signal(job, number, is_leaving());
        else
            job_hurry(job);
        is_first = false;
    }
    return NULL;
}

static bool heed_warning(void *unused)
{
    (void)unused;
    agent_say(SPOT_WARNING_TEXT);
    if (!signals_first())
        kill(getpid(), SIGTERM);
    return false;
}

static void print_records(const struct buf *records)
{
    AUTO(buf_free) struct buf journal = {0};
    struct log_record record;
    for (size_t at = 0, length; at < records->len; at += length) {
        length = log_record_parse(records->data + at, records->len - at, &record);
        if (run.flags.journal)
            reporter_add_record(&run.reporter, &record, &journal);
        else
            console_show(&run.console, &record, reporter_first_rank(&run.reporter, &record));
    }
    outputs_add_to_log(&run.flags, &run.service.node, run.place.rank, &journal);
    reporter_write(&run.reporter, &journal);
}

static void print_what_is_new(struct spool *spool, struct spool_reader *reader)
{
    AUTO(buf_free) struct buf records = {0};
    do {
        spool_read(spool, reader, &records);
        if (reader->lost_bytes)
            fprintf(stderr, "dtrain-agent: %llu bytes of output were lost here\n",
                    (unsigned long long)reader->lost_bytes);
        print_records(&records);
    } while (!reader->caught_up);
}

static bool is_hurried(void *unused)
{
    (void)unused;
    return run.is_hurried;
}

/* The same job under its new members. */
static struct job *follow_on(struct job *closed)
{
    HOLD(&run.service.starting);
    job_release(&closed);
    return service_job(&run.service);
}

/* Returns the job as it was at the end, in place of the reference that it takes. */
static struct job *follow_to_the_end(struct job *job)
{
    struct spool_reader reader = {0};
    for (bool over = false; !over;) {
        uint64_t version = spool_version(job_spool(job));
        bool is_closed = job_is_closed(job);
        over = !is_closed && (job_state_is_final(job_state(job)) || job_has_left(job));
        print_what_is_new(job_spool(job), &reader);
        if (is_closed)
            job = follow_on(job);
        else if (!over)
            spool_wait(job_spool(job), version, NEVER);
    }
    if (job_checkpoints(job) && job_has_left(job) && run.place.rank == 0)
        checkpoints_hand_over(job_checkpoints(job), clock_after(HAND_OVER_MS));
    if (job_checkpoints(job))
        checkpoints_see_through(job_checkpoints(job), (struct cancellation){is_hurried, NULL});
    print_what_is_new(job_spool(job), &reader);
    return job;
}

static int keep_results(struct job *job)
{
    struct dt_err err;
    int result = mirror_finish(&run.mirror, &err);
    bool has_succeeded = job_state(job) == DT__JOB_STATE__JOB_SUCCEEDED;
    if (result < 0)
        agent_say("%s", err.msg);
    if (run.place.ends_with_lead && run.place.rank == 0 && !signals_first())
        mirror_await_others(
            &run.mirror,
            clock_after(has_succeeded ? OTHERS_RESULTS_MS : OTHERS_RESULTS_IF_FAILED_MS),
            (struct cancellation){is_hurried, NULL});
    return result;
}

static int report_the_end(struct job *job)
{
    AUTO(pool_free) struct pool pool = {0};
    const Dt__JobStatus *status = job_status(job, &pool);
    if (status->state == DT__JOB_STATE__JOB_FAILED && status->cause)
        agent_say("the job failed: %s", status->cause->summary);
    if (job_state_is_final(status->state) && status->state != DT__JOB_STATE__JOB_STOPPED)
        return status->exit_code;
    if (is_leaving() && !run.flags.journal) /* there, all nodes are most often signalled at once */
        agent_say("this node has left on a signal; the others %s",
                  run.roster ? "go on if they are enough" : "wait for it");
    else if (!is_leaving())
        agent_say("the job was stopped %s", signals_first() ? "by a signal" : "on another node");
    return signals_first() ? 128 + signals_first() : 1;
}

/* Both ports speak the same protocol. With no token, only the lead has anything to listen for. */
static int open_ports(Dt__JobSpec *spec, int listeners[2], struct dt_err *err)
{
    struct run_flags *flags = &run.flags;
    if (run.place.nodes == 1 || (run.service.barrier_only && run.place.rank != 0))
        return 0;
    if (run.place.rank == 0 && !flags->port)
        flags->port = run.place.lead_port;
    if (listeners[0] < 0 &&
        (listeners[0] = net_listen(flags->listen,
                                   (int)(flags->port ? flags->port : flags->mesh_port), err)) < 0)
        return -1;
    bool has_two = flags->port && flags->mesh_port && flags->port != flags->mesh_port;
    if (has_two && (listeners[1] = net_listen(flags->listen, (int)flags->mesh_port, err)) < 0)
        return -1;
    struct stream_listener *listener = &run.service.node.listener;
    listener->host = flags->listen;
    listener->port = net_local_port(listeners[has_two]);
    return place_advertise(flags, spec->members[run.place.rank], listener->port, err);
}

static enum login_need login_need(const struct run_flags *flags)
{
    return flags->login_env         ? LOGIN_IN_IMAGE
           : flags->login_additions ? LOGIN_ADDITIONS
                                    : LOGIN_NOTHING;
}

static int run_job(const char *executable, Dt__JobSpec *spec, int listeners[2], struct dt_err *err)
{
    struct service *service = &run.service;
    service->barrier_only = job_spec_is_barrier_only(spec);
    service->node.node_id = spec->members[run.place.rank]->node_id;
    const char *here = path_real(run.flags.pool, ".");
    /* Not the node's id, which an agent of another job on this machine may have too. */
    process_setup(executable, text_random_hex(run.flags.pool, 8));
    if (open_ports(spec, listeners, err) < 0 ||
        local_node_open(&service->node, here ? here : ".", login_need(&run.flags), err) < 0)
        return -1;
    service_open(service, "");
    monitor_lock(&service->lock);
    struct job *job = service->job = job_start(&service->node, spec, err);
    monitor_unlock(&service->lock);
    if (!job)
        return -1;
    job_hold(job);
    if (run.roster) {
        service_hush_refusals();
        run.roster->epoch = spec->epoch;
        roster_take(service->roster, run.roster, spec);
    }
    for (size_t i = 0; i < 2 && listeners[i] >= 0; i++)
        service_listen(service, listeners[i]);
    pthread_detach(thread_start(await_signals, NULL));
    if (run.flags.spot_warnings)
        spot_warning_watch(heed_warning, NULL);
    reporter_start(&run.reporter, &run.flags, service, (uint32_t)run.place.rank);
    mirror_start(&run.mirror, service);
    job = follow_to_the_end(job);
    roster_linger(service->roster, clock_after(LINGER_MS));
    if (!job_has_left(job))
        job_linger(job, clock_after(LINGER_MS));
    job_finish_notifying(job);
    job_close(job);
    /* Nodes are signalled one by one, so the last may have begun to restore for a next attempt. */
    if (job_checkpoints(job))
        checkpoints_await_restore(job_checkpoints(job), (struct cancellation){is_hurried, NULL});
    bool has_lost_results = keep_results(job) < 0;
    reporter_finish(&run.reporter, signals_first());
    int code = report_the_end(job);
    return code ? code : has_lost_results;
}

static char *make_state_folder(const struct run_flags *flags, struct dt_err *err)
{
    const char *parent = flags->state ? flags->state : env_own("TMPDIR");
    char *path = path_absolute(
        flags->pool, path_join(flags->pool, parent ? parent : "/tmp", "dtrain-run-XXXXXX"));
    if (folder_make(path_parent(flags->pool, path), 0700, err) < 0)
        return NULL;
    if (mkdtemp(path))
        return path;
    dt_err_set_errno(err, "cannot make a folder in %s", path_parent(flags->pool, path));
    dt_err_hint(err, "--state DIR");
    return NULL;
}

int agent_run(struct pool *pool, char **argv, const char *executable, struct dt_err *err)
{
    struct run_flags *flags = &run.flags;
    if (run_flags_read(pool, argv, flags, err) < 0)
        return -1;
    if (flags->help) {
        run_flags_print_help();
        return 0;
    }
    int listeners[2] = {-1, -1};
    Dt__JobSpec *spec = NULL;
    mounted_driver_add_to_paths(flags->pool);
    if (signals_take_over(flags, err) < 0 || place_find(flags, &run.place, err) < 0 ||
        !(spec = run_describe_job(flags, &run.place, err)) ||
        console_open(&run.console, flags, spec->id, err) < 0)
        return signals_first() ? 128 + signals_first() : -1;
    run.roster = spec->launcher->is_elastic ? elastic_roster(pool, spec, &run.place) : NULL;
    if ((run.place.rank == UNSET && run_enlist(flags, spec, &run.place, listeners, err) < 0) ||
        (flags->opctl &&
         opctl_set_variables(flags->pool, &run.place, flags->parameter_servers, err) < 0) ||
        mirror_open(&run.mirror, flags, &run.place, err) < 0 ||
        !(run.service.node.state_folder = make_state_folder(flags, err)))
        return signals_first() ? 128 + signals_first() : run.place.job_is_over ? 0 : -1;
    if (!flags->journal || run.place.rank == 0)
        run_announce(flags, &run.place, spec);
    unsetenv(TOKEN_VARIABLE); /* the workers have no use for it */
    int code = run_job(executable, spec, listeners, err);
    embedded_clean_up();
    path_remove(run.service.node.state_folder, &(struct dt_err){0});
    return code;
}
