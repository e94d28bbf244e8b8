"""Jobs on OCI Data Science, against a double that holds each call to Oracle's SDK."""

import json
import re
import shutil

import pytest
from cryptography.hazmat.primitives.serialization import PrivateFormat

import containers
from doubles import oci_sdk
from doubles.oci import COMPARTMENT, LOG_GROUP, PROJECT, SESSION_TOKEN, key_file, node_group
from rigs.oci import Rig
from support import EXAMPLE, TINY_MODEL, final_weights, pytorch_python

SCRIPT = ["--script", "train.py"]
TRAIN = f"""\
kind: distributed
spec:
  infrastructure:
    spec:
      displayName: Birdsong, take 2
      projectId: {PROJECT}
      compartmentId: {COMPARTMENT}
      logGroupId: {LOG_GROUP}
      logId: ocid1.log.oc1.iad.one
      subnetId: ocid1.subnet.oc1.iad.private
      shapeName: VM.Standard.E4.Flex
      shapeConfigDetails: {{ocpus: 8, memoryInGBs: 64}}
      blockStorageSize: 200
  cluster:
    kind: pytorch
    spec:
      image: "@image"
      main: {{replicas: 1}}
      worker: {{replicas: 1}}
  runtime:
    spec:
      entryPoint: train.py
      args: {json.dumps([*TINY_MODEL, "--steps", "40"])}
      env: [{{name: SEED, value: 7}}]
"""


@pytest.fixture
def rig(dtrain):
    dtrain.write("train.py", "")
    with Rig(dtrain) as rig:
        yield rig


def requests_in(plan):
    """The job and its run, each as its URL and its body."""
    found = re.findall(r"^POST (\S+)\n(.*?^})", plan, re.M | re.S)
    for model, (_, body) in zip(("CreateJobDetails", "CreateJobRunDetails"), found, strict=True):
        oci_sdk.check_body("data_science", model, json.loads(body))
    return [(url, json.loads(body)) for url, body in found]


@pytest.mark.torch
def test_opctl_builds_pushes_and_starts_a_job_that_trains(dtrain, rig):
    if reason := containers.unavailable():
        pytest.skip(reason)
    shutil.copytree(EXAMPLE, dtrain.project, dirs_exist_ok=True)
    dtrain.write("train.yaml", TRAIN)
    dtrain.env["PYTHON_EXEC"] = str(pytorch_python())
    rig.crowd()
    with containers.Podman(dtrain.folder / "podman") as podman:
        dtrain.env.update(podman.env, DTRAIN_CONTAINER_ENGINE="podman")
        dtrain.write("Dockerfile", f"FROM {podman.base_image()}\nCOPY train.py /code/\n")
        run = [
            "opctl",
            "run",
            "-f",
            "train.yaml",
            "-reg",
            f"{podman.registry}/acme/song",
            "-t",
            "1",
        ]
        assert "is not in its registry" in dtrain(*run, "-nopush", code=1).stderr
        ids = dtrain(*run, "-i").stdout
        image = f"{podman.registry}/acme/song:1_v_1"
        podman.run("rmi", image)
        assert "0.1" in podman.run("run", "--rm", image, "dtrain-agent", "--version")
    ((job_ocid, definition),) = rig.cloud.definitions.items()
    (started,) = rig.cloud.own_jobs()
    assert f"jobId: {job_ocid}\n" in ids and f"mainJobRunId: {started.name}\n" in ids
    assert node_group(definition)["jobEnvironmentConfigurationDetails"]["image"] == image
    dtrain("wait")
    dtrain.wait_for_log("final weights", 2)
    final_weights(dtrain("logs").stdout, 2)


def test_a_train_file_becomes_one_multi_node_job(dtrain, rig):
    dtrain.write("train.yaml", TRAIN)
    run = ["opctl", "run", "-f", "train.yaml", "-reg", "iad.ocir.io/acme/song"]
    (_, job), (_, started) = requests_in(dtrain(*run, "--dry-run").stdout)
    group = node_group(job)
    assert job["displayName"] == started["displayName"] == "Birdsong, take 2"
    assert job["jobLogConfigurationDetails"]["logId"] == "ocid1.log.oc1.iad.one"
    assert job["jobNodeConfigurationDetails"]["jobNetworkConfiguration"]["subnetId"].endswith(
        "private"
    )
    assert group["replicas"] == 2 and group["jobInfrastructureConfigurationDetails"] == {
        "jobInfrastructureType": "MULTI_NODE",
        "shapeName": "VM.Standard.E4.Flex",
        "blockStorageSizeInGBs": 200,
        "jobShapeConfigDetails": {"ocpus": 8, "memoryInGBs": 64},
    }
    variables = group["jobConfigurationDetails"]["environmentVariables"]
    assert {
        "SEED": "7",
        "OCI__WORKER_COUNT": "1",
        "DTRAIN_TOKEN": "***",
    }.items() <= variables.items()
    for old, new, complaint in (
        ("Size: 200", "Size: 200GB", "line 13: blockStorageSize must be a number"),
        ("shapeName", "shape", "spec.infrastructure.spec.shapeName is missing"),
        ("main: {", "main: {config: {env: [{name: A, value: b}]}, ", "all nodes share"),
    ):
        dtrain.write("train.yaml", TRAIN.replace(old, new))
        assert complaint in dtrain(*run, code=2).stderr
    assert not rig.cloud.requests and not (dtrain.project / "config.ini").exists()
    with pytest.raises(oci_sdk.Mismatch):
        oci_sdk.check_body("data_science", "CreateJobDetails", {**job, "shape": "misplaced"})


