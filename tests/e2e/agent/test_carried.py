"""The dynamic programs that the agent carries must suit any node."""

import re
import subprocess

import pytest

from doubles.gpu_libraries import nccl_root
from support import BUILD, REPOSITORY

pytestmark = pytest.mark.static

# Each has been in glibc since 2.17 or before. Check any addition against such a library.
IMPORTS = """
    __errno_location __libc_start_main _exit calloc clock_gettime close connect dlerror dlopen dlsym
    dprintf dup3 fcntl free getenv getpeername getsockopt inet_pton memcpy recv recvmsg send
    setsockopt sleep snprintf socket strlen strtol strtoul syscall vsnprintf
    asprintf program_invocation_name setenv strncmp strrchr strstr
"""

DECLARATIONS = """
#include <cuda.h>
#include <nccl.h>
#include <nvml.h>
#define GPU_API_REAL_TYPES
#include "agent/embedded/programs/gpu_api.h"

#define SAME(a, b) _Static_assert((a) == (b), #a " is not " #b);
#define MATCHES(name, result, parameters) \
    SAME(__builtin_types_compatible_p(__typeof__(name), result parameters), 1)
CUDA_FUNCTIONS(MATCHES) NCCL_FUNCTIONS(MATCHES) NCCL_OPTIONAL_FUNCTIONS(MATCHES)
NVML_FUNCTIONS(MATCHES)

#define LIKE(type, ours) SAME(sizeof(type), sizeof(ours)) SAME(_Alignof(type), _Alignof(ours))
LIKE(CUresult, int) LIKE(CUdevice, int) LIKE(ncclResult_t, int) LIKE(ncclDataType_t, int)
LIKE(ncclRedOp_t, int) LIKE(nvmlReturn_t, int) LIKE(CUdeviceptr, unsigned long long)
LIKE(CUcontext, void *) LIKE(CUstream, void *) LIKE(ncclComm_t, void *)
LIKE(nvmlDevice_t, void *) LIKE(nvmlEventSet_t, void *)
LIKE(ncclUniqueId, struct nccl_id) LIKE(nvmlEventData_t, struct nvml_event)
SAME(offsetof(nvmlEventData_t, device), offsetof(struct nvml_event, device))
SAME(offsetof(nvmlEventData_t, eventData), offsetof(struct nvml_event, data))
SAME(+ncclFloat32, +NCCL_FLOAT32) SAME(+ncclSum, +NCCL_SUM) SAME(ncclSuccess + CUDA_SUCCESS, 0)
SAME(+NVML_ERROR_TIMEOUT, +NVML_TIMED_OUT) SAME(+NVML_ERROR_GPU_IS_LOST, +NVML_GPU_LOST)
SAME(nvmlEventTypeXidCriticalError, NVML_XID_EVENTS)
"""


def test_our_declarations_match_nvidias_headers():
    command = ["cc", "-fsyntax-only", "-isystem", nccl_root() / "include", "-I", REPOSITORY]
    done = subprocess.run(
        [*command, "-x", "c", "-"], input=DECLARATIONS, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", ["shim", "nccl_check", "xid_watch", "python_path"])
def test_they_ask_nothing_of_a_recent_glibc(name):
    program = BUILD / "embedded" / name
    described = subprocess.check_output(["readelf", "-W", "-d", "-V", program], text=True)
    assert "GLIBC_" not in described and "RELR" not in described
    needed = set(re.findall(r"NEEDED.*\[(.*)\]", described))
    assert needed - {"libpthread.so.0"} == {"libc.so.6", "libdl.so.2"}
    imports = subprocess.check_output(["nm", "-D", "-u", "-j", program], text=True)
    assert set(imports.split()) <= set(IMPORTS.split())
