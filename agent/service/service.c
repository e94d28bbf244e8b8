#include "agent/service/service.h"

#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "agent/check/check.h"
#include "agent/data/data.h"
#include "agent/host/interfaces.h"
#include "agent/service/command.h"
#include "agent/workspace/code.h"
#include "agent/workspace/earlier.h"
#include "agent/workspace/results.h"
#include "common/clock.h"
#include "common/io.h"
#include "common/net.h"
#include "common/text.h"
#include "lib/files/file_send.h"
#include "lib/job/job_state.h"
#include "proto/forwarding.h"

#define GPU_MAX_AGE_MS SECONDS(1)
#define HEALTH_MAX_AGE_MS SECONDS(15)
#define LOOPBACK_MS SECONDS(5)
#define GPU_WAIT_MS SECONDS(3)
#define ANY_MEMBER (ROLE_MEMBER | ROLE_CHECKER)

struct job *service_job(struct service *service)
{
    HOLD(&service->lock);
    return service->job ? job_hold(service->job) : NULL;
}

struct sweep *service_sweep(struct service *service)
{
    HOLD(&service->lock);
    return service->sweep ? sweep_hold(service->sweep) : NULL;
}

static struct mesh *find_mesh(struct service *service, enum role role)
{
    HOLD(&service->lock);
    struct mesh *of_job = service->job ? job_mesh(service->job) : NULL;
    struct mesh *mesh = role == ROLE_CHECKER ? service->check : of_job;
    return mesh ? mesh_hold(mesh) : NULL;
}

bool service_find_key(void *context, enum role role, uint8_t key[STREAM_KEY_BYTES])
{
    struct service *service = context;
    if (role == ROLE_READER)
        return data_key(&service->node, key);
    if (role == ROLE_ON_ROSTER)
        return roster_key(service->roster, key);
    AUTO(mesh_release) struct mesh *mesh = role & ANY_MEMBER ? find_mesh(service, role) : NULL;
    const uint8_t *found = mesh ? mesh_key(mesh) : NULL;
    if (role == ROLE_ENROLLER)
        found = service->enrolling_key;
    if (role == ROLE_OWNER && service->enrolment)
        found = service->enrolment->owner_stream_key.data;
    if (found)
        memcpy(key, found, STREAM_KEY_BYTES);
    return found;
}

static struct job *find_job(struct service *service, const char *id, struct dt_err *err)
{
    struct job *job = service_job(service);
    if (job && text_equal(job_spec(job)->id, id))
        return job;
    dt_err_set(err, DT_ENOTFOUND, NULL, job ? "job %.64s has been replaced" : "has no job %.64s",
               id);
    job_release(&job);
    return NULL;
}

static int refuse_if_busy(struct job *job, struct dt_err *err)
{
    if (job && !job_state_is_final(job_state(job)))
        return dt_fail(err, DT_ESTATE, "`dtrain stop`, or deploy with --replace",
                       "job %s is still running", job_spec(job)->id);
    return 0;
}

Dt__NodeStatus *service_describe_node(struct service *service, struct pool *pool, bool hardware)
{
    struct utsname system = {0};
    uname(&system);
    struct strings addresses = interfaces_addresses(pool);
    Dt__NodeStatus status = DT__NODE_STATUS__INIT;
    status.pid = getpid();
    status.hostname = system.nodename;
    status.workspace = (char *)service->node.workspace.path;
    status.addresses = addresses.items;
    status.n_addresses = addresses.count;
    if (hardware) {
        struct gpu_list gpus =
            local_node_view(&service->node, pool, NULL, GPU_MAX_AGE_MS, clock_after(GPU_WAIT_MS))
                .gpus;
        status.gpus = gpus.gpus;
        status.n_gpus = gpus.count;
        status.gpu_error = (char *)gpus.error;
        status.host = usage_report(&service->usage, pool, status.workspace);
    }
    AUTO(job_release) struct job *job = service_job(service);
    status.job = job ? job_status(job, pool) : NULL;
    AUTO(sweep_release) struct sweep *sweep = service_sweep(service);
    if (job && sweep)
        sweep_amend_status(sweep, pool, status.job);
    status.supervisor_is_behind = job && job_state_is_final(status.job->state) &&
                                  spend_limit_supervisor_lacks_end(service->node.spend_limit);
    return message_copy(pool, &status);
}

/* Returns whether the job, if there is one, is over. */
static bool await_last_version(struct service *service, const struct rpc_request *request)
{
    AUTO(job_release) struct job *job = service_job(service);
    bool is_over = !job || job_state_is_final(job_state(job));
    int64_t now = clock_ms();
    if (job && is_over && job_checkpoints(job))
        checkpoints_conclude(job_checkpoints(job), now + (request->call->deadline - now) / 4 * 3);
    return is_over;
}

