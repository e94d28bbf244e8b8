#include "coordinator/cli/command.h"

#include "common/clock.h"
#include "common/text.h"
#include "coordinator/runs/run.h"

#define TEARDOWN_MS SECONDS(10)

struct args args_defaults(void)
{
    return (struct args){
        .node = EVERY_NODE,
        .timeout_ms = -1,
        .grace_ms = -1,
        .nproc_per_node = -1,
        .max_restarts = 3,
        .barrier_timeout_ms = DEFAULT_BARRIER_TIMEOUT_MS,
        .checkpoints.keep = -1,
        .hang_timeout_ms = -1,
        .idle_timeout_ms = -1,
        .on_demand_after_ms = -1,
        .keep_ms = -1,
        .budget = -1,
        .max_hours = -1,
        .node_timeout_ms = SECONDS(30),
        .log_limit = 256 * MIB,
        .rank = -1,
        .tail = -1,
        .port = -1,
        .requirements = {.count = -1, .max_price = -1},
        .boot_timeout_ms = MINUTES(45),
    };
}

int command_choose_verb(const struct args *args, const char *const *verbs, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *given = args->operands.words.count ? args->operands.words.items[0] : "";
    struct nearest nearest = {.typed = given};
    struct strings all = {0};
    for (int i = 0; verbs[i]; i++) {
        if (text_equal(given, verbs[i]))
            return i;
        nearest_offer(&nearest, verbs[i]);
        strings_add(&pool, &all, verbs[i]);
    }
    return dt_fail(err, DT_EUSAGE, *given ? nearest.best : NULL, "expected %s%s%s",
                   strings_join(&pool, &all, " or "), *given ? ", not " : "", given);
}

int open_nodes(const struct args *args, enum effort effort, struct cluster *cluster,
               struct nodes *nodes, struct dt_err *err)
{
    if (cluster_open(cluster, args->cluster, args->provider, TO_USE, err) < 0 ||
        cluster_list(cluster, effort, err) < 0)
        return -1;
    return cluster_select(cluster, args->node, nodes, err);
}

struct patience patience_for(const struct args *args, const struct cluster *cluster)
{
    return (struct patience){cluster->provider.ops->bills ? args->boot_timeout_ms
                                                          : args->barrier_timeout_ms,
                             args->node_timeout_ms};
}

static int list_jobs(const struct args *args, struct cluster *cluster, struct job_search *search,
                     struct dt_err *err)
{
    search->nodes = (struct nodes){0};
    search->has_no_nodes = false;
    if (cluster_list(cluster, REINSTALL_IF_KNOWN, err) < 0 ||
        cluster_select(cluster, args->node, &search->nodes, err) < 0) {
        search->has_no_nodes = err->code == DT_ENOTFOUND;
        return -1;
    }
    if (search->is_hurried)
        nodes_hurry(search->nodes);
    return jobs_find(cluster, search->nodes, &search->jobs, err);
}

int find_jobs_once_launched(const struct args *args, struct cluster *cluster,
                            struct job_search *search, struct dt_err *err)
{
    if (cluster_open(cluster, args->cluster, args->provider, TO_USE, err) < 0) {
        search->has_no_nodes = err->code == DT_ENOTFOUND && cluster->name;
        return -1;
    }
    bool was_over = run_is_over(cluster->name);
    run_await(cluster->name, RUN_FORMED, search->deadline);
    if (list_jobs(args, cluster, search, err) == 0)
        return 0;
    if (search->has_no_nodes || was_over || !run_has_outcome(cluster->name))
        return -1;
    /* The supervisor may have been destroying the nodes while they were asked. */
    run_await(cluster->name, RUN_CONCLUDED, MAX(search->deadline, clock_after(TEARDOWN_MS)));
    return list_jobs(args, cluster, search, err);
}

int open_nodes_once_up(const struct args *args, enum effort effort, struct cluster *cluster,
                       struct nodes *nodes, struct dt_err *err)
{
    if (open_nodes(args, effort, cluster, nodes, err) < 0)
        return -1;
    bool any_new = false;
    for (size_t i = 0; i < nodes->count; i++)
        any_new = any_new || !nodes->items[i]->machine.used;
    return any_new
               ? cluster_await(cluster, args->node, patience_for(args, cluster), NULL, nodes, err)
               : 0;
}

int open_nodes_for_use(const struct args *args, enum effort effort, struct cluster *cluster,
                       struct nodes *nodes, struct dt_err *err)
{
    if (open_nodes_once_up(args, effort, cluster, nodes, err) < 0)
        return -1;
    return cluster_mark_used(cluster, *nodes, err);
}

const char *shell_text(struct pool *pool, const struct strings *words)
{
    struct strings quoted = {0};
    for (size_t i = 0; i < words->count; i++)
        strings_add(pool, &quoted,
                    words->count == 1 ? words->items[i] : text_shell_quote(pool, words->items[i]));
    return strings_join(pool, &quoted, " ");
}
