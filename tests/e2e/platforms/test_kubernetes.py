"""A real control plane, whose pods a stand-in kubelet runs."""

import contextlib
import json
import re
import shutil
import subprocess
import zipfile

import pytest

from doubles.kubelet import GPU, MISSING_IMAGE
from support import (
    AGENT,
    EXAMPLE,
    REPOSITORY,
    TINY_MODEL,
    final_weights,
    pytorch_python,
    results_in,
    wait_for,
)
from support.portal import Portal
from support.rigs.kubernetes import RBAC, Rig

pytestmark = pytest.mark.xdist_group("kubernetes")

ONLY_ITS_RECORD = {"jobs", "pods"}
UNTIL_TOLD = "until [ -e finish ]; do sleep 0.05; done"


@pytest.fixture
def rig(dtrain, control_plane):
    with Rig(dtrain, control_plane) as rig:
        yield rig


def add_claim(rig, name):
    spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = rig.add("persistentvolumeclaims", {"metadata": {"name": name}, "spec": spec})
    folder = rig.kubelet.folder / f"pvc-{claim['metadata']['uid']}"
    wait_for(folder.exists, "the volume")
    return folder


def fetched(dtrain, folder="out"):
    found = results_in(dtrain.project / folder)
    return {name: data for name, data in found.items() if not name.startswith(".")}


def keeper_has_saved(rig, name):
    indexes = rig.pod("keeper-0").volumes["/var/dtrain/disk"].rglob("index")
    return any(name.encode() in index.read_bytes() for index in indexes)


def tensors_in(save):
    """Their bytes, by their numbers. The pickle beside them differs after any resume."""
    with zipfile.ZipFile(save) as archive:
        found = {name: archive.read(name) for name in archive.namelist() if "/data/" in name}
    assert found
    return found


def workspace(pod):
    return pod.volumes["/workspace"]


@pytest.mark.torch
def test_the_example_trains_to_torchruns_weights_though_its_pods_are_evicted(dtrain, rig):
    shutil.copytree(EXAMPLE, dtrain.project, dirs_exist_ok=True)
    shutil.copy(REPOSITORY / "tests/workers/paced.py", dtrain.project)
    script = [*map(str, ["--steps", 300, "--save-every", 10, *TINY_MODEL])]
    flags = [*rig.flags, "-n", 2, "--max-restarts", 0, "--settle", "200ms", "-o", "out"]
    launch = dtrain.start("launch", *flags, "--script", "paced.py", "--", *script)
    launch.wait_to_say("step 20/", patience=180)
    wait_for(lambda: keeper_has_saved(rig, "ckpt/latest.pt"), "a save at the keeper")
    rig.evict(rig.pod("-0"))
    resumed = int(launch.wait_to_say(r"resumed from step (\d+)", patience=180)[0])
    for pod in rig.pod("-0"), rig.pod("-1"):
        (workspace(pod) / "hurry").touch()
    launch.finish()
    assert 10 <= resumed < 300

    apart = dtrain.folder / "torchrun"
    apart.mkdir()
    torchrun = [pytorch_python(), "-m", "torch.distributed.run", "--standalone"]
    theirs = subprocess.check_output(
        [*torchrun, "--local-addr=127.0.0.1", "--nproc-per-node=2", EXAMPLE / "train.py", *script],
        cwd=apart,
        env={**dtrain.env, "GLOO_SOCKET_IFNAME": "lo"},
        text=True,
    )
    files = fetched(dtrain)
    assert set(files) == {"all-ranks.log", "ckpt/latest.pt", "hurry"}
    assert final_weights(files["all-ranks.log"].decode(), 2) == final_weights(theirs, 2)
    assert tensors_in(dtrain.project / "out/ckpt/latest.pt") == tensors_in(apart / "ckpt/latest.pt")
    wait_for(lambda: rig.kinds_left() == ONLY_ITS_RECORD, "all but the Job to go")


