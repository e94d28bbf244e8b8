"""The bill ends whichever of our processes dies, and never while somebody is at work."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from soak import processes
from support import is_alive, wait_for
from support.spot import offer_machines, order

STATE = "/root/.dtrain/nodes/vast"


def gpus_bill(vast):
    return any(charge.gpu for charge in vast.ledger.open())


def find(machine, name):
    """The oldest process whose command line has that in it."""

    def matching():
        for pid in sorted(processes.descendants(machine.host.pid)):
            try:
                if name in Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " "):
                    return pid
            except OSError:
                pass

    return wait_for(matching, name)


def leave_alone(dtrain, vast, *flags):
    offer_machines(vast, 2)
    launch = dtrain.start("launch", *flags, *dtrain.counter())
    launch.wait_to_say("committed checkpoint")
    launch.kill()
    launch.wait()
    return vast.live()[0]


def hasten(machine):
    """Have the watchdog's rounds pass faster, and its patience run out sooner."""
    script = machine.host.path(f"{STATE}/watchdog")
    old = find(machine, "vast/watchdog")
    script.with_suffix(".new").write_text(
        script.read_text().replace("sleep 5", "sleep 2.5").replace("!= 18", "!= 3")
    )
    script.with_suffix(".new").replace(script)
    os.kill(old, signal.SIGKILL)


def ssh(dtrain, vast, machine, command):
    options = ["-F", "none", "-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null"]
    login = ["-i", dtrain.folder / ".ssh/id_ed25519", "-p", str(machine.public_port(22))]
    process = subprocess.Popen(
        [*vast.enter, "ssh", "-q", *options, *login, f"root@{machine.address}", command],
        env=dtrain.env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
    )
    dtrain.background.append(process)
    return process


def ticks_pass(machine, count):
    """Wait for so many rounds of the watchdog, in which the machine must not stop."""
    seen = set()

    def has_ticked():
        assert machine.intended_status == "running" and not machine.destroyed
        seen.add(machine.host.path(f"{STATE}/tick").stat().st_mtime_ns)
        return len(seen) > count

    wait_for(has_ticked)


def test_each_process_is_killed_in_turn_and_the_job_and_its_bill_still_end(dtrain, vast):
    machine = leave_alone(dtrain, vast, "--idle-timeout", 8)
    assert len(machine.rental.onstart) < 4048
    for name, number in [
        ("vast/watchdog", signal.SIGKILL),
        ("dtrain-agent serve", signal.SIGKILL),
        ("dtrain-agent keeper", signal.SIGKILL),
        ("dtrain-agent serve", signal.SIGTERM),
    ]:
        find(machine, "counter.py")
        victim = find(machine, name)
        os.kill(victim, number)
        wait_for(lambda victim=victim: not is_alive(victim))
        find(machine, name)
    find(machine, "counter.py")
    os.kill(find(machine, "vast/watchdog"), signal.SIGSTOP)
    ticks_pass(machine, 1)
    os.kill(find(machine, "dtrain-agent serve"), signal.SIGSTOP)
    order(machine, "finish")
    vast.wait_until(lambda: not gpus_bill(vast), 60)
    assert machine.host.path("/workspace/result.txt").exists() and not machine.destroyed


def test_an_agent_that_hangs_is_replaced(dtrain, vast):
    machine = leave_alone(dtrain, vast)
    hasten(machine)
    agent = find(machine, "dtrain-agent serve")
    # Opening its pulse for writing now blocks, as a dead disk would.
    os.mkfifo(machine.host.path(f"{STATE}/pulse.new"))
    find(machine, "sleep 2.5")
    machine.host.path(f"{STATE}/pulse.new").replace(machine.host.path(f"{STATE}/pulse"))
    wait_for(lambda: not is_alive(agent))


@pytest.mark.parametrize("damage", ["/root/.dtrain/bin/dtrain-agent", f"{STATE}/identity"])
def test_a_machine_whose_agent_cannot_start_stops_and_keeps_its_disk(dtrain, vast, damage):
    machine = leave_alone(dtrain, vast)
    machine.host.path(damage).unlink()
    machine.host.write(damage, "\0damaged")
    os.kill(find(machine, "dtrain-agent serve"), signal.SIGKILL)
    vast.wait_until(lambda: not gpus_bill(vast), 60)
    assert not machine.destroyed


@pytest.mark.parametrize(
    "work",
    [
        "until [ -e /tmp/done ]; do sleep 1; done",
        "nohup sh -c 'until [ -e /tmp/done ]; do sleep 1; done' >/dev/null 2>&1 &",
    ],
)
def test_work_over_plain_ssh_is_not_idleness(dtrain, vast, work):
    offer_machines(vast, 1)
    dtrain("rent", "--idle-timeout", 10)
    machine = vast.wait_running(vast.live()[0].id)
    wait_for(machine.host.path(f"{STATE}/tick").exists)
    ssh(dtrain, vast, machine, work)
    ticks_pass(machine, 3)
    machine.host.path("/tmp/done").touch()
    vast.wait_until(lambda: not gpus_bill(vast), 60)
    assert not machine.destroyed


def test_a_file_that_was_copied_in_a_moment_is_not_destroyed(dtrain, vast):
    offer_machines(vast, 1)
    dtrain("rent", "--idle-timeout", 10)
    machine = vast.wait_running(vast.live()[0].id)
    wait_for(machine.host.path(f"{STATE}/tick").exists)
    assert ssh(dtrain, vast, machine, "echo weights >/workspace/model.pt").wait() == 0
    vast.wait_until(lambda: not gpus_bill(vast), 60)
    assert not machine.destroyed


def test_a_login_after_the_job_keeps_the_machine_up_and_its_disk(dtrain, vast):
    machine = leave_alone(dtrain, vast, "--idle-timeout", 8)
    ssh(dtrain, vast, machine, "exec sleep 777")
    wait_for(machine.host.path(f"{STATE}/by-hand").exists)
    order(machine, "finish")
    dtrain("wait")
    dtrain("fetch")
    ticks_pass(machine, 3)
    os.kill(find(machine, "sleep 777"), signal.SIGKILL)
    vast.wait_until(lambda: not gpus_bill(vast), 60)
    assert not machine.destroyed
