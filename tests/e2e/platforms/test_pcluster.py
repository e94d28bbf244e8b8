"""`dtrain pcluster`, before a stand-in that AWS's own package holds to account."""

import json
import os
import pty
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from doubles.pcluster import FakePcluster
from real import slurm
from support import REPOSITORY
from support.rigs.aws import Rig as AwsRig
from support.rigs.slurm import Rig as SlurmRig

SUBNET = "subnet-0123456789abcdef0"
CHOICES = ["--region", "us-west-2", "--subnet", SUBNET, "--key-pair", "007", "--bucket", "corpus"]
INSTALL = "pip install --no-index model-1-py3-none-any.whl"
TRAIN = """import os, sys, model
print(model.NAME, "in", sys.prefix, "on", os.environ["SLURM_CPUS_PER_TASK"], "CPUs")"""
OWN_FILE = f"""\
Region: eu-west-1
Image: {{Os: alinux2023}}
HeadNode:
  InstanceType: t3.large
  Networking: {{SubnetId: &subnet {SUBNET}}}
  Ssh: {{KeyName: mine}}
Scheduling:
  Scheduler: slurm
  SlurmQueues:
    - Name: train
      Networking: {{SubnetIds: [*subnet]}}
      ComputeResources: [{{Name: big, InstanceType: p5.48xlarge, MaxCount: 2}}]
SharedStorage:
  - {{Name: a, MountDir: fsx, StorageType: FsxLustre, FsxLustreSettings: {{StorageCapacity: 1200}}}}
  - {{Name: b, MountDir: /kept, StorageType: Efs, EfsSettings: {{DeletionPolicy: Retain}}}}
  - {{Name: c, MountDir: /old, StorageType: Efs, EfsSettings: {{FileSystemId: fs-01234567}}}}
"""


@pytest.fixture
def pcluster(dtrain):
    fake = FakePcluster(dtrain.folder / "pcluster")
    dtrain.env["PATH"] = f"{dtrain.folder / 'pcluster'}:{dtrain.env['PATH']}"
    return fake


def judge(pcluster):
    peer = subprocess.check_output([REPOSITORY / "scripts/find-peer", "pcluster"], text=True)
    return pcluster.judge(f"{peer.strip()}/bin/python")


def delete_answering(dtrain, answer, code):
    ours, theirs = pty.openpty()
    os.write(ours, answer)
    said = dtrain.start("pcluster", "delete", stdin=theirs).finish(code)
    os.close(ours)
    os.close(theirs)
    return said


def test_a_cluster_is_made_used_for_slurm_and_deleted(dtrain, pcluster):
    create = ["pcluster", "create", *CHOICES, "-n", 3, "--instance-type", "g5.xlarge"]
    with SlurmRig(dtrain):
        command, _, config = dtrain(*create, "--dry-run").stdout.partition("\n")
        assert not pcluster.state["calls"] and not dtrain.home.exists()

        pcluster.set(user="user", faults={"create-cluster": "lost"})
        said = dtrain(*create).stderr
        assert "the cluster is there" in said and "waiting for the head node to set" in said
        assert "already there" in dtrain(*create).stderr
        (sent,) = pcluster.calls("create-cluster")
        assert sent["config"] == config and command.split() == ["#", "pcluster", *sent["argv"]]

        pcluster.set(address=slurm.LOGIN)  # as after a restart
        status = dtrain.json("pcluster", "status")
        assert (status["status"], status["head"]) == ("CREATE_COMPLETE", f"user@{slurm.LOGIN}")
        said = dtrain("launch", "--provider", "slurm", "--", "sh", "-c", "hostname; pwd").stdout
        assert "gpu-1" in said and "/shared/" in said

    assert "is in us-west-2" in dtrain(*create, "--region", "us-east-1", code=1).stderr
    assert "delete-cluster" in dtrain("pcluster", "delete", "--dry-run").stdout
    assert "--yes" in dtrain("pcluster", "delete", code=1).stderr
    assert "all files in /shared" in delete_answering(dtrain, b"n\n", 1)
    assert not pcluster.calls("delete-cluster")
    assert "deleted dtrain-default" in delete_answering(dtrain, b"y\n", 0)
    assert not pcluster.state["clusters"] and not list(dtrain.home.glob("**/venue-slurm.json"))
    assert "there is no" in dtrain("pcluster", "delete", "--region", "us-west-2").stderr

    assert judge(pcluster) == [
        {
            "key_pair": "007",
            "subnets": [SUBNET, SUBNET],
            "nodes": ["SPOT", "g5.xlarge", 0, 3],
            "writable": ["corpus", "corpus"],
            "shared": ["/shared"],
        }
    ]


