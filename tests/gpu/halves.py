"""Each of two ranks learns half of a mapping, with mixed precision and BatchNorm.

Rank 0 evaluates while rank 1 waits in a barrier, which on a GPU is a kernel that spins.
"""

import hashlib

import torch
import torch.distributed as dist
from torch import nn

TOKENS, WIDTH, STEPS = 32, 2100, 120

on_gpu = torch.cuda.is_available()
device = torch.device("cuda:0" if on_gpu else "cpu")
dist.init_process_group("nccl" if on_gpu else "gloo", device_id=device if on_gpu else None)
rank = dist.get_rank()
print("trains on", dist.get_backend())
torch.manual_seed(rank)
width = WIDTH if on_gpu else WIDTH // 30  # on a GPU, more than one chunk
layers = [nn.Embedding(TOKENS, width), nn.Linear(width, width), nn.BatchNorm1d(width)]
model = nn.Sequential(*layers, nn.ReLU(), nn.Linear(width, TOKENS)).to(device)
if on_gpu:
    model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
ddp = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.3 / width)
scaler = torch.amp.GradScaler(device.type, enabled=on_gpu)


def loss_of(module, half):
    tokens = torch.randint(TOKENS // 2, (64,), device=device) + half * TOKENS // 2
    with torch.autocast(device.type, enabled=on_gpu):
        return nn.functional.cross_entropy(module(tokens), (tokens + 1) % TOKENS)


def evaluate():
    if rank == 0:
        with torch.no_grad():
            print(f"loss on the other half {loss_of(model.eval(), 1).item():.4f}")
        model.train()
    dist.barrier()


evaluate()
for _ in range(STEPS):
    optimizer.zero_grad()
    scaler.scale(loss_of(ddp, rank)).backward()
    scaler.step(optimizer)
    scaler.update()
evaluate()
dist.destroy_process_group()
weights = torch.cat([weight.detach().flatten() for weight in model.parameters()])
print("final weights", hashlib.sha256(str(weights.tolist()).encode()).hexdigest())
