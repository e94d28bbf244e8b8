"""The faults. Each is undone where the world would undo it, and returns once training advances."""

import contextlib
import os
import signal
import time

from doubles import wall_clock
from doubles.vast import bad_link
from doubles.wall_clock import HOUR, YEAR
from real import mounts
from soak.job import NODE_CLOCK

PAGE_BYTES = 4096  # a file on a full disk can still grow to the end of its last page


class Faults:
    def __init__(self, job, random):
        self.job = job
        self.random = random
        self.elder = None  # a machine whose agent is left alive, so that its leaks add up
        self._seconds_ahead = {}

    def shuffled(self):
        faults = [
            self.spoil_the_links,
            self.fill_a_nodes_disk,
            self.fill_the_laptops_disk,
            self.jump_the_clocks,
            self.kill_the_leads_agent,
            self.kill_a_members_agent,
            self.kill_a_worker,
            self.preempt_a_machine,
        ]
        return self.random.sample(faults, len(faults))

    def spoil_the_links(self):
        with contextlib.ExitStack() as spoilt:
            delays = []
            for machine in self.job.machines():
                seconds = self.random.uniform(0.02, 0.15)
                delays.append(spoilt.enter_context(bad_link.Delay(machine, seconds)))
                spoilt.enter_context(bad_link.losing(machine, self.random.randint(2, 10)))
            self.job.await_progress()
            self.job.wait_for(lambda: all(one.packets > 100 for one in delays), "delayed packets")
        self.job.await_progress()

    def fill_a_nodes_disk(self):
        rank, machine = self.random.choice(list(enumerate(self.job.machines())))
        self._fill(machine.host.root, rank)

    def fill_the_laptops_disk(self):
        self._fill(self.job.run.dtrain.home, rank=0)

    def jump_the_clocks(self):
        """Every clock goes hours and years each way, in an order of its own."""
        machines = self.job.machines()
        clocks = [self.job.laptop_clock, *(machine.host.path(NODE_CLOCK) for machine in machines)]
        for jumps in zip(*(self._jumps() for _ in clocks), strict=True):
            for clock, seconds in zip(clocks, jumps, strict=True):
                self._seconds_ahead[clock] = self._seconds_ahead.get(clock, 0) + seconds
                wall_clock.set_ahead(clock, self._seconds_ahead[clock])
            self._await_save_dated(machines[0], self._seconds_ahead[clocks[1]])
            self.job.await_progress()

    def kill_the_leads_agent(self):
        lead = self.job.machines()[0]
        if lead is not self.elder:
            self._kill(self.job.agent(lead))

    def kill_a_members_agent(self):
        self._kill(self.job.agent(self._victim(self.job.machines()[1:])))

    def kill_a_worker(self):
        self._kill(self.job.worker(self.random.choice(self.job.machines())))

    def preempt_a_machine(self):
        victim, attempt = self._victim(self.job.machines()), self.job.attempt
        self.job.run.vast.preempt(victim.id, min_bid=50)  # too dear to wait for
        self.job.await_progress(after_attempt=attempt)

    def _victim(self, machines):
        return self.random.choice([machine for machine in machines if machine is not self.elder])

    def _kill(self, pid):
        attempt = self.job.attempt
        os.kill(pid, signal.SIGKILL)
        self.job.await_progress(after_attempt=attempt)

    def _fill(self, disk, rank):
        printed = self.job.bytes_printed
        enough = printed[rank] + PAGE_BYTES
        with mounts.full(disk) as top_up:
            self.job.wait_for(lambda: top_up() or printed[rank] > enough, "more output")
        self.job.await_progress()

    def _jumps(self):
        """The years cancel out, which keeps a long run's dates within reason."""
        years = self.random.randint(2, 30) * YEAR
        ahead, back = (self.random.randint(1, 48) * HOUR for _ in range(2))
        return self.random.sample([ahead, -back, years, -years], 4)

    def _await_save_dated(self, lead, seconds_ahead):
        saved = lead.host.path("/workspace/ckpt/last")
        self.job.wait_for(
            lambda: abs(saved.stat().st_mtime - time.time() - seconds_ahead) < HOUR / 2,
            "a save by the new clock",
        )
