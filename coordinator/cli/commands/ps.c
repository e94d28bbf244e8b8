#include <math.h>

#include "common/units.h"
#include "coordinator/cli/shared/command.h"
#include "coordinator/status/report.h"
#include "coordinator/submit/submit.h"
#include "coordinator/submit/survey.h"
#include "coordinator/ui/table.h"

static void add_row(struct table *table, uint32_t node, const Dt__Worker *worker)
{
    table_add(table, "%u", worker->rank);
    table_add(table, "%u", node);
    if (worker->exit_code > 0)
        table_add(table, "%s (%d)", worker->state, worker->exit_code);
    else
        table_add(table, "%s", worker->state);
    table_add(table, "%u", worker->attempt);
    table_add(table, "%d", worker->pid);
    table_add(table, "%s", worker->log_age_ms < 0 ? "-" : format_duration(worker->log_age_ms).text);
    table_add(table, "%s", worker->last_line);
}

static void add_json(cJSON *workers, uint32_t node, const Dt__Worker *worker)
{
    cJSON *json = json_add_object(workers, NULL);
    json_add_number(json, "rank", worker->rank);
    json_add_number(json, "local_rank", worker->local_rank);
    json_add_number(json, "node", node);
    json_add_text(json, "state", worker->state);
    json_add_number(json, "attempt", worker->attempt);
    json_add_number(json, "pid", worker->pid ? (double)worker->pid : NAN);
    json_add_number(json, "exit_code", worker->exit_code < 0 ? NAN : (double)worker->exit_code);
    json_add_number(json, "log_age_s",
                    worker->log_age_ms < 0 ? NAN : (double)worker->log_age_ms / 1000);
    json_add_text(json, "last_line", worker->last_line);
}

static void show(struct args *args, struct cluster_jobs jobs)
{
    struct table table = table_new(&args->pool, "RANK|NODE|STATE|ATTEMPT|PID|LOG AGE|LAST LINE");
    table.fit_last_column = true;
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    cJSON *workers = cJSON_AddArrayToObject(json, "workers");
    for (const struct cluster_job *job = jobs.items; job < jobs.items + jobs.count; job++) {
        for (size_t i = 0; i < job->nodes.count; i++) {
            const struct node *node = job->nodes.items[i];
            for (size_t w = 0; node->status && w < node->status->job->n_workers; w++) {
                add_row(&table, node->machine.index, node->status->job->workers[w]);
                add_json(workers, node->machine.index, node->status->job->workers[w]);
            }
        }
    }
    if (args->settings.json) {
        add_jobs_json(json, jobs);
        json_print(json);
    } else if (jobs.count == 0) {
        puts("nothing has been deployed");
    } else {
        if (workers->child)
            table_print(&table);
        print_jobs(stdout, jobs);
    }
}

static int ps(struct args *args, struct dt_err *err)
{
    AUTO(cluster_close) struct cluster cluster = {0};
    struct nodes nodes;
    if (open_nodes(args, ONLY_LOOK, &cluster, &nodes, err) < 0)
        return -1;
    nodes_hurry(nodes);
    bool needs_traffic = nodes_bill(nodes); /* for the projected cost */
    if (nodes_survey(nodes, needs_traffic) == nodes.count)
        return nodes_report(nodes, err);
    struct cluster_jobs jobs = jobs_gather(&cluster.pool, nodes);
    jobs_count_spending(jobs);
    show(args, jobs);
    warn_of_silent_nodes(nodes);
    return 0;
}

static int ps_at_platform(struct args *args, struct platform *platform, struct dt_err *err)
{
    struct platform_job job;
    if (platform_job_find(platform, args->settings.job, &job, err) < 0)
        return -1;
    struct cluster_job seen = platform_job_survey(platform, &job, args->settings.node);
    show(args, (struct cluster_jobs){&seen, 1});
    return 0;
}

const struct command ps_command = {
    .name = "ps",
    .operands = "",
    .summary = "show each rank's state and last line",
    .example = "dtrain ps",
    .settings = {.names = "node json job"},
    .run = ps,
    .at_platform = ps_at_platform,
};
