#include "coordinator/runs/run.h"

#include <fcntl.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/spawn.h"
#include "common/text.h"
#include "coordinator/base/home.h"
#include "coordinator/base/json.h"
#include "coordinator/data/plan.h"
#include "coordinator/ui/say.h"
#include "lib/checkpoint/cache.h"
#include "lib/job/job_state.h"

#define RUN_FOLDER "clusters/%s/run"
#define RECORD "run.json"
#define HANDING_OVER_MS SECONDS(2) /* from one supervisor to the one that it has started */
#define POLL_MS 200
#define DELEGATED "delegated"  /* an empty file */
#define REPLACED "replaced-%s" /* an empty file, with the job's id */

char *run_path(struct pool *pool, const struct run *run, const char *name)
{
    return path_join(pool, run->folder, name);
}

int run_load(struct pool *pool, const char *cluster, struct run *run, struct dt_err *err)
{
    *run = (struct run){pool, cluster, .folder = home_path(pool, RUN_FOLDER, cluster)};
    AUTO(json_free) cJSON *json = json_load(run_path(pool, run, RECORD), err);
    if (!json)
        return -1;
    run->id = json_copy_text(pool, json, "id");
    run->output = json_copy_text(pool, json, "output");
    run->keep_until_ms = (int64_t)MIN(MAX(json_number(json, "keep_until_ms", 0), 0), 1e15);
    run->is_finished = cJSON_IsTrue(json_get(json, "finished"));
    return run->id ? 0
                   : dt_fail(err, DT_EPROTO, "mend or delete it", "%s has no id",
                             run_path(pool, run, RECORD));
}

int run_save(const struct run *run, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    json_add_text(json, "id", run->id);
    json_add_text(json, "output", run->output);
    json_add_number(json, "keep_until_ms", (double)run->keep_until_ms);
    cJSON_AddBoolToObject(json, "finished", run->is_finished);
    return json_save(run_path(&pool, run, RECORD), json, err);
}

int run_begin(struct pool *pool, const char *cluster, const char *id, struct run *run,
              struct dt_err *err)
{
    if (run_load(pool, cluster, run, &(struct dt_err){0}) == 0 && !text_equal(run->id, id))
        run_shelve(run);
    *run = (struct run){pool, cluster, .id = id, .folder = home_path(pool, RUN_FOLDER, cluster)};
    /* A run that was never finished may have left its only checkpoint here. */
    const char *cache = run_path(pool, run, RUN_CHECKPOINT_CACHE);
    struct whole_saves saves;
    if (checkpoint_cache_find_whole(pool, cache, &saves, err) < 0)
        return -1;
    if (saves.newest) {
        const char *aside =
            home_path(pool, "clusters/%s/checkpoint-%s", cluster, text_random_hex(pool, 2));
        if (checkpoint_cache_export(cache, manifest_files(saves.newest), aside, err) < 0)
            return dt_wrap(err, "keeping the last run's checkpoint");
        say("the last run's checkpoint is kept in %s", aside);
    }
    if (path_remove(run->folder, err) < 0 || folder_make(run->folder, 0700, err) < 0)
        return -1;
    return run_save(run, err);
}

void run_cancel(const char *cluster)
{
    AUTO(pool_free) struct pool pool = {0};
    struct run run;
    struct dt_err err;
    bool is_known = run_load(&pool, cluster, &run, &err) == 0;
    if (is_known ? run.is_finished : err.code == DT_ENOTFOUND)
        return;
    if (file_replace(run_path(&pool, &run, RUN_CANCELLED), "", 0, 0600, SURVIVES_CRASH, &err) < 0)
        say_warning("a supervisor may rent replacements until it is stopped: %s", err.msg);
    if (is_known)
        run_tidy(&run, true);
}

