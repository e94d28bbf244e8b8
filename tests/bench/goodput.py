"""The share of a week that goes to training: a measured restart, and then goodput.c."""

import csv
import os
import signal
import statistics
import subprocess
import time

from bench.figures import describe_machine, laptop, spread
from support import BUILD, EXAMPLE, TINY_MODEL, pytorch_python

ROUNDS = 5
LARGE_MODEL_SECONDS = 60


def measure_restarts():
    """Seconds from a worker's death until the example has loaded its save and taken a step."""
    with laptop() as dtrain:
        dtrain.env["PYTHON_EXEC"] = str(pytorch_python())
        flags = ["--provider", "local", "-n", 2, "--max-restarts", ROUNDS]
        training = [*TINY_MODEL, "--steps", 10**6, "--save-every", 50, "--log-every", 1]
        launch = dtrain.start("launch", *flags, "--script", EXAMPLE / "train.py", "--", *training)
        launch.wait_to_say(r"step 100/", patience=120)
        seconds = []
        for turn in range(1, ROUNDS + 1):
            pid = dtrain.workers()[-1]["pid"]
            killed_at = time.monotonic()
            os.kill(pid, signal.SIGKILL)
            launch.wait_to_say(r"(?s)\[rank 0\] resumed from step.*?loss=", turn)
            seconds.append(time.monotonic() - killed_at)
        dtrain("stop")
        return seconds


def simulate(restart_seconds):
    command = [BUILD / "tests/bench/goodput", str(round(restart_seconds * 1000))]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def read_shares(simulation):
    rows = {name: [float(week) for week in weeks] for name, *weeks in csv.reader(simulation.stdout)}
    assert simulation.wait() == 0
    return rows


if __name__ == "__main__":
    restarts = measure_restarts()
    print(f"On {describe_machine()}, the example trains again after {spread(restarts, 's')}.\n")
    simulations = [simulate(statistics.median(restarts)), simulate(LARGE_MODEL_SECONDS)]
    measured, slow = map(read_shares, simulations)
    print(f"| Policy | With that restart | With one of {LARGE_MODEL_SECONDS} s |")
    print("| --- | --- | --- |")
    for name, shares in measured.items():
        print(f"| {name} | {spread(shares, '%')} | {spread(slow[name], '%')} |")
