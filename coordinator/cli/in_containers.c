/* From launch's flags to those of containers and their agents. */
#include "coordinator/cli/in_containers.h"

#include <string.h>

#include "common/env.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/image/containers.h"
#include "coordinator/image/engine.h"
#include "coordinator/image/image.h"
#include "coordinator/job/agent_arguments.h"
#include "coordinator/job/job_spec.h"
#include "coordinator/job/keeping.h"
#include "coordinator/ui/say.h"
#include "storage/data_set.h"

enum {
    CONTAINER_LIMIT = 64
};

static void lend_file(struct pool *pool, struct container_job *job, const char *variable,
                      const char *in_home)
{
    const char *home = env_own("HOME");
    const char *path = env_own(variable) ? env_own(variable)
                       : home && in_home ? path_join(pool, home, in_home)
                                         : NULL;
    if (!path || !(path = path_real(pool, path)))
        return;
    strings_add(pool, &job->mounts, pool_printf(pool, "%s:/credentials/%s:ro", path, variable));
    env_set(pool, &job->env, variable, "/credentials/%s", variable);
}

/* They are on the user's own machine, so they may have the user's own credentials. */
static void lend_credentials(struct pool *pool, struct container_job *job)
{
    static const char *const beginnings[] = {
        "AWS_", "HF_TOKEN=", "HF_ENDPOINT=", "STORAGE_EMULATOR_HOST=", "GCE_METADATA_HOST="};
    struct strings own = env_own_list(pool);
    for (size_t i = 0; i < own.count; i++)
        for (size_t k = 0; k < COUNT_OF(beginnings); k++)
            if (text_after(own.items[i], beginnings[k]) && !strstr(own.items[i], "_FILE=") &&
                !text_after(own.items[i], "AWS_CA_BUNDLE="))
                strings_add(pool, &job->secrets, own.items[i]);
    lend_file(pool, job, "AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials");
    lend_file(pool, job, "AWS_CONFIG_FILE", ".aws/config");
    lend_file(pool, job, "AWS_CA_BUNDLE", NULL);
    lend_file(pool, job, "GOOGLE_APPLICATION_CREDENTIALS",
              ".config/gcloud/application_default_credentials.json");
    lend_file(pool, job, "HF_TOKEN_PATH", ".cache/huggingface/token");
}

/* A folder is mounted, and so need not be copied. */
static int add_data(struct args *args, struct container_job *job, struct dt_err *err)
{
    struct pool *pool = &args->pool;
    bool needs_credentials = args->checkpoints.store;
    for (size_t i = 0; i < args->data.count; i++) {
        const Dt__DataSet *set = data_set_parse(pool, args->data.items[i], err);
        if (!set)
            return -1;
        if (store_is_address(set->source)) {
            strings_add(pool, &job->arguments, pool_printf(pool, "--data=%s", args->data.items[i]));
            needs_credentials = true;
            continue;
        }
        const char *real = path_real(pool, set->source), *there = set->destination;
        struct stat info;
        if (!real || stat(real, &info) < 0)
            return dt_fail_errno(err, "--data: cannot open %s", set->source);
        const char *inside = path_below(job->source_folder, real);
        if (!*there || !S_ISDIR(info.st_mode))
            there = path_join(pool, there, inside && !*there ? inside : path_base(real));
        there = path_join(pool, *there == '/' ? "" : CONTAINER_CODE, there);
        strings_add(pool, &job->mounts, pool_printf(pool, "%s:%s:ro", real, there));
    }
    if (needs_credentials)
        lend_credentials(pool, job);
    return 0;
}

static int choose_image(struct args *args, struct container_job *job, struct dt_err *err)
{
    if ((job->image = args->requirements.image))
        return 0;
    if (image_settle(&args->pool, &args->image, err) < 0)
        return -1;
    job->image = args->image.name;
    if (args->dry_run || engine_has_image(job->engine, job->image))
        return 0;
    if (!file_exists(args->image.dockerfile))
        return dt_fail(err, DT_EUSAGE, "--image IMAGE, or `dtrain init`",
                       "there is no image, and no Dockerfile to build one from");
    return image_build(job->engine, &args->image, err);
}

int launch_in_containers(struct args *args, struct dt_err *err)
{
    struct pool *pool = &args->pool;
    struct container_job job = {.workers = MAX(args->nproc_per_node, 0)};
    if (!text_equal(args->backend, "local"))
        return dt_fail(err, DT_EUSAGE, "--provider, to run elsewhere",
                       "-b takes only local, not '%s'", args->backend);
    const char *nodes = args->nodes ? args->nodes : "1";
    if (!parse_count(pool_copy(pool, nodes, strcspn(nodes, ":")), &job.nodes) || job.nodes < 1 ||
        job.nodes > CONTAINER_LIMIT)
        return dt_fail(err, DT_EUSAGE, NULL, "with -b local, -n is from 1 to %d", CONTAINER_LIMIT);
    if (args->detach || args->fresh || args->resume_from || args->json)
        return dt_fail(err, DT_EUSAGE, NULL,
                       "-b local takes none of --detach, --fresh, --resume-from and --json");
    AUTO(bundle_close) struct bundle bundle = {.folder_fd = -1};
    Dt__JobSpec *spec = job_spec_draft(args, &bundle, err);
    if (!spec || keeping_apply(args, AGENTS_ALONE, spec, &bundle, err) < 0 ||
        agent_check_store(spec, err) < 0)
        return -1;
    job.source_folder = bundle.folder;
    agent_secrets_add(pool, spec);
    strings_add_all(pool, &job.env, spec->env, spec->n_env);
    strings_add_all(pool, &job.secrets, spec->secrets, spec->n_secrets);
    if (add_data(args, &job, err) < 0 || !(job.engine = engine_find(err)) ||
        choose_image(args, &job, err) < 0)
        return -1;
    agent_arguments_add(args, spec, ".", &job.arguments);
    say("%s %lld container%s of %s, with %s at " CONTAINER_CODE "%s",
        args->dry_run ? "would run" : "running", (long long)job.nodes,
        text_plural((size_t)job.nodes), job.image, job.source_folder,
        *spec->setup ? "; the image stands in for --setup" : "");
    return args->dry_run ? 0 : containers_run(&job, err);
}
