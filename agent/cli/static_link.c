/* Adjustments that only the shipped, statically linked agent needs. */
#include <malloc.h>
#include <mbedtls/ssl.h>
#include <nss.h>

/* The linker sends nng's question about the core count here (see the Makefile). nng starts a
 * thread for each core, which on a large GPU host would be most of the agent's memory. */
int nng_core_count(void) __asm__("__wrap_nni_plat_ncpu");
int nng_core_count(void)
{
    return 2;
}

/* Left alone, mbedTLS agrees keys on P-521, its slowest curve, and nng has no option for that. */
int real_tls_defaults(mbedtls_ssl_config *config, int endpoint, int transport,
                      int preset) __asm__("__real_mbedtls_ssl_config_defaults");
int tls_defaults(mbedtls_ssl_config *config, int endpoint, int transport,
                 int preset) __asm__("__wrap_mbedtls_ssl_config_defaults");
int tls_defaults(mbedtls_ssl_config *config, int endpoint, int transport, int preset)
{
    static const mbedtls_ecp_group_id curves[] = {MBEDTLS_ECP_DP_SECP256R1, MBEDTLS_ECP_DP_NONE};
    int code = real_tls_defaults(config, endpoint, transport, preset);
    if (endpoint == MBEDTLS_SSL_IS_SERVER)
        mbedtls_ssl_conf_curves(config, curves);
    return code;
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
