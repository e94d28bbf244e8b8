#include "coordinator/job/successor.h"

#include "common/text.h"
#include "coordinator/job/saves.h"
#include "coordinator/ui/say.h"
#include "lib/job/job_state.h"

static bool has_open_run(const struct settings *settings, const Dt__JobStatus *job)
{
    bool takes_whole_cluster = !settings->independent && !settings->given.node;
    if (!takes_whole_cluster || !job_was_launched(job))
        return false;
    if (!job_state_is_final(job->state))
        return settings->replace;
    return job->state == DT__JOB_STATE__JOB_FAILED || job->standby || job->awaits_successor;
}

static struct nodes glance_at_used_nodes(const struct settings *settings, struct cluster *cluster)
{
    struct nodes used = {0};
    for (size_t i = 0; i < cluster->nodes.count; i++) {
        struct node *node = cluster->nodes.items[i];
        bool is_meant = !settings->given.node || node->machine.index == settings->node;
        bool may_have_job = node->machine.used || node->route;
        if (is_meant && may_have_job && node->machine.state == MACHINE_RUNNING)
            nodes_add(&cluster->pool, &used, node);
    }
    nodes_glance(used);
    for (size_t i = 0; i < used.count; i++)
        used.items[i]->hurried = false;
    return used;
}

int predecessor_find(struct pool *pool, const struct settings *settings, struct cluster *cluster,
                     struct predecessor *earlier, struct dt_err *err)
{
    *earlier = (struct predecessor){0};
    if (!settings->replace && (settings->independent || settings->given.node))
        return 0;
    struct nodes used = glance_at_used_nodes(settings, cluster);
    const struct cluster_job *job = jobs_foremost(jobs_gather(&cluster->pool, used));
    struct node *teller = NULL;
    for (size_t i = 0; job && i < job->nodes.count && !teller; i++)
        teller = job->nodes.items[i]->status ? job->nodes.items[i] : NULL;
    if (!teller || !(settings->replace || has_open_run(settings, job->status)))
        return 0;
    /* Going on without it would start the job with other settings than the user expects. */
    const Dt__JobSpec *spec =
        node_call(teller, "DescribeJob", &(Dt__Empty)DT__EMPTY__INIT, teller->patience_ms, err);
    if (!spec)
        return dt_wrap(err, "asking node %u about job %s", teller->machine.index, job->status->id);
    *earlier = (struct predecessor){message_copy(pool, spec), job->status};
    return 0;
}

bool successor_continues_run(const struct settings *settings, bool has_new_limits,
                             const struct predecessor *earlier)
{
    if (!earlier->spec || !earlier->spec->policy || !has_open_run(settings, earlier->status))
        return false;
    /* A launched run goes on under new limits. For a deployed job they begin a run of their own. */
    return earlier->spec->policy->n_slots || !has_new_limits;
}

/* Replacing a job with its own script says that the run goes on, from whichever laptop. */
static void go_on_from_saves(struct pool *pool, Dt__JobSpec *draft, const struct bundle *bundle,
                             const Dt__CheckpointSettings *earlier)
{
    char *owner = saves_owner(pool, draft, bundle);
    Dt__CheckpointSettings *kept = job_spec_keep_files(pool, draft)->checkpoints;
    bool is_same_script = !*earlier->owner || saves_is_same_script(earlier->owner, owner);
    kept->owner = owner;
    kept->resume |= is_same_script && !kept->fresh && text_equal(kept->folder, earlier->folder);
    if (!kept->store && kept->resume)
        kept->store = earlier->store;
}

void successor_join_run(struct pool *pool, const struct settings *settings,
                        const struct predecessor *earlier, Dt__JobSpec *draft,
                        const struct bundle *bundle)
{
    const Dt__JobSpec *before = earlier->spec;
    const Dt__Policy *own = draft->policy;
    Dt__Policy *policy = draft->policy = before->policy;
    if (settings->given.budget)
        policy->budget = own->budget;
    if (settings->given.max_hours)
        policy->time_limit_ms = own->time_limit_ms;
    if (settings->given.idle_timeout_ms)
        policy->idle_timeout_ms = own->idle_timeout_ms;
    if (settings->given.check)
        policy->check = (char *)settings->check;
    /* `launch` has other defaults for these two than `deploy`. */
    if (!settings->given.hang_timeout_ms)
        draft->hang_timeout_ms = before->hang_timeout_ms;
    if (!settings->given.barrier_timeout_ms)
        draft->barrier_timeout_ms = before->barrier_timeout_ms;
    if (before->checkpoints)
        go_on_from_saves(pool, draft, bundle, before->checkpoints);
    say("the limits and checkpoints of job %s carry over", earlier->status->id);
    if (settings->given.budget)
        say("the budget is now $%.2f, with what has been spent", policy->budget);
}

void successor_warn_of_other_folder(const struct predecessor *earlier, const Dt__JobSpec *draft)
{
    const Dt__CheckpointSettings *before = earlier->spec ? earlier->spec->checkpoints : NULL,
                                 *kept = draft->checkpoints;
    if (!before || !kept || kept->resume || kept->fresh || !*before->owner)
        return;
    if (saves_is_same_script(before->owner, kept->owner) && !text_equal(before->owner, kept->owner))
        say_warning("job %s ran another folder's code, so its saves are set aside and this job "
                    "starts afresh; with --resume it would go on from them",
                    earlier->status->id);
}

void successor_sort_nodes(struct cluster *cluster, const struct predecessor *earlier,
                          struct nodes *members, struct nodes *spares)
{
    const Dt__JobStatus *job = earlier->status;
    for (size_t i = 0; i < job->n_member_machines && !job->standby; i++) {
        struct node *node = cluster_find(cluster, job->member_machines[i]);
        if (node && node->status)
            nodes_add(&cluster->pool, members, node);
    }
    for (size_t i = 0; i < cluster->nodes.count; i++) {
        struct node *node = cluster->nodes.items[i];
        const Dt__JobStatus *own = node->status ? node->status->job : NULL;
        if (!own || !own->standby || !text_equal(own->run_id, job->run_id))
            continue;
        bool is_needed = members->count < earlier->spec->policy->most_nodes;
        nodes_add(&cluster->pool, is_needed ? members : spares, node);
    }
}
