#include "coordinator/status/eta.h"

#include <math.h>

#include "common/clock.h"
#include "common/env.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/cluster/traffic.h"
#include "lib/checkpoint/manifest.h"
#include "lib/job/metric.h"

#define LONGEST_S 1e9

/* A member that the lead has yet to hear from, or a lead that does not answer, may know it alone.
 */
static const Dt__Progress *progress_of(const struct cluster_job *job)
{
    const Dt__Progress *found = job->status->progress;
    for (size_t i = 0; i < job->nodes.count && !found; i++) {
        const Dt__NodeStatus *status = job->nodes.items[i]->status;
        found = status && status->job ? status->job->progress : NULL;
    }
    return found;
}

static double seconds_left(const struct cluster_job *job, const Dt__Progress *progress)
{
    if (!progress || job->state != DT__JOB_STATE__JOB_RUNNING)
        return NAN;
    double rate = progress->steps_per_s > 0               ? progress->steps_per_s
                  : text_equal(progress->rate_unit, "it") ? progress->rate
                                                          : NAN;
    double left = (progress->total_steps - progress->step) / rate;
    return left >= 0 && left < LONGEST_S ? left : NAN;
}

static double price_of(const struct cluster_job *job)
{
    return nodes_price(job->nodes) + nodes_traffic_price(job->nodes);
}

static double projected_cost(const struct cluster_job *job)
{
    double price = price_of(job);
    return price > 0 ? job->spent + price * seconds_left(job, progress_of(job)) / 3600 : NAN;
}

static void add_progress(cJSON *parent, const struct cluster_job *job, const Dt__Progress *progress)
{
    cJSON *json = json_add_object(parent, "progress");
    json_add_number(json, "step", progress->step);
    json_add_number(json, "total_steps", progress->total_steps);
    json_add_number(json, "loss", progress->loss);
    json_add_number(json, "val_loss", progress_figure(progress, "val_loss"));
    cJSON_AddBoolToObject(json, "diverged", progress->has_loss && !isfinite(progress->loss));
    json_add_number(json, "steps_per_s", progress->steps_per_s);
    json_add_number(json, "rate", progress->rate);
    json_add_text(json, "rate_unit", progress->rate_unit);
    json_add_number(json, "seconds_left", seconds_left(job, progress));
    cJSON *metrics = json_add_object(json, "metrics");
    for (size_t i = 0; i < MIN(progress->n_metrics, METRIC_LIMIT); i++) {
        const Dt__Metric *metric = progress->metrics[i];
        if (!metric->name[env_name_length(metric->name)] && !json_get(metrics, metric->name))
            json_add_number(metrics, metric->name, metric->value);
    }
}

/* Only the lead knows what is safe. */
static bool keeps_files(const struct cluster_job *job)
{
    return job->status->keeps_files && job->status->unsafe_ms > 0;
}

void add_eta_json(cJSON *parent, const struct cluster_job *job)
{
    AUTO(pool_free) struct pool pool = {0};
    const Dt__Progress *progress = progress_of(job);
    int64_t age_ms = job->status->committed_age_ms;
    if (progress)
        add_progress(parent, job, progress);
    else
        cJSON_AddNullToObject(parent, "progress");
    cJSON *cost = json_add_object(parent, "cost");
    json_add_number(cost, "spent", job->spent > 0 ? job->spent : NAN);
    json_add_number(cost, "budget", job->status->budget > 0 ? job->status->budget : NAN);
    json_add_number(cost, "per_hour", job->nodes.count ? price_of(job) : NAN);
    json_add_number(cost, "projected", projected_cost(job));
    json_add_number(parent, "checkpoint_age_s", age_ms > 0 ? (double)age_ms / 1000 : NAN);
    const Dt__Version *safe = job->status->safe;
    json_add_number(parent, "unsafe_s",
                    keeps_files(job) ? (double)job->status->unsafe_ms / 1000 : NAN);
    json_add_number(parent, "safe_step", safe && safe->step ? (double)safe->step : NAN);
    json_add_text(parent, "safe_checkpoint",
                  version_has_save(safe) ? version_name(&pool, safe) : NULL);
}

char *describe_eta(struct pool *pool, const struct cluster_job *job)
{
    const Dt__Progress *progress = progress_of(job);
    struct strings parts = {0};
    double left_s = seconds_left(job, progress), projected = projected_cost(job);
    if (progress && isfinite(progress->step))
        strings_add(pool, &parts,
                    pool_printf(pool, "step %.0f%s", progress->step,
                                isfinite(progress->total_steps)
                                    ? pool_printf(pool, "/%.0f", progress->total_steps)
                                    : ""));
    if (progress && progress->has_loss)
        strings_add(pool, &parts,
                    isnan(progress->loss) ? "loss NaN"
                                          : pool_printf(pool, "loss %.5g", progress->loss));
    for (size_t i = 0; progress && i < MIN(progress->n_metrics, METRIC_LIMIT); i++) {
        static char *usual[] = {"step", "total", "loss"};
        const Dt__Metric *metric = progress->metrics[i];
        if (!isnan(metric->value) &&
            !strings_contain(&(struct strings){usual, COUNT_OF(usual)}, metric->name))
            strings_add(pool, &parts, pool_printf(pool, "%.32s %.5g", metric->name, metric->value));
    }
    if (!isnan(left_s))
        strings_add(
            pool, &parts,
            pool_printf(pool, "%s left", format_duration((int64_t)ceil(left_s) * 1000).text));
    if (keeps_files(job))
        strings_add(
            pool, &parts,
            pool_printf(
                pool, "%s of work not yet safe%s",
                format_duration((MIN(job->status->unsafe_ms, NEVER / 2) + 999) / 1000 * 1000).text,
                job->status->copies_wait ? " (copies have cost their tenth of the rent)" : ""));
    double budget = job->status->budget;
    if (job->spent > 0)
        strings_add(pool, &parts,
                    pool_printf(pool, "$%.2f spent%s", job->spent,
                                budget > 0 ? pool_printf(pool, " of $%.2f", budget) : ""));
    if (!isnan(projected))
        strings_add(
            pool, &parts,
            pool_printf(pool, "about $%.2f in all%s", projected,
                        budget > 0 && projected > budget ? ", which is over the budget" : ""));
    return text_printable(pool, strings_join(pool, &parts, ", "));
}
