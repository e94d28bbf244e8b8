"""The stand-ins for NVIDIA's libraries behave as the tests that rely on them assume."""

import os
import subprocess
import sys

import pytest

from doubles import gpu_libraries
from support import PATIENCE

# Both programs take a rank and the number of ranks. Rank 0 prints the id, and the others read it.
LOADING_RANK = """
import ctypes as c, sys

def check(name, result):
    if result:
        print(name, result)
        sys.exit()

class Id(c.Structure):
    _fields_ = [("bytes", c.c_ubyte * 128)]

rank, ranks, count = int(sys.argv[1]), int(sys.argv[2]), 100_003
size = c.c_size_t(4 * count)
context, stream, memory, comm, id = (*(c.c_void_p() for _ in range(4)), Id())
cuda = c.CDLL("libcuda.so.1")
check("cuInit", cuda.cuInit(0))
check("retain", cuda.cuDevicePrimaryCtxRetain(c.byref(context), rank))
check("context", cuda.cuCtxSetCurrent(context))
check("stream", cuda.cuStreamCreate(c.byref(stream), 0))
check("allocate", cuda.cuMemAlloc_v2(c.byref(memory), size))
numbers = (c.c_float * count)(*(i + rank for i in range(count)))
check("copy in", cuda.cuMemcpyHtoD_v2(memory, numbers, size))

nccl = c.CDLL("libnccl.so.2")
if rank == 0:
    check("id", nccl.ncclGetUniqueId(c.byref(id)))
    print(bytes(id).hex(), flush=True)
else:
    id = Id.from_buffer_copy(bytes.fromhex(input()))
check("init", nccl.ncclCommInitRank(c.byref(comm), ranks, id, rank))
result = nccl.ncclAllReduce(memory, memory, c.c_size_t(count), 7, 0, comm, stream)
check("destroy", nccl.ncclCommDestroy(comm))
check("all-reduce", result)
check("copy out", cuda.cuMemcpyDtoH_v2(numbers, memory, size))
print("wrong", sum(n != i * ranks + sum(range(ranks)) for i, n in enumerate(numbers)))
"""

LINKED_RANK = r"""
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(name, call) if ((error = (call))) return printf(name " %d\n", error), 0

int main(int argc, char **argv)
{
    int rank = atoi(argv[1]), ranks = atoi(argv[2]), error, result;
    float number = 1;
    ncclUniqueId id;
    ncclComm_t comm;
    void *in, *out;

    CHECK("device", cudaSetDevice(rank));
    CHECK("allocate", cudaMalloc(&in, 4) || cudaMalloc(&out, 4));
    CHECK("copy in", cudaMemcpy(in, &number, 4, cudaMemcpyHostToDevice));
    CHECK("id", rank ? 0 : ncclGetUniqueId(&id));
    for (unsigned char *byte = (void *)&id; byte < (unsigned char *)(&id + 1); byte++)
        rank ? scanf("%2hhx", byte) : printf("%02x", *byte);
    puts("");
    fflush(stdout);
    CHECK("init", ncclCommInitRank(&comm, ranks, id, rank));
    result = ncclAllReduce(in, out, 1, ncclFloat32, ncclSum, comm, NULL);
    CHECK("destroy", ncclCommDestroy(comm));
    CHECK("all-reduce", result);
    CHECK("wait", cudaStreamSynchronize(NULL));
    CHECK("copy out", cudaMemcpy(&number, out, 4, cudaMemcpyDeviceToHost));
    printf("wrong %d\n", number != ranks);
}
"""

XID_WATCHER = """
import ctypes as c

nvml = c.CDLL("libnvidia-ml.so.1")
device, events, event = c.c_void_p(), c.c_void_p(), (c.c_uint64 * 4)()
assert nvml.nvmlInit_v2() == 0
assert nvml.nvmlEventSetCreate(c.byref(events)) == 0
assert nvml.nvmlDeviceGetHandleByUUID(b"GPU-ignored", c.byref(device)) == 0
assert nvml.nvmlDeviceGetHandleByUUID(b"GPU-watched", c.byref(device)) == 0
assert nvml.nvmlDeviceRegisterEvents(device, c.c_uint64(8), events) == 0
for timeout_ms in (60_000, 60_000, 50):
    result = nvml.nvmlEventSetWait_v2(events, event, timeout_ms)
    assert event[:2] == [device.value, 8]
    print(f"error {result}" if result else f"xid {event[2]}")
"""

