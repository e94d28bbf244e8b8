"""GPU state and sharing. All but the tests marked `gpu` use a stand-in for nvidia-smi."""

import os
import shutil
import subprocess

import pytest

from doubles import nvidia_smi
from support import EXAMPLE, final_weights, pytorch_python


def replace_nvidia_smi(tools, script):
    (tools / "new").write_text(f"#!/bin/sh\n{script}\n")
    (tools / "new").chmod(0o755)
    (tools / "new").replace(tools / "nvidia-smi")


def test_status_shows_gpus_and_their_trouble(dtrain, tools):
    old_driver = {"gpu_recovery_action": None, "clocks_event_reasons.active": None}
    hot = {"clocks_throttle_reasons.active": "0x20", "power.draw": "[N/A]", "name": "A\x1b[2JB"}
    nvidia_smi.install(tools, [{**old_driver, "utilization.gpu": 97}, {**old_driver, **hot}])
    healthy, throttled = dtrain.rent_local(1)[0]["gpus"]
    assert {key: healthy[key] for key in list(healthy)[:8]} == {
        "index": 0,
        "name": "NVIDIA GeForce RTX 4090",
        "memory_total_mib": 24564,
        "memory_used_mib": 1,
        "utilization": 97,
        "temperature_c": 34,
        "power_w": 18.42,
        "health": "ok",
    }
    assert (throttled["power_w"], throttled["health"]) == (None, "throttled")
    table = dtrain("status").stdout
    assert "throttled: too hot" in table and "\x1b" not in table


@pytest.mark.parametrize(
    ("gpus", "expected"),
    [
        (3, ["0 of 3 sees 0,1", "1 of 3 sees 0,1", "2 of 3 sees 2"]),
        (1, ["0 of 2 sees", "1 of 2 sees"]),
    ],
)
def test_local_nodes_share_out_the_gpus_or_use_none(dtrain, tools, gpus, expected):
    nvidia_smi.install(tools, [{}] * gpus)
    dtrain.rent_local(1)
    dtrain.rent_local(1)
    dtrain.deploy_shell("echo $RANK of $WORLD_SIZE sees ${CUDA_VISIBLE_DEVICES?}")
    assert sorted(dtrain.finished_logs("--raw").splitlines()) == expected


def test_a_broken_driver_is_reported_and_the_job_uses_the_cpu(dtrain, tools):
    replace_nvidia_smi(tools, "echo 'Failed to initialize NVML: Unknown Error'; exit 255")
    assert "Failed to initialize NVML" in dtrain.rent_local(1)[0]["gpu_error"]
    assert "found 0 GPUs, and nvidia-smi says: Failed" in dtrain.deploy_shell("true").stderr
    dtrain("wait")


def test_a_hanging_nvidia_smi_holds_nothing_up(dtrain, tools):
    replace_nvidia_smi(tools, f"echo >> {tools}/calls; exec sleep 1000")
    node = dtrain.rent_local(1)[0]
    assert node["state"] == "ready" and "has not answered" in node["gpu_error"]
    dtrain.deploy_shell("echo fine", "--nproc-per-node", 1)
    assert dtrain.finished_logs("--raw") == "fine\n"
    assert (tools / "calls").read_text() == "\n"


@pytest.fixture
def real_gpus(dtrain):
    if not shutil.which("nvidia-smi") or subprocess.run(["nvidia-smi", "-L"]).returncode:
        pytest.skip("there is no GPU")
    del dtrain.env["CUDA_VISIBLE_DEVICES"]
    dtrain.env = {**os.environ, **dtrain.env, "PATH": os.environ["PATH"]}
    dtrain.env["PYTHON_EXEC"] = str(pytorch_python())


@pytest.mark.gpu
def test_the_nccl_check_passes(dtrain, real_gpus):
    gpus = dtrain.rent_local(1)[0]["gpus"]
    nccl = dtrain.json("check")["nccl"]
    assert (nccl["result"], nccl["ranks"]) == ("ok", len(gpus))


@pytest.mark.gpu
def test_the_example_trains_on_nccl(dtrain, real_gpus):
    gpus = dtrain.rent_local(1)[0]["gpus"]
    assert gpus and all(gpu["memory_total_mib"] > 0 for gpu in gpus)
    dtrain("deploy", "--script", EXAMPLE / "train.py", "--", "--steps", 100)
    log = dtrain.finished_logs()
    assert log.count(", nccl") == log.count("final weights") == len(gpus)


@pytest.mark.gpu
@pytest.mark.parametrize("encrypt", ["on", "off"])
def test_two_ranks_share_one_gpu_through_the_mesh(dtrain, real_gpus, encrypt):
    dtrain.rent_local(2)
    flags = ["--mesh", "on", "--mesh-encrypt", encrypt, "--env", "CUDA_VISIBLE_DEVICES=0"]
    nccl = dtrain.json("check", *flags)["nccl"]
    assert (nccl["result"], nccl["ranks"]) == ("ok", 2)
    dtrain("deploy", *flags, "--script", EXAMPLE / "train.py", "--", "--steps", 100)
    log = dtrain.finished_logs()
    assert log.count(", nccl") == 2 and final_weights(log, ranks=2)
