#include "coordinator/cluster/jobs.h"

#include <stdatomic.h>

#include "common/clock.h"
#include "common/text.h"
#include "common/thread.h"
#include "common/units.h"
#include "coordinator/ui/say.h"
#include "lib/billing/ledger.h"

#define STOP_MARGIN_MS SECONDS(20)

static const Dt__JobStatus *job_of(const struct node *node)
{
    const Dt__JobStatus *job = node->status ? node->status->job : NULL;
    return job && job->n_member_ids && text_is_name(job->id, 64) ? job : NULL;
}

bool node_has_active_job(const struct node *node)
{
    return job_of(node) && !job_state_is_final(job_of(node)->state);
}

/* The jobs of an independent deploy share an id, and each has its own lead. */
static bool same_job(const Dt__JobStatus *left, const Dt__JobStatus *right)
{
    return left && text_equal(left->id, right->id) &&
           text_equal(left->member_ids[0], right->member_ids[0]);
}

/* Returns false if the job is superseded. */
static bool fill_in(struct pool *pool, struct cluster_job *job, struct nodes surveyed)
{
    struct strings members = {job->status->member_ids, job->status->n_member_ids};
    bool active = false, moved_on = false;
    for (size_t i = 0; i < surveyed.count; i++) {
        struct node *node = surveyed.items[i];
        const Dt__JobStatus *own = job_of(node);
        if (!same_job(own, job->status) && !strings_contain(&members, node_id(node)))
            continue;
        if (node->status && !same_job(own, job->status)) {
            moved_on |= own && epoch_compare(own->epoch, job->status->epoch) > 0;
            continue;
        }
        nodes_add(pool, &job->nodes, node);
        active |= node_has_active_job(node);
        if (own && text_equal(node_id(node), members.items[0]))
            job->status = own;
    }
    job->state = job->status->state;
    if (active && job_state_is_final(job->state))
        job->state = DT__JOB_STATE__JOB_STOPPING;
    return active || !moved_on;
}

struct cluster_jobs jobs_gather(struct pool *pool, struct nodes surveyed)
{
    struct cluster_jobs jobs = {0};
    bool has_members = false; /* otherwise the nodes that stand by are all that there is to show */
    for (size_t i = 0; i < surveyed.count; i++)
        has_members |= job_of(surveyed.items[i]) && !job_of(surveyed.items[i])->standby;
    for (size_t i = 0; i < surveyed.count; i++) {
        struct cluster_job job = {.status = job_of(surveyed.items[i]),
                                  .cluster = surveyed.items[i]->machine.cluster};
        bool seen = !job.status || (job.status->standby && has_members);
        for (size_t earlier = 0; earlier < i && !seen; earlier++)
            seen = same_job(job_of(surveyed.items[earlier]), job.status);
        if (!seen && fill_in(pool, &job, surveyed))
            POOL_APPEND(pool, jobs.items, jobs.count, job);
    }
    return jobs;
}

int jobs_find(struct cluster *cluster, struct nodes nodes, struct cluster_jobs *jobs,
              struct dt_err *err)
{
    nodes_survey(nodes, false);
    *jobs = jobs_gather(&cluster->pool, nodes);
    if (jobs->count)
        return 0;
    if (nodes_report(nodes, err) < 0)
        return -1;
    return dt_fail(err, DT_ENOTFOUND, "dtrain deploy --script train.py",
                   "nothing has been deployed to %s",
                   nodes.count == 1 ? "that node" : "this cluster");
}

const Dt__Ledger *node_read_bills(struct node *node)
{
    Dt__Steering steering = DT__STEERING__INIT;
    if (!job_of(node))
        return NULL;
    steering.run_id = job_of(node)->run_id;
    steering.events_known = UINT32_MAX;
    const Dt__SteerReply *standing =
        node_call(node, "Steer", &steering, node->patience_ms, &(struct dt_err){0});
    return standing ? standing->ledger : NULL;
}

static void read_bills(void *context, size_t index)
{
    struct node *node = ((struct nodes *)context)->items[index];
    if (node->machine.provider->bills)
        node->ledger = node_read_bills(node);
}

