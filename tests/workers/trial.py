"""A small training whose result depends on every step, and which goes on from its save.

With --gate it waits halfway, once it has saved, until it can take a ticket from that folder or
finds `open` there.
"""

import argparse
import json
import math
import os
import time
from pathlib import Path

SAVE = Path("ckpt/last")


def may_pass(gate):
    for ticket in gate.glob("ticket-*"):
        try:
            ticket.unlink()
        except FileNotFoundError:
            continue
        return True
    return (gate / "open").exists()


def save(state):
    SAVE.parent.mkdir(exist_ok=True)
    SAVE.with_suffix(".tmp").write_text(json.dumps(state))
    SAVE.with_suffix(".tmp").replace(SAVE)


def descend(weight, lr):
    return weight - lr * 2 * weight


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=0.1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--pause", type=float, default=0.01)
    parser.add_argument("--gate", type=Path)
    options = parser.parse_args()
    given = {"lr": options.lr, "seed": options.seed}
    state = json.loads(SAVE.read_text()) if SAVE.exists() else {**given, "step": 0, "weight": None}
    assert given.items() <= state.items(), "this is another trial's save"
    first = state["step"]
    weight = state["weight"] if first else 1.0 + options.seed
    print(f"begins after {first} on GPU {os.environ.get('CUDA_VISIBLE_DEVICES')}")
    for step in range(first, options.steps):
        if step == options.steps // 2:
            save({**given, "step": step, "weight": weight})
            print("halfway")
            while options.gate and not may_pass(options.gate):
                time.sleep(0.05)
        weight = descend(weight, options.lr)
        loss = weight * weight if abs(weight) < 1e6 else math.nan
        print(f"step {step + 1}/{options.steps} loss {loss:.6f} val_loss {loss + 0.5:.6f}")
        time.sleep(options.pause)
    Path("result.json").write_text(json.dumps({**given, "weight": weight, "after": first}))


if __name__ == "__main__":
    main()
