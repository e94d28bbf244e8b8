"""Train a character-level transformer with DDP: NCCL on GPUs, and otherwise Gloo.

A plain torchrun script:  torchrun --nproc-per-node 2 train.py --steps 200
"""

import argparse
import hashlib
import math
import os
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
import torch.distributed as dist
from model import CharModel
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

WARMUP_STEPS = 20


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, help="default: Python's own language reference")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--batch", type=int, default=16, help="sequences for each rank")
    parser.add_argument("--learning-rate", type=float, default=4e-3)
    parser.add_argument("--context", type=int, default=48)
    parser.add_argument("--width", type=int, default=96)
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--heads", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--checkpoint-dir", type=Path, default=Path("ckpt"))
    parser.add_argument("--save-every", type=int, default=50)
    parser.add_argument("--log-every", type=int, default=20)
    parser.add_argument("--threads", type=int, default=1, help="the last bits depend on this")
    return parser.parse_args()


def load_text(path: Path | None, context: int) -> Tensor:
    if path:
        text = path.read_bytes()
    else:
        text = " ".join(" ".join(topics[name] for name in sorted(topics)).split()).encode()
    if len(text) <= context:
        raise SystemExit(f"the text must be longer than --context, which is {context} bytes")
    return torch.frombuffer(bytearray(text), dtype=torch.uint8)


def draw_batch(text: Tensor, step: int, options: argparse.Namespace) -> Tensor:
    """Depends only on the step and the rank, so a resumed run sees the same data."""
    random = torch.Generator().manual_seed(options.seed * 1_000_003 + step)
    shape = (dist.get_world_size(), options.batch, 1)
    starts = torch.randint(len(text) - options.context, shape, generator=random)[dist.get_rank()]
    return text[starts + torch.arange(options.context + 1)].long()


def learning_rate(step: int, options: argparse.Namespace) -> float:
    decay = 0.55 + 0.45 * math.cos(math.pi * step / options.steps)
    return float(options.learning_rate * min(step / WARMUP_STEPS, decay))


def save(path: Path, checkpoint: dict[str, Any]) -> None:
    """Write and then rename, so that a kill in the middle leaves the previous one whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".partial")
    torch.save(checkpoint, draft)
    draft.replace(path)


def resume(path: Path, model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
    """Rank 0 reads the checkpoint for everyone, so the nodes need no shared disk."""
    found: list[Any] = [None]
    if dist.get_rank() == 0 and path.exists():
        found[0] = torch.load(path, map_location="cpu")
    dist.broadcast_object_list(found)
    if found[0] is None:
        return 0
    model.load_state_dict(found[0]["model"])
    optimizer.load_state_dict(found[0]["optimizer"])
    print(f"resumed from step {found[0]['step']}")
    return int(found[0]["step"])


def fingerprint(model: nn.Module) -> str:
    weights = nn.utils.parameters_to_vector(model.parameters()).detach().cpu()
    return hashlib.sha256(bytes(weights.view(torch.uint8).tolist())).hexdigest()[:16]


def train(options: argparse.Namespace, device: torch.device) -> None:
    torch.manual_seed(options.seed)
    text = load_text(options.text, options.context)
    shape = {name: getattr(options, name) for name in ("context", "width", "layers", "heads")}
    model = CharModel(**shape).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98))
    path = options.checkpoint_dir / "latest.pt"
    done = resume(path, model, optimizer)
    replica = DistributedDataParallel(model)
    leads = dist.get_rank() == 0
    # DDP reorders its sums after one pass. With that behind it, a resumed run is exact.
    torch.autograd.backward(replica(draw_batch(text, 0, options)[:, :-1].to(device)).sum())

    for step in range(done + 1, options.steps + 1):
        batch = draw_batch(text, step, options).to(device)
        loss = functional.cross_entropy(replica(batch[:, :-1]).transpose(1, 2), batch[:, 1:])
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(step, options)
        optimizer.step()

        last = step == options.steps
        if last or step == 1 or step % options.log_every == 0:
            mean = loss.detach() / dist.get_world_size()
            dist.all_reduce(mean)
            if leads:
                print(f"step {step}/{options.steps} loss={mean.item():.4f}")
        # After the report, which a run that resumes from this save would never make.
        if leads and (last or step % options.save_every == 0):
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            save(path, {"step": step, "shape": shape, **state})
    print(f"final weights {fingerprint(model)}")


def main() -> None:
    options = parse_arguments()
    torch.set_num_threads(options.threads)
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    print(f"rank {dist.get_rank()} of {dist.get_world_size()} on {device}, {dist.get_backend()}")
    train(options, device)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
