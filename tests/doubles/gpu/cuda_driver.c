/* CUDA's driver API on host memory. Like the real one, it insists on cuInit and on a context. */
#include "tests/doubles/gpu/fake.h"

#include <cuda.h>
#include <stdatomic.h>
#include <stdint.h>

/* A context's place in the array is its device. */
struct CUctx_st {
    char unused;
};

static struct CUctx_st contexts[GPU_COUNT];
static _Thread_local CUcontext current;
static atomic_bool initialized;

static const struct error {
    CUresult code;
    const char *name, *text;
} errors[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    {CUDA_ERROR_INVALID_VALUE, "CUDA_ERROR_INVALID_VALUE", "invalid argument"},
    {CUDA_ERROR_OUT_OF_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    {CUDA_ERROR_NOT_INITIALIZED, "CUDA_ERROR_NOT_INITIALIZED", "initialization error"},
    {CUDA_ERROR_NO_DEVICE, "CUDA_ERROR_NO_DEVICE", "no CUDA-capable device is detected"},
    {CUDA_ERROR_INVALID_DEVICE, "CUDA_ERROR_INVALID_DEVICE", "invalid device ordinal"},
    {CUDA_ERROR_INVALID_CONTEXT, "CUDA_ERROR_INVALID_CONTEXT", "invalid device context"},
    {CUDA_ERROR_NOT_SUPPORTED, "CUDA_ERROR_NOT_SUPPORTED", "operation not supported"},
};

static const struct error *find_error(CUresult code)
{
    for (size_t i = 0; i < LENGTH(errors); i++)
        if (errors[i].code == code)
            return &errors[i];
    return NULL;
}

CUresult cuGetErrorString(CUresult code, const char **text)
{
    const struct error *error = find_error(code);

    *text = error ? error->text : NULL;
    return error ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult code, const char **name)
{
    const struct error *error = find_error(code);

    *name = error ? error->name : NULL;
    return error ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuInit(unsigned flags)
{
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    if (has_fault("cuda-init-fails", -1))
        return CUDA_ERROR_NO_DEVICE;
    initialized = true;
    return CUDA_SUCCESS;
}

static CUresult check_device(CUdevice device)
{
    if (!initialized)
        return CUDA_ERROR_NOT_INITIALIZED;
    return device >= 0 && device < GPU_COUNT ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

static CUresult check_context(void)
{
    if (!initialized)
        return CUDA_ERROR_NOT_INITIALIZED;
    return current ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    *device = ordinal;
    return check_device(ordinal);
}

/* Zero means "not supported" for each of the optional features that NCCL asks about. */
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        *value = COMPUTE_MAJOR;
    else if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
        *value = COMPUTE_MINOR;
    else
        *value = 0;
    return check_device(device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    CUresult result = check_device(device);

    if (result == CUDA_SUCCESS)
        *context = &contexts[device];
    return result;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    current = context;
    return initialized ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    *context = current;
    return initialized ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    *device = current ? (CUdevice)(current - contexts) : 0;
    return check_context();
}

static void *on_host(CUdeviceptr address)
{
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size)
{
    CUresult result = size ? check_context() : CUDA_ERROR_INVALID_VALUE;
    void *memory;

    if (result != CUDA_SUCCESS)
        return result;
    if (posix_memalign(&memory, 4096, size) != 0)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *address = (uintptr_t)memory;
    return CUDA_SUCCESS;
}

CUresult cuMemFree_v2(CUdeviceptr address)
{
    free(on_host(address));
    return check_context();
}

CUresult cuMemsetD32_v2(CUdeviceptr address, unsigned value, size_t count)
{
    unsigned *words = on_host(address);

    for (size_t i = 0; i < count; i++)
        words[i] = value;
    return check_context();
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t size)
{
    memcpy(on_host(to), from, size);
    return check_context();
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size)
{
    memcpy(to, on_host(from), size);
    return check_context();
}

/* All work is finished by the time its call returns, so one stream serves everybody. */
CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    static char only_stream;

    *stream = (CUstream)&only_stream;
    return flags > CU_STREAM_NON_BLOCKING ? CUDA_ERROR_INVALID_VALUE : check_context();
}

CUresult cuStreamSynchronize(CUstream stream)
{
    (void)stream;
    return check_context();
}
