"""Oracle's guide to distributed training, step by step, with real containers as OCI's nodes."""

import shutil

import pytest

from doubles import nvidia_smi
from doubles.oci import COMPARTMENT, LOG_GROUP, PROJECT
from real import containers
from support import files_in
from support.rigs.oci import Rig

DOCKERFILE = "oci_dist_training_artifacts/horovod/v1/docker/pytorch.cpu.Dockerfile"
# As in Oracle's, conda's base is on the PATH, and only bash's start-up files go further.
IMAGE = """\
FROM {base}
COPY image/ /
ENV PATH=/miniconda/bin:$PATH OCI__SYNC_DIR=/opt/ml
WORKDIR /etc/datascience/horovod
ENTRYPOINT ["/etc/datascience/horovod/run.sh"]
ARG CODE_DIR=.
COPY ${{CODE_DIR}} /code
"""
FILES = {
    "miniconda/bin/python": "#!/bin/sh\necho No module named horovod; exit 1\n",
    "miniconda/envs/env/bin/python": '#!/bin/sh\nshift; exec sh "$@"\n',
    "root/.bash_profile": ". ~/.bashrc\n",
    "root/.bashrc": "PATH=/miniconda/envs/env/bin:$PATH\n",
    "etc/passwd": "root:x:0:0:root:/root:/bin/bash\n",
}
SCRIPT = """\
echo "$OCI__MODE is $HOROVOD_RANK of $HOROVOD_SIZE, with [$2]"
mkdir -p $OCI__SYNC_DIR/artifacts /home/datascience/outputs
echo saved > $OCI__SYNC_DIR/artifacts/rank-$HOROVOD_RANK.pt
echo elsewhere > /home/datascience/outputs/notes
"""
TRAIN = f"""\
kind: distributed
apiVersion: v1.0
spec:
  infrastructure:
    kind: infrastructure
    type: dataScienceJob
    spec:
      projectId: {PROJECT}
      compartmentId: {COMPARTMENT}
      logGroupId: {LOG_GROUP}
      shapeName: VM.Standard2.4
  cluster:
    kind: HOROVOD
    spec:
      image: "@image"
      workDir: oci://runs@acme/songs/
      config:
        env:
          - {{name: SYNC_ARTIFACTS, value: 1}}
      main: {{name: worker-main, replicas: 1}}
      worker: {{name: worker-0, replicas: 1}}
  runtime:
    kind: python
    spec:
      entryPoint: /code/train.py
      args: [--name, '"two words"']
      env:
"""


@pytest.fixture
def rig(dtrain):
    if reason := containers.unavailable():
        pytest.skip(reason)
    with containers.Podman(dtrain.folder / "podman") as podman, Rig(dtrain) as rig:
        dtrain.env.update(podman.env, DTRAIN_CONTAINER_ENGINE="podman")
        rig.cloud.podman = podman
        yield rig


def write_image(dtrain, podman, files):
    root = dtrain.project / "image"
    containers.add_program(root, shutil.which("bash"))
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
        (root / name).chmod(0o755)
    dtrain.write(DOCKERFILE, IMAGE.format(base=podman.base_image()))


def test_the_horovod_guide_carries_over(dtrain, rig):
    training, run = ["opctl", "distributed-training"], ["opctl", "run", "-f", "train.yaml"]
    assert f"wrote {DOCKERFILE}" in dtrain(*training, "init", "-f", "horovod-pytorch").stdout
    write_image(dtrain, rig.cloud.podman, FILES)
    dtrain.write("train.py", SCRIPT)
    dtrain.write("train.yaml", TRAIN)
    repository = f"{rig.cloud.podman.registry}/acme/song"
    dtrain(*training, "build-image", "-t", "1", "-reg", repository, "-df", DOCKERFILE, "-s", ".")

    assert "MAIN is 0 of 1, with [two words]" in dtrain(*run, "-b", "local", "-nobuild").stdout
    (local,) = (dtrain.project / "dtrain-results").iterdir()
    assert files_in(local) == {"artifacts/rank-0.pt": b"saved\n"}

    (bucket := rig.cloud.storage.folder / "runs").mkdir()
    dtrain(*training, "publish-image", f"{repository}:1")
    assert "warning" not in dtrain(*run, "--dry-run").stderr
    dtrain.write("info.yaml", info := dtrain(*run, "-nobuild").stdout)
    ids = dict(line.split(": ") for line in info.splitlines())
    shutil.rmtree(dtrain.home)
    assert ids["mainJobRunId"] in dtrain(*training, "show-config", "-f", "info.yaml").stdout
    assert (
        "WORKER is 1 of 2, with [two words]" in dtrain("opctl", "watch", ids["mainJobRunId"]).stdout
    )
    assert ids["results"] == f"oci://runs@acme/songs/{ids['id']}"
    assert (bucket / "songs" / ids["id"] / "node-1/artifacts/rank-1.pt").read_text() == "saved\n"
    dtrain("fetch", *rig.flags, "-o", "got")
    assert set(files_in(dtrain.project / "got")) == {
        "all-ranks.log",
        "artifacts/rank-0.pt",
        "artifacts/rank-1.pt",
        "outside-workspace/home/datascience/outputs/notes",
    }


def test_a_driver_that_is_only_mounted_is_found_and_a_profile_does_not_lose_the_images_path(
    dtrain, rig
):
    """Debian's /etc/profile sets the PATH anew."""
    nvidia_smi.install(dtrain.project / "image/usr/local/nvidia/bin", [{}] * 2)
    files = {
        "etc/profile": "PATH=/usr/local/bin:/usr/bin:/bin\n",
        "usr/local/bin/python": FILES["miniconda/bin/python"],
        "miniconda/bin/python": FILES["miniconda/envs/env/bin/python"],
        "usr/local/nvidia/lib64/libcuda.so.1": "",
    }
    write_image(dtrain, rig.cloud.podman, files)
    dtrain.write("train.py", 'echo "$WORLD_SIZE workers load from $LD_LIBRARY_PATH"')
    image = dtrain("opctl", "distributed-training", "build-image", "-df", DOCKERFILE).stdout.strip()
    job = ["--image", image, "--machine-type", rig.two_gpus, "--script", "train.py"]
    done = dtrain("launch", *rig.flags, *rig.order, *job)
    assert "2 workers load from /usr/local/nvidia/lib64" in done.stdout
