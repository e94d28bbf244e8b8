#include "coordinator/opctl/job.h"

#include <ctype.h>
#include <string.h>

#include "common/env.h"
#include "common/files.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/image/containers.h"
#include "coordinator/image/engine.h"
#include "coordinator/image/image.h"
#include "coordinator/platforms/oci/oci.h"
#include "coordinator/ui/say.h"

/* All nodes are given the same variables, and each agent takes those of its own role. */
static void add_for_role(struct pool *pool, const char *role, const struct strings *own,
                         struct strings *env)
{
    for (size_t i = 0; i < own->count; i++)
        strings_add(pool, env, pool_printf(pool, "DTRAIN_FOR_%s_%s", role, own->items[i]));
}

void opctl_add_command(struct pool *pool, const struct train_file *file, struct strings *env,
                       struct strings *arguments)
{
    char *kind = pool_copy(pool, file->framework, strcspn(file->framework, "-"));
    for (char *at = kind; *at; at++)
        *at = (char)toupper((unsigned char)*at);
    STRINGS_ADD(pool, env, "OCI__CODE_DIR=" CONTAINER_CODE,
                pool_printf(pool, "OCI__CLUSTER_TYPE=%s", kind),
                pool_printf(pool, "OCI__WORK_DIR=%s", file->work_dir));
    env_put_all(pool, env, file->env.items, file->env.count);
    add_for_role(pool, "MAIN", &file->main_env, env);
    STRINGS_ADD(pool, arguments, "--opctl", pool_printf(pool, "--framework=%s", file->framework));
    const char *slots = train_file_variable(file, "SLOTS");
    if (slots && text_equal(kind, "HOROVOD"))
        strings_add(pool, arguments, pool_printf(pool, "--nproc-per-node=%s", slots));
    if (!text_ends_with(file->entry_point, ".py"))
        strings_add(pool, arguments, "--any-script");
    strings_add(
        pool, arguments,
        path_join(pool, *file->entry_point == '/' ? "" : CONTAINER_CODE, file->entry_point));
    strings_add_all(pool, arguments, file->args.items, file->args.count);
}

int opctl_describe(struct pool *pool, const struct train_file *file, const char *image,
                   struct submission *submission, struct dt_err *err)
{
    const char *missing = !file->settings.machine_type ? "shapeName"
                          : !file->project             ? "projectId"
                          : !file->compartment         ? "compartmentId"
                                                       : NULL;
    if (missing)
        return dt_fail(err, DT_EUSAGE, "-b local runs without it",
                       "spec.infrastructure.spec.%s is missing", missing);
    submission->title = file->title;
    submission->nodes = file->nodes;
    submission->requirements = (struct requirements){.image = image, .disk_gb = file->disk_gb};
    submission->settings = file->settings;
    submission->extras = file->extras;
    long long servers = file->parameter_servers, workers = file->nodes - 1 - servers;
    STRINGS_ADD(pool, &submission->env, "OCI_IAM_TYPE=resource_principal",
                pool_printf(pool, "OCI__WORKER_COUNT=%lld", workers));
    add_for_role(pool, "WORKER", &file->worker_env, &submission->env);
    add_for_role(pool, "PS", &file->ps_env, &submission->env);
    strings_add(pool, &submission->arguments, "--journal");
    if (servers) {
        env_set(pool, &submission->env, "OCI__PS_COUNT", "%lld", servers);
        strings_add(pool, &submission->arguments,
                    pool_printf(pool, "--parameter-servers=%lld", servers));
    }
    const char *every = train_file_variable(file, "SYNC_SLEEP");
    if (every)
        strings_add(pool, &submission->arguments, pool_printf(pool, "--results-every=%s", every));
    opctl_add_command(pool, file, &submission->env, &submission->arguments);
    return 0;
}

int opctl_check_variables(const struct train_file *file, struct dt_err *err)
{
    const char *const counts[] = {"SYNC_SLEEP",
                                  text_after(file->framework, "horovod") ? "SLOTS" : NULL};
    for (size_t i = 0; i < COUNT_OF(counts) && counts[i]; i++) {
        const char *value = train_file_variable(file, counts[i]);
        int64_t count;
        if (value && (!parse_count(value, &count) || count < 1))
            return dt_fail(err, DT_EUSAGE, NULL, "%s must be a whole number above 0, not '%s'",
                           counts[i], value);
    }
    return 0;
}

const char *opctl_choose_store(struct pool *pool, const struct train_file *file)
{
    const char *syncs = train_file_variable(file, "SYNC_ARTIFACTS"),
               *bucket = train_file_variable(file, "WORKSPACE"),
               *prefix = train_file_variable(file, "WORKSPACE_PREFIX");
    if (syncs && text_equal(syncs, "0"))
        return NO_RESULTS_STORE;
    struct oci_folder work = {0};
    bool works_in_bucket = text_after(file->work_dir, OCI_SCHEME);
    if (!bucket || strchr(bucket, '/')) /* a path is the script's own WORKSPACE, and no bucket */
        return works_in_bucket ? file->work_dir : NULL;
    bool has_space = works_in_bucket && !strchr(bucket, '@') &&
                     oci_folder_parse(pool, file->work_dir, &work, &(struct dt_err){0}) == 0 &&
                     work.space;
    return pool_printf(pool, OCI_SCHEME "%s%s%s/%s", bucket, has_space ? "@" : "",
                       has_space ? work.space : "", prefix ? prefix : "");
}

int opctl_prepare_image(const struct image_choices *image, struct dt_err *err)
{
    if (image->skips_build)
        return image_remember(image, err);
    const char *engine = engine_find(err);
    if (!engine || image_build(engine, image, err) < 0 || image_add_agent(engine, image, err) < 0)
        return -1;
    if (image->skips_push && !engine_registry_lacks(engine, image->name))
        return 0;
    if (image->skips_push &&
        !(is_terminal(stdin) && confirm(false, "The registry lacks the image. Push it?")))
        return dt_fail(err, DT_ENOTFOUND, "leave out -nopush", "%s is not in its registry",
                       image->name);
    return image_publish(engine, image, err);
}
