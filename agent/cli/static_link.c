/* Adjustments that only the shipped, statically linked agent needs. */
#include <malloc.h>
#include <nng/nng.h>
#include <nss.h>

/* nng starts threads for each core, which on a large GPU host would be most of the agent's memory.
 */
__attribute__((constructor)) static void limit_nng_threads(void)
{
    nng_init_set_parameter(NNG_INIT_NUM_TASK_THREADS, 4);
    nng_init_set_parameter(NNG_INIT_NUM_EXPIRE_THREADS, 1);
    nng_init_set_parameter(NNG_INIT_NUM_POLLER_THREADS, 1);
    nng_init_set_parameter(NNG_INIT_NUM_RESOLVER_THREADS, 1);
}

__attribute__((constructor)) static void adjust_libc(void)
{
    /* Any other resolver is a shared library that belongs to the node's libc, not to ours. */
    __nss_configure_lookup("hosts", "files dns");
    /* Return large buffers to the system when a transfer ends, and keep few heaps. */
    mallopt(M_MMAP_THRESHOLD, 1024 * 1024);
    mallopt(M_TRIM_THRESHOLD, 2 * 1024 * 1024);
    mallopt(M_ARENA_MAX, 1);
}
