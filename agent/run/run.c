/* `dtrain-agent run`: one node of one job, with no coordinator and no owner. */
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "agent/carried.h"
#include "agent/run/flags.h"
#include "agent/service.h"
#include "agent/worker/process.h"
#include "common/clock.h"
#include "common/env.h"
#include "common/io.h"
#include "common/text.h"
#include "proto/job_state.h"

#define LINGER_MS SECONDS(5)

/* Its threads run until the process exits. */
static struct {
    struct service service;
    sigset_t signals;
    atomic_int signal_number;
} run;

static void *await_signals(void *job)
{
    for (int number; sigwait(&run.signals, &number) == 0;) {
        bool is_repeated = atomic_exchange(&run.signal_number, number) != 0;
        job_stop(job, is_repeated ? 0 : -1, "", 0, &(struct dt_err){0});
    }
    return NULL;
}

static void print_records(const struct buf *records)
{
    struct log_record record;
    for (size_t at = 0, length; at < records->len; at += length) {
        length = log_record_parse(records->data + at, records->len - at, &record);
        if (record.source == LOG_SOURCE_NOTE)
            fprintf(stderr, "dtrain-agent: %.*s", (int)record.size, record.data);
        else
            io_write_all(STDOUT_FILENO, record.data, record.size, NEVER);
    }
}

static void print_until_the_end(struct job *job)
{
    AUTO(buf_free) struct buf records = {0};
    struct spool *spool = job_spool(job);
    struct spool_reader reader = {0};
    for (bool over = false; !over || !reader.caught_up;) {
        uint64_t version = spool_version(spool);
        over = job_state_is_final(job_state(job));
        spool_read(spool, &reader, &records);
        if (reader.lost_bytes)
            fprintf(stderr, "dtrain-agent: %llu bytes of output were lost here\n",
                    (unsigned long long)reader.lost_bytes);
        print_records(&records);
        if (reader.caught_up && !over)
            spool_wait(spool, version, NEVER);
    }
}

static int report_the_end(struct job *job)
{
    AUTO(pool_free) struct pool pool = {0};
    const Dt__JobStatus *status = job_status(job, &pool);
    if (status->state == DT__JOB_STATE__JOB_FAILED && status->cause)
        fprintf(stderr, "dtrain-agent: the job failed: %s\n",
                text_printable(&pool, status->cause->summary));
    if (status->state != DT__JOB_STATE__JOB_STOPPED)
        return status->exit_code;
    fprintf(stderr, "dtrain-agent: the job was stopped %s\n",
            run.signal_number ? "by a signal" : "on another node");
    return run.signal_number ? 128 + run.signal_number : 1;
}

/* Both ports speak the same protocol. With no token, only the lead has anything to listen for. */
static int open_ports(const struct agent_args *args, Dt__JobSpec *spec, int listeners[2],
                      struct dt_err *err)
{
    if (args->nnodes == 1 || (run.service.barrier_only && args->node_rank != 0))
        return 0;
    if ((listeners[0] =
             net_listen(args->listen, (int)(args->port ? args->port : args->stream_port), err)) < 0)
        return -1;
    bool has_two = args->port && args->stream_port && args->port != args->stream_port;
    if (has_two && (listeners[1] = net_listen(args->listen, (int)args->stream_port, err)) < 0)
        return -1;
    struct door *door = &run.service.site.door;
    door->host = args->listen;
    door->port = net_local_port(listeners[has_two]);
    return run_advertise(args, spec->members[args->node_rank], door->port, err);
}

static int run_job(struct agent_args *args, Dt__JobSpec *spec, struct dt_err *err)
{
    struct service *service = &run.service;
    int listeners[2] = {-1, -1};
    service->barrier_only = spec->mesh == DT__MESH_MODE__MESH_UNASKED;
    service->site.node_id = spec->members[args->node_rank]->node_id;
    service->site.state_folder = args->state;
    /* Not the node's id, which an agent of another job on this machine may have too. */
    process_setup(args->executable, text_random_hex(args->pool, 8));
    if (open_ports(args, spec, listeners, err) < 0 ||
        site_open(&service->site, ".", false, err) < 0)
        return -1;
    service_open(service, "");
    monitor_lock(&service->lock);
    struct job *job = service->job = job_start(&service->site, spec, err);
    monitor_unlock(&service->lock);
    if (!job)
        return -1;
    for (size_t i = 0; i < COUNT_OF(listeners) && listeners[i] >= 0; i++)
        service_listen(service, listeners[i]);
    pthread_detach(thread_start(await_signals, job));
    print_until_the_end(job);
    job_linger(job, clock_after(LINGER_MS));
    job_close(job);
    return report_the_end(job);
}

static char *make_state_folder(struct agent_args *args, struct dt_err *err)
{
    const char *parent = args->state ? args->state : env_own("TMPDIR");
    char *path = path_absolute(
        args->pool, path_join(args->pool, parent ? parent : "/tmp", "dtrain-run-XXXXXX"));
    if (folder_make(path_parent(args->pool, path), 0700, err) < 0)
        return NULL;
    if (mkdtemp(path))
        return path;
    dt_err_set_errno(err, "cannot make a folder in %s", path_parent(args->pool, path));
    dt_err_hint(err, "--state DIR");
    return NULL;
}

int agent_run(struct agent_args *args, struct dt_err *err)
{
    Dt__JobSpec *spec = run_describe_job(args, err);
    if (!spec || !(args->state = make_state_folder(args, err)))
        return -1;
    unsetenv(TOKEN_VARIABLE); /* the workers have no use for it */
    const int numbers[] = {SIGTERM, SIGINT, SIGHUP, SIGQUIT};
    sigemptyset(&run.signals);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        sigaddset(&run.signals, numbers[i]);
    sigprocmask(SIG_BLOCK, &run.signals, NULL);

    int code = run_job(args, spec, err);
    carried_clean_up();
    path_remove(args->state, &(struct dt_err){0});
    return code;
}
