"""Fits y = 3x + 1 with PyTorch and Horovod. Put your own work in its place."""

import argparse
import os
from pathlib import Path

import horovod.torch as hvd
import torch

CHECKPOINT = Path(os.environ.get("DTRAIN_CHECKPOINT_DIR", "ckpt")) / "last.pt"


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=200)
    steps = parser.parse_args().steps
    hvd.init()
    device = torch.device(f"cuda:{hvd.local_rank()}" if torch.cuda.is_available() else "cpu")
    rank = hvd.rank()

    model = torch.nn.Linear(1, 1).to(device)
    done = 0
    if CHECKPOINT.exists():
        saved = torch.load(CHECKPOINT, map_location=device)
        model.load_state_dict(saved["model"])
        done = saved["step"]
    hvd.broadcast_parameters(model.state_dict(), root_rank=0)
    optimizer = hvd.DistributedOptimizer(
        torch.optim.SGD(model.parameters(), lr=0.05), named_parameters=model.named_parameters()
    )

    torch.manual_seed(rank)
    for step in range(done + 1, steps + 1):
        x = torch.randn(64, 1, device=device)
        loss = torch.nn.functional.mse_loss(model(x), 3 * x + 1)
        optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        if rank == 0 and (step % 50 == 0 or step == steps):
            print(f"step {step}/{steps} loss={loss.item():.6f}")
            CHECKPOINT.parent.mkdir(parents=True, exist_ok=True)
            torch.save({"step": step, "model": model.state_dict()}, CHECKPOINT)
    if rank == 0:
        print(f"{hvd.size()} workers have learnt the slope {model.weight.item():.3f}")


if __name__ == "__main__":
    main()