@pytest.fixture
def head(dtrain, pcluster):
    """A cluster that is up, with Ubuntu's start-up files and a Python that pip may not change."""
    with SlurmRig(dtrain) as rig:
        rig.slurm.host.give_stock_files()
        rig.slurm.set_gpus()
        rig.slurm.path("/opt/parallelcluster").mkdir()
        (pip,) = Path("/usr/share/python-wheels").glob("pip-*.whl")
        rig.slurm.host.write("/opt/slurm/bin/pip", f'#!/bin/sh\nexec python3 {pip}/pip "$@"', 0o755)
        rig.slurm.host.write(
            "/etc/profile.d/slurm.sh", f"PATH=$PATH:/opt/slurm/bin:{slurm.SITE_BIN}"
        )
        pcluster.set(user="user", address=slurm.LOGIN)
        dtrain("pcluster", "create", *CHOICES)
        with zipfile.ZipFile(dtrain.project / "model-1-py3-none-any.whl", "w") as wheel:
            wheel.writestr("model.py", "NAME = 'gpt'")
            wheel.writestr(
                "model-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: model\nVersion: 1"
            )
            wheel.writestr("model-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
            wheel.writestr("model-1.dist-info/RECORD", "")
        dtrain.write("train.py", TRAIN)
        yield rig.slurm


def test_the_documented_launch_installs_with_pip_and_has_cpus_for_its_gpus(dtrain, head):
    job = ["--provider", "slurm", "--gpus", 1, "--setup", INSTALL, "--script", "train.py"]
    done = dtrain("launch", *job)
    assert "gpt in /usr on 2 CPUs" in done.stdout and "only one CPU" not in done.stderr
    assert "STILL BILLING; `dtrain pcluster delete`" in done.stderr.splitlines()[-1]
    assert "on 3 CPUs" in dtrain("launch", "--cpus", 3, *job).stdout


def test_the_workflow_with_a_venv_in_bashrc_carries_over(dtrain, head):
    lines = [
        "source /shared/venv/bin/activate",
        "ulimit -Sn 777; umask 027",
        "module() { export LOADED=$2; }",
    ]
    for step in ("python3 -m venv /shared/venv", *(f"echo '{line}' >>~/.bashrc" for line in lines)):
        dtrain("run", "--provider", "slurm", step)
    job = ["--provider", "slurm", "-n", 2, "--setup", INSTALL, "--script", "train.py"]
    said = dtrain("launch", *job).stdout
    assert said.count("gpt in /shared/venv on 4 CPUs") == 2 * slurm.GPUS
    assert dtrain("run", "python -c 'import model; print(model.NAME)'").stdout == "gpt\n"

    script = """\
        #!/bin/bash -eu
        source /shared/venv/bin/activate; module load cuda
        echo "$(hostname) $LOADED $(ulimit -n) $(umask)"; python train.py"""
    dtrain.write("job.sh", script, 0o755)
    said = dtrain("launch", "--provider", "slurm", "--", "./job.sh").stdout
    assert "gpu-1 cuda 777 0027" in said and "gpt in /shared/venv" in said


def test_the_defaults_come_from_the_account(dtrain, pcluster, seaweed):
    with AwsRig(dtrain, seaweed) as rig:
        ec2 = rig.aws.client("ec2")
        bare = dtrain("pcluster", "create", "--dry-run")
        assert "dtrain aws setup" in bare.stderr and "S3Access" not in bare.stdout
        assert not ec2.describe_key_pairs()["KeyPairs"]
        unsold = dtrain("pcluster", "create", "--instance-type", "g0.tiny", code=1)
        assert "no zone in us-east-1 has both g0.tiny" in unsold.stderr

        dtrain("aws", "setup", "--bucket", "for-pcluster")
        dtrain("pcluster", "create", "--region", "us-east-1b", "--on-demand")
        (made,) = judge(pcluster)
        (subnet,) = ec2.describe_subnets(SubnetIds=made["subnets"][:1])["Subnets"]
        (key_pair,) = ec2.describe_key_pairs()["KeyPairs"]
    assert subnet["AvailabilityZone"] == "us-east-1b" and made["key_pair"] == key_pair["KeyName"]
    assert made["writable"] == ["for-pcluster", "for-pcluster"]
    assert made["nodes"] == ["ONDEMAND", "g4dn.xlarge", 0, 4]


def test_failures_with_the_users_own_file_are_explained(dtrain, pcluster):
    dtrain.write("cluster.yaml", ("\ufeff" + OWN_FILE).replace("\n", "\r\n").encode("utf-16-le"))
    create = ["pcluster", "create", "-f", "cluster.yaml"]

    finding = {"level": "ERROR", "type": "KeyPairValidator", "message": "No key pair 'mine'"}
    invalid = {
        "message": "Invalid cluster configuration.",
        "configurationValidationErrors": [finding],
    }
    pcluster.set(faults={"create-cluster": invalid})
    assert "error: No key pair 'mine'" in dtrain(*create, code=1).stderr
    assert not list(dtrain.home.glob("**/pcluster.json"))

    pcluster.set(failure="You have requested more vCPU capacity than your current vCPU limit")
    said = dtrain(*create, "--timeout", "0", code=1).stderr
    assert "waiting for HeadNode" in said and "gave up waiting" in said
    said = dtrain(*create, code=1).stderr
    assert "HeadNode: You have requested more vCPU" in said and "cancelled" not in said
    assert "vCPU" in dtrain.json("pcluster", "status")["failures"][0]

    # Not being able to look is not the same as finding nothing.
    pcluster.set(faults={"describe-cluster": {"message": "Unable to locate credentials"}})
    assert "aws configure" in dtrain("pcluster", "delete", "-y", code=1).stderr
    pcluster.set(failure="The subnet has dependencies")
    said = dtrain("pcluster", "delete", "-y", code=1).stderr
    assert "all files in /fsx;" in said and "has dependencies" in said and "may bill" in said
    pcluster.set(failure=None)
    dtrain("pcluster", "delete", "-y")

    pcluster.set(user="ec2-user")
    dtrain(*create)
    venue = json.loads((dtrain.home / "clusters/default/venue-slurm.json").read_text())
    assert (venue["host"], venue["shared"]) == ("ec2-user@192.0.2.7", "/fsx")
    assert list(pcluster.state["clusters"]) == ["eu-west-1/dtrain-default"]
    assert {call["config"] for call in pcluster.calls("create-cluster")} == {OWN_FILE}
    assert judge(pcluster)[0]["nodes"] == ["ONDEMAND", "p5.48xlarge", 0, 2]


def test_bad_input_is_refused_before_anything_is_sent(dtrain, pcluster):
    dtrain.write("cluster.yaml", OWN_FILE)
    dtrain.write("old.ini", "[cluster default]\nkey_name = mine\n")
    dtrain.write("empty.yaml", "")
    for flags, complaint in [
        ([*CHOICES, "--bucket", "a'\nRegion: b"], "--bucket takes a name"),
        ([*CHOICES, "-n", 0], "--nodes is from 1"),
        ([*CHOICES, "--cluster", "a_b"], "only letters, digits and '-'"),
        ([*CHOICES, "-i", "missing.pem"], "there is no SSH key"),
        (["-f", "cluster.yaml", "-n", 2], "the file alone"),
        (["-f", "cluster.yaml", "--region", "us-east-1"], "is for eu-west-1"),
        (["-f", "old.ini"], "old.ini: line 2"),
        (["-f", "empty.yaml"], "HeadNode.InstanceType is missing"),
    ]:
        assert complaint in dtrain("pcluster", "create", *flags, code=2).stderr
    assert not pcluster.state["calls"]

    dtrain.env["PATH"] = str(dtrain.project)
    assert "pipx install" in dtrain("pcluster", "create", *CHOICES, code=1).stderr


def test_a_pcluster_that_lacks_six_is_given_its_remedy(dtrain):
    # Without site-packages, Python fails as it does in a fresh pipx install.
    dtrain.write("pcluster", f"#!{sys.executable} -IS\nimport six\n")
    (dtrain.project / "pcluster").chmod(0o755)
    dtrain.env["PATH"] = f"{dtrain.project}:{dtrain.env['PATH']}"
    said = dtrain("pcluster", "create", *CHOICES, code=1).stderr
    assert "No module named 'six'" in said
    assert "pipx inject aws-parallelcluster six" in said
