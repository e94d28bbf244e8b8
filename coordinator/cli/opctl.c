/* The commands of Oracle's `ads opctl`, as our own. */
#include <ctype.h>
#include <string.h>

#include "common/env.h"
#include "common/files.h"
#include "common/text.h"
#include "coordinator/cli/image.h"
#include "coordinator/image/containers.h"
#include "coordinator/image/engine.h"
#include "coordinator/image/image.h"
#include "coordinator/image/project.h"
#include "coordinator/opctl/train_file.h"
#include "coordinator/ui/say.h"

static int mount_keys(struct pool *pool, const char *given, struct container_job *job,
                      struct dt_err *err)
{
    const char *colon = strchr(given, ':');
    if (!colon || colon[1] != '/')
        return dt_fail(err, DT_EUSAGE, NULL,
                       IMAGE_SETTINGS_FILE ": oci_key_mnt must be HERE:/THERE, not '%s'", given);
    const char *here = pool_copy(pool, given, (size_t)(colon - given));
    if (text_after(here, "~/") && env_own("HOME"))
        here = path_join(pool, env_own("HOME"), text_after(here, "~/"));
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
    char *kind = pool_copy(pool, file->framework, strcspn(file->framework, "-"));
    for (char *at = kind; *at; at++)
        *at = (char)toupper((unsigned char)*at);
    *job = (struct container_job){.image = args->image.name,
                                  .source_folder = path_real(pool, args->image.source_folder),
                                  .nodes = 1};
    if (!job->source_folder)
        return dt_fail(err, DT_ENOTFOUND, "-s DIR", "there is no source folder %s",
                       args->image.source_folder);
    STRINGS_ADD(pool, &job->env, "OCI_IAM_TYPE=api_key", "OCI__MODE=MAIN", "OCI__WORKER_COUNT=0",
                pool_printf(pool, "OCI__CODE_DIR=%s", CONTAINER_CODE),
                pool_printf(pool, "OCI__CLUSTER_TYPE=%s", kind),
                pool_printf(pool, "OCI__WORK_DIR=%s", file->work_dir));
    env_put_all(pool, &job->env, file->env.items, file->env.count);
    strings_add(pool, &job->arguments, pool_printf(pool, "--framework=%s", file->framework));
    if (text_ends_with(file->entry_point, ".sh"))
        STRINGS_ADD(pool, &job->arguments, "--no-python", "bash");
    strings_add(
        pool, &job->arguments,
        path_join(pool, *file->entry_point == '/' ? "" : CONTAINER_CODE, file->entry_point));
    strings_add_all(pool, &job->arguments, file->args.items, file->args.count);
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

static int run_job(struct args *args, struct dt_err *err)
{
    struct image_choices *image = &args->image;
    struct train_file file;
    struct container_job job;
    if (!args->file)
        return dt_fail(err, DT_EUSAGE, "dtrain opctl run -f train.yaml -b local",
                       "-f FILE is needed");
    if (!args->backend || text_equal(args->backend, "job"))
        return dt_fail(err, DT_EUNSUPPORTED, "-b local",
                       "this dtrain has no OCI provider, which -b job needs");
    if (!text_equal(args->backend, "local"))
        return dt_fail(err, DT_EUSAGE, NULL, "-b takes local or job, not '%s'", args->backend);
    if (train_file_read(&args->pool, args->file, &file, err) < 0)
        return -1;
    image->name = image->name ? image->name : file.image;
    if (image_settle(&args->pool, image, err) < 0 || translate(args, &file, &job, err) < 0)
        return -1;
    if (args->dry_run) {
        print_plan(args, &file, &job);
        return 0;
    }
    if (!(job.engine = engine_find(err)) ||
        (image->skips_build ? image_remember(image, err) : image_build(job.engine, image, err)) < 0)
        return -1;
    if (file.nodes > 1)
        say("as with ads, -b local runs one container; `dtrain launch -b local -n %lld` runs them "
            "all",
            (long long)file.nodes);
    return containers_run(&job, err);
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
    {"backend", 'b', OPTION_TEXT, ARG(backend), "local", "run: in one container on this machine"},
    {"nobuild", 0, OPTION_SWITCH, ARG(image.skips_build), NULL, "run: use the image as it is"},
    {"nopush", 0, OPTION_SWITCH, ARG(image.skips_push), NULL,
     "run: as -b local never pushes anyway"},
    {"dry-run", 0, OPTION_SWITCH, ARG(dry_run), NULL, "run: show what would be run, and stop"},
    {"framework", 0, OPTION_TEXT, ARG(framework), "NAME", "init: as for `dtrain init`"},
    {"version", 'v', OPTION_TEXT, ARG(params), "v1", "init: of no effect"},
    {0},
};

const struct command opctl_command = {
    .name = "opctl",
    .operands = "(run | distributed-training (init | build-image | publish-image))",
    .summary = "the commands and files of Oracle's `ads opctl`",
    .example = "dtrain opctl run -f train.yaml -b local",
    .flags = {flags, image_flags},
    .most_words = 2,
    .spellings = image_spellings,
    .run = opctl,
};
