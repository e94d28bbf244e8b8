#include "coordinator/cli/commands/image.h"

#include "coordinator/base/json.h"
#include "coordinator/image/engine.h"
#include "coordinator/image/image.h"
#include "coordinator/image/project.h"

const struct option_spec image_flags[] = {
    {"tag", 't', OPTION_TEXT, ARG(image.tag), "TAG", "default: the last, or latest"},
    {"registry", 0, OPTION_TEXT, ARG(image.registry), "HOST/PATH",
     "or -reg; default: the last, or this folder's name"},
    {"image", 0, OPTION_TEXT, ARG(image.name), "NAME", "in place of those two"},
    {"dockerfile", 0, OPTION_TEXT, ARG(image.dockerfile), "FILE",
     "or -df; default: the last, or Dockerfile"},
    {"source-folder", 's', OPTION_TEXT, ARG(image.source_folder), "DIR",
     "CODE_DIR in the Dockerfile; default: the last, or ."},
    {"build-arg", 0, OPTION_REPEATED, ARG(image.build_args), "NAME=VALUE", "such as BASE=IMAGE"},
    {"auto-increment", 'i', OPTION_SWITCH, ARG(image.increments), NULL,
     "raise the tag: 1.0, 1.0_v_1, 1.0_v_2"},
    {"push", 'p', OPTION_SWITCH, ARG(image.pushes), NULL, "publish it once it is built"},

    {0},
};

const char *const image_spellings[] = {
    "-reg",    "--registry", "-df",       "--dockerfile", "-push",    "--push", "-image",
    "--image", "-nobuild",   "--nobuild", "-nopush",      "--nopush", NULL};

static int print_name(const struct args *args)
{
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    json_add_text(json, "image", args->image.name);
    if (args->settings.json)
        json_print(json);
    else
        puts(args->image.name);
    return 0;
}

static int build(struct args *args, bool is_for_platform, struct dt_err *err)
{
    const char *engine = image_settle(&args->pool, &args->image, err) < 0 ? NULL : engine_find(err);
    if (!engine || image_build(engine, &args->image, err) < 0 ||
        (is_for_platform && image_add_agent(engine, &args->image, err) < 0) ||
        (args->image.pushes && image_publish(engine, &args->image, err) < 0))
        return -1;
    return print_name(args);
}

int build_as_asked(struct args *args, struct dt_err *err)
{
    return build(args, true, err);
}

int publish_as_asked(struct args *args, struct dt_err *err)
{
    args->image.skips_build = true;
    const char *engine = image_settle(&args->pool, &args->image, err) < 0 ? NULL : engine_find(err);
    return !engine || image_publish(engine, &args->image, err) < 0 ? -1 : print_name(args);
}

static int image(struct args *args, struct dt_err *err)
{
    int verb = command_choose_verb(args, (const char *[]){"build", "publish", NULL}, err);
    return verb < 0 ? -1 : verb ? publish_as_asked(args, err) : build(args, false, err);
}

const struct command image_command = {
    .name = "image",
    .operands = "(build | publish)",
    .summary = "build or push an image with docker or podman, and remember how in config.ini",
    .example = "dtrain image build --registry ghcr.io/me/birdsong --tag 1.0 --push",
    .details = "config.ini remembers the tag, the registry, the Dockerfile and the source folder.",
    .settings = {.names = "json"},
    .flags = {image_flags},
    .most_words = 1,
    .spellings = image_spellings,
    .run = image,
};

static int init(struct args *args, struct dt_err *err)
{
    return project_write(args->settings.framework ? args->settings.framework : "pytorch",
                         FOR_DTRAIN, err);
}

const struct command init_command = {
    .name = "init",
    .operands = "",
    .summary = "write a script, a Dockerfile and a job file in this folder",
    .example = "dtrain init --framework pytorch",
    .details = "A file that is there already is kept.",
    .settings = {.names = "framework"},
    .run = init,
};
