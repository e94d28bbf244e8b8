#include "tests/fuzz/targets.h"

#include <signal.h>
#include <sodium.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/text.h"
#include "tests/fuzz/stand_ins.h"

static const struct target *const tables[] = {
    call_targets,    file_targets,     log_targets,      mesh_targets,
    node_targets,    platform_targets, provider_targets, settings_targets,
    storage_targets, text_targets,     web_targets,
};

const struct target *target_at(size_t index)
{
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        for (const struct target *target = tables[i]; target->name; target++)
            if (index-- == 0)
                return target;
    return NULL;
}

const struct target *target_find(const char *name)
{
    const struct target *target;
    for (size_t i = 0; (target = target_at(i)) && !text_equal(target->name, name); i++) {
    }
    return target;
}

void targets_settle_in(const char *folder)
{
    const char *const variables[][2] = {
        {"HOME", folder},
        {"DTRAIN_HOME", folder},
        {"VAST_API_KEY", "made-up"},
        {"RUNPOD_API_KEY", "made-up"},
        {"RUNPOD_API_BASE_URL", "http://runpod.invalid"},
        {"AWS_ACCESS_KEY_ID", "made-up"},
        {"AWS_SECRET_ACCESS_KEY", "made-up"},
        {"AWS_REGION", "us-east-1"},
        {"STORAGE_EMULATOR_HOST", "http://gcs.invalid"},
        {"HF_ENDPOINT", "http://hub.invalid"},
    };
    REQUIRE(sodium_init() >= 0 && chdir(folder) == 0 && clearenv() == 0);
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        REQUIRE(setenv(variables[i][0], variables[i][1], 1) == 0);
    signal(SIGPIPE, SIG_IGN);
}

static int lowest_free_descriptor(void)
{
    int fd = dup(STDERR_FILENO);
    close(fd);
    return fd;
}

bool target_try(const struct target *target, const void *input, size_t size)
{
    AUTO(pool_free) struct pool pool = {0};
    struct dt_err err = {0};
    const char *start = size ? input : "";
    struct trial trial = {&pool, &err, start, start + size};
    int free_before = lowest_free_descriptor();
    stand_ins_answer_from(&trial);
    bool is_understood = target->run(&trial);
    stand_ins_answer_from(NULL);
    REQUIRE(lowest_free_descriptor() == free_before);
    return is_understood;
}
