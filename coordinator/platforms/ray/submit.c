/* A job's package and request: for our driver, or for a script that is a Ray driver itself. */
#include "coordinator/platforms/ray/ray.h"

#include <sodium.h>
#include <string.h>

#include "common/env.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/base/agent_binary.h"
#include "coordinator/ui/say.h"
#include "proto/token.h"

#define KEEPING_RESULTS_S 600 /* after the grace, until Ray kills a driver that was stopped */
#define PYTHON "\"$(command -v python || echo python3)\""
#define BASH "\"$(command -v bash || echo sh)\""

extern const char ray_driver_script[];

static bool is_bare(const struct submission *job)
{
    return job->spec->framework == DT__FRAMEWORK__FRAMEWORK_RAY;
}

static void add_variables(struct pool *pool, cJSON *object, char *const *assignments, size_t count,
                          bool is_hidden)
{
    for (size_t i = 0; i < count; i++) {
        size_t length = env_name_length(assignments[i]);
        const char *name = pool_copy(pool, assignments[i], length);
        cJSON_DeleteItemFromObjectCaseSensitive(object, name);
        cJSON_AddStringToObject(object, name, is_hidden ? "***" : assignments[i] + length + 1);
    }
}

/* Secrets go in the package, since Ray shows a job's settings to all who list jobs. */
static cJSON *describe_for_driver(struct platform *platform, const struct submission *job)
{
    const Dt__JobSpec *spec = job->spec;
    cJSON *json = cJSON_CreateObject();
    json_add_text(json, "id", job->id);
    json_add_text(json, "cluster", platform->cluster);
    cJSON_AddStringToObject(json, "shared", platform->target.shared ? platform->target.shared : "");
    json_add_number(json, "nodes", (double)job->nodes);
    json_add_number(json, "gpus", (double)job->requirements.gpus);
    json_add_number(json, "cpus", job->settings.cpus > 0 ? job->settings.cpus : 1);
    json_add_number(json, "max_restarts", spec->max_restarts);
    json_add_number(json, "patience_s", (double)spec->barrier_timeout_ms / 1000);
    json_add_number(json, "time_limit_s", (double)job->time_limit_ms / 1000);
    json_add_text(json, "set_aside", job->is_fresh ? spec->checkpoints->folder : NULL);
    cJSON *arguments = cJSON_AddArrayToObject(json, "arguments");
    for (size_t i = 0; i < job->arguments.count; i++)
        cJSON_AddItemToArray(arguments, cJSON_CreateString(job->arguments.items[i]));
    cJSON *env = json_add_object(json, "env");
    add_variables(platform->pool, env, job->env.items, job->env.count, false);
    add_variables(platform->pool, env, spec->secrets, spec->n_secrets, job->is_dry);
    cJSON_AddStringToObject(env, TOKEN_VARIABLE, job->token);
    cJSON *executables = cJSON_AddArrayToObject(json, "executables"),
          *links = json_add_object(json, "links");
    for (size_t i = 0; i < job->bundle->files.count; i++) {
        const Dt__File *file = job->bundle->files.files[i];
        if (file->kind == DT__FILE_KIND__FILE_LINK)
            cJSON_AddStringToObject(links, file->path, file->target);
        else if (file->kind == DT__FILE_KIND__FILE_REGULAR && file->mode & 0100)
            cJSON_AddItemToArray(executables, cJSON_CreateString(file->path));
    }
    return json;
}

static char *print_json(struct pool *pool, const cJSON *json)
{
    char *printed = cJSON_Print(json), *copy = pool_string(pool, printed ? printed : "");
    cJSON_free(printed);
    return copy;
}

static const char *entrypoint(struct pool *pool, const struct submission *job)
{
    const Dt__JobSpec *spec = job->spec;
    struct strings words = {0};
    if (!is_bare(job))
        return "exec " PYTHON " " RAY_OWN_FOLDER "/driver.py";
    const char *script = text_shell_quote(pool, path_join(pool, ".", spec->script));
    const Dt__File *file = file_list_find(&job->bundle->files, spec->script);
    if (!*spec->script)
        strings_add(pool, &words, "exec");
    else if (!text_ends_with(spec->script, ".py") && file && file->mode & 0100)
        STRINGS_ADD(pool, &words, "chmod +x", script, "&& exec", script); /* zips keep no modes */
    else
        STRINGS_ADD(pool, &words, "exec", text_ends_with(spec->script, ".sh") ? BASH : PYTHON,
                    script);
    for (size_t i = 0; i < spec->n_args; i++)
        strings_add(pool, &words, text_shell_quote(pool, spec->args[i]));
    return strings_join(pool, &words, " ");
}

