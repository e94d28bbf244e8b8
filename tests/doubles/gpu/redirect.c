/*
 * Lets the real libnccl start up without a GPU.
 *
 * libnccl carries its own copy of the CUDA runtime, which the dynamic linker cannot replace, but
 * its symbol table says where each function is. The fake CUDA depends on libnccl, and on loading
 * overwrites the start of each with a jump to a stand-in. Only this process's memory changes.
 *
 * Kernels cannot run, so a collective connects its transports and then fails at the launch.
 */
#define _GNU_SOURCE
#include "tests/doubles/gpu/fake.h"

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <nccl.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#ifndef __x86_64__
#error "the jumps are x86-64 machine code"
#endif

/* The caller cleans up the arguments, so a stand-in may leave out the trailing ones it ignores. */
typedef void (*function)(void);

struct stand_in {
    const char *name;
    function code;
};

static function find(const struct stand_in *table, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(table[i].name, name) == 0)
            return table[i].code;
    return NULL;
}

static cudaError_t succeed(void)
{
    return cudaSuccess;
}

static cudaError_t refuse(void)
{
    return cudaErrorNotSupported;
}

static cudaError_t make_handle(void **handle)
{
    static char anything;

    *handle = &anything;
    return cudaSuccess;
}

static cudaError_t get_version(int *version)
{
    *version = CUDART_VERSION;
    return cudaSuccess;
}

static cudaError_t get_device_count(int *count)
{
    *count = GPU_COUNT;
    return cudaSuccess;
}

static cudaError_t get_properties(struct cudaDeviceProp *properties)
{
    *properties = (struct cudaDeviceProp){.name = "Fake GPU",
                                          .totalGlobalMem = (size_t)24 << 30,
                                          .major = COMPUTE_MAJOR,
                                          .minor = COMPUTE_MINOR};
    return cudaSuccess;
}

static cudaError_t get_bus_id(char *text, int size, int device)
{
    snprintf(text, (size_t)size, BUS_ID_FORMAT, device);
    return cudaSuccess;
}

