#include "coordinator/logs/gaps.h"

#include "common/text.h"
#include "coordinator/runs/run.h"

static bool is_among_nodes(const struct cluster_job *job, const char *id, const char *machine)
{
    for (size_t i = 0; i < job->nodes.count; i++) {
        const struct node *node = job->nodes.items[i];
        if ((*id && text_equal(node_id(node), id)) || text_equal(node->machine.id, machine))
            return true;
    }
    return false;
}

static bool has_archive(struct archives archives, const char *job_id, const char *id)
{
    for (size_t i = 0; i < archives.count; i++)
        if (text_equal(archives.items[i].job_id, job_id) &&
            text_equal(archives.items[i].node_id, id))
            return true;
    return false;
}

static uint32_t index_of_member(const struct ledger *ledger, const char *machine, size_t position)
{
    for (size_t i = 0; i < ledger->pages->n_bills; i++)
        if (text_equal(ledger->pages->bills[i]->machine, machine))
            return ledger->pages->bills[i]->index;
    return (uint32_t)position;
}

static void add_missing_members(struct pool *pool, const struct cluster_job *job,
                                struct archives archives, const struct ledger *ledger,
                                struct gaps *gaps)
{
    const Dt__JobStatus *status = job->status;
    for (size_t i = 0; i < status->n_member_ids; i++) {
        const char *id = status->member_ids[i],
                   *machine = i < status->n_member_machines ? status->member_machines[i] : "";
        if (!is_among_nodes(job, id, machine) && !has_archive(archives, status->id, id))
            POOL_APPEND(pool, gaps->indexes, gaps->count, index_of_member(ledger, machine, i));
    }
}

/* Bills name machines and archives name agents, so they are paired by their node's number. Each
 * agent accounts for one bill. */
static bool pair_with_archive(struct pool *pool, struct archives archives, uint32_t index,
                              struct strings *paired)
{
    for (size_t i = 0; i < archives.count; i++) {
        const struct archived *kept = &archives.items[i];
        if (kept->index == index && !strings_contain(paired, kept->node_id)) {
            strings_add(pool, paired, kept->node_id);
            return true;
        }
    }
    return false;
}

static void add_former_members(struct pool *pool, const struct cluster_job *job,
                               struct archives archives, const struct ledger *ledger,
                               struct gaps *gaps)
{
    const Dt__JobStatus *status = job->status;
    struct strings members = {status->member_machines, status->n_member_machines}, paired = {0};
    strings_add_all(pool, &paired, status->member_ids, status->n_member_ids);
    for (size_t i = 0; i < ledger->pages->n_bills; i++) {
        const Dt__Bill *bill = ledger->pages->bills[i];
        bool has_gone =
            !strings_contain(&members, bill->machine) && !is_among_nodes(job, "", bill->machine);
        if (bill->ran && has_gone && !pair_with_archive(pool, archives, bill->index, &paired))
            POOL_APPEND(pool, gaps->indexes, gaps->count, bill->index);
    }
}

static void merge_nodes_ledger(const struct cluster_job *job, struct ledger *ledger)
{
    for (size_t i = 0; i < job->nodes.count; i++) {
        const Dt__Ledger *bills =
            job->nodes.items[i]->status ? node_read_bills(job->nodes.items[i]) : NULL;
        if (bills) {
            ledger_merge(ledger, bills);
            return;
        }
    }
}

struct gaps gaps_find(struct pool *pool, const struct cluster_job *job, struct archives archives,
                      bool counts_members)
{
    struct run run;
    struct dt_err ignored; /* without the laptop's ledger there is still the nodes' */
    const Dt__JobStatus *status = job->status;
    if (job->past_run)
        run = *job->past_run;
    bool is_own_run = (job->past_run || run_load(pool, job->cluster, &run, &ignored) == 0) &&
                      (!job->nodes.count || text_equal(run.id, status->run_id));
    AUTO(ledger_close) struct ledger ledger;
    if (is_own_run)
        ledger_open(&ledger, run_path(pool, &run, RUN_LEDGER), run.id, &ignored);
    else
        ledger_begin(&ledger, status->run_id);
    if (status->attempt > 1) /* or no member has been replaced */
        merge_nodes_ledger(job, &ledger);

    struct gaps gaps = {0};
    if (!is_own_run)
        archives = (struct archives){0};
    if (counts_members)
        add_missing_members(pool, job, archives, &ledger, &gaps);
    add_former_members(pool, job, archives, &ledger, &gaps);
    return gaps;
}
