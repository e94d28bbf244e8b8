#include "common/text.h"
#include "coordinator/cli/commands/launch.h"
#include "coordinator/cli/commands/supervise.h"
#include "coordinator/job/job_spec.h"
#include "coordinator/runs/record.h"
#include "coordinator/sweep/book.h"

static int sweep(struct args *args, struct dt_err *err)
{
    struct pool *pool = &args->pool;
    struct settings *settings = &args->settings;
    struct agenda agenda = {agenda_key(pool, settings), .is_fresh = settings->fresh};
    if (home_check(err) < 0 || job_check_has_command(settings, err) < 0 ||
        agenda_read_best(pool, settings, err) < 0 ||
        grid_list_trials(pool, settings, &agenda.rows, err) < 0)
        return -1;
    const Dt__StoredSweep *book = book_load(pool, agenda.key, err);
    const Dt__StoredRun *latest = book ? record_load(pool, book->run_id) : NULL;
    int is_alive = latest ? run_is_alive(pool, latest, err) : 0;
    if (!book || is_alive < 0)
        return -1;
    if (is_alive && settings->dry_run)
        return dt_fail(err, DT_ESTATE, pool_printf(pool, "`dtrain resume %s`", latest->id),
                       "this sweep still has its machines, and the same command would take it up");
    if (is_alive)
        return supervise_run(args, latest, err);
    /* --fresh is of the whole sweep. Each trial's workspace is new anyway. */
    settings->fresh = settings->given.fresh = false;
    return launch_and_supervise(args, (struct launch){.agenda = &agenda}, err);
}

const struct command sweep_command = {
    .name = "sweep",
    .operands = "[QUERY | HOST...] (--script FILE [-- ARGS] | -- COMMAND...)",
    .summary = "run a script for many settings, one trial on each free GPU",
    .example =
        "dtrain sweep -n 3 --spot --budget 10 --grid lr=1e-3,3e-4 --script train.py -- --lr {lr}",
    .details = "The same command again runs only the trials that are unfinished.",
    .settings =
        {JOB_SETTINGS | LAUNCH_SETTINGS | OFFER_SETTINGS | SWEEP_SETTINGS,
         .names = "dry-run yes json",
         .except = "supervisor backend spare keep params low-traffic sync-every mesh mesh-encrypt "
                   "checkpoint-store resume resume-from"},
    .usual = "script grid trials best nodes gpu vram spot budget data secret detach",
    .most_words = SIZE_MAX,
    .takes_command = true,
    .takes_file = true,
    .rents = true,
    .run = sweep,
};
