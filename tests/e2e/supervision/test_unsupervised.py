"""What a lead mends by itself, with the laptop's process gone."""

import re

import pytest

from doubles.vast import faults
from support import TINY_MODEL, final_weights, wait_for
from support.spot import copy_example, offer_machines, order, undisturbed_weights

BRISK = ["--node-timeout", 4]
REFUSAL = faults.error(400, "invalid_args", "Not now.")  # which is not repeated at once
TRAINING = [*TINY_MODEL, "--steps", 300, "--save-every", 10, "--log-every", 5]


def has_roster(machine):
    return machine.host.path("/root/.dtrain/nodes/vast/roster").exists()


def shut_laptop(run, machines):
    wait_for(lambda: sum(map(has_roster, run.vast.live())) == machines, "the roster")
    run.process.kill()
    run.process.wait()


def log_of(machine):
    found = machine.host.path("/workspace").glob("*.log")
    return "".join(path.read_text() for path in found)


def members_of(run):
    """The lead first. The job's ranks are in the order of its members."""
    workers = sorted(run.dtrain.workers(), key=lambda worker: worker["rank"])
    return [run.machine(worker["node"]) for worker in workers]


def working(run):
    return [worker for worker in run.dtrain.workers() if worker["state"] == "running"]


def await_start(machine, world, times=1):
    """Return the step at which it has started among so many."""
    pattern = rf"of {world} starts at (\d+)"
    wait_for(lambda: len(re.findall(pattern, log_of(machine))) >= times, f"a start on {world}")
    return int(re.findall(pattern, log_of(machine))[-1])


@pytest.mark.torch
def test_a_spare_takes_a_lost_members_place_and_the_weights_are_the_same(dtrain, vast, run):
    copy_example(dtrain)
    weights = undisturbed_weights(dtrain, 2, TRAINING)
    offer_machines(vast, 3)
    flags = ["-n", 2, "--spare", 1, "--spot", "--output", dtrain.folder / "out", *BRISK]
    job = ["--checkpoint-dir", "ckpt", "--settle", "300ms", "--script", "paced.py"]
    run.process = dtrain.start("launch", *flags, *job, "--", *TRAINING)
    run.process.wait_to_say("committed checkpoint", patience=180)
    lead, member = members_of(run)
    (spare,) = set(vast.live()) - {lead, member}
    shut_laptop(run, 3)
    requests = len(vast.calls("create"))

    run.delete(member)
    wait_for(lambda: "resumed" in log_of(spare), "the spare to train", patience=120)
    for machine in lead, spare:
        order(machine, "hurry")
    wait_for(lambda: "final weights" in log_of(spare), "the end", patience=120)
    wait_for(lambda: dtrain.json("status")["job"]["state"] == "succeeded", "the workers to exit")
    assert len(vast.calls("create")) == requests

    said = dtrain("supervise").stderr
    log = (dtrain.folder / "out/all-ranks.log").read_text()
    assert final_weights(log, ranks=2) == weights, said
    cost = dtrain.json("cost")
    assert cost["other_losses"] == 1 and cost["seconds"]["advised_between_saves"]
    assert any("goes on without node" in event for event in dtrain.events())
    assert len(vast.calls("create")) == requests and not vast.ledger.open()


def test_a_job_shrinks_and_takes_its_member_back(run, vast):
    run.launch("1:2", *BRISK, offers=2)
    run.process.wait_to_say("rank 1 of 2")
    lead, member = members_of(run)
    run.wait_for_copy()
    shut_laptop(run, 2)

    starts = len(re.findall("of 1 starts", log_of(lead)))
    vast.preempt(member.id)
    alone = await_start(lead, 1, times=starts + 1)
    assert alone > 0
    wait_for(lambda: f"saved {alone + 40}" in log_of(lead), "training alone")
    vast.resume(member.id)
    assert await_start(member, 2, times=2) > alone

    for machine in lead, member:
        order(machine, "finish")
    run.dtrain("wait")
    run.dtrain("supervise", "--output", "out")
    assert list((run.dtrain.project / "out").rglob("result.txt")) and not vast.ledger.open()


def test_a_spare_lasts_as_long_as_the_job_and_then_ends_its_own_bill(run, vast):
    run.launch(1, "--spare", 1, "--idle-timeout", 6, offers=2)
    (lead,) = members_of(run)
    (spare,) = set(vast.live()) - {lead}
    shut_laptop(run, 2)
    # Twenty steps take a second, so this is well past the lease and the idle timeout.
    step = int(re.findall(r"saved (\d+)", log_of(lead))[-1])
    wait_for(lambda: f"saved {step + 400}" in log_of(lead), "the job to go on")
    assert spare in vast.live() and spare.row()["actual_status"] == "running"
    order(lead, "finish")
    wait_for(lambda: spare not in vast.live(), "the spare to destroy itself")


def test_no_other_lead_is_chosen_until_the_old_one_has_been_stopped(run, vast):
    run.launch("1:2", *BRISK, offers=2)
    run.process.wait_to_say("rank 1 of 2")
    lead, member = members_of(run)
    wait_for(lambda: has_roster(lead) and has_roster(member), "the roster")
    starts = len(re.findall("of 1 starts", log_of(lead)))

    # The lead is cut off from everyone, and the provider will not stop it.
    refusals = [
        vast.faults.add(REFUSAL, endpoint=name, times=None) for name in ("manage", "destroy")
    ]
    lead.router.configure(online=False)
    run.process.wait_to_say("the old lead may still be training")
    await_start(lead, 1, times=starts + 1)
    assert "rank 0 of" not in log_of(member)

    for refusal in refusals:
        refusal.remove()
    await_start(member, 1)
    assert lead not in vast.live() or lead.row()["actual_status"] != "running"
    run.dtrain("destroy", "--discard", "--yes")
    assert not vast.ledger.open()


def test_a_lead_that_was_beyond_its_providers_reach_stops_once_it_is_back(run, vast):
    run.launch(1, "--spare", 1, *BRISK, offers=2)
    (lead,) = members_of(run)
    (spare,) = set(vast.live()) - {lead}
    wait_for(lambda: has_roster(spare), "the roster")
    run.wait_for_copy()
    for name in "manage", "destroy":
        vast.faults.add(REFUSAL, endpoint=name, times=None)
    vast.set_offline(lead.id)
    await_start(spare, 1)
    vast.set_offline(lead.id, False)
    spool = lead.host.path("/root/.dtrain/nodes/vast/jobs")
    wait_for(
        lambda: any(b"under another lead" in path.read_bytes() for path in spool.glob("*/logs/*")),
        "the old lead to be told",
    )
    wait_for(lambda: [worker["node"] for worker in working(run)] == [1], "its workers to end")
