"""Input far past each documented limit is refused by name, and within a cap on memory.

agent/test_lying_agent.py has the limits on what a node says.
"""

import contextlib
import functools
import gzip
import os
import re
import socket
import struct
import subprocess
from pathlib import Path

import pytest

from doubles.web import Reply, Server
from support import AGENT, wait_for
from support.memory_cap import MIB, USUAL_MIB, cap_command, capped

ENDLESS = Path("/dev/zero")
DEPLOY = ["deploy", "--provider", "local", "--script", "train.py"]
LAUNCH = ["launch", "--provider", "local", "--script", "train.py"]
RAY_FILE = ["rent", "-f", "input"]
OPCTL = ["opctl", "run", "-b", "local", "--dry-run", "-f", "input"]
PCLUSTER = ["pcluster", "create", "--region", "us-east-1", "--dry-run", "-f", "input"]
PULL = ["data", "pull", "s3://bucket/folder", "pulled"]
AWS_KEYS = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "key", "AWS_REGION": "us-east-1"}

NESTED = "a: " + "[" * 100_000
RAY_HEAD = "provider: {type: aws, region: us-east-1}\nhead_node: {InstanceType: g5.xlarge}\n"
ALIASED = f"long: &a {'x' * 100_000}\nsetup_commands: [{'*a,' * 40_000}]\n"


def assert_refused(dtrain, arguments, cause, mib=USUAL_MIB):
    with capped(dtrain, mib):
        done = dtrain(*arguments, code=None)
    assert done.returncode in (1, 2) and re.search(cause, done.stderr), done.stderr[-2000:]


