#include "coordinator/start/try_here.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <regex.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/env.h"
#include "common/io.h"
#include "common/spawn.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/base/agent_binary.h"
#include "coordinator/base/home.h"
#include "coordinator/code/copy.h"
#include "coordinator/job/agent_arguments.h"
#include "coordinator/job/job_spec.h"
#include "coordinator/submit/reports.h"
#include "coordinator/ui/say.h"
#include "lib/job/advice.h"
#include "lib/job/job_state.h"
#include "storage/data_set.h"

#define LONGEST_TRY_MS MINUTES(1)
#define STOPPING_MS SECONDS(20)

struct attempt {
    struct pool pool;
    struct bundle bundle;
    Dt__JobSpec *spec;
    const char *folder, *code;
    struct reports reports;
};

static void attempt_free(struct attempt *attempt)
{
    if (attempt->folder)
        path_remove(attempt->folder, &(struct dt_err){0});
    reports_free(&attempt->reports);
    bundle_close(&attempt->bundle);
    pool_free(&attempt->pool);
}

/* The laptop's own data is linked. Nothing is put outside the copy, as at /data. */
static int place_data(struct attempt *attempt, struct settings *passed, struct dt_err *err)
{
    struct pool *pool = &attempt->pool;
    struct strings sources = passed->data;
    passed->data = (struct strings){0};
    for (size_t i = 0; i < sources.count; i++) {
        const Dt__DataSet *set = data_set_parse(pool, sources.items[i], err);
        if (!set)
            return -1;
        const char *there = set->destination, *real = path_real(pool, set->source);
        struct stat info;
        if (*there == '/' || strstr(there, "..")) {
            say_warning("--try puts no data at %s", there);
        } else if (store_is_address(set->source)) {
            strings_add(pool, &passed->data, sources.items[i]);
        } else if (!real || stat(real, &info) < 0) {
            return dt_fail_errno(err, "--data: cannot open %s", set->source);
        } else {
            const char *inside = path_below(attempt->bundle.folder, real);
            if (!*there || !S_ISDIR(info.st_mode))
                there = path_join(pool, there, inside && !*there ? inside : path_base(real));
            there = path_join(pool, attempt->code, path_tidy(pool, there));
            if (code_link_files(real, there, err) < 0)
                return -1;
        }
    }
    return 0;
}

static struct strings choose_variables(struct attempt *attempt)
{
    struct pool *pool = &attempt->pool;
    const Dt__JobSpec *spec = attempt->spec;
    struct strings env = env_own_list(pool), folders = {0};
    const char *projects_own = path_join(pool, attempt->bundle.folder, ".venv/bin");
    if (!env_own("VIRTUAL_ENV") && file_exists(projects_own))
        env_set(pool, &env, "PATH", "%s:%s", projects_own, env_own_or("PATH", ""));
    for (size_t i = 0; i < spec->n_env; i++) /* that one names the nodes' Python */
        if (!text_after(spec->env[i], "PYTHON_EXEC=") || file_exists(strchr(spec->env[i], '=') + 1))
            env_put(pool, &env, spec->env[i]);
    env_put_all(pool, &env, spec->secrets, spec->n_secrets);
    for (size_t i = 0; i < spec->n_python_folders; i++)
        strings_add(pool, &folders, path_join(pool, attempt->code, spec->python_folders[i]));
    env_set(pool, &env, "DTRAIN_PYTHON_FOLDERS", "%s", strings_join(pool, &folders, ":"));
    env_put(pool, &env, "DTRAIN_NOTIFY=");
    return env;
}