void jobs_count_spending(struct cluster_jobs jobs)
{
    for (size_t i = 0; i < jobs.count; i++) {
        struct cluster_job *job = &jobs.items[i];
        AUTO(ledger_close) struct ledger ledger;
        ledger_begin(&ledger, job->status->run_id);
        thread_each(job->nodes.count, read_bills, &job->nodes);
        for (size_t n = 0; n < job->nodes.count; n++)
            ledger_merge(&ledger, job->nodes.items[n]->ledger);
        job->spent = ledger_total(&ledger);
    }
}

static int urgency(Dt__JobState state)
{
    switch (state) {
    case DT__JOB_STATE__JOB_SUCCEEDED:
        return 0;
    case DT__JOB_STATE__JOB_STOPPED:
        return 1;
    case DT__JOB_STATE__JOB_FAILED:
        return 2;
    case DT__JOB_STATE__JOB_RUNNING:
        return 4;
    default:
        return 3;
    }
}

const struct cluster_job *jobs_foremost(struct cluster_jobs jobs)
{
    const struct cluster_job *foremost = NULL;
    for (size_t i = 0; i < jobs.count; i++)
        if (!foremost || urgency(jobs.items[i].state) > urgency(foremost->state))
            foremost = &jobs.items[i];
    return foremost;
}

int job_exit_code(const struct cluster_job *ended)
{
    int code = ended->status->exit_code & 0xff;
    return ended->status->state == DT__JOB_STATE__JOB_SUCCEEDED ? 0 : MAX(code, 1);
}

bool job_was_launched(const Dt__JobStatus *status)
{
    return *status->run_id && !text_equal(status->run_id, status->id);
}

bool job_goes_on_without(const struct cluster_job *job, const char *machine_id)
{
    struct strings members = {job->status->member_machines, job->status->n_member_machines};
    return members.count && *members.items[0] && !job->status->standby &&
           !strings_contain(&members, machine_id);
}

/* Beside a deployed job, a machine whose place nobody has taken may have had a job of its own. */
static bool has_replaced(const struct cluster_job *job, const struct machine *machine)
{
    bool has_successor = false;
    for (size_t i = 0; i < job->nodes.count; i++)
        has_successor |=
            job->nodes.items[i]->status && job->nodes.items[i]->machine.index == machine->index;
    return (has_successor || job_was_launched(job->status)) &&
           job_goes_on_without(job, machine->id);
}

void jobs_excuse_replaced(struct cluster_jobs jobs, struct nodes surveyed)
{
    for (size_t i = 0; jobs.count == 1 && i < surveyed.count; i++) {
        struct node *node = surveyed.items[i];
        if (!node->failed || node->machine.state != MACHINE_STOPPED ||
            !has_replaced(jobs.items, &node->machine))
            continue;
        say("node %u (%s) is no longer part of the job, and is stopped", node->machine.index,
            node->machine.id);
        node->failed = false;
    }
}

static int64_t grace_for(const struct node *node, int64_t asked)
{
    return asked >= 0 ? asked : MIN(MAX(job_of(node)->grace_ms, 0), MINUTES(24 * 60));
}

struct stopping {
    int64_t grace_ms;
    bool for_successor;
    atomic_flag announced;
};

static int stop_node(struct node *node, void *context, struct dt_err *err)
{
    struct stopping *stopping = context;
    /* After a failed survey, `err` still says why. */
    if (!node->status && (node->failed || node_survey(node, false, err) < 0))
        return -1;
    if (!node_has_active_job(node))
        return 0;
    Dt__StopRequest request = DT__STOP_REQUEST__INIT;
    request.job_id = job_of(node)->id;
    request.grace_ms = stopping->grace_ms;
    request.for_successor = stopping->for_successor;
    int64_t grace_ms = grace_for(node, request.grace_ms);
    if (!job_of(node)->standby && !atomic_flag_test_and_set(&stopping->announced))
        say("stopping job %s; its workers have %s to save", request.job_id,
            format_duration(grace_ms).text);
    if (!node_call(node, "StopJob", &request, grace_ms + STOP_MARGIN_MS, err))
        return -1;
    return node_survey(node, false, err);
}

size_t jobs_stop(struct nodes nodes, int64_t grace_ms)
{
    return nodes_each(nodes, stop_node, &(struct stopping){grace_ms, false, ATOMIC_FLAG_INIT});
}

size_t jobs_stop_for_successor(struct nodes nodes)
{
    return nodes_each(nodes, stop_node, &(struct stopping){-1, true, ATOMIC_FLAG_INIT});
}
