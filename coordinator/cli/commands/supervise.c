#include "coordinator/cli/commands/supervise.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/spawn.h"
#include "coordinator/handover/handover.h"
#include "coordinator/runs/record.h"
#include "coordinator/ui/hints.h"
#include "coordinator/ui/outlet.h"
#include "coordinator/ui/say.h"

#define DISMISSING_MS SECONDS(60)  /* a follower may be waiting for its stand-in */
#define HANDING_OVER_MS SECONDS(3) /* the supervisor that started us may still be leaving */

enum {
    TRY_AGAIN = 75 /* the exit code by which a delegated supervisor asks to be started again */
};

static int detach(struct args *args, const struct supervision *supervision, int *lock,
                  struct dt_err *err)
{
    io_close(lock);
    pid_t pid =
        run_supervise_in_background(supervision->run, args->program, supervision->provider, err);
    bool only_follows = !supervision->spec || run_is_handed_over(supervision->run);
    if (pid >= 0 && only_follows) {
        say("the results come home by themselves while this laptop is on, or else at its next "
            "command; `dtrain logs -f` follows the job, and `dtrain stop` ends it and its bill");
        return 0;
    }
    const char *log_path = run_path(&args->pool, supervision->run, RUN_SUPERVISOR_LOG);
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

/* Sets `is_ours` if the run has come back unfinished. */
static int follow(struct args *args, struct supervision *supervision, int *lock, bool *is_ours,
                  struct dt_err *err)
{
    enum follower_end end;
    int code = handover_follow(supervision->run, &args->settings, &end, err);
    if (code < 0 || end == FOLLOWER_FINISHED)
        return code;
    if (end == FOLLOWER_DETACHED)
        return detach(args, supervision, lock, err) < 0 ? -1 : code;
    if (end == FOLLOWER_LEFT)
        say("no longer following; the job keeps its supervisor");
    *is_ours = end == FOLLOWER_TOOK_BACK;
    return code;
}

static int see_through(struct args *args, struct supervision *supervision, int *lock,
                       struct dt_err *err)
{
    supervision->json = args->settings.json;
    supervision->is_quiet = args->settings.quiet;
    if (args->settings.detach)
        return detach(args, supervision, lock, err);
    if (run_is_handed_over(supervision->run)) {
        bool is_ours = false;
        int code = follow(args, supervision, lock, &is_ours, err);
        if (!is_ours)
            return code;
        if (take_up(args, supervision, err) < 0)
            return -1;
    }
    for (;;) {
        enum supervision_end end = SUPERVISION_FINISHED;
        int code = supervise(supervision, &end, err);
        if (end == SUPERVISION_DETACHED && code >= 0 && run_is_delegated(supervision->run))
            return TRY_AGAIN;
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
    if (run_is_handed_over(supervision.run) || run_is_delegated(supervision.run))
        return code;
    if (code == 0 && args->settings.detach) /* it has said how to end the bill */
        return 0;
    return say_what_still_bills(args->settings.cluster, supervision.provider, code, err);
}

static int take_over(struct args *args, struct run *run, struct dt_err *err)
{
    AUTO(cluster_close) struct cluster cluster = {0};
    if (open_cluster(args, TO_USE, &cluster, err) < 0)
        return -1;
    const char *name = pool_string(&args->pool, cluster.name);
    bool is_handed_over =
        run_load(&args->pool, name, run, &(struct dt_err){0}) == 0 && run_is_handed_over(run);
    /* One in the background gives way to a person, and to no other of its kind. */
    bool dismisses =
        is_handed_over && (args->take_back || !(args->settings.detach || args->settings.quiet));
    if (dismisses)
        handover_dismiss_follower(run);
    AUTO(io_close) int lock = run_lock(name, dismisses ? DISMISSING_MS : HANDING_OVER_MS, err);
    is_handed_over = is_handed_over && run_is_handed_over(run);
    if (lock < 0 || (is_handed_over && args->take_back && handover_take_back(run, err) < 0))
        return -1;
    if (is_handed_over && args->take_back && run->is_finished)
        return 0;
    struct supervision supervision = {.run = run};
    bool follows = is_handed_over && !args->take_back;
    if (follows && args->settings.output) {
        run->output = path_absolute(&args->pool, args->settings.output);
        if (run_save(run, err) < 0)
            return -1;
    }
    return !follows && take_up(args, &supervision, err) < 0
               ? -1
               : supervise_as_asked(args, supervision, &lock, err);
}

static int supervise_cluster(struct args *args, struct dt_err *err)
{
    outlet_open();
    struct run run = {0};
    int code = take_over(args, &run, err);
    /* Nobody is there to start it again, as after a reboot while the network is not up yet. */
    if (code >= 0 || !dt_err_is_transient(err) || !run.folder || !run_is_delegated(&run))
        return code;
    say_error(err);
    return TRY_AGAIN;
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

static const struct option_spec flags[] = {
    {"take-back", 0, OPTION_SWITCH, ARG(take_back), NULL,
     "supervise here, in place of the job's --supervisor"},
    {0},
};

const struct command supervise_command = {
    .name = "supervise",
    .operands = "",
    .summary = "take up a job: replace lost nodes, then fetch and destroy",
    .example = "dtrain supervise --detach",
    .details = "It works from any laptop, and sees the job through as `launch` would.",
    .settings = {.names = "detach quiet output json"},
    .flags = {flags},
    .takes_over_run = true,
    .run = supervise_cluster,
};
