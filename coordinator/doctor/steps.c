/* The steps of a live check. Each is a command that a user could type, so the report shows what
 * they would have seen. */
#include "coordinator/doctor/internal.h"

#include <string.h>

#include "common/clock.h"
#include "common/files.h"
#include "common/spawn.h"
#include "common/text.h"
#include "coordinator/base/interrupt.h"
#include "coordinator/base/json.h"
#include "coordinator/ui/say.h"

#define STEP_MS MINUTES(10)
#define STOPPING_MS MINUTES(5)
#define DESTROYING_MS MINUTES(3)
#define POLL_MS SECONDS(5)

/* Only rank 0 saves, and then it fails. So rank 1 has the word only if the save has reached it. */
#define JOB_SCRIPT                                                                                 \
    "if [ \"$DTRAIN_ATTEMPT\" != 1 ]; then exec cp ckpt/word \"restored-$RANK\"; fi\n"             \
    "if [ \"$RANK\" != 0 ]; then exec sleep 600; fi\n"                                             \
    "mkdir -p ckpt && echo \"$1\" >ckpt/word && \"$DTRAIN_AGENT\" commit\n"                        \
    "exit 3\n"
/* The idle timeout has the machines stop themselves soon after the job. */
#define JOB_FILE                                                                                   \
    "script: job.sh\ncheckpoint-dir: ckpt\nmax-restarts: 1\nnproc-per-node: 1\nmesh: on\n"         \
    "check: off\nidle-timeout: 20s\nargs: [%s]\n"

struct outcome {
    bool has_succeeded;
    const char *output, *complaint;
};

/* The line in which dtrain says what has failed, or else its last. */
static const char *complaint_in(struct pool *pool, const char *errors)
{
    char *rest = text_trim(pool_string(pool, errors));
    const char *found = "it has failed";
    for (const char *line; (line = text_split(&rest, '\n'));) {
        const char *error = text_after(line, "dtrain: "), *cause = text_after(line, "cause: ");
        if (error || cause)
            return error ? error : cause;
        found = *line ? line : found;
    }
    return found;
}

static struct outcome run_dtrain(struct live_run *run, int64_t patience_ms, const char **words)
{
    struct strings argv = {0};
    STRINGS_ADD(run->pool, &argv, run->program, "--cluster", run->cluster, "--provider",
                run->providers);
    buf_add_text(&run->transcript, "\n$ dtrain");
    for (; *words; words++) {
        strings_add(run->pool, &argv, *words);
        buf_printf(&run->transcript, " %s", *words);
    }
    AUTO(captured_free) struct captured said = {0};
    struct dt_err err;
    bool has_ended = spawn_capture(argv.items, NULL, 0, patience_ms, &said, &err) == 0;
    const char *all =
        pool_printf(run->pool, "%s%s", buf_text(&said.errors), buf_text(&said.output));
    buf_printf(&run->transcript, "\n%s[%s]\n", all,
               has_ended ? pool_printf(run->pool, "exit %d", said.exit_code) : err.msg);
    return (struct outcome){has_ended && said.exit_code == 0,
                            pool_string(run->pool, buf_text(&said.output)),
                            complaint_in(run->pool, has_ended ? all : err.msg)};
}

static struct outcome run_within_cap(struct live_run *run, const char **words)
{
    return run_dtrain(run, MIN(STEP_MS, clock_left(run->deadline)), words);
}

#define DTRAIN(run, ...) run_within_cap(run, (const char *[]){__VA_ARGS__, NULL})

/* Returns false, as the step then does. */
static bool note_problem(struct live_run *run, const char *subject, const char *what)
{
    checkup_add(
        run->checkup, subject, FINDING_PROBLEM,
        "the same command again, and if it fails alike, a bug report with the file named below",
        "%s", clock_left(run->deadline) ? what : "the time that the cap pays for has run out");
    return false;
}

static const char *first_bad_finding(const cJSON *report, const char *otherwise)
{
    const cJSON *finding;
    cJSON_ArrayForEach (finding, json_get(report, "findings"))
        if (text_equal(json_text(finding, "level", ""), "bad"))
            return json_text(finding, "text", otherwise);
    return json_text(json_get(report, "nccl"), "not_run_because", otherwise);
}

/* The later steps need no GPU, so they go on whatever this one finds. */
static void try_nccl(struct live_run *run)
{
    struct outcome check = DTRAIN(run, "check", "--mesh", "on", "--json");
    AUTO(json_free) cJSON *report = cJSON_Parse(check.output);
    const cJSON *nccl = json_get(report, "nccl");
    if (!check.has_succeeded || !text_equal(json_text(nccl, "result", ""), "ok")) {
        note_problem(run, "nccl", first_bad_finding(report, check.complaint));
        return;
    }
    checkup_add(run->checkup, "nccl", FINDING_OK, NULL,
                "%s has summed over %.0f GPUs through the mesh, at %.1f MB/s",
                json_text(nccl, "version", "it"), json_number(nccl, "ranks", 0),
                json_number(nccl, "bus_bytes_per_s", 0) / 1e6);
}

