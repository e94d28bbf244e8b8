"""GPU state and sharing, with a stand-in for nvidia-smi. tests/gpu/ has those for a real GPU."""

import pytest

from doubles import nvidia_smi

pytestmark = pytest.mark.quick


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


@pytest.mark.slow
def test_a_hanging_nvidia_smi_holds_nothing_up(dtrain, tools):
    replace_nvidia_smi(tools, f"echo >> {tools}/calls; exec sleep 1000")
    node = dtrain.rent_local(1)[0]
    assert node["state"] == "ready" and "has not answered" in node["gpu_error"]
    dtrain.deploy_shell("echo fine", "--nproc-per-node", 1)
    assert dtrain.finished_logs("--raw") == "fine\n"
    assert (tools / "calls").read_text() == "\n"


def test_an_error_is_found_above_the_stacks_that_nccls_watchdog_aborts_with(dtrain):
    source = """
        import os, resource

        frames = "".join(f"frame #{n}: c10d::{'x' * 200}() + 0x58\\n" for n in range(20))
        print("terminate called after throwing an instance of 'c10::DistBackendError'")
        print("  what():  Process group watchdog thread terminated with exception: "
              "CUDA error: out of memory")
        print(frames, frames, sep="Exception raised from run (most recent call first):\\n")
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

        def descend(depth):
            descend(depth - 1) if depth else os.abort()

        descend(50)
    """
    dtrain.rent_local(1)
    dtrain.deploy_python(source, "--max-restarts", 0, "--hang-timeout", "1h")
    cause = dtrain.json("wait", code=134)["job"]["cause"]
    assert cause["out_of_memory"] and "CUDA error: out of memory" in cause["last_lines"]
    assert "in descend" in dtrain("logs").stdout
