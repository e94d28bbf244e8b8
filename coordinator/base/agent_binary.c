#include "coordinator/base/agent_binary.h"

#include <pthread.h>
#include <sys/utsname.h>

#include "common/text.h"
#include "proto/enrolment.h"

extern const char first_agent[], first_agent_end[], second_agent_end[];

static struct agent_binary carried[3]; /* up to two, and then an empty one */
static const char *builds;

static struct agent_binary describe(const char *start, const char *end)
{
    const size_t elf_machine_at = 18, elf_aarch64 = 183, size = (uintptr_t)end - (uintptr_t)start;
    bool is_arm = size && le_get(start + elf_machine_at, 2) == elf_aarch64;
    return (struct agent_binary){!size ? "" : is_arm ? PLATFORM_ARM : PLATFORM_X86, start, size};
}

static void find_binaries(void)
{
    carried[0] = describe(first_agent, first_agent_end);
    carried[1] = describe(first_agent_end, second_agent_end);
}

const struct agent_binary *agent_binaries(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_binaries);
    return carried;
}

const struct agent_binary *agent_binary_for(const char *platform, struct dt_err *err)
{
    EACH_AGENT_BINARY (binary)
        if (text_equal(platform, binary->platform))
            return binary;
    bool could_have = text_equal(platform, PLATFORM_X86) || text_equal(platform, PLATFORM_ARM);
    dt_err_set(err, DT_EUNSUPPORTED,
               could_have ? "a dtrain built by `make wheel` or `make cross`" : NULL,
               "this dtrain has no agent for %.40s, only for %s%s%s", platform, carried[0].platform,
               carried[1].size ? " and " : "", carried[1].platform);
    return NULL;
}

const struct agent_binary *agent_binary_for_laptop(struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct utsname here;
    uname(&here);
    return agent_binary_for(pool_printf(&pool, "%s %s", here.sysname, here.machine), err);
}

static void hash_binaries(void)
{
    static struct pool pool;
    struct strings ids = {0};
    EACH_AGENT_BINARY (binary)
        strings_add(&pool, &ids, build_id(&pool, binary->data, binary->size));
    builds = strings_join(&pool, &ids, ",");
}

const char *agent_binary_builds(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, hash_binaries);
    return builds;
}
