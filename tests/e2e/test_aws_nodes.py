"""Jobs on instances that are namespaces with a real sshd, and that run their user data."""

import re
import secrets
import subprocess

import pytest

from doubles.ray_cluster import QUIET
from doubles.s3 import S3
from rigs.aws import Rig
from support import PATIENCE, REPOSITORY, files_in, pytorch_folders, pytorch_python, wait_for

RAY_FILE = """\
cluster_name: tutorial
max_workers: 4
provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2b, us-west-2c
auth: {ssh_user: ec2-user}
docker: {image: "rayproject/ray-ml:latest-gpu"}
available_node_types:
  ray.head.default:
    node_config: &common
      InstanceType: m5.large
      ImageId: ami-0a1202312345678ab
  ray.worker.default:
    min_workers: 2
    node_config:
      <<: *common
      InstanceType: g5.xlarge
      InstanceMarketOptions: {MarketType: spot, SpotOptions: {MaxPrice: 0.6}}
      BlockDeviceMappings: [{DeviceName: /dev/xvda, Ebs: {VolumeSize: 140}}]
head_node_type: ray.head.default
file_mounts:
  ~/my data: ./data
  notes/it's.txt: data/a.txt
rsync_exclude: ["*.big"]
setup_commands:
  - echo 'export FROM_SETUP=yes' >>~/.profile
worker_setup_commands:
  - echo $FROM_SETUP >~/prepared
head_start_ray_commands: [ray start --head]
"""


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
    dtrain("rent")
    dtrain("rent", "--spot", "--wait")
    dtrain.deploy_shell("command -v torchrun >found")
    dtrain("wait")
    on_demand, spot = aws.instances
    kept = dtrain("run", "sh ~/.dtrain/nodes/aws/release stop", code=1)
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


def test_a_ray_cluster_file_says_what_to_rent_and_how_to_prepare_it(dtrain, aws):
    def rent(text, *flags, code=0):
        return dtrain("rent", "-f", dtrain.write("ray.yaml", text), *flags, code=code)

    aws.programs["python3"] = 'echo "$*" >>~/asked; [ "$1" = -m ]'
    assert "./data: No such file" in rent(RAY_FILE, code=1).stderr
    dtrain.write("data/a.txt", "a")
    dtrain.write("data/b.big", S3.secret_key)
    assert "b.big holds your account's key" in rent(RAY_FILE, code=1).stderr
    dtrain.write("data/b.big", "b")
    for old, new, complaint in [
        ("type: aws", "type: gcp", "line 4: provider.type must be aws"),
        ("min_workers: 2", "min_workers: two", "line 15: min_workers must be a whole number"),
        ("head_node_type: ray.", "head_node_type: ", "names none of"),
    ]:
        assert complaint in rent(RAY_FILE.replace(old, new), code=2).stderr
    old_style = """
        provider: {type: aws, region: us-east-1}
        min_workers: 2
        head_node: {InstanceType: g6.xlarge}
        worker_nodes: {InstanceType: g6.xlarge, ImageID: latest_dlami, Monitoring: {}}
        setup_comands: []
    """
    plan = rent(old_style, "--dry-run", "--json")
    assert plan.stdout.count("g6.xlarge@us-east-1a") == 3
    assert "was setup_commands meant?" in plan.stderr and "Monitoring is not used" in plan.stderr
    assert not aws.instances

    failed = rent(RAY_FILE.replace("echo $FROM_SETUP", "echo broken; exit 3"), "-n", 1, code=1)
    assert "code 3: broken" in failed.stderr and not aws.alive()

    said = rent(RAY_FILE.replace("\n", "\r\n")).stderr
    assert "no m5.large is rented" in said and "docker is not used" in said
    assert [instance.zone for instance in aws.alive()] == ["us-west-2b"] * 2
    for instance in aws.alive():
        assert {
            "InstanceType": "g5.xlarge",
            "InstanceMarketOptions.SpotOptions.MaxPrice": "0.600000",
            "BlockDeviceMapping.1.DeviceName": "/dev/xvda",
            "BlockDeviceMapping.1.Ebs.VolumeSize": "140",
        }.items() <= instance.fields.items()
        assert files_in(instance.home("my data")) == {"a.txt": b"a"}
        assert instance.home("notes/it's.txt").read_text() == "a"
        assert instance.home("prepared").read_text() == "yes\n"
        assert "pip install ray" in instance.home("asked").read_text()


@pytest.mark.frameworks
def test_a_ray_train_script_runs_there_and_its_results_are_fetched(dtrain, aws):
    ray = subprocess.check_output([REPOSITORY / "scripts/find-ray"], text=True).strip()
    aws.shared = [*pytorch_folders(), ray]
    aws.programs["python3"] = f'PYTHONPATH={ray} exec {pytorch_python()} "$@"'
    aws.programs["python"] = 'exec python3 "$@"'
    file = """
        provider: {type: aws, region: us-east-1}
        min_workers: 1
        head_node: &both {InstanceType: g4dn.xlarge}
        worker_nodes: *both
    """
    dtrain("rent", "-f", dtrain.write("raycluster.yaml", file))
    script = """
        import socket, torch, ray.train.torch

        def work():
            ranks = torch.ones(1)
            torch.distributed.all_reduce(ranks)
            print(f"{socket.gethostname()} is one of {int(ranks)}")

        spread = ray.train.ScalingConfig(num_workers=2, placement_strategy="STRICT_SPREAD")
        named = ray.train.RunConfig(name="trial")
        ray.train.torch.TorchTrainer(work, scaling_config=spread, run_config=named).fit()
    """
    quiet = [f"--env={name}={value}" for name, value in {**QUIET, "RAY_DEDUP_LOGS": 0}.items()]
    dtrain.deploy_python(script, "--framework", "ray", "--max-restarts", 0, *quiet)
    assert dtrain.start("wait").wait(5 * PATIENCE) == 0, dtrain("logs").stdout
    log = dtrain("logs").stdout
    assert all(f"{instance.id} is one of 2" in log for instance in aws.instances), log
    dtrain("destroy", "--output", "out")
    assert list(dtrain.project.glob("out/**/ray_results/trial/*"))