def test_flags_become_a_job_and_what_cannot_is_explained(dtrain, rig):
    launch = ["launch", *rig.flags, "--image", "iad.ocir.io/acme/song:1"]
    flags = [
        "--gpu",
        "a10",
        "--gpus",
        2,
        "--max-hours",
        1.5,
        "--compartment",
        "ocid1.compartment.oc19..eu",
    ]
    del dtrain.env["DTRAIN_OCI_URL"]  # A dry run reaches nothing.
    done = dtrain(*launch, *flags, "--region", "eu-frankfurt-2", "--dry-run", *SCRIPT)
    dtrain.env.update(rig.cloud.env)
    (url, job), _ = requests_in(done.stdout)
    assert url == "https://datascience.eu-frankfurt-2.oci.oraclecloud.eu/20190101/jobs"
    assert node_group(job)["jobInfrastructureConfigurationDetails"]["shapeName"] == "VM.GPU.A10.2"
    assert job["jobNodeConfigurationDetails"]["maximumRuntimeInMinutes"] == 90
    assert "with no log group" in done.stderr
    assert "OCI takes 2047" in dtrain(*launch, *SCRIPT, "--", "x" * 2048, code=2).stderr
    assert "--log-group" in dtrain(*launch, "--log", "ocid1.log.oc1..a", *SCRIPT, code=2).stderr
    rig.cloud.has_quota = False
    assert "ds-gpu-a10-count" in dtrain(*launch, *SCRIPT, code=1).stderr
    assert not rig.cloud.definitions


def test_without_a_log_group_a_job_still_ends_with_its_own_code(dtrain, rig):
    job = ["--image", "iad.ocir.io/acme/song:1", "--max-restarts", 0, "--", "sh", "-c", "exit 7"]
    assert "with no log group" in dtrain("launch", *rig.flags, *job, code=7).stderr
    assert not any("search" in request.path for request in rig.cloud.requests)


def test_a_burst_of_lines_keeps_its_order_and_the_store_is_found_from_anywhere(dtrain, rig, gcs):
    rig.crowd()
    rig.cloud.log_page_size = 100
    dtrain("launch", *rig.flags, *rig.order, "--detach", "--", "seq", 300)
    dtrain("wait")
    assert re.findall(r"\[rank 0\] (\d+)", dtrain("logs").stdout) == [
        str(n + 1) for n in range(300)
    ]
    rig.cloud.starts_jobs = False
    keeping = ["--checkpoint-dir", "ckpt", "--checkpoint-store", "gs://bucket/song"]
    dtrain(
        "launch", *rig.flags, *rig.order, "--cluster", "b", "-n", 3, "--detach", *keeping, *SCRIPT
    )
    shutil.rmtree(dtrain.home)
    assert "gs://bucket/song" in dtrain("fetch", *rig.flags, "--cluster", "b").stderr
    assert [job["nodes"] for job in dtrain.json("jobs", *rig.flags) if job["cluster"] == "b"] == [3]


def test_each_kind_of_profile_signs_as_the_sdk_does(dtrain, rig):
    folder = dtrain.folder / ".oci"
    (folder / "new.pem").write_bytes(key_file(pass_phrase="o#p;en sesame").replace(b"\n", b"\r\n"))
    (folder / "old.pem").write_bytes(key_file(PrivateFormat.TraditionalOpenSSL, "o#p;en sesame"))
    (folder / "token").write_text(f"{SESSION_TOKEN}\n")
    profiles = {
        "new": ("key_file = ~/.oci/new.pem\npass_phrase = o#p;en sesame ", None),
        "old": (f"key_file={folder}/old.pem\npass_phrase=o#p;en sesame", None),
        "needless": ("pass_phrase=for another key", None),
        "session": ("security_token_file=~/.oci/token", None),
        "wrong": ("key_file=~/.oci/new.pem\npass_phrase=barley", "does not open with that pass"),
        "locked": ("key_file=~/.oci/old.pem", "needs a pass phrase"),
        "nokey": ("key_file=~/.oci/token", "is not a private RSA key"),
        "remark": ("user=ocid1.user.oc1..me # mine", "no comment after it"),
        "stranger": ("user=ocid1.user.oc1..other", "refused the credentials"),
    }
    config = (folder / "config").read_text()
    config += "".join(f"[{name}]\n{text}\n" for name, (text, _) in profiles.items())
    (folder / "config").write_text(config.replace("\n", "\r\n"), "utf-8-sig")
    for name, (_, complaint) in {**profiles, "sesion": ("", "OCI_CLI_PROFILE=session")}.items():
        dtrain.env["OCI_CLI_PROFILE"] = name
        said = dtrain("jobs", *rig.flags, code=1 if complaint else 0).stderr
        assert (complaint or "") in said and "barley" not in said
    assert sum(f"ST${SESSION_TOKEN}" in one.authorization for one in rig.cloud.requests) == 1
