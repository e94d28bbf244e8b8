/* An attempt whose command may start a launcher of its own. See agent/launchers/launches.h. */
#include "agent/job/own_launcher.h"

#include <string.h>

#include "agent/launchers/launches.h"
#include "agent/launchers/mentions.h"
#include "agent/vitals/python_hooks.h"
#include "common/env.h"
#include "common/text.h"

#define FIRST_LOOKS_MS MINUTES(2)
#define EARLY_PAUSE_MS 200
#define LATE_PAUSE_MS SECONDS(5)
#define ESCAPED                                                                                    \
    "runs a launcher that dtrain cannot take the place of, so each worker would train a model of " \
    "its own. Give the training script itself, as in `--script train.py -- ARGS`, or start the "   \
    "launcher from a shell script, without Python's -I, -E or -S"

int own_launcher_begin(struct own_launcher *launcher, struct job *job, struct pool *pool,
                       struct process_spec *workers, const struct placement *place, bool has_gpus,
                       struct dt_err *err)
{
    const char *run_id = env_get(&workers[0].env, "TORCHELASTIC_RUN_ID");
    *launcher = (struct own_launcher){job, .began_at = clock_ms()};
    /* Another framework's workers are no ranks. */
    if (job->spec->framework || !run_id)
        return 0;
    launcher->run_id = place->world_size > 1 ? run_id : NULL;
    bool is_mentioned = launcher_is_mentioned(&workers[0]);
    bool is_python = text_after(path_base(workers[0].argv.items[0]), "python");
    bool may_add_workers = place->workers == 1 && (job->spec->workers || !has_gpus);
    for (size_t i = 0; i < place->workers && (is_mentioned || !is_python); i++)
        launches_give_place(pool, &workers[i], may_add_workers);
    if (!is_mentioned)
        return 0;
    for (size_t i = 0; i < place->workers; i++)
        if (python_hooks_insist(pool, job->node->programs_folder, &workers[i].env, err) < 0)
            return -1;
    launcher->folder = path_join(pool, job->folder, "launches");
    return launches_begin(pool, launcher->folder, workers, place->workers, err);
}

/* A script that trains may start a launcher for something else, as for an evaluation. */
static bool has_escaped(struct own_launcher *launcher, pid_t worker)
{
    bool is_early = clock_ms() - launcher->began_at < FIRST_LOOKS_MS;
    if (!launcher->run_id || worker <= 0 || clock_left(launcher->look_at))
        return false;
    launcher->look_at = clock_after(is_early ? EARLY_PAUSE_MS : LATE_PAUSE_MS);
    return launcher_has_escaped(worker, launcher->run_id);
}

static void look_for_launch(struct own_launcher *launcher)
{
    if (!launcher->folder || launcher->has_launched || !launcher->job->checkpoints)
        return;
    int64_t launched_ns = launches_began_ns(launcher->folder);
    launcher->has_launched = launched_ns;
    if (launched_ns)
        checkpoints_note_launch(launcher->job->checkpoints, launched_ns);
}

void own_launcher_tick(struct own_launcher *launcher)
{
    struct job *job = launcher->job;
    look_for_launch(launcher);
    monitor_lock(&job->lock);
    bool is_training = job->vitals.reader.figures.has_loss; /* a bar may be of other work */
    pid_t first = job->workers[0].exit_code < 0 ? job->workers[0].pid : 0;
    monitor_unlock(&job->lock);
    if (is_training && launcher->folder)
        launches_give_up(launcher->folder);
    if (!has_escaped(launcher, first)) {
        launcher->run_id = is_training ? NULL : launcher->run_id;
        return;
    }
    launcher->run_id = NULL;
    job_refuse(job, ESCAPED);
}

struct ending own_launcher_judge(const struct own_launcher *launcher, struct ending ending,
                                 const char *last_words)
{
    const struct job *job = launcher->job;
    if (!launcher->folder)
        return ending;
    bool has_failed = ending_exit_code(ending) != 0;
    /* What follows the training, such as an evaluation, reads files that only rank 0 has written.
     */
    bool lacks_leads_files = has_failed && job->position != 0 &&
                             launches_began_ns(launcher->folder) &&
                             strstr(last_words, "No such file");
    if (has_failed && !lacks_leads_files)
        return ending;
    int code = launches_end(launcher->folder);
    if (lacks_leads_files && code == 0)
        spool_note(job->spool, "the training has succeeded here. What follows it in the script "
                               "lacks a file on this node, and counts only on the first");
    return (struct ending){ENDED_BY_EXIT, code, false};
}
