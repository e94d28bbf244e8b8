/* The slurm provider's table, and what it does to a job that is there. */
#include "coordinator/platforms/slurm/slurm.h"

#include "common/clock.h"
#include "common/text.h"

#define LOG_PIECE (896 * KIB)

static char *job_folder(const struct platform *platform, const struct platform_job *job)
{
    return text_shell_quote(
        platform->pool,
        pool_printf(platform->pool, "%s/jobs/%s", slurm_folder(platform, job->cluster), job->id));
}

static int read_status(struct platform *platform, const struct platform_job *job,
                       struct log_reading *reading, struct dt_err *err)
{
    AUTO(buf_free) struct buf lines = {0};
    const char *script =
        pool_printf(platform->pool, "cat %s/status.*[0-9] 2>/dev/null | head -c %zu",
                    job_folder(platform, job), (size_t)LOG_PIECE);
    if (slurm_run(platform, ANY_SHELL, script, &lines, err) < 0)
        return -1;
    reading->take(reading->context, buf_text(&lines), lines.len);
    return 0;
}

static int slurm_read_log(struct platform *platform, const struct platform_job *job,
                          struct log_reading *reading, struct dt_err *err)
{
    if (reading->only_status)
        return read_status(platform, job, reading, err);
    for (bool is_full = true; is_full;) {
        AUTO(buf_free) struct buf piece = {0};
        const char *script = pool_printf(
            platform->pool, "cd %s || exit; [ ! -e log ] || tail -c +%llu log | head -c %zu",
            job_folder(platform, job), (unsigned long long)reading->offset + 1, (size_t)LOG_PIECE);
        if (slurm_run(platform, ANY_SHELL, script, &piece, err) < 0)
            return -1;
        is_full = piece.len == LOG_PIECE;
        log_reading_feed(reading, buf_text(&piece), piece.len);
    }
    return 0;
}

/* A plain scancel gives the workers only Slurm's KillWait. See batch.sh for the signal. */
static int slurm_cancel(struct platform *platform, const struct platform_job *job,
                        struct dt_err *err)
{
    AUTO(buf_free) struct buf ignored = {0};
    const char *script = pool_printf(
        platform->pool,
        "cd %s || exit\n"
        "queue=$(squeue -h -a -u \"$(id -un)\" -n " SLURM_NAME_PREFIX "%s -o '%%i %%T') || exit\n"
        "[ -n \"$queue\" ] || exit 0\n"
        "grep -q ^stop= record || echo stop=1 >>record || exit\n"
        "echo \"$queue\" | while read -r id state; do\n"
        "    set -- status.*[0-9]\n"
        "    if [ \"$state\" != RUNNING ] || [ ! -e \"$1\" ]; then scancel \"$id\" && rm -f env || "
        "exit\n"
        "    elif [ ! -e asked ]; then scancel --signal=URG \"$id\" && touch asked || exit; fi\n"
        "done",
        job_folder(platform, job), job->id);
    return slurm_run(platform, ANY_SHELL, script, &ignored, err);
}

static int slurm_kill(struct platform *platform, const struct platform_job *job, struct dt_err *err)
{
    AUTO(buf_free) struct buf ignored = {0};
    const char *script = pool_printf(
        platform->pool, "scancel -u \"$(id -un)\" -n " SLURM_NAME_PREFIX "%s && rm -f %s/env",
        job->id, job_folder(platform, job));
    return slurm_run(platform, ANY_SHELL, script, &ignored, err);
}

const struct platform_ops slurm_platform = {
    .name = "slurm",
    .settings =
        "host ssh-key shared setup force-setup gpu gpus cpus memory partition account time sbatch",
    .stages_data = true,
    .poll_ms = SECONDS(1),
    .console = "`dtrain ssh`, then `srun --jobid ID --overlap -w NODE --pty bash`",
    .open = slurm_open,
    .submit = slurm_submit,
    .list = slurm_list,
    .poll = slurm_poll,
    .read_log = slurm_read_log,
    .cancel = slurm_cancel,
    .kill = slurm_kill,
    .fetch = slurm_fetch,
    .head = slurm_head,
};