static cudaError_t get_capture_info(cudaStream_t stream, enum cudaStreamCaptureStatus *status)
{
    (void)stream;
    *status = cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

static cudaError_t get_device_pointer(void **on_device, void *on_host)
{
    *on_device = on_host;
    return cudaSuccess;
}

static cudaError_t copy(void *to, const void *from, size_t size)
{
    return cudaMemcpy(to, from, size, cudaMemcpyDefault);
}

static cudaError_t fill(void *memory, int value, size_t size)
{
    memset(memory, value, size);
    return cudaSuccess;
}

/* Finding no cuMemCreate here, NCCL falls back to plain allocations. */
static const struct stand_in driver[] = {
    {"cuCtxGetCurrent", (function)cuCtxGetCurrent},
    {"cuCtxGetDevice", (function)cuCtxGetDevice},
    {"cuDeviceGet", (function)cuDeviceGet},
    {"cuDeviceGetAttribute", (function)cuDeviceGetAttribute},
    {"cuGetErrorName", (function)cuGetErrorName},
    {"cuGetErrorString", (function)cuGetErrorString},
};

static cudaError_t get_driver_function(const char *name, function *code, unsigned version,
                                       unsigned long long flags,
                                       enum cudaDriverEntryPointQueryResult *status)
{
    (void)version;
    (void)flags;
    *code = find(driver, LENGTH(driver), name);
    *status = *code ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
    return cudaSuccess;
}

/* Whatever is not listed refuses. */
static const struct stand_in runtime[] = {
    {"cudaDeviceGetAttribute", (function)cuDeviceGetAttribute},
    {"cudaDeviceGetPCIBusId", (function)get_bus_id},
    {"cudaDriverGetVersion", (function)get_version},
    {"cudaEventCreateWithFlags", (function)make_handle},
    {"cudaEventDestroy", (function)succeed},
    {"cudaEventQuery", (function)succeed},
    {"cudaEventRecord", (function)succeed},
    {"cudaEventSynchronize", (function)succeed},
    {"cudaFree", (function)cudaFree},
    {"cudaFreeHost", (function)cudaFree},
    {"cudaGetDevice", (function)cudaGetDevice},
    {"cudaGetDeviceCount", (function)get_device_count},
    {"cudaGetDeviceProperties", (function)get_properties},
    {"cudaGetDriverEntryPointByVersion", (function)get_driver_function},
    {"cudaGetErrorString", (function)cudaGetErrorString},
    {"cudaGetLastError", (function)succeed},
    {"cudaHostAlloc", (function)cudaMalloc},
    {"cudaHostGetDevicePointer", (function)get_device_pointer},
    {"cudaHostRegister", (function)succeed},
    {"cudaHostUnregister", (function)succeed},
    {"cudaMalloc", (function)cudaMalloc},
    {"cudaMemPoolCreate", (function)make_handle},
    {"cudaMemPoolDestroy", (function)succeed},
    {"cudaMemPoolSetAttribute", (function)succeed},
    {"cudaMemcpy", (function)copy},
    {"cudaMemcpyAsync", (function)copy},
    {"cudaMemset", (function)fill},
    {"cudaMemsetAsync", (function)fill},
    {"cudaRuntimeGetVersion", (function)get_version},
    {"cudaSetDevice", (function)cudaSetDevice},
    {"cudaStreamCreateWithFlags", (function)make_handle},
    {"cudaStreamDestroy", (function)succeed},
    {"cudaStreamGetCaptureInfo", (function)get_capture_info},
    {"cudaStreamSynchronize", (function)succeed},
    {"cudaStreamWaitEvent", (function)succeed},
    {"cudaThreadExchangeStreamCaptureMode", (function)succeed},
};

static _Noreturn void give_up(const char *why)
{
    fprintf(stderr, "fake CUDA: %s\n", why);
    abort();
}

enum {
    JUMP_SIZE = 12
};

static void write_jump(char *from, function to)
{
    unsigned char jump[JUMP_SIZE] = {0x48, 0xb8, [10] = 0xff, 0xe0}; /* mov rax, to; jmp rax */
    char *page = from - (uintptr_t)from % (uintptr_t)sysconf(_SC_PAGESIZE);
    size_t span = (size_t)(from - page) + sizeof jump;

    memcpy(jump + 2, &to, sizeof to);
    if (mprotect(page, span, PROT_READ | PROT_WRITE) < 0)
        give_up("cannot make libnccl's code writable");
    memcpy(from, jump, sizeof jump);
    if (mprotect(page, span, PROT_READ | PROT_EXEC) < 0)
        give_up("cannot make libnccl's code executable again");
}

/* Returns how many functions got a stand-in from the table. */
static size_t redirect_symbols(char *loaded, const Elf64_Sym *symbols, size_t count,
                               const char *names)
{
    size_t found = 0;

    for (const Elf64_Sym *symbol = symbols; symbol < symbols + count; symbol++) {
        const char *name = names + symbol->st_name;
        function code;

        /* The one function too short for a jump is itself a jump to a longer one. */
        if (ELF64_ST_TYPE(symbol->st_info) != STT_FUNC || symbol->st_size < JUMP_SIZE ||
            strncmp(name, "cuda", 4) != 0)
            continue;
        code = find(runtime, LENGTH(runtime), name);
        found += code != NULL;
        write_jump(loaded + symbol->st_value, code ? code : (function)refuse);
    }
    return found;
}

static size_t redirect_file(char *loaded, const char *file)
{
    const Elf64_Ehdr *header = (const void *)file;
    const Elf64_Shdr *sections = (const void *)(file + header->e_shoff);

    for (const Elf64_Shdr *section = sections; section < sections + header->e_shnum; section++)
        if (section->sh_type == SHT_SYMTAB)
            return redirect_symbols(loaded, (const void *)(file + section->sh_offset),
                                    section->sh_size / sizeof(Elf64_Sym),
                                    file + sections[section->sh_link].sh_offset);
    return 0;
}

__attribute__((constructor)) static void redirect(void)
{
    Dl_info nccl;
    struct stat status;
    char *file;
    int fd;

    if (!dladdr((void *)ncclGetVersion, &nccl))
        give_up("libnccl is not loaded");
    fd = open(nccl.dli_fname, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0)
        give_up("cannot open libnccl");
    file = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (file == MAP_FAILED)
        give_up("cannot map libnccl");
    if (redirect_file(nccl.dli_fbase, file) != LENGTH(runtime))
        give_up("this libnccl is stripped, or is not the one that scripts/find-nccl pins");
    munmap(file, (size_t)status.st_size);
    close(fd);
}
