"""Budgets, and machines that end their own billing."""

import re

import pytest

from support import wait_for
from support.spot import offer_machines, order

DEAR = {"dph_base": 360, "min_bid": 360}  # ten cents a second


def gpus_bill(vast):
    return any(charge.gpu for charge in vast.ledger.open())


def leave_alone(dtrain, *flags):
    """Launch, and lose the coordinator once a checkpoint is committed."""
    launch = dtrain.start("launch", *flags)
    launch.wait_to_say("committed checkpoint")
    launch.kill()
    launch.wait()


def test_with_the_coordinator_gone_billing_ends_and_the_checkpoint_stays(dtrain, vast):
    offer_machines(vast, 2)
    leave_alone(dtrain, "-n", 2, "--spot", "--idle-timeout", 3, *dtrain.counter("--steps", 120))
    vast.wait_until(lambda: not gpus_bill(vast), 60)
    assert len(vast.live()) == 2
    assert vast.live()[0].host.path("/workspace/ckpt/last").read_text().startswith("120\n")

    dtrain("fetch", ".", "out")
    assert (dtrain.project / "out/ckpt/last").read_text().startswith("120\n")
    vast.wait_until(lambda: not gpus_bill(vast), 60)


def test_a_returning_supervisor_wakes_the_nodes_and_finishes(dtrain, vast):
    offer_machines(vast, 2)
    flags = ["-n", 2, "--idle-timeout", 3, "--output", "out"]
    leave_alone(dtrain, *flags, *dtrain.counter("--steps", 120))
    vast.wait_until(lambda: not gpus_bill(vast), 60)
    dtrain("supervise")
    assert (dtrain.project / "out/result.txt").read_text() == "120\n"
    assert len(vast.instances) == 2 and not vast.ledger.open()


def test_fetch_says_what_to_do_if_the_gpu_is_taken(dtrain, vast):
    offer_machines(vast, 1)
    leave_alone(dtrain, "--idle-timeout", 3, *dtrain.counter("--steps", 120))
    vast.wait_until(lambda: not gpus_bill(vast), 60)
    (machine,) = vast.live()
    machine.offer.behaviour.unavailable = True
    refusal = dtrain("fetch", code=1).stderr
    assert "GPU is taken" in refusal and "try:" in refusal
    assert machine.intended_status == "stopped"


def test_a_stalled_job_stops_its_nodes(dtrain, vast):
    offer_machines(vast, 2)
    flags = ["-n", 2, "--spot", "--idle-timeout", 3, "--node-timeout", 3]
    leave_alone(dtrain, *flags, *dtrain.counter())
    vast.preempt(vast.live()[0].id)
    vast.wait_until(lambda: not gpus_bill(vast), 60)
    assert len(vast.live()) == 2


@pytest.mark.sanitized
def test_a_budget_ends_the_job_gracefully_and_is_not_passed(dtrain, vast):
    offer_machines(vast, 2, **DEAR)
    flags = [
        "-n",
        2,
        "--budget",
        8,
        "--grace",
        2,
        "--idle-timeout",
        10,
        "--output",
        "out",
        "--json",
    ]
    done = dtrain("launch", *flags, *dtrain.counter("--save-on-term", "--saves", 0), code=1)
    assert "the budget is spent" in done.stderr
    step = (dtrain.project / "out/ckpt/last").read_text().split()[0]
    assert f"saved {step}" in done.stderr
    assert not vast.ledger.open() and vast.ledger.accrued() <= 8
    assert dtrain.json("cost")["dollars"]["total"] == pytest.approx(vast.ledger.accrued(), rel=0.25)


def test_each_node_keeps_to_the_budget_alone(dtrain, vast):
    offer_machines(vast, 2, **DEAR)
    flags = ["-n", 2, "--budget", 8, "--grace", 2, "--idle-timeout", 10]
    leave_alone(dtrain, *flags, *dtrain.counter())
    vast.wait_until(lambda: not gpus_bill(vast), 60)
    assert vast.ledger.accrued(kind="gpu") <= 8 and len(vast.live()) == 2
    assert re.search(r"2 nodes, whose disks STILL BILL \$1.20 a day", dtrain("cost").stdout)


def test_deploy_takes_a_budget_and_plain_rent_arms_nothing(dtrain, vast):
    (machine,) = dtrain.rent_vast(vast, 1, **DEAR)
    assert "idle_s=0 " in machine.rental.onstart
    dtrain("deploy", "--budget", 2, "--grace", 1, "--idle-timeout", 3, *dtrain.counter())
    vast.wait_until(lambda: not gpus_bill(vast), 60)
    assert not machine.destroyed and machine.host.path("/workspace/ckpt/last").exists()


