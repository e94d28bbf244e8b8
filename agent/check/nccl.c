/* Running the embedded NCCL check on each of the node's GPUs. */
#include "agent/check/internal.h"

#include "agent/embedded/embedded.h"
#include "agent/host/interfaces.h"
#include "agent/worker/contract.h"
#include "agent/worker/process_set.h"
#include "common/clock.h"
#include "common/env.h"
#include "common/text.h"
#include "common/units.h"

#define THOROUGH_BYTES (32 * MIB)
#define QUICK_BYTES MIB
#define THOROUGH_MS SECONDS(120)
#define QUICK_MS SECONDS(60)
#define PYTHON_MS SECONDS(15)

/* Where PyTorch's wheels and conda keep it. Importing torch would take seconds. */
static const char find_in_python[] = "import os, sys\n"
                                     "places = [p + '/nvidia/nccl' for p in sys.path if p]\n"
                                     "for place in places + [sys.prefix]:\n"
                                     "    if os.path.exists(place + '/lib/libnccl.so.2'):\n"
                                     "        print(place + '/lib/libnccl.so.2')\n";

/* The one that the job would use comes first. */
static struct strings find_libraries(struct check *check)
{
    struct pool *pool = &check->pool;
    struct process_spec spec = {
        .env = check->view.env, .folder = check->node->workspace.path, .separate_errors = true};
    struct strings found = {0};
    const char *named = env_get(&spec.env, "DTRAIN_NCCL_LIBRARY");
    if (named && *named) {
        strings_add(pool, &found, named);
        return found;
    }
    const char *python = contract_python(pool, &spec.env);
    AUTO(buf_free) struct buf output = {0};
    if (python) {
        STRINGS_ADD(pool, &spec.argv, python, "-c", find_in_python);
        process_set_capture(&spec, PYTHON_MS, &output, &(struct ending){0});
    }
    for (char *rest = pool_string(pool, buf_text(&output)), *line;
         (line = text_split(&rest, '\n'));)
        if (*line == '/')
            strings_add(pool, &found, line);
    strings_add(pool, &found, "libnccl.so.2");
    return found;
}

struct rank {
    struct trial *trial;
    struct buf unfinished;
    const char *error;
    bool joined, has_wrong_sums, ended;
};

struct trial {
    struct check *check;
    struct rank *ranks;
    int64_t timeout_ms, deadline, slowest_us;
};

static void take_line(void *context, char *line)
{
    struct rank *rank = context;
    struct trial *trial = rank->trial;
    struct pool *pool = &trial->check->pool;
    Dt__CheckResult *result = trial->check->result;
    const char *value;
    int64_t microseconds;
    if ((value = embedded_value(line, "library")))
        result->nccl_library = pool_string(pool, value);
    if ((value = embedded_value(line, "version")))
        result->nccl_version = pool_string(pool, value);
    if ((value = embedded_value(line, "error")))
        rank->error = pool_string(pool, value);
    if ((value = embedded_value(line, "microseconds")) && parse_count(value, &microseconds))
        trial->slowest_us = MAX(trial->slowest_us, microseconds);
    if (embedded_value(line, "joined")) {
        rank->joined = true;
        result->ranks_joined++;
    }
    if (embedded_value(line, "wrong"))
        result->wrong_sums = rank->has_wrong_sums = true;
}

static void on_output(void *context, size_t index, bool is_errors, const char *data, size_t size)
{
    (void)is_errors;
    struct rank *rank = &((struct trial *)context)->ranks[index];
    embedded_read_lines(&rank->unfinished, data, size, take_line, rank);
}

static void blame(struct trial *trial, size_t index, const char *why)
{
    struct check *check = trial->check;
    if (!*check->result->problem || trial->ranks[index].has_wrong_sums)
        check->result->problem =
            pool_printf(&check->pool, "GPU %u: %s", check->view.gpus.gpus[index]->index, why);
}

static void on_ended(void *context, size_t index, struct ending ending)
{
    struct trial *trial = context;
    struct rank *rank = &trial->ranks[index];
    int code = ending_exit_code(ending);
    rank->ended = true;
    if (code == 0)
        return;
    blame(trial, index,
          rank->error ? rank->error
                      : pool_printf(&trial->check->pool, "the check ended with code %d", code));
    /* The others get time to say what they have seen, but would wait for this one for ever. */
    trial->deadline = MIN(trial->deadline, clock_after(SECONDS(3)));
}