def test_text_and_secrets_arrive_as_they_are_and_all_comes_home(dtrain, rig):
    dtrain.write(
        "My_Job.with_a_name_longer_than_Kubernetes_allows.py",
        """
        import os, shutil, subprocess, sys
        rank = os.environ["RANK"]
        given = [*map(os.fsencode, sys.argv[1:]), os.environb[b"TEXT"], os.environb[b"API_KEY"]]
        open(f"given-{rank}", "wb").write(b"\\0".join(given))
        open("same", "w").write("on both")
        open("own", "w").write(rank)
        open(f"/tmp/elsewhere-{rank}", "w").write("kept")
        print("key", os.environ["API_KEY"], "shm", shutil.disk_usage("/dev/shm").total > 1 << 26)
        subprocess.run("./greet")
        for line in range(2000):
            print("line", line, "." * 40)
        """,
    )
    dtrain.write("bin/ü hello", "#!/bin/sh\necho hello from a link", 0o755)
    (dtrain.project / "greet").symlink_to("bin/ü hello")
    arguments = [b"$(HOME)", b"$$", b"", b"a 'b'\n\"c\"", b"\xff\xfe", b"--checkpoint-dir=."]
    dtrain.env["API_KEY"] = secret = "hunter2-$(HOME)-and-more"
    rig.kubelet.port.cuts += [("log", 1000), ("send", 30)]
    done = dtrain(
        *(
            "launch",
            *rig.flags,
            "-n",
            2,
            "-o",
            "out",
            "--cluster",
            "Team_A.",
            "--secret",
            "API_KEY",
        ),
        *("--env", "TEXT=$(PATH) $$", "--script", next(dtrain.project.glob("My_*")), "--"),
        *arguments,
    )
    assert not rig.kubelet.port.cuts
    given = b"\0".join([*arguments, b"$(PATH) $$", secret.encode()])
    files = fetched(dtrain)
    log = files.pop("all-ranks.log").decode()
    assert files == {
        **{f"given-{rank}": given for rank in (0, 1)},
        **{f"outside-workspace/tmp/elsewhere-{rank}": b"kept" for rank in (0, 1)},
        **{"same": b"on both", "own": b"0", "node-1/own": b"1"},
    }
    assert log.count("key *** shm True") == log.count("hello from a link") == 2
    later = dtrain("logs", "--cluster", "Team_A.").stdout
    for text in done.stdout, log, later:
        assert re.findall(r"rank 1\] line (\d+)", text) == [str(line) for line in range(2000)]

    # The kubelet has rotated most of that away.
    pod = next(pod for pod in rig.items("pods") if "keeper" not in pod["metadata"]["name"])
    ask = [*rig.plane.enter, "kubectl", "logs", pod["metadata"]["name"]]
    kept = subprocess.check_output(ask, env=dtrain.env, text=True)
    assert "line 1999 " in kept and "line 0 " not in kept
    shown = json.dumps([rig.items("jobs"), rig.items("pods")]) + (rig.faults / "calls").read_text()
    assert "hunter2" not in shown + done.stdout + done.stderr
    wait_for(lambda: rig.kinds_left() == ONLY_ITS_RECORD, "all but the Job to go")
    elsewhere = dtrain.sibling("other").like(dtrain)
    flags = [*rig.flags, "--cluster", "Team_A."]
    assert [job["state"] for job in elsewhere.json("jobs", *flags)] == ["succeeded"]
    assert f"fetched to {dtrain.project}/out on" in elsewhere("logs", *flags, code=1).stderr
    dtrain("destroy", *flags)
    wait_for(lambda: not rig.kinds_left(), "the Job to go")


