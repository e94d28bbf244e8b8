"""From a seed: a script with its own ways of saving, and one fault at a moment of its progress."""

import os
import pprint
import random
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from support import PATIENCE, REPOSITORY
from support.middlebox import free_ports

TEMPLATE = REPOSITORY / "tests/workers/planned.py"
SETTLE_SECONDS = 0.3
SAVES = 5
# Many of these suggest a kind of file that they are not.
STEMS = ["model", "state", "events", "tmp", "log", "best", "last", "my run", "0", "2024", "007"]
STEMS += ["checkpoint-best", "notes", "a b c", "größe", "final", "metrics", "old", ".hidden"]
SUFFIXES = ["", ".pt", ".bin", ".ckpt", ".log", ".csv", ".tmp", ".out", ".jsonl", ".part", ".1"]
FOLDERS = ["data", "data/run 1", "logs", "tmp", "out", "runs/3", "ckpt", "my results", "x.log"]
NUMBERED = ["checkpoint-{}", "step_{}", "{}", "epoch {}.out", "{}.tmp", "v2-{}-final"]
DRAFTS = ["{}.tmp", "{}.new", ".{}.swap", "next {}", "{}~"]


class Fault(NamedTuple):
    """When `rank` reaches `point` in `step`, rank `victim` loses its `what`."""

    what: str
    victim: int
    rank: int
    step: int
    point: str


class Names:
    """No stem is used twice, so no two files collide."""

    def __init__(self, chance):
        self._chance = chance
        self._stems = chance.sample(STEMS, len(STEMS))

    def file(self, per_rank=False):
        return self._stems.pop() + "-{rank}" * per_rank + self._chance.choice(SUFFIXES)

    def path(self, per_rank=False):
        return os.path.join(self._chance.choice(["", "", *FOLDERS]), self.file(per_rank))


def plan_saves(chance, names, nodes):
    sharded = nodes > 1 and chance.random() < 0.6
    is_numbered = chance.random() < 0.5
    is_outside = chance.random() < 0.25
    count = chance.randint(1, 3)
    return {
        "folder": names.path() if is_outside else chance.choice([".", *FOLDERS]),
        "saves_outside": is_outside,
        "sharded": sharded,
        "parts": [names.file(sharded) for _ in range(count)],
        "size": chance.choice([100, 5000, 300_000]),
        "text": chance.random() < 0.3,
        "numbered": chance.choice(NUMBERED) if is_numbered else None,
        "keep": chance.choice([None, 1, 2]) if is_numbered else None,
        "latest": "latest" if is_numbered and chance.random() < 0.5 else None,
        "renames": chance.choice([None, None, "files", "folder" if is_numbered else "files"]),
        "draft": chance.choice(DRAFTS),
        "pause_before": chance.randrange(1, count) if count > 1 and chance.random() < 0.6 else None,
        # Well short of six settle times, past which nobody could tell a first save from two.
        "pause": round(SETTLE_SECONDS * chance.uniform(1.5, 2.5), 2),
        "checks": chance.random() < 0.5,  # or it trains on from whatever it read
    }


def plan_log(chance, names, nodes, may_be_outside):
    by_all = nodes > 1 and chance.random() < 0.5
    return {
        "name": names.path(per_rank=by_all and chance.random() < 0.5),
        "by_all": by_all,
        "is_held": chance.random() < 0.5,
        "is_outside": may_be_outside and chance.random() < 0.25,
    }


def make_plan(chance, nodes):
    names = Names(chance)
    every = chance.randint(12, 16)
    saves = range(every, SAVES * every + 1, every)
    return {
        "steps": saves[-1],
        "save_every": every,
        "step_seconds": 0.05,
        "prints": chance.random() < 0.65,
        **plan_saves(chance, names, nodes),
        "best": names.path(),
        "best_steps": sorted(chance.sample(saves[:-1], chance.randint(0, 2))),
        "logs": [plan_log(chance, names, nodes, not i) for i in range(chance.randint(0, 2))],
        "database": names.path() if chance.random() < 0.35 else None,
        "journal": chance.choice(["delete", "wal"]),
        "result": names.path(),
    }


