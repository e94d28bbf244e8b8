"""A real Ray cluster of two nodes, with token authentication."""

import json
import shutil

import pytest

from support import (
    EXAMPLE,
    REPOSITORY,
    TINY_MODEL,
    files_in,
    final_weights,
    processes_with,
    wait_for,
)
from support.provider_suite import EveryJobProvider
from support.rigs.ray import Rig

pytestmark = [pytest.mark.torch, pytest.mark.xdist_group("ray")]


@pytest.fixture
def rig(dtrain, ray_cluster):
    with Rig(dtrain, ray_cluster) as rig:
        yield rig


class TestSuite(EveryJobProvider):
    pass


def test_the_example_trains_on_two_nodes_and_its_results_come_back(dtrain, rig):
    shutil.copytree(EXAMPLE, dtrain.project, dirs_exist_ok=True)
    dtrain.write("bin/ü setup", '#!/bin/sh\necho "set up with $API_KEY"', 0o755)
    (dtrain.project / "prepare").symlink_to("bin/ü setup")
    dtrain.env["API_KEY"] = "hunter2-and-more"
    launch = dtrain.start(
        *("launch", *rig.flags, "-n", 2, "--workdir", ".", "-o", "out", "--setup", "./prepare"),
        *("--secret", "API_KEY", "--checkpoint-dir", "ckpt", "--"),
        *("python3", "train.py", "--steps", 30, *TINY_MODEL),
    )
    launch.wait_to_say("final weights", 2, patience=180)
    said = launch.finish()
    final_weights(said, 2)
    assert "[node 1 setup] set up with ***" in said and "hunter2" not in json.dumps(rig.jobs())
    assert {"all-ranks.log", "ckpt/latest.pt"} <= set(files_in(dtrain.project / "out"))
    assert {node["hostname"] for node in dtrain.json("status")["nodes"]} == {"head", "worker"}
    assert dtrain.json("fetch", "ckpt/latest.pt", "one")["files"] == 1
    assert "--host" in dtrain("ssh", code=2).stderr


def test_setup_and_workers_get_a_logins_additions_and_keep_rays_variables(dtrain, rig):
    profile = rig.cluster.folder / ".bash_profile"
    profile.write_text("export SITE=lab GIVEN=login; ulimit -Sn 777; module() { LOADED=$2; }")
    ask = "module load cuda; echo $LOADED $SITE $GIVEN $(ulimit -n)"
    try:
        flags = ["--env", "GIVEN=job", "--setup", ask]
        done = dtrain("launch", *rig.flags, *flags, "--", "bash", "-c", ask)
    finally:
        profile.unlink()
    assert (done.stdout + done.stderr).count("cuda lab job 777") == 2


def test_a_lost_actor_is_replaced_and_stop_saves_and_leaves_no_process(dtrain, rig):
    mark = f"--resume={rig.name}"
    job = dtrain.counter("--save-on-term", "--saves", 1, mark)
    dtrain("launch", "-d", *rig.flags, "-n", 2, *job)
    wait_for(lambda: "committed checkpoint" in dtrain("logs").stderr, "a checkpoint")
    wait_for(lambda: [worker["state"] for worker in dtrain.workers()] == ["running"] * 2)
    for workspace in (rig.cluster.folder / "dtrain-jobs" / rig.name).iterdir():
        (workspace / f"early-{workspace.name}").touch()
    rig.cluster.kill_actor_of("NODE_RANK=1", mark)
    dtrain.wait_for_log("starts at", 4)
    assert dtrain.json("stop")["job"]["state"] == "stopped"
    log = dtrain("logs", "--rank", 0, "--raw").stdout.splitlines()
    on_term = [line.split()[1] for line in log if line.startswith("saved ")][1]
    assert f"rank 0 of 2 starts at {on_term} from 1 files" in log
    last = log[-1].removeprefix("saved ")
    assert not processes_with(mark)
    (folder,) = dtrain.json("fetch")["folders"]
    assert not (dtrain.project / folder / "node-1").exists()
    assert len(list((dtrain.project / folder).glob("early-*"))) == 2
    assert (dtrain.project / folder / "ckpt/last").read_text().startswith(f"{last}\n")


@pytest.mark.frameworks
def test_a_ray_train_script_is_the_driver(dtrain, rig):
    shutil.copy(REPOSITORY / "tests/workers/ray_train_script.py", dtrain.project / "t.py")
    (dtrain.folder / ".ray").mkdir()
    (dtrain.folder / ".ray/auth_token").write_text(dtrain.env.pop("RAY_AUTH_TOKEN") + "\r\n")
    launch = dtrain.start("launch", *rig.flags, "--framework", "ray", "--script", "t.py")
    launch.wait_to_say(r"\[rank 0\] 2 workers found a slope of 3\.0", patience=240)
    assert "storage_path" in launch.finish()
    assert rig.jobs()[0]["entrypoint"].endswith(" ./t.py")


@pytest.mark.parametrize(("first_line", "mode"), [("", 0o644), ("#!/bin/bash", 0o755)])
def test_a_shell_script_that_is_the_driver_runs_under_bash(dtrain, rig, first_line, mode):
    dtrain.write("job.sh", f'{first_line}\nwords=(under bash); echo "${{words[@]}}"', mode)
    done = dtrain("launch", *rig.flags, "--framework", "ray", "--script", "job.sh")
    assert "under bash" in done.stdout + done.stderr