static const char *describe_request(struct platform *platform, const struct submission *job,
                                    const char *package)
{
    struct pool *pool = platform->pool;
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "entrypoint", entrypoint(pool, job));
    json_add_text(json, "submission_id", job->id);
    cJSON *runtime = json_add_object(json, "runtime_env");
    json_add_text(runtime, "working_dir", pool_printf(pool, "gcs://%s", package));
    cJSON *env = json_add_object(runtime, "env_vars");
    int64_t wait_s = (job->spec->grace_ms + 999) / 1000 + (is_bare(job) ? 0 : KEEPING_RESULTS_S);
    json_add_text(env, "RAY_JOB_STOP_WAIT_TIME_S", pool_printf(pool, "%lld", (long long)wait_s));
    if (is_bare(job))
        add_variables(pool, env, job->env.items, job->env.count, false);
    cJSON *metadata = json_add_object(json, "metadata");
    json_add_text(metadata, "dtrain_format", "1");
    json_add_text(metadata, "dtrain_cluster", platform->cluster);
    json_add_text(metadata, "dtrain_nodes",
                  pool_printf(pool, "%lld", is_bare(job) ? 0 : (long long)job->nodes));
    cJSON_AddStringToObject(metadata, "dtrain_store", job->store ? job->store : "");
    return print_json(pool, json);
}

static int refuse_what_needs_agents(const struct submission *job, struct dt_err *err)
{
    const Dt__JobSpec *spec = job->spec;
    bool has_data = false;
    for (size_t i = 0;
         i < job->arguments.count && !text_after(job->arguments.items[i], "--rdzv-id="); i++)
        has_data |= text_after(job->arguments.items[i], "--data=") != NULL;
    const char *flag = spec->n_secrets      ? "--secret or --env-file"
                       : has_data           ? "--data"
                       : job->store         ? "--checkpoint-store"
                       : job->time_limit_ms ? "--max-hours"
                                            : NULL;
    if (flag)
        return dt_fail(
            err, DT_EUSAGE, "the script's own runtime_env and RunConfig",
            "with --framework ray the script is Ray's driver, and no agent is there for %s", flag);
    if (*spec->setup || spec->checkpoints)
        say("with --framework ray the script is Ray's driver, so --setup and --checkpoint-dir are "
            "of no effect");
    return 0;
}

static int pack(struct platform *platform, const struct submission *job, const char **settings,
                struct buf *zip, struct dt_err *err)
{
    if (is_bare(job))
        return refuse_what_needs_agents(job, err) < 0 ? -1
                                                      : ray_pack(job->bundle, NULL, 0, zip, err);
    AUTO(json_free) cJSON *json = describe_for_driver(platform, job);
    *settings = print_json(platform->pool, json);
    struct ray_extra extras[4] = {
        {RAY_OWN_FOLDER "/driver.py", ray_driver_script, strlen(ray_driver_script)},
        {RAY_OWN_FOLDER "/job.json", *settings, strlen(*settings)},
    };
    size_t count = 2;
    EACH_AGENT_BINARY (agent) /* each node takes the one for its processor */
        extras[count++] = (struct ray_extra){
            pool_printf(platform->pool, RAY_OWN_FOLDER "/agent for %s", agent->platform),
            agent->data, agent->size};
    return ray_pack(job->bundle, extras, count, zip, err);
}

/* Asking first also keeps Ray from collecting the package before the job is there. */
static int upload(struct platform *platform, const char *path, const struct buf *zip,
                  struct dt_err *err)
{
    if (ray_call(platform, "GET", path, (struct ray_body){0}, NULL, err) == 0)
        return 0;
    if (err->code != DT_ENOTFOUND)
        return -1;
    say("sending the code, %s", format_size(zip->len).text);
    return ray_call(platform, "PUT", path,
                    (struct ray_body){zip->data, zip->len, "application/zip"}, NULL, err);
}

int ray_submit(struct platform *platform, const struct submission *submission,
               struct platform_job *out, struct dt_err *err)
{
    struct pool *pool = platform->pool;
    AUTO(buf_free) struct buf zip = {0};
    const char *settings = NULL, *address = platform->target.address;
    if (pack(platform, submission, &settings, &zip, err) < 0)
        return -1;
    uint8_t hash[crypto_generichash_BYTES_MIN];
    crypto_generichash(hash, sizeof hash, (const uint8_t *)buf_text(&zip), zip.len, NULL, 0);
    const char *package = pool_printf(pool, "_ray_pkg_%s.zip", text_hex(pool, hash, sizeof hash));
    const char *path = pool_printf(pool, "/api/packages/gcs/%s", package);
    const char *request = describe_request(platform, submission, package);
    if (submission->is_dry) {
        printf("PUT %s%s\n%s, with %zu file%s of code%s%s\n\nPOST %s/api/jobs/\n%s\n", address,
               path, format_size(zip.len).text, submission->bundle->files.count,
               text_plural(submission->bundle->files.count),
               settings ? ", the agent, its driver, and " RAY_OWN_FOLDER "/job.json:\n" : "",
               settings ? settings : "", address, request);
        return 0;
    }
    /* Ray refuses an id that it has, so sending it again makes no second job. */
    if (upload(platform, path, &zip, err) < 0 ||
        (ray_call(platform, "POST", "/api/jobs/", (struct ray_body){.data = request}, NULL, err) <
             0 &&
         err->code != DT_EEXISTS))
        return -1;
    *out = (struct platform_job){submission->id,
                                 platform->cluster,
                                 submission->id,
                                 .nodes = submission->nodes,
                                 .store = submission->store,
                                 .is_bare = is_bare(submission)};
    return 0;
}
