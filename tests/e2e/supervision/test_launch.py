"""`launch` and `supervise` from start to receipt, on local nodes."""

import json
import os
import pty
import shutil
import signal
import subprocess

import pytest

from support import AGENT, processes_with, wait_for

pytestmark = pytest.mark.quick

LOCAL = ["launch", "--provider", "local"]
COMMITTED = "committed checkpoint"


def is_gone(dtrain):
    if processes_with(str(dtrain.home)):
        return False
    status = dtrain("status", "--json", code=None)  # it fails on a node that is half destroyed
    return status.returncode == 0 and not json.loads(status.stdout)["nodes"]


def test_one_command_trains_fetches_and_destroys(dtrain):
    flags = ["-n", 2, "--output", "out", "--setup", "echo ready >from-setup"]
    done = dtrain(*LOCAL, *flags, *dtrain.counter("--steps", 30))
    assert "[rank 1] rank 1 is done at 30" in done.stdout
    assert "% training" in done.stdout and str(dtrain.project / "out") in done.stdout
    assert (dtrain.project / "out/ckpt/last").read_text().startswith("30\n")
    assert (dtrain.project / "out/result.txt").read_text() == "30\n"
    assert is_gone(dtrain)

    kinds = [event["kind"] for event in dtrain.json("events")]
    assert [kind for kind in kinds if kind != "checkpoint"] == [
        "rented",
        "started",
        "ended",
        "released",
    ]
    assert "destroyed 2 nodes" in dtrain("events").stdout
    cost = dtrain.json("cost")
    assert (cost["machines"], cost["preemptions"], cost["seconds"]["redoing"]) == (2, 0, 0)
    assert cost["seconds"]["training"] >= 30 * 0.05


def test_a_bug_ends_it_with_the_scripts_code_and_traceback(dtrain):
    dtrain.write("train.py", "import sys\nprint('oops', file=sys.stderr)\nsys.exit(7)")
    done = dtrain(*LOCAL, "--max-restarts", 1, "--script", "train.py", code=7)
    assert "restart 1 of 1" in done.stderr and "| oops" in done.stderr
    assert is_gone(dtrain)


def test_failing_setup_ends_it(dtrain):
    done = dtrain(*LOCAL, "-n", 2, "--setup", "echo no such wheel; exit 3", "--", "true", code=3)
    assert "no such wheel" in done.stderr
    assert is_gone(dtrain)


def test_a_typo_costs_a_deploy_and_not_a_new_setup(dtrain):
    dtrain.write("train.py", "prnt('hello')")
    flags = ["--keep", "10m", "--output", "out", "--max-restarts", 0]
    done = dtrain(*LOCAL, *flags, "--script", "train.py", code=1)
    assert "the nodes are kept for 10m" in done.stderr
    dtrain.write("train.py", "open('mended', 'w')")
    dtrain("deploy", "--replace", "--script", "train.py")
    wait_for(lambda: is_gone(dtrain), "the background supervisor to finish")
    assert (dtrain.project / "out/mended").exists()


def test_kept_nodes_can_be_destroyed_and_another_job_launched_at_once(dtrain):
    said = dtrain(*LOCAL, "--keep", "10m", "--max-restarts", 0, "--", "false", code=1).stderr
    assert "and its bill" not in said
    dtrain("destroy")
    assert "another supervisor" not in dtrain(*LOCAL, "--", "true").stderr


def test_kept_nodes_go_when_the_time_is_up(dtrain):
    dtrain(*LOCAL, "--keep", 2, "--max-restarts", 0, "--", "false", code=1)
    wait_for(lambda: is_gone(dtrain))


def test_detached_it_finishes_alone_and_refuses_a_second_job(dtrain):
    dtrain(*LOCAL, "--detach", "--output", "out", *dtrain.counter())
    wait_for(lambda: dtrain.events("checkpoint"))
    second = dtrain(*LOCAL, "--cluster", "default", "--", "true", code=1)
    assert "--cluster default-2" in second.stderr
    assert "has a supervisor already" in dtrain("supervise", code=1).stderr
    dtrain("stop")
    wait_for(lambda: is_gone(dtrain))
    assert (dtrain.project / "out/ckpt/last").exists()


def test_nodes_that_were_there_are_used_and_left(dtrain):
    dtrain.rent_local(2)
    assert dtrain("launch", "--", "sh", "-c", "echo of $WORLD_SIZE").stdout.count("of 2") == 2
    assert len(dtrain.json("status")["nodes"]) == 2


@pytest.mark.parametrize(("answer", "code"), [("s", 1), ("d", 130)])
def test_ctrl_c_offers_to_stop_or_detach(dtrain, answer, code):
    keyboard, terminal = pty.openpty()
    launch = dtrain.start(*LOCAL, "-y", *dtrain.counter(), stdin=terminal)
    launch.wait_to_say(COMMITTED)
    for times, typed in enumerate(["c", answer], 1):
        launch.send_signal(signal.SIGINT)
        launch.wait_to_say(r"\[d\]etach", times)
        os.write(keyboard, f"{typed}\n".encode())
        if typed == "c":
            launch.wait_to_say("saved", launch.said().count("saved") + 1)
    launch.finish(code)
    if answer == "d":
        assert dtrain.json("status")["job"]["state"] == "running"
        (dtrain.workspace(0) / "finish").touch()
    wait_for(lambda: is_gone(dtrain))
    os.close(keyboard)
    os.close(terminal)


