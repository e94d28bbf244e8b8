#include "coordinator/job/job_spec.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include "common/clock.h"
#include "common/env.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/code/credentials.h"
#include "coordinator/code/env_file.h"
#include "coordinator/ui/say.h"
#include "lib/job/job_state.h"

#define DEFAULT_GRACE_MS SECONDS(30)
#define LEAST_NODE_TIMEOUT_MS SECONDS(3) /* heartbeats come once a second */
#define LONGEST_GRACE_MS MINUTES(24 * 60)
#define VALUE_LIMIT (128 * KIB - 1) /* Linux's, for one argument or variable */
#define LARGE_CODE (100 * MIB)

enum {
    LARGEST_SHOWN = 5,
    NAME_IN_ID_LIMIT = 32
};

const struct option_spec job_flags[] = {
    {"script", 0, OPTION_TEXT, ARG(script), "FILE", "the script that every worker runs"},
    {"workdir", 0, OPTION_TEXT, ARG(workdir), "DIR", "the code; default: the script's folder"},
    {"framework", 0, OPTION_TEXT, ARG(framework), "NAME",
     "pytorch, tensorflow, horovod, dask or ray"},
    {"data", 0, OPTION_REPEATED, ARG(data), "SRC[:DEST]",
     "stage s3://, gs://, hf://, https:// or a folder"},
    {"train-data-gcs", 0, OPTION_TEXT, ARG(train_data_gcs), "URL", "the same as --data URL:/data"},
    {"setup", 0, OPTION_TEXT, ARG(setup), "COMMAND", "run on each node before the barrier"},
    {"force-setup", 0, OPTION_SWITCH, ARG(force_setup), NULL, "run it even if nothing has changed"},
    {"env", 'e', OPTION_REPEATED, ARG(env), "NAME=VALUE", "set a variable"},
    {"secret", 0, OPTION_REPEATED, ARG(secrets), "NAME", "pass on this variable, and mask it"},
    {"env-file", 0, OPTION_REPEATED, ARG(env_files), "FILE", "secrets, as NAME=VALUE lines"},
    {"results", 0, OPTION_WORDS, ARG(results), "PATH...", "default: what the job wrote"},
    {"metric", 0, OPTION_REPEATED, ARG(metrics), "NAME=REGEX",
     "a figure to pick out of the output"},
    {"notify", 0, OPTION_TEXT, ARG(notify), "URL", "a webhook; default: $DTRAIN_NOTIFY"},
    {"nproc-per-node", 0, OPTION_COUNT, ARG(nproc_per_node), "N",
     "default: one for each GPU, or 1"},
    {"max-restarts", 0, OPTION_COUNT, ARG(max_restarts), "N", "after a worker fails; default: 3"},
    {"grace", 0, OPTION_DURATION, ARG(grace_ms), "DURATION", "between TERM and KILL; default: 30s"},
    {"barrier-timeout", 0, OPTION_DURATION, ARG(barrier_timeout_ms), "DURATION",
     "for late nodes and setup; default: 30m"},
    {"node-timeout", 0, OPTION_DURATION, ARG(node_timeout_ms), "DURATION",
     "until a silent node is lost; default: 30s"},
    {"log-limit", 0, OPTION_SIZE, ARG(log_limit), "SIZE", "kept on each node; default: 256M"},
    MESH_FLAGS,
    {"check", 0, OPTION_TEXT, ARG(check), "quick|full|off", "before a job on several nodes"},
    {0},
};

static int check_flags(const struct args *args, struct dt_err *err)
{
    if (!args->script && args->operands.after_break.count == 0)
        return dt_fail(err, DT_EUSAGE, "--script train.py, or -- COMMAND",
                       "there is nothing to run");
    if (args->nproc_per_node == 0 || args->nproc_per_node > JOB_WORKER_LIMIT)
        return dt_fail(err, DT_EUSAGE, NULL, "--nproc-per-node is from 1 to %d", JOB_WORKER_LIMIT);
    if (args->max_restarts > INT32_MAX)
        return dt_fail(err, DT_EUSAGE, NULL, "--max-restarts is at most %d", INT32_MAX);
    if (args->grace_ms > LONGEST_GRACE_MS)
        return dt_fail(err, DT_EUSAGE, NULL, "--grace is at most 24h");
    if (args->node_timeout_ms < LEAST_NODE_TIMEOUT_MS)
        return dt_fail(err, DT_EUSAGE, NULL, "--node-timeout is at least 3s");
    if (args->barrier_timeout_ms < SECONDS(1))
        return dt_fail(err, DT_EUSAGE, NULL, "--barrier-timeout is at least 1s");
    if (args->log_limit < (int64_t)MIB)
        return dt_fail(err, DT_EUSAGE, NULL, "--log-limit is at least 1M");
    if (args->check && !text_equal(args->check, "quick") && !text_equal(args->check, "full") &&
        !text_equal(args->check, "off"))
        return dt_fail(err, DT_EUSAGE, NULL, "--check takes quick, full or off, not '%s'",
                       args->check);
    return 0;
}

