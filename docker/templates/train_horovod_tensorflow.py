"""Fits y = 3x + 1 with TensorFlow and Horovod. Put your own work in its place."""

import argparse
import os
from pathlib import Path

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf

CHECKPOINT = Path(os.environ.get("DTRAIN_CHECKPOINT_DIR", "ckpt")) / "last.npz"


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=200)
    steps = parser.parse_args().steps
    hvd.init()
    if gpus := tf.config.list_physical_devices("GPU"):
        tf.config.set_visible_devices(gpus[hvd.local_rank()], "GPU")

    done, start = 0, np.zeros(2, np.float32)
    if CHECKPOINT.exists():
        saved = np.load(CHECKPOINT)
        done, start = int(saved["step"]), saved["weights"]
    weights = tf.Variable(start)
    hvd.broadcast_variables([weights], root_rank=0)

    for step in range(done + 1, steps + 1):
        x = tf.random.normal([64])
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((weights[0] * x + weights[1] - (3 * x + 1)) ** 2)
        (gradient,) = hvd.DistributedGradientTape(tape).gradient(loss, [weights])
        weights.assign_sub(0.05 * gradient)
        if hvd.rank() == 0 and (step % 50 == 0 or step == steps):
            print(f"step {step}/{steps} loss={float(loss):.6f}")
            CHECKPOINT.parent.mkdir(parents=True, exist_ok=True)
            np.savez(CHECKPOINT, step=step, weights=weights.numpy())
    if hvd.rank() == 0:
        print(f"{hvd.size()} workers have learnt the slope {weights.numpy()[0]:.3f}")


if __name__ == "__main__":
    main()
