"""How much of DDP's gain over one node is kept, in held-out loss after the same steps."""

import statistics
import subprocess

from bench.low_traffic.jobs import FAST_LINK, SLOW_LINK, WORKERS, run
from support import pytorch_python, transformers_folder

TASKS = ("transformer", "convolutional", "lora", "recurrent", "autoencoder")
SEEDS = (1, 2, 3)
NODES = 4


def download_the_model():
    """The nodes have no way out."""
    paths = [str(WORKERS), transformers_folder()]
    fetch = f"import sys; sys.path[:0] = {paths}; import tasks; tasks.Lora()"
    subprocess.run([pytorch_python(), "-B", "-c", fetch], check=True, capture_output=True)


def train(task, seed, count, link, *flags):
    first, last = run(count, link, flags, "learner.py", task, seed)
    return last["final_loss"], last["sent"] - first["sent"]


def main(only=None):
    print(f"\nHeld-out loss. --low-traffic is on {NODES} nodes, at 100 Mbit/s and 40 ms.")
    print("| Task | Seed | One node | DDP | Low traffic | Gain kept | Less sent |")
    for task in [only] if only else TASKS:
        if task == "lora":
            download_the_model()
        shares = []
        for seed in SEEDS:
            alone, _ = train(task, seed, 1, FAST_LINK)
            ddp, ddp_bytes = train(task, seed, NODES, FAST_LINK)
            ours, our_bytes = train(task, seed, NODES, SLOW_LINK, "--low-traffic")
            shares.append((alone - ours) / (alone - ddp))
            losses = " | ".join(f"{loss:.4f}" for loss in (alone, ddp, ours))
            figures = f"{shares[-1]:.0%} | {ddp_bytes / our_bytes:.0f}x"
            print(f"| {task} | {seed} | {losses} | {figures} |", flush=True)
        print(f"| {task} | mean | | | | {statistics.mean(shares):.0%} | |", flush=True)
