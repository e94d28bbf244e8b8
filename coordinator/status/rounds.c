#include "coordinator/status/rounds.h"

#include <math.h>

#include "common/text.h"

/* The first node's figures, with the times and the bytes of all that answer. */
static Dt__Rounds add_up(const struct cluster_job *job)
{
    Dt__Rounds all = job->status->rounds ? *job->status->rounds : (Dt__Rounds)DT__ROUNDS__INIT;
    for (size_t i = 0; i < job->nodes.count; i++) {
        const Dt__NodeStatus *status = job->nodes.items[i]->status;
        const Dt__Rounds *own = status && status->job ? status->job->rounds : NULL;
        if (!own || own == job->status->rounds)
            continue;
        all.waited_s += own->waited_s;
        all.trained_s += own->trained_s;
        all.sent_bytes += own->sent_bytes;
        all.ddp_bytes += own->ddp_bytes;
    }
    return all;
}

/* The least of the nodes', as the others also wait for the slowest. */
static double share_of_waiting(const struct cluster_job *job)
{
    double least = NAN;
    for (size_t i = 0; i < job->nodes.count; i++) {
        const Dt__NodeStatus *status = job->nodes.items[i]->status;
        const Dt__NetworkCost *cost = status && status->job ? status->job->network_cost : NULL;
        if (cost)
            least = fmin(least, cost->wait_s / cost->step_s);
    }
    return least;
}

void add_rounds_json(cJSON *parent, const struct cluster_job *job)
{
    Dt__Rounds all = add_up(job);
    json_add_number(parent, "network_wait_share",
                    all.round ? all.waited_s / all.trained_s : share_of_waiting(job));
    if (!all.round) {
        cJSON_AddNullToObject(parent, "low_traffic");
        return;
    }
    cJSON *json = json_add_object(parent, "low_traffic");
    json_add_number(json, "round", (double)all.round);
    json_add_number(json, "steps_per_round", (double)all.length);
    json_add_number(json, "waited_s", job->status->rounds->waited_s);
    json_add_number(json, "drift", all.drift);
    json_add_number(json, "sent_bytes", round(all.sent_bytes));
    json_add_number(json, "ddp_bytes", round(all.ddp_bytes));
}

char *describe_rounds(struct pool *pool, const struct cluster_job *job)
{
    Dt__Rounds all = add_up(job);
    double waiting = share_of_waiting(job);
    if (!all.round)
        return isfinite(waiting)
                   ? pool_printf(pool, "its first steps waited for the network %.0f%% of the time",
                                 100 * waiting)
                   : "";
    struct strings parts = {0};
    strings_add(pool, &parts,
                pool_printf(pool, "low traffic: round %llu, every %llu step%s",
                            (unsigned long long)all.round, (unsigned long long)all.length,
                            text_plural(all.length)));
    if (all.trained_s > 0)
        strings_add(
            pool, &parts,
            pool_printf(pool, "waiting %.0f%% of the time", 100 * all.waited_s / all.trained_s));
    if (isfinite(all.drift))
        strings_add(pool, &parts, pool_printf(pool, "drift %.2g%%", 100 * all.drift));
    if (all.sent_bytes > 0 && all.ddp_bytes >= 2 * all.sent_bytes)
        strings_add(
            pool, &parts,
            pool_printf(pool, "%.0f times less sent than by DDP", all.ddp_bytes / all.sent_bytes));
    return strings_join(pool, &parts, ", ");
}
