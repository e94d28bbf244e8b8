"""Times large messages between two ranks, which each send every byte once, into rates.json."""

import json
import time
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

WIDTH = 1024
LAYERS = 118  # 124M parameters, as in the smallest GPT-2


def megabits(size, prepare, rounds):
    """`prepare` returns the work that is timed."""
    rates = []
    for _ in range(rounds):
        work = prepare()
        dist.barrier()
        began = time.perf_counter()
        work()
        spent = torch.tensor(time.perf_counter() - began)
        dist.all_reduce(spent, dist.ReduceOp.MAX)
        rates.append(size * 8 / spent.item() / 1e6)
    return rates


def train(rounds):
    """The whole backward pass counts, so the batch is a single row."""
    torch.manual_seed(0)
    layers = [torch.nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(LAYERS)]
    for layer in layers:
        torch.nn.init.normal_(layer.weight, std=WIDTH**-0.5)
    model = DistributedDataParallel(torch.nn.Sequential(*layers))
    row = torch.full((1, WIDTH), dist.get_rank() + 1.0)
    size = sum(layer.weight.nbytes for layer in layers)

    def forward():
        model.zero_grad(set_to_none=False)
        return model(row).sum().backward

    return megabits(size, forward, rounds)


def exchange(rounds):
    sent, received, other = torch.ones(64 << 20), torch.zeros(64 << 20), 1 - dist.get_rank()

    def both_ways():
        for request in [dist.irecv(received, other), dist.isend(sent, other)]:
            request.wait()

    rates = megabits(sent.nbytes, lambda: both_ways, rounds)
    assert torch.equal(sent, received)
    return rates


def all_reduce(rounds):
    numbers = torch.ones(8 << 20)
    rates = megabits(numbers.nbytes, lambda: partial(dist.all_reduce, numbers), rounds)
    assert numbers.min() == numbers.max() == 2**rounds
    return rates


dist.init_process_group("gloo")
steps = train(8)
results = {
    # DDP has a single bucket in its first step, and TCP finds its pace in the next two.
    "DDP, 124M parameters": steps[3:],
    "DDP, its first step": steps[:1],
    "send and receive, 256 MiB": exchange(4)[1:],
    "one all-reduce, 32 MiB": all_reduce(4)[1:],
}
if dist.get_rank() == 0:
    Path("rates.json").write_text(json.dumps(results))
dist.destroy_process_group()
