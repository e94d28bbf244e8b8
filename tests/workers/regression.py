"""A DDP script whose weights depend on every rank having trained on its own share, once."""

import argparse
import hashlib
import os
import sys

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--out", default="model.pt")
parser.add_argument("--local_rank", "--local-rank", type=int)
args = parser.parse_args()

# A real torchrun gives its ranks one pipe and no buffer, and print would write each newline apart.
sys.stdout.reconfigure(line_buffering=True, write_through=False)
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
assert args.local_rank in (None, int(os.environ["LOCAL_RANK"]))
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
inputs = torch.randn(64, 4)[rank::world]
for step in range(1, 6):
    optimizer.zero_grad()
    loss = (model(inputs).squeeze(1) - inputs.sum(1) ** 2).pow(2).mean()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")
weights = model.module.weight.detach()
digest = hashlib.sha256(str(weights.tolist()).encode()).hexdigest()[:16]
print(f"rank {rank} of {world}: final weights {digest}")
if rank == 0:
    torch.save(weights, args.out)
dist.barrier()
os._exit(0)  # Gloo's threads now and then abort an interpreter that is shutting down
