/* What a job needs when it has no coordinator. */
#include "agent/job/internal.h"

#include <signal.h>

#include "agent/group/command_print.h"

#define RESERVED_MS SECONDS(10)
/* If this lead was started again, its members come back by then. */
#define RETURNING_MS SECONDS(1)

static bool is_vacant(const struct job *job, size_t position)
{
    return position > 0 && position < job->spec->n_members && !job->member_calls[position] &&
           !clock_left(job->reserved_until[position]);
}

int job_check_command(struct job *job, const Dt__CommandPrint *theirs, struct dt_err *err)
{
    if (!job->spec->standalone ||
        command_print_check(job->spec->launcher->command, theirs, err) == 0)
        return 0;
    if (!job->has_turned_one_away)
        spool_note(job->spool,
                   "turned away a node that runs another command; " OTHER_COMMAND_ADVICE);
    job->has_turned_one_away = true;
    return -1;
}

int job_admit_command(struct job *job, const Dt__CommandPrint *theirs, struct dt_err *err)
{
    HOLD(&job->lock);
    return job_check_command(job, theirs, err);
}

int job_enlist(struct job *job, Dt__RankClaim *member, struct dt_err *err)
{
    uint32_t *position = &member->position;
    HOLD(&job->lock);
    if (job->position != 0 || !job->spec->standalone)
        return dt_fail(err, DT_ESTATE, NULL, "this node gives out no ranks");
    if (job_check_command(job, member->command, err) < 0)
        return -1;
    while (job->spec->n_members > 2 && monitor_wait(&job->lock, job->began_at + RETURNING_MS)) {
    }
    for (uint32_t other = 1; !is_vacant(job, *position); *position = other++)
        if (other == job->spec->n_members)
            return dt_fail(err, DT_ELIMIT, NULL, "the job has all of its %zu nodes",
                           job->spec->n_members);
    job->reserved_until[*position] = clock_after(RESERVED_MS);
    return 0;
}

void job_pass_signal(struct job *job, int number, bool leaves)
{
    HOLD(&job->lock);
    /* TERM goes the usual way, which spares a worker's children until it has saved. */
    for (size_t i = 0; i < job->worker_count && number != SIGTERM; i++)
        if (job->workers[i].pid > 0 && job->workers[i].exit_code < 0 &&
            kill(-job->workers[i].pid, number) == 0)
            job->signalled_until = clock_after(job->grace_ms);
    if (job->signalled_until)
        job->grace_ms = 0;
    job->is_leaving = leaves;
    job_advance(job, (struct member_event){leaves ? MEMBER_LEAVING : MEMBER_STOP,
                                           .blocked = "it was signalled to save and leave"});
    job->member.stopping = job->member.report.busy; /* even if the lead is not there to say so */
    job->task_grace = job->grace_ms;
    wakeup_raise(&job->task_wakeup);
    spool_wake(job->spool);
}

void job_hurry(struct job *job)
{
    HOLD(&job->lock);
    job->signalled_until = job->task_grace = job->grace_ms = 0;
    wakeup_raise(&job->task_wakeup);
}

bool job_is_leaving(struct job *job)
{
    HOLD(&job->lock);
    return job->is_leaving;
}

bool job_has_left(struct job *job)
{
    HOLD(&job->lock);
    return job->is_leaving && job->task == TASK_NONE;
}
