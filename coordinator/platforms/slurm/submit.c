/* The script that writes a job's folder and calls sbatch. */
#include "coordinator/platforms/slurm/slurm.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "common/clock.h"
#include "common/env.h"
#include "common/text.h"
#include "common/units.h"
#include "common/words.h"
#include "coordinator/machine/bootstrap.h"
#include "coordinator/ui/say.h"
#include "proto/token.h"

#define COMMIT_S 30 /* beyond the workers' grace */
#define LONGEST_NOTICE_S 65535
#define HAS_CPUS "has_its_share_of_cpus"

extern const char slurm_batch_script[];

static void add_option(struct pool *pool, struct strings *words, const char *name,
                       const char *value)
{
    if (value)
        strings_add(pool, words, pool_printf(pool, "--%s=%s", name, value));
}

/* Slurm's own forms pass as they are, so a bare number is minutes. */
static const char *time_for_slurm(struct pool *pool, const char *given)
{
    int64_t ms;
    if (given && *given && isalpha((unsigned char)given[strlen(given) - 1]) &&
        parse_duration(given, &ms))
        return pool_printf(pool, "%lld", (long long)(ms + MINUTES(1) - 1) / MINUTES(1));
    return given;
}

static void add_resources(struct pool *pool, const struct submission *job, struct strings *words)
{
    const struct settings *settings = &job->settings;
    const char *type = job->requirements.gpu_name;
    add_option(pool, words, "partition", settings->partition);
    add_option(pool, words, "account", settings->account);
    add_option(pool, words, "time", time_for_slurm(pool, settings->time));
    if (type || job->requirements.gpus)
        strings_add(pool, words,
                    pool_printf(pool, "--gres=gpu:%s%s%lld", type ? type : "", type ? ":" : "",
                                (long long)MAX(job->requirements.gpus, 1)));
    if (settings->cpus > 0)
        strings_add(pool, words, pool_printf(pool, "--cpus-per-task=%.0f", ceil(settings->cpus)));
    if (settings->memory_gb > 0)
        strings_add(pool, words,
                    pool_printf(pool, "--mem=%.0fM", ceil(settings->memory_gb * 1024)));
}

static int add_users_options(struct pool *pool, const struct strings *given, struct strings *words,
                             struct dt_err *err)
{
    size_t first = words->count;
    for (size_t i = 0; i < given->count; i++)
        if (text_split_words(pool, given->items[i], words, err) < 0)
            return dt_wrap(err, "--sbatch");
    if (first < words->count && *words->items[first] != '-')
        return dt_fail(err, DT_EUSAGE, "--sbatch=--mem=64G", "--sbatch takes options, not '%s'",
                       words->items[first]);
    static const char *const unusable[] = {"-M", "--clusters", "-a", "--array", "-W", "--wrap"};
    for (size_t i = first; i < words->count; i++)
        for (size_t k = 0; k < COUNT_OF(unusable); k++)
            if (text_after(words->items[i], unusable[k]))
                return dt_fail(err, DT_EUSAGE, NULL,
                               "with %s, dtrain could not keep track of the job", unusable[k]);
    return 0;
}

static bool leaves_cpus_open(struct pool *pool, const struct submission *job)
{
    struct strings words = {0};
    add_users_options(pool, &job->settings.sbatch, &words, &(struct dt_err){0});
    for (size_t i = 0; i < words.count; i++)
        if (text_after(words.items[i], "-c") || text_after(words.items[i], "--cpus") ||
            text_after(words.items[i], "--excl"))
            return false;
    return job->settings.cpus <= 0;
}

/* ParallelCluster confines a task to one CPU unless it asks for more, though its nodes are paid
 * for whole. So a job gets the CPUs that go with its GPUs, on the kind of node that has fewest. */
