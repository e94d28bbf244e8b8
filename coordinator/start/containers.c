#include "coordinator/start/containers.h"

#include <string.h>

#include "common/env.h"
#include "common/text.h"
#include "coordinator/image/containers.h"
#include "coordinator/image/engine.h"
#include "coordinator/image/image.h"
#include "coordinator/job/agent_arguments.h"
#include "coordinator/job/job_spec.h"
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
static int add_data(struct pool *pool, struct settings *passed, struct container_job *job,
                    struct dt_err *err)
{
    bool needs_credentials = passed->checkpoint_store;
    struct strings sources = passed->data;
    passed->data = (struct strings){0};
    for (size_t i = 0; i < sources.count; i++) {
        const Dt__DataSet *set = data_set_parse(pool, sources.items[i], err);
        if (!set)
            return -1;
        if (store_is_address(set->source)) {
            strings_add(pool, &passed->data, sources.items[i]);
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

static int choose_image(struct pool *pool, const struct settings *settings,
                        struct image_choices *image, struct container_job *job, struct dt_err *err)
{
    if ((job->image = settings->image))
        return 0;
    if (image_settle(pool, image, err) < 0)
        return -1;
    job->image = image->name;
    if (settings->dry_run || engine_has_image(job->engine, job->image))
        return 0;
    if (!file_exists(image->dockerfile))
        return dt_fail(err, DT_EUSAGE, "--image IMAGE, or `dtrain init`",
                       "there is no image, and no Dockerfile to build one from");
    return image_build(job->engine, image, err);
}

int launch_in_containers(struct pool *pool, const struct settings *settings, struct dt_err *err)
{
    struct container_job job = {.nodes = settings->nodes.least,
                                .workers = settings->nproc_per_node};
    if (job.nodes > CONTAINER_LIMIT)
        return dt_fail(err, DT_EUSAGE, NULL, "with -b local, -n is from 1 to %d", CONTAINER_LIMIT);
    if (settings->detach || settings->fresh || settings->resume_from || settings->json)
        return dt_fail(err, DT_EUSAGE, NULL,
                       "-b local takes none of --detach, --fresh, --resume-from and --json");
    AUTO(bundle_close) struct bundle bundle = {.folder_fd = -1};
    Dt__JobSpec *spec = job_spec_draft(pool, settings, AGENTS_ALONE, &bundle, err);
    if (!spec || agent_check_store(spec, err) < 0)
        return -1;
    struct strings idle = settings_unhonoured(pool, settings, CONTAINERS, "setup");
    say_flags_are_idle("-b local", &idle);
    job.source_folder = bundle.folder;
    agent_secrets_add(pool, spec);
    struct settings passed = agent_settings(pool, settings, spec);
    passed.given.setup = passed.given.nproc_per_node = passed.given.results = false;
    strings_add_all(pool, &job.env, spec->env, spec->n_env);
    strings_add_all(pool, &job.secrets, spec->secrets, spec->n_secrets);
    if (add_data(pool, &passed, &job, err) < 0 || !(job.engine = engine_find(err)) ||
        choose_image(pool, settings, &(struct image_choices){0}, &job, err) < 0)
        return -1;
    agent_arguments_add(pool, &passed, spec, ".", &job.arguments);
    say("%s %lld container%s of %s, with %s at " CONTAINER_CODE "%s",
        settings->dry_run ? "would run" : "running", (long long)job.nodes,
        text_plural((size_t)job.nodes), job.image, job.source_folder,
        *spec->setup ? "; the image stands in for --setup" : "");
    return settings->dry_run ? 0 : containers_run(&job, err);
}
