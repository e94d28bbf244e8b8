/* From the flags to a job. */
#define _GNU_SOURCE
#include "agent/run/internal.h"

#include <sched.h>
#include <sodium.h>
#include <string.h>

#include "agent/group/command_print.h"
#include "agent/worker/contract.h"
#include "common/clock.h"
#include "common/env.h"
#include "common/spawn.h"
#include "common/text.h"
#include "common/units.h"
#include "lib/job/job_state.h"
#include "proto/stream_link.h"
#include "storage/data_set.h"

#define IMPORT_TORCH_MS MINUTES(5)
#define LOG_LIMIT (64 * MIB) /* how far a slow reader of our output may fall behind */

static uint32_t count_processors(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0
               ? (uint32_t)MIN(CPU_COUNT(&allowed), JOB_WORKER_LIMIT)
               : 1;
}

/* Only PyTorch knows which of them it can use, and whether a tile counts as one. */
static int count_intel_gpus(struct pool *pool, uint32_t *workers, struct dt_err *err)
{
    struct strings env = env_own_list(pool);
    const char *python = contract_python(pool, &env);
    char *argv[] = {python ? (char *)python : "python", "-c",
                    "import torch; print('\\nxpus', torch.xpu.device_count(), end='')", NULL};
    AUTO(captured_free) struct captured result = {0};
    if (spawn_capture(argv, "", 0, IMPORT_TORCH_MS, &result, err) < 0)
        return dt_wrap(err, "--nproc-per-node xpu");
    const char *said = strstr(buf_text(&result.output), "\nxpus ");
    int64_t count;
    if (!said || !parse_count(said + strlen("\nxpus "), &count) || count < 1)
        return dt_fail(err, DT_ENOTFOUND, "a number in its place",
                       "--nproc-per-node is xpu, and the PyTorch of %s shows none", argv[0]);
    *workers = (uint32_t)MIN(count, JOB_WORKER_LIMIT);
    return 0;
}

static int set_workers(const struct run_flags *flags, const struct place *place, Dt__JobSpec *spec,
                       struct dt_err *err)
{
    const char *given = flags->nproc_per_node;
    int64_t count = 0;
    spec->launcher->warns_of_unused_gpus =
        !given && !place->platform &&
        (!spec->framework || spec->framework == DT__FRAMEWORK__FRAMEWORK_HOROVOD);
    spec->launcher->needs_gpus = flags->needs_gpus;
    if (!given)
        count = place->platform ? 0 : 1;
    else if (text_equal(given, "cpu"))
        count = count_processors();
    else if (text_equal(given, "auto"))
        spec->launcher->workers_without_gpus = count_processors();
    else if (text_equal(given, "gpu"))
        spec->launcher->needs_gpus = true;
    else if (text_equal(given, "xpu"))
        return count_intel_gpus(flags->pool, &spec->workers, err);
    else if (!parse_count(given, &count) || count < 1 || count > JOB_WORKER_LIMIT)
        return dt_fail(err, DT_EUSAGE, NULL,
                       "--nproc-per-node is gpu, xpu, cpu, auto, or from 1 to %d, not '%s'",
                       JOB_WORKER_LIMIT, given);
    spec->workers = (uint32_t)count;
    return 0;
}

/* By the rule of a job that has a coordinator. Python is looked for later, after any setup. */
static void choose_interpreter(struct pool *pool, Dt__JobSpec *spec)
{
    Dt__JobSpec alone = *spec;
    struct strings env = env_own_list(pool), argv = {0};
    alone.launcher = NULL;
    alone.n_args = 0;
    if (contract_command(pool, &alone, &env, ".", &argv, &(struct dt_err){0}) < 0 ||
        strings_contain(&argv, "-u"))
        return;
    strings_add_all(pool, &argv, spec->args, spec->n_args);
    spec->script = "";
    spec->args = argv.items;
    spec->n_args = argv.count;
}

