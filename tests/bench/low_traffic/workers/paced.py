"""A stack of linear layers, whose steps a sleep pads to a fixed length in place of a GPU.

The sleep counts from the model's own forward pass, so all that dtrain does between steps is added.
"""

import argparse
import contextlib
import time

import torch
import torch.distributed as dist
from record import record
from torch import nn

WIDTH = 1000

parser = argparse.ArgumentParser()
parser.add_argument("millions", type=int)
parser.add_argument("steps", type=int)
parser.add_argument("--seconds", type=float, default=0.25)
parser.add_argument("--steps-before", type=int, default=0, help="as if it had been resumed")
parser.add_argument("--in-turns", action="store_true", help="train only a few layers in each step")
args = parser.parse_args()


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(args.millions))

    def forward(self, inputs, step):
        self.began_at = time.monotonic()
        layers = self.layers[step % 25 :: 25] if args.in_turns else self.layers
        return sum(layer(inputs).square().mean() for layer in layers)


dist.init_process_group("gloo")
torch.manual_seed(0)
model = Stack()
ddp = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
if args.steps_before:
    optimizer.state[model.layers[0].weight]["step"] = args.steps_before
torch.manual_seed(dist.get_rank())
for step in range(args.steps):
    with ddp.no_sync() if args.in_turns else contextlib.nullcontext():
        loss = ddp(torch.randn(1, WIDTH), step)
        record(step)
        loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    time.sleep(max(model.began_at + args.seconds - time.monotonic(), 0))
dist.destroy_process_group()