LOADING = [sys.executable, "-c", LOADING_RANK]


@pytest.fixture(scope="module")
def fake(tmp_path_factory):
    return gpu_libraries.install(tmp_path_factory.mktemp("fake"))


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    return gpu_libraries.install(tmp_path_factory.mktemp("real"), real_nccl=True)


@pytest.fixture(params=["loading", "linked"])
def program(request, tmp_path):
    if request.param == "loading":
        return LOADING
    root = gpu_libraries.nccl_root()
    flags = [f"-I{root}/include", f"-L{root}/lib", "-lnccl", "-lcudart"]
    command = ["cc", "-o", tmp_path / "rank", "-xc", "-", *flags]
    subprocess.run(command, input=LINKED_RANK, text=True, check=True)
    return [tmp_path / "rank"]


def start(command, environment):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, env=os.environ | environment, text=True, **pipes)


def run_ranks(program, environment, ranks=3, patience=PATIENCE):
    """Each rank's last line."""
    network = {"NCCL_SOCKET_IFNAME": "=lo", "NCCL_IB_DISABLE": "1", "NCCL_RAS_ENABLE": "0"}
    processes = [
        start([*program, str(rank), str(ranks)], {"NCCL_HOSTID": f"{rank}"} | network | environment)
        for rank in range(ranks)
    ]
    try:
        first_line = processes[0].stdout.readline()
        for process in processes[1:]:
            print(first_line, file=process.stdin, flush=True)
        assert [process.wait(patience) for process in processes] == [0] * ranks
        return [(first_line + process.stdout.read()).splitlines()[-1] for process in processes]
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def test_the_fake_nccl_sums(fake, program):
    assert run_ranks(program, fake) == ["wrong 0"] * 3


def test_the_real_nccl_connects_and_fails_only_at_the_kernel(real, program, tmp_path):
    logging = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_FILE": f"{tmp_path}/nccl.%p"}
    assert run_ranks(program, real | logging) == ["all-reduce 1"] * 3
    logs = [path.read_text() for path in tmp_path.glob("nccl.*")]
    assert len(logs) == 3
    for log in logs:
        assert "Init COMPLETE" in log and "via NET/Socket" in log and "Connected all" in log


def test_the_real_nccl_starts_with_several_gpus_on_one_host(real):
    assert run_ranks(LOADING, real | {"NCCL_HOSTID": "shared"}, ranks=2) == ["all-reduce 1"] * 2


def test_a_wrong_sum_reaches_one_element_of_one_rank(fake):
    environment = fake | gpu_libraries.fault("wrong-sum", rank=1)
    assert run_ranks(LOADING, environment) == ["wrong 0", "wrong 1", "wrong 0"]


@pytest.mark.parametrize(
    ("fault", "outcome"), [("nccl-init-fails", "init 2"), ("cuda-init-fails", "cuInit 100")]
)
def test_starting_can_fail(fake, fault, outcome):
    assert run_ranks(LOADING, fake | gpu_libraries.fault(fault), ranks=1) == [outcome]


def test_an_all_reduce_can_hang(fake):
    with pytest.raises(subprocess.TimeoutExpired):
        run_ranks(LOADING, fake | gpu_libraries.fault("all-reduce-hangs"), ranks=1, patience=1)


def test_each_process_gets_new_xids_of_its_own_gpus_once(fake, tmp_path):
    xids = gpu_libraries.Xids(tmp_path / "xids")
    xids.send("GPU-watched", 13)
    command = [sys.executable, "-c", XID_WATCHER]
    watchers = [start(command, fake | xids.environment) for _ in range(2)]
    xids.wait_until_registered("GPU-watched", times=2)
    xids.send("GPU-ignored", 48)
    xids.send("GPU-watched", 79)
    xids.send("GPU-watched", 31)
    for watcher in watchers:
        assert watcher.communicate(timeout=PATIENCE)[0] == "xid 79\nxid 31\nerror 10\n"