static int set_parameter_servers(const struct run_flags *flags, Dt__JobSpec *spec,
                                 struct dt_err *err)
{
    if (flags->parameter_servers && (spec->framework != DT__FRAMEWORK__FRAMEWORK_TENSORFLOW ||
                                     flags->parameter_servers > (int64_t)spec->cluster_size - 2))
        return dt_fail(err, DT_EUSAGE, NULL,
                       "--parameter-servers needs --framework tensorflow, and two more nodes: a "
                       "chief and a worker");
    spec->launcher->parameter_servers = (uint32_t)flags->parameter_servers;
    return 0;
}

static int set_command(const struct run_flags *flags, Dt__JobSpec *spec, struct dt_err *err)
{
    bool is_program = flags->no_python && !flags->run_path;
    if (is_program && flags->module)
        return dt_fail(err, DT_EUSAGE, NULL, "--module and --no-python do not go together");
    spec->script = is_program ? "" : flags->command.items[0];
    spec->args = flags->command.items + !is_program;
    spec->n_args = flags->command.count - !is_program;
    spec->launcher->is_module = flags->module && !flags->run_path;
    if (flags->any_script && !is_program && !flags->module && !flags->run_path)
        choose_interpreter(flags->pool, spec);
    return 0;
}

static int set_data(const struct run_flags *flags, Dt__JobSpec *spec, struct dt_err *err)
{
    struct pool *pool = flags->pool;
    struct strings sources = settings_data_sources(pool, &flags->settings);
    for (size_t i = 0; i < sources.count; i++) {
        Dt__DataSet *set = data_set_parse(pool, sources.items[i], err);
        if (!set)
            return -1;
        POOL_APPEND(pool, spec->data, spec->n_data, set);
    }
    return 0;
}

/* Absolute. It may be this folder, but none above it, and none that the script lies in. */
static int resolve_folder(const struct run_flags *flags, char **folder, struct dt_err *err)
{
    struct pool *pool = flags->pool;
    const char *given = *folder, *real = path_real(pool, given), *here = path_real(pool, ".");
    *folder = pool_printf(pool, "/%s", path_tidy(pool, path_absolute(pool, real ? real : given)));
    if (here && text_equal(*folder, here))
        return 0;
    if (!*given || store_is_address(given) || (here && path_below(*folder, here)) ||
        path_below(*folder, path_absolute(pool, flags->command.items[0])))
        return dt_fail(err, DT_EUSAGE, "--checkpoint-dir ckpt",
                       "--checkpoint-dir must be . or a folder of its own, not '%s'", given);
    return 0;
}

static int set_checkpoints(const struct run_flags *flags, Dt__JobSpec *spec, struct dt_err *err)
{
    if (job_spec_set_checkpoints(flags->pool, spec, &flags->settings, false, err) < 0)
        return -1;
    Dt__CheckpointSettings *settings = spec->checkpoints;
    if (!settings)
        return 0;
    if (!*settings->folder)
        return dt_fail(err, DT_EUSAGE,
                       "--checkpoint-dir ckpt, or . for all that the job writes here",
                       "the flags about checkpoints need --checkpoint-dir");
    const struct strings *command = &flags->command;
    settings->owner = (char *)path_base(
        flags->no_python ? command_script(command->items, command->count) : command->items[0]);
    for (size_t i = 0; i <= settings->n_more_folders; i++)
        if (resolve_folder(flags, i ? &settings->more_folders[i - 1] : &settings->folder, err) < 0)
            return -1;
    const Dt__StoreAccess *access = spec->checkpoints->store;
    AUTO(store_close) struct store *store = access ? store_open_bucket(access->address, err) : NULL;
    return access && !store ? -1 : 0;
}

static const char *choose_run_id(const struct run_flags *flags, const struct place *place)
{
    struct pool *pool = flags->pool;
    bool is_alone = place->nodes == 1 && !flags->rdzv_endpoint && flags->master_port == UNSET &&
                    !flags->rdzv_id;
    if (flags->standalone || (is_alone && !place->job_id))
        return pool_printf(pool, "%s-%s-%s-%s-%s", text_random_hex(pool, 4),
                           text_random_hex(pool, 2), text_random_hex(pool, 2),
                           text_random_hex(pool, 2), text_random_hex(pool, 6));
    return flags->rdzv_id ? flags->rdzv_id : place->job_id ? place->job_id : "none";
}

