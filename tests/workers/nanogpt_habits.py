"""A small language model, trained with the habits of nanoGPT's loop.

Each rank has its own seed, accumulation sets DDP's flag by hand, the model is compiled and its
weights are tied, and rank 0 alone evaluates through the wrapper and saves, before a step.
"""

import hashlib
import os
import sys

import torch
import torch.distributed as dist
from torch import nn

STEPS, EVALUATE_EVERY, MICRO_STEPS = int(sys.argv[1]), 20, 2
TOKENS, WIDTH = 32, 16


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(TOKENS, WIDTH)
        self.body = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH), nn.GELU())
        self.head = nn.Linear(WIDTH, TOKENS, bias=False)
        self.embedding.weight = self.head.weight

    def forward(self, tokens, targets):
        return nn.functional.cross_entropy(self.head(self.body(self.embedding(tokens))), targets)


def batch(owner):
    """Each rank sees only its own half of the tokens."""
    tokens = torch.randint(TOKENS // 2, (32,)) + owner * TOKENS // 2
    return tokens, (tokens + 1) % TOKENS


dist.init_process_group("gloo")
rank = int(os.environ["RANK"])
torch.manual_seed(1337 + rank)
model = Model()
scaler = torch.amp.GradScaler("cpu", enabled=False)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.03)
model = nn.parallel.DistributedDataParallel(torch.compile(model, backend="aot_eager"))
raw_model = model.module
for step in range(STEPS + 1):
    if step % EVALUATE_EVERY == 0 and rank == 0:
        model.eval()
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
            print(f"step {step}: loss on the other rank's tokens {model(*batch(1)).item():.4f}")
        model.train()
        torch.save({"model": raw_model.state_dict(), "step": step}, "ckpt.pt")
    for micro_step in range(MICRO_STEPS):
        model.require_backward_grad_sync = micro_step == MICRO_STEPS - 1
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(*batch(rank)) / MICRO_STEPS
        scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad(set_to_none=True)
dist.destroy_process_group()
weights = str([weight.tolist() for weight in model.parameters()])
print("final weights", hashlib.sha256(weights.encode()).hexdigest())