static int handle_status(const struct rpc_request *request, struct dt_err *err)
{
    struct service *service = request->context;
    const Dt__StatusRequest *asked = request->message;
    Dt__NodeStatus *status = service_describe_node(service, request->pool, asked->hardware);
    if (asked->saves) {
        await_last_version(service, request);
        if (!(status->saves = checkpoints_owner(&service->node, request->pool, err)))
            return -1;
    }
    return rpc_send(request->call, status, err);
}

static int handle_steer(const struct rpc_request *request, struct dt_err *err)
{
    struct service *service = request->context;
    const Dt__Steering *steering = request->message;
    Dt__SteerReply reply = DT__STEER_REPLY__INIT;
    spend_limit_steer(service->node.spend_limit, steering, &reply, request->pool);
    AUTO(job_release) struct job *job = service_job(service);
    if (job && reply.has_lease && epoch_compare(steering->epoch, job_spec(job)->epoch) == 0)
        job_hold_back(job, steering->hold);
    if (job && steering->store && text_equal(steering->run_id, job_run_id(job_spec(job))))
        checkpoints_renew_access(&service->node, job_spec(job), steering->store);
    if (job && reply.has_lease && steering->checkpoints)
        job_begin_checkpoints(job, steering->checkpoints);
    if (job && reply.has_lease && job_checkpoints(job))
        checkpoints_note_owners_copy(job_checkpoints(job), steering->on_laptop);
    if (job && reply.has_lease && steering->roster)
        roster_take(service->roster, steering->roster, job_spec(job));
    reply.roster = roster_stamp(service->roster);
    AUTO(sweep_release) struct sweep *sweep = service_sweep(service);
    if (sweep && reply.has_lease && steering->deal)
        sweep_take_deal(sweep, steering->deal);
    reply.status = service_describe_node(service, request->pool, false);
    if (reply.has_lease && reply.status->supervisor_is_behind)
        spend_limit_note_end_told(service->node.spend_limit);
    struct gpu_list gpus;
    if (steering->supervisor &&
        gpu_watch_read(service->node.gpus, HEALTH_MAX_AGE_MS, 0, request->pool, &gpus)) {
        gpus =
            local_node_view(&service->node, request->pool, job ? job_spec(job) : NULL, ANY_AGE, 0)
                .gpus;
        reply.status->gpus = gpus.gpus;
        reply.status->n_gpus = gpus.count;
    }
    reply.status->host = NEW_MESSAGE(request->pool, host);
    reply.status->host->traffic = usage_traffic(&service->usage, request->pool);
    return rpc_send(request->call, &reply, err);
}

static int handle_describe_job(const struct rpc_request *request, struct dt_err *err)
{
    AUTO(job_release) struct job *job = service_job(request->context);
    return job ? rpc_send(request->call, job_spec(job), err)
               : dt_fail(err, DT_ENOTFOUND, NULL, "has no job");
}

static int handle_read_history(const struct rpc_request *request, struct dt_err *err)
{
    AUTO(job_release) struct job *job = service_job(request->context);
    return rpc_send(request->call,
                    job ? job_history(job, request->pool) : NEW_MESSAGE(request->pool, history),
                    err);
}

static int handle_forward(const struct rpc_request *request, struct dt_err *err)
{
    const Dt__Forwarded *asked = rpc_expect(request->call, request->pool, err);
    int port = asked ? (int)MIN(asked->port, UINT16_MAX) : 0;
    AUTO(io_close) int fd = asked ? net_dial("127.0.0.1", port, clock_after(LOOPBACK_MS), err) : -1;
    if (asked && fd < 0 && (fd = net_dial("::1", port, clock_after(LOOPBACK_MS), err)) < 0)
        return dt_fail(err, DT_ENOTFOUND, NULL, "nothing listens on its port %d", port);
    if (fd < 0 || rpc_send(request->call, NEW_MESSAGE(request->pool, forwarded), err) < 0)
        return -1;
    forwarding_run(request->call, fd);
    return RPC_TAKEN;
}

static int handle_list_code(const struct rpc_request *request, struct dt_err *err)
{
    struct service *service = request->context;
    struct file_list code = code_last_pushed(&service->node.workspace, request->pool);
    return file_list_send(request->call, &code, NULL, err);
}

