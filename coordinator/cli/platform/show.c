/* `status` at a platform, and its list of jobs. */
#include "coordinator/cli/platform/platform.h"

#include <math.h>

#include "common/text.h"
#include "common/units.h"
#include "coordinator/status/hardware.h"
#include "coordinator/status/report.h"
#include "coordinator/submit/submit.h"
#include "coordinator/submit/survey.h"
#include "coordinator/ui/say.h"
#include "coordinator/ui/table.h"

static void add_job(cJSON *parent, const char *key, const struct platform *platform,
                    const struct platform_job *job)
{
    cJSON *json = json_add_object(parent, key);
    json_add_text(json, "id", job->id);
    json_add_text(json, "cluster", job->cluster);
    json_add_text(json, "provider", platform->ops->name);
    json_add_text(json, "provider_id", job->handle);
    json_add_text(json, "state", platform_state_name(job->state));
    json_add_text(json, "provider_state", job->native_state);
    json_add_text(json, "reason", job->reason);
    json_add_number(json, "nodes", job->nodes ? (double)job->nodes : NAN);
    json_add_number(json, "submitted", job->submitted_s ? (double)job->submitted_s : NAN);
}

static void print_nodes(struct pool *pool, struct nodes nodes)
{
    struct table table = table_new(pool, "NODE|HOST|STATE|GPUS");
    bool any_has_reported = false;
    for (size_t i = 0; i < nodes.count; i++) {
        const Dt__NodeStatus *status = nodes.items[i]->status;
        any_has_reported |= status != NULL;
        table_add(&table, "%u", nodes.items[i]->machine.index);
        table_add(&table, "%s", status ? status->hostname : "-");
        table_add(&table, "%s", node_state_name(nodes.items[i]));
        table_add(&table, "%s",
                  figure(pool, status && status->host ? (double)status->n_gpus : NAN, 0, ""));
    }
    if (!any_has_reported)
        return;
    putchar('\n');
    table_print(&table);
    print_hardware(pool, nodes);
}

static int show_status(const struct args *args, struct platform *platform, struct dt_err *err)
{
    struct pool *pool = platform->pool;
    struct platform_job job;
    bool is_found = platform_job_find(platform, args->settings.job, &job, err) == 0;
    if (!is_found && err->code != DT_ENOTFOUND)
        return -1;
    struct cluster_job seen =
        is_found ? platform_job_survey(platform, &job, EVERY_NODE) : (struct cluster_job){0};
    struct cluster_jobs jobs = {&seen, is_found};
    if (is_found && !args->settings.job)
        platform_job_note_end(platform, &job);
    if (args->settings.json) {
        AUTO(json_free) cJSON *json = nodes_to_json(platform->cluster, seen.nodes, jobs);
        if (is_found)
            add_job(json, "queue", platform, &job);
        json_print(json);
        return 0;
    }
    fputs(args->watch && is_terminal(stdout) ? "\033[H\033[J" : "", stdout);
    if (!is_found)
        return puts(err->msg) < 0;
    puts(text_printable(pool, pool_printf(pool, "cluster '%s': %s job %s is %s", job.cluster,
                                          platform->ops->name, job.handle,
                                          platform_job_condition(pool, &job))));
    print_nodes(pool, seen.nodes);
    putchar('\n');
    print_jobs(stdout, jobs);
    return 0;
}

int platform_status(struct args *args, struct platform *platform, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0}; /* --watch may go on for days */
    platform->pool = &pool;
    int result = show_status(args, platform, err);
    platform->pool = platform->kept_pool;
    return result;
}

int platform_list_jobs(struct args *args, struct platform *platform, struct dt_err *err)
{
    struct platform_jobs jobs;
    if (platform_jobs_list(platform, &jobs, err) < 0)
        return -1;
    AUTO(json_free) cJSON *json = cJSON_CreateArray();
    struct table table = table_new(&args->pool, "JOB|CLUSTER|STATE|NODES|AGE|AT THE PROVIDER");
    table.fit_last_column = true;
    for (size_t i = 0; i < jobs.count; i++) {
        const struct platform_job *job = &jobs.items[i];
        int64_t age_s = clock_wall_ms() / 1000 - MAX(job->submitted_s, 0);
        add_job(json, NULL, platform, job);
        table_add(&table, "%s", job->id);
        table_add(&table, "%s", job->cluster);
        table_add(&table, "%s", platform_state_name(job->state));
        table_add(&table, "%lld", (long long)job->nodes);
        table_add(&table, "%s",
                  job->submitted_s ? format_duration(SECONDS(MAX(age_s, 0))).text : "-");
        table_add(&table, "%s %s", path_base(job->handle),
                  platform_job_condition(&args->pool, job));
    }
    if (args->settings.json)
        json_print(json);
    else if (jobs.count)
        table_print(&table);
    else
        printf("%s has no job of dtrain's\n", platform->ops->name);
    return 0;
}
