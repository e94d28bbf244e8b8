#include "coordinator/job/start.h"

#include <sodium.h>

#include "common/text.h"
#include "coordinator/cluster/members.h"
#include "coordinator/code/push.h"
#include "coordinator/data/bucket.h"

static bool any_has_failed(struct nodes nodes)
{
    for (size_t i = 0; i < nodes.count; i++)
        if (nodes.items[i]->failed)
            return true;
    return false;
}

int job_start_check(struct job_start *start, struct dt_err *err)
{
    struct check *check = &start->check;
    bool is_supervised = start->stager;
    if (text_equal(start->check_kind, "off"))
        return 0;
    Dt__JobSpec *party = job_spec_for(start->pool, start->spec, start->nodes);
    party->n_secrets = party->n_masked = 0;
    *check = (struct check){start->pool, text_equal(start->check_kind, "full"), .party = party};
    if (check_run(check, start->nodes, err) < 0)
        return is_supervised ? 0 : -1;
    if (is_supervised && any_has_failed(start->nodes))
        return 0;
    check_judge(check);
    /* A supervisor has checked each of several nodes alone, and has said what it found. */
    bool is_old_news = is_supervised && start->nodes.count > 1 && check_passed(check);
    if (!is_old_news)
        check_say_concerns(check, stderr);
    for (size_t i = 0; i < check->concern_count && !start->fault; i++)
        if (check->concerns[i].severity == SEVERITY_BAD)
            start->fault = &check->concerns[i];
    return start->fault ? dt_fail(err, DT_ESTATE, NULL, "%s", start->fault->text) : 0;
}

int job_start_prepare(struct job_start *start, const struct bundle *bundle, struct dt_err *err)
{
    if (job_start_check(start, err) < 0)
        return -1;
    if (!start->stager)
        return push_code(start->nodes, bundle, err) < 0
                   ? -1
                   : stage_data(start->data, start->nodes, err);
    for (size_t i = 0; i < start->nodes.count; i++)
        if (push_code_quietly(start->nodes.items[i], bundle, err) < 0 ||
            stager_serve(start->stager, start->nodes.items[i], err) < 0)
            return -1;
    return 0;
}

int job_start_on(struct node *node, const Dt__JobSpec *spec, int64_t timeout_ms, struct dt_err *err)
{
    Dt__JobSpec own = *spec;
    own.is_on_own_host = spec->is_rented && !node->machine.provider->bills;
    return node_call(node, "StartJob", &own, timeout_ms, err) ? 0 : -1;
}

uint64_t nodes_highest_epoch(struct nodes surveyed)
{
    uint64_t highest = 0;
    for (size_t i = 0; i < surveyed.count; i++) {
        const Dt__JobStatus *job = surveyed.items[i]->status->job;
        if (job && job->epoch)
            highest = MAX(highest, job->epoch->counter);
    }
    return highest;
}

Dt__Epoch *epoch_above(struct pool *pool, const Dt__JobSpec *spec, uint64_t highest)
{
    Dt__Epoch *epoch = NEW_MESSAGE(pool, epoch);
    epoch->counter = MAX(highest + 1, spec ? bucket_least_epoch(spec) : 0);
    randombytes_buf(&epoch->nonce, sizeof epoch->nonce);
    return epoch;
}