static int handle_checkpoints(const struct rpc_request *request, struct dt_err *err)
{
    AUTO(job_release) struct job *job = service_job(request->context);
    const struct link *link = request->call->link;
    if (!job || !job_checkpoints(job) || job_spec_is_barrier_only(job_spec(job)))
        return dt_fail(err, DT_ESTATE, NULL, "it keeps no checkpoints");
    if (link->role != ROLE_OWNER && !stream_link_has_key(link, job_spec(job)->key.data))
        return dt_fail(err, DT_ESTATE, NULL, "the other node is in another epoch");
    return checkpoints_serve(job_checkpoints(job), request, err);
}

enum starter {
    BY_OWNER,
    BY_LEAD
};

static void close_job(struct job *job)
{
    job_close(job);
    if (!job_spec(job)->standalone || !job_checkpoints(job))
        return;
    checkpoints_await_restore(job_checkpoints(job), (struct cancellation){0});
    checkpoints_let_go(job_checkpoints(job));
}

static int start_job(struct service *service, const Dt__JobSpec *spec, enum starter starter,
                     struct dt_err *err)
{
    HOLD(&service->starting);
    AUTO(job_release) struct job *present = service_job(service);
    const Dt__JobSpec *known = present ? job_spec(present) : NULL;
    bool is_same = known && text_equal(known->id, spec->id);
    if (is_same && epoch_compare(spec->epoch, known->epoch) == 0)
        return 0;
    /* The owner may have been here since the lead's word was heard. */
    if (starter == BY_LEAD && (!is_same || !roster_stamp(service->roster) ||
                               job_state_is_final(job_state(present)) || job_is_leaving(present)))
        return dt_fail(err, DT_ESTATE, NULL, "it has gone on to another job");
    if (!is_same && refuse_if_busy(present, err) < 0)
        return -1;
    if (known && epoch_compare(spec->epoch, known->epoch) <= 0)
        return dt_fail(err, DT_ESTATE, "deploy again", "a newer job, %s, has been here since",
                       known->id);
    AUTO(sweep_release) struct sweep *sweep = service_sweep(service);
    if (sweep)
        sweep_close(sweep);
    if (starter == BY_OWNER) /* who gives it the next, once all the members are there */
        roster_withdraw(service->roster);
    if (present)
        close_job(present);
    /* The new job calls its lead at once, whose probe must not then meet the old job's key. */
    monitor_lock(&service->lock);
    struct job *job = (is_same ? job_reform : job_start)(&service->node, spec, err);
    bool started = job;
    if (!job && present) /* as it was stored */
        job = job_resume(&service->node, &(struct dt_err){0});
    job_release(&service->job);
    service->job = job;
    sweep_release(&service->sweep);
    service->sweep = job ? sweep_open(&service->node, job) : NULL;
    monitor_unlock(&service->lock);
    return started ? 0 : -1;
}

int service_reform(void *context, const Dt__JobSpec *spec, struct dt_err *err)
{
    return start_job(context, spec, BY_LEAD, err);
}

static int handle_start_job(const struct rpc_request *request, struct dt_err *err)
{
    return start_job(request->context, request->message, BY_OWNER, err) < 0
               ? -1
               : rpc_send_empty(request->call, err);
}

static int handle_stop_job(const struct rpc_request *request, struct dt_err *err)
{
    const Dt__StopRequest *stop = request->message;
    AUTO(job_release) struct job *job = find_job(request->context, stop->job_id, err);
    if (job && stop->for_successor)
        job_await_successor(job);
    /* A second early, so that the reason reaches the caller before its own deadline does. */
    int64_t deadline = request->call->deadline - SECONDS(1);
    AUTO(sweep_release) struct sweep *sweep = job ? service_sweep(request->context) : NULL;
    if ((job && job_stop(job, stop->grace_ms, stop->reason, deadline, err) < 0) ||
        (sweep && sweep_await_stop(sweep, stop->grace_ms, deadline, err) < 0))
        return -1;
    return rpc_send_empty(request->call, err);
}

static int handle_logs(const struct rpc_request *request, struct dt_err *err)
{
    const Dt__LogRequest *logs = request->message;
    AUTO(job_release) struct job *job = find_job(request->context, logs->job_id, err);
    return job ? job_serve_logs(job, request->call, logs, err) : -1;
}

static int claim_run_id(struct service *service, const char *id, struct dt_err *err)
{
    HOLD(&service->lock);
    if (!text_is_name(id, sizeof service->run_ids[0] - 1))
        return dt_fail(err, DT_EINVAL, NULL, "the command has no usable id");
    for (size_t i = 0; i < REMEMBERED_RUNS; i++)
        if (text_equal(service->run_ids[i], id))
            return dt_fail(err, DT_EEXISTS, NULL,
                           "the connection broke after the command began, and it was not repeated");
    text_copy(service->run_ids[service->run_count++ % REMEMBERED_RUNS], sizeof service->run_ids[0],
              id);
    return 0;
}

