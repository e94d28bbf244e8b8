"""Fits y = 3x + 1 with a task on each of Dask's workers. Put your own work in its place."""

import argparse
import os
from pathlib import Path

import numpy as np
from distributed import Client
from numpy.typing import NDArray

CHECKPOINT = Path(os.environ.get("DTRAIN_CHECKPOINT_DIR", "ckpt")) / "last.npz"


def loss_and_gradient(weights: NDArray[np.float32], seed: int) -> list[float]:
    x = np.random.default_rng(seed).normal(size=64)
    error = weights[0] * x + weights[1] - (3 * x + 1)
    return [float(np.mean(part)) for part in (error**2, 2 * error * x, 2 * error)]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=200)
    steps = parser.parse_args().steps
    client = Client()  # reads DASK_SCHEDULER_ADDRESS
    workers = list(client.nthreads())

    done, weights = 0, np.zeros(2, np.float32)
    if CHECKPOINT.exists():
        saved = np.load(CHECKPOINT)
        done, weights = int(saved["step"]), saved["weights"]
    for step in range(done + 1, steps + 1):
        tasks = [
            client.submit(loss_and_gradient, weights, step * len(workers) + i, workers=worker)
            for i, worker in enumerate(workers)
        ]
        mean = np.mean(client.gather(tasks), axis=0, dtype=np.float32)
        loss, weights = mean[0], weights - 0.05 * mean[1:]
        if step % 50 == 0 or step == steps:
            print(f"step {step}/{steps} loss={float(loss):.6f}")
            CHECKPOINT.parent.mkdir(parents=True, exist_ok=True)
            np.savez(CHECKPOINT, step=step, weights=weights)
    print(f"{len(workers)} workers have learnt the slope {weights[0]:.3f}")
    client.close()


if __name__ == "__main__":
    main()
