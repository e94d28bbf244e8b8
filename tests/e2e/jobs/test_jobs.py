"""The barrier, the workers' contract, failures and restarts."""

import json
import os
import signal
from pathlib import Path

import pytest

from support import is_alive, wait_for

pytestmark = pytest.mark.quick

PRINT_ENVIRONMENT = "import json, os; print(json.dumps(dict(os.environ)))"


def test_no_worker_starts_until_every_setup_has_finished(dtrain):
    dtrain.rent_local(3)
    gate = dtrain.folder / "gate"
    setup = f"[ $DTRAIN_NODE_INDEX != 2 ] || until [ -e {gate} ]; do sleep 0.05; done; echo set up"
    deploy = dtrain.start("deploy", "--setup", setup, "--", "touch", "started")
    wait_for(lambda: "waiting at the barrier: node 2 is still setting up" in deploy.err.read_text())
    assert dtrain.json("status")["job"]["waiting_for"] == "node 2 is still setting up"
    assert not any((dtrain.workspace(i) / "started").exists() for i in range(3))
    gate.touch()
    assert deploy.wait() == 0
    assert "[node 2 setup] set up" in deploy.err.read_text()
    dtrain("wait")
    assert all((dtrain.workspace(i) / "started").exists() for i in range(3))


def test_a_barrier_timeout_names_who_is_missing(dtrain):
    dtrain.rent_local(2)
    setup = "[ $DTRAIN_NODE_INDEX = 0 ] || sleep 1000"
    done = dtrain.deploy_shell("true", "--setup", setup, "--barrier-timeout", "3s", code=1)
    assert "the barrier timed out after 3s: node 1 is still setting up" in done.stderr


def test_a_failed_setup_starts_nothing_and_shows_why(dtrain):
    dtrain.rent_local(2)
    setup = "[ $DTRAIN_NODE_INDEX = 0 ] || { echo no such package; exit 7; }"
    done = dtrain.deploy_shell("touch started", "--setup", setup, code=1)
    assert "setup on node 1 exited with code 7\n  | no such package" in done.stderr
    dtrain("wait", code=7)
    assert not (dtrain.workspace(0) / "started").exists()


def test_setup_runs_again_only_when_it_or_its_requirements_change(dtrain):
    dtrain.rent_local(1)
    dtrain.write("install.sh", "echo x >> runs")

    def runs_after_deploying(*flags, setup="sh install.sh"):
        dtrain.deploy_shell("true", "--replace", "--setup", setup, *flags)
        return (dtrain.workspace(0) / "runs").read_text().count("x")

    assert runs_after_deploying() == 1
    dtrain.write("train.py", "# other code")
    assert runs_after_deploying() == 1
    dtrain.write("requirements.txt", "numpy")
    assert runs_after_deploying() == 2
    dtrain.write("install.sh", "echo x >> runs # changed")
    assert runs_after_deploying() == 3
    assert runs_after_deploying("--force-setup") == 4
    assert runs_after_deploying() == 4
    assert runs_after_deploying(setup="sh  install.sh") == 5


def test_workers_get_torchruns_environment(dtrain):
    dtrain.env.update(TORCHELASTIC_USE_AGENT_STORE="True", NCCL_SOCKET_IFNAME="stale0")
    dtrain.rent_local(2)
    dtrain.deploy_python(PRINT_ENVIRONMENT, "--nproc-per-node", 2)
    seen = [json.loads(line) for line in dtrain.finished_logs("--raw").splitlines()]
    seen.sort(key=lambda env: env["RANK"])
    assert len(seen) == 4
    for rank, env in enumerate(seen):
        expected = {
            "RANK": rank, "ROLE_RANK": rank, "LOCAL_RANK": rank % 2, "GROUP_RANK": rank // 2,
            "WORLD_SIZE": 4, "ROLE_WORLD_SIZE": 4, "LOCAL_WORLD_SIZE": 2, "GROUP_WORLD_SIZE": 2,
            "ROLE_NAME": "default", "MASTER_ADDR": "127.0.0.1", "OMP_NUM_THREADS": 1,
            "MASTER_PORT": seen[0]["MASTER_PORT"], "TORCHELASTIC_USE_AGENT_STORE": False,
            "TORCHELASTIC_RESTART_COUNT": 0, "TORCHELASTIC_MAX_RESTARTS": 3,
            "TORCHELASTIC_RUN_ID": dtrain.json("ps")["job"]["id"],
            "TORCH_NCCL_ASYNC_ERROR_HANDLING": 1,
            "NCCL_SOCKET_IFNAME": "=lo", "GLOO_SOCKET_IFNAME": "lo",
        }  # fmt: skip
        assert {name: env.get(name) for name in expected} == {
            name: str(value) for name, value in expected.items()
        }
        assert Path(env["TORCHELASTIC_ERROR_FILE"]).parent.is_dir()
    assert len({env["TORCHELASTIC_ERROR_FILE"] for env in seen}) == 4


