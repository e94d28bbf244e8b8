"""A real Slurm of three nodes, reached over a real sshd."""

import contextlib
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from real.terminal import Terminal
from support import (
    DTRAIN,
    EXAMPLE,
    REPOSITORY,
    TINY_MODEL,
    files_in,
    final_weights,
    pytorch_folders,
    pytorch_python,
    results_in,
    wait_for,
)
from support.rigs.slurm import Rig

PYTHON = ["--env", "PYTHON_EXEC=/usr/bin/python3"]


@pytest.fixture
def rig(dtrain):
    with Rig(dtrain) as rig:
        yield rig


def nothing_of_ours_runs(slurm):
    return (
        slurm.host.run("pgrep --uid user --full 'dtrain-agen[t]|counter.p[y]|slee[p]'").returncode
        == 1
    )


@pytest.mark.torch
def test_the_example_trains_from_s3_through_a_requeue_and_then_writes(dtrain, s3):
    bucket = s3.new_bucket()
    s3.put(bucket, "corpus/words.txt", b"the quick brown fox jumps over the lazy dog. " * 200)
    shutil.copytree(EXAMPLE, dtrain.project, dirs_exist_ok=True)
    shutil.copy(REPOSITORY / "tests/workers/paced.py", dtrain.project)
    script = ["--text", "corpus/words.txt", "--steps", 80, "--save-every", 10, *TINY_MODEL]
    with Rig(dtrain, shared=pytorch_folders(), python_bin=pytorch_python().parent) as rig:
        rig.slurm.forward(s3.port)
        launch = dtrain.start(
            *("launch", *rig.flags, "--shared", "/shared", "-n", 3, "--output", "out"),
            *("--data", f"s3://{bucket}/corpus:corpus", "--setup", "hostname >>set-up-on"),
            *("--checkpoint-dir", "ckpt", "--settle", "200ms", "--script", "paced.py", "--"),
            *script,
        )
        jobs = rig.slurm.path("/shared/dtrain-jobs/default/jobs")
        log = wait_for(lambda: next(jobs.glob("*/log"), None), "the job to start")
        wait_for(lambda: "committed checkpoint" in log.read_text(), "a checkpoint", 180)
        rig.slurm.run("scontrol requeue 1")
        wait_for(lambda: "requeued" in log.read_text(), "the second allocation")
        (jobs.parent / "workspace/hurry").touch()
        launch.wait_to_say("final weights", 3, patience=240)
        said = launch.finish()
        resumed = int(re.search(r"resumed from step (\d+)", said)[1])
        assert 10 <= resumed < 80
        final_weights(said, 3)
        assert dtrain("run", "cat set-up-on").stdout == "login\n"
        written = dtrain("run", "python generate.py --prompt 'the quick' --length 30").stdout
        assert written.startswith("the quick brown ")
    fetched = {name for name in results_in(dtrain.project / "out") if not name.endswith(".log")}
    assert fetched == {"ckpt/latest.pt", "hurry"}


def test_a_job_is_watched_saves_when_its_time_ends_or_it_is_preempted_and_is_stopped(dtrain, rig):
    slurm = rig.slurm
    slurm.set_gpus([{"name": "Test GPU", "utilization.gpu": 87}] * 2)
    job = dtrain.counter("--save-on-term", "--save-every", 10**6)
    options = ["--gpus", 2, "--time", "2h", "--partition", "batch", "--sbatch", "--comment 'a b'"]
    dtrain("launch", "-d", *rig.flags, "-n", 3, *PYTHON, *options, *job)
    shown = slurm.run("scontrol show job 1")
    assert all(part in shown for part in ("TimeLimit=02:00:00", "Comment=a b", "gpu:2"))
    assert "has a job already" in dtrain("launch", "--", "true", code=1).stderr
    elsewhere = dtrain("launch", "--shared", "/shared", "--", "true", code=1).stderr
    assert f"may still have a job at --host {slurm.address}" in elsewhere

    dtrain.wait_for_log("starts at 0 ", 6)
    wait_for(lambda: len(dtrain.workers()) == 6, "every node's report")
    assert [worker["rank"] for worker in dtrain.workers()] == list(range(6))
    status = dtrain.json("status")
    assert status["queue"]["provider_state"] == "RUNNING"
    assert [node["hostname"] for node in status["nodes"]] == ["gpu-1", "gpu-2", "gpu-3"]
    assert [gpu["utilization"] for gpu in status["nodes"][2]["gpus"]] == [87, 87]
    assert re.search(r"2 +1 +Test GPU .* 87%", dtrain("status").stdout)
    assert dtrain("logs", "--rank", 5, "--raw").stdout == "rank 5 of 6 starts at 0 from 0 files\n"
    with contextlib.closing(Terminal(dtrain, rows=40)) as terminal:
        terminal.run(f"{DTRAIN} top")
        terminal.wait_to_show("running  3 slurm nodes", r"2 +1 Test GPU .* 87%", r"\[rank 5\] rank")

    def starts():
        return list(map(int, re.findall(r"rank 0 of 6 starts at (\d+)", dtrain("logs").stdout)))

    slurm.run("scancel --batch --signal=USR1 1")  # as Slurm does before the time limit
    dtrain.wait_for_log("starts at", 12)
    slurm.preempt()
    dtrain.wait_for_log("starts at", 18)
    assert dtrain.json("stop")["job"]["state"] == "stopped"
    saves = [int(step) for step in re.findall(r"saved (\d+)", dtrain("logs").stdout)]
    assert starts() == [0, *sorted(set(saves))[:2]] and len(set(saves)) == 3
    assert dtrain("wait", code=1) and rig.alive() == 0 and nothing_of_ours_runs(slurm)
    (folder,) = dtrain.json("fetch")["folders"]
    assert (dtrain.project / folder / "ckpt/last").read_text().startswith(f"{saves[-1]}\n")