def test_max_hours_lets_the_script_save_and_keeps_its_results(dtrain):
    flags = ["--max-hours", 3 / 3600, "--output", "out"]
    done = dtrain(*LOCAL, *flags, *dtrain.counter("--save-on-term", "--saves", 0), code=1)
    assert "the time limit is reached" in done.stderr
    step = (dtrain.project / "out/ckpt/last").read_text().split()[0]
    assert f"saved {step}" in done.stdout


def test_the_settings_may_stand_in_a_file_and_flags_win(dtrain):
    dtrain.write(
        "train.py", "import os, sys\nprint(os.environ['WORLD_SIZE'], os.environ['A'], sys.argv[1:])"
    )
    settings = """\
        provider: local
        nodes: 2
        script: train.py
        env:
          A: "b c"
        args: [--lr, 0.1]
        """
    dtrain.write("dtrain.yaml", settings)
    assert "2 b c ['--lr', '0.1']" in dtrain("launch").stdout
    assert "1 b c ['x']" in dtrain("launch", "-n", 1, "--", "x").stdout
    dtrain.write("other.yaml", "provider: local\n\nbugdet: 3\n")
    refusal = dtrain("launch", "-f", "other.yaml", code=2).stderr
    assert "other.yaml: line 3: bugdet" in refusal and "try: budget" in refusal


def test_a_seed_reaches_every_node(dtrain):
    dtrain.write("../seed/last", "700\n.\n700\n")
    done = dtrain(*LOCAL, "-n", 3, "--resume-from", "../seed", *dtrain.counter("--steps", 701))
    assert done.stdout.count("starts at 700") == 3


@pytest.mark.parametrize("loses_disk", [False, True])
@pytest.mark.slow
def test_a_lone_node_that_falls_silent_is_started_anew_once(dtrain, loses_disk):
    launch = dtrain.start(*LOCAL, "--node-timeout", "3s", "-o", "out", *dtrain.counter())
    launch.wait_to_say(COMMITTED)
    wait_for(lambda: dtrain.json("status")["job"]["safe_checkpoint"], "a copy on the laptop")
    agent = dtrain.json("status")["nodes"][0]["agent"]["pid"]
    worker = dtrain.workers()[0]["pid"]
    os.kill(agent, signal.SIGSTOP)
    os.kill(worker, signal.SIGKILL)
    if loses_disk:
        shutil.rmtree(dtrain.workspace(0).parent)
        os.kill(agent, signal.SIGKILL)
    steps = launch.wait_to_say(r"starts at (\d+)", 2)
    (dtrain.workspace(0) / "finish").touch()
    said = launch.finish()
    assert int(steps[1]) > 0 and said.count("rented a machine") == 1
    assert int((dtrain.project / "out/result.txt").read_text()) >= int(steps[1])
    assert is_gone(dtrain)


def test_destroy_ends_the_supervisor_too(dtrain):
    launch = dtrain.start(*LOCAL, "-n", 2, *dtrain.counter())
    launch.wait_to_say(COMMITTED)
    dtrain("destroy")
    launch.finish(code=1)
    assert is_gone(dtrain)


def test_a_supervisor_that_wakes_after_destroy_starts_no_agent(dtrain):
    launch = dtrain.start(*LOCAL, "-n", 2, *dtrain.counter())
    launch.wait_to_say(COMMITTED)
    launch.send_signal(signal.SIGSTOP)
    dtrain("destroy", "--discard")
    launch.send_signal(signal.SIGCONT)
    launch.finish(code=1)
    assert is_gone(dtrain)


@pytest.mark.parametrize("command", ["logs", "wait", "stop", "fetch"])
def test_no_command_about_a_job_brings_back_a_node_that_is_being_destroyed(dtrain, command):
    dtrain("rent", "--provider", "local")
    state = dtrain.home / "clusters/default/local/node-0/state"
    subprocess.run([AGENT, "stop", "--forget", "--state", state], check=True)
    assert "its agent has been removed" in dtrain(command, code=1).stderr
    assert not state.exists()


def test_logs_and_wait_may_follow_a_detached_launch_at_once_or_long_after(dtrain):
    dtrain(
        *LOCAL, "--detach", "--output", "out", "--", "sh", "-c", "echo hi >made; echo hello; exit 5"
    )
    following = dtrain.start("logs", "-f")
    dtrain("wait", code=5)
    assert (dtrain.project / "out/made").exists() and is_gone(dtrain)
    assert "hello" in following.finish()
    assert dtrain.json("wait", code=5)["job"]["state"] == "failed"
    assert "hello" in dtrain("logs").stdout
