"""Runs the example as it is, slowly enough for a test to get its faults in.

Files in the workspace steer it: `hurry`, and `hang`, `crash` and `tear` in `.cache`, which are
obeyed once.
"""

import runpy
import signal
import time
from pathlib import Path

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

real_save = torch.save


def obeys(name):
    if found := Path(name).exists():
        Path(name).unlink()
    return found


def after_step(*_):
    if obeys(".cache/hang"):
        signal.pause()
    if obeys(".cache/crash"):
        raise RuntimeError("a passing failure")
    if not Path("hurry").exists():
        time.sleep(0.1)


def save(state, path, **options):
    real_save(state, path, **options)
    if isinstance(path, Path) and obeys(".cache/tear"):
        with open(path, "r+b") as file:
            file.truncate(1000)
            print("stuck in a save")
            signal.pause()


torch.save = save
register_optimizer_step_post_hook(after_step)
runpy.run_path("train.py", run_name="__main__")
