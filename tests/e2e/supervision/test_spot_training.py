"""Real training scripts on the vast double, under `launch`."""

import re
import shutil

import pytest

from support import (
    REPOSITORY,
    TINY_MODEL,
    final_weights,
    transformers_folder,
    wait_for,
)
from support.spot import copy_example, offer_machines, order, undisturbed_weights

pytestmark = pytest.mark.torch

WORKERS = REPOSITORY / "tests/workers"
TRAINING = [*TINY_MODEL, "--steps", 600, "--save-every", 10, "--log-every", 5]


class Chaos:
    def __init__(self, run):
        self.run = run
        self.vast = run.vast
        self.attempt = 0

    def await_progress(self):
        """Until a new attempt has committed a checkpoint."""

        def latest():
            assert self.run.process.poll() is None, self.run.process.said()
            found = re.findall(r"committed checkpoint (\d+)\.", self.run.process.said())
            return max(map(int, found), default=0)

        wait_for(lambda: latest() > self.attempt, "progress", patience=180)
        self.attempt = latest()

    def lead(self):
        workers = self.run.dtrain.workers()
        return self.run.machine(next(worker["node"] for worker in workers if worker["rank"] == 0))

    def members(self):
        lead = self.lead()
        return [one for one in map(self.run.machine, range(3)) if one is not lead]

    def preempt_a_member(self):
        self.vast.preempt(self.members()[0].id)

    def preempt_the_lead(self):
        self.vast.preempt(self.lead().id)

    def preempt_during_a_save(self):
        lead = self.lead()
        order(lead, "tear")
        self.run.process.wait_to_say("stuck in a save")
        self.vast.preempt(lead.id)

    def preempt_two(self):
        for machine in self.members():
            self.vast.preempt(machine.id)

    def cut_off(self, machine):
        machine.router.configure(
            blocked=[one.address for one in self.vast.live() if one is not machine]
        )

    def partition_a_member(self):
        self.cut_off(self.members()[1])

    def partition_the_lead(self):
        self.cut_off(self.lead())

    def take_a_host_offline(self):
        self.vast.set_offline(self.members()[0].id)

    def hang(self):
        order(self.members()[1], "hang")

    def crash(self):
        order(self.members()[0], "crash")

    def kill_the_supervisor_and_preempt(self):
        victim = self.lead()
        self.run.process.kill()
        self.run.process.wait()
        self.vast.preempt(victim.id)
        self.run.process = self.run.dtrain.start("supervise")


FAULTS = [
    Chaos.preempt_a_member,
    Chaos.preempt_the_lead,
    Chaos.hang,
    Chaos.preempt_during_a_save,
    Chaos.partition_a_member,
    Chaos.kill_the_supervisor_and_preempt,
    Chaos.crash,
    Chaos.preempt_two,
    Chaos.partition_the_lead,
    Chaos.take_a_host_offline,
]


def test_ten_faults_end_in_an_undisturbed_runs_weights(dtrain, vast, run):
    copy_example(dtrain)
    weights = undisturbed_weights(dtrain, 3, TRAINING)
    offer_machines(vast, 10)
    flags = [
        "-n",
        3,
        "--spot",
        "--budget",
        20,
        "--output",
        dtrain.folder / "out",
        "--max-restarts",
        1,
    ]
    timing = [
        "--checkpoint-dir",
        "ckpt",
        "--settle",
        "300ms",
        "--node-timeout",
        6,
        "--hang-timeout",
        12,
    ]
    run.process = dtrain.start("launch", *flags, *timing, "--script", "paced.py", "--", *TRAINING)
    chaos = Chaos(run)
    chaos.await_progress()
    for fault in FAULTS:
        print(fault.__name__)
        fault(chaos)
        chaos.await_progress()
    assert "step 1/600" in dtrain("logs").stdout, "the first lead's log"
    run.finish("hurry")

    log = (dtrain.folder / "out/all-ranks.log").read_text()
    assert final_weights(log, ranks=3) == weights
    assert set(re.findall(r"step (\d+)/600", log)) == {"1", *map(str, range(5, 601, 5))}
    assert "stuck in a save" in log
    cost = dtrain.json("cost")
    assert (cost["preemptions"], cost["other_losses"]) == (6, 3)
    assert cost["dollars"]["rent"] == pytest.approx(vast.ledger.accrued(kind="gpu"), rel=0.15)


def test_a_hugging_face_trainer_goes_on_from_its_saved_step(dtrain, vast, run):
    shutil.copy(WORKERS / "hf_trainer.py", dtrain.project)
    offer_machines(vast, 3)
    flags = [
        "-n",
        2,
        "--spot",
        "--output",
        "out",
        "--env",
        f"PYTHONPATH={transformers_folder()}",
        "--env",
        "HF_HUB_OFFLINE=1",
        "--env",
        "OMP_NUM_THREADS=1",
    ]
    keeping = [
        "--checkpoint-dir",
        "ckpt",
        "--settle",
        "1s",
        "--resume-args",
        "--resume_from_checkpoint {checkpoint}",
    ]
    training = [
        "--output_dir",
        "ckpt",
        "--max_steps",
        10**6,
        "--save_steps",
        50,
        "--save_total_limit",
        2,
    ]
    run.process = dtrain.start(
        "launch", *flags, *keeping, "--script", "hf_trainer.py", "--", *training
    )
    run.process.wait_to_say("committed checkpoint", patience=180)
    run.process.wait_to_say(r"step 201\n")  # older checkpoints have been deleted by now
    run.wait_for_whole_copy()
    lost = run.machine(0)
    vast.preempt(lost.id)

    first, second = map(int, run.process.wait_to_say(r"starting at step (\d+)", 2, patience=180))
    assert first == 0 and second >= 50 and second % 50 == 0
    run.process.wait_to_say(rf"starting at step {second}\n(?s:.*)step {second + 101}\n")
    # It is only stopped until the job has committed more work than its disk may hold.
    wait_for(
        lambda: lost.id not in [charge.instance_id for charge in vast.ledger.open()],
        "the lost machine to be destroyed",
        patience=180,
    )
    dtrain("stop")
    run.process.finish(code=1)
    assert list((dtrain.project / "out").glob("ckpt*/checkpoint-*/model.safetensors"))
    assert not vast.ledger.open()
