#include "coordinator/agent_binary.h"

#include <pthread.h>

#include "proto/enrolment.h"

extern const char agent_image_start[], agent_image_end[];

static const char *build;

const void *agent_binary(size_t *size)
{
    *size = (uintptr_t)agent_image_end - (uintptr_t)agent_image_start;
    return agent_image_start;
}

static void hash_binary(void)
{
    static struct pool pool;
    size_t size;
    const void *binary = agent_binary(&size);
    build = build_id(&pool, binary, size);
}

const char *agent_binary_build(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, hash_binary);
    return build;
}

const char *agent_binary_platform(void)
{
    const size_t elf_machine_at = 18, elf_aarch64 = 183;
    return le_get(agent_image_start + elf_machine_at, 2) == elf_aarch64 ? "Linux aarch64"
                                                                        : "Linux x86_64";
}
