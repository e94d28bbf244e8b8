#include "coordinator/cli/shared/command.h"

#include <string.h>

#include "common/clock.h"
#include "common/text.h"
#include "coordinator/handover/handover.h"
#include "coordinator/platforms/registry.h"
#include "coordinator/runs/run.h"
#include "coordinator/start/rent.h"

#define FORMING_MS SECONDS(20)
#define FORMING_POLL_MS 500
#define TEARDOWN_MS SECONDS(10)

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

/* Of a list, the first that is no provider of machines. */
static const char *first_refused(struct pool *pool, const char *names)
{
    char *rest = pool_string(pool, names);
    for (char *name; (name = text_split(&rest, ','));)
        if (!provider_exists(name))
            return text_trim(name);
    return names;
}

int refuse_provider(const char *given, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *name = first_refused(&pool, given);
    if (platform_find(name) && strchr(given, ','))
        return dt_fail(err, DT_EUSAGE, pool_printf(&pool, "--provider %s", name),
                       "%s runs jobs itself, and cannot share one with other providers", name);
    if (platform_find(name))
        return dt_fail(err, DT_EUSAGE,
                       "`dtrain launch`, then status, ps, logs, wait, stop or fetch",
                       "%s runs jobs itself, and has no machines for this command", name);
    struct nearest nearest = {.typed = name};
    struct strings names = {0};
    for (const struct provider_ops *const *ops = all_providers; *ops; ops++)
        strings_add(&pool, &names, (*ops)->name);
    for (const struct platform_ops *const *ops = all_platforms; *ops; ops++)
        strings_add(&pool, &names, (*ops)->name);
    strings_add(&pool, &names, ANY_PROVIDER);
    for (size_t i = 0; i < names.count; i++)
        nearest_offer(&nearest, names.items[i]);
    dt_err_set(err, DT_EUSAGE, NULL, "unknown provider '%s'", name);
    dt_err_hint(err, "--provider %s",
                nearest.best ? nearest.best : strings_join(&pool, &names, "|"));
    return -1;
}

static const char *provider_meant(struct pool *pool, const struct settings *settings,
                                  enum cluster_purpose purpose)
{
    return settings->provider ? settings->provider
                              : cluster_usual_provider(pool, settings->cluster, purpose);
}

int choose_platform(struct args *args, enum cluster_purpose purpose,
                    const struct platform_ops **platform, struct dt_err *err)
{
    const char *name = provider_meant(&args->pool, &args->settings, purpose);
    *platform = platform_find(name);
    return *platform || provider_exists(name) ? 0 : refuse_provider(name, err);
}

int open_cluster(const struct args *args, enum cluster_purpose purpose, struct cluster *cluster,
                 struct dt_err *err)
{
    const char *name = provider_meant(&cluster->pool, &args->settings, purpose);
    if (!provider_exists(name))
        return refuse_provider(name, err);
    return cluster_open(cluster, args->settings.cluster, name, purpose, err);
}

int open_nodes(const struct args *args, enum effort effort, struct cluster *cluster,
               struct nodes *nodes, struct dt_err *err)
{
    if (open_cluster(args, TO_USE, cluster, err) < 0 || cluster_list(cluster, effort, err) < 0)
        return -1;
    return cluster_select(cluster, args->settings.node, nodes, err);
}

static int list_jobs(const struct args *args, struct cluster *cluster, struct job_search *search,
                     struct dt_err *err)
{
    search->nodes = (struct nodes){0};
    search->has_no_nodes = false;
    if (cluster_list(cluster, REINSTALL_IF_KNOWN, err) < 0 ||
        cluster_select(cluster, args->settings.node, &search->nodes, err) < 0) {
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
    if (open_cluster(args, TO_USE, cluster, err) < 0) {
        search->has_no_nodes = err->code == DT_ENOTFOUND && cluster->name;
        return -1;
    }
    bool was_over = run_is_over(cluster->name);
    run_await(cluster->name, RUN_FORMED, search->deadline);
    /* A supervisor notes the members first, and then tells them. */
    int64_t told_by = MIN(search->deadline, clock_after(FORMING_MS));
    for (;; clock_sleep(FORMING_POLL_MS)) {
        if (list_jobs(args, cluster, search, err) == 0)
            return 0;
        bool may_be_forming = err->code == DT_ENOTFOUND && !search->has_no_nodes &&
                              run_has_supervisor(cluster->name) && !run_has_outcome(cluster->name);
        if (!may_be_forming)
            break;
        if (!clock_left(told_by))
            return dt_fail(err, DT_ENOTFOUND, "`dtrain logs -f`, which waits for it",
                           "the supervisor has yet to start the job");
    }
    if (search->has_no_nodes || was_over || !run_has_outcome(cluster->name))
        return -1;
    /* The supervisor may have been destroying the nodes while they were asked. */
    run_await(cluster->name, RUN_CONCLUDED, MAX(search->deadline, clock_after(TEARDOWN_MS)));
    return list_jobs(args, cluster, search, err);
}

void await_end_of_run(const char *cluster, int64_t deadline)
{
    AUTO(pool_free) struct pool pool = {0};
    struct run run;
    if (run_load(&pool, cluster, &run, &(struct dt_err){0}) < 0)
        return;
    if (run_is_handed_over(&run))
        handover_await_end(&run, deadline);
    else
        run_await(cluster, RUN_CONCLUDED, deadline);
}

int open_nodes_once_up(const struct args *args, enum effort effort, struct cluster *cluster,
                       struct nodes *nodes, struct dt_err *err)
{
    if (open_nodes(args, effort, cluster, nodes, err) < 0)
        return -1;
    bool any_new = false;
    for (size_t i = 0; i < nodes->count; i++)
        any_new = any_new || !nodes->items[i]->machine.used;
    return any_new ? cluster_await(cluster, args->settings.node,
                                   patience_for(&args->settings, cluster), NULL, nodes, err)
                   : 0;
}

int open_nodes_for_use(const struct args *args, enum effort effort, struct cluster *cluster,
                       struct nodes *nodes, struct dt_err *err)
{
    if (open_nodes_once_up(args, effort, cluster, nodes, err) < 0)
        return -1;
    return nodes_mark_used(*nodes, err);
}

const char *shell_text(struct pool *pool, const struct strings *words)
{
    struct strings quoted = {0};
    for (size_t i = 0; i < words->count; i++)
        strings_add(pool, &quoted,
                    words->count == 1 ? words->items[i] : text_shell_quote(pool, words->items[i]));
    return strings_join(pool, &quoted, " ");
}
