#include "coordinator/base/agent_binary.h"

#include <pthread.h>

#include "common/text.h"
#include "proto/enrolment.h"

extern const char agent_image_start[], agent_image_end[], cross_agent_image_end[];

static struct agent_binary own, cross; /* the second may be empty */
static const char *builds;

static struct agent_binary describe(const char *start, const char *end)
{
    const size_t elf_machine_at = 18, elf_aarch64 = 183, size = (uintptr_t)end - (uintptr_t)start;
    bool is_arm = size && le_get(start + elf_machine_at, 2) == elf_aarch64;
    return (struct agent_binary){!size ? "" : is_arm ? PLATFORM_ARM : PLATFORM_X86, start, size};
}

static void find_binaries(void)
{
    own = describe(agent_image_start, agent_image_end);
    cross = describe(agent_image_end, cross_agent_image_end);
}

const struct agent_binary *agent_binary_own(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_binaries);
    return &own;
}

const struct agent_binary *agent_binary_for(const char *platform, struct dt_err *err)
{
    if (text_equal(platform, agent_binary_own()->platform))
        return &own;
    if (cross.size && text_equal(platform, cross.platform))
        return &cross;
    bool could_have = text_equal(platform, PLATFORM_X86) || text_equal(platform, PLATFORM_ARM);
    dt_err_set(err, DT_EUNSUPPORTED,
               could_have ? "a dtrain built by `make cross` or `make deb`" : NULL,
               "this dtrain has no agent for %.40s, only for %s%s%s", platform, own.platform,
               cross.size ? " and " : "", cross.platform);
    return NULL;
}

static void hash_binaries(void)
{
    static struct pool pool;
    builds = build_id(&pool, agent_binary_own()->data, agent_binary_own()->size);
    if (cross.size)
        builds = pool_printf(&pool, "%s,%s", builds, build_id(&pool, cross.data, cross.size));
}

const char *agent_binary_builds(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, hash_binaries);
    return builds;
}