def place(path, contents):
    """A path is linked to, and a number is the size of a file that takes no room."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(contents, Path):
        path.symlink_to(contents)
    elif isinstance(contents, int):
        path.touch()
        os.truncate(path, contents)
    else:
        path.write_text(contents)


# The file, what it holds, the command that reads it, and the cause that is given.
FILES = {
    "job-file": ("input", ENDLESS, [*LAUNCH, "-f", "input"], "input is larger .* 256"),
    "job-file-depth": ("input", NESTED, [*LAUNCH, "-f", "input"], "deeper than the limit of 8"),
    "job-file-aliases": ("input", ALIASED, [*LAUNCH, "-f", "input"], "aliases .* not supported"),
    "ray-file": ("input", ENDLESS, RAY_FILE, "input is larger .* 256"),
    "ray-file-depth": ("input", NESTED, RAY_FILE, "deeper than the limit of 16"),
    "ray-file-aliases": ("input", RAY_HEAD + ALIASED, RAY_FILE, "more than 256 aliases"),
    "ray-file-workers": ("input", RAY_HEAD + f"min_workers: {10**12}", RAY_FILE, "below 1024"),
    "train-file": ("input", ENDLESS, OPCTL, "input is larger .* 256"),
    "train-file-depth": ("input", NESTED, OPCTL, "deeper than the limit of 16"),
    "train-file-aliases": ("input", ALIASED, OPCTL, "more than 256 aliases"),
    "pcluster-file": ("input", ENDLESS, PCLUSTER, "input is larger .* 256"),
    "pcluster-file-depth": ("input", NESTED, PCLUSTER, "deeper than the limit of 16"),
    "env-file": ("input", ENDLESS, [*DEPLOY, "--env-file", "input"], "input is larger .* 256"),
    "secret": ("input", "A=" + "x" * 250_000, [*DEPLOY, "--env-file", "input"], "A is longer"),
    "dtrainignore": (".dtrainignore", 2**40, DEPLOY, "dtrainignore is larger .* 1.0 MiB"),
    "gitignore": (".gitignore", 2**40, DEPLOY, "gitignore is larger .* 1.0 MiB"),
    "code-depth": ("d/" * 200 + "file", "", DEPLOY, "over the limit of 64 levels"),
    "config-ini": ("config.ini", ENDLESS, ["image", "build"], "config.ini is larger .* 1.0 MiB"),
    "aws-profile": ("../.aws/config", ENDLESS, PULL, "config is larger .* 1.0 MiB"),
}


@pytest.mark.parametrize("limit", FILES)
def test_a_file_far_past_its_limit_is_refused(dtrain, limit):
    name, contents, arguments, cause = FILES[limit]
    dtrain.write("train.py", "")
    place(dtrain.project / name, contents)
    assert_refused(dtrain, arguments, cause)


@pytest.mark.parametrize(
    ("variable", "arguments"),
    [
        ("AWS_SHARED_CREDENTIALS_FILE", PULL),
        ("GOOGLE_APPLICATION_CREDENTIALS", ["data", "pull", "gs://bucket/folder", "pulled"]),
        ("RAY_AUTH_TOKEN_PATH", ["jobs", "--provider", "ray"]),
        ("OCI_CLI_CONFIG_FILE", ["jobs", "--provider", "oci"]),
    ],
)
def test_endless_credentials_are_refused(dtrain, variable, arguments):
    dtrain.env.update({variable: str(ENDLESS), "RAY_ADDRESS": "http://127.0.0.1:1"})
    assert_refused(dtrain, arguments, f"{ENDLESS} is larger than the limit")


def test_an_endless_record_of_a_cluster_is_refused(dtrain):
    place(dtrain.home / "clusters/default/cluster.json", ENDLESS)
    assert_refused(dtrain, ["status"], "cluster.json is larger than the limit of 16", mib=64)


FLAGS = {
    "nodes": (["rent", "--provider", "local", "-n", 10**12], "from 1 to 1024"),
    "named-hosts": (["rent", "--provider", "ssh", *["127.0.0.1:1"] * 2000], "at most 1024 nodes"),
    "launched-nodes": ([*LAUNCH, "-n", f"1:{10**12}"], "1024"),
    "workers": ([*DEPLOY, "--nproc-per-node", 10**12], "from 1 to 256"),
    "restarts": ([*DEPLOY, "--max-restarts", 10**12], "--max-restarts is at most"),
    "grace": ([*DEPLOY, "--grace", "100000h"], "--grace is at most 24h"),
    "number": ([*DEPLOY, "--log-limit", "9" * 1000], "--log-limit"),
    "hours": ([*LAUNCH, "--max-hours", 10**12], "--max-hours is at most 1000000"),
    "kept": ([*DEPLOY, "--checkpoint-dir", "c", "--keep-checkpoints", 10**12], "1 to 100"),
    "data-sets": ([*DEPLOY, *["--data=."] * 1000], "--data may be given 64 times"),
    "metrics": ([*DEPLOY, *["--metric=a=(.)"] * 1000], "--metric may be given 8 times"),
    "metric-pattern": ([*DEPLOY, "--metric=a=" + "(" * 50_000], "at most 32 and 256"),
    "metric-counts": ([*DEPLOY, "--metric=a=((.{999}){999}){999}"], "counts .* not supported"),
    "query": (["search", "num_gpus>1 " * 5000], "query.* 4"),
    "cluster-name": (["status", "--cluster", "x" * 50_000], "up to 32 letters"),
    "port": (["serve", "--port", 10**12], "at most 65535"),
}


@pytest.mark.parametrize("limit", FLAGS)
def test_a_flag_far_past_its_limit_is_refused(dtrain, limit):
    dtrain.write("train.py", "")
    assert_refused(dtrain, *FLAGS[limit])


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"SLURM_STEP_NODELIST": "n[0-999999999][0-999999999]"}, "may have 1024 names"),
        ({"SLURM_STEP_NODELIST": "n" + "[1]" * 10_000}, "up to 255 characters"),
        ({"CLUSTER_SPEC": "[" * 50_000}, "CLUSTER_SPEC.*depth"),
    ],
    ids=["hosts", "host-name", "cluster-spec"],
)
def test_a_platforms_list_of_nodes_far_past_its_limit_is_refused(dtrain, variables, cause):
    command = [*cap_command(), AGENT, "run", "--no-python", "true"]
    env = {**dtrain.env, **variables}
    done = subprocess.run(command, env=env, cwd=dtrain.project, capture_output=True, text=True)
    assert done.returncode == 2 and re.search(cause, done.stderr), done.stderr


def streaming(head, piece):
    """Writes until dtrain hangs up."""

    def respond(request):
        request.wfile.write(head)
        while True:
            request.wfile.write(piece)

    return respond


def always(body, status=200, **headers):
    return lambda request: Reply(status, body, headers)


@functools.cache
def gzipped_zeros():
    return gzip.compress(bytes(33 * MIB), compresslevel=1)


def gzip_bomb(request):
    return Reply(200, gzipped_zeros(), {"Content-Encoding": "gzip"})


def endless_pages(request):
    return Reply(200, {"instances": [], "next_token": os.urandom(8).hex()})


def s3_listing(inside):
    return always(b"<ListBucketResult>" + inside + b"</ListBucketResult>")


OK = b"HTTP/1.1 200 OK\r\n"
VAST = ["status", "--provider", "vast"]
PULL_FILE = ["data", "pull", "{endpoint}/file", "pulled"]
ENTITIES = b'<!DOCTYPE a [<!ENTITY b "ha">]><ListBucketResult>&b;</ListBucketResult>'

# What the server does, the command that asks it, and the cause that is given.
REPLIES = {
    "vast-gzip-bomb": (gzip_bomb, VAST, "over the limit of 32 MiB"),
    "vast-pages": (endless_pages, VAST, "has not ended after 400 pages"),
    "s3-endless": (streaming(OK + b"\r\n", bytes(MIB)), PULL, "over the limit of 32 MiB"),
    "s3-interim-replies": (
        streaming(b"", b"HTTP/1.1 100 Continue\r\nA: " + b"x" * 60_000 + b"\r\n\r\n"),
        PULL,
        "headers are over the limit",
    ),
    "s3-depth": (s3_listing(b"<a>" * 10**5 + b"</a>" * 10**5), PULL, "not answer as S3 does"),
    "s3-elements": (s3_listing(b"<a/>" * 10**6), PULL, "not answer as S3 does"),
    "s3-entities": (always(ENTITIES), PULL, "not answer as S3 does"),
    "redirects": (always(b"", 302, Location="/again"), PULL_FILE, "redirects more than 10 times"),
}


@pytest.mark.parametrize("limit", REPLIES)
def test_a_reply_far_past_its_limit_is_refused(dtrain, limit):
    respond, arguments, cause = REPLIES[limit]
    with contextlib.closing(Server(respond)) as server:
        dtrain.env.update(AWS_KEYS, VAST_API_KEY="key")
        dtrain.env.update(VAST_URL=server.endpoint, AWS_ENDPOINT_URL=server.endpoint)
        arguments = [word.format(endpoint=server.endpoint) for word in arguments]
        assert_refused(dtrain, arguments, cause, mib=128)


def test_a_capped_agent_outlasts_a_crowd_of_strangers(dtrain):
    with capped(dtrain, 256):  # each of the 128 that it keeps has a stack of 1 MiB
        agent = dtrain.rent_local(1)[0]["agent"]
    address, log = ("127.0.0.1", agent["stream_port"]), dtrain.state(0) / "agent.log"
    with contextlib.ExitStack() as crowd:
        # A stranger can go through the handshake, as only the first frame shows that it has no key.
        handshake = b"dtrain1\x01" + os.urandom(32) + bytes(24)
        first = crowd.enter_context(socket.create_connection(address))
        first.sendall(handshake + struct.pack("<I", 2**31 - 1))
        wait_for(lambda: "outside the limit of 1024" in log.read_text(), "the refusal")
        for _ in range(600):
            crowd.enter_context(socket.create_connection(address))
        dtrain.deploy_shell("true")
    assert dtrain.json("status")["nodes"][0]["agent"]["pid"] == agent["pid"]


def test_a_capped_agent_outlasts_an_endless_line(dtrain):
    with capped(dtrain, 32):
        agent = dtrain.rent_local(1)[0]["agent"]
        dtrain.deploy_shell(f"head -c {64 * MIB} /dev/zero; echo; echo end", "--log-limit", "1M")
        assert dtrain.finished_logs("--tail", 1) == "[rank 0] end\n"
    assert dtrain.json("status")["nodes"][0]["agent"]["pid"] == agent["pid"]