static pid_t start_agent(struct attempt *attempt, const struct settings *settings, int output,
                         struct dt_err *err)
{
    struct pool *pool = &attempt->pool;
    const struct agent_binary *binary = agent_binary_for_laptop(err);
    const char *agent = path_join(pool, attempt->folder, "dtrain-agent");
    struct settings passed = settings_defaults(pool, NULL);
    struct strings argv = {0};
    SETTINGS_GIVE(&passed, data, settings_data_sources(pool, settings));
    setting_copy(setting_named("metric"), &passed, settings);
    setting_copy(setting_named("framework"), &passed, settings);
    AUTO(io_close) int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (!binary || code_copy(&attempt->bundle, attempt->code, err) < 0 ||
        place_data(attempt, &passed, err) < 0 ||
        file_replace(agent, binary->data, binary->size, 0700, SURVIVES_CRASH, err) < 0)
        return -1;
    STRINGS_ADD(pool, &argv, "/bin/sh", "-c", "cd \"$0\" && exec \"$@\"", attempt->code, agent,
                "run", "--standalone", "--journal", "--nproc-per-node=1", "--shutdown-timeout=1s",
                "--state", attempt->folder);
    for (size_t i = 0; i < attempt->spec->n_secrets; i++) {
        const char *secret = attempt->spec->secrets[i];
        strings_add(pool, &argv,
                    pool_printf(pool, "--mask=%.*s", (int)env_name_length(secret), secret));
    }
    agent_arguments_add(pool, &passed, attempt->spec, ".", &argv);
    return spawn(&(struct spawn_spec){argv.items, .env = choose_variables(attempt).items,
                                      .fds = (int[]){nothing, output, output}, .fd_count = 3},
                 err);
}

static void take_lines(struct attempt *attempt, struct buf *text, bool shows)
{
    AUTO(buf_free) struct buf scratch = {0};
    for (char *end; (end = memchr(buf_text(text), '\n', text->len));) {
        size_t length = (size_t)(end - text->data);
        struct log_record record;
        uint32_t node;
        bool is_record = journal_parse(text->data, length, &node, &record, &scratch);
        if (is_record)
            reports_take(&attempt->reports, node, &record);
        if (is_record && shows && record.source >= 0)
            say_quoted(stderr, pool_copy(&attempt->pool, record.data, strcspn(record.data, "\n")));
        buf_drop_front(text, length + 1);
    }
}

static const Dt__JobStatus *latest_status(struct attempt *attempt, struct pool *pool)
{
    const Dt__NodeStatus *status = reports_get(&attempt->reports, pool, 0);
    return status ? status->job : NULL;
}

static bool has_stepped(struct attempt *attempt)
{
    AUTO(pool_free) struct pool pool = {0};
    const Dt__JobStatus *status = latest_status(attempt, &pool);
    return status && progress_has_step(status->progress);
}

/* Returns whether it had to be stopped. */
static bool follow(struct attempt *attempt, pid_t agent, int output)
{
    AUTO(buf_free) struct buf text = {0};
    int64_t deadline = clock_after(LONGEST_TRY_MS);
    bool is_stopped = false;
    for (;;) {
        bool has_output = io_wait(output, POLLIN, deadline) == 0;
        ssize_t got = has_output ? read(output, buf_reserve(&text, 64 * KIB), 64 * KIB) : 0;
        text.len += (size_t)MAX(got, 0);
        take_lines(attempt, &text, !is_stopped);
        if ((has_output && got <= 0) || (is_stopped && !clock_left(deadline)))
            return is_stopped;
        if (!is_stopped && (has_stepped(attempt) || !clock_left(deadline))) {
            is_stopped = kill(agent, SIGTERM) == 0;
            deadline = clock_after(STOPPING_MS);
        }
    }
}

