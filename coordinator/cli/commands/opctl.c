/* The commands of Oracle's `ads opctl`, as our own. */
#include <string.h>
#include <unistd.h>

#include "common/env.h"
#include "common/files.h"
#include "common/text.h"
#include "coordinator/cli/commands/all.h"
#include "coordinator/cli/commands/image.h"
#include "coordinator/cli/platform/platform.h"
#include "coordinator/image/containers.h"
#include "coordinator/image/engine.h"
#include "coordinator/image/image.h"
#include "coordinator/image/project.h"
#include "coordinator/job/job_spec.h"
#include "coordinator/opctl/job.h"
#include "coordinator/platforms/cloud/kept_results.h"
#include "coordinator/platforms/oci/oci.h"
#include "coordinator/submit/submit.h"
#include "coordinator/ui/say.h"

static int mount_keys(struct pool *pool, const char *given, struct container_job *job,
                      struct dt_err *err)
{
    const char *colon = strchr(given, ':');
    if (!colon || colon[1] != '/')
        return dt_fail(err, DT_EUSAGE, NULL,
                       IMAGE_SETTINGS_FILE ": oci_key_mnt must be HERE:/THERE, not '%s'", given);
    const char *here = path_with_home(pool, pool_copy(pool, given, (size_t)(colon - given)));
    const char *real = path_real(pool, here);
    if (real)
        strings_add(pool, &job->mounts, pool_printf(pool, "%s%s", real, colon));
    else
        say("there is no %s, so the container gets no OCI keys", here);
    return 0;
}

static int translate(struct args *args, const struct train_file *file, struct container_job *job,
                     struct dt_err *err)
{
    struct pool *pool = &args->pool;
    *job = (struct container_job){.image = args->image.name,
                                  .source_folder = path_real(pool, args->image.source_folder),
                                  .nodes = 1};
    if (!job->source_folder)
        return dt_fail(err, DT_ENOTFOUND, "-s DIR", "there is no source folder %s",
                       args->image.source_folder);
    STRINGS_ADD(pool, &job->env, "OCI_IAM_TYPE=api_key", "OCI__WORKER_COUNT=0");
    opctl_add_command(pool, file, &job->env, &job->arguments);
    return mount_keys(pool, args->image.key_mount, job, err);
}

static void print_plan(struct args *args, const struct train_file *file,
                       const struct container_job *job)
{
    struct pool *pool = &args->pool;
    const struct {
        const char *name;
        const struct strings *values;
    } lists[] = {{"mount", &job->mounts}, {"env", &job->env}, {"argument", &job->arguments}};
    printf("image: %s\ndockerfile: %s\nsource: %s\nnodes: %lld\n", job->image,
           text_printable(pool, args->image.dockerfile), text_printable(pool, job->source_folder),
           (long long)file->nodes);
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (size_t k = 0; k < lists[i].values->count; k++)
            printf("%s: %s\n", lists[i].name, text_printable(pool, lists[i].values->items[k]));
}

/* The synced folder is one of this machine's, so that what the script saves outlives it. */
static int run_with_synced_folder(struct pool *pool, const struct train_file *file,
                                  struct container_job *job, struct dt_err *err)
{
    const char *inside = train_file_variable(file, "OCI__SYNC_DIR");
    inside =
        inside ? inside : engine_image_variable(pool, job->engine, job->image, "OCI__SYNC_DIR");
    if (!inside || *inside != '/' || file_path_is_within(CONTAINER_CODE, inside))
        return containers_run(job, err);
    const char *folder = path_join(pool, RESULTS_FOLDER, job_spec_new_id(pool, "opctl"));
    if (folder_make(folder, 0777, err) < 0)
        return -1;
    strings_add(pool, &job->mounts,
                pool_printf(pool, "%s:%s", path_absolute(pool, folder), inside));
    int code = containers_run(job, err);
    if (rmdir(folder) == 0)
        rmdir(RESULTS_FOLDER);
    else
        say("what the script saved in %s is in %s", inside, folder);
    return code;
}

static int run_here(struct args *args, const struct train_file *file, struct dt_err *err)
{
    struct image_choices *image = &args->image;
    struct container_job job;
    if (translate(args, file, &job, err) < 0)
        return -1;
    if (args->settings.dry_run) {
        print_plan(args, file, &job);
        return 0;
    }
    if (!(job.engine = engine_find(err)) ||
        (image->skips_build ? image_remember(image, err) : image_build(job.engine, image, err)) < 0)
        return -1;
    if (file->nodes > 1)
        say("as with ads, -b local runs one container; `dtrain launch -b local -n %lld` runs them "
            "all",
            (long long)file->nodes);
    return run_with_synced_folder(&args->pool, file, &job, err);
}