def test_a_queued_job_outlasts_its_preemption_and_its_keeper_with_no_laptop(dtrain, rig):
    job = dtrain.counter("--style", "folder", "--save-on-term", "--save-every", 10**6)
    dtrain("launch", "-d", *rig.flags, "-n", 2, "--queue", "team-a", "--max-restarts", 0, *job)
    (made,) = rig.items("jobs")
    assert made["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "team-a"
    assert made["spec"]["suspend"]
    assert "Kueue to admit it from queue team-a" in dtrain("status").stdout
    rig.suspend(False)
    dtrain.wait_for_log("starts at 0", 2)
    wait_for(lambda: [worker["state"] for worker in dtrain.workers()] == ["running"] * 2)
    rig.evict(rig.pod("keeper-0"))
    rig.pod("keeper-0")
    dtrain.wait_for_log("starts at 0", 2)  # which its successor has too
    rig.suspend(True)
    wait_for(lambda: len(rig.items("pods")) == 1, "the nodes' pods to go")
    (saved,) = re.findall(r"saved (\d+)", dtrain("logs").stdout)
    rig.suspend(False)
    dtrain.wait_for_log(f"starts at {saved} from 3 files", 2)
    assert dtrain.json("stop")["job"]["state"] == "stopped"
    last = re.findall(r"saved (\d+)", dtrain("logs").stdout)[-1]
    assert "wait in the cluster" in dtrain("status").stdout and int(last) > int(saved)
    dtrain.sibling("other").like(dtrain)("destroy", *rig.flags)
    (folder,) = (dtrain.folder / "other/project/dtrain-results").glob("counter-*")
    for place in "", "checkpoint/":
        assert (folder / f"{place}ckpt/checkpoint-{last}/model.bin").read_text().startswith(last)
    wait_for(lambda: not rig.kinds_left(), "all to go")


def test_after_a_preemption_the_results_are_an_undisturbed_runs(dtrain, rig):
    script = f"""
        if [ -e save-1 ]; then echo resumed; mv save-1 save-2; exit; fi
        echo work >save-1; "$DTRAIN_AGENT" commit; echo early >/tmp/sample; {UNTIL_TOLD}"""
    launch = dtrain.start("launch", *rig.flags, "-o", "out", "--", "sh", "-c", script)
    first = rig.pod("-0")
    wait_for((first.root / "tmp/sample").exists, "the first pod's work")
    rig.suspend(True)
    wait_for(first.has_ended.is_set, "the first pod's end")
    disk = rig.pod("keeper-0").volumes["/var/dtrain/disk"]
    assert list(disk.rglob("node-0/save-1"))
    rig.suspend(False)
    assert "may be lost" not in launch.finish()
    files = fetched(dtrain)
    assert b"resumed" in files.pop("all-ranks.log")
    assert files == {"save-2": b"work\n", "outside-workspace/tmp/sample": b"early\n"}


def test_a_pod_that_runs_out_of_memory_is_tried_again_and_its_save_comes_home(dtrain, rig):
    flags = [*rig.flags, "--max-restarts", 1, "-o", "out"]
    launch = dtrain.start("launch", *flags, *dtrain.counter("--saves", 1))
    wait_for(lambda: keeper_has_saved(rig, "ckpt/last"), "a save at the keeper")
    rig.pod("-0").kill("OOMKilled")
    launch.wait_to_say("starts at 20 from")
    rig.pod("-0").kill("OOMKilled")
    said = launch.finish(137)
    assert "pod 0: it ran out of memory" in said and said.count("last lines may be lost") == 2
    assert fetched(dtrain)["checkpoint/ckpt/last"].startswith((b"20\n", b"40\n"))


def test_a_failure_has_the_scripts_code_and_a_time_limit_stops_a_job(dtrain, rig):
    script = f"echo so far >$RANK.txt; [ $RANK = 0 ] || exit 75; {UNTIL_TOLD}"
    flags = [*rig.flags, "--max-restarts", 0, "-o", "out"]
    dtrain("launch", *flags, "-n", 2, "--", "sh", "-c", script, code=75)
    assert fetched(dtrain)["1.txt"] == b"so far\n"
    assert len([pod for pod in rig.items("pods") if "keeper" not in pod["metadata"]["name"]]) <= 2
    dtrain("launch", "-d", *rig.flags, "--max-hours", 0.0005, "--", "sleep", "600")
    assert dtrain.json("wait", code=1)["job"]["state"] == "stopped"
    assert "time limit" in dtrain("status").stdout
    dtrain("destroy", "--discard")
    wait_for(lambda: rig.kinds_left() <= ONLY_ITS_RECORD, "its keeper to go")


def test_a_job_whose_keeper_has_lost_a_file_is_no_success_and_stays(dtrain, rig):
    ask = """
        import urllib.request
        host = open("/proc/1/cmdline").read().split("\\0")[3]
        try:
            urllib.request.urlopen(f"http://{host}/package")
        except OSError as error:
            print("with no key:", error)
        open("model", "w").write("weights")"""
    dtrain.write("ask.py", ask)
    dtrain("launch", "-d", *rig.flags, "--script", "ask.py")
    assert "with no key: HTTP Error 403" in dtrain.finished_logs()
    (model,) = rig.pod("keeper-0").volumes["/var/dtrain/disk"].rglob("node-0/model")
    model.rename(dtrain.folder / "model")
    for command in "fetch", "destroy":
        assert "not all results of node 0" in dtrain(command, code=1).stderr
    shutil.copy(dtrain.folder / "model", model)
    assert dtrain.json("fetch", "model", "one")["files"] == 1
    assert "statefulsets" in rig.kinds_left()
    dtrain("fetch", "-o", "out")
    assert fetched(dtrain)["model"] == b"weights"
    assert f"were fetched to {dtrain.project}/out" in dtrain("fetch").stderr


def test_a_volume_outlives_its_jobs_and_one_resumes_from_it(dtrain, rig):
    disk, data = add_claim(rig, "runs"), add_claim(rig, "datasets")
    (data / "words").write_text("mounted")
    flags = [*rig.flags, "--volume", "runs", "--mount", "datasets:/data", "-o", "out"]
    refusal = dtrain("launch", *flags, "--resume", *dtrain.counter(), code=1).stderr
    assert "no earlier job of this cluster has left a save" in refusal
    first = dtrain(
        "launch",
        *flags,
        "--then",
        "cp /data/words . && touch /data/left",
        *dtrain.counter("--steps", 5),
    )
    assert "also stay on volume runs" in first.stderr and fetched(dtrain)["words"] == b"mounted"
    assert (data / "left").exists() and not any("left" in name for name in fetched(dtrain))
    second = dtrain("launch", *flags, "--resume", *dtrain.counter("--steps", 9))
    assert "starts at 5 from" in second.stdout and fetched(dtrain)["result.txt"] == b"9\n"
    dtrain("destroy")
    assert len(rig.items("persistentvolumeclaims")) == 2
    assert len(list(disk.glob("dtrain-v1/default/*/results/node-0/result.txt"))) == 2


def test_saves_go_to_a_bucket_with_keys_that_are_secrets(dtrain, rig, s3):
    bucket = s3.new_bucket()
    rig.kubelet.shown_ports.append(s3.port)
    secrets = [word for name in s3.env for word in ("--secret", name)]
    flags = [*rig.flags, *secrets, "--checkpoint-store", f"s3://{bucket}/run", "-o", "out"]
    with contextlib.closing(Portal(s3.port, rig.plane.switch)):
        dtrain("launch", *flags, *dtrain.counter("--steps", 5))
    assert "run/dtrain-checkpoints/index" in s3.keys(bucket)
    files = fetched(dtrain)
    assert files["checkpoint/last"] == files["ckpt/last"]
    assert files["checkpoint.workspace/result.txt"] == files["result.txt"] == b"5\n"


def test_a_cluster_with_gpus_gives_each_pod_one_and_a_patch_applies(dtrain, rig, request):
    role = {"metadata": {"name": rig.namespace}}
    role["rules"] = [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]}]
    rig.plane.call("POST", f"{RBAC}/clusterroles", role)
    rig.plane.call("POST", f"{RBAC}/clusterrolebindings", rig.binding(rig.namespace))
    rig.await_right("list", "nodes")
    assert "no node has any now" in dtrain("launch", "--dry-run", *rig.flags, "--", "true").stderr
    taints = [{"key": key, "effect": "NoSchedule"} for key in (GPU, "spot")]
    rig.kubelet.add_node("with-gpus", 2, taints)
    request.addfinalizer(lambda: rig.plane.call("DELETE", "/api/v1/nodes/with-gpus"))
    dtrain.write(
        "patch.yaml",
        """
        spec:
          tolerations: [{key: spot, operator: Exists}]
          imagePullSecrets: [{name: our-registry}]
          containers: [{name: node, env: [{name: SITE, value: lab}]}]
        """,
    )
    flags = [*rig.flags, "--pod-patch", "patch.yaml", "--cpus", 1.5, "--memory", 2, "--disk", 7]
    dtrain("launch", "-d", *flags, "-n", 2, "--", "sh", "-c", "echo $SITE $(nvidia-smi -L)")
    assert dtrain.finished_logs().count("lab GPU 0: NVIDIA") == 2
    specs = {pod["spec"]["containers"][0]["name"]: pod["spec"] for pod in rig.items("pods")}
    assert specs["node"]["containers"][0]["resources"]["requests"] == {
        "cpu": "1500m",
        "memory": "2Gi",
        GPU: "1",
    }
    assert specs["keeper"]["nodeName"] != specs["node"]["nodeName"] == "with-gpus"
    assert specs["keeper"]["imagePullSecrets"] == [{"name": "our-registry"}]
    (claim,) = rig.items("persistentvolumeclaims")
    assert claim["spec"]["resources"]["requests"] == {"storage": "7Gi"}