/* Nodes that disagree about the job get different keys, and so never meet. */
static int set_key(struct pool *pool, Dt__JobSpec *spec, struct dt_err *err)
{
    char *token;
    if (token_read(pool, &token, err) < 0)
        return -1;
    if (!token && spec->mesh == DT__MESH_MODE__MESH_ON)
        return dt_fail(err, DT_EUSAGE, "set it to the same secret on every node",
                       "the mesh needs " TOKEN_VARIABLE);
    if (!token)
        spec->mesh = DT__MESH_MODE__MESH_UNASKED;
    const char *material = pool_printf(pool, "dtrain job key 1\n%s\n%u\n%s", spec->launcher->run_id,
                                       spec->cluster_size, token ? token : "");
    spec->key = (ProtobufCBinaryData){STREAM_KEY_BYTES, pool_alloc(pool, STREAM_KEY_BYTES)};
    crypto_generichash(spec->key.data, spec->key.len, (const uint8_t *)material, strlen(material),
                       NULL, 0);
    if (token)
        POOL_APPEND(pool, spec->masked, spec->n_masked, token);
    return 0;
}

static void add_masks(const struct run_flags *flags, Dt__JobSpec *spec)
{
    for (size_t i = 0; i < flags->masks.count; i++) {
        const char *value = env_own(flags->masks.items[i]);
        if (value && strlen(value) >= SHORTEST_MASKED)
            POOL_APPEND(flags->pool, spec->masked, spec->n_masked, (char *)value);
    }
}

static void add_members(struct pool *pool, const struct place *place, Dt__JobSpec *spec)
{
    for (uint32_t rank = 0; rank < spec->cluster_size; rank++) {
        Dt__Member *member = NEW_MESSAGE(pool, member);
        member->node_id = pool_printf(pool, "rank-%u", rank);
        member->index = rank;
        POOL_APPEND(pool, spec->members, spec->n_members, member);
    }
    if (place->nodes == 1)
        return;
    Dt__Endpoint *lead = NEW_MESSAGE(pool, endpoint);
    lead->host = (char *)place->lead_host;
    lead->port = (uint32_t)place->lead_port;
    POOL_APPEND(pool, spec->members[0]->endpoints, spec->members[0]->n_endpoints, lead);
}

Dt__JobSpec *run_describe_job(const struct run_flags *flags, const struct place *place,
                              struct dt_err *err)
{
    struct pool *pool = flags->pool;
    Dt__JobSpec *spec = NEW_MESSAGE(pool, job_spec);
    Dt__Launcher *launcher = spec->launcher = NEW_MESSAGE(pool, launcher);
    launcher->run_id = (char *)choose_run_id(flags, place);
    launcher->role = flags->role ? (char *)flags->role : "";
    launcher->signals = flags->signals ? (char *)flags->signals : "";
    launcher->virtual_local_rank = flags->virtual_local_rank;
    launcher->is_elastic = place->rank == UNSET && place->least_nodes < place->nodes;
    spec->cluster_size = (uint32_t)place->nodes;
    if (job_spec_apply_settings(pool, spec, &flags->settings, err) < 0 ||
        set_data(flags, spec, err) < 0 || set_checkpoints(flags, spec, err) < 0 ||
        set_workers(flags, place, spec, err) < 0 || set_command(flags, spec, err) < 0 ||
        set_parameter_servers(flags, spec, err) < 0 ||

        set_key(pool, spec, err) < 0)
        return NULL;
    spec->id = spec->name = text_is_name(launcher->run_id, 64) ? launcher->run_id : "job";
    spec->epoch = NEW_MESSAGE(pool, epoch);
    spec->standalone = true;
    if (!flags->settings.given.max_restarts && !place->platform)
        spec->max_restarts = 0; /* as under torchrun */
    spec->log_limit = LOG_LIMIT;
    spec->force_setup = true;
    /* A platform says itself which nodes belong together. */
    if (!place->platform && !flags->mixed_commands)
        launcher->command = command_print_make(pool, spec, flags->node_rank);
    add_masks(flags, spec);
    add_members(pool, place, spec);
    return spec;
}
