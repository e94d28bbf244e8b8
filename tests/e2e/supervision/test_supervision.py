"""What a supervisor must never do, and what it must always say."""

import re
import signal
import subprocess

import pytest

from support import wait_for
from support.spot import offer_machines, order


def gpus_bill(vast):
    return any(charge.gpu for charge in vast.ledger.open())


@pytest.mark.parametrize("errors", [subprocess.STDOUT, subprocess.DEVNULL])
def test_output_that_nobody_reads_holds_nothing_up(dtrain, vast, errors):
    offer_machines(vast, 3)
    dtrain.write("t.sh", '[ "$DTRAIN_ATTEMPT" != 1 ] || { seq 100000; touch .cache; sleep 999; }')
    launch = subprocess.Popen(
        dtrain.command(["launch", "--spot", "--script", "t.sh", "-o", "out"]),
        cwd=dtrain.project,
        env=dtrain.env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=errors,
        text=True,
    )
    dtrain.background.append(launch)
    (first,) = vast.wait_until(vast.live)
    wait_for(lambda: first.ready and first.host.path("/workspace/.cache").exists())
    wait_for(lambda: "100000" in dtrain("logs", code=None).stdout)
    logs = dtrain.home / "clusters/default/run/logs"
    wait_for(lambda: any(b"\n100000\n" in path.read_bytes() for path in logs.glob("*")))
    vast.call("DELETE", f"/api/v0/instances/{first.id}/")
    vast.wait_until(lambda: len(vast.instances) == 2 and not vast.ledger.open(), 60)
    said = launch.communicate()[0]
    assert launch.returncode == 0
    assert re.findall(r"\] (\d+)$", said, re.M) == [str(n) for n in range(1, 100001)]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_launch_that_is_left_fails_and_says_what_bills(dtrain, vast, number):
    offer_machines(vast, 1)
    launch = dtrain.start("launch", "--cluster", "b", "--", "sh", "-c", "echo up; sleep 999")
    launch.wait_to_say(r"\] up")
    launch.send_signal(number)
    launch.finish(128 + number)
    last = launch.err.read_text().splitlines()[-1]
    assert re.match(r"1 machine is STILL BILLING, \$.*`dtrain destroy --cluster b`", last)


def test_a_launch_on_machines_of_the_users_own_ends_by_saying_that_they_bill(dtrain, vast):
    dtrain.rent_vast(vast, 1)
    assert "STILL BILLING" in dtrain("launch", "--", "true").stderr.splitlines()[-1]


def test_every_hint_names_the_cluster_that_it_means(dtrain):
    flags = ["--provider", "local", "-d", "--", "sleep", 999]
    said = dtrain("launch", *flags).stderr
    assert "`dtrain stop`" in said
    said = dtrain("launch", "--cluster", "second", *flags).stderr
    said += dtrain("wait", "--cluster", "second", "--timeout", 1, code=None).stderr
    said += dtrain("supervise", "--cluster", "second", code=1).stderr
    said += dtrain("logs", "--cluster", "second", "--node", 7, code=None).stderr
    hints = re.findall(r"`(dtrain .*?)`", said)
    assert len(hints) >= 5 and all(hint.endswith(" --cluster second") for hint in hints), said
    wait_for(lambda: dtrain.json("ps", "--cluster", "second")["workers"])
    dtrain(*next(hint for hint in hints if "stop" in hint).split()[1:])
    assert dtrain.json("ps")["job"]["state"] == "running"

    dtrain.env["DTRAIN_CLUSTER"] = "second"
    assert (
        "`dtrain stop --cluster default`"
        in dtrain("supervise", "--cluster", "default", code=1).stderr
    )


def test_destroying_everything_needs_a_yes(dtrain, vast):
    stranger = vast.add_instance(label="a colleague's")
    refusal = dtrain("destroy", "--all", code=1).stderr
    assert "--yes" in refusal and str(stranger.id) in refusal
    assert dtrain.json("destroy", "--all", code=1)["remaining"] == [str(stranger.id)]
    assert not stranger.destroyed