void run_note_replaced(const char *cluster, const char *job_id)
{
    AUTO(pool_free) struct pool pool = {0};
    struct run run;
    struct dt_err ignored; /* the nodes tell a supervisor too */
    if (text_is_name(job_id, 64) && run_load(&pool, cluster, &run, &ignored) == 0)
        file_replace(run_path(&pool, &run, pool_printf(&pool, REPLACED, job_id)), "", 0, 0600,
                     SURVIVES_CRASH, &ignored);
}

bool run_job_is_replaced(const struct run *run, const char *job_id)
{
    AUTO(pool_free) struct pool pool = {0};
    return file_exists(run_path(&pool, run, pool_printf(&pool, REPLACED, job_id)));
}

bool run_is_over(const char *cluster)
{
    AUTO(pool_free) struct pool pool = {0};
    struct run run;
    return run_load(&pool, cluster, &run, &(struct dt_err){0}) == 0 && run.is_finished;
}

bool run_has_outcome(const char *cluster)
{
    AUTO(pool_free) struct pool pool = {0};
    struct run run;
    return run_load(&pool, cluster, &run, &(struct dt_err){0}) == 0 && run_load_outcome(&run);
}

bool run_is_cancelled(const struct run *run)
{
    AUTO(pool_free) struct pool pool = {0};
    return file_exists(run_path(&pool, run, RUN_CANCELLED));
}

int run_lock(const char *cluster, int64_t patience_ms, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *path = home_path(&pool, "clusters/%s/supervisor.lock", cluster);
    if (folder_make(path_parent(&pool, path), 0700, err) < 0)
        return -1;
    int fd = file_lock(path, clock_after(patience_ms), err);
    if (fd < 0 && err->code == DT_ETIMEOUT)
        return dt_fail(err, DT_EEXISTS, "`dtrain logs -f` to follow it, or `dtrain stop` to end it",
                       "cluster '%s' has a supervisor already", cluster);
    return fd;
}

bool run_has_supervisor(const char *cluster)
{
    struct dt_err err;
    AUTO(io_close) int lock = run_lock(cluster, 0, &err);
    return lock < 0 && err.code == DT_EEXISTS;
}

