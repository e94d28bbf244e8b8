/* Jobs, from squeue and from their own records, as sacct may be off and squeue soon forgets. */
#include "coordinator/platforms/slurm/slurm.h"

#include <string.h>

#include "common/text.h"
#include "common/units.h"
#include "lib/job/job_state.h"

struct entry {
    struct platform_job job;
    bool is_queued; /* squeue knows it */
    bool was_stopped, has_outcome;
    int64_t outcome;
    const char *reason; /* for that */
};

struct entries {
    struct entry *items;
    size_t count;
};

static enum platform_state state_from(const char *word)
{
    static const struct {
        const char *word;
        enum platform_state state;
    } known[] = {
        {"RUNNING", PLATFORM_RUNNING},      {"SIGNALING", PLATFORM_RUNNING},
        {"COMPLETING", PLATFORM_STOPPING},  {"STAGE_OUT", PLATFORM_STOPPING},
        {"COMPLETED", PLATFORM_SUCCEEDED},  {"CANCELLED", PLATFORM_STOPPED},
        {"FAILED", PLATFORM_FAILED},        {"TIMEOUT", PLATFORM_FAILED},
        {"OUT_OF_MEMORY", PLATFORM_FAILED}, {"BOOT_FAIL", PLATFORM_FAILED},
        {"DEADLINE", PLATFORM_FAILED},      {"NODE_FAIL", PLATFORM_FAILED},
        {"PREEMPTED", PLATFORM_FAILED},
    };
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (text_equal(known[i].word, word))
            return known[i].state;
    return PLATFORM_QUEUED;
}

/* CLUSTER/jobs/ID/record:KEY=VALUE */
static int take_record(struct pool *pool, char *line, struct entries *entries, struct dt_err *err)
{
    char *path = text_split(&line, ':'), *key = text_split(&line, '=');
    const char *cluster = text_split(&path, '/');
    text_split(&path, '/');
    const char *id = text_split(&path, '/');
    /* Both names go into scripts unquoted. */
    if (!id || !line || !text_is_name(id, 64) || !text_is_name(cluster, 64))
        return 0;
    if (!entries->count || !text_equal(entries->items[entries->count - 1].job.id, id))
        POOL_APPEND(pool, entries->items, entries->count,
                    ((struct entry){.job = {id, cluster, .handle = "?"}}));
    struct entry *entry = &entries->items[entries->count - 1];
    if (text_equal(key, "format") && !text_equal(line, "1"))
        return dt_fail(err, DT_EUNSUPPORTED, "upgrade dtrain",
                       "job %.64s was made by a newer dtrain", id);
    if (text_equal(key, "nodes"))
        parse_count(line, &entry->job.nodes);
    else if (text_equal(key, "submitted"))
        parse_count(line, &entry->job.submitted_s);
    else if (text_equal(key, "store"))
        entry->job.store = *line ? line : NULL;
    else if (text_equal(key, "slurm_id"))
        entry->job.handle = line;
    else if (text_equal(key, "reason"))
        entry->reason = line;
    else if (text_equal(key, "outcome"))
        entry->has_outcome = parse_count(line, &entry->outcome);
    entry->was_stopped |= text_equal(key, "stop");
    return 0;
}

/* NAME|ID|STATE|REASON. Of two with one name, the one that lives counts. */
static void take_queued(char *line, struct entries entries)
{
    const char *id = text_after(text_split(&line, '|'), SLURM_NAME_PREFIX);
    const char *handle = text_split(&line, '|'), *word = text_split(&line, '|');
    for (size_t i = 0; id && line && i < entries.count; i++) {
        struct entry *entry = &entries.items[i];
        if (!text_equal(entry->job.id, id) ||
            (entry->is_queued && entry->job.state < PLATFORM_SUCCEEDED))
            continue;
        entry->is_queued = true;
        entry->job.handle = handle;
        entry->job.native_state = word;
        entry->job.state = state_from(word);
        entry->job.reason = text_equal(line, "None") ? NULL : line;
    }
}

static struct platform_job settle(const struct entry *entry)
{
    struct platform_job job = entry->job;
    job.nodes = MIN(job.nodes, JOB_NODE_LIMIT);
    if (entry->is_queued && job.state < PLATFORM_SUCCEEDED) {
        if (entry->was_stopped)
            job.state = PLATFORM_STOPPING;
        else if (job.state == PLATFORM_STOPPING && !entry->has_outcome) /* it may be requeued */
            job.state = PLATFORM_QUEUED;
        return job;
    }
    if (!entry->is_queued) {
        job.native_state = "ENDED";
        job.reason = entry->has_outcome || entry->was_stopped ? NULL : "Slurm has forgotten how";
        job.state = PLATFORM_FAILED;
    }
    if (entry->has_outcome)
        job.state = entry->outcome ? PLATFORM_FAILED : PLATFORM_SUCCEEDED;
    if (entry->was_stopped && !(entry->has_outcome && !entry->outcome))
        job.state = PLATFORM_STOPPED;
    job.reason = entry->reason ? entry->reason : job.reason;
    job.exit_code = job.state == PLATFORM_FAILED ? (int)(entry->outcome & 0xff) : 0;
    return job;
}

/* The queue is read first and printed last: a job that it has lost has then written its outcome. */
static int list_matching(struct platform *platform, const char *cluster, const char *id,
                         struct platform_jobs *out, struct dt_err *err)
{
    struct pool *pool = platform->pool;
    AUTO(buf_free) struct buf reply = {0};
    const char *folder = text_shell_quote(pool, slurm_folder(platform, NULL));
    const char *script =
        pool_printf(pool,
                    "queue=$(squeue -h -a -t all -u \"$(id -un)\" -o '%%j|%%i|%%T|%%r') || exit\n"
                    "[ -e %s ] || exit 0\n"
                    "cd %s || exit\n"
                    "set -- %s/jobs/%s/record\n"
                    "[ ! -e \"$1\" ] || grep -E "
                    "'^(format|nodes|submitted|store|slurm_id|outcome|reason|stop)=' "
                    "\"$@\" /dev/null || exit\n"
                    "echo; printf '%%s\\n' \"$queue\" | sed -n '/^" SLURM_NAME_PREFIX "/p'",
                    folder, folder, cluster, id);
    if (slurm_run(platform, ANY_SHELL, script, &reply, err) < 0)
        return -1;
    struct entries entries = {0};
    char *rest = pool_string(pool, buf_text(&reply));
    for (char *line; (line = text_split(&rest, '\n')) && *line;)
        if (take_record(pool, line, &entries, err) < 0)
            return -1;
    for (char *line; (line = text_split(&rest, '\n'));)
        take_queued(line, entries);
    for (size_t i = 0; i < entries.count; i++)
        POOL_APPEND(pool, out->items, out->count, settle(&entries.items[i]));
    return 0;
}

int slurm_list(struct platform *platform, struct platform_jobs *out, struct dt_err *err)
{
    return list_matching(platform, "*", "*", out, err);
}

int slurm_poll(struct platform *platform, const struct platform_job *job, struct platform_job *out,
               struct dt_err *err)
{
    struct platform_jobs found = {0};
    if (list_matching(platform, job->cluster, job->id, &found, err) < 0)
        return -1;
    if (!found.count)
        return dt_fail(err, DT_ENOTFOUND, "`dtrain run squeue`", "its folder has been deleted");
    *out = found.items[0];
    return 0;
}
