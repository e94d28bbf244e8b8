"""Fits y = 3x + 1 with a task on each of Ray's nodes. Put your own work in its place."""

import argparse
import os
from pathlib import Path

import numpy as np
import ray
from numpy.typing import NDArray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

CHECKPOINT = Path(os.environ.get("DTRAIN_CHECKPOINT_DIR", "ckpt")) / "last.npz"


def loss_and_gradient(weights: NDArray[np.float32], seed: int) -> list[float]:
    x = np.random.default_rng(seed).normal(size=64)
    error = weights[0] * x + weights[1] - (3 * x + 1)
    return [float(np.mean(part)) for part in (error**2, 2 * error * x, 2 * error)]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=200)
    steps = parser.parse_args().steps
    ray.init()  # reads RAY_ADDRESS
    workers = [
        ray.remote(loss_and_gradient).options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        )
        for node in ray.nodes()
        if node["Alive"]
    ]

    done, weights = 0, np.zeros(2, np.float32)
    if CHECKPOINT.exists():
        saved = np.load(CHECKPOINT)
        done, weights = int(saved["step"]), saved["weights"]
    for step in range(done + 1, steps + 1):
        tasks = [task.remote(weights, step * len(workers) + i) for i, task in enumerate(workers)]
        mean = np.mean(ray.get(tasks), axis=0, dtype=np.float32)
        loss, weights = mean[0], weights - 0.05 * mean[1:]
        if step % 50 == 0 or step == steps:
            print(f"step {step}/{steps} loss={float(loss):.6f}")
            CHECKPOINT.parent.mkdir(parents=True, exist_ok=True)
            np.savez(CHECKPOINT, step=step, weights=weights)
    print(f"{len(workers)} workers have learnt the slope {weights[0]:.3f}")


if __name__ == "__main__":
    main()
