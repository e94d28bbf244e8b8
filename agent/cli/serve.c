/* `dtrain-agent serve`: opens the two ports and stays until it is told to go. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "agent/cli/cli.h"
#include "agent/embedded/embedded.h"
#include "agent/host/presence.h"
#include "agent/limits/watchdog.h"
#include "agent/platforms/rental_end.h"
#include "agent/platforms/spot_warning.h"
#include "agent/service/identity.h"
#include "agent/service/service.h"
#include "agent/worker/process.h"
#include "agent/workspace/claim.h"
#include "common/clock.h"
#include "common/env.h"
#include "common/net.h"
#include "proto/tls_link.h"
#include "proto/token.h"

#define HOUSEKEEPING_SECONDS 2
#define SPEND_LIMIT_TICK_MS SECONDS(1)
#define ACCEPT_RETRY_MS 50

struct agent {
    struct pool pool;
    struct service service;
    struct tls_listener *call_listener;
    int stream_listener;
};

static void *accept_calls(void *argument)
{
    struct agent *agent = argument;
    for (;;) {
        struct dt_err ignored;
        struct link *link = tls_accept(agent->call_listener, &ignored);
        if (link)
            rpc_server_take(agent->service.server, link);
        else
            clock_sleep(ACCEPT_RETRY_MS);
    }
    return NULL;
}

static void *enforce_limits(void *argument)
{
    struct service *service = argument;
    for (;; clock_sleep(SPEND_LIMIT_TICK_MS)) {
        AUTO(pool_free) struct pool pool = {0};
        AUTO(job_release) struct job *job = service_job(service);
        struct job_condition condition =
            job ? job_condition(job) : (struct job_condition){.over = true};
        AUTO(sweep_release) struct sweep *sweep = service_sweep(service);
        if (job && sweep)
            sweep_amend_condition(sweep, &condition);
        roster_amend_condition(service->roster, &condition);
        const char *why;
        if (spend_limit_tick(service->node.spend_limit, &condition,
                             usage_traffic(&service->usage, &pool), &why) == STOP_JOB)
            job_stop(job, -1, why, 0, &(struct dt_err){0});
        /* With no supervisor there is nowhere to go, and the host may yet extend the rental. */
        if (job && rental_end_is_near() && spend_limit_is_supervised(service->node.spend_limit))
            job_give_notice(job, RENTAL_END_TEXT);
    }
    return NULL;
}

/* Again and again, as the job may come after the warning. */
static bool heed_warning(void *service)
{
    AUTO(job_release) struct job *job = service_job(service);
    if (job)
        job_give_notice(job, SPOT_WARNING_TEXT);
    return true;
}

/* Unless given ports, takes those of the last run, where peers will look, or else free ones. */
static int listen_on_ports(struct agent *agent, const struct agent_args *args,
                           Dt__StoredIdentity *identity, struct dt_err *err)
{
    Dt__Enrolment *enrolment = identity->enrolment;
    struct tls_identity tls = {enrolment->server_certificate, identity->server_private_key,
                               enrolment->owner_certificate};
    int port = (int)(args->port ? args->port : enrolment->port);
    int stream_port = (int)(args->stream_port ? args->stream_port : enrolment->stream_port);
    agent->stream_listener = net_listen(args->listen, stream_port, err);
    if (agent->stream_listener < 0 && !args->stream_port)
        agent->stream_listener = net_listen(args->listen, 0, err);
    if (agent->stream_listener < 0)
        return -1;
    agent->call_listener = tls_listen(args->listen, port, &tls, err);
    if (!agent->call_listener && !args->port)
        agent->call_listener = tls_listen(args->listen, 0, &tls, err);
    if (!agent->call_listener)
        return -1;

    Dt__Enrolment before = *enrolment;
    enrolment->port = (uint32_t)tls_listener_port(agent->call_listener);
    enrolment->stream_port = (uint32_t)net_local_port(agent->stream_listener);
    bool moved = enrolment->port != before.port || enrolment->stream_port != before.stream_port;
    return moved ? identity_save(identity, args->state, err) : 0;
}

static int open_node(struct agent *agent, const struct agent_args *args, struct dt_err *err)
{
    struct service *service = &agent->service;
    struct local_node *node = &service->node;
    node->node_id = service->enrolment->node_id;
    node->state_folder = args->state;
    node->listener = (struct stream_listener){.host = args->listen,
                                              .port = (int)service->enrolment->stream_port};
    if (local_node_open(node, args->workspace, args->login_env ? LOGIN_ALL : LOGIN_FUNCTIONS, err) <
        0)
        return -1;
    service_open(service, presence_build(&agent->pool, args->executable));
    HOLD(&service->lock);
    service->job = job_resume(node, err);
    if (!service->job && err->code == DT_EUNSUPPORTED)
        return -1;
    if (!service->job && err->code != DT_ENOTFOUND)
        dt_err_print("dtrain-agent", err);
    service->sweep = service->job ? sweep_open(node, service->job) : NULL;
    /* Starts the login shell and nvidia-smi now, so that the first call need not wait. */
    gpu_watch_read(node->gpus, ANY_AGE, 0, &agent->pool, &(struct gpu_list){0});
    return 0;
}

