"""Counts steps and saves them as a training script would, in one of several styles.

A test steers it with files in the workspace: `finish`, and `hang`, `crash` and `tear` in `.cache`.
Each is deleted when it has been obeyed. No rank talks to another.
"""

import argparse
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

RANK = int(os.environ["RANK"])
WORLD = int(os.environ["WORLD_SIZE"])
FOLDER = Path(os.environ.get("DTRAIN_CHECKPOINT_DIR", "ckpt"))
PARTS = ["model.bin", "optimizer.bin", "state.json"]


def obeys(name):
    try:
        Path(name).unlink()
    except FileNotFoundError:
        return False
    return True


def write(path, step):
    """The step stands at both ends, so that a torn file shows."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        file.write(f"{step}\n{'.' * options.size}")
        file.flush()
        if obeys(".cache/tear"):
            print("stuck in a save")
            signal.pause()
        file.write(f"\n{step}\n")
    if options.stamp:
        os.utime(path, (time.time(), time.time()))


def read(path):
    first, _, last = path.read_text().split("\n")[:3]
    assert first == last, f"{path} is torn"
    return int(first)


def numbered():
    return sorted(FOLDER.glob("checkpoint-*"), key=lambda path: int(path.name.split("-")[1]))


def save(step):
    if options.style == "shards":
        write(FOLDER / f"shard-{RANK}", step)
    elif RANK:
        return
    elif options.style == "in-place":
        write(FOLDER / "last", step)
    elif options.style == "rename":
        write(FOLDER / "last.tmp", step)
        (FOLDER / "last.tmp").replace(FOLDER / "last")
    else:
        for part in PARTS:
            write(FOLDER / f"checkpoint-{step}" / part, step)
            print(f"wrote {part} of {step}")
            time.sleep(options.part_pause)
        for old in numbered()[:-1]:
            shutil.rmtree(old)
    print(f"saved {step}")
    if options.commit:
        subprocess.run([os.environ["DTRAIN_AGENT"], "commit"], check=True)
        print(f"committed {step}")


def load():
    if options.style == "folder":
        files = [numbered()[-1] / part for part in PARTS] if numbered() else []
    else:
        files = list(FOLDER.glob("shard-*" if options.style == "shards" else "last"))
    steps = {read(path) for path in files}
    assert len(steps) <= 1, f"the files are of steps {steps}"
    print(f"rank {RANK} of {WORLD} starts at {max(steps, default=0)} from {len(files)} files")
    return max(steps, default=0)


def save_and_leave(*_):
    save(step)
    sys.exit()


parser = argparse.ArgumentParser()
parser.add_argument("--style", default="rename", choices=["rename", "in-place", "folder", "shards"])
parser.add_argument("--steps", type=int, default=10**9)
parser.add_argument("--pause", type=float, default=0.05)
parser.add_argument("--part-pause", type=float, default=0)
parser.add_argument("--save-every", type=int, default=20)
parser.add_argument("--saves", type=int, default=10**9, help="in each attempt")
parser.add_argument("--size", type=int, default=1000)
parser.add_argument("--commit", action="store_true")
parser.add_argument("--save-on-term", action="store_true")
parser.add_argument("--leave-on-term", action="store_true")
parser.add_argument("--narrate", action="store_true", help="print every step")
parser.add_argument("--stamp", action="store_true", help="date saves by this process's clock")
parser.add_argument("--resume")
options = parser.parse_args()
if options.resume:
    print(f"told to resume from {options.resume}")
step = first = load()
if options.save_on_term:
    signal.signal(signal.SIGTERM, save_and_leave)
if options.leave_on_term:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
while step < options.steps and not obeys("finish"):
    if obeys(".cache/hang"):
        signal.pause()
    if obeys(".cache/crash"):
        raise RuntimeError("a bug in the script")
    select.select([], [], [], options.pause)  # libfaketime breaks time.sleep
    step += 1
    if options.narrate:
        sys.stdout.write(f"attempt {os.environ['DTRAIN_ATTEMPT']} counts {step} after {first}\n")
    is_due = step % options.save_every == 0 and step - first <= options.saves * options.save_every
    if is_due or step == options.steps:
        save(step)
Path("result.txt").write_text(f"{step}\n")
print(f"rank {RANK} is done at {step}")