def test_what_keeps_pods_from_starting_is_explained(dtrain, rig):
    refusal = dtrain("launch", *rig.flags, "--image", MISSING_IMAGE, "--", "true", code=1).stderr
    assert "nothing was started" in refusal and "ErrImagePull: failed to resolve" in refusal
    wait_for(lambda: not rig.kinds_left(), "all to go")

    dtrain("launch", "-d", *rig.flags, "--gpus", 8, "--", "true")
    wait_for(lambda: f"Insufficient {GPU}" in dtrain("status").stdout, "the scheduler's reason")
    dtrain("stop")

    quota = {"metadata": {"name": "team"}, "spec": {"hard": {f"requests.{GPU}": "1"}}}
    rig.add("resourcequotas", quota)
    wait_for(lambda: rig.items("resourcequotas")[0]["status"].get("used"), "the quota to count")
    dtrain("launch", "-d", *rig.flags, "--gpus", 2, "--", "true")
    wait_for(lambda: "exceeded quota: team" in dtrain("status").stdout, "the controller's reason")
    assert "still has a pod and a disk" in dtrain("destroy", "--yes").stderr


def test_a_launch_that_cannot_keep_files_or_is_interrupted_leaves_nothing(dtrain, rig):
    path = "/apis/storage.k8s.io/v1/storageclasses/standard"

    def make_default(word):
        notes = {"storageclass.kubernetes.io/is-default-class": word}
        rig.plane.call("PATCH", path, {"metadata": {"annotations": notes}})

    make_default("false")
    try:
        assert "--volume CLAIM" in dtrain("launch", *rig.flags, "--", "true", code=1).stderr
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        spec["storageClassName"] = ""
        rig.add("persistentvolumeclaims", {"metadata": {"name": "unbound"}, "spec": spec})
    finally:
        make_default("true")
    launch = dtrain.start("launch", *rig.flags, "--volume", "unbound", "--", "true")
    launch.wait_to_say("keeps the job's files: Unschedulable: .*unbound immediate")
    assert "its code has not arrived" in dtrain("status").stdout
    launch.terminate()
    assert "nothing was started" in launch.finish(1)
    wait_for(lambda: rig.kinds_left() == {"persistentvolumeclaims"}, "all but the claim to go")
    assert len(rig.items("persistentvolumeclaims")) == 1


