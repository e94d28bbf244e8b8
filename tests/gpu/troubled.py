"""A job that meets the trouble that its first argument names, on a GPU or else on the CPU."""

import os
import sys
import time

import torch
import torch.distributed as dist

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda:0" if ON_GPU else "cpu")
IS_FIRST_ATTEMPT = os.environ["DTRAIN_ATTEMPT"] == "1"
IS_CULPRIT = IS_FIRST_ATTEMPT and os.environ["RANK"] == "1"


def count_ranks():
    ones = torch.ones(1024, device=DEVICE)
    dist.all_reduce(ones)
    return int(ones[0].item())  # NCCL's all-reduce only queues a kernel: the wait is here


def hang():
    if IS_CULPRIT:
        time.sleep(3600)


def index_out_of_range():
    if IS_CULPRIT:
        torch.nn.Embedding(4, 4, device=DEVICE)(torch.tensor([4], device=DEVICE)).sum().item()


def exhaust_memory():
    if IS_CULPRIT:
        size = 2 * torch.cuda.mem_get_info()[1] if ON_GPU else 2**60
        torch.empty(size, dtype=torch.uint8, device=DEVICE)


def work_quietly(seconds):
    """A GPU is fully busy with the first size, and draws little power with the second."""
    for size in (4096, 64) if ON_GPU else (64,):
        matrix = torch.randn(size, size, device=DEVICE)
        end = time.monotonic() + float(seconds)
        while time.monotonic() < end:
            (matrix @ matrix).sum().item()


def hold_memory(mib):
    held = torch.ones(int(mib) << 20, dtype=torch.uint8, device=DEVICE)
    held[-1].item()
    # Like a data loader's worker, it has the driver's files open, which keeps the memory taken.
    if os.fork() == 0:
        os.setsid()
    os.write(1, f"process {os.getpid()} holds it\n".encode())
    time.sleep(3600)


def main():
    torch.set_num_threads(1)
    if ON_GPU:
        torch.cuda.set_device(DEVICE)
    dist.init_process_group("nccl" if ON_GPU else "gloo")
    count_ranks()  # NCCL connects at the first collective, and only a later one waits on the GPU
    globals()[sys.argv[1]](*sys.argv[2:])
    print(f"counted {count_ranks()} on {dist.get_backend()}")
    dist.destroy_process_group()


main()
