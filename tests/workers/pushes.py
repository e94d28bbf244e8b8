"""A DDP model in which each rank's work can be seen: at every step rank r adds 1 to row r.

A test adds its own loop below this. As nodes are averaged by their number of ranks, a row that
holds all of its rank's work after N steps has N / WORLD_SIZE, as it would under DDP.
"""

import hashlib
import json
import os

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo")
RANK, WORLD_SIZE = dist.get_rank(), dist.get_world_size()
NODE = int(os.environ["GROUP_RANK"])


class Rows(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows = nn.Parameter(torch.zeros(WORLD_SIZE, 64))

    def forward(self, push=1.0):
        return -push * self.rows[RANK].sum()


def wrap(module, **arguments):
    global model, ddp, optimizer
    model, ddp = module, nn.parallel.DistributedDataParallel(module, **arguments)
    optimizer = torch.optim.SGD([each for each in model.parameters() if each.requires_grad], lr=1)


def train(steps=1, push=1.0):
    for _ in range(steps):
        optimizer.zero_grad()
        ddp(push).backward()
        optimizer.step()


def show(label):
    """Each rank's steps in the weights at hand, and a hash of them. This starts no round."""
    tensors = [each.detach().float() for each in (*model.parameters(), *model.buffers())]
    digest = hashlib.sha256(str([each.tolist() for each in tensors]).encode()).hexdigest()
    work = (model.rows.detach().float().mean(1) * WORLD_SIZE).tolist()
    print("shown", json.dumps({"label": label, "rank": RANK, "work": work, "hash": digest}))
