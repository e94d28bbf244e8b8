#include "coordinator/opctl/job.h"

#include <ctype.h>
#include <string.h>

#include "common/env.h"
#include "common/files.h"
#include "common/text.h"
#include "coordinator/image/containers.h"
#include "coordinator/image/engine.h"
#include "coordinator/image/image.h"
#include "coordinator/ui/say.h"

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
    env_put_all(pool, env, file->main_env.items, file->main_env.count);
    strings_add(pool, arguments, pool_printf(pool, "--framework=%s", file->framework));
    if (text_ends_with(file->entry_point, ".sh"))
        STRINGS_ADD(pool, arguments, "--no-python", "bash");
    strings_add(
        pool, arguments,
        path_join(pool, *file->entry_point == '/' ? "" : CONTAINER_CODE, file->entry_point));
    strings_add_all(pool, arguments, file->args.items, file->args.count);
}

static bool roles_differ(const struct train_file *file)
{
    for (size_t i = 0; i < file->main_env.count; i++)
        if (!strings_contain(&file->worker_env, file->main_env.items[i]))
            return true;
    return file->main_env.count != file->worker_env.count;
}

int opctl_describe(struct pool *pool, const struct train_file *file, const char *image,
                   struct submission *submission, struct dt_err *err)
{
    const char *missing = !file->shape         ? "shapeName"
                          : !file->project     ? "projectId"
                          : !file->compartment ? "compartmentId"
                                               : NULL;
    if (missing)
        return dt_fail(err, DT_EUSAGE, "-b local runs without it",
                       "spec.infrastructure.spec.%s is missing", missing);
    if (file->nodes > 1 && roles_differ(file))
        return dt_fail(
            err, DT_EUSAGE,
            "move them to spec.cluster.spec.config.env; a script can tell the nodes apart by "
            "GROUP_RANK",
            "main and worker have different variables, but on OCI all nodes share theirs");
    submission->title = file->title;
    submission->nodes = file->nodes;
    submission->want = (struct want){.image = image, .disk_gb = file->disk_gb};
    submission->placement = (struct placement){.machine_type = file->shape,
                                               .subnet = file->subnet,
                                               .log_group = file->log_group,
                                               .log = file->log,
                                               .cpus = file->cpus,
                                               .memory_gb = file->memory_gb};
    STRINGS_ADD(pool, &submission->env, "OCI_IAM_TYPE=resource_principal",
                pool_printf(pool, "OCI__WORKER_COUNT=%lld", (long long)file->nodes - 1));
    strings_add(pool, &submission->arguments, "--journal");
    opctl_add_command(pool, file, &submission->env, &submission->arguments);
    return 0;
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