def test_a_namespace_that_restricts_pods_needs_a_patch(dtrain, rig):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    rig.plane.call("PATCH", f"/api/v1/namespaces/{rig.namespace}", {"metadata": {"labels": labels}})
    refusal = dtrain("launch", *rig.flags, "--", "true", code=1).stderr
    assert "violates PodSecurity" in refusal and "--pod-patch" in refusal
    page = (REPOSITORY / "docs/reference/kubernetes.md").read_text()
    dtrain.write("patch.yaml", re.search(r"```yaml\n(.*?)```", page, re.S)[1])
    flags = [*rig.flags, "--pod-patch", "patch.yaml", "--setup", "echo set up >note"]
    assert "set up" in dtrain("launch", *flags, "--", "cat", "note").stdout


def test_a_job_stays_in_its_context_and_the_next_follows_kubectl(dtrain, rig):
    dtrain("launch", "-d", *rig.flags, "--queue", "team-a", "--", "true")
    config = json.loads(rig.config.read_text())
    config["contexts"].append({"name": "other", "context": {"cluster": "lab", "user": "me"}})
    rig.config.write_text(json.dumps({**config, "current-context": "other"}))
    assert dtrain.json("stop")["job"]["state"] == "stopped"
    assert "may still have a job" in dtrain("launch", *rig.flags, "--", "true", code=1).stderr
    dtrain("fetch")
    refusal = dtrain("launch", *rig.flags, "--", "true", code=1).stderr
    assert "--context other --namespace default" in refusal and "role `edit`" in refusal
    assert len(dtrain.json("jobs", *rig.flags, "--namespace", rig.namespace)) == 1

    (job,) = rig.items("jobs")
    newer = {"metadata": {"annotations": {"dtrain/format": "2"}}}
    rig.plane.call("PATCH", rig.path("jobs", job["metadata"]["name"]), newer)
    assert "upgrade dtrain" in dtrain("jobs", *rig.flags, "--context", "lab", code=1).stderr


