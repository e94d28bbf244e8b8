#include "coordinator/status/report.h"

#include <math.h>

#include "common/text.h"
#include "coordinator/cluster/traffic.h"
#include "coordinator/machine/shell.h"
#include "coordinator/status/eta.h"
#include "coordinator/status/rounds.h"
#include "coordinator/ui/hints.h"
#include "coordinator/ui/say.h"

const char *node_state_name(const struct node *node)
{
    if (node->machine.state != MACHINE_RUNNING)
        return machine_state_name(node->machine.state);
    if (node->status)
        return "ready";
    if (!node->machine.used) /* sshd and our key come some time after the container */
        return "booting";
    if (node->err.code == DT_OK) /* a live view is shown before every node has answered */
        return "connecting";
    return node->err.code == DT_ENOTFOUND ? "no-agent" : "unreachable";
}

static void add_gpu(cJSON *gpus, const Dt__Gpu *gpu)
{
    cJSON *json = json_add_object(gpus, NULL);
    json_add_number(json, "index", gpu->index);
    json_add_text(json, "name", gpu->name);
    json_add_number(json, "memory_total_mib", gpu->memory_total_mib);
    json_add_number(json, "memory_used_mib", gpu->memory_used_mib);
    json_add_number(json, "utilization", gpu->utilization);
    json_add_number(json, "temperature_c", gpu->temperature_c);
    json_add_number(json, "power_w", gpu->power_w);
    json_add_text(json, "health", text_equal(gpu->health, "unknown") ? NULL : gpu->health);
    json_add_text(json, "problem", gpu->problem);
    json_add_text(json, "uuid", gpu->uuid);
    json_add_number(json, "power_limit_w", gpu->power_limit_w);
    json_add_number(json, "pcie_width", gpu->pcie_width ? (double)gpu->pcie_width : NAN);
    json_add_number(json, "ecc_errors", gpu->ecc_errors);
    json_add_texts(json, "throttling", &(struct strings){gpu->throttling, gpu->n_throttling});
}

static void add_host(cJSON *parent, const Dt__Host *host)
{
    if (!host) {
        cJSON_AddNullToObject(parent, "host");
        return;
    }
    cJSON *json = json_add_object(parent, "host");
    json_add_number(json, "cpus", host->cpus);
    json_add_number(json, "cpu_percent", round(host->cpu_percent));
    json_add_number(json, "memory_total_mib", round(host->memory_total_mib));
    json_add_number(json, "memory_used_mib", round(host->memory_used_mib));
    json_add_number(json, "disk_total_mib", round(host->disk_total_mib));
    json_add_number(json, "disk_free_mib", round(host->disk_free_mib));
    json_add_number(json, "received_bytes_per_s", round(host->received_bytes_per_s));
    json_add_number(json, "sent_bytes_per_s", round(host->sent_bytes_per_s));
    json_add_number(json, "received_bytes", host->traffic ? host->traffic->received_bytes : NAN);
    json_add_number(json, "sent_bytes", host->traffic ? host->traffic->sent_bytes : NAN);
}

static void add_node(struct pool *pool, cJSON *nodes, const struct node *node)
{
    const struct machine *machine = &node->machine;
    const Dt__NodeStatus *status = node->status;
    cJSON *json = json_add_object(nodes, NULL);
    json_add_text(json, "id", machine->id);
    json_add_number(json, "index", machine->index);
    json_add_text(json, "provider", machine->provider->name);
    json_add_text(json, "state", node_state_name(node));
    json_add_text(json, "problem", node->failed ? node->err.msg : NULL);
    json_add_text(json, "ssh", shell_suggested_command(pool, machine, node_ssh_route(node)));
    json_add_number(json, "price_per_hour", machine->price_per_hour);
    json_add_number(json, "traffic_price_per_hour", node_traffic_price(node));
    json_add_number(json, "bid", machine->terms.bid);
    json_add_text(json, "location", machine->terms.location);
    json_add_number(json, "ends_at", machine->terms.ends_at > 0 ? machine->terms.ends_at : NAN);
    json_add_text(json, "hostname", status ? status->hostname : NULL);
    json_add_text(json, "workspace", status ? status->workspace : NULL);

    cJSON *agent = json_add_object(json, "agent");
    const Dt__Enrolment *enrolment = status && node->route ? node->route->enrolment : NULL;
    json_add_number(agent, "pid", status ? (double)status->pid : NAN);
    json_add_text(agent, "version", node->connection.version);
    json_add_text(agent, "route", !enrolment ? NULL : node->route->stream ? "direct" : "tunnel");
    json_add_number(agent, "port", enrolment ? (double)enrolment->port : NAN);
    json_add_number(agent, "stream_port", enrolment ? (double)enrolment->stream_port : NAN);

    cJSON *gpus = cJSON_AddArrayToObject(json, "gpus");
    for (size_t i = 0; status && i < status->n_gpus; i++)
        add_gpu(gpus, status->gpus[i]);
    json_add_text(json, "gpu_error", status ? status->gpu_error : NULL);
    add_host(json, status ? status->host : NULL);
}

