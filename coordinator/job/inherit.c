#include "coordinator/job/inherit.h"

#include "common/text.h"
#include "coordinator/cluster/jobs.h"
#include "coordinator/job/job_spec.h"
#include "coordinator/job/keeping.h"
#include "coordinator/ui/say.h"

static bool can_be_followed(const struct args *args, const Dt__JobStatus *job)
{
    if (!job_was_launched(job))
        return false;
    if (!job_state_is_final(job->state))
        return args->replace;
    return job->state == DT__JOB_STATE__JOB_FAILED || job->standby || job->awaits_successor;
}

/* Replacing a job with its own script says that the run goes on, from whichever laptop. */
static void inherit_checkpoints(struct args *args, Dt__JobSpec *draft, const char *owner,
                                Dt__CheckpointSettings *earlier)
{
    bool goes_on = !*earlier->owner || keeping_is_same_script(earlier->owner, owner);
    if (!draft->checkpoints) {
        draft->checkpoints = message_copy(&args->pool, earlier);
        draft->checkpoints->fresh = draft->checkpoints->resume = false;
        draft->checkpoints->awaited = draft->checkpoints->earlier = NULL;
        draft->checkpoints->store = NULL;
        draft->checkpoints->owner = (char *)owner;
    }
    Dt__CheckpointSettings *settings = draft->checkpoints;
    if (!*settings->folder) {
        settings->folder = earlier->folder;
        settings->more_folders = earlier->more_folders;
        settings->n_more_folders = earlier->n_more_folders;
    }
    if (!settings->n_resume_args && (goes_on || settings->resume)) {
        settings->resume_args = earlier->resume_args;
        settings->n_resume_args = earlier->n_resume_args;
    }
    settings->resume |=
        goes_on && !settings->fresh && text_equal(settings->folder, earlier->folder);
    if (!settings->store && settings->resume)
        settings->store = earlier->store;
}

static void inherit_limits(struct args *args, Dt__JobSpec *draft, const Dt__JobSpec *earlier)
{
    const Dt__Policy *given = draft->policy;
    Dt__Policy *policy = draft->policy = earlier->policy;
    if (given) {
        policy->budget = given->budget > 0 ? given->budget : policy->budget;
        policy->time_limit_ms = given->time_limit_ms ? given->time_limit_ms : policy->time_limit_ms;
    }
    if (args->idle_timeout_ms >= 0)
        policy->idle_timeout_ms = args->idle_timeout_ms;
    if (!draft->workers)
        draft->workers = earlier->workers;
    if (!args->framework)
        draft->framework = earlier->framework;
    if (args->hang_timeout_ms < 0)
        draft->hang_timeout_ms = earlier->hang_timeout_ms;
    if (args->barrier_timeout_ms == DEFAULT_BARRIER_TIMEOUT_MS)
        draft->barrier_timeout_ms = earlier->barrier_timeout_ms;
}

/* The nodes that are there have had all this, but a replacement has not. */
static void inherit_surroundings(Dt__JobSpec *draft, const Dt__JobSpec *earlier)
{
    if (!*draft->setup) {
        draft->setup = earlier->setup;
        draft->setup_hash = earlier->setup_hash;
    }
    if (!draft->n_data) {
        draft->data = earlier->data;
        draft->n_data = earlier->n_data;
    }
    if (!*draft->notify)
        draft->notify = earlier->notify;
    if (!draft->n_metrics) {
        draft->metrics = earlier->metrics;
        draft->n_metrics = earlier->n_metrics;
    }
    if (!draft->n_env) {
        draft->env = earlier->env;
        draft->n_env = earlier->n_env;
    }
    if (!draft->n_secrets) {
        draft->secrets = earlier->secrets;
        draft->n_secrets = earlier->n_secrets;
        draft->masked = earlier->masked;
        draft->n_masked = earlier->n_masked;
    }
}

static void sort_nodes(struct cluster *cluster, const struct cluster_job *job,
                       const Dt__Policy *policy, struct succession *succession)
{
    for (size_t i = 0; i < job->status->n_member_machines && !job->status->standby; i++) {
        struct node *node = cluster_find(cluster, job->status->member_machines[i]);
        if (node && node->status)
            nodes_add(&cluster->pool, &succession->members, node);
    }
    for (size_t i = 0; i < cluster->nodes.count; i++) {
        struct node *node = cluster->nodes.items[i];
        const Dt__JobStatus *own = node->status ? node->status->job : NULL;
        if (!own || !own->standby || !text_equal(own->run_id, job->status->run_id))
            continue;
        bool is_needed = succession->members.count < policy->most_nodes;
        nodes_add(&cluster->pool, is_needed ? &succession->members : &succession->spares, node);
    }
}

bool succession_find(struct args *args, struct cluster *cluster, Dt__JobSpec *draft,
                     const char *owner, struct succession *succession)
{
    struct nodes used = {0};
    for (size_t i = 0; i < cluster->nodes.count; i++) {
        struct node *node = cluster->nodes.items[i];
        if (node->machine.state == MACHINE_RUNNING && (node->machine.used || node->route))
            nodes_add(&cluster->pool, &used, node);
    }
    if (args->independent || args->node != EVERY_NODE)
        return false;
    nodes_glance(used);
    for (size_t i = 0; i < used.count; i++)
        used.items[i]->hurried = false;
    const struct cluster_job *job = jobs_foremost(jobs_gather(&cluster->pool, used));
    struct node *teller = NULL;
    for (size_t i = 0; job && i < job->nodes.count && !teller; i++)
        teller = job->nodes.items[i]->status ? job->nodes.items[i] : NULL;
    if (!teller || !can_be_followed(args, job->status))
        return false;
    const Dt__JobSpec *earlier = node_call(teller, "DescribeJob", &(Dt__Empty)DT__EMPTY__INIT,
                                           teller->patience_ms, &teller->err);
    if (!earlier || !earlier->policy || (draft->policy && !earlier->policy->n_slots))
        return false;
    earlier = message_copy(&args->pool, earlier);
    inherit_limits(args, draft, earlier);
    if (earlier->checkpoints)
        inherit_checkpoints(args, draft, owner, earlier->checkpoints);
    say("the limits and checkpoints of job %s carry over", job->status->id);
    if (!draft->policy->n_slots)
        return false;
    inherit_surroundings(draft, earlier);
    sort_nodes(cluster, job, draft->policy, succession);
    return succession->members.count;
}