static int write_file(struct live_run *run, const char *name, const char *text, struct dt_err *err)
{
    const char *path = path_join(run->pool, run->folder, name);
    return folder_make(path_parent(run->pool, path), 0700, err) < 0
               ? -1
               : file_replace(path, text, strlen(text), 0644, SURVIVES_CRASH, err);
}

static bool try_checkpoint(struct live_run *run)
{
    struct dt_err err;
    if (write_file(run, "job/job.sh", JOB_SCRIPT, &err) < 0 ||
        write_file(run, "job/dtrain.yaml", pool_printf(run->pool, JOB_FILE, run->cluster), &err) <
            0)
        return note_problem(run, "restore", err.msg);
    const char *job_file = path_join(run->pool, run->folder, "job/dtrain.yaml");
    struct outcome job = DTRAIN(run, "deploy", "--file", job_file);
    if (job.has_succeeded) {
        job = DTRAIN(run, "wait");
        DTRAIN(run, "logs");
    }
    if (!job.has_succeeded)
        return note_problem(run, "restore", job.complaint);
    checkup_add(run->checkup, "restore", FINDING_OK, NULL,
                "a job has crashed, and both nodes have gone on from its checkpoint");
    return true;
}

static bool all_have_stopped(const char *status)
{
    AUTO(json_free) cJSON *json = cJSON_Parse(status);
    const cJSON *node;
    int stopped = 0;
    cJSON_ArrayForEach (node, json_get(json, "nodes"))
        stopped += text_equal(json_text(node, "state", ""), "stopped");
    return stopped == 2;
}

static bool try_stop(struct live_run *run)
{
    int64_t deadline = MIN(run->deadline, clock_after(STOPPING_MS));
    for (size_t before = run->transcript.len;;) {
        struct dt_err err;
        run->transcript.len = before; /* only the last look is of interest */
        if (all_have_stopped(DTRAIN(run, "status", "--json").output))
            break;
        if (!clock_left(deadline))
            return note_problem(run, "stop",
                                "a machine has not stopped itself, so with the laptop shut it "
                                "would go on billing");
        if (interrupt_pause(POLL_MS, &err) < 0)
            return note_problem(run, "stop", err.msg);
    }
    checkup_add(run->checkup, "stop", FINDING_OK, NULL,
                "both machines have stopped themselves after the job");
    return true;
}

static bool try_fetch(struct live_run *run)
{
    const char *results = path_join(run->pool, run->folder, "results");
    struct outcome fetch = DTRAIN(run, "fetch", "--output", results);
    if (!fetch.has_succeeded)
        return note_problem(run, "fetch", fetch.complaint);
    AUTO(buf_free) struct buf word = {0};
    struct dt_err err;
    if (file_read_text(path_join(run->pool, results, "restored-1"), KIB, &word, &err) < 0 ||
        !text_equal(text_trim(buf_text(&word)), run->cluster))
        return note_problem(run, "fetch", "the results lack what the job has written");
    checkup_add(run->checkup, "fetch", FINDING_OK, NULL,
                "the stopped machines were started, and gave the right results");
    return true;
}

void live_try_machines(struct live_run *run)
{
    static const struct {
        const char *subject, *news;
        bool (*try)(struct live_run *);
    } steps[] = {
        {"restore", "crashing a job, to restore its checkpoint", try_checkpoint},
        {"stop", "waiting for the machines to stop themselves", try_stop},
        {"fetch", "starting them again, to fetch the results", try_fetch},
    };
    say("trying NCCL through the mesh");
    try_nccl(run);
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        struct dt_err err;
        if (interrupt_pause(0, &err) < 0) {
            note_problem(run, steps[i].subject, err.msg);
            return;
        }
        say("%s", steps[i].news);
        if (!steps[i].try(run))
            return;
    }
}

void live_destroy(struct live_run *run)
{
    say("destroying the machines");
    struct outcome destroy =
        run_dtrain(run, DESTROYING_MS, (const char *[]){"destroy", "--discard", "--yes", NULL});
    if (destroy.has_succeeded)
        checkup_add(run->checkup, "destroy", FINDING_OK, NULL,
                    "the provider lists none of the machines any more");
    else
        checkup_add(run->checkup, "destroy", FINDING_PROBLEM,
                    pool_printf(run->pool, "dtrain destroy --discard --cluster %s", run->cluster),
                    "MACHINES MAY STILL BE BILLING: %s", destroy.complaint);
}
