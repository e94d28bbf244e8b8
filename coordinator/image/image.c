#include "coordinator/image/image.h"

#include <string.h>

#include "common/env.h"
#include "common/files.h"
#include "common/text.h"
#include "coordinator/base/agent_binary.h"
#include "coordinator/image/engine.h"
#include "coordinator/image/held_back.h"
#include "coordinator/ui/say.h"

/* Rented machines are x86-64 unless another is asked for, so an Arm laptop builds for that too. */
static bool is_for_arm(void)
{
    const char *asked = env_own("DOCKER_DEFAULT_PLATFORM");
    return asked ? text_after(asked, "linux/arm64") != NULL
                 : !agent_binary_for(PLATFORM_X86, &(struct dt_err){0});
}

static const char *platform_flag(void)
{
    return is_for_arm() ? "--platform=linux/arm64" : "--platform=linux/amd64";
}

int image_write_agent(const char *path, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(buf_free) struct buf present = {0};
    const struct agent_binary *agent =
        agent_binary_for(is_for_arm() ? PLATFORM_ARM : PLATFORM_X86, err);
    if (!agent)
        return -1;
    if (file_read(path, agent->size, &present, err) == 0 && present.len == agent->size &&
        !memcmp(present.data, agent->data, agent->size))
        return 0;
    if (folder_make(path_parent(&pool, path), 0777, err) < 0 ||
        file_replace(path_join(&pool, path_parent(&pool, path), ".gitignore"), "*\n", 2, 0644,
                     SURVIVES_CRASH, err) < 0)
        return -1;
    return file_replace(path, agent->data, agent->size, 0755, SURVIVES_CRASH, err);
}

int image_build(const char *engine, const struct image_choices *image, struct dt_err *err)
{
    static const char *const proxies[] = {"http_proxy", "https_proxy", "no_proxy"};
    AUTO(pool_free) struct pool pool = {0};
    if (!file_exists(image->dockerfile))
        return dt_fail(err, DT_ENOTFOUND, "`dtrain init`, or -df FILE", "there is no %s",
                       image->dockerfile);
    if (!file_exists(image->source_folder))
        return dt_fail(err, DT_ENOTFOUND, "-s DIR", "there is no source folder %s",
                       image->source_folder);
    const char *real = path_real(&pool, image->source_folder), *here = path_real(&pool, ".");
    const char *code = real && here ? path_below(here, real) : NULL;
    if (real && here && !code && strcmp(real, here) != 0)
        return dt_fail(err, DT_EUSAGE, NULL, "the source folder %s must lie inside this one",
                       image->source_folder);
    struct strings argv = {0};
    STRINGS_ADD(&pool, &argv, engine, "build", platform_flag(), "--build-arg",
                pool_printf(&pool, "CODE_DIR=%s", code ? code : "."));
    for (size_t i = 0; i < COUNT_OF(proxies); i++)
        if (env_own(proxies[i])) /* by name alone, as the value may hold a password */
            STRINGS_ADD(&pool, &argv, "--build-arg", proxies[i]);
    for (size_t i = 0; i < image->build_args.count; i++)
        STRINGS_ADD(&pool, &argv, "--build-arg", image->build_args.items[i]);
    STRINGS_ADD(&pool, &argv, "--tag", image->name);
    say("building %s with %s", image->name, engine);
    if (image_write_agent(AGENT_FOR_IMAGES, err) < 0 ||
        held_back_add_flags(&pool, engine, image->dockerfile, &argv, err) < 0)
        return -1;
    strings_add(&pool, &argv, ".");
    return engine_run(&argv, err) < 0 ? -1 : image_remember(image, err);
}

int image_add_agent(const char *engine, const struct image_choices *image, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(buf_free) struct buf theirs = {0};
    if (file_read_text(image->dockerfile, MIB, &theirs, err) < 0)
        return -1;
    if (strstr(buf_text(&theirs), path_base(AGENT_FOR_IMAGES)))
        return 0;
    const char *context = path_parent(&pool, AGENT_FOR_IMAGES),
               *path = path_join(&pool, context, "Dockerfile");
    const char *ours = pool_printf(&pool, "FROM %s\nCOPY %s /usr/local/bin/\nWORKDIR /code\n",
                                   image->name, path_base(AGENT_FOR_IMAGES));
    struct strings argv = {0};
    STRINGS_ADD(&pool, &argv, engine, "build", platform_flag(), "--tag", image->name, context);
    say("adding dtrain-agent to %s", image->name);
    return file_replace(path, ours, strlen(ours), 0644, SURVIVES_CRASH, err) < 0
               ? -1
               : engine_run(&argv, err);
}

int image_publish(const char *engine, const struct image_choices *image, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    if (!strchr(image->registry, '/'))
        return dt_fail(err, DT_EUSAGE, "dtrain image build --registry HOST/PATH",
                       "%s names no registry", image->name);
    if (!engine_has_image(engine, image->name))
        return dt_fail(err, DT_ENOTFOUND, "`dtrain image build`", "%s has not been built",
                       image->name);
    struct strings argv = {0};
    STRINGS_ADD(&pool, &argv, engine, "push", image->name);
    if (engine_run(&argv, err) == 0)
        return 0;
    dt_err_hint(err, "`%s login %.*s`, if it was refused", engine,
                (int)strcspn(image->registry, "/"), image->registry);
    return -1;
}

int image_publish_as(const struct image_choices *image, const char *name, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct image_choices renamed = *image;
    struct strings argv = {0};
    const char *engine = engine_find(err);
    if (!engine || image_build(engine, image, err) < 0 || image_add_agent(engine, image, err) < 0)
        return -1;
    renamed.name = name;
    STRINGS_ADD(&pool, &argv, engine, "tag", image->name, name);
    return engine_run(&argv, err) < 0 ? -1 : image_publish(engine, &renamed, err);
}