def test_a_machine_that_was_never_reached_destroys_itself(dtrain, vast):
    offer_machines(vast, 1, held=True)
    launch = dtrain.start("launch", "--idle-timeout", 3, "--", "true")
    (machine,) = vast.wait_until(vast.live)
    launch.kill()
    launch.wait()
    vast.release(machine.id)
    vast.wait_until(lambda: machine.destroyed)


def test_rent_arms_the_timer_when_asked(dtrain, vast):
    offer_machines(vast, 1)
    dtrain("rent", "--idle-timeout", 3)
    vast.wait_until(lambda: not vast.ledger.open())


def test_a_node_whose_results_are_fetched_destroys_itself(dtrain, vast):
    offer_machines(vast, 1)
    leave_alone(dtrain, "--idle-timeout", 8, *dtrain.counter())
    order(vast.live()[0], "finish")
    dtrain("wait")
    dtrain("fetch")
    vast.wait_until(lambda: not vast.ledger.open(), 60)


def test_the_warnings_come_before_any_money_is_spent(dtrain, vast):
    offer_machines(vast, 1)
    vast.settings.credit = 5
    said = dtrain("launch", "--spot", "--budget", 20, "--dry-run", "--", "true").stderr
    assert "only while a supervisor is awake" in said
    assert "credit of $5.00 will not cover the budget of $20.00" in said
    assert not vast.instances


def test_a_node_that_cannot_stop_itself_is_named(dtrain, vast):
    offer_machines(vast, 1, no_instance_key=True)
    launch = dtrain.start("launch", *dtrain.counter())
    launch.wait_to_say("node 0 cannot end its own billing")
    wait_for(lambda: dtrain.events("started"))


def test_a_job_that_may_be_over_is_not_trained_again_while_its_gpu_is_taken(dtrain, vast):
    offer_machines(vast, 2)
    leave_alone(dtrain, "--idle-timeout", 3, *dtrain.counter("--steps", 100))
    vast.wait_until(lambda: not gpus_bill(vast), 60)
    (machine,) = vast.live()
    machine.offer.behaviour.unavailable = True
    assert "try `dtrain supervise` later" in dtrain("supervise", code=1).stderr
    machine.offer.behaviour.unavailable = False
    assert "succeeded" in dtrain("supervise").stderr
    assert len(vast.instances) == 1 and not vast.ledger.open()


def test_the_time_that_nobody_came_adds_up_over_a_machines_starts(dtrain, vast):
    vast.add_offer()
    dtrain("rent", "--spot", "--idle-timeout", "1h")
    [instance] = vast.live()
    vast.wait_running(instance.id)
    count = instance.host.path("/root/.dtrain/nodes/vast/quiet")

    def seconds():
        return int(count.read_text() or 0) if count.exists() else 0

    wait_for(seconds, "the watchdog's first count")
    vast.preempt(instance.id)
    before, written_at = seconds(), count.stat().st_mtime_ns
    vast.resume(instance.id)
    wait_for(lambda: count.stat().st_mtime_ns != written_at and seconds(), "the next count")
    assert seconds() > before


def test_a_budget_that_cannot_pay_for_the_ending_rents_nothing(dtrain, vast):
    vast.add_offer(dph_base=6)
    assert "stop and fetch" in dtrain("launch", "--budget", 0.2, "--", "true", code=2).stderr
    assert not vast.instances


def test_a_running_jobs_budget_is_shown_and_can_be_raised(dtrain, vast):
    vast.add_offer(dph_base=6)
    script = "i=0; while sleep 0.1; do echo step $((i += 1))/1000000 loss=1; done"
    said = dtrain("launch", "--budget", 2, "--detach", "--", "sh", "-c", script).stderr
    assert "STILL BILLING" not in said and "`dtrain stop` ends it and its bill" in said
    wait_for(lambda: "which is over the budget" in dtrain("status", code=None).stdout)
    assert "spent of $2.00" in dtrain("status").stdout
    assert "of a budget of $2.00" in dtrain("cost").stdout
    assert "the budget is now $3.00" in dtrain("deploy", "--replace", "--budget", 3).stderr
    wait_for(lambda: "of a budget of $3.00" in dtrain("cost").stdout)
    dtrain("stop")
    assert vast.ledger.open() == []
