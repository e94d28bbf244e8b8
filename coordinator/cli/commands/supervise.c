#include "coordinator/cli/commands/supervise.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/spawn.h"
#include "coordinator/runs/record.h"
#include "coordinator/ui/hints.h"
#include "coordinator/ui/outlet.h"
#include "coordinator/ui/say.h"

#define HANDING_OVER_MS SECONDS(3) /* the supervisor that started us may still be leaving */
#define LOG_NAME "supervisor.log"

static int detach(struct args *args, const struct supervision *supervision, int *lock,
                  struct dt_err *err)
{
    const char *log_path = run_path(&args->pool, supervision->run, LOG_NAME);
    AUTO(io_close) int log = open(log_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    AUTO(io_close) int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (log < 0 || nothing < 0)
        return dt_fail_errno(err, "cannot open %s", log_path);
    struct strings argv = {0};
    STRINGS_ADD(&args->pool, &argv, args->program, "supervise", "--cluster",
                supervision->run->cluster, "--provider", supervision->provider, "--quiet");
    io_close(lock);
    pid_t pid = spawn(&(struct spawn_spec){argv.items, .fds = (int[]){nothing, log, log},
                                           .fd_count = 3, .new_session = true},
                      err);
    if (pid < 0) {
        dt_err_hint(err, "`dtrain supervise`");
        return dt_wrap(err, "THE JOB HAS NO SUPERVISOR");
    }
    say("process %d supervises in the background, and writes to %s", (int)pid, log_path);
    const Dt__Policy *policy = supervision->spec->policy;
    if (!supervision->run->keep_until_ms)
        say("`dtrain logs -f` follows the job, and `dtrain stop` ends it%s",
            policy->n_borrowed || !policy->n_slots ? "; `dtrain destroy` ends the bill"
                                                   : " and its bill");
    return 0;
}

static int take_up(struct args *args, struct supervision *supervision, struct dt_err *err)
{
    AUTO(cluster_close) struct cluster cluster = {0};
    if (cluster_open(&cluster, args->settings.cluster,
                     supervision->provider ? supervision->provider : args->settings.provider,
                     TO_USE, err) < 0 ||
        !(supervision->spec = supervision_take_up(&cluster, &args->pool, supervision->run, err)))
        return -1;
    supervision->provider = cluster_provider_names(&args->pool, &cluster);
    if (args->settings.output)
        supervision->run->output = path_absolute(&args->pool, args->settings.output);
    Dt__Policy *policy = supervision->spec->policy;
    if (args->new_budget > 0) {
        policy->budget = args->new_budget;
        if (run_save_spec(supervision->run, supervision->spec, err) < 0)
            return -1;
    }
    say("supervising job %s%s", supervision->spec->id,
        policy->budget > 0 ? pool_printf(&args->pool, ", with a budget of $%.2f", policy->budget)
                           : "");
    return run_save(supervision->run, err);
}

static int see_through(struct args *args, struct supervision *supervision, int *lock,
                       struct dt_err *err)
{
    supervision->json = args->settings.json;
    supervision->is_quiet = args->settings.quiet;
    if (args->settings.detach)
        return detach(args, supervision, lock, err);
    for (;;) {
        enum supervision_end end;
        int code = supervise(supervision, &end, err);
        if (code < 0 || end == SUPERVISION_FINISHED)
            return code;
        if (end == SUPERVISION_DETACHED)
            return detach(args, supervision, lock, err) < 0 ? -1 : code;
        if (end == SUPERVISION_LEFT) {
            say("no longer supervising; `dtrain supervise` takes the job up again");
            return code;
        }
        if (take_up(args, supervision, err) < 0)
            return -1;
    }
}

int say_what_still_bills(const char *name, const char *provider, int code, const struct dt_err *err)
{
    AUTO(cluster_close) struct cluster cluster = {0};
    struct dt_err why;
    if (cluster_open(&cluster, name, provider, TO_USE, &why) < 0 || !cluster_bills(&cluster))
        return code;
    bool is_known = cluster_list(&cluster, ONLY_LOOK, &why) == 0;
    size_t count = 0;
    for (size_t i = 0; i < cluster.nodes.count; i++)
        count += cluster.nodes.items[i]->machine.provider->bills;
    if (!count && (cluster.record.destroyed || (is_known && !cluster.record.renting)))
        return code;
    if (code < 0)
        say_error(err);
    if (count)
        say("%zu machine%s STILL BILLING, $%.3f an hour; `dtrain destroy` ends that", count,
            count == 1 ? " is" : "s are", nodes_price(cluster.nodes));
    else
        say("machines MAY STILL BE BILLING; `dtrain status` shows them, and `dtrain destroy` ends "
            "that");
    return code < 0 ? 1 : code;
}

int supervise_as_asked(struct args *args, struct supervision supervision, int *lock,
                       struct dt_err *err)
{
    int code = see_through(args, &supervision, lock, err);
    return say_what_still_bills(args->settings.cluster, supervision.provider, code, err);
}

static int supervise_cluster(struct args *args, struct dt_err *err)
{
    outlet_open();
    AUTO(cluster_close) struct cluster cluster = {0};
    if (open_cluster(args, TO_USE, &cluster, err) < 0)
        return -1;
    AUTO(io_close) int lock = run_lock(cluster.name, HANDING_OVER_MS, err);
    struct supervision supervision = {.run = &(struct run){0}};
    if (lock < 0 || take_up(args, &supervision, err) < 0)
        return -1;
    return supervise_as_asked(args, supervision, &lock, err);
}

int supervise_run(struct args *args, const Dt__StoredRun *record, struct dt_err *err)
{
    args->settings.cluster = record->cluster;
    args->settings.provider = record->provider;
    args->settings.output = NULL;
    args->new_budget = args->settings.budget;
    hints_set_cluster(record->cluster);
    say("run %s still has its machines, so it is taken up as it is", record->id);
    return supervise_cluster(args, err);
}

const Dt__StoredRun *unfinished_sweep(struct pool *pool, const char *cluster)
{
    struct run run;
    bool is_unfinished =
        run_load(pool, cluster, &run, &(struct dt_err){0}) == 0 && !run.is_finished;
    const Dt__StoredRun *record = is_unfinished ? record_load(pool, run.id) : NULL;
    return record && *record->sweep ? record : NULL;
}

int wind_up_sweep(const struct args *args, const Dt__StoredRun *record, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(io_close) int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    struct run run = run_of_record(&pool, record);
    struct strings argv = {0};
    if (run_order_stop(&run, err) < 0)
        return -1;
    if (run_has_supervisor(record->cluster)) {
        run_await(record->cluster, RUN_CONCLUDED, NEVER);
        return 0;
    }
    STRINGS_ADD(&pool, &argv, args->program, "supervise", "--cluster", record->cluster,
                "--provider", record->provider);
    pid_t pid = spawn(&(struct spawn_spec){argv.items,
                                           .fds = (int[]){nothing, STDERR_FILENO, STDERR_FILENO},
                                           .fd_count = 3},
                      err);
    if (pid >= 0)
        spawn_wait(pid, NEVER); /* it fails for trials that are unfinished, and has said so */
    return pid < 0 ? -1 : 0;
}

const struct command supervise_command = {
    .name = "supervise",
    .operands = "",
    .summary = "take up a job: replace lost nodes, then fetch and destroy",
    .example = "dtrain supervise --detach",
    .details = "It works from any laptop, and sees the job through as `launch` would.",
    .settings = {.names = "detach quiet output json"},
    .run = supervise_cluster,
};