/* An env file holds settings too, and masking "train" or "1000" would spoil the log. */
static bool is_plain_setting(struct pool *pool, const char *assignment)
{
    char *value = pool_string(pool, assignment);
    const char *name = text_split(&value, '=');
    double number;
    bool is_short_word =
        strlen(value) < 8 && (parse_decimal(value, &number) || text_is_name(value, 8));
    return !strcasecmp(value, "true") || !strcasecmp(value, "false") ||
           !strcasecmp(value, "none") || (is_short_word && !name_suggests_secret(name));
}

static int read_secrets(struct args *args, struct strings *secrets, struct strings *masked,
                        struct dt_err *err)
{
    struct pool *pool = &args->pool;
    for (size_t i = 0; i < args->env_files.count; i++)
        if (env_file_read(pool, args->env_files.items[i], secrets, err) < 0)
            return -1;
    for (size_t i = 0; i < secrets->count; i++) {
        const char *value = strchr(secrets->items[i], '=') + 1;
        if (strlen(value) >= SHORTEST_MASKED && !is_plain_setting(pool, secrets->items[i]))
            strings_add(pool, masked, value);
    }
    for (size_t i = 0; i < args->secrets.count; i++) {
        const char *name = args->secrets.items[i], *value = getenv(name);
        if (!*name || name[env_name_length(name)])
            return dt_fail(err, DT_EUSAGE, "export NAME=..., then --secret NAME",
                           "--secret takes a variable's name, and never its value");
        if (!value)
            return dt_fail(err, DT_EUSAGE, "export it first", "--secret: %s is not set", name);
        env_set(pool, secrets, name, "%s", value);
        if (strlen(value) >= SHORTEST_MASKED)
            strings_add(pool, masked, value);
        else
            say_warning("%s is too short to be masked in logs", name);
    }
    return 0;
}

static int read_variables(struct args *args, Dt__JobSpec *spec, struct dt_err *err)
{
    struct strings secrets = {0}, masked = {0}, kept = {0};
    for (size_t i = 0; i < args->env.count; i++) {
        const char *assignment = args->env.items[i];
        size_t length = env_name_length(assignment);
        if (length == 0 || assignment[length] != '=')
            return dt_fail(err, DT_EUSAGE, NULL, "--env takes NAME=VALUE, not '%.*s'",
                           (int)strcspn(assignment, "="), assignment);
    }
    if (read_secrets(args, &secrets, &masked, err) < 0)
        return -1;
    for (size_t i = 0; i < secrets.count; i++) {
        const char *name =
            pool_copy(&args->pool, secrets.items[i], env_name_length(secrets.items[i]));
        if (strlen(secrets.items[i]) > VALUE_LIMIT)
            return dt_fail(err, DT_ELIMIT, "send it as a file", "%s is longer than 128 KiB", name);
        if (!env_get(&args->env, name)) /* the command line overrules a file */
            strings_add(&args->pool, &kept, secrets.items[i]);
    }
    spec->env = args->env.items;
    spec->n_env = args->env.count;
    spec->secrets = kept.items;
    spec->n_secrets = kept.count;
    spec->masked = masked.items;
    spec->n_masked = masked.count;
    return 0;
}

/* "train" for train.py, whether that is the script or a word of the command. */
static char *job_name(struct pool *pool, const char *script, const struct strings *command)
{
    if (!*script)
        script = command_script(command->items, command->count);
    const char *base = path_base(script), *dot = strrchr(base, '.');
    size_t length = dot ? (size_t)(dot - base) : strlen(base);
    return length ? pool_copy(pool, base, MIN(length, 200)) : "job";
}