def test_arguments_and_values_arrive_byte_for_byte(dtrain):
    dtrain.rent_local(1)
    odd = [b"", b"a b", b"$(touch x);'\"\\", b"line\nbreak", b"\xff\xfe", b"--", b"--help", b"%s%n"]
    source = """
        import os, sys
        print([os.fsencode(word) for word in sys.argv[1:]], os.environb[b"ODD"])
        """
    dtrain.deploy_python(source, "--env", b"ODD==" + b"".join(odd), "--", *odd, "r${local_rank}")
    assert dtrain.finished_logs("--raw") == f"{[*odd, b'r0']} {b'=' + b''.join(odd)}\n"


def test_secrets_reach_the_job_and_appear_nowhere(dtrain):
    dtrain.rent_local(1)
    dtrain.env["TOKEN"] = "tok-3141592653"
    env_file = dtrain.project / "keys.env"
    env_file.write_bytes(b"\xef\xbb\xbfKEY = 'key-2718281828'\r\nEPOCHS=1000\r\n")
    show = 'echo "$TOKEN $KEY $EPOCHS" | tee -a seen'
    flags = ["--secret", "TOKEN", "--env-file", env_file, "--setup", show]
    outputs = [dtrain.deploy_shell(f"{show}; sleep 1000", *flags)]
    dtrain.wait_for_log("*** *** 1000", times=2)
    outputs += [dtrain(*words) for words in (["run", show], ["ps"], ["logs", "--raw"], ["status"])]
    assert (dtrain.workspace(0) / "seen").read_text() == "tok-3141592653 key-2718281828 1000\n" * 3

    assert not (dtrain.workspace(0) / "keys.env").exists()
    texts = [done.stdout + done.stderr for done in outputs]
    texts.append((dtrain.workspace(0) / "job.log").read_text())
    texts.append(os.popen("ps -eww -o args").read())
    assert not any("tok-314" in text or "key-271" in text for text in texts)


def test_a_failure_restarts_all_ranks_with_a_fresh_store_port(dtrain):
    dtrain.rent_local(2)
    script = """
        echo "$DTRAIN_ATTEMPT $TORCHELASTIC_RESTART_COUNT $MASTER_PORT"
        [ $DTRAIN_ATTEMPT = 3 ] && exit 0
        touch ../../up-$RANK-$DTRAIN_ATTEMPT
        [ $RANK = 0 ] && sleep 1000
        until [ -e ../../up-0-$DTRAIN_ATTEMPT ]; do sleep 0.02; done; exit 5"""
    dtrain.deploy_shell(script)
    job = dtrain.json("wait")["job"]
    assert (job["state"], job["attempt"], job["restarts"]) == ("succeeded", 3, 2)
    first, second = (dtrain("logs", "--raw", "--rank", rank).stdout for rank in (0, 1))
    rows = [line.split() for line in first.splitlines()]
    assert first == second
    assert [row[:2] for row in rows] == [["1", "0"], ["2", "1"], ["3", "2"]]
    assert len({row[2] for row in rows}) == 3
    assert "rank 1 on node 1 exited with code 5; restart 2 of 3" in dtrain("logs").stderr


@pytest.mark.parametrize(
    ("ending", "code", "summary"),
    [
        ("exit 42", 42, "exited with code 42"),
        ("kill -SEGV $$", 139, "was killed by signal 11 (SIGSEGV)"),
        ("kill -KILL $$", 137, "was killed by signal 9 (SIGKILL)"),
        ("echo CUDA out of memory.; exit 1", 1, "exited with code 1 (out of memory)"),
    ],
)
def test_the_job_fails_with_the_workers_code_once_restarts_run_out(dtrain, ending, code, summary):
    dtrain.rent_local(2)
    script = f"[ $RANK = 1 ] || sleep 1000; echo last words; {ending}"
    dtrain.deploy_shell(script, "--max-restarts", 1)
    assert f"cause: rank 1 on node 1 {summary}\n  | last words" in dtrain("wait", code=code).stderr
    job = dtrain.json("status")["job"]
    assert (job["state"], job["attempt"], job["exit_code"]) == ("failed", 2, code)
    assert [worker["state"] for worker in dtrain.workers()] == ["stopped", "failed"]


