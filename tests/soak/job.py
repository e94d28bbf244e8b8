"""The counter under `launch`, on machines whose disks can fill up and whose clocks can be set."""

import contextlib
import re

from doubles import wall_clock
from real import mounts
from soak import processes
from support import AGENT, wait_for
from support.spot import offer_machines

NODES = 3
SAVE_EVERY = 15
NODE_CLOCK = "/etc/clock-offset"
COUNT = re.compile(r"\[rank (\d+)\] attempt (\d+) counts (\d+) after (\d+)$", re.MULTILINE)


class Job:
    def __init__(self, run, offers):
        self.run = run
        self.laptop_clock = run.dtrain.folder / "clock-offset"
        self.attempt = 0
        self.steps = {}  # by rank, the latest of that attempt
        self.bytes_printed = dict.fromkeys(range(NODES), 0)
        self._bytes_read = 0

        disk_mib = 32 + 2 * AGENT.stat().st_size // 2**20
        mounts.add_disk(run.dtrain.home, disk_mib)
        wall_clock.forbid_shared_memory()
        wall_clock.set_ahead(self.laptop_clock, 0)
        clock = wall_clock.variables(NODE_CLOCK)
        offer_machines(run.vast, offers, real_disk_mib=disk_mib, login_variables=clock)

    def launch(self):
        dtrain = self.run.dtrain
        # A jump of the clock that was taken for time spent would reach either limit.
        limits = ["--budget", 20, "--max-hours", 24]
        # A worker fails again and again while its disk is full.
        failures = ["--max-restarts", 1000, "--node-timeout", 20, "--grace", 5]
        pace = ["--pause", 0.03, "--save-every", SAVE_EVERY]
        counter = dtrain.counter("--narrate", "--stamp", *pace, settle="100ms")
        dtrain.env.update(wall_clock.variables(self.laptop_clock))
        # Each of glibc's many arenas would creep up to a peak of its own, which looks like a leak.
        dtrain.env["MALLOC_ARENA_MAX"] = "1"
        self.run.process = dtrain.start(
            "launch", "-n", NODES, "--spot", "--output", "out", *limits, *failures, *counter
        )
        self.await_progress()

    def wait_for(self, condition, what):
        def look():
            assert self.run.process.poll() is None, f"the supervisor ended before {what}"
            self._read_output()
            return condition()

        return wait_for(look, what, patience=120)

    def await_progress(self, after_attempt=0):
        """Until every rank counts, and a checkpoint that is yet to be saved is on the laptop."""
        self.wait_for(lambda: self.attempt > after_attempt and len(self.steps) == NODES, "a start")
        steps = dict(self.steps)
        self.wait_for(
            lambda: (
                all(self.steps.get(rank, 0) > step for rank, step in steps.items())
                and self._step_on_laptop() > steps[0]
            ),
            "a new checkpoint on the laptop",
        )

    def machines(self):
        """By rank."""

        def by_rank():
            found = {}
            for machine in self.run.vast.live():
                with contextlib.suppress(OSError, IndexError, AttributeError):
                    found[processes.rank_of(self.worker(machine))] = machine
            return len(found) == NODES and [found[rank] for rank in range(NODES)]

        return self.wait_for(by_rank, "a worker of each rank")

    def agent(self, machine):
        return processes.running(machine, "dtrain-agent serve")[0]

    def worker(self, machine):
        return processes.running(machine, r"\S*python\S* -u \S*counter.py")[0]

    def _step_on_laptop(self):
        steps = [0]
        for path in (self.run.dtrain.home / "clusters/default/run/checkpoints/contents").glob("*"):
            with contextlib.suppress(OSError, IndexError):
                steps.append(int(path.read_text().split()[2]))
        return max(steps)

    def _read_output(self):
        with self.run.process.out.open("rb") as output:
            output.seek(self._bytes_read)
            whole, newline, _ = output.read().rpartition(b"\n")
        self._bytes_read += len(whole + newline)
        for line in re.finditer(rb"\[rank (\d+)\].*", whole):
            self.bytes_printed[int(line[1])] += len(line[0])
        for found in COUNT.findall(whole.decode()):
            rank, attempt, step, _ = map(int, found)
            if attempt > self.attempt:
                self.attempt, self.steps = attempt, {}
            if attempt == self.attempt:
                self.steps[rank] = step
