"""Jobs on instances that are namespaces with a real sshd, and that run their user data."""

import os
import re
import secrets
import signal
from pathlib import Path

import pytest

from real.s3 import S3
from soak import processes
from support import files_in, wait_for
from support.rigs.aws import Rig


@pytest.fixture
def aws(dtrain, seaweed):
    with Rig(dtrain, seaweed) as rig:
        dtrain.env["DTRAIN_PROVIDER"] = "aws"
        yield rig.aws


@pytest.fixture
def bucket(dtrain, aws):
    name = f"dtrain-{secrets.token_hex(4)}"
    dtrain("aws", "setup", "--bucket", name)
    return name


def order(instance, what):
    """Leave a file for its workers to obey."""
    instance.home(f"workspace/{what}").touch()


def test_a_spot_warning_leads_to_a_save_a_replacement_and_a_resumed_job(dtrain, aws, bucket):
    counter = dtrain.counter("--save-on-term", "--saves", 0)  # only a warning makes it save
    launch = dtrain.start("launch", "-n", 2, "--spot", "--output", "out", *counter)
    assert launch.wait_to_say(r"starts at (\d+)", 2) == ["0", "0"]
    first, second = aws.instances
    first.is_warned = True
    (saved,) = launch.wait_to_say(r"saved (\d+)")
    assert int(saved) > 0
    assert launch.wait_to_say(r"starts at (\d+)", 4)[2:] == [saved, saved]
    assert "about to take its machine back" in launch.said()
    replacement = aws.instances[2]
    assert replacement.zone == second.zone and replacement.is_spot
    assert replacement.tags["dtrain:node"] == "0"
    wait_for(lambda: any("checkpoints/" in key for key in aws.s3.keys(bucket)), "the bucket")

    for instance in (second, replacement):
        assert not any(
            S3.secret_key.encode() in data for data in files_in(instance.home("")).values()
        )
        order(instance, "finish")
    said = launch.finish()
    assert "1 preemption and 0 other losses" in said
    assert set(re.findall(r"network: (\w+)", said)) == {"plain"}
    assert int((dtrain.project / "out/result.txt").read_text()) >= int(saved)
    assert not aws.alive() and len(aws.instances) == 3


def test_a_store_in_dtrains_bucket_is_reached_with_the_role_or_else_by_url(dtrain, aws, bucket):
    def writers_in(folder):
        flags = ["--checkpoint-store", f"s3://{bucket}/{folder}", "--fresh", "--replace"]
        said = dtrain("deploy", *flags, *dtrain.counter("--steps", 10)).stderr
        assert "access to it ends" not in said
        dtrain("wait")
        block = f"{folder}/dtrain-checkpoints/block"

        def writers():
            requests = aws.s3.front.requests
            return {who for place, _, key, who in requests if place == bucket and block in key}

        return wait_for(writers, "a block")

    dtrain("rent", "--wait")
    assert writers_in("one") == {S3.role_key}
    aws.s3.front.denied[bucket] = {f"PutObject by {S3.role_key}"}
    assert writers_in("two") == {S3.access_key}


def test_an_abandoned_node_ends_its_billing_once_its_results_are_in_the_bucket(dtrain, aws, bucket):
    dtrain("rent", "--cluster", "unused", "--spot", "--idle-timeout", 8)
    launch = dtrain.start("launch", "--spot", "--idle-timeout", 3, *dtrain.counter("--steps", 40))
    launch.wait_to_say("starts at")
    launch.kill()
    wait_for(lambda: not aws.alive(), "both to shut down")
    assert len(aws.instances) == 2 and not aws.s3.keys(bucket, "dtrain/unused")
    assert "cannot end" not in aws.instances[1].home(".dtrain/nodes/aws/agent.log").read_text()
    dtrain("fetch", "--output", "out")
    assert (dtrain.project / "out/result.txt").read_text() == "40\n"
    assert "is done at 40" in (dtrain.project / "out/counter.log").read_text()


def test_with_no_bucket_results_stay_and_only_on_demand_instances_stop(dtrain, aws):
    aws.denied = {"iam"}
    dtrain("rent")
    assert "cannot end its own billing" in dtrain("rent", "--spot", "--wait").stderr
    dtrain.deploy_shell("command -v torchrun >found")
    dtrain("wait")
    on_demand, spot = aws.instances
    kept = dtrain("run", "--node", 1, "sh ~/.dtrain/nodes/aws/release stop", code=1)
    assert "no bucket" in kept.stdout and len(aws.alive()) == 2

    for instance in aws.instances:
        instance.home(".ssh/authorized_keys").rename(instance.home("keys"))
    refusal = dtrain("destroy", code=1).stderr
    assert "stopped but not destroyed" in refusal and "MAY STILL BE RUNNING" in refusal
    assert (on_demand.state, spot.state) == ("off", "running")

    for instance in aws.instances:
        instance.home("keys").rename(instance.home(".ssh/authorized_keys"))
    dtrain("destroy", "--output", "out")  # which starts it, at a new address
    assert (dtrain.project / "out/found").read_text() == "/opt/pytorch/bin/torchrun\n"
    assert not aws.alive()


