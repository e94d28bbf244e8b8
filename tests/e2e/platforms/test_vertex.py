"""Jobs on Vertex AI, against a double that holds each call to Google's schema."""

import json
import shutil

import pytest

from doubles.vertex import PROJECT, REGION, check_job
from doubles.vertex_schema import Method, Mismatch
from support import EXAMPLE, TINY_MODEL, final_weights, pytorch_python
from support.rigs.vertex import Rig

pytestmark = pytest.mark.quick

CREATE = "aiplatform.v1", "projects.locations.customJobs.create"
LAUNCH = ["launch", "--provider", "vertex", "--image", "gcr.io/p/song:1"]
SCRIPT = ["--script", "train.py"]


@pytest.fixture
def rig(dtrain):
    dtrain.write("train.py", "")
    with Rig(dtrain) as rig:
        yield rig


def plan(dtrain, *flags):
    """The URL and the body."""
    first, body = dtrain(*LAUNCH, "--dry-run", *flags, *SCRIPT).stdout.split("\n", 1)
    Method(*CREATE).check_request({}, json.loads(body))
    check_job(json.loads(body))
    return first.removeprefix("POST "), json.loads(body)


@pytest.mark.torch
def test_the_example_trains_on_two_nodes_and_another_laptop_fetches_it(dtrain, rig):
    shutil.copytree(EXAMPLE, dtrain.project, dirs_exist_ok=True)
    dtrain.env["PYTHON_EXEC"] = str(pytorch_python())
    rig.crowd()
    rig.cloud.log_page_size = 20
    rig.cloud.isolates = False  # The nodes must reach the bucket.
    rig.cloud.storage.buckets.add("bucket")
    keeping = ["--checkpoint-dir", "ckpt", "--checkpoint-store", "gs://bucket/bird song"]
    job = [*rig.order, "-n", 2, *keeping, *SCRIPT, "--", *TINY_MODEL, "--steps", 40]
    weights = final_weights(dtrain("launch", *rig.flags, *job).stdout, 2)
    other = dtrain.sibling("other")
    other.env.update(rig.cloud.env)
    assert final_weights(other("logs", *rig.flags).stdout, 2) == weights
    other("fetch", *rig.flags, "-o", "got")
    assert list((other.project / "got/checkpoint").rglob("*.pt"))
    assert list((other.project / "got/ckpt").rglob("*.pt")) and not rig.cloud.storage.own
    assert (rig.made(), rig.alive()) == (1, 0)


def test_text_arrives_as_typed_and_the_job_ends_with_its_own_code(dtrain, rig):
    words = ["$(CLOUD_ML_JOB_ID)", "$$", "$$$(X) $HOME", 'a "b" \\ é', ""]
    dtrain.write(
        "train.py",
        """
        import json, os, sys
        print(json.dumps([os.environ["TEXT"], *sys.argv[1:]]))
        sys.exit(7)""",
    )
    flags = [
        "--cluster",
        "Big.One",
        "--env",
        "TEXT=$(CLUSTER_SPEC)$$",
        "--max-restarts",
        0,
        "-n",
        3,
    ]
    done = dtrain("launch", *rig.flags, *rig.order, *flags, *SCRIPT, "--", *words, code=7)
    assert (
        json.dumps(["$(CLUSTER_SPEC)$$", *words]) in done.stdout
        and "3 workers on 3 nodes" in done.stderr
    )
    assert "Big.One" in dtrain("jobs", *rig.flags).stdout


def test_flags_become_worker_pools(dtrain, rig):
    flags = ["-n", 4, "--gpu", "l4", "--gpus", 2, "--spot", "--disk", 250, "--max-hours", 1.5]
    _, body = plan(dtrain, *flags, "--service-account", "nodes@p.iam.gserviceaccount.com")
    spec = body["jobSpec"]
    lead, others = spec["workerPoolSpecs"]
    assert lead == {**others, "replicaCount": "1"} and others["replicaCount"] == "3"
    assert list(lead["machineSpec"].values()) == ["g2-standard-24", "NVIDIA_L4", 2]
    assert lead["diskSpec"] == {"bootDiskSizeGb": 250}
    assert {"name": "DTRAIN_TOKEN", "value": "***"} in lead["containerSpec"]["env"]
    assert spec["scheduling"] == {"strategy": "SPOT", "timeout": "5400s"}
    assert spec["serviceAccount"].startswith("nodes@")
    for flags, machine in {
        "": ["n1-standard-4"],
        "--gpu A100 --vram 80": ["a2-ultragpu-1g", "NVIDIA_A100_80GB", 1],
        "--gpu Tesla_V100 --gpus 8": ["n1-standard-64", "NVIDIA_TESLA_V100", 8],
        "--gpu T4 --machine-type n1-highmem-8": ["n1-highmem-8", "NVIDIA_TESLA_T4", 1],
        "--machine-type a3-megagpu-8g": ["a3-megagpu-8g", "NVIDIA_H100_MEGA_80GB", 8],
        "--machine-type g4-standard-48 --gpu NVIDIA_RTX_PRO_6000": [
            "g4-standard-48",
            "NVIDIA_RTX_PRO_6000",
            1,
        ],
    }.items():
        (pool,) = plan(dtrain, *flags.split())[1]["jobSpec"]["workerPoolSpecs"]
        assert list(pool["machineSpec"].values()) == machine
    for flags, complaint in (
        (["--gpu", "RTX_4090"], "one of T4 (16 GB), L4"),
        (["--gpu", "T4", "--gpus", 3], "--gpus 1 or 2 or 4"),
        (["--gpu", "T4", "--machine-type", "a2-highgpu-2g"], "has 2 A100"),
        (["--region", "example.com/"], "is no region"),
        (["--env", "EMPTY="], "no empty variable"),
        (["--env", b"LATIN=\xe9"], "LATIN is not UTF-8"),
    ):
        assert complaint in dtrain(*LAUNCH, "--dry-run", *flags, *SCRIPT, code=2).stderr
    assert not rig.cloud.requests
    with pytest.raises(Mismatch, match="spot"):
        Method(*CREATE).check_request({}, {**body, "jobSpec": {**spec, "spot": True}})