def test_the_kernels_out_of_memory_kill_is_named(dtrain):
    limited = Path(f"/sys/fs/cgroup/memory/dtrain-test-{os.getpid()}")
    limit_file = "memory.limit_in_bytes"
    if not limited.parent.is_dir():
        limited, limit_file = limited.parent.with_name(limited.name), "memory.max"
    try:
        limited.mkdir()
        (limited / limit_file).write_text("64M")
    except OSError as error:
        pytest.skip(f"cannot make a memory cgroup: {error}")
    try:
        dtrain.rent_local(1)
        hog = "python -c 'x = b\"x\" * 2**33'"
        dtrain.deploy_shell(f"echo $$ > {limited}/cgroup.procs; exec {hog}", "--max-restarts", 0)
        assert "(SIGKILL) (out of memory)" in dtrain("wait", code=137).stderr
    finally:
        limited.rmdir()


@pytest.mark.parametrize(
    ("program", "code", "reason"),
    [
        ("./absent", 127, "No such file or directory"),
        ("./plain.txt", 126, "Permission denied"),
        ("./dos.sh", 127, "the interpreter in its #! line is missing"),
    ],
)
def test_a_worker_that_cannot_be_executed_fails_the_job_at_once(dtrain, program, code, reason):
    dtrain.rent_local(2)
    dtrain.write("plain.txt", "")
    dtrain.write("dos.sh", b"#!/bin/sh\r\n", mode=0o755)
    dtrain("deploy", "--", program, code=None)
    assert f"cannot execute {program}: {reason}" in dtrain("wait", code=code).stderr
    assert dtrain.json("status")["job"]["attempt"] == 1


def test_a_node_without_python_says_so(dtrain):
    dtrain.rent_local(1)
    dtrain.write("train.py", "")
    dtrain("deploy", "--script", "train.py", "--env", "PATH=/nowhere", code=None)
    assert "node 0 has no python or python3" in dtrain("wait", code=127).stderr


def test_a_running_job_is_replaced_only_on_request(dtrain):
    dtrain.rent_local(2)
    dtrain.deploy_shell("echo old; sleep 1000")
    dtrain.wait_for_log("old", times=2)
    old = dtrain.workers()
    assert "--replace" in dtrain.deploy_shell("echo new", code=1).stderr
    assert "has not ended after 1s" in dtrain("wait", "--timeout", 1, code=1).stderr
    assert all(is_alive(worker["pid"]) for worker in old)
    dtrain.deploy_shell("echo new", "--replace")
    assert not any(is_alive(worker["pid"]) for worker in old)
    assert dtrain.finished_logs("--raw") == "new\nnew\n"
    assert (dtrain.workspace(0) / "job.log").read_text() == "new\n"
    assert (dtrain.workspace(0) / "job.log.1").read_text() == "old\n"


def test_independent_jobs_share_no_barrier_or_restarts(dtrain):
    dtrain.rent_local(3)
    script = (
        "echo $RANK/$WORLD_SIZE $DTRAIN_NODE_INDEX/$DTRAIN_NUM_NODES; [ $DTRAIN_NODE_INDEX != 1 ]"
    )
    dtrain.deploy_shell(script, "--independent", "--max-restarts", 1)
    jobs = dtrain.json("wait", code=1)["jobs"]
    assert [(job["state"], job["attempt"]) for job in jobs] == [
        ("succeeded", 1),
        ("failed", 2),
        ("succeeded", 1),
    ]
    assert "[node 2 rank 0] 0/1 2/3" in dtrain("logs").stdout
    dtrain.deploy_shell("true", "--node", 1)
    assert [job["state"] for job in dtrain.json("wait")["jobs"]] == ["succeeded"] * 3


@pytest.mark.parametrize("victim", [0, 1], ids=["lead", "member"])
def test_a_job_resumes_when_a_killed_agent_comes_back(dtrain, victim):
    nodes = dtrain.rent_local(2)
    script = "echo attempt $DTRAIN_ATTEMPT; [ $DTRAIN_ATTEMPT != 1 ] || sleep 1000"
    dtrain.deploy_shell(script, "--max-restarts", 0, "--node-timeout", "3s")
    dtrain.wait_for_log("attempt 1", times=2)
    survivor = dtrain.workers()[1 - victim]["pid"]
    os.kill(nodes[victim]["agent"]["pid"], signal.SIGKILL)
    wait_for(lambda: not is_alive(survivor))
    assert dtrain.json("status")["nodes"][victim]["state"] == "no-agent"

    job = dtrain.json("wait")["job"]
    assert (job["state"], job["attempt"], job["restarts"]) == ("succeeded", 2, 0)
    assert dtrain("logs", "--raw", "--rank", victim).stdout == "attempt 1\nattempt 2\n"