static int print_ids(const struct args *args, const struct train_file *file,
                     const struct platform_job *job)
{
    const struct oci_run *run = job->detail;
    const char *const ids[][2] = {{"jobId", run->job_ocid},
                                  {"mainJobRunId", job->handle},
                                  {"workDir", file->work_dir},
                                  {"results", job->results ? job->results : ""},
                                  {"id", job->id}};
    AUTO(pool_free) struct pool pool = {0};
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        json_add_text(json, ids[i][0], ids[i][1]);
        if (!args->settings.json && *ids[i][1])
            printf("%s: %s\n", ids[i][0], text_printable(&pool, ids[i][1]));
    }
    if (args->settings.json)
        json_print(json);
    return 0;
}

static int keep_results(struct args *args, const struct train_file *file, struct platform *platform,
                        struct submission *submission, struct dt_err *err)
{
    const char *store = args->settings.results_store ? args->settings.results_store
                                                     : opctl_choose_store(&args->pool, file);
    if (cloud_check(platform, store, submission, err) < 0)
        return -1;
    if (kept_results_are_declined(store)) {
        say("as asked, the job's files are not synced to a bucket");
        return 0;
    }
    if (kept_results_place(platform, store, submission, err) < 0) {
        if (!dt_err_is_transient(err))
            dt_err_hint(err, "name a bucket in workDir, or in WORKSPACE and WORKSPACE_PREFIX");
        return -1;
    }
    /* With ads, only the job itself needs access to it. */
    if (store && kept_results_probe(platform, submission, err) < 0)
        say_warning("%s; `dtrain fetch` needs to, and the job fails at its start if there is no "
                    "such bucket",
                    err->msg);
    say("the results are kept in %s", submission->results);
    return 0;
}

static int run_on_oci(struct args *args, const struct train_file *file, struct dt_err *err)
{
    struct pool *pool = &args->pool;
    struct platform platform;
    struct platform_job job;
    struct settings target = args->settings;
    target.project = file->project;
    target.compartment = file->compartment;
    struct submission submission = {.id =
                                        job_spec_new_id(pool, file->title ? file->title : "opctl"),
                                    .is_dry = args->settings.dry_run};
    if (opctl_describe(pool, file, args->image.name, &submission, err) < 0)
        return dt_wrap(err, "%s", args->file);
    if (args->settings.max_hours > 0)
        submission.time_limit_ms = (int64_t)(args->settings.max_hours * (double)MINUTES(60));
    if (platform_open(&platform, &oci_platform, pool, &target, err) < 0 ||
        keep_results(args, file, &platform, &submission, err) < 0 ||
        (!args->settings.dry_run && opctl_prepare_image(&args->image, err) < 0) ||
        submit_job(&platform, &submission, &job, err) < 0)
        return -1;
    if (args->settings.dry_run)
        return 0;
    say("the job is submitted; `dtrain logs -f%s%s` follows it",
        args->settings.cluster ? " --cluster " : "",
        args->settings.cluster ? args->settings.cluster : "");
    return print_ids(args, file, &job);
}

/* NAME=VALUE, or a NAME that has its value here. */
static int add_variables(struct args *args, struct train_file *file, struct dt_err *err)
{
    for (size_t i = 0; i < args->settings.env.count; i++) {
        char *value = pool_string(&args->pool, args->settings.env.items[i]);
        const char *name = text_trim(text_split(&value, '='));
        if (!*name || name[env_name_length(name)] || !(value || env_own(name)))
            return dt_fail(err, DT_EUSAGE, NULL,
                           "--env-var takes NAME=VALUE or a variable that is set, not '%s'", name);
        env_set(&args->pool, &file->env, name, "%s", value ? value : env_own(name));
    }
    return 0;
}

static int run_job(struct args *args, struct dt_err *err)
{
    struct train_file file;
    bool is_local = args->settings.backend && text_equal(args->settings.backend, "local");
    if (!args->file)
        return dt_fail(err, DT_EUSAGE, "dtrain opctl run -f train.yaml", "-f FILE is needed");
    if (train_file_read(&args->pool, args->file, &file, err) < 0 ||
        add_variables(args, &file, err) < 0 || opctl_check_variables(&file, err) < 0)
        return -1;
    for (size_t i = 0; i < file.unread.count; i++)
        say_warning("%s: %s", args->file, file.unread.items[i]);
    if (is_local && (file.extras.mount_count || args->settings.max_hours > 0))
        say_warning("-b local has no storageMount, and no --max-hours");
    file.title = args->job_name ? args->job_name : file.title;
    args->image.name = args->image.name ? args->image.name : file.image;
    if (image_settle(&args->pool, &args->image, err) < 0)
        return -1;
    return (is_local ? run_here : run_on_oci)(args, &file, err);
}

