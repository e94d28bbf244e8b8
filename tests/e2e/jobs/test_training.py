"""Real PyTorch on local nodes."""

import os
import re
import signal
import subprocess

import pytest

from support import EXAMPLE, REPOSITORY, TINY_MODEL, final_weights, pytorch_python

pytestmark = pytest.mark.torch


@pytest.fixture
def cluster(dtrain):
    dtrain.env["PYTHON_EXEC"] = str(pytorch_python())
    dtrain.rent_local(2)
    return dtrain


def test_the_demo_learns_and_matches_torchrun(dtrain):
    command = [REPOSITORY / "scripts/demo", pytorch_python(), *TINY_MODEL, "--steps", "100"]
    env = {**dtrain.env, "DTRAIN_BUILD": os.environ.get("DTRAIN_BUILD", "")}
    output = subprocess.check_output(command, env=env, text=True)
    first, last, sample = re.search(
        r"The weights are equal. Loss: (\S+) -> (\S+)\. .*\n\n(The .*)", output, re.S
    ).groups()
    assert float(last) < float(first) - 2
    assert len(sample) > 100


def test_a_killed_rank_is_restarted_and_training_resumes(cluster):
    arguments = ["--", *TINY_MODEL, "--steps", 600]
    cluster("deploy", "--script", EXAMPLE / "train.py", *arguments)
    cluster.wait_for_log("step 60/")
    os.kill(cluster.workers()[1]["pid"], signal.SIGKILL)
    job = cluster.json("wait")["job"]
    assert (job["attempt"], job["cause"]["rank"], job["cause"]["signal"]) == (2, 1, 9)
    log = cluster("logs").stdout
    assert 50 <= int(re.search(r"resumed from step (\d+)", log)[1]) < 600

    cluster("deploy", "--script", EXAMPLE / "train.py", *arguments, "--checkpoint-dir", "fresh")
    assert final_weights(cluster.finished_logs(), ranks=2) == final_weights(log, ranks=2)


def test_the_first_cause_is_reported_and_not_a_peers_connection_error(cluster):
    # The culprit closes its connections first and exits last, so the effect is seen first.
    source = """
        import os, time, torch, torch.distributed as dist

        dist.init_process_group("gloo")
        pids = [None, None]
        dist.all_gather_object(pids, os.getpid())
        if dist.get_rank() == 0:
            dist.all_reduce(torch.ones(1))
        dist.destroy_process_group()
        while os.path.exists(f"/proc/{pids[0]}"):
            time.sleep(0.01)
        print("ValueError: bad batch")
        os._exit(3)
    """
    cluster.deploy_python(source, "--max-restarts", 0)
    cause = cluster.json("wait", code=3)["job"]["cause"]
    assert (cause["node"], cause["rank"]) == (1, 1)
    assert cause["last_lines"].endswith("ValueError: bad batch")
    assert cluster.workers()[0]["state"] == "failed"