static int64_t on_tick(void *context)
{
    struct trial *trial = context;
    if (clock_left(trial->deadline) && !wakeup_wait(&trial->check->abandoned, 0))
        return KEEP_GOING;
    for (size_t i = 0; i < trial->check->view.gpus.count; i++)
        if (!trial->ranks[i].ended)
            blame(trial, i,
                  pool_printf(&trial->check->pool, "%s did not finish within %s",
                              trial->ranks[i].joined ? "the all-reduce" : "starting",
                              format_duration(trial->timeout_ms).text));
    return 0;
}

/* Returns the microseconds that one all-reduce took, or 0. */
static int64_t run_on_every_gpu(struct check *check, struct strings env, size_t bytes)
{
    struct pool *pool = &check->pool;
    const Dt__CheckStep *step = check->step;
    size_t count = check->view.gpus.count;
    struct dt_err err;
    const char *program =
        embedded_path(pool, check->node->programs_folder, EMBEDDED_NCCL_CHECK, &err);
    if (!program) {
        check->result->problem = pool_string(pool, err.msg);
        return 0;
    }
    struct trial trial = {check, POOL_NEW(pool, struct rank, count),
                          .timeout_ms = step->thorough ? THOROUGH_MS : QUICK_MS};
    trial.deadline = clock_after(trial.timeout_ms);
    struct process_spec *specs = POOL_NEW(pool, struct process_spec, count);
    for (size_t i = 0; i < count; i++) {
        struct process_spec *spec = &specs[i];
        trial.ranks[i].trial = &trial;
        spec->folder = check->node->workspace.path;
        STRINGS_ADD(pool, &spec->argv, program, pool_printf(pool, "%zu", bytes));
        strings_add_all(pool, &spec->argv, check->nccl_libraries.items,
                        check->nccl_libraries.count);
        strings_add_all(pool, &spec->env, env.items, env.count);
        env_put(pool, &spec->env, "CUDA_DEVICE_ORDER=PCI_BUS_ID"); /* as nvidia-smi numbers them */
        env_set(pool, &spec->env, "RANK", "%zu", step->first_rank + i);
        env_set(pool, &spec->env, "LOCAL_RANK", "%zu", i);
        env_set(pool, &spec->env, "WORLD_SIZE", "%u", step->world_size);
    }
    process_set_run(
        specs, count,
        &(struct process_set_hooks){&trial, NULL, on_output, on_ended, .tick = on_tick});
    for (size_t i = 0; i < count; i++)
        buf_free(&trial.ranks[i].unfinished);
    return *check->result->problem ? 0 : trial.slowest_us;
}

void check_gpus(struct check *check)
{
    if (check->view.gpus.count == 0)
        return;
    check->nccl_libraries = find_libraries(check);
    run_on_every_gpu(check, check->view.env, 0);
}

void check_all_reduce(struct check *check)
{
    struct pool *pool = &check->pool;
    const Dt__CheckStep *step = check->step;
    struct strings env = check->view.env;
    struct dt_err err;
    const char *interface = step->mesh ? NULL : interfaces_towards(pool, step->master_address);
    if (interface && !env_get(&check->given, "NCCL_SOCKET_IFNAME"))
        env_set(pool, &env, "NCCL_SOCKET_IFNAME", "=%s", interface);
    if (mesh_begin_round(check->mesh, 1, step->mesh, pool, &env, &err) < 0) {
        check->result->problem = pool_string(pool, err.msg);
        return;
    }
    size_t bytes = step->thorough ? THOROUGH_BYTES : QUICK_BYTES;
    double microseconds = (double)run_on_every_gpu(check, env, bytes), ranks = step->world_size;
    mesh_end_round(check->mesh);
    /* As NCCL's own tests have it: what each rank must send, over the time. */
    if (microseconds > 0 && ranks > 1)
        check->result->bus_bytes_per_s =
            (double)bytes * 2 * (ranks - 1) / ranks / microseconds * 1e6;
}
