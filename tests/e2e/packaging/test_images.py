"""Projects, images and containers, with a real podman and a real registry."""

import json
import re
import shutil
import signal
import subprocess
import sys

import pytest

from doubles.oci import key_file
from support import BUILD, EXAMPLE, REPOSITORY, TINY_MODEL, final_weights, pytorch_python, wait_for

pytestmark = pytest.mark.quick

SHELL_DOCKERFILE = """\
FROM {base}
COPY .dtrain/dtrain-agent /usr/local/bin/
ARG CODE_DIR
COPY $CODE_DIR /code
"""
TOKEN = "correct-horse-battery-staple"


def test_init_overwrites_nothing(dtrain):
    dtrain.write("train.py", "mine")
    said = dtrain("init", "--framework", "dask").stdout
    assert "kept train.py" in said and "wrote Dockerfile" in said
    assert (dtrain.project / "train.py").read_text() == "mine"
    assert "wrote" not in dtrain("init", "--framework", "ray").stdout
    assert "framework: dask" in (dtrain.project / "dtrain.yaml").read_text()
    assert "try: tensorflow" in dtrain("init", "--framework", "tensorflw", code=2).stderr


@pytest.mark.static
def test_build_and_publish_remember_their_settings(dtrain, podman):
    dtrain.write("images/Dockerfile.x", SHELL_DOCKERFILE.format(base=podman.base_image()))
    dtrain.write("src/mark", "here")
    config = dtrain.write("config.ini", "; mine\n[other]\ntag = theirs\n")
    assert "names no registry" in dtrain("image", "publish", code=2).stderr
    repository = f"{podman.registry}/me/job"
    flags = ["-t", "1.0", "-reg", repository, "-df", "images/Dockerfile.x", "-s", "src"]
    assert dtrain("image", "build", *flags).stdout == f"{repository}:1.0\n"
    assert dtrain.json("image", "build", "-i")["image"] == f"{repository}:1.0_v_1"
    assert config.read_text().startswith("; mine\n[other]\ntag = theirs\n[main]\ntag = 1.0_v_1\n")
    dtrain("image", "publish")
    podman.run("rmi", f"{repository}:1.0", f"{repository}:1.0_v_1")
    assert podman.run("run", "--rm", f"{repository}:1.0_v_1", "cat", "/code/mark") == "here"

    assert "has not been built" in dtrain("image", "publish", "-t", "2", code=1).stderr
    assert "cannot be an image's tag" in dtrain("image", "build", "-t", "a b", code=2).stderr
    dtrain.write("images/Dockerfile.x", "FROM")
    dtrain("image", "build", "-i", code=1)
    assert "tag = 1.0_v_1\n" in config.read_text()


@pytest.mark.static
def test_keys_stay_out_of_an_image_unless_they_are_named(dtrain, podman):
    dtrain.write("Dockerfile", SHELL_DOCKERFILE.format(base=podman.base_image()))
    dtrain.write(".dockerignore", "scratch\r\n/.env\r\n!public.env\r\n")
    for name in "train.py", "scratch/big", "public.env", ".env", ".oci/config":
        dtrain.write(name, "A=1")
    dtrain.write("keys/my [api] key.txt", key_file())
    done = dtrain("image", "build")
    assert ".env, .oci, keys/my [api] key.txt;" in done.stderr
    inside = podman.run("run", "--rm", done.stdout.strip(), "find", "/code", "-type", "f")
    assert {name for name in inside.splitlines() if "/.d" not in name} == {
        "/code/Dockerfile",
        "/code/public.env",
        "/code/train.py",
    }


def test_docker_never_builds_beside_a_key_with_its_legacy_builder(dtrain):
    dtrain.write("bin/docker", '#!/bin/sh\n[ "$1" != build ] || echo $DOCKER_BUILDKIT >seen', 0o755)
    dtrain.env.update(PATH=f"{dtrain.project}/bin", DOCKER_BUILDKIT="0")
    dtrain.write("Dockerfile", "FROM scratch\nCOPY . /code\n")
    dtrain.write("key", key_file())
    dtrain("image", "build")
    assert (dtrain.project / "seen").read_text() == "1\n"