static void add_share_of_cpus(struct pool *pool, const struct submission *job, struct buf *script)
{
    const char *partition = job->settings.partition;
    if (!leaves_cpus_open(pool, job))
        return;
    buf_printf(script,
               "cpus=\n"
               "[ ! -d " PARALLELCLUSTER_FOLDER " ] || cpus=$(sinfo -h -e %s%s -o '%%c %%G' |\n"
               "    awk -v asked=%lld '{ sub(/\\(.*/, \"\"); gpus = $2; sub(/.*:/, \"\", gpus)\n"
               "        if (gpus + 0 < asked) next\n"
               "        share = asked ? int($1 * asked / gpus) : $1 + 0\n"
               "        if (!least || share < least) least = share }\n"
               "    END { if (least) print least }')\n"
               "[ -z \"$cpus\" ] || echo " HAS_CPUS "\n",
               partition ? "-p " : "", partition ? text_shell_quote(pool, partition) : "",
               (long long)MAX(job->requirements.gpus, job->requirements.gpu_name ? 1 : 0));
}

/* The user's options may overrule ours, but for those by which the job is found again. */
static const char *sbatch_command(struct pool *pool, const struct submission *job,
                                  struct dt_err *err)
{
    struct strings words = {0};
    int64_t notice_s = MIN(job->spec->grace_ms / 1000 + COMMIT_S, LONGEST_NOTICE_S);
    STRINGS_ADD(pool, &words, "sbatch", pool_printf(pool, "--nodes=%lld", (long long)job->nodes),
                "--ntasks-per-node=1", "--requeue",
                pool_printf(pool, "--signal=B:USR1@%lld", (long long)notice_s));
    add_resources(pool, job, &words);
    if (add_users_options(pool, &job->settings.sbatch, &words, err) < 0)
        return NULL;
    const char *folder = path_join(pool, "jobs", job->id);
    STRINGS_ADD(pool, &words, "--parsable",
                pool_printf(pool, "--job-name=" SLURM_NAME_PREFIX "%s", job->id),
                pool_printf(pool, "--output=%s/log", folder), "--open-mode=append",
                path_join(pool, folder, "batch.sh"), folder,
                pool_printf(pool, "%lld", (long long)(job->time_limit_ms + 999) / 1000));
    strings_add(pool, &words, pool_printf(pool, "%u", job->spec->max_restarts));
    for (size_t i = 0; i < words.count; i++)
        words.items[i] = text_shell_quote(pool, words.items[i]);
    if (leaves_cpus_open(pool, job))
        words.items[0] = "sbatch ${cpus:+--cpus-per-task=$cpus}";
    return strings_join(pool, &words, " ");
}

static void add_export(struct pool *pool, struct buf *out, const char *assignment, bool is_hidden)
{
    int length = (int)env_name_length(assignment);
    buf_printf(out, "export %.*s=%s\n", length, assignment,
               text_shell_quote(pool, is_hidden ? "***" : assignment + length + 1));
}

static void add_files(struct pool *pool, const struct submission *job, const struct machine *head,
                      struct buf *script)
{
    AUTO(buf_free) struct buf env = {0};
    for (size_t i = 0; i < job->env.count; i++)
        add_export(pool, &env, job->env.items[i], false);
    for (size_t i = 0; i < job->spec->n_secrets; i++)
        add_export(pool, &env, job->spec->secrets[i], job->is_dry);
    add_export(pool, &env, pool_printf(pool, TOKEN_VARIABLE "=%s", job->token), false);
    buf_add_text(&env, "set -- \"$@\""); /* not by way of srun, which would take a ':' as its own */
    for (size_t i = 0; i < job->arguments.count; i++)
        buf_printf(&env, " %s", text_shell_quote(pool, job->arguments.items[i]));
    buf_printf(script,
               "    rm -f jobs/*/env jobs/*/login.bash jobs/*/dtrain-agent\n"
               "    mkdir -p $job && cp ~/" REMOTE_AGENT_PATH " $job || exit\n"
               "    functions=~/%s/login.bash\n"
               "    [ ! -e \"$functions\" ] || cp \"$functions\" $job || exit\n"
               "    (umask 077; printf %%s %s >$job/env) || exit\n"
               "    cat >$job/batch.sh <<'END' || exit\n%sEND\n",
               text_shell_quote(pool, head->state_folder), text_shell_quote(pool, buf_text(&env)),
               slurm_batch_script);
    const char *kept = job->is_fresh ? job->spec->checkpoints->folder : NULL;
    if (kept)
        buf_printf(script,
                   "    kept=workspace/%s\n"
                   "    [ ! -e \"$kept\" ] || mv \"$kept\" \"$kept.before-%s\" || exit\n"
                   "    rm -rf \"$kept.dtrain\"\n",
                   text_shell_quote(pool, kept), job->id);
    buf_printf(
        script,
        "    printf '%%s\\n' format=1 nodes=%lld submitted=$(date +%%s) %s >$job/record || exit\n",
        (long long)job->nodes,
        text_shell_quote(pool, pool_printf(pool, "store=%s", job->store ? job->store : "")));
}