@pytest.mark.sanitized
def test_text_secrets_and_a_failure_come_through_when_slurm_has_forgotten(dtrain):
    odd = 'it\'s $HOME `id` "x" \\x41 é\nEND\n%j'
    dtrain.env["API_KEY"] = "hunter2-and-more"
    script = 'printf %s "$1$2$ODD" >seen; printf "\\377\\r%02000d \\n" 0; echo "$API_KEY"; exit 7'
    flags = ["--env", f"ODD={odd}", "--secret", "API_KEY", "--max-restarts", 0, "-o", "out"]
    flags += ["--setup", "test $API_KEY"]
    command = ["--", "sh", "-c", script, "sh", odd, ":"]
    with Rig(dtrain) as rig:
        rig.slurm.host.write("/home/user/.bashrc", "export SQUEUE_PARTITION=urgent", owner="user")
        assert "hunter2" not in dtrain("launch", "--dry-run", *rig.flags, *flags, *command).stdout
        done = dtrain("launch", *rig.flags, *flags, *command, code=7)
        assert "rank 0 on node 0 exited with code 7" in done.stderr
        assert (dtrain.project / "out/seen").read_text() == f"{odd}:{odd}"
        assert dtrain("logs", "--raw", text=False).stdout == b"\xff\r" + b"0" * 2000 + b" \n***\n"
        assert rig.slurm.host.run("grep -r hunter2 /home/user").returncode == 1
        rig.slurm.install("squeue", "#!/bin/sh\n")
        assert dtrain.json("wait", code=7)["job"]["cause"]["exit_code"] == 7
        assert [job["state"] for job in dtrain.json("jobs")] == ["failed"]


def test_what_slurm_or_setup_refuses_leaves_no_job(dtrain, rig):
    said = dtrain("launch", *rig.flags, "--partition", "nope", "--", "true", code=1).stderr
    assert "Invalid partition" in said and "sinfo" in said
    said = dtrain("launch", *rig.flags, "--setup", "echo no wheel; exit 3", "--", "true", code=1)
    assert "no wheel" in said.stderr and "nothing was submitted" in said.stderr
    assert dtrain.json("jobs", *rig.flags) == [] and nothing_of_ours_runs(rig.slurm)
    assert "runs jobs itself" in dtrain("rent", "--provider", "slurm", code=2).stderr
    assert "--provider slurm" in dtrain("launch", "--partition", "x", "--", "true", code=2).stderr
    assert "slurm" in dtrain("doctor", code=None).stdout
    rig.slurm.path("/shared/dtrain-jobs").mkdir()
    assert "another user's" in dtrain("jobs", "--shared", "/shared", code=1).stderr

    launch = dtrain.start("launch", *rig.flags, "--setup", "echo begun; sleep 600", "--", "true")
    launch.wait_to_say("begun")
    launch.send_signal(signal.SIGINT)
    launch.finish(130)
    assert nothing_of_ours_runs(rig.slurm) and rig.made() == 0


def test_a_tcsh_user_whose_slurm_is_loaded_only_for_interactive_shells(dtrain, rig):
    host = rig.slurm.host
    host.set_shell("/usr/bin/tcsh")
    tools = rig.slurm.path("/opt/tools")  # all that is on the PATH, but for Slurm
    tools.mkdir()
    for tool in Path("/usr/bin").iterdir():
        if tool.name not in ("squeue", "sbatch"):
            (tools / tool.name).symlink_to(tool)
    settings = (
        "if (! $?prompt) exit\nsetenv PATH /usr/bin\nsetenv FROM cshrc; limit descriptors 777"
    )
    host.write("/home/user/.cshrc", f"setenv PATH /opt/tools\n{settings}\n", owner="user")
    host.write("/home/user/.profile", "echo Welcome; read answer\n", owner="user")
    said = dtrain("launch", *rig.flags, "--", "sh", "-c", "echo $FROM $(ulimit -n)!").stdout
    assert "cshrc 777!" in said
    assert dtrain("run", "echo $FROM!").stdout == "cshrc!\n"


def test_a_job_that_never_saves_is_not_requeued_for_ever(dtrain, rig):
    dtrain("launch", "-d", *rig.flags, "--max-restarts", 0, "--", "sh", "-c", "echo up; sleep 600")
    dtrain.wait_for_log("up")
    rig.slurm.run("scancel --batch --signal=USR1 1")
    assert "out of time with no new checkpoint" in dtrain("wait", code=143).stderr


@pytest.mark.static
def test_it_runs_on_the_login_node_itself_and_keeps_to_max_hours(dtrain, rig):
    shutil.copy(DTRAIN, rig.slurm.path("/shared"))
    there = "mkdir -p p; cd p; /shared/dtrain launch --provider slurm -n 2 --max-hours 0.001 -o out"
    job = "trap 'echo saved >state-$RANK; exit' TERM; sleep 600 & wait"
    rig.slurm.host.write("/home/user/p/job.sh", job, owner="user")
    rig.slurm.run("chown user /home/user/p")
    ssh = ["ssh", "-F", rig.ssh_config, "-o", "StrictHostKeyChecking=no"]
    done = subprocess.run(
        [*dtrain.enter, *ssh, "-o", "UserKnownHostsFile=/dev/null", rig.slurm.address]
        + [f"{there} --script job.sh"],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 1 and "the time limit is reached" in done.stderr, done.stderr
    assert {"state-0", "state-1"} <= set(files_in(rig.slurm.path("/home/user/p/out")))