def test_with_no_bucket_an_abandoned_on_demand_node_stops_with_its_results(dtrain, aws):
    launch = dtrain.start("launch", "--idle-timeout", 3, *dtrain.counter("--steps", 40))
    launch.wait_to_say("starts at")
    launch.kill()
    (instance,) = aws.instances
    wait_for(lambda: instance.state == "off")
    dtrain("destroy", "--output", "out")
    assert (dtrain.project / "out/result.txt").read_text() == "40\n" and not aws.alive()


def test_a_node_whose_agent_is_deleted_still_saves_its_results_and_ends(dtrain, aws, bucket):
    launch = dtrain.start("launch", "--spot", "--", "sh", "-c", "echo 1 >f; echo up; sleep 999")
    launch.wait_to_say(r"\] up")
    launch.kill()
    (instance,) = aws.instances
    spare = instance.home(".dtrain/nodes/aws/spare-agent")
    agent = instance.home(".dtrain/bin/dtrain-agent")
    wait_for(lambda: spare.exists() and spare.stat().st_size == agent.stat().st_size)
    agent.unlink()
    os.kill(processes.running(instance, ".*dtrain-agent serve")[0], signal.SIGKILL)
    wait_for(lambda: not aws.alive())
    dtrain("fetch", "--output", "out")
    assert (dtrain.project / "out/f").read_text() == "1\n"


@pytest.mark.parametrize(
    ("flags", "files"),
    [([], ["f0", "f1"]), (["--independent"], ["node-0/f0", "node-1/f1"])],
)
def test_a_plain_deploy_on_spot_outlives_its_nodes_with_no_set_up(dtrain, aws, flags, files):
    dtrain.env["DTRAIN_CLUSTER"] = mark = secrets.token_hex(4)
    dtrain("rent", "-n", 2, "--spot", "--wait")
    script = f"echo {mark} >f$DTRAIN_NODE_INDEX; sleep 999"
    said = dtrain.deploy_shell(script, "--check", "off", *flags).stderr
    store = re.search(r"checkpoints also go to (\S+)", said)[1]

    def is_in_bucket(path):
        seen = dtrain.folder / secrets.token_hex(4)
        dtrain("data", "pull", f"{store}/{path.parent}".rstrip("/."), seen, code=None)
        return (seen / path.name).exists()

    wait_for(lambda: all(is_in_bucket(Path(name)) for name in files))
    for instance in aws.instances:
        aws.terminate(instance)
    assert "only as a whole" in dtrain("fetch", "f0", code=1).stderr
    dtrain("fetch", "--output", "out")
    assert files_in(dtrain.project / "out/last-copy") == {
        name: f"{mark}\n".encode() for name in files
    }


def test_what_a_job_writes_in_its_home_is_restored_and_comes_home(dtrain, aws, bucket):
    script = """[ "$DTRAIN_ATTEMPT" != 1 ] || { mkdir ~/outs; echo first >~/outs/m; sleep 999; }
        cp ~/outs/m ~/outs/seen"""
    launch = dtrain.start("launch", "--spot", "-o", "out", "--", "sh", "-c", script)
    launch.wait_to_say("committed checkpoint")
    wait_for(lambda: dtrain.json("status")["job"]["safe_checkpoint"], "a copy off the node")
    aws.terminate(aws.instances[0])
    launch.finish()
    assert (dtrain.project / "out/outside-workspace/home/ubuntu/outs/seen").read_text() == "first\n"


def test_after_a_reclaim_fetch_names_the_files_of_an_earlier_job(dtrain, aws, bucket):
    dtrain("rent", "--spot", "--wait")
    for name in ("first", "second"):
        dtrain.write(f"{name}.sh", f"echo 1 >{name}")
        dtrain("deploy", "--script", f"{name}.sh")
        dtrain("wait")
        wait_for(
            lambda name=name: any(
                key.endswith("/index") and name in key for key in aws.s3.keys(bucket, "dtrain/")
            )
        )
        wait_for(lambda: dtrain.json("status")["job"]["safe_checkpoint"])
    aws.terminate(aws.instances[0])
    said = dtrain("fetch", "--output", "out").stderr
    assert (dtrain.project / "out/last-copy/second").exists()
    hint = re.search(r"`dtrain (data pull .*)`", said)[1].split()
    dtrain(*hint)
    assert (dtrain.project / hint[-1] / "first").exists()