/* Few laptops have one, and what a script does before it needs one has then been tried. */
static bool has_wanted_a_gpu(const Dt__JobStatus *status)
{
    /*
     * Each release of PyTorch words it anew, so any exception that speaks of these will do. They
     * must be whole words: NUM_GPUS, or a quoted key or path, is the script's own mistake.
     */
    static const char subjects[] =
        "[ (](CUDA|NCCL|NVIDIA|GPUs?)([^_[:alnum:]]|$)|'_cuda_|'CUDA' backend";
    AUTO(pool_free) struct pool pool = {0};
    char *lines = pool_string(&pool, status && status->cause ? status->cause->detail : "");
    const char *message = "";
    for (const char *line; (line = text_split(&lines, '\n'));)
        message = strstr(line, "Error: ") ? strstr(line, "Error: ") : message;
    regex_t pattern;
    if (regcomp(&pattern, subjects, REG_EXTENDED | REG_NOSUB) != 0)
        return false;
    bool matches = regexec(&pattern, message, 0, NULL, 0) == 0;
    regfree(&pattern);
    return matches;
}

static int explain_failure(struct attempt *attempt, const struct settings *settings, int code,
                           struct dt_err *err)
{
    struct pool *pool = &attempt->pool;
    const Dt__JobStatus *status = latest_status(attempt, pool);
    const Dt__Failure *cause = status ? status->cause : NULL;
    const char *lines = cause ? cause->detail : "";
    job_spec_list_left_out(pool, &attempt->bundle, attempt->spec);
    const char *advice = advice_on_file(pool, attempt->spec, attempt->code, lines);
    const char *what = pool_printf(pool, "exit code %d", code);
    if (cause && (cause->kind != DT__FAILURE_KIND__FAILURE_EXIT || !*cause->advice))
        what = cause->summary;
    if (!advice && advice_on_module(pool, attempt->spec, lines))
        advice = "a module is missing on this machine, where --try installs nothing; install it "
                 "here and with --setup, or leave out --try";
    if (!advice && settings->setup && *settings->setup)
        advice = "--try does not run --setup on this machine";
    return dt_fail(err, DT_EFAILED, NULL, "the job failed here, so nothing was rented: %s%s%s",
                   what, advice ? "; " : "", advice ? advice : "");
}

int try_job_here(const struct settings *settings, struct dt_err *err)
{
    AUTO(attempt_free) struct attempt attempt = {.bundle.folder_fd = -1, .reports.count = 1};
    struct pool *pool = &attempt.pool;
    int ends[2];
    if (home_check(err) < 0 ||
        !(attempt.spec = job_spec_draft(pool, settings, SUPERVISED, &attempt.bundle, err)))
        return -1;
    attempt.folder = home_path(pool, "try-%s", attempt.spec->id);
    attempt.code = path_join(pool, attempt.folder, "code");
    if (folder_make(attempt.folder, 0700, err) < 0)
        return -1;
    if (io_pipe(ends) < 0)
        return dt_fail_errno(err, "cannot make a pipe");
    AUTO(io_close) int output = ends[0];
    say("trying the job on this machine, until its first step or for a minute");
    pid_t agent = start_agent(&attempt, settings, ends[1], err);
    io_close(&ends[1]);
    if (agent < 0)
        return -1;
    /* Ctrl-C reaches the agent too, which then ends, and the copy is removed. */
    void (*before)(int) = signal(SIGINT, SIG_IGN);
    bool was_stopped = follow(&attempt, agent, output);
    int code = spawn_wait(agent, clock_after(SECONDS(5)));
    signal(SIGINT, before);
    const Dt__JobStatus *status = latest_status(&attempt, pool);
    bool has_failed = status && status->state == DT__JOB_STATE__JOB_FAILED;
    if (code == 128 + SIGINT)
        return dt_fail(err, DT_ECANCELLED, NULL, "interrupted, so nothing was rented");
    if (has_failed && has_wanted_a_gpu(status)) {
        say("the job has got as far as needing a GPU, which this machine cannot give it");
        return 0;
    }
    if (has_failed || (code != 0 && !was_stopped))
        return explain_failure(&attempt, settings, code, err);
    say("the job %s here", code == 0               ? "has run to its end"
                           : has_stepped(&attempt) ? "has made its first step"
                                                   : "has run for a minute");
    return 0;
}