static void add_cause(cJSON *parent, const Dt__Failure *cause)
{
    if (!cause) {
        cJSON_AddNullToObject(parent, "cause");
        return;
    }
    bool exited = cause->kind == DT__FAILURE_KIND__FAILURE_EXIT;
    bool signalled = cause->kind == DT__FAILURE_KIND__FAILURE_SIGNAL;
    bool has_code = exited || cause->kind == DT__FAILURE_KIND__FAILURE_SETUP;
    cJSON *json = json_add_object(parent, "cause");
    json_add_text(json, "summary", cause->summary);
    json_add_number(json, "attempt", cause->attempt);
    json_add_number(json, "node",
                    cause->kind == DT__FAILURE_KIND__FAILURE_TIMEOUT ? NAN : (double)cause->node);
    json_add_number(json, "rank", exited || signalled ? (double)cause->rank : NAN);
    json_add_number(json, "exit_code", has_code ? (double)cause->code : NAN);
    json_add_number(json, "signal", signalled ? (double)cause->code : NAN);
    cJSON_AddBoolToObject(json, "out_of_memory", cause->out_of_memory);
    json_add_text(json, "last_lines", cause->detail);
}

static cJSON *job_to_json(const struct cluster_job *job)
{
    const Dt__JobStatus *status = job->status;
    cJSON *json = cJSON_CreateObject();
    json_add_text(json, "id", status->id);
    json_add_text(json, "state", job_state_name(job->state));
    json_add_number(json, "attempt", status->attempt);
    json_add_number(json, "restarts", status->restarts);
    json_add_number(json, "exit_code",
                    job_state_is_final(job->state) ? (double)status->exit_code : NAN);
    json_add_text(json, "waiting_for", status->waiting_for);
    json_add_text(json, "network", status->network);
    add_cause(json, status->cause);
    add_eta_json(json, job);
    add_rounds_json(json, job);
    cJSON *nodes = cJSON_AddArrayToObject(json, "nodes");
    for (size_t i = 0; i < job->nodes.count; i++)
        json_add_number(nodes, NULL, job->nodes.items[i]->machine.index);
    return json;
}

void add_jobs_json(cJSON *parent, struct cluster_jobs jobs)
{
    const struct cluster_job *foremost = jobs_foremost(jobs);
    cJSON_AddItemToObject(parent, "job", foremost ? job_to_json(foremost) : cJSON_CreateNull());
    cJSON *all = cJSON_AddArrayToObject(parent, "jobs");
    for (size_t i = 0; i < jobs.count; i++)
        cJSON_AddItemToArray(all, job_to_json(&jobs.items[i]));
}

void print_jobs_json(struct cluster_jobs jobs)
{
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    add_jobs_json(json, jobs);
    json_print(json);
}

cJSON *nodes_to_json(const char *cluster, struct nodes nodes, struct cluster_jobs jobs)
{
    AUTO(pool_free) struct pool pool = {0};
    cJSON *json = cJSON_CreateObject();
    json_add_text(json, "cluster", cluster);
    cJSON *all = cJSON_AddArrayToObject(json, "nodes");
    for (size_t i = 0; i < nodes.count; i++)
        add_node(&pool, all, nodes.items[i]);
    add_jobs_json(json, jobs);
    return json;
}

