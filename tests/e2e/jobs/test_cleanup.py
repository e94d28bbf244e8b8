"""Stopping gracefully, and leaving no process behind."""

import os
import signal
import subprocess

import pytest

from support import is_alive, processes_with, wait_for

# Leaves a daemon in a session of its own, and one that has also dropped its environment. Both
# ignore TERM.
FORKS = """
    trap '' TERM
    setsid sh -c 'sleep 1000 & echo $! > daemon.tmp' </dev/null >/dev/null 2>&1
    env -i setsid sh -c '/bin/sleep 1000 & echo $! >> daemon.tmp' </dev/null >/dev/null 2>&1
    mv daemon.tmp daemons
"""


def daemons_of(dtrain):
    listed = dtrain.workspace(0) / "daemons"
    wait_for(listed.exists)
    pids = [int(pid) for pid in listed.read_text().split()]
    assert len(pids) == 2
    return pids


def parent_of(pid):
    return int(subprocess.check_output(["ps", "-o", "ppid=", "-p", str(pid)]))


@pytest.mark.parametrize("where", ["worker", "setup", "run"])
def test_what_a_program_forked_ends_with_it(dtrain, where):
    dtrain.rent_local(1)
    if where == "run":
        dtrain("run", FORKS)
    else:
        dtrain.deploy_shell(*([FORKS] if where == "worker" else ["true", "--setup", FORKS]))
        dtrain("wait")
    assert not any(map(is_alive, daemons_of(dtrain)))


@pytest.mark.parametrize("victim", ["agent", "subreaper"])
def test_nothing_is_left_when_the_agent_or_a_subreaper_is_killed(dtrain, victim):
    agent = dtrain.rent_local(1)[0]["agent"]["pid"]
    dtrain.deploy_shell(f"{FORKS} sleep 1000", "--max-restarts", 0)
    daemons = daemons_of(dtrain)
    worker = dtrain.workers()[0]["pid"]
    subreaper = parent_of(worker)
    assert all(map(is_alive, daemons))
    os.kill(agent if victim == "agent" else subreaper, signal.SIGKILL)
    wait_for(lambda: not any(map(is_alive, [worker, subreaper, *daemons])))


def test_the_marker_finds_what_both_of_them_left(dtrain):
    agent = dtrain.rent_local(1)[0]["agent"]["pid"]
    dtrain.deploy_shell(f"{FORKS} sleep 1000")
    marked, unmarked = daemons_of(dtrain)
    subreaper = parent_of(dtrain.workers()[0]["pid"])
    for number in (signal.SIGSTOP, signal.SIGKILL):
        os.kill(subreaper, number)
        os.kill(agent, number)
    os.kill(unmarked, signal.SIGKILL)  # beyond any sweep, as the docs say
    assert is_alive(marked)
    dtrain("destroy", "--discard")
    assert not is_alive(marked)


SAVES_ON_TERM = """
    import os, signal, subprocess, sys

    loader = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def save(*_):
        print("saved with", loader.communicate(b"a last batch")[0].decode())
        sys.exit(0)

    signal.signal(signal.SIGTERM, save)
    print("training")
    signal.pause()
"""


@pytest.mark.parametrize(
    "command",
    [
        ["python", "train.py"],
        ["sh", "-c", "python train.py; exit"],
        ["sh", "-c", "python train.py | tee x"],
    ],
)
def test_term_reaches_the_worker_while_its_loaders_live(dtrain, command):
    dtrain.rent_local(2)
    dtrain.write("train.py", SAVES_ON_TERM)
    dtrain("deploy", "--", *command)
    dtrain.wait_for_log("training", times=2)
    assert dtrain.json("stop")["job"]["state"] == "stopped"
    assert dtrain("logs").stdout.count("saved with a last batch") == 2
    dtrain("wait", code=1)


def test_kill_follows_the_grace(dtrain):
    dtrain.rent_local(1)
    script = "trap 'echo warned' TERM; echo up; while :; do sleep 0.05; done"
    dtrain.deploy_shell(script, "--grace", "1h")
    dtrain.wait_for_log("up")
    patient = dtrain.start("stop")
    dtrain.wait_for_log("warned")
    assert dtrain.workers()[0]["state"] == "stopping"
    dtrain("stop", "--grace", "0.2")
    assert patient.wait() == 0
    assert dtrain.workers()[0]["exit_code"] == 137
    assert dtrain("logs").stdout.count("warned") == 1


def test_a_follower_does_not_bring_destroyed_agents_back(dtrain):
    dtrain.rent_local(2)
    dtrain.deploy_shell("echo up; sleep 1000")
    reader = dtrain.start("logs", "-f")
    wait_for(lambda: reader.out.read_text().count("up") == 2)
    dtrain("destroy", "--discard")
    assert reader.wait() == 1
    assert "has been removed" in reader.err.read_text()
    assert not processes_with(f"serve --state {dtrain.home}")


def test_discarding_one_member_stops_the_job_on_the_others(dtrain):
    dtrain.rent_local(2)
    dtrain.deploy_shell("sleep 1000")
    dtrain("destroy", "--node", 1, "--discard")
    assert dtrain.json("wait", code=1)["job"]["state"] == "stopped"


@pytest.mark.parametrize("ending", ["exit", "stop", "agent killed"])
def test_a_stopped_subreaper_holds_nothing_up(dtrain, ending):
    agent = dtrain.rent_local(1)[0]["agent"]["pid"]
    dtrain.deploy_shell("until [ -e go ]; do sleep .05; done", "--max-restarts", 0)
    worker = wait_for(lambda: dtrain.workers()[0]["pid"])
    subreaper = parent_of(worker)
    if ending == "agent killed":
        os.kill(agent, signal.SIGSTOP)
    os.kill(subreaper, signal.SIGSTOP)
    if ending == "exit":
        (dtrain.workspace(0) / "go").touch()
        dtrain("wait")
    elif ending == "stop":
        dtrain("stop")
    else:
        os.kill(agent, signal.SIGKILL)
    wait_for(lambda: not is_alive(subreaper) and not is_alive(worker))
