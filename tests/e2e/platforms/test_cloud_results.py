"""What a job at Vertex AI or OCI writes outlives its containers."""

import shutil
import subprocess

import pytest

from doubles import nvidia_smi
from support import results_in, wait_for
from support.rigs import oci, vertex

WRITE = """\
#!/bin/bash
mkdir -p "shards/of all"
echo "$RANK" > "shards/of all/é $RANK"
echo same > config.json
echo "node $RANK" > metrics.txt
[[ $RANK = 1 ]] || { seq 1000 > model.pt; ln -s model.pt best.pt; ln -s shards latest; : > empty; }
"""


@pytest.fixture(params=[oci, vertex], ids=["oci", "vertex"])
def rig(request, dtrain, namespaces):
    with request.param.Rig(dtrain) as rig:
        yield rig


def fetched(folder):
    return {name: data.decode() for name, data in results_in(folder).items() if ".log" not in name}


def test_with_no_flag_every_nodes_files_come_home_from_any_laptop(dtrain, rig):
    dtrain.write("job.sh", WRITE)
    rig.cloud.storage.broken_downloads = 2
    job = ["launch", *rig.flags, *rig.order, "-n", 2, "--script", "job.sh"]
    done = dtrain(*job, "-o", "../out")
    model = "".join(f"{number + 1}\n" for number in range(1000))
    expected = {
        "shards/of all/é 0": "0\n",
        "shards/of all/é 1": "1\n",
        "config.json": "same\n",
        "metrics.txt": "node 0\n",
        "node-1/metrics.txt": "node 1\n",
        "model.pt": model,
        "best.pt": model,
        "empty": "",
    }
    assert fetched(dtrain.folder / "out") == expected
    assert "made the bucket dtrain-results-" in done.stderr
    assert "left out of the results: latest" in done.stdout + done.stderr
    shutil.rmtree(dtrain.home)
    dtrain("fetch", *rig.flags, "shards", "../part")
    assert set(fetched(dtrain.folder / "part")) == {"shards/of all/é 0", "shards/of all/é 1"}
    assert "not among the results" in dtrain("fetch", *rig.flags, "shard", code=1).stderr

    rig.lose_result("node-1/config.json")
    assert "not all results of node 1" in dtrain("fetch", *rig.flags, code=1).stderr
    rig.cloud.starts_jobs = False
    assert "made the bucket" not in dtrain(*job, "--detach").stderr


def test_a_stopped_job_keeps_what_it_saves_as_it_stops(dtrain, rig):
    script = "trap 'echo last > save; exit 1' TERM; echo ready; while :; do sleep 0.1; done"
    dtrain("launch", "-d", *rig.flags, *rig.order, "--", "sh", "-c", script)
    dtrain.wait_for_log("[rank 0] ready")
    dtrain("destroy", "-y", "-o", "../out")
    assert fetched(dtrain.folder / "out") == {"save": "last\n"}


def test_no_job_starts_whose_results_would_be_lost(dtrain, rig):
    def launch(*flags, code):
        return dtrain(
            "launch", "-d", *rig.flags, *rig.order, *flags, "--", "true", code=code
        ).stderr

    assert "cannot read" in launch("--results-store", rig.missing_bucket, code=1)
    assert "bucket: 's3://b/x' is not" in launch("--results-store", "s3://b/x", code=2)
    said = launch("--checkpoint-dir", "c", "--checkpoint-store", "oci://b@n/x", "--dry-run", code=2)
    assert "neither s3:// nor gs://" in said and "--results-store oci://b@n/x" in said
    rig.forbid_buckets()
    assert "--results-store none" in launch(code=1)
    assert rig.made() == 0
    launch("--results-store", "none", code=0)
    assert rig.made() == 1


def test_a_job_on_a_gpu_machine_does_not_train_without_its_gpus(dtrain, rig):
    job = ["launch", *rig.flags, *rig.order, "--machine-type", rig.two_gpus, "--max-restarts", 0]
    script = ["--", "sh", "-c", "echo trains among $WORLD_SIZE"]
    for flags in [], ["--nproc-per-node", 2]:
        done = dtrain(*job, *flags, *script, code=1)
        assert "the job asked for GPUs" in done.stderr and "] trains" not in done.stdout
    tools = nvidia_smi.install(dtrain.folder / "tools", [{}] * 2).parent
    dtrain.env["PATH"] += f":{tools}"
    dtrain.env.pop("CUDA_VISIBLE_DEVICES", None)
    assert "[rank 1] trains among 2" in dtrain(*job, *script).stdout


def test_results_are_copied_as_the_job_runs_and_a_failure_to_is_the_jobs(dtrain, nodes):
    bucket = dtrain.folder / "bucket"
    flags = ["--results-to", bucket, "--results-below", "job", "--results-every", "1s"]
    await_file = "until [ -e ../{} ]; do sleep 0.05; done"
    steps = ["echo 1 > save-1", await_file.format("on"), "echo 2 > save-2", "rm save-1"]
    steps += [await_file.format("end"), "mkdir final", "echo 3 > final/model"]
    command = [*flags, "--no-python", "sh", "-c", "; ".join(steps)]
    assert "no bucket for the results is mounted" in nodes.start_alone(*command).finish(1)
    bucket.mkdir()
    agent, kept = nodes.start_alone(*command), bucket / "job/node-0"
    wait_for((kept / "save-1").exists, "the first save's copy")
    (dtrain.folder / "on").touch()
    wait_for(lambda: not (kept / "save-1").exists(), "the first save to give way")
    assert (kept / "save-2").read_text() == "2\n"
    (kept / "final").write_text("in the way")
    (dtrain.folder / "end").touch()
    assert "not all results of node-0 are kept" in agent.finish(1)
    assert not list((bucket / "job/dtrain-v1").iterdir())


def test_vertexs_lead_waits_until_the_others_have_copied_theirs(dtrain, nodes):
    marks = dtrain.folder / "bucket/dtrain-v1"
    marks.mkdir(parents=True)
    (marks / "node-1.open").touch()
    spec = '{"cluster": {"workerpool0": ["localhost:1"]}, "task": {"type": "workerpool0"}}'
    lead = nodes.start_alone("--results-to", marks.parent, "--no-python", "true", CLUSTER_SPEC=spec)
    wait_for((marks / "node-0.whole.0.0").exists, "the lead's own mark")
    with pytest.raises(subprocess.TimeoutExpired):
        lead.wait(1)
    (marks / "node-1.open").unlink()
    lead.finish()