def test_gpus_that_are_not_sold_on_demand_are_queued_for_or_reserved(dtrain, rig):
    reservation = "projects/p/zones/europe-west4-b/reservations/ours"
    for flags, strategy in {
        "--gpu H100": "FLEX_START",
        "--gpu H200": "FLEX_START",
        "--gpu H100 --gpus 8": "STANDARD",
        "--gpu H100 --spot": "SPOT",
        "--gpu L4 --flex-start --max-hours 168": "FLEX_START",
        "--gpu H100 --reservation any": "STANDARD",
        f"--gpu H100 --reservation {reservation}": "STANDARD",
    }.items():
        spec = plan(dtrain, *flags.split())[1]["jobSpec"]
        assert spec["scheduling"]["strategy"] == strategy
    assert spec["workerPoolSpecs"][0]["machineSpec"]["reservationAffinity"]["values"] == [
        reservation
    ]
    for flags, complaint in {
        "--gpu T4 --flex-start": "cannot be had with --flex-start",
        "--gpu H100 --max-hours 169": "at most 7 days",
        "--gpu L4 --spot --flex-start": "only one of",
        "--gpu L4 --reservation ours": "zones/ZONE",
    }.items():
        assert complaint in dtrain(*LAUNCH, "--dry-run", *flags.split(), *SCRIPT, code=2).stderr


def test_the_job_has_an_output_directory_and_on_spot_its_saves_are_stored(dtrain, rig):
    spec = plan(dtrain, "--spot", "--results-store", "gs://mine/songs/")[1]["jobSpec"]
    folder = spec["baseOutputDirectory"]["outputUriPrefix"]
    assert folder.startswith("gs://mine/songs/train-")
    assert {
        "--results-to=/gcs/mine",
        f"--results-below={folder.removeprefix('gs://mine/')}",
        "--checkpoint-dir=.",
        f"--checkpoint-store={folder}-checkpoints",
    } <= set(spec["workerPoolSpecs"][0]["containerSpec"]["args"])
    rig.cloud.starts_jobs = rig.cloud.may_act_as = False
    launch = ["launch", "-d", *rig.flags, *rig.order, *SCRIPT]
    said = dtrain(*launch, "--service-account", "nodes@p.iam.gserviceaccount.com", code=1).stderr
    assert "roles/iam.serviceAccountUser on nodes@p" in said
    dtrain(*launch)
    (job,) = rig.cloud.own_jobs()
    folder = job.body["jobSpec"]["baseOutputDirectory"]["outputUriPrefix"]
    rig.cloud.storage.put(*f"{folder}/model/saved.pb".removeprefix("gs://").split("/", 1), "mine")
    dtrain("fetch", "-o", "got")
    assert (dtrain.project / "got/model/saved.pb").read_text() == "mine"


def test_the_project_and_region_are_found_as_gcloud_finds_them(dtrain, rig):
    def place(*flags):
        return plan(dtrain, *flags)[0].split("/")[5:8:2]

    assert place() == [PROJECT, "us-central1"]
    gcloud = dtrain.folder / ".config/gcloud"
    (gcloud / "configurations").mkdir(parents=True)
    (gcloud / "active_config").write_text("work\r\n")
    settings = "[core]\r\nproject = acme.com:old \r\n[compute]\r\nregion = asia-east1\r\n"
    (gcloud / "configurations/config_work").write_text(settings, "utf-8-sig")
    assert place() == ["acme.com:old", "asia-east1"]
    dtrain.env.update(GOOGLE_CLOUD_PROJECT="set", CLOUD_ML_REGION="us-west1")
    assert place() == ["set", "us-west1"]
    assert place("--project", "typed", "--region", REGION) == ["typed", REGION]
    del dtrain.env["GOOGLE_APPLICATION_CREDENTIALS"]
    assert "application-default login" in dtrain("jobs", *rig.flags, code=1).stderr


@pytest.mark.slow
def test_a_quota_is_explained_and_a_job_that_is_listed_late_is_kept_once(dtrain, rig):
    launch = ["launch", *rig.flags, *rig.order, "--detach", *SCRIPT]
    rig.cloud.starts_jobs = rig.cloud.has_quota = False
    said = dtrain(*launch, code=1).stderr
    assert "nvidia_t4_gpus" in said and "trying again" not in said and rig.made() == 0
    rig.cloud.has_quota = True
    rig.lose_next_create_reply()
    rig.cloud.listing_lag = 4
    dtrain(*launch)
    assert (rig.made(), rig.alive()) == (2, 1)
