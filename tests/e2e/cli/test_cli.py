"""Usage, errors, and the life of a local cluster."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess

import pytest

from support import AGENT, BUILD, is_alive, processes_with, wait_for

pytestmark = pytest.mark.quick


def commands_of(dtrain):
    return re.findall(r"^  (\w+)  +\w", dtrain("--help").stdout, re.M)


def on_a_terminal(dtrain, *arguments, typed=""):
    """Run dtrain on a terminal, and return its exit code and all that it showed."""
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        dtrain.command(arguments),
        cwd=dtrain.project,
        env=dtrain.env,
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
    )
    os.close(theirs)
    os.write(ours, typed.encode())
    shown = b""
    with pytest.raises(OSError):
        while True:
            shown += os.read(ours, 4096)
    os.close(ours)
    return process.wait(), shown.decode()


def test_every_command_has_an_example_and_every_flag_is_in_the_manual(dtrain):
    manual = (BUILD / "man/dtrain.1").read_text()
    commands = commands_of(dtrain)
    assert {"rent", "deploy", "doctor"} <= set(commands)
    for command in commands:
        text = dtrain(command, "--help").stdout
        assert f"example: dtrain {command}" in text
        assert f".Ss dtrain {command}" in manual
        for flag in re.findall(r"^  (?:-\w, )?--([\w-]+)", text, re.M):
            assert re.search(rf"Fl -{flag}\b", manual), flag


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("stauts", "try: dtrain status"),
        ("deploy --scirpt x", "try: --script"),
        ("rent --provider locl", "try: --provider local"),
        ("rent --provider local -n 0", "--nodes is from 1 to 1024, not '0'"),
        ("rent --provider local -n two", "--nodes takes a whole number, not 'two'"),
        ("rent --provider ssh", "needs the machines' addresses"),
        ("rent --provider ssh -- -oProxyCommand=x", "is not an SSH address"),
        ("rent --provider ssh box:99999", "is not an SSH address"),
        ("status --cluster ../up", "cannot name a cluster"),
        ("deploy", "nothing to run"),
        ("deploy train.py", "try: dtrain deploy --script"),
        ("deploy --grace soon -- true", "a duration such as 90s"),
        ("deploy --env NOVALUE -- true", "NAME=VALUE"),
        ("deploy --secret UNSET_HERE -- true", "UNSET_HERE is not set"),
        ("logs --tail", "--tail needs a value"),
        ("run", "no command to run"),
    ],
)
def test_wrong_usage_exits_2_and_says_what_to_try(dtrain, arguments, message):
    done = dtrain(*arguments.split(), code=2)
    assert message in done.stderr
    assert done.stdout == ""


def test_status_has_the_promised_keys(dtrain):
    dtrain.rent_local(2)
    status = dtrain.json("status")
    assert status["cluster"] == "default"
    assert status["job"] is None
    for index, node in enumerate(status["nodes"]):
        assert (node["index"], node["provider"], node["state"]) == (index, "local", "ready")
        assert (node["ssh"], node["price_per_hour"], node["gpus"]) == (None, 0, [])
        assert is_alive(node["agent"]["pid"])
        assert dtrain("--version").stdout.split()[1] == node["agent"]["version"]
        assert 0 < node["host"]["memory_used_mib"] < node["host"]["memory_total_mib"]
        assert 0 < node["host"]["disk_free_mib"] <= node["host"]["disk_total_mib"]


def test_clusters_are_separate_and_can_grow_and_shrink(dtrain):
    dtrain.rent_local(1)
    dtrain("--cluster", "other", "rent", "--provider", "local")
    nodes = dtrain.rent_local(2)
    listed = dtrain.json("status", "--all")["clusters"]
    assert [(entry["cluster"], entry["nodes"]) for entry in listed] == [
        ("default", 3),
        ("other", 1),
    ]
    assert (
        "cannot work with those of ssh" in dtrain("rent", "--provider", "ssh", "x", code=1).stderr
    )

    dtrain("destroy", "local-1")
    assert [node["index"] for node in dtrain.json("status")["nodes"]] == [0, 2]
    dtrain.deploy_shell("echo $RANK/$WORLD_SIZE on $DTRAIN_NODE_INDEX")
    assert "[rank 1] 1/2 on 2" in dtrain.finished_logs()

    dtrain("destroy")
    assert not any(is_alive(node["agent"]["pid"]) for node in nodes)
    assert dtrain.json("status")["nodes"] == []
    assert "has no nodes" in dtrain("ps", code=1).stderr
    assert len(dtrain.json("status", "--cluster", "other")["nodes"]) == 1


def test_run_reaches_every_node_and_fails_if_any_does(dtrain):
    dtrain.env["FROM_RENT"] = "inherited"
    dtrain.rent_local(2)
    del dtrain.env["FROM_RENT"]
    done = dtrain("run", "echo $FROM_RENT $PWD; echo warn >&2; exit $DTRAIN_NODE_INDEX", code=1)
    assert sorted(done.stdout.splitlines()) == [
        f"[node {i}] inherited {dtrain.workspace(i)}" for i in range(2)
    ]
    assert "[node 0] warn" in done.stderr
    assert "node 1: the command exited with code 1" in done.stderr
    assert dtrain("run", "--node", 1, r"printf 'a\0\377'", text=False).stdout == b"a\0\xff"
    assert dtrain("run", "--node", 0, "--", "echo", "$HOME;", "-n").stdout == "$HOME; -n\n"
    assert [entry["stdout"] for entry in dtrain.json("run", "echo hi")] == ["hi\n", "hi\n"]
    assert dtrain("ssh", 1, "--", "pwd").stdout == f"{dtrain.workspace(1)}\n"


def test_a_slow_command_holds_up_nothing_and_ends_with_its_caller(dtrain):
    dtrain.rent_local(1)
    slow = dtrain.start("run", "echo $$; exec sleep 1000")
    pid = int(wait_for(slow.out.read_text))
    assert dtrain("run", "echo quick").stdout == "quick\n"
    slow.kill()
    wait_for(lambda: not is_alive(pid))


@pytest.mark.slow
def test_a_frozen_node_holds_up_no_other(dtrain):
    frozen = dtrain.rent_local(2)[0]["agent"]["pid"]
    os.kill(frozen, signal.SIGSTOP)
    running = dtrain.start("run", "echo here")
    wait_for(lambda: running.out.read_text() == "[node 1] here\n")
    assert [node["state"] for node in dtrain.json("status")["nodes"]] == ["unreachable", "ready"]
    os.kill(frozen, signal.SIGCONT)
    assert running.wait() == 0


def test_a_lost_route_cache_is_rebuilt_without_a_restart(dtrain):
    pid = dtrain.rent_local(1)[0]["agent"]["pid"]
    shutil.rmtree(dtrain.home / "clusters/default/routes")
    assert dtrain.json("status")["nodes"][0]["agent"]["pid"] == pid


def test_local_agents_do_not_outlive_dtrain_home(dtrain):
    pid = dtrain.rent_local(1)[0]["agent"]["pid"]
    dtrain.deploy_shell(f"sleep 1000; : {dtrain.folder}")

    def is_deleted():
        # The agent is still writing, and may add a file to a folder that was just emptied.
        shutil.rmtree(dtrain.home, ignore_errors=True)
        return not dtrain.home.exists()

    wait_for(is_deleted)
    wait_for(lambda: not is_alive(pid) and not processes_with(f": {dtrain.folder}"))


def test_a_newer_stored_format_is_refused_and_kept(dtrain):
    dtrain.rent_local(1)
    record = dtrain.home / "clusters/default/cluster.json"
    before = record.read_text()
    record.write_text(json.dumps({"format": 99}))
    assert "upgrade dtrain" in dtrain("destroy", code=1).stderr
    record.write_text(before)
    assert dtrain.json("status")["nodes"][0]["state"] == "ready"


def test_questions_and_colour_appear_only_on_a_terminal(dtrain):
    dtrain.rent_local(1)
    dtrain.deploy_shell("sleep 1000")
    assert "\x1b" not in dtrain("status").stdout
    assert "\x1b[1m" in on_a_terminal(dtrain, "status")[1]
    dtrain.env["NO_COLOR"] = "1"
    assert "\x1b" not in on_a_terminal(dtrain, "status")[1]

    code, shown = on_a_terminal(dtrain, "destroy", typed="n\n")
    assert code == 1 and "is still running. Stop it and destroy? [y/N]" in shown
    assert dtrain.json("status")["job"]["state"] == "running"

    os.truncate(dtrain.write("huge.bin", b""), 101 << 20)
    code, shown = on_a_terminal(dtrain, "deploy", "--replace", "--", "true", typed="\n")
    assert code == 1 and "101 MiB  huge.bin" in shown
    assert dtrain.json("status")["job"]["state"] == "running"

    code, shown = on_a_terminal(dtrain, "destroy", "-y")
    assert code == 0 and "[y/N]" not in shown


def test_doctor_says_what_is_wrong_and_how_to_mend_it(dtrain):
    dtrain.rent_local(1)
    assert "all answering" in dtrain("doctor").stdout
    dtrain.env["DTRAIN_HOME"] = str(dtrain.write("a-file", "") / "home")
    problems = [f for f in dtrain.json("doctor", code=1) if f["result"] == "problem"]
    assert "DTRAIN_HOME" in problems[0]["remedy"]
    dtrain.env["DTRAIN_HOME"] = str(dtrain.home)


def test_flags_that_mean_nothing_on_machines_are_named(dtrain):
    idle = ["--cpus", 32, "--memory", 200, "--partition", "gpu", "--time", "1h"]
    said = dtrain("launch", "--provider", "local", *idle, "--dry-run", "--", "true").stderr
    assert "of no effect at local: --partition, --time, --cpus, --memory" in said


@pytest.mark.parametrize("flag", ["--cpus", "--memory", "--log", "--partition", "--oci-profile"])
def test_a_platforms_flag_with_no_provider_rents_nothing(dtrain, flag):
    said = dtrain("launch", flag, 1, "--", "true", code=2).stderr
    assert f"{flag} is for a platform, and no provider was named" in said


def test_every_flag_of_the_agent_is_in_its_manual():
    manual = (BUILD / "man/dtrain-agent.1").read_text()
    text = subprocess.check_output([AGENT, "run", "--help"], text=True)
    flags = re.findall(r"^  (?:-\w, )?--([\w-]+)", text, re.M)
    assert {"nnodes", "checkpoint-dir", "journal"} <= set(flags)
    assert [flag for flag in flags if not re.search(rf"Fl -{flag}\b", manual)] == []
