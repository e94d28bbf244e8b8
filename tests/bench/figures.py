"""Taking measurements, and printing them as rows of a table."""

import contextlib
import os
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from support import Laptop


@contextlib.contextmanager
def laptop():
    """In memory, as a disk's mood would swamp the differences."""
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as folder,
        contextlib.closing(Laptop(Path(folder))) as dtrain,
    ):
        del dtrain.env["PYTHONDONTWRITEBYTECODE"]  # Or the peers would compile at every start.
        yield dtrain


def describe_machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{os.cpu_count()} cores of {model[1] if model else os.uname().machine}"


def seconds_of(dtrain, script, enter=None):
    """How long a shell script takes in the project. Bash times it, so our spawning is left out."""
    timed = f"set -eo pipefail; began=$EPOCHREALTIME\n{script}\necho $began $EPOCHREALTIME"
    done = subprocess.run(
        [*(dtrain.enter if enter is None else enter), "bash", "-c", timed],
        cwd=dtrain.project,
        env=dtrain.env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
    began, ended = done.stdout.split()[-2:]
    return float(ended) - float(began)


def in_turns(rounds, *measures):
    """A list of results for each measure. They alternate, so that a busy moment falls on all of
    them, and the first round only warms the caches."""
    results = [[measure() for measure in measures] for _ in range(rounds + 1)]
    return zip(*results[1:], strict=True)


def spread(values, unit):
    scale = {"ms": 1e3, "MiB": 1 / 2**20, "MB/s": 1e-6, "M lines/s": 1e-6, "%": 100}.get(unit, 1)
    low, middle, high = (scale * pick(values) for pick in (min, statistics.median, max))
    digits = 0 if middle >= 100 else 1 if middle >= 10 else 2
    return f"{middle:,.{digits}f} {unit} ({low:,.{digits}f}-{high:,.{digits}f})"


def compare(work, peer, theirs, ours, unit, target):
    ratio = statistics.median(theirs) / statistics.median(ours)
    ratio = 1 / ratio if unit.endswith("/s") else ratio
    goal = f"{target:g}{'' if ratio >= target else ', missed'}"
    cells = (work, peer, spread(theirs, unit), spread(ours, unit), f"{ratio:.2f}", goal)
    print(f"| {' | '.join(cells)} |", flush=True)


def state(work, ours, unit, target, is_met):
    goal = f"{target}{'' if is_met(statistics.median(ours)) else ', missed'}"
    print(f"| {work} | | | {spread(ours, unit)} | | {goal} |", flush=True)


def memory_of(pid, field="VmRSS"):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[1])


def cpu_seconds_of(pid):
    """Of all its threads, past and present. The id is the one that clock_getcpuclockid makes."""
    return time.clock_gettime(~pid << 3 | 2)
