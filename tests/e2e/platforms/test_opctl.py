"""The commands and files of Oracle's `ads opctl`."""

import json
import re
import shlex

import pytest

from support import pytorch_python

pytestmark = pytest.mark.quick

TRAIN = """\
kind: distributed
apiVersion: v1.0
shared: &shared
  env: [{name: NCCL_DEBUG, value: WARN}]
spec:
  infrastructure:
    spec: {displayName: birdsong, shapeName: VM.GPU.A10.2}
  cluster:
    kind: PYTORCH
    spec:
      image: "@image"
      workDir: oci://runs@acme/birdsong
      config:
        <<: *shared
      main: {name: lead, replicas: 1}
      worker: {name: follower, replicas: 2}
  runtime:
    spec:
      entryPoint: fit.py
      args: [--epochs, 012, "--rate 1e-3"]
      env:
        - name: SEED
          value: 7
"""
CONFIG = "[main]\ntag = a_v_09\nregistry = iad.ocir.io/acme/birds\ndockerfile = DUMMY_PATH\n"


def plan(dtrain, *flags, train=TRAIN, code=0):
    dtrain.write("train.yaml", train)
    done = dtrain("opctl", "run", "-f", "train.yaml", "-b", "local", "--dry-run", *flags, code=code)
    return done.stderr if code else done.stdout.splitlines()


def test_a_train_file_becomes_a_command(dtrain):
    dtrain.write("config.ini", CONFIG)
    (dtrain.folder / ".oci").mkdir()
    lines = plan(dtrain)
    arguments = [line.removeprefix("argument: ") for line in lines if line.startswith("argument")]
    assert arguments == [
        "--opctl",
        "--framework=pytorch",
        "/code/fit.py",
        "--epochs",
        "012",
        "--rate",
        "1e-3",
    ]
    assert {"nodes: 3", "env: NCCL_DEBUG=WARN", "env: SEED=7", "dockerfile: Dockerfile"} <= set(
        lines
    )
    assert f"mount: {dtrain.folder}/.oci:/home/oci_dist_training/.oci" in lines
    dtrain.write("config.ini", CONFIG.replace("\n", " \r\n").encode("utf-8-sig"))
    assert plan(dtrain, train=TRAIN.replace("\n", "\r\n").encode("utf-16")) == lines
    assert (dtrain.project / "config.ini").read_bytes().startswith(b"\xef\xbb\xbf")


def test_arguments_are_split_as_oracles_images_split_them(dtrain):
    items = [
        '--name "two words"',
        """'{"a": [1, 2]}'""",
        "#fff",
        '"\\$x',
        'y"',
        "a\\ b",
        "''",
        "$(z)",
    ]
    lines = plan(dtrain, train=TRAIN.replace('[--epochs, 012, "--rate 1e-3"]', json.dumps(items)))
    arguments = [line.removeprefix("argument: ") for line in lines if line.startswith("argument")]
    assert arguments[3:] == shlex.split(" ".join(items))


def test_every_setting_that_is_not_read_is_named(dtrain):
    train = TRAIN.replace("displayName", "subnetID: a, logGroup: b, displayName")
    train = train.replace("  env: [{", "  startOptions: [--nthreads 2]\n  env: [{")
    train = train.replace("name: follower", "image: other").replace("SEED", "MAX_NP")
    dtrain.write("train.yaml", train)
    said = dtrain("opctl", "run", "-f", "train.yaml", "-b", "local", "-r").stderr
    assert re.findall(r"(\S+) is not read", said) == [
        "shared",
        "spec.infrastructure.spec.logGroup",
        "spec.cluster.spec.config.startOptions",
        "spec.cluster.spec.worker.image",
    ]
    assert "the nearest key is logGroupId" in said and "only the script sees MAX_NP" in said


@pytest.mark.parametrize(
    ("image", "flags", "expected"),
    [
        ('"@image"', [], "iad.ocir.io/acme/birds:a_v_09"),
        ('"@default"', ["-i"], "iad.ocir.io/acme/birds:a_v_10"),
        ('"@image"', ["-i", "-t", "1.0"], "iad.ocir.io/acme/birds:1.0_v_1"),
        ('"@image"', ["-i", "-nobuild", "-nopush"], "iad.ocir.io/acme/birds:a_v_09"),
        ("host:5000/repo", [], "host:5000/repo:latest"),
        ("host/repo:3", ["-reg", "other/repo", "--auto_increment"], "other/repo:3_v_1"),
    ],
)
def test_the_image_is_named_as_ads_names_it(dtrain, image, flags, expected):
    dtrain.write("config.ini", CONFIG)
    assert plan(dtrain, *flags, train=TRAIN.replace('"@image"', image))[0] == f"image: {expected}"


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("kind: distributed", "kind: job", "line 1: kind must be distributed"),
        ("PYTORCH", "mpi", "line 9: spec.cluster.kind must be pytorch"),
        ("replicas: 2", "replicas: two", "line 16: spec.cluster.spec.worker.replicas must be"),
        ("      entryPoint: fit.py\n", "", "spec.runtime.spec.entryPoint is missing"),
        (
            "entryPoint: fit.py",
            "entryPoint: a\n      entryPoint: b",
            "line 20: entryPoint is given twice",
        ),
        ("          value: 7\n", "", "needs a variable's name and a value"),
        ("  runtime:\n", "  runtime:\n    type: git\n", "takes its code from elsewhere"),
        ("  env: [{name: NCCL_DEBUG, value: WARN}]", "  <<: *shared", "goes round in a circle"),
        ('"@image"', "@image", "line 11"),
        ("--epochs", "it's", "has a quote that is not closed"),
        ("[--epochs,", "[" * 20, "nested deeper than the limit of 16"),
    ],
)
def test_a_file_that_cannot_be_run_is_explained(dtrain, old, new, complaint):
    assert complaint in plan(dtrain, train=TRAIN.replace(old, new), code=2)


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ("tag = 1\n", "must stand below a line [main]"),
        ("[main]\ntag = 1\ntag = 2\n", "tag is given twice"),
        ("[main]\ntag\n", "line 2 is neither"),
        ("[main]\ndtrain_format = 2\n", "upgrade dtrain"),
    ],
)
def test_a_config_file_that_cannot_be_read_is_explained(dtrain, config, complaint):
    dtrain.write("config.ini", config)
    assert complaint in plan(dtrain, code=1)


@pytest.mark.torch
def test_the_four_commands_work_in_order(dtrain, podman):
    training = ["opctl", "distributed-training"]
    dtrain(*training, "init", "--framework", "pytorch")
    dockerfile = dtrain.project / "oci_dist_training_artifacts/pytorch/v1/Dockerfile"
    base = podman.base_image(pytorch_python())
    dockerfile.write_text(dockerfile.read_text().replace("${BASE}", base))
    repository = f"{podman.registry}/acme/job"
    dtrain(*training, "build-image", "-t", "1", "-reg", repository, "-df", dockerfile, "-s", ".")
    assert (
        dtrain(*training, "publish-image", "-image", f"{repository}:1").stdout
        == f"{repository}:1\n"
    )
    done = dtrain("opctl", "run", "-f", "train.yaml", "-b", "local", "-i")
    assert "1 workers have learnt the slope 3.000" in done.stdout
    assert "tag = 1_v_1" in (dtrain.project / "config.ini").read_text()
