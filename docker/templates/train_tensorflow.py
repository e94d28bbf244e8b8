"""Fits y = 3x + 1 with tf.distribute. Put your own work in its place."""

import argparse
import os
from pathlib import Path

import numpy as np
import tensorflow as tf

CHECKPOINT = Path(os.environ.get("DTRAIN_CHECKPOINT_DIR", "ckpt")) / "last.npz"


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=200)
    steps = parser.parse_args().steps
    strategy = tf.distribute.MultiWorkerMirroredStrategy()  # reads TF_CONFIG
    is_chief = not strategy.cluster_resolver.task_id
    workers = strategy.num_replicas_in_sync

    done, start = 0, np.zeros(2, np.float32)
    if CHECKPOINT.exists():
        saved = np.load(CHECKPOINT)
        done, start = int(saved["step"]), saved["weights"]
    with strategy.scope():
        weights = tf.Variable(start, aggregation=tf.VariableAggregation.MEAN)

    def learn() -> tf.Tensor:
        x = tf.random.normal([64])
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((weights[0] * x + weights[1] - (3 * x + 1)) ** 2)
        weights.assign_sub(0.05 * tape.gradient(loss, weights))  # averaged over the workers
        return loss

    learn_together = tf.function(lambda: strategy.reduce("mean", strategy.run(learn), axis=None))
    for step in range(done + 1, steps + 1):
        loss = learn_together()
        if is_chief and (step % 50 == 0 or step == steps):
            print(f"step {step}/{steps} loss={float(loss):.6f}")
            CHECKPOINT.parent.mkdir(parents=True, exist_ok=True)
            np.savez(CHECKPOINT, step=step, weights=weights.numpy())
    if is_chief:
        print(f"{workers} workers have learnt the slope {weights.numpy()[0]:.3f}")


if __name__ == "__main__":
    main()