@pytest.mark.torch
def test_a_new_project_trains_in_containers_and_on_local_nodes(dtrain, podman):
    dtrain("init")
    dtrain("image", "build", "--build-arg", f"BASE={podman.base_image(pytorch_python())}")
    said = dtrain("launch", "-b", "local").stdout
    assert "[node 0] 2 workers have learnt the slope 3.000" in said
    assert (dtrain.project / "ckpt/last.pt").exists() and not podman.run("ps", "-aq")

    dtrain.env["PATH"] = f"{pytorch_python().parent}:{dtrain.env['PATH']}"
    said = dtrain(
        "launch", "--provider", "local", "--resume-from", "ckpt", "--", "--steps", 250
    ).stdout
    assert re.findall(r"step (\d+)/", said) == ["250"] and "2 workers have learnt" in said


@pytest.mark.static
def test_local_containers_get_data_and_secrets_and_stop_on_ctrl_c(dtrain, podman):
    (dtrain.folder / "set").mkdir()
    (dtrain.folder / "set/one").write_text("data")
    dtrain.env["API_KEY"] = "s3cret"
    flags = ["-b", "local", "-n", 2, "--image", podman.base_image(), "--max-restarts", 0]
    script = 'trap "echo saved; exit" TERM; echo $(cat set/one) $API_KEY $RANK; sleep 1000 & wait'
    launch = dtrain.start(
        "launch", *flags, "--data", "../set", "--secret", "API_KEY", "--", "sh", "-c", script
    )
    launch.wait_to_say(r"\[node (\d)\] data s3cret \1", 2)
    assert subprocess.run(["pgrep", "-f", "API_KEY=s3cret"]).returncode == 1
    launch.send_signal(signal.SIGINT)
    assert launch.finish(code=143).count("] saved") == 2
    dtrain("launch", *flags, "--", "sh", "-c", "exit $((RANK * 7))", code=7)
    assert not podman.run("ps", "-aq")


@pytest.mark.static
@pytest.mark.parametrize("signalled", [0, 1])
def test_local_containers_end_with_the_code_of_the_one_that_was_stopped(dtrain, podman, signalled):
    flags = ["-b", "local", "-n", 2, "--image", podman.base_image(), "--max-restarts", 0]
    launch = dtrain.start("launch", *flags, "--", "sh", "-c", "echo ready; exec sleep 1000")
    launch.wait_to_say("] ready", 2)
    (name,) = re.findall(rf"dtrain-\w+-{signalled}\b", podman.run("ps"))
    podman.run("kill", "--signal=TERM", name)
    assert "stopped on another node" in launch.finish(code=143)