char *job_spec_new_id(struct pool *pool, const char *name)
{
    char *plain = pool_copy(pool, name, strnlen(name, NAME_IN_ID_LIMIT)), date[32];
    for (char *at = plain; *at; at++)
        if (!isalnum((unsigned char)*at))
            *at = at == plain ? 'x' : '_';
    time_t now = time(NULL);
    struct tm local;
    strftime(date, sizeof date, "%Y%m%d-%H%M%S", localtime_r(&now, &local));
    return pool_printf(pool, "%s-%s-%s", plain, date, text_random_hex(pool, 2));
}

Dt__JobSpec *job_spec_draft(struct args *args, struct bundle *bundle, struct dt_err *err)
{
    struct pool *pool = &args->pool;
    Dt__JobSpec *spec = NEW_MESSAGE(pool, job_spec);
    if (check_flags(args, err) < 0 || read_variables(args, spec, err) < 0 ||
        job_spec_set_mesh(spec, args->mesh, args->mesh_encrypt, err) < 0 ||
        job_spec_set_framework(spec, args->framework, err) < 0 ||
        job_spec_set_watching(pool, spec, &args->metrics, args->notify, err) < 0 ||
        bundle_gather(pool, args->workdir, args->script, bundle, err) < 0 ||
        (args->setup && bundle_setup_hash(pool, bundle, args->setup, &spec->setup_hash, err) < 0))
        return NULL;
    for (size_t i = 0; i < args->env_files.count; i++)
        bundle_leave_out(pool, bundle, args->env_files.items[i], "its variables go as secrets");
    if (args->train_data_gcs)
        strings_add(pool, &args->data, pool_printf(pool, "%s:/data", args->train_data_gcs));
    spec->name = job_name(pool, bundle->script, &args->operands.after_break);
    spec->id = job_spec_new_id(pool, spec->name);
    spec->script = (char *)bundle->script;
    spec->args = args->operands.after_break.items;
    spec->n_args = args->operands.after_break.count;
    spec->setup = args->setup ? (char *)args->setup : "";
    spec->force_setup = args->force_setup;
    spec->results = args->results.items;
    spec->n_results = args->results.count;
    spec->workers = (uint32_t)MAX(args->nproc_per_node, 0);
    spec->max_restarts = (uint32_t)args->max_restarts;
    spec->grace_ms = args->grace_ms < 0 ? DEFAULT_GRACE_MS : args->grace_ms;
    spec->barrier_timeout_ms = args->barrier_timeout_ms;
    spec->node_timeout_ms = args->node_timeout_ms;
    spec->log_limit = (uint64_t)args->log_limit;
    return spec;
}

Dt__JobSpec *job_spec_for_check(struct args *args, struct dt_err *err)
{
    Dt__JobSpec *spec = NEW_MESSAGE(&args->pool, job_spec);
    spec->node_timeout_ms = args->node_timeout_ms;
    bool usable = read_variables(args, spec, err) == 0 &&
                  job_spec_set_mesh(spec, args->mesh, args->mesh_encrypt, err) == 0;
    return usable ? spec : NULL;
}

static int compare_sizes(const void *left, const void *right)
{
    uint64_t a = (*(Dt__File *const *)left)->size, b = (*(Dt__File *const *)right)->size;
    return (a < b) - (a > b);
}

int job_check_size(struct args *args, struct cluster *cluster, const struct bundle *bundle,
                   struct dt_err *err)
{
    uint64_t bytes = file_list_bytes(&bundle->files);
    if ((double)bytes <= cluster->record.accepted_code_bytes + (double)LARGE_CODE)
        return 0;
    size_t count = bundle->files.count;
    Dt__File **by_size = pool_copy(&args->pool, bundle->files.files, count * sizeof(Dt__File *));
    qsort(by_size, count, sizeof(Dt__File *), compare_sizes);
    say_warning("the code in %s is %s. Its largest files, which .dtrainignore can leave out:",
                bundle->folder, format_size(bytes).text);
    for (size_t i = 0; i < MIN(count, LARGEST_SHOWN); i++)
        say("  %9s  %s", format_size(by_size[i]->size).text, by_size[i]->path);
    if (!confirm(args->yes, "Send it to every node?"))
        return dt_fail(err, DT_ECANCELLED, NULL, "nothing was deployed");
    cluster->record.accepted_code_bytes = (double)bytes;
    return cluster->record.provider ? cluster_record_save(cluster->name, &cluster->record, err) : 0;
}