def points_of(plan, rank, step):
    """Where that rank can be held in that step."""
    points = ["stepped"] + ["in a transaction"] * bool(plan["database"] and rank == 0)
    if step % plan["save_every"] or (rank and not plan["sharded"]):
        return points
    files = ["best"] * (rank == 0 and step in plan["best_steps"])
    files += [f"part {index}" for index in range(len(plan["parts"]))]
    points += [f"{when} {file}" for file in files for when in ("inside", "after")]
    return points + ["deleting"] * (step // plan["save_every"] > (plan["keep"] or SAVES))


def make_fault(chance, plan, nodes):
    every = plan["save_every"]
    step = every * chance.randint(1, SAVES)
    if chance.random() < 0.35:
        step -= chance.randrange(1, every)
    rank = chance.randrange(nodes) if plan["sharded"] else 0
    what = chance.choice(["node", "node", "worker"])
    victim = chance.choice([rank, chance.randrange(nodes)])
    return Fault(what, victim, rank, step, chance.choice(points_of(plan, rank, step)))


class Job:
    def __init__(self, seed):
        chance = random.Random(seed)
        self.seed = seed
        self.nodes = chance.randint(1, 2)
        self.plan = make_plan(chance, self.nodes)
        self.fault = make_fault(chance, self.plan, self.nodes)
        self.holds = {"fault": [self.fault.rank, self.fault.step, self.fault.point]}
        # Some runs wait on the way until a save is safe, or a dtrain that kept none would pass.
        gate = 2 * self.plan["save_every"] + 6
        if self.fault.step > gate and chance.random() < 0.6:
            self.holds["gate"] = [0, gate, "stepped"]
        plan = pprint.pformat(self.plan, sort_dicts=False)
        self.script = TEMPLATE.read_text().replace("PLAN = {}", f"PLAN = {plan}")

    def __str__(self):
        return f"{self.script}\nseed {self.seed}, {self.nodes} node(s), {self.fault}, {self.holds}"

    def start_bare(self, folder, **env):
        """Without dtrain or pauses, each rank in a folder of its own. Return the processes."""
        (port,) = free_ports(1)
        folder.mkdir(exist_ok=True)
        (folder / "job.py").write_text(self.script)
        env.update(CONTROL=folder, PACE=0, WORLD_SIZE=self.nodes)
        env.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=port)
        workers = []
        for rank in range(self.nodes):
            (workspace := folder / f"rank-{rank}/workspace").mkdir(parents=True, exist_ok=True)
            env.update(RANK=rank, DTRAIN_NODE_INDEX=rank)
            words = {name: str(value) for name, value in env.items()}
            command = [sys.executable, folder / "job.py"]
            workers.append(
                subprocess.Popen(command, cwd=workspace, env=words, stdout=subprocess.DEVNULL)
            )
        return workers

    def run_undisturbed(self, folder):
        """Return what each rank wrote. dtrain has no part in it, so cannot err on both sides."""
        workers = self.start_bare(folder)
        try:
            assert [worker.wait(PATIENCE) for worker in workers] == [0] * self.nodes
        finally:
            for worker in workers:
                worker.kill()
        return [
            self.read(folder / f"rank-{rank}/workspace", follows=True) for rank in range(self.nodes)
        ]

    def read(self, folder, follows=False):
        """Each file's meaning by its name. Rows are a set, as those since a save may repeat."""
        logs = {log["name"].format(rank=rank) for log in self.plan["logs"] for rank in (0, 1)}
        found = {}
        for name, path in list(walk(folder, follows)):
            own_name = name.removeprefix("node-1/")
            if path.is_symlink() and not (follows and leads_out(path)):
                found[name] = f"a link to {os.readlink(path)}"
            elif own_name in logs:
                found[name] = set(path.read_text().splitlines())
            elif own_name == self.plan["database"]:
                found[name] = read_database(path)
            else:
                found[name] = path.read_bytes()
        return found


def leads_out(link):
    return "outside" in link.readlink().parts


def walk(folder, follows, prefix=Path()):
    for path in folder.iterdir():
        if path.is_dir() and (not path.is_symlink() or (follows and leads_out(path))):
            yield from walk(path, follows, prefix / path.name)
        else:
            yield str(prefix / path.name), path


def read_database(path):
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        return set(database.execute("select step, value from history"))