/* Does what one of dtrain's own commands does, to the job that ads would take. */
static int act_on_job(struct args *args, const struct command *command, struct dt_err *err)
{
    const struct strings *words = &args->operands.words;
    const char *ocid = words->count > 1 ? words->items[1] : args->settings.job;
    if (!ocid && args->file && !(ocid = info_file_read_job(&args->pool, args->file, err)))
        return -1;
    struct settings target = args->settings;
    struct platform platform;
    struct platform_job job;
    target.compartment = ocid; /* which names the realm, until the job's own is known */
    if (platform_open(&platform, &oci_platform, &args->pool, &target, err) < 0 ||
        (ocid && oci_find_run(&platform, ocid, &job, err) < 0))
        return -1;
    args->settings.job = ocid ? job.handle : NULL;
    args->follow = true;
    return command->at_platform(args, &platform, err);
}

static int init(struct args *args, struct dt_err *err)
{
    const char *framework =
        args->settings.framework ? args->settings.framework : args->file; /* ads has -f for both */
    return framework ? project_write(framework, FOR_OPCTL, err)
                     : dt_fail(err, DT_EUSAGE, NULL, "--framework is needed");
}

static int distributed_training(struct args *args, struct dt_err *err)
{
    static const char *const verbs[] = {"init",   "build-image", "publish-image",
                                        "cancel", "show-config", NULL};
    struct strings *words = &args->operands.words;
    *words = (struct strings){words->items + 1, words->count - 1};
    if (command_choose_verb(args, verbs, err) < 0)
        return -1;
    const char *verb = words->items[0], *operand = words->count > 1 ? words->items[1] : NULL;
    if (text_equal(verb, "cancel") || text_equal(verb, "show-config"))
        return act_on_job(args, text_equal(verb, "cancel") ? &stop_command : &status_command, err);
    if (text_equal(verb, "publish-image")) {
        args->image.name = operand ? operand : args->image.name;
        return publish_as_asked(args, err);
    }
    if (operand)
        return dt_fail(err, DT_EUSAGE, NULL, "unexpected argument '%s'", operand);
    return (text_equal(verb, "init") ? init : build_as_asked)(args, err);
}

static int opctl(struct args *args, struct dt_err *err)
{
    static const char *const verbs[] = {"run", "watch", "cancel", "distributed-training", NULL};
    const struct strings *words = &args->operands.words;
    if (command_choose_verb(args, verbs, err) < 0)
        return -1;
    if (args->auth && !text_equal(args->auth, "api_key") &&
        !text_equal(args->auth, "security_token"))
        return dt_fail(err, DT_EUSAGE, "--oci-profile NAME, of a profile with a key or a session",
                       "--auth is api_key or security_token, not '%s'", args->auth);
    const char *verb = words->items[0];
    if (text_equal(verb, "distributed-training"))
        return distributed_training(args, err);
    size_t most = text_equal(verb, "run") ? 1 : 2;
    if (words->count > most)
        return dt_fail(err, DT_EUSAGE, NULL, "unexpected argument '%s'", words->items[most]);
    if (text_equal(verb, "run"))
        return run_job(args, err);
    return act_on_job(args, text_equal(verb, "watch") ? &logs_command : &stop_command, err);
}

static const struct option_spec flags[] = {
    {"file", 'f', OPTION_TEXT, ARG(file), "FILE",
     "run: train.yaml; cancel, show-config: what run printed"},
    {"nobuild", 0, OPTION_SWITCH, ARG(image.skips_build), NULL, "run: use the image as it is"},
    {"nopush", 0, OPTION_SWITCH, ARG(image.skips_push), NULL,
     "run: build, but use the image that the registry has"},
    {"job-name", 0, OPTION_TEXT, ARG(job_name), "NAME", "run: in place of the file's"},
    {"auth", 'a', OPTION_TEXT, ARG(auth), "api_key|security_token", "the profile says which"},
    {"debug", 'd', OPTION_SWITCH, ARG(unused.is_on), NULL, "of no effect"},
    {"version", 'v', OPTION_TEXT, ARG(unused.text), "v1", "init: of no effect"},
    {0},
};

const struct command opctl_command = {
    .name = "opctl",
    .operands = "(run | watch [OCID] | cancel [OCID] | distributed-training (init | build-image | "
                "publish-image | cancel | show-config))",
    .summary = "the commands and files of Oracle's `ads opctl`",
    .example = "dtrain opctl run -f train.yaml -i",
    .settings = {.names = "backend dry-run env max-hours results-store job oci-config oci-profile "
                          "framework json"},
    .flags = {flags, image_flags},
    .most_words = 3,
    .spellings = image_spellings,
    .run = opctl,
};
