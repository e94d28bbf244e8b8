/* The commands of Oracle's `ads opctl`, as our own. */
#include <string.h>

#include "common/env.h"
#include "common/files.h"
#include "common/text.h"
#include "coordinator/cli/image.h"
#include "coordinator/cli/job_spec.h"
#include "coordinator/image/containers.h"
#include "coordinator/image/engine.h"
#include "coordinator/image/image.h"
#include "coordinator/image/project.h"
#include "coordinator/opctl/job.h"
#include "coordinator/providers/oci/oci.h"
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
    STRINGS_ADD(pool, &job->env, "OCI_IAM_TYPE=api_key", "OCI__MODE=MAIN", "OCI__WORKER_COUNT=0");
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

static int run_here(struct args *args, const struct train_file *file, struct dt_err *err)
{
    struct image_choices *image = &args->image;
    struct container_job job;
    if (translate(args, file, &job, err) < 0)
        return -1;
    if (args->dry_run) {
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
    return containers_run(&job, err);
}

static int print_ids(const struct args *args, const struct train_file *file,
                     const struct remote_job *job)
{
    const struct oci_run *run = job->detail;
    const char *const ids[][2] = {{"jobId", run->job_ocid},
                                  {"mainJobRunId", job->handle},
                                  {"workDir", file->work_dir},
                                  {"id", job->id}};
    AUTO(pool_free) struct pool pool = {0};
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        json_add_text(json, ids[i][0], ids[i][1]);
        if (!args->json && *ids[i][1])
            printf("%s: %s\n", ids[i][0], text_printable(&pool, ids[i][1]));
    }
    if (args->json)
        json_print(json);
    return 0;
}

static int run_on_oci(struct args *args, const struct train_file *file, struct dt_err *err)
{
    struct pool *pool = &args->pool;
    struct job_provider provider;
    struct remote_job job;
    struct venue venue = {.project = file->project, .compartment = file->compartment};
    struct submission submission = {
        .id = job_spec_new_id(pool, file->title ? file->title : "opctl"), .is_dry = args->dry_run};
    if (opctl_describe(pool, file, args->image.name, &submission, err) < 0)
        return dt_wrap(err, "%s", args->file);
    if (job_provider_open(&provider, &oci_provider, pool, args->cluster, venue, err) < 0 ||
        (!args->dry_run && opctl_prepare_image(&args->image, err) < 0) ||
        submit_job(&provider, &submission, &job, err) < 0)
        return -1;
    if (args->dry_run)
        return 0;
    say("the job is submitted; `dtrain logs -f%s%s` follows it", args->cluster ? " --cluster " : "",
        args->cluster ? args->cluster : "");
    return print_ids(args, file, &job);
}

static int run_job(struct args *args, struct dt_err *err)
{
    struct train_file file;
    bool is_local = args->backend && text_equal(args->backend, "local");
    if (!args->file)
        return dt_fail(err, DT_EUSAGE, "dtrain opctl run -f train.yaml", "-f FILE is needed");
    if (args->backend && !is_local && !text_equal(args->backend, "job"))
        return dt_fail(err, DT_EUSAGE, NULL, "-b takes local or job, not '%s'", args->backend);
    if (train_file_read(&args->pool, args->file, &file, err) < 0)
        return -1;
    args->image.name = args->image.name ? args->image.name : file.image;
    if (image_settle(&args->pool, &args->image, err) < 0)
        return -1;
    return (is_local ? run_here : run_on_oci)(args, &file, err);
}

static int opctl(struct args *args, struct dt_err *err)
{
    struct strings *words = &args->operands.words;
    int verb =
        command_choose_verb(args, (const char *[]){"run", "distributed-training", NULL}, err);
    if (verb == 0 && words->count > 1)
        return dt_fail(err, DT_EUSAGE, NULL, "unexpected argument '%s'", words->items[1]);
    if (verb <= 0)
        return verb < 0 ? -1 : run_job(args, err);
    *words = (struct strings){words->items + 1, words->count - 1};
    verb = command_choose_verb(args, (const char *[]){"init", "build-image", "publish-image", NULL},
                               err);
    if (verb)
        return verb < 0 ? -1 : (verb == 1 ? build_as_asked : publish_as_asked)(args, err);
    const char *framework =
        args->framework ? args->framework : args->file; /* ads has -f for both */
    return framework ? project_write(framework, FOR_OPCTL, err)
                     : dt_fail(err, DT_EUSAGE, NULL, "--framework is needed");
}

static const struct option_spec flags[] = {
    {"file", 'f', OPTION_TEXT, ARG(file), "FILE", "run: the job's train.yaml"},
    {"backend", 'b', OPTION_TEXT, ARG(backend), "job|local",
     "run: on OCI, the default, or in one container here"},
    {"nobuild", 0, OPTION_SWITCH, ARG(image.skips_build), NULL, "run: use the image as it is"},
    {"nopush", 0, OPTION_SWITCH, ARG(image.skips_push), NULL,
     "run: build, but use the image that the registry has"},
    {"dry-run", 0, OPTION_SWITCH, ARG(dry_run), NULL, "run: show what would be run, and stop"},
    {"framework", 0, OPTION_TEXT, ARG(framework), "NAME", "init: as for `dtrain init`"},
    {"version", 'v', OPTION_TEXT, ARG(params), "v1", "init: of no effect"},
    {0},
};

const struct command opctl_command = {
    .name = "opctl",
    .operands = "(run | distributed-training (init | build-image | publish-image))",
    .summary = "the commands and files of Oracle's `ads opctl`",
    .example = "dtrain opctl run -f train.yaml -i",
    .flags = {flags, image_flags},
    .most_words = 2,
    .spellings = image_spellings,
    .run = opctl,
};
