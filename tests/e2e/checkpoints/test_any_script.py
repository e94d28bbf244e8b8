"""Generated scripts lose a node or a worker, and return what they would have anyway.

DTRAIN_SEEDS=0-99,210 tries other seeds than the usual ones.
"""

import json
import os
import shutil
import signal
import time

import pytest

from support import wait_for
from support.generated_job import SETTLE_SECONDS, Job

# Between them these have every kind of file. A change to the generator reshuffles them.
USUAL_SEEDS = [11, 48, 102, 111, 119, 131, 139, 142, 169, 186, 210, 286, 345]
DTRAINS_OWN = {"job.log", "node-0/job.log", "node-1/job.log", "all-ranks.log"}


def seeds():
    if not (wanted := os.environ.get("DTRAIN_SEEDS")):
        return USUAL_SEEDS
    spans = [[int(end) for end in span.split("-")] for span in wanted.split(",")]
    return [seed for span in spans for seed in range(span[0], span[-1] + 1)]


class Trial:
    def __init__(self, dtrain, job):
        self.dtrain = dtrain
        self.job = job
        self.control = dtrain.folder / "control"
        self.safe_step = 0
        self.control.mkdir()
        (self.control / "events").touch()
        dtrain.write("job.py", job.script)
        env = {"CONTROL": self.control, "HOLDS": json.dumps(job.holds)}
        self.launch = dtrain.start(
            *["launch", "--provider", "local", "-n", job.nodes, "--output", dtrain.folder / "out"],
            *["--settle", f"{SETTLE_SECONDS * 1000:.0f}ms", "--script", "job.py"],
            *[word for name, value in env.items() for word in ("--env", f"{name}={value}")],
        )

    def events(self, kind):
        lines = (self.control / "events").read_text().split("\n")[:-1]
        return [event for event in map(json.loads, lines) if event["event"] == kind]

    def wait_for(self, condition, what):
        def check():
            assert self.launch.poll() is None, f"launch ended before {what}"
            return condition()

        return wait_for(check, what)

    def ask_what_is_safe(self):
        """Return the step of a save that `status` says is safe, or 0."""
        asked_at = time.monotonic()
        job = self.dtrain.json("status")["job"]
        if self.job.plan["prints"]:
            return job["safe_step"] or 0
        if not job["safe_checkpoint"]:
            return 0
        # A silent script has no steps, so go by time, with a margin for noticing a change.
        safe_until = asked_at - job["unsafe_s"] - SETTLE_SECONDS
        return self.job.plan["save_every"] * any(
            saved["time"] < safe_until for saved in self.events("saved")
        )

    def reach_the_fault(self):
        def has_reached():
            step = 0 if self.events("fault") else self.ask_what_is_safe()
            if self.events("fault"):
                return True
            self.safe_step = max(self.safe_step, step)
            return False

        if "gate" in self.job.holds:
            self.safe_step = self.wait_for(self.ask_what_is_safe, "a safe save")
            self.release("gate")
        self.wait_for(has_reached, "the moment of the fault")

    def release(self, hold):
        (self.control / hold).touch()

    def lose_node(self, index, agent, worker):
        """Frozen first, so that nothing is written or noticed while the disk goes."""
        for pid in (agent, worker):
            os.kill(pid, signal.SIGSTOP)
        node = self.dtrain.workspace(index).parent
        gone = node.rename(self.dtrain.folder / "gone")
        node.with_name(f"{index:06}.json").unlink()
        for pid in (worker, agent):
            os.kill(pid, signal.SIGKILL)
        shutil.rmtree(gone, ignore_errors=True)

    def disturb(self):
        fault = self.job.fault
        self.wait_for(lambda: len(self.events("start")) == self.job.nodes, "the first start")
        (victim,) = (start for start in self.events("start") if start["rank"] == fault.victim)
        nodes = self.dtrain.json("status")["nodes"]
        (agent,) = (node["agent"]["pid"] for node in nodes if node["index"] == victim["node"])
        self.reach_the_fault()
        if fault.what == "node":
            self.lose_node(victim["node"], agent, victim["pid"])
        else:
            os.kill(victim["pid"], signal.SIGKILL)
        self.release("fault")


def differences(home, by_rank):
    """What is wrong with the files that came home, in words."""
    expected, optional = dict(by_rank[0]), {}
    for name, meaning in by_rank[1].items() if by_rank[1:] else ():
        if name not in expected:
            expected[name] = meaning
        else:  # A second copy that says the same need not come home.
            (optional if meaning == expected[name] else expected)[f"node-1/{name}"] = meaning
    expected.update({name: optional[name] for name in optional.keys() & home.keys()})
    wrong = [f"{name} is missing" for name in expected.keys() - home.keys()]
    wrong += [f"{name} should not be there" for name in home.keys() - expected.keys() - DTRAINS_OWN]
    for name in expected.keys() & home.keys():
        got, wanted = home[name], expected[name]
        if got != wanted and isinstance(got, set):
            wrong.append(f"{name} lacks {sorted(wanted - got)} and adds {sorted(got - wanted)}")
        elif got != wanted:
            wrong.append(f"{name} differs: {got[:40]!r} for {wanted[:40]!r}")
    return sorted(wrong)


@pytest.mark.parametrize("seed", seeds())
def test_a_disturbed_run_returns_an_undisturbed_runs_files(dtrain, seed):
    job = Job(seed)
    print(job)  # pytest shows it on a failure
    undisturbed = job.run_undisturbed(dtrain.folder / "undisturbed")
    trial = Trial(dtrain, job)
    try:
        trial.disturb()
        trial.launch.finish()
    finally:
        print(trial.launch.said())

    restarts = [start["step"] for start in trial.events("start") if start["rank"] == 0][1:]
    assert restarts, "the fault had no effect"
    if trial.safe_step:
        # dtrain reads the step from the output, which may be a little ahead of the save.
        oldest = max(trial.safe_step - job.plan["save_every"], 0)
        assert min(restarts) > oldest, f"step {trial.safe_step} had been reported safe"
    if job.fault.step == job.plan["save_every"]:
        # Nothing shows that a first save of no known format was cut short. If the script then
        # passes it over, dtrain keeps it for the user.
        for unused in dtrain.folder.glob("out/not-resumed-step-*"):
            shutil.rmtree(unused)
    shutil.rmtree(dtrain.folder / "out/dtrain-run")
    wrong = differences(job.read(dtrain.folder / "out"), undisturbed)
    assert not wrong, "\n".join([f"seed {seed}:", *wrong])