static int handle_run(const struct rpc_request *request, struct dt_err *err)
{
    struct service *service = request->context;
    const Dt__RunRequest *run = request->message;
    if (claim_run_id(service, run->id, err) < 0)
        return -1;
    spend_limit_set_results_held(service->node.spend_limit, false);
    AUTO(job_release) struct job *job = service_job(service);
    return command_run(request->call, run, &service->node, job ? job_spec(job) : NULL, err);
}

static int handle_push_code(const struct rpc_request *request, struct dt_err *err)
{
    struct service *service = request->context;
    AUTO(job_release) struct job *job = service_job(service);
    if (refuse_if_busy(job, err) < 0)
        return -1;
    return code_receive(request->call, &service->node.workspace, request->pool, err);
}

static int handle_list_results(const struct rpc_request *request, struct dt_err *err)
{
    struct service *service = request->context;
    const Dt__ResultsRequest *asked = request->message;
    AUTO(job_release) struct job *job = service_job(service);
    struct results_query query = results_query_for(
        job ? job_spec(job) : NULL, job && job_state(job) == DT__JOB_STATE__JOB_SUCCEEDED);
    if (asked->all_written)
        query.others = ALL_JOBS;
    if (asked->n_paths) {
        query.paths = (struct strings){asked->paths, asked->n_paths};
        query.others = NO_OTHERS;
    }
    struct file_list list = {0};
    Dt__ResultsSummary summary = DT__RESULTS_SUMMARY__INIT;
    struct workspace *workspace = &service->node.workspace;
    bool is_over = await_last_version(service, request);
    bool has_trials = job && job_spec(job)->sweep && !asked->n_paths && !asked->without_trials;
    if (!asked->trial &&
        (results_list(workspace, &query, request->pool, &list, &summary, err) < 0 ||
         checkpoints_amend_results(workspace, &query, is_over, request->pool, &list, err) < 0))
        return -1;
    size_t own_count = list.count;
    if (has_trials && sweep_list_results(workspace, job_spec(job)->id, asked->trial, request->pool,
                                         &list, err) < 0)
        return -1;
    summary.all_held &= list.count == own_count;
    return file_list_send(request->call, &list, &summary, err);
}

static int handle_read_files(const struct rpc_request *request, struct dt_err *err)
{
    struct service *service = request->context;
    AUTO(io_close) int root_fd = workspace_open(&service->node.workspace, err);
    struct file_list wanted = {0};
    if (root_fd < 0 || file_list_receive(request->call, request->pool, &wanted, NULL, err) < 0)
        return -1;
    return file_send_all(request->call, root_fd, &wanted, (struct transfer_meter){0}, err);
}

static int handle_confirm_results(const struct rpc_request *request, struct dt_err *err)
{
    struct service *service = request->context;
    const Dt__ResultsReceipt *receipt = request->message;
    AUTO(job_release) struct job *job = service_job(service);
    workspace_confirm_results(&service->node.workspace, receipt->listed_at);
    if (receipt->after_end && earlier_files_forget(&service->node.workspace, err) < 0)
        return -1;
    spend_limit_set_results_held(service->node.spend_limit,
                                 job && receipt->after_end && job_state_is_final(job_state(job)));
    return rpc_send_empty(request->call, err);
}

static int handle_trial(const struct rpc_request *request, struct dt_err *err)
{
    AUTO(sweep_release) struct sweep *sweep = service_sweep(request->context);
    return sweep ? sweep_serve(sweep, request, err)
                 : dt_fail(err, DT_ESTATE, NULL, "it has no sweep");
}

static int handle_attend(const struct rpc_request *request, struct dt_err *err)
{
    AUTO(job_release) struct job *job = service_job(request->context);
    return job ? job_serve_member(job, request->call, err)
               : dt_fail(err, DT_ESTATE, NULL, "there is no job here");
}

static int handle_enlist(const struct rpc_request *request, struct dt_err *err)
{
    AUTO(job_release) struct job *job = service_job(request->context);
    if (!job)
        return dt_fail(err, DT_ESTATE, NULL, "there is no job here");
    Dt__RankClaim member = *(const Dt__RankClaim *)request->message;
    return job_enlist(job, &member, err) == 0 ? rpc_send(request->call, &member, err) : -1;
}

