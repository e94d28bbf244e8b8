"""Sweeps of tests/workers/trial.py."""

import csv
import itertools
import json
from pathlib import Path

from support import REPOSITORY

DIVERGING_LR = 50
tickets = itertools.count()


def script(dtrain, *arguments):
    """The flags that run it. Other flags go before these."""
    dtrain.write("trial.py", (REPOSITORY / "tests/workers/trial.py").read_text())
    keeping = ["--checkpoint-dir", "ckpt", "--settle", "200ms"]
    return [*keeping, "--script", "trial.py", "--", *arguments]


def let_pass(gate, count=None):
    """So many trials, or all from now on."""
    gate.mkdir(parents=True, exist_ok=True)
    for name in [f"ticket-{next(tickets)}" for _ in range(count)] if count else ["open"]:
        (gate / name).touch()


def result(trial):
    return json.loads((Path(trial["folder"]) / "result.json").read_text())


def assert_trained_once_through(trial):
    """Its weight is what ten unbroken steps give."""
    lr, seed = float(trial["params"].get("lr", 0.1)), int(trial["params"].get("seed", 0))
    weight = 1.0 + seed
    for _ in range(10):
        weight -= lr * 2 * weight
    assert (trial["state"], trial["exit_code"]) == ("succeeded", 0), trial
    assert {"lr": lr, "seed": seed, "weight": weight}.items() <= result(trial).items()


def saves_on_laptop(dtrain):
    """The numbers of the trials of which it has a whole save."""
    versions = dtrain.home.glob("sweeps/*/*/checkpoints/versions/[0-9]*-??????????")
    return {
        int(version.parents[2].name)
        for version in versions
        if any((version.parents[1] / "contents").glob("[0-9a-f]*"))
    }


def table(folder):
    with (folder / "trials.csv").open(newline="") as file:
        return list(csv.DictReader(file))