def test_bad_input_is_refused_before_anything_is_made(dtrain, rig):
    dtrain.write("bad.yaml", "spec: [")
    for flags, complaint in [
        (["--context", "nowhere"], "no cluster is chosen"),
        (["--namespace", "a b"], "is no namespace"),
        (["--queue", "Team A"], "--queue takes a name"),
        (["--volume", "absent"], "no PersistentVolumeClaim 'absent'"),
        (["--mount", "datasets"], "--mount takes CLAIM:/PATH"),
        (["--mount", "datasets:/workspace/data"], "--mount cannot be in /workspace"),
        (["--image", "a b"], "names no image"),
        (["--pod-patch", "bad.yaml"], "--pod-patch"),
        (["--resume"], "nothing to go on from"),
    ]:
        assert complaint in dtrain("launch", *rig.flags, *flags, "--", "true", code=2).stderr
    assert not rig.kinds_left()
    dtrain.enter, dtrain.env["PATH"] = [], str(dtrain.project)
    assert "kubectl is not on the PATH" in dtrain("jobs", *rig.flags, code=1).stderr


def test_agents_find_each_other_in_an_indexed_job_of_the_users_own(rig):
    shutil.copy(AGENT, add_claim(rig, "tools"))
    service = {"clusterIP": "None", "selector": {"batch.kubernetes.io/job-name": "mine"}}
    rig.add("services", {"metadata": {"name": "peers"}, "spec": service})
    say = "echo rank $RANK of $WORLD_SIZE"
    container = {
        "name": "main",
        "image": "any",
        "command": ["/tools/dtrain-agent", "run", "--no-python", "sh", "-c", say],
        "env": [{"name": "NNODES", "value": "2"}],
        "volumeMounts": [{"name": "tools", "mountPath": "/tools"}],
    }
    pod = {"restartPolicy": "Never", "subdomain": "peers", "containers": [container]}
    pod["volumes"] = [{"name": "tools", "persistentVolumeClaim": {"claimName": "tools"}}]
    spec = {"completionMode": "Indexed", "completions": 2, "parallelism": 2}
    rig.add("jobs", {"metadata": {"name": "mine"}, "spec": {**spec, "template": {"spec": pod}}})
    wait_for(lambda: rig.items("jobs")[0]["status"].get("succeeded") == 2, "the Job's success")
    logs = {pod.hostname: pod.log for pod in rig.kubelet.pods.values()}
    assert b"rank 0 of 2\n" in logs["mine-0"] and b"rank 1 of 2\n" in logs["mine-1"]