static int handle_muster(const struct rpc_request *request, struct dt_err *err)
{
    return roster_serve(((struct service *)request->context)->roster, request, err);
}

static int handle_mesh(const struct rpc_request *request, struct dt_err *err)
{
    struct service *service = request->context;
    if (service->barrier_only)
        return dt_fail(err, DT_EDENIED, NULL, "without DTRAIN_TOKEN it serves only the barrier");
    AUTO(mesh_release) struct mesh *mesh = find_mesh(service, request->call->link->role);
    return mesh ? mesh_serve(mesh, request, err) : dt_fail(err, DT_ESTATE, NULL, "it has moved on");
}

static bool offer_check(void *context, struct mesh *mesh, bool is_open)
{
    struct service *service = context;
    HOLD(&service->lock);
    if (service->check == (is_open ? NULL : mesh))
        service->check = is_open ? mesh : NULL;
    return service->check == mesh;
}

static int handle_check(const struct rpc_request *request, struct dt_err *err)
{
    struct service *service = request->context;
    return check_serve(request->call, &service->node, offer_check, service, err);
}

static int handle_data(const struct rpc_request *request, struct dt_err *err)
{
    struct local_node *node = &((struct service *)request->context)->node;
    if (text_equal(request->method, "Stage"))
        return data_stage(node, request, err);
    return (text_equal(request->method, "ListData") ? data_list : data_lend)(node, request, err);
}

static int handle_enrol(const struct rpc_request *request, struct dt_err *err)
{
    return rpc_send(request->call, ((struct service *)request->context)->enrolment, err);
}

const struct rpc_method service_methods[] = {
    {"Status", ROLE_OWNER, false, handle_status},
    {"StartJob", ROLE_OWNER, false, handle_start_job},
    {"StopJob", ROLE_OWNER, false, handle_stop_job},
    {"Logs", ROLE_OWNER, false, handle_logs},
    {"Run", ROLE_OWNER, false, handle_run},
    {"PushCode", ROLE_OWNER, true, handle_push_code},
    {"ListResults", ROLE_OWNER, false, handle_list_results},
    {"ReadFiles", ROLE_OWNER, true, handle_read_files},
    {"ConfirmResults", ROLE_OWNER, false, handle_confirm_results},
    {"DescribeJob", ROLE_OWNER, false, handle_describe_job},
    {"ListCode", ROLE_OWNER, false, handle_list_code},
    {"Steer", ROLE_OWNER, false, handle_steer},
    {"WriteVersion", ROLE_OWNER, true, handle_checkpoints},
    {"ReadVersion", ROLE_OWNER | ROLE_MEMBER, true, handle_checkpoints},
    {"Confer", ROLE_MEMBER, false, handle_checkpoints},
    {"Stage", ROLE_OWNER, true, handle_data},
    {"ListData", ROLE_OWNER, false, handle_data},
    {"ReadData", ROLE_READER, true, handle_data},
    {"ReadHistory", ROLE_OWNER, false, handle_read_history},
    {"ReadTrial", ROLE_OWNER, false, handle_trial},
    {"ReadTrialLog", ROLE_OWNER, false, handle_trial},
    {"ReadTrialSave", ROLE_OWNER, true, handle_trial},
    {"WriteTrialSave", ROLE_OWNER, true, handle_trial},
    {"Forward", ROLE_OWNER, true, handle_forward},
    {"Enrol", ROLE_ENROLLER, false, handle_enrol},
    {"Check", ROLE_OWNER, true, handle_check},
    {"Attend", ROLE_MEMBER, true, handle_attend},
    {"Enlist", ROLE_MEMBER, false, handle_enlist},
    {"Muster", ROLE_ON_ROSTER, false, handle_muster},
    {"Standby", ANY_MEMBER, false, handle_mesh},
    {"Summon", ANY_MEMBER, false, handle_mesh},
    {"Locate", ANY_MEMBER, false, handle_mesh},
    {"Probe", ANY_MEMBER, false, handle_mesh},
    {"Pulse", ANY_MEMBER, false, handle_mesh},
    {"Share", ANY_MEMBER, false, handle_mesh},
    {"Measure", ANY_MEMBER, true, handle_mesh},
    {"Answer", ANY_MEMBER, false, handle_mesh},
    {"Renew", ANY_MEMBER, false, handle_mesh},
    {"Relay", ANY_MEMBER, false, handle_mesh},
    {"Connect", ANY_MEMBER, false, handle_mesh},
    {"Widen", ANY_MEMBER, false, handle_mesh},
    {0},
};