@pytest.mark.parametrize("laptop", ["same", "other"])
def test_a_replaced_job_never_comes_back(dtrain, vast, laptop):
    offer_machines(vast, 1)
    dtrain.write("t.sh", "echo old >>/root/runs; echo up; sleep 999")
    launch = dtrain.start("launch", "--keep", "5m", "--grace", 1, "--script", "t.sh")
    launch.wait_to_say(r"\] up")
    (machine,) = vast.live()
    deployer = dtrain if laptop == "same" else dtrain.sibling("other").like(dtrain)
    deployer.write("t.sh", "echo new >>/root/runs; no-such-command")
    # It then sees the new job with no sight of the old one's end.
    launch.send_signal(signal.SIGSTOP)
    deployer("deploy", "--replace", "--max-restarts", 0, "--script", "t.sh", code=None)
    launch.send_signal(signal.SIGCONT)
    assert "the nodes are kept" in launch.finish(127)
    assert machine.host.path("/root/runs").read_text() == "old\nnew\n"
    assert machine.host.path("/workspace/t.sh").read_text().startswith("echo new")


def test_a_job_that_was_replaced_unwatched_does_not_come_back_on_a_new_machine(dtrain, vast):
    offer_machines(vast, 2)
    launch = dtrain.start("launch", "--grace", 1, "--", "sh", "-c", "echo up; sleep 999")
    launch.wait_to_say(r"\] up")
    launch.kill()
    dtrain("deploy", "--replace", "--", "sleep", 999)
    vast.call("DELETE", f"/api/v0/instances/{vast.live()[0].id}/")
    dtrain("supervise", code=1)
    assert len(vast.instances) == 1


@pytest.mark.parametrize("deploys", [[["--independent"]], [["--node", 0], ["--node", 1]]])
def test_separate_jobs_are_not_supervised_as_one(dtrain, deploys):
    dtrain.rent_local(2)
    for flags in deploys:
        dtrain("deploy", *flags, "--", "sleep", 999)
    assert "separate jobs" in dtrain("supervise", code=1).stderr


@pytest.mark.parametrize("how", ["stops itself", "is outbid"])
def test_a_spot_job_that_ended_unwatched_is_not_trained_again(dtrain, vast, how):
    offer_machines(vast, 2)
    idle = 3 if how == "stops itself" else 999
    launch = dtrain.start("launch", "--spot", "--idle-timeout", idle, *dtrain.counter())
    launch.wait_to_say("committed checkpoint")
    launch.kill()
    (machine,) = vast.live()
    order(machine, "finish")
    vast.wait_until(lambda: ":over:" in machine.label, 60)
    if how == "is outbid":
        vast.preempt(machine.id)
    vast.wait_until(lambda: not gpus_bill(vast), 60)
    machine.offer.behaviour.unavailable = True
    said = dtrain("supervise", code=1).stderr
    assert "it is over" in said and "preempted" not in said
    assert "STILL BILLING" in said.splitlines()[-1]
    machine.offer.behaviour.unavailable = machine.outbid = False
    done = dtrain("supervise")
    assert "succeeded" in done.stderr and "with 0 preemptions" in done.stdout
    assert len(vast.instances) == 1 and not vast.ledger.open()


def test_a_machine_that_stopped_itself_was_not_preempted(run, dtrain, vast):
    run.launch(2, "--idle-timeout", 3, "--node-timeout", 3)
    run.process.kill()
    vast.preempt(run.machine(0).id)
    vast.wait_until(lambda: not gpus_bill(vast), 60)
    run.process = dtrain.start("supervise")
    run.process.wait_to_say(r"node 1 \(\d+\) has stopped itself")
    run.process.wait_to_say(r"node 0 \(\d+\) was preempted")
    assert len(dtrain.events("preempted")) == 1


@pytest.mark.parametrize("flags", [[], ["--discard"]])
def test_a_cluster_that_another_laptop_destroys_is_not_rented_again(dtrain, vast, flags):
    offer_machines(vast, 2)
    launch = dtrain.start("launch", "--", "sh", "-c", "echo up; sleep 999")
    launch.wait_to_say(r"\] up")
    other = dtrain.sibling("other").like(dtrain)
    launch.send_signal(signal.SIGSTOP)
    destroy = other.start("destroy", *flags)
    wait_for(lambda: dtrain.json("status")["job"]["state"] == "stopped")
    launch.send_signal(signal.SIGCONT)
    destroy.finish()
    launch.finish(1)
    assert len(vast.instances) == 1 and not vast.ledger.open()


def test_deploy_leaves_a_machine_that_launch_is_preparing(dtrain, vast):
    offer_machines(vast, 2, held=True)
    launch = dtrain.start("launch", "--", "true")
    launch.wait_to_say("waiting for node 0")
    launch.send_signal(signal.SIGSTOP)
    vast.release(vast.live()[0].id)
    assert "still preparing" in dtrain("deploy", "--replace", "--", "true", code=1).stderr
    launch.send_signal(signal.SIGCONT)
    launch.finish()
    assert len(vast.instances) == 1
