"""One supervised job through round after round of faults.

DTRAIN_SOAK_ROUNDS says how many, and DTRAIN_SEED replays their order and victims. Agents see the
clocks jump only in a dynamically linked build, such as that of SANITIZE=undefined.
"""

import os
import random
import time

import pytest

from doubles import wall_clock
from doubles.vast import bad_link
from real import mounts
from soak import logs, processes
from soak.faults import Faults
from soak.job import NODES, Job
from soak.leaks import Leaks
from support import wait_for

pytestmark = pytest.mark.static

ROUNDS = int(os.environ.get("DTRAIN_SOAK_ROUNDS", 1))
ROUNDS_FOR_AN_ELDER = 4


@pytest.fixture
def small_disks(namespaces):
    if not wall_clock.LIBRARY:
        pytest.skip("libfaketime is not installed")
    if not os.path.exists(bad_link.TUN):
        pytest.skip(f"there is no {bad_link.TUN}")
    with mounts.private():
        yield


@pytest.fixture
def job(small_disks, run):
    job = Job(run, offers=NODES + 3 * ROUNDS)
    yield job
    print(run.process.err.read_text()[-8000:])


def test_a_job_outlasts_every_fault_and_leaks_nothing(job, run, dtrain, vast):
    seed = int(os.environ.get("DTRAIN_SEED", random.randrange(10**6)))
    print(f"DTRAIN_SEED={seed} DTRAIN_SOAK_ROUNDS={ROUNDS}")
    began = time.monotonic()
    job.launch()
    faults, leaks = Faults(job, random.Random(seed)), Leaks(job)
    for number in range(ROUNDS):
        if number % ROUNDS_FOR_AN_ELDER == 0 or faults.elder not in job.machines():
            # The last rank, which one preemption cannot make the lead, and the lead by turns.
            faults.elder = job.machines()[0 if number // ROUNDS_FOR_AN_ELDER % 2 else -1]
            elders_agent = job.agent(faults.elder)
        for fault in faults.shuffled():
            print(f"{time.monotonic() - began:.0f} s, round {number + 1}: {fault.__name__}")
            fault()
        if faults.elder in job.machines():
            assert job.agent(faults.elder) == elders_agent
        else:  # a worker failed on its full disk, which had no room to restore to
            run.process.wait_to_say(rf"\({faults.elder.id}\): cannot restore the checkpoint")
        leaks.check()

    run.finish()
    assert not vast.live()
    wait_for(lambda: not processes.inhabitants(vast.laptop), "the laptop's processes to end")
    results = dtrain.project / "out"
    streamed = logs.counts_in(run.process.out.read_text())
    logs.assert_each_worker_was_heard_once_and_in_order(streamed)
    last_step = int((results / "result.txt").read_text())
    logs.assert_no_step_was_skipped(streamed, last_step, run.process.err.read_text())
    logs.assert_kept_or_its_loss_stated(streamed, (results / "all-ranks.log").read_text())
    seconds = dtrain.json("cost")["seconds"]
    assert sum(seconds.values()) == pytest.approx(time.monotonic() - began, abs=wall_clock.HOUR / 2)
