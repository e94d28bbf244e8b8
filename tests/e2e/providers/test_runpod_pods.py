"""Jobs on pods that run their start command, and lose their container's disk at every stop."""

import re
from pathlib import Path

import pytest

from soak import processes
from support import wait_for
from support.spot import order

STATE = "/workspace/.dtrain/home/nodes/runpod"
# It installs on the container's disk, and counts its runs on the volume.
SETUP = "mkdir -p /opt/tool && touch /opt/tool/installed && echo ran >>/workspace/.dtrain/setups"


def rent(dtrain, runpod, *flags, **stock):
    runpod.add_stock(**stock)
    dtrain("rent", "--wait", *flags)
    return runpod.live()[0]


def setups(pod):
    return len(pod.host.path("/workspace/.dtrain/setups").read_text().split())


def gpus_bill(runpod):
    return any(charge.gpu for charge in runpod.ledger.open())


def launch_counter(dtrain, *flags):
    launch = dtrain.start("launch", *flags, *dtrain.counter())
    launch.wait_to_say("committed checkpoint")
    return launch


def finish(launch, runpod):
    for pod in runpod.live():
        order(pod, "finish")
    said = launch.finish()
    assert not runpod.ledger.open() and not runpod.templates
    return said


def test_a_rented_pod_serves_each_command_and_no_key_is_where_it_could_leak(dtrain, runpod):
    pod = rent(dtrain, runpod, "--gpus", 2)
    assert dtrain("ssh", "--", "pwd; nvidia-smi -L | wc -l").stdout.split() == ["/workspace", "2"]
    assert "all answering" in dtrain("doctor").stdout
    dtrain.env["COPY"] = runpod.api_key
    script = "env >worker.env; touch started; until [ -e finish ]; do sleep 0.1; done"
    assert "is not sent" in dtrain.deploy_shell(script, "--secret", "COPY").stderr
    wait_for(pod.host.path("/workspace/started").exists)

    # The host's init, and the loop that would restart the container, are RunPod's own.
    for pid in processes.descendants(pod.host.pid):
        try:
            words, variables = (
                Path(f"/proc/{pid}/{x}").read_bytes() for x in ("cmdline", "environ")
            )
        except OSError:
            continue
        assert pod.api_key.encode() not in words
        is_runpods = b"the start command has ended" in words or words == b"cat\0"
        assert is_runpods or pod.api_key.encode() not in variables, words
    files = {path: path.read_bytes() for path in pod.host.root.rglob("*") if is_plain_file(path)}
    assert [path for path, data in files.items() if runpod.api_key.encode() in data] == []
    holders = [path for path, data in files.items() if pod.api_key.encode() in data]
    assert holders == [pod.host.path("/root/.dtrain-pod/key")]
    assert holders[0].stat().st_mode & 0o777 == 0o600

    order(pod, "finish")
    dtrain("wait")
    dtrain("destroy", "--output", "out")
    fetched = {path.name: path for path in (dtrain.project / "out").rglob("*")}
    assert f"RUNPOD_POD_ID={pod.id}" in fetched["worker.env"].read_text()
    assert not {"host-key", "identity", "dtrain-agent"} & fetched.keys()
    assert pod.boots == 1 and not runpod.calls("edit")
    assert not runpod.ledger.open() and not runpod.templates


def is_plain_file(path):
    return not path.is_symlink() and path.is_file()


def test_a_reset_pod_sets_up_again_and_its_job_goes_on_through_its_new_ports(dtrain, runpod):
    runpod.add_stock()
    launch = launch_counter(dtrain, "-n", 2, "--setup", SETUP)
    first, second = sorted(runpod.live(), key=lambda pod: pod.slot)
    old_port = first.public_port(7071)
    runpod.reset(first)
    starts = launch.wait_to_say(r"rank 0 of 2 starts at (\d+)", 2)
    assert int(starts[1]) > 0
    assert first.host.path("/opt/tool/installed").exists()
    assert (setups(first), setups(second)) == (2, 1)
    assert first.public_port(7071) != old_port and len(runpod.pods) == 2
    assert "the restart has erased" in finish(launch, runpod)