cJSON *cluster_to_json(struct cluster *cluster)
{
    return nodes_to_json(cluster->name, cluster->nodes,
                         jobs_gather(&cluster->pool, cluster->nodes));
}

static void print_job(FILE *out, const struct cluster_job *job, bool name_node)
{
    AUTO(pool_free) struct pool pool = {0};
    const Dt__JobStatus *status = job->status;
    fprintf(out, "job %s", status->id);
    if (name_node && job->nodes.count == 1)
        fprintf(out, " on node %u", job->nodes.items[0]->machine.index);
    fprintf(out, ": %s", job_state_name(job->state));
    if (status->attempt > 1)
        fprintf(out, ", attempt %u", status->attempt);
    if (status->restarts > status->max_restarts) /* a new checkpoint forgave some */
        fprintf(out, " (%u restarts)", status->restarts);
    else if (status->restarts)
        fprintf(out, " (%u of %u restarts used)", status->restarts, status->max_restarts);
    if (text_after(status->network, "mesh") && !job_state_is_final(job->state))
        fputs(text_equal(status->network, "mesh") ? ", on the mesh" : ", on the unencrypted mesh",
              out);
    if (*status->waiting_for)
        fprintf(out, "; %s", text_printable(&pool, status->waiting_for));
    fputc('\n', out);
    const char *eta = describe_eta(&pool, job);
    if (*eta)
        fprintf(out, "%s\n", eta);
    const char *rounds = describe_rounds(&pool, job);
    if (*rounds)
        fprintf(out, "%s\n", rounds);
    if (!status->cause)
        return;
    bool failed = status->state == DT__JOB_STATE__JOB_FAILED;
    fprintf(out, "%s: %s\n", failed ? "cause" : "last restart",
            text_printable(&pool, hints_name_cluster(&pool, status->cause->summary)));
    if (failed)
        say_quoted(out, status->cause->detail);
}

void print_jobs(FILE *out, struct cluster_jobs jobs)
{
    for (size_t i = 0; i < jobs.count; i++)
        print_job(out, &jobs.items[i], jobs.count > 1);
}

void warn_of_silent_nodes(struct nodes nodes)
{
    AUTO(pool_free) struct pool pool = {0};
    for (size_t i = 0; i < nodes.count; i++) {
        const struct node *node = nodes.items[i];
        if (!node->failed)
            continue;
        if (text_equal(node_state_name(node), "booting")) {
            say("%s: %s", node_name(&pool, node), node->err.msg);
            continue;
        }
        const char *hint = node->err.code == DT_ENOTFOUND && !*node->err.hint
                               ? "any command but status and ps starts it"
                               : node->err.hint;
        say_warning("%s: %s%s%s", node_name(&pool, node), node->err.msg, *hint ? "; " : "", hint);
    }
}

void fetched_print(const struct fetched *fetched, bool as_json)
{
    for (size_t i = 0; i < fetched->folders.count && !as_json; i++)
        puts(fetched->folders.items[i]);
    if (!as_json)
        return;
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    json_add_texts(json, "folders", &fetched->folders);
    json_add_number(json, "files", (double)fetched->files);
    json_add_number(json, "bytes", (double)fetched->bytes);
    json_print(json);
}

static const char *kind_name(Dt__EventKind kind)
{
    static const char *const names[] = {"note",     "rented",     "started", "interrupted",
                                        "ended",    "checkpoint", "lost",    "preempted",
                                        "released", "limit",      "alert",   "trial"};
    return names[(size_t)kind < COUNT_OF(names) ? kind : 0];
}

void add_event_json(cJSON *events, const Dt__Event *event)
{
    cJSON *entry = json_add_object(events, NULL);
    json_add_number(entry, "time", (double)event->time_ms / 1000);
    json_add_text(entry, "kind", kind_name(event->kind));
    json_add_text(entry, "text", event->text);
}