pid_t run_supervise_in_background(const struct run *run, const char *program, const char *providers,
                                  struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *log_path = run_path(&pool, run, RUN_SUPERVISOR_LOG);
    AUTO(io_close) int log = open(log_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    AUTO(io_close) int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (log < 0 || nothing < 0)
        return dt_fail_errno(err, "cannot open %s", log_path);
    struct strings argv = {0};
    STRINGS_ADD(&pool, &argv, program, "supervise", "--cluster", run->cluster);
    if (providers)
        STRINGS_ADD(&pool, &argv, "--provider", providers);
    strings_add(&pool, &argv, "--quiet");
    return spawn(&(struct spawn_spec){argv.items, .fds = (int[]){nothing, log, log}, .fd_count = 3,
                                      .new_session = true},
                 err);
}

int run_make_delegated(const struct run *run, struct dt_err *err)
{
    return file_replace(run_path(run->pool, run, DELEGATED), "", 0, 0600, SURVIVES_CRASH, err);
}

bool run_is_delegated(const struct run *run)
{
    AUTO(pool_free) struct pool pool = {0};
    return file_exists(run_path(&pool, run, DELEGATED));
}

int run_order_stop(const struct run *run, struct dt_err *err)
{
    return file_replace(run_path(run->pool, run, RUN_STOPPING), "", 0, 0600, SURVIVES_CRASH, err);
}

bool run_ask_to_stop(const char *cluster)
{
    AUTO(pool_free) struct pool pool = {0};
    struct run run;
    struct dt_err err;
    return run_load(&pool, cluster, &run, &err) == 0 && !run.is_finished &&
           run_has_supervisor(cluster) && run_order_stop(&run, &err) == 0;
}

bool run_is_asked_to_stop(const struct run *run)
{
    AUTO(pool_free) struct pool pool = {0};
    return file_exists(run_path(&pool, run, RUN_STOPPING));
}

int run_save_spec(const struct run *run, const Dt__JobSpec *spec, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    Dt__StoredJob stored = DT__STORED_JOB__INIT;
    stored.spec = (Dt__JobSpec *)spec;
    return message_save(run_path(&pool, run, RUN_SPEC), &stored, SURVIVES_POWER_LOSS, err);
}

Dt__JobSpec *run_load_spec(const struct run *run, struct dt_err *err)
{
    const Dt__StoredJob *stored = message_load(run->pool, &dt__stored_job__descriptor,
                                               run_path(run->pool, run, RUN_SPEC), err);
    if (stored && (!stored->spec || !stored->spec->policy))
        dt_err_set(err, DT_EPROTO, NULL, "the stored job is damaged");
    return stored && stored->spec && stored->spec->policy ? stored->spec : NULL;
}

static void save_status(const struct run *run, const char *name, const Dt__JobStatus *status)
{
    AUTO(pool_free) struct pool pool = {0};
    Dt__StoredOutcome stored = DT__STORED_OUTCOME__INIT;
    stored.status = (Dt__JobStatus *)status;
    message_save(run_path(&pool, run, name), &stored, SURVIVES_CRASH, &(struct dt_err){0});
}

static const Dt__JobStatus *load_status(const struct run *run, const char *name)
{
    const Dt__StoredOutcome *stored =
        message_load(run->pool, &dt__stored_outcome__descriptor, run_path(run->pool, run, name),
                     &(struct dt_err){0});
    return stored ? stored->status : NULL;
}

void run_save_outcome(const struct run *run, const Dt__JobStatus *status)
{
    save_status(run, RUN_OUTCOME, status);
}

const Dt__JobStatus *run_load_outcome(const struct run *run)
{
    return load_status(run, RUN_OUTCOME);
}

void run_save_status(const struct run *run, const Dt__JobStatus *status)
{
    if (status)
        save_status(run, RUN_STATUS, status);
}

const Dt__JobStatus *run_load_status(const struct run *run)
{
    return load_status(run, RUN_STATUS);
}

const Dt__JobStatus *run_outcome_of(const struct run *run, const char *job_id)
{
    const Dt__JobStatus *outcome = run_load_outcome(run);
    return outcome && text_equal(outcome->id, job_id) && job_state_is_final(outcome->state)
               ? outcome
               : NULL;
}

void run_await(const char *cluster, enum run_stage stage, int64_t deadline)
{
    struct dt_err err;
    for (int64_t seen_at = clock_ms(), sightings = 0;
         clock_left(deadline) && clock_ms() - seen_at < HANDING_OVER_MS;) {
        AUTO(pool_free) struct pool pool = {0};
        struct run run;
        if (run_load(&pool, cluster, &run, &err) < 0 || run.is_finished || run.keep_until_ms)
            return;
        const Dt__JobSpec *spec = run_load_spec(&run, &err);
        if (!spec || (stage == RUN_FORMED &&
                      (spec->sweep ? run_load_status(&run) != NULL : spec->n_members)))
            return;
        int lock = run_lock(cluster, 0, &err);
        seen_at = lock < 0 ? clock_ms() : seen_at;
        bool is_news = lock < 0 && ++sightings == 2;
        io_close(&lock);
        if (is_news)
            say("waiting for the supervisor to %s",
                stage == RUN_FORMED ? "start the job" : "fetch the results");
        clock_sleep(POLL_MS);
    }
}

static void remove_or_warn(const struct run *run, const char *name)
{
    struct dt_err err;
    if (path_remove(run_path(run->pool, run, name), &err) < 0)
        say_warning("%s", err.msg);
}

void run_tidy(struct run *run, bool keep_checkpoints)
{
    struct dt_err err;
    run->is_finished = true;
    if (run_save(run, &err) < 0)
        say_warning("%s", err.msg);
    run_keep_for_resuming(run);
    remove_or_warn(run, RUN_SPEC);
    remove_or_warn(run, RUN_CODE);
    data_plan_forget(run->cluster);
    if (!keep_checkpoints)
        remove_or_warn(run, RUN_CHECKPOINT_CACHE);
}
