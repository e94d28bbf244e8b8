"""Compares what is held at a quiet moment with what was held before the first fault."""

import statistics

from soak import processes
from soak.processes import Usage

SAMPLES = 15
# Allocators keep some of what is freed, and the timeline grows.
RESIDENT_SLACK_KIB = 4096
LASTING_PORTS = {22, 7070, 7071}


class Leaks:
    def __init__(self, job):
        self.job = job
        machines = job.machines()
        job.wait_for(
            lambda: all(processes.listening_ports(one) <= LASTING_PORTS for one in machines),
            "the probes of the network to end",
        )
        self._usual = self._median_usage(dict(self._roles()))
        self._usual_processes = min(self._process_counts(machines))

    def check(self):
        for role, pid in self._roles():
            self._await_usual_usage(role, pid)
        # What a killed agent leaves is among no agent's descendants.
        machines = self.job.machines()
        self.job.wait_for(
            lambda: max(self._process_counts(machines)) <= self._usual_processes,
            "stray processes to end",
        )

    def _roles(self):
        lead, *members = map(self.job.agent, self.job.machines())
        supervisor = self.job.run.process.pid
        return [("supervisor", supervisor), ("lead", lead), *(("member", pid) for pid in members)]

    def _process_counts(self, machines):
        return [len(processes.descendants(machine.host.pid)) for machine in machines]

    def _median_usage(self, pids):
        """By role. A copy of a checkpoint holds more for a moment."""
        samples = {role: [] for role in pids}

        def sample():
            for role, pid in pids.items():
                samples[role].append(processes.usage_of(pid))
            return len(samples["lead"]) == SAMPLES

        self.job.wait_for(sample, "samples")
        return {
            role: Usage(*map(statistics.median, zip(*usages, strict=True)))
            for role, usages in samples.items()
        }

    def _await_usual_usage(self, role, pid):
        usual = self._usual[role]
        limits = usual._replace(resident_kib=usual.resident_kib + RESIDENT_SLACK_KIB)

        def usage_within_limits():
            usage = processes.usage_of(pid)
            return all(used <= limit for used, limit in zip(usage, limits, strict=True)) and usage

        try:
            usage = self.job.wait_for(usage_within_limits, f"the {role} to be within {limits}")
        except AssertionError:
            print(processes.usage_of(pid), *processes.open_files(pid), sep="\n")
            raise
        print(f"  {role} {pid}: {usage}, at first {tuple(usual)}")
