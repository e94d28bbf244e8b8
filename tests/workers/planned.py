"""Trains, saves and resumes as its PLAN says. tests/support/generated_job.py fills that in.

The state is a chain of hashes, so a wrong bit in what is loaded changes every later file.
The test watches and holds it through files in $CONTROL, which no link leads to.
"""

import hashlib
import json
import os
import re
import shutil
import socket
import sqlite3
import time
from pathlib import Path
from types import SimpleNamespace

PLAN = {}

plan = SimpleNamespace(**PLAN)
RANK = int(os.environ["RANK"])
WORLD = int(os.environ["WORLD_SIZE"])
NODE = int(os.environ["DTRAIN_NODE_INDEX"])
CONTROL = Path(os.environ["CONTROL"])
OUTSIDE = Path("../outside").resolve()  # beside the workspace, so it goes with the node
PACE = float(os.environ.get("PACE", 1))
HOLDS = json.loads(os.environ.get("HOLDS", "{}"))
SHARD = RANK if plan.sharded else 0
SAVES_HERE = SHARD == RANK
SAVES = Path(plan.folder)


def digest(*things):
    return hashlib.sha256(repr(things).encode()).hexdigest()


def tell(event, **facts):
    line = json.dumps({"event": event, "rank": RANK, "time": time.monotonic(), **facts})
    with (CONTROL / "events").open("a") as events:
        events.write(f"{line}\n")


def moment(step, point):
    for name, where in HOLDS.items():
        if where == [RANK, step, point] and not (CONTROL / name).exists():
            tell(name)
            while not (CONTROL / name).exists():
                time.sleep(0.01)


def meet():
    if WORLD == 1:
        return None
    address = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    if RANK == 0:
        with socket.create_server(address) as server:
            link = server.accept()[0]
    else:
        while (link := socket.socket()).connect_ex(address):
            link.close()
            time.sleep(0.02)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link.makefile("rwb")


def gather(value):
    """Every rank's value. As under DDP, it waits for the other rank, and fails if that died."""
    if not peer:
        return [value]
    peer.write(json.dumps(value).encode() + b"\n")
    peer.flush()
    other = json.loads(peer.readline())
    return [other, value] if RANK else [value, other]


def with_parent(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def lead_outside(name, is_folder):
    OUTSIDE.mkdir(parents=True, exist_ok=True)
    target = OUTSIDE / ("scratch" if is_folder else f"rows-{RANK}")
    if is_folder:
        target.mkdir(exist_ok=True)
    if not os.path.lexists(name):
        link = with_parent(Path(name))
        # Local nodes share a disk, where one absolute path would be one file.
        link.symlink_to(target if WORLD == 1 else os.path.relpath(target, link.parent.resolve()))


def encode(step, value):
    filler = hashlib.shake_128(value.encode()).digest(plan.size)
    return b"%d\n%s\n%s" % (step, filler.hex().encode() if plan.text else filler, value.encode())


def write(path, step, value, point, is_renamed):
    draft = path.with_name(plan.draft.format(path.name)) if is_renamed else path
    data = encode(step, value)
    with with_parent(draft).open("wb") as file:
        file.write(data[: len(data) // 2])
        file.flush()
        moment(step, f"inside {point}")
        file.write(data[len(data) // 2 :])
    if is_renamed:
        draft.replace(path)
    moment(step, f"after {point}")


def parts(folder):
    return [folder / name.format(rank=SHARD) for name in plan.parts]


def numbered():
    pattern = re.escape(plan.numbered).replace(r"\{\}", r"(\d+)")
    found = [re.fullmatch(pattern, path.name) for path in SAVES.glob("*")]
    return [SAVES / match[0] for match in sorted(filter(None, found), key=lambda m: int(m[1]))]


def tidy(step):
    if plan.latest:
        draft = SAVES / plan.draft.format(plan.latest)
        draft.unlink(missing_ok=True)
        draft.symlink_to(plan.numbered.format(step))
        draft.replace(SAVES / plan.latest)
    for old in numbered()[: -plan.keep] if plan.keep else []:
        parts(old)[0].unlink(missing_ok=True)
        moment(step, "deleting")
        shutil.rmtree(old)


def save(step, state):
    # The best goes first. After the save, a kill between the two would lose it under any launcher.
    if RANK == 0 and step in plan.best_steps:
        write(Path(plan.best), step, digest(state), "best", plan.renames == "files")
    folder = SAVES / plan.numbered.format(step) if plan.numbered else SAVES
    draft = folder.with_name(plan.draft.format(folder.name)) if plan.renames == "folder" else folder
    for index, path in enumerate(parts(draft)):
        if index == plan.pause_before:
            time.sleep(plan.pause * PACE)
        write(path, step, state[index], f"part {index}", plan.renames == "files")
    if draft != folder:
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)
    tidy(step)


def find_save():
    if plan.latest:
        return (SAVES / plan.latest).is_symlink() and str(SAVES / plan.latest)
    if plan.numbered:
        return bool(numbered()) and str(numbered()[-1])
    return parts(SAVES)[0].exists() and str(SAVES)


def load():
    folder = gather(find_save())[0]
    if not folder:
        return 0, [digest(SHARD, name) for name in plan.parts]
    files = [path.read_bytes() for path in parts(Path(folder))]
    steps = gather(int(files[0].split(b"\n")[0]))
    state = [data[-64:].decode("latin-1") for data in files]
    if plan.checks:
        assert files == [encode(steps[0], value) for value in state], f"{folder} is torn or mixed"
    return steps[0], state


def open_database():
    database = sqlite3.connect(with_parent(Path(plan.database)))
    database.execute(f"pragma journal_mode = {plan.journal}")
    database.execute("pragma synchronous = off")
    database.execute("create table if not exists history (step, value)")
    return database


def train():
    logs = {
        Path(log["name"].format(rank=RANK)): log for log in plan.logs if log["by_all"] or not RANK
    }
    if plan.saves_outside and SAVES_HERE:
        lead_outside(plan.folder, is_folder=True)
    for path, log in logs.items():
        if log["is_outside"]:
            lead_outside(path, is_folder=False)
    step, state = load()
    tell("start", step=step, pid=os.getpid(), node=NODE)
    held = {path: with_parent(path).open("a") for path, log in logs.items() if log["is_held"]}
    database = open_database() if plan.database and RANK == 0 else None

    while step < plan.steps:
        time.sleep(plan.step_seconds * PACE)
        shared = gather(digest(state))
        state = [digest(value, shared) for value in state]
        step += 1
        if plan.prints and RANK == 0:
            print(f"step {step} loss {1 / step:.4f}", flush=True)
        for path in logs:
            file = held.get(path) or with_parent(path).open("a")
            print(f"{step},{RANK},{state[0][:12]}", file=file, flush=True)
            if path not in held:
                file.close()
        if database:
            with database:
                database.execute("insert into history values (?, ?)", (step, state[0]))
                moment(step, "in a transaction")
        moment(step, "stepped")
        if step % plan.save_every == 0:
            gather("barrier")
            if SAVES_HERE:
                save(step, state)
            gather("barrier")
            tell("saved", step=step)

    if SAVES_HERE:
        tidy(step)  # The last attempt may have had no step left to do.
    if database:
        database.close()
    result = digest(gather(state))
    if RANK == 0:
        with_parent(Path(plan.result)).write_text(f"{result}\n")


peer = meet()
train()
