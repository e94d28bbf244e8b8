"""Jobs on OCI Data Science, against a double that holds each call to Oracle's SDK."""

import json
import re
import shutil

import pytest
from cryptography.hazmat.primitives.serialization import PrivateFormat

from doubles.oci import COMPARTMENT, LOG_GROUP, PROJECT, SESSION_TOKEN, key_file, node_group
from real import containers, oci_sdk
from support import EXAMPLE, TINY_MODEL, final_weights, pytorch_python
from support.rigs.oci import Rig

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
        ("main: {", "ps: {replicas: 1}\n      main: {", "is for a tensorflow cluster"),
        ("SEED", "WORKSPACE, value: <bucket>}, {name: SEED", "'oci://<bucket>/' is not"),
        ("blockStorageSize: 200", "storageMount: [{src: s3://b, dest: d}]", "it is none of"),
        ("blockStorageSize: 200", "definedTags: {flat: 1}", "must be a mapping"),
    ):
        dtrain.write("train.yaml", TRAIN.replace(old, new))
        assert complaint in dtrain(*run, code=2).stderr
    assert not rig.cloud.requests and not (dtrain.project / "config.ini").exists()
    with pytest.raises(oci_sdk.Mismatch):
        oci_sdk.check_body("data_science", "CreateJobDetails", {**job, "shape": "misplaced"})


def test_mounts_tags_and_the_flags_of_ads_are_sent(dtrain, rig):
    more = """\
      storage_mount:
        - {src: oci://songs@acme/dawn chorus/, dest: data}
        - {src: "10.0.0.7:/scratch", dest: /opc/fast/}
      freeformTags: {a: 1, b: 2, c: 3, d: 4, e.f: 5}
      definedTags: {Finance: {CostCenter: 042}}
  cluster:"""
    dtrain.write("train.yaml", TRAIN.replace("  cluster:", more))
    (dtrain.folder / ".oci/config").rename(dtrain.project / "account")
    for bucket in "songs", "models":
        (rig.cloud.storage.folder / bucket).mkdir()
    rig.cloud.starts_jobs = False
    rig.cloud.resources = [
        ("PrivateIp", "ocid1.privateip.oc1..a", "10.0.0.7"),
        ("MountTarget", "ocid1.mounttarget.oc1..b", "ocid1.privateip.oc1..a"),
        ("Export", "ocid1.export.oc1..c", "/scratch"),
    ]
    run = ["opctl", "run", "-f", "train.yaml", "-reg", "iad.ocir.io/acme/song", "-nobuild"]
    run += ["--oci-config", "account", "--oci-profile", "DEFAULT", "--auth", "api_key"]
    run += ["--env-var", "WORKSPACE=models", "--env-var", "WORKSPACE_PREFIX=take/2"]
    done = dtrain(*run, "--job-name", "Mine", "--max-hours", 2)
    ((_, job),), (started,) = rig.cloud.definitions.items(), rig.cloud.own_jobs()
    assert [list(one.values()) for one in job["jobStorageMountConfigurationDetailsList"]] == [
        ["data", "OBJECT_STORAGE", "acme", "songs", "dawn chorus"],
        ["fast", "/opc", "FILE_STORAGE", "ocid1.mounttarget.oc1..b", "ocid1.export.oc1..c"],
        ["dtrain-results", "/mnt", "OBJECT_STORAGE", "acme", "models", "take/2"],
    ]
    assert job["definedTags"] == started.body["definedTags"] == {"Finance": {"CostCenter": "042"}}
    assert job["freeformTags"]["e.f"] == "5" and started.body["freeformTags"]["d"] == "4"
    assert "the tag e.f is on the job alone" in done.stderr
    assert job["displayName"] == "Mine"
    assert job["jobNodeConfigurationDetails"]["maximumRuntimeInMinutes"] == 120
    assert "IN_PROGRESS" in dtrain("status").stdout  # It remembers the account.
    dtrain.write("info.yaml", done.stdout)
    dtrain("opctl", "distributed-training", "cancel", "-f", "info.yaml")
    assert started.phase == "stopped"
    (_, job), _ = requests_in(dtrain(*run, "-r", "--env-var", "SYNC_ARTIFACTS=0").stdout)
    assert len(job["jobStorageMountConfigurationDetailsList"]) == 2


def test_parameter_servers_get_nodes_and_each_role_its_variables(dtrain, rig):
    roles = "".join(
        f"      {role}: {{replicas: {count}, config: {{env: [{{name: MINE, value: {role}}}]}}}}\n"
        for role, count in (("main", 1), ("worker", 2), ("ps", 1))
    )
    train = re.sub(r" +main: .*\n +worker: .*\n", roles, TRAIN)
    dtrain.write("train.yaml", train.replace("pytorch", "tensorflow").replace("train.py", "job.sh"))
    dtrain.write(
        "job.sh",
        """
        echo "$OCI__MODE $MINE $TF_CONFIG"
        touch "$CONTROL/$RANK"
        [[ $OCI__MODE = MAIN ]] || exec sleep 600
        until [ "$(ls "$CONTROL" | wc -l)" = 4 ]; do sleep 0.05; done""",
    )
    (control := dtrain.folder / "control").mkdir()
    run = ["opctl", "run", "-f", "train.yaml", "-reg", "iad.ocir.io/acme/song", "-nobuild"]
    dtrain(*run, "--env-var", f"CONTROL={control}")
    lines = re.findall(r"\[rank \d\] (\w+) (\w+) (.*)", dtrain("opctl", "watch").stdout)
    dtrain("wait")
    tasks = [(mode, mine, *json.loads(config)["task"].values()) for mode, mine, config in lines]
    assert sorted(tasks) == [
        ("MAIN", "main", "chief", 0),
        ("PS", "ps", "ps", 0),
        ("WORKER", "worker", "worker", 0),
        ("WORKER", "worker", "worker", 1),
    ]
    cluster = json.loads(lines[0][2])["cluster"]
    assert {role: len(hosts) for role, hosts in cluster.items()} == {
        "chief": 1,
        "worker": 2,
        "ps": 1,
    }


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
    assert job["jobConfigurationDetails"]["maximumRuntimeInMinutes"] == 90
    assert job["jobInfrastructureConfigurationDetails"]["jobInfrastructureType"] == "ME_STANDALONE"
    assert "with no log group" in done.stderr
    assert "OCI takes 2047" in dtrain(*launch, *SCRIPT, "--", "x" * 2048, code=2).stderr
    assert "--log-group" in dtrain(*launch, "--log", "ocid1.log.oc1..a", *SCRIPT, code=2).stderr
    rig.cloud.has_quota = False
    assert "ds-gpu-a10-count" in dtrain(*launch, *SCRIPT, code=1).stderr
    assert not rig.cloud.definitions


def test_without_a_log_group_a_job_still_ends_with_its_own_code(dtrain, rig):
    job = ["--image", "iad.ocir.io/acme/song:1", "--max-restarts", 0, "--", "sh", "-c"]
    job += ["echo for the record; exit 7"]
    assert "with no log group" in dtrain("launch", *rig.flags, *job, code=7).stderr
    (log,) = dtrain.project.glob("dtrain-results/*/dtrain-node-0.log")
    assert "r0] for the record\n" in log.read_text()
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
