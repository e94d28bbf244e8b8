/* The little that we use of CUDA's driver, NCCL and NVML, so that building needs no toolkit.
 *
 * Each list gives X(name, result, parameters). A test compiles them against the real headers, with
 * GPU_API_REAL_TYPES defined. */
#pragma once

#include <stddef.h>

enum {
    NCCL_ID_BYTES = 128,
    NCCL_FLOAT32 = 7,
    NCCL_SUM = 0,
    NVML_TIMED_OUT = 10,
    NVML_GPU_LOST = 15,
    NVML_XID_EVENTS = 0x8
};

struct nccl_id {
    char bytes[NCCL_ID_BYTES];
};

struct nvml_event {
    void *device;
    unsigned long long type, data;
    unsigned gpu_instance, compute_instance;
};

#ifndef GPU_API_REAL_TYPES
typedef int CUresult, CUdevice, ncclResult_t, ncclDataType_t, ncclRedOp_t, nvmlReturn_t;
typedef unsigned long long CUdeviceptr;
typedef void *CUcontext, *CUstream, *ncclComm_t, *nvmlDevice_t, *nvmlEventSet_t;
typedef struct nccl_id ncclUniqueId;
typedef struct nvml_event nvmlEventData_t;
#endif

#define CUDA_FUNCTIONS(X)                                                                          \
    X(cuInit, CUresult, (unsigned))                                                                \
    X(cuDeviceGet, CUresult, (CUdevice *, int))                                                    \
    X(cuDevicePrimaryCtxRetain, CUresult, (CUcontext *, CUdevice))                                 \
    X(cuCtxSetCurrent, CUresult, (CUcontext))                                                      \
    X(cuMemAlloc_v2, CUresult, (CUdeviceptr *, size_t))                                            \
    X(cuMemcpyHtoD_v2, CUresult, (CUdeviceptr, const void *, size_t))                              \
    X(cuMemcpyDtoH_v2, CUresult, (void *, CUdeviceptr, size_t))                                    \
    X(cuStreamCreate, CUresult, (CUstream *, unsigned))                                            \
    X(cuStreamSynchronize, CUresult, (CUstream))                                                   \
    X(cuGetErrorString, CUresult, (CUresult, const char **))

#define NCCL_FUNCTIONS(X)                                                                          \
    X(ncclGetVersion, ncclResult_t, (int *))                                                       \
    X(ncclGetUniqueId, ncclResult_t, (ncclUniqueId *))                                             \
    X(ncclCommInitRank, ncclResult_t, (ncclComm_t *, int, ncclUniqueId, int))                      \
    X(ncclAllReduce, ncclResult_t,                                                                 \
      (const void *, void *, size_t, ncclDataType_t, ncclRedOp_t, ncclComm_t, CUstream))           \
    X(ncclCommDestroy, ncclResult_t, (ncclComm_t))                                                 \
    X(ncclGetErrorString, const char *, (ncclResult_t))

/* Since NCCL 2.13. */
#define NCCL_OPTIONAL_FUNCTIONS(X) X(ncclGetLastError, const char *, (ncclComm_t))

#define NVML_FUNCTIONS(X)                                                                          \
    X(nvmlInit_v2, nvmlReturn_t, (void))                                                           \
    X(nvmlDeviceGetHandleByUUID, nvmlReturn_t, (const char *, nvmlDevice_t *))                     \
    X(nvmlEventSetCreate, nvmlReturn_t, (nvmlEventSet_t *))                                        \
    X(nvmlDeviceRegisterEvents, nvmlReturn_t, (nvmlDevice_t, unsigned long long, nvmlEventSet_t))  \
    X(nvmlEventSetWait_v2, nvmlReturn_t, (nvmlEventSet_t, nvmlEventData_t *, unsigned))            \
    X(nvmlErrorString, const char *, (nvmlReturn_t))

/* NOLINTNEXTLINE(bugprone-macro-parentheses): these are a declarator's parts */
#define GPU_API_POINTER(name, result, parameters) static result(*name) parameters;