@pytest.mark.static
def test_a_baked_agent_serves_a_coordinator_with_no_ssh(dtrain, podman):
    podman.run(
        "build", "-f", REPOSITORY / "docker/agent.Dockerfile", "-t", "dtrain-agent", BUILD / "bin"
    )
    baked = REPOSITORY / "docker/pytorch.Dockerfile"
    podman.run(
        "build",
        "-f",
        baked,
        "--build-arg",
        f"BASE={podman.base_image()}",
        "-t",
        "baked",
        baked.parent,
    )
    podman.run("network", "create", "nodes")
    for port in (7001, 7002):
        flags = [
            "-d",
            "--network=nodes",
            f"--publish=127.0.0.1:{port}:7071",
            f"--env=DTRAIN_TOKEN={TOKEN}",
        ]
        node = podman.run(
            "run", *flags, "--entrypoint=dtrain-agent", "baked", "serve", "--token"
        ).strip()
        wait_for(lambda node=node: "is serving" in podman.run("logs", node))

    rent = ["rent", "--provider", "agent", "127.0.0.1:7001", "127.0.0.1:7002"]
    assert "the token that they have" in dtrain(*rent, code=2).stderr
    dtrain.env["DTRAIN_TOKEN"] = TOKEN.upper()
    assert "and this DTRAIN_TOKEN" in dtrain(*rent, "--cluster", "wrong", code=1).stderr
    dtrain.env["DTRAIN_TOKEN"] = TOKEN
    dtrain(*rent)
    del dtrain.env["DTRAIN_TOKEN"]
    dtrain.deploy_shell("echo $RANK of $WORLD_SIZE [$DTRAIN_TOKEN] | tee result-$RANK")
    assert "1 of 2 []" in dtrain.finished_logs()
    assert "without SSH" in dtrain("ssh", 0, code=1).stderr
    dtrain("fetch", ".", "out")
    assert list(dtrain.project.glob("out/**/result-1"))
    dtrain.deploy_shell("sleep 1000")
    dtrain("destroy", "--discard", "-y")
    assert "sleep" not in podman.run("top", node)


@pytest.fixture
def emulated_text(dtrain, podman):
    """Yields the variable that leads a container on the network `nodes` to gs://bucket/text."""
    podman.run("network", "create", "--subnet=10.77.0.0/24", "nodes")
    emulator = [sys.executable, REPOSITORY / "tests/doubles/gcs_emulator.py", dtrain.folder / "gcs"]
    with subprocess.Popen(
        [*podman.enter, *emulator, "9023", "bucket", "text/input.txt", REPOSITORY / "README.md"],
        env=dtrain.env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as server:
        assert server.stdout.readline() == b"ready\n"
        yield "STORAGE_EMULATOR_HOST=http://10.77.0.1:9023"


@pytest.mark.torch
def test_a_published_image_trains_as_on_vertex_ai(dtrain, podman, emulated_text):
    shutil.copytree(EXAMPLE, dtrain.project, dirs_exist_ok=True)
    shutil.copy(REPOSITORY / "tests/workers/paced.py", dtrain.project)
    dtrain("init")
    base = f"BASE={podman.base_image(pytorch_python())}"
    image = dtrain(
        "image", "build", "--build-arg", base, "-reg", f"{podman.registry}/charlm", "--push"
    ).stdout.strip()
    podman.run("rmi", image)

    def start(name, pool):
        cluster = {"workerpool0": ["primary:2222"], "workerpool1": ["worker:2222"]}
        spec = json.dumps({"cluster": cluster, "task": {"type": pool, "index": 0}})
        container = [
            "-d",
            "--network=nodes",
            "--name",
            name,
            "-e",
            f"CLUSTER_SPEC={spec}",
            "-e",
            emulated_text,
        ]
        agent = ["--train_data_gcs", "gs://bucket/text", "paced.py", "--text", "/data/input.txt"]
        podman.run(
            "run", *container, image, *agent, *TINY_MODEL, "--steps", 1000, "--save-every", 10
        )

    def log(name):
        return subprocess.run(
            [*podman.enter, "podman", "logs", name],
            env=dtrain.env,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ).stdout

    start("worker", "workerpool1")
    wait_for(lambda: "data: 1 file" in log("worker"), "the worker to stage its data")
    start("primary", "workerpool0")
    wait_for(lambda: "step 20/" in log("primary"), "training", patience=120)
    podman.run("rm", "--force", "--time", 0, "worker")
    start("worker", "workerpool1")
    for name in ("primary", "worker"):
        podman.run("exec", name, "touch", "hurry")
    assert podman.run("wait", "primary", "worker").split() == ["0", "0"], log("primary")
    assert "node 0 of 2, by Vertex AI" in log("primary")
    assert int(re.search(r"resum\D+(\d+)", log("primary"))[1]) >= 10
    final_weights(log("primary") + log("worker"), ranks=2)
