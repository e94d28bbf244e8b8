"""Real PyTorch on one GPU. Together these must take less than five minutes."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from support import EXAMPLE, TINY_MODEL, final_weights, is_alive, wait_for

TROUBLED = Path(__file__).with_name("troubled.py")


@pytest.fixture
def backend(on_gpu):
    return "nccl" if on_gpu else "gloo"


def two_nodes(dtrain):
    """Returns the flags that give both the same GPU.

    NCCL refuses two ranks on one GPU of one host, but the mesh gives each node its own NCCL_HOSTID.
    """
    dtrain.rent_local(2)
    return ["--mesh", "on", "--env", f"CUDA_VISIBLE_DEVICES={dtrain.env['CUDA_VISIBLE_DEVICES']}"]


def deploy_trouble(dtrain, flags, *arguments):
    dtrain.write("troubled.py", TROUBLED.read_text())
    dtrain("deploy", *flags, "--check", "off", "--script", "troubled.py", "--", *arguments)


def cause_of_the_one_restart(dtrain, backend):
    job = dtrain.json("wait")["job"]
    assert job["attempt"] == 2
    log = dtrain("logs")
    assert log.stdout.count(f"counted 2 on {backend}") == 2
    assert "is unhealthy" not in log.stderr  # as the GPU would be after an Xid of its own fault
    return job["cause"]


@pytest.mark.gpu
def test_the_gpu_is_read_and_passes_the_nccl_check(dtrain):
    (gpu,) = dtrain.rent_local(1)[0]["gpus"]
    assert gpu["name"] and gpu["memory_total_mib"] > 0
    nccl = dtrain.json("check")["nccl"]
    assert (nccl["result"], nccl["ranks"]) == ("ok", 1)


@pytest.mark.gpu
def test_the_nccl_check_passes_through_the_unencrypted_mesh(dtrain):
    nccl = dtrain.json("check", *two_nodes(dtrain), "--mesh-encrypt", "off")["nccl"]
    assert (nccl["result"], nccl["ranks"]) == ("ok", 2)


def test_the_example_trains_through_the_mesh(dtrain, backend):
    script = ["--script", EXAMPLE / "train.py", "--", *TINY_MODEL, "--steps", 40]
    dtrain("deploy", *two_nodes(dtrain), *script)
    log = dtrain.finished_logs()
    losses = [float(loss) for loss in re.findall(r"loss=(\S+)", log)]
    assert log.count(f", {backend}") == 2 and final_weights(log, ranks=2)
    assert losses[-1] < losses[0]


def test_a_script_that_starts_torchrun_makes_one_job_of_both_nodes(dtrain, backend):
    dtrain.write("troubled.py", TROUBLED.read_text())
    launcher = '"$PYTHON_EXEC" -m torch.distributed.run --standalone --nproc-per-node 8'
    dtrain.write("run.sh", f"{launcher} troubled.py work_quietly 0")
    dtrain("deploy", *two_nodes(dtrain), "--check", "off", "--script", "run.sh")
    assert dtrain.finished_logs().count(f"counted 2 on {backend}") == 2


def test_trials_take_turns_and_are_ranked(dtrain, backend):
    flags = ["--provider", "local", "--grid", "lr=1e-6,1e-2", "--best", "loss:min"]
    script = ["--script", EXAMPLE / "train.py", "--", *TINY_MODEL, "--steps", 40]
    trials = dtrain.json("sweep", *flags, *script, "--learning-rate", "{lr}")["trials"]
    assert [trial["params"]["lr"] for trial in trials] == ["1e-2", "1e-6"]
    for trial in trials:
        assert f", {backend}" in Path(trial["folder"], "all-ranks.log").read_text()


def test_low_traffic_ends_with_equal_weights_that_hold_both_nodes_work(dtrain, backend):
    dtrain.write("train.py", Path(__file__).with_name("halves.py").read_text())
    flags = [*two_nodes(dtrain), "--check", "off", "--low-traffic"]
    dtrain("deploy", *flags, "--script", "train.py")
    log = dtrain.finished_logs()
    assert log.count(f"trains on {backend}") == 2 and final_weights(log, ranks=2)
    first, last = map(float, re.findall(r"loss on the other half (\S+)", log))
    assert last < first / 4
    assert dtrain.json("status")["job"]["low_traffic"]["round"] >= 60


def test_a_hang_inside_a_collective_is_ended(dtrain, on_gpu, backend):
    """The waiting rank's GPU reads 100% busy meanwhile, and its thread takes a whole core."""
    deploy_trouble(dtrain, [*two_nodes(dtrain), "--hang-timeout", 10 if on_gpu else 4], "hang")
    assert "the job hung" in cause_of_the_one_restart(dtrain, backend)["summary"]
    log = dtrain("logs").stdout
    assert re.search(r"\[rank 0\].* in count_ranks", log) and re.search(
        r"\[rank 1\].* in hang", log
    )


def test_quiet_work_is_not_a_hang(dtrain, on_gpu, backend):
    timeout = 8 if on_gpu else 3
    dtrain.rent_local(1)
    deploy_trouble(dtrain, ["--hang-timeout", timeout], "work_quietly", 2 * timeout)
    assert dtrain.json("wait")["job"]["attempt"] == 1
    assert f"counted 1 on {backend}" in dtrain("logs").stdout


def test_a_device_side_assert_is_blamed_on_its_rank_and_not_on_the_gpu(dtrain, on_gpu, backend):
    deploy_trouble(dtrain, two_nodes(dtrain), "index_out_of_range")
    cause = cause_of_the_one_restart(dtrain, backend)
    assert (cause["rank"], cause["out_of_memory"]) == (1, False)
    assert ("device-side assert" if on_gpu else "index out of range") in cause["last_lines"]


def test_running_out_of_memory_is_named(dtrain, backend):
    deploy_trouble(dtrain, two_nodes(dtrain), "exhaust_memory")
    cause = cause_of_the_one_restart(dtrain, backend)
    assert (cause["rank"], cause["out_of_memory"]) == (1, True)
    assert "out of memory" in cause["summary"]


def test_memory_is_freed_when_the_agent_is_killed(dtrain, on_gpu):
    def used_mib(pids):
        """Of the whole GPU: in a container nvidia-smi lists no processes, or the host's pids."""
        if on_gpu:
            query = ["--query-gpu=memory.used", "--format=csv,noheader,nounits"]
            only = f"--id={dtrain.env['CUDA_VISIBLE_DEVICES']}"
            return int(subprocess.check_output(["nvidia-smi", only, *query]))
        pages = [Path(f"/proc/{pid}/statm").read_text().split()[1] for pid in pids if is_alive(pid)]
        return sum(map(int, pages)) * os.sysconf("SC_PAGESIZE") >> 20

    held_mib = 2048 if on_gpu else 64
    (node,) = dtrain.rent_local(1)
    before = used_mib([])
    deploy_trouble(dtrain, [], "hold_memory", held_mib)
    dtrain.wait_for_log("holds it", times=2)
    pids = re.findall(r"process (\d+) holds it", dtrain("logs").stdout)
    wait_for(lambda: used_mib(pids) >= before + held_mib, "the memory to be taken")
    os.kill(node["agent"]["pid"], signal.SIGKILL)
    wait_for(lambda: not any(map(is_alive, pids)), "the processes to end")
    wait_for(lambda: used_mib(pids) < before + held_mib / 8, "the memory to be freed")