static int claim_state_folder(struct agent_args *args, struct dt_err *err)
{
    if (args->state)
        return presence_claim(args->state, err);
    for (int number = 0;; number++) {
        args->state =
            pool_printf(args->pool, "%s/.dtrain/nodes/agent-%d", env_own_or("HOME", ""), number);
        int fd = presence_claim(args->state, err);
        if (fd >= 0 || err->code != DT_EEXISTS)
            return fd;
    }
}

/* Over NFS a program dies when another host replaces its file, unless that has a second name. */
static void hold_executable(const struct agent_args *args)
{
    const char *held = path_join(args->pool, args->state, "executable");
    unlink(held);
    linkat(AT_FDCWD, args->executable, AT_FDCWD, held, AT_SYMLINK_FOLLOW);
}

static int take_token(struct agent *agent, struct agent_args *args, struct dt_err *err)
{
    char *token;
    if (token_read(&agent->pool, &token, err) < 0)
        return -1;
    if (!token)
        return dt_fail(err, DT_EUSAGE, "openssl rand -hex 16", "--token needs " TOKEN_VARIABLE);
    agent->service.enrolling_key = token_enrolling_key(&agent->pool, token);
    args->stream_port = args->stream_port ? args->stream_port : TOKEN_PORT;
    return unsetenv(TOKEN_VARIABLE); /* the workers have no use for it */
}

/* Nobody could stop an agent whose state folder has been deleted, so that ends it too. */
static void wait_for_the_end(struct agent *agent, const sigset_t *signals, int mark_fd)
{
    struct stat mark = {.st_nlink = 1};
    struct local_node *node = &agent->service.node;
    struct watchdog watchdog = watchdog_find(node->state_folder);
    watchdog_feed(&watchdog);
    while (mark.st_nlink &&
           sigtimedwait(signals, NULL, &(struct timespec){.tv_sec = HOUSEKEEPING_SECONDS}) < 0) {
        usage_sample(&agent->service.usage);
        process_reap_orphans();
        fstat(mark_fd, &mark);
        if (mark.st_nlink && spend_limit_is_alert(node->spend_limit))
            watchdog_feed(&watchdog);
    }
    watchdog_take_leave(&watchdog);
}

int agent_serve(struct agent_args *args, struct dt_err *err)
{
    static struct agent agent;          /* its threads run until the process exits */
    prctl(PR_SET_NAME, "dtrain-agent"); /* it may have been started by way of /proc */
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigprocmask(SIG_BLOCK, &signals, NULL);

    int mark_fd = claim_state_folder(args, err);
    if (mark_fd < 0 || (args->token && take_token(&agent, args, err) < 0))
        return -1;
    if (claim_cluster(args->pool, args->state))
        hold_executable(args);
    Dt__StoredIdentity *identity = identity_load(&agent.pool, args->state, err);
    if (!identity && err->code == DT_ENOTFOUND)
        identity = identity_create(&agent.pool, err);
    if (!identity)
        return -1;
    const Dt__Enrolment *enrolment = agent.service.enrolment = identity->enrolment;
    process_setup(args->executable, enrolment->node_id);
    if (listen_on_ports(&agent, args, identity, err) < 0 || open_node(&agent, args, err) < 0)
        return -1;

    pthread_detach(thread_start(accept_calls, &agent));
    pthread_detach(thread_start(enforce_limits, &agent.service));
    if (args->spot_warnings)
        spot_warning_watch(heed_warning, &agent.service);
    service_listen(&agent.service, agent.stream_listener);
    printf("node %s is serving on ports %u and %u, with its state in %s\n", enrolment->node_id,
           enrolment->port, enrolment->stream_port, args->state);
    fflush(stdout);

    wait_for_the_end(&agent, &signals, mark_fd);
    AUTO(job_release) struct job *job = service_job(&agent.service);
    AUTO(sweep_release) struct sweep *sweep = service_sweep(&agent.service);
    if (sweep)
        sweep_close(sweep);
    if (job) {
        job_take_leave(job);
        job_close(job);
    }
    embedded_clean_up();
    return 0;
}