static void mention_defaults(const struct submission *job, bool has_cpus)
{
    if (job->settings.sbatch.count)
        return;
    if (!job->requirements.gpus && !job->requirements.gpu_name)
        say("no GPU is asked of Slurm; --gpus N does that");
    else if (job->settings.cpus <= 0 && !has_cpus)
        say("a node's workers may get only one CPU among them; --cpus N asks for more");
}

int slurm_submit(struct platform *platform, const struct submission *submission,
                 struct platform_job *out, struct dt_err *err)
{
    struct pool *pool = platform->pool;
    AUTO(buf_free) struct buf script = {0};
    AUTO(buf_free) struct buf reply = {0};
    const char *sbatch = sbatch_command(pool, submission, err), *id = submission->id;
    const char *folder = text_shell_quote(pool, slurm_folder(platform, platform->cluster));
    struct machine head;
    if (!sbatch || !slurm_head(platform, &head, err))
        return -1;
    buf_printf(&script, "cd %s || exit\njob=jobs/%s\nif [ ! -e $job/record ]; then\n", folder, id);
    add_files(pool, submission, &head, &script);
    buf_add_text(&script, "fi\n");
    add_share_of_cpus(pool, submission, &script);
    buf_printf(&script,
               "id=$(squeue -h -a -t all -u \"$(id -un)\" -n " SLURM_NAME_PREFIX
               "%s -o %%i) || exit\n"
               "[ -n \"$id\" ] || id=$(%s) || exit\n"
               "echo \"slurm_id=${id%%%%[!0-9]*}\" | tee -a $job/record",
               id, sbatch);
    if (submission->is_dry) {
        mention_defaults(submission, false);
        say("would copy %zu file%s to %s/workspace on %s, stage any data and run any setup, and "
            "then run:",
            submission->bundle->files.count, text_plural(submission->bundle->files.count), folder,
            platform->target.host ? platform->target.host : "this machine");
        return puts(buf_text(&script)) < 0 ? dt_fail_errno(err, "cannot print") : 0;
    }
    if (slurm_prepare(platform, submission, err) < 0)
        return -1;
    if (slurm_run(platform, LOGIN_SHELL, buf_text(&script), &reply, err) < 0) {
        if (!dt_err_is_transient(err))
            slurm_run(platform, ANY_SHELL, pool_printf(pool, "rm -rf %s/jobs/%s", folder, id),
                      &reply, &(struct dt_err){0});
        return -1;
    }
    mention_defaults(submission, text_after(buf_text(&reply), HAS_CPUS));
    const char *line = strstr(text_trim(buf_text(&reply)), "slurm_id=");
    const char *handle = line ? text_after(line, "slurm_id=") : NULL;
    *out = (struct platform_job){id, platform->cluster, pool_string(pool, handle ? handle : "?"),
                                 .nodes = submission->nodes, .store = submission->store};
    return 0;
}
