"""--data and --checkpoint-store under a coordinator."""

import contextlib
import random
import re
import shutil

import pytest

from doubles.hub import Hub
from doubles.web import Reply, Server, ranged
from support import files_in, wait_for

pytestmark = pytest.mark.quick

FILES = {"large.bin": random.Random(2).randbytes(9 * 2**20), "deep/a b": b"small", "empty": b""}


def write_data(dtrain, folder="data-set"):
    for name, data in FILES.items():
        dtrain.write(f"{folder}/{name}", data)


def stored_on_nodes(dtrain):
    return b"".join(files_in(dtrain.home / "clusters/default/local").values())


def test_a_laptops_folder_leaves_it_once_and_is_neither_code_nor_result(dtrain):
    write_data(dtrain, "sets/mine")
    dtrain.rent_local(3)
    flags = ["--data", "sets/mine", "--setup", "test -f sets/mine/large.bin"]
    said = dtrain.deploy_shell("echo 1 >sets/mine/made", *flags).stderr
    assert "staged 27 MiB in all, of which 9.0 MiB came from this laptop" in said
    assert "code: 0 files" in said
    dtrain("wait")
    for node in range(3):
        assert files_in(dtrain.workspace(node) / "sets/mine") == FILES | {"made": b"1\n"}

    shutil.rmtree(dtrain.workspace(0) / "sets")
    assert "9.0 MiB in all, of which 0 B came" in dtrain.deploy_shell("true", *flags).stderr
    dtrain("wait")
    dtrain("destroy", "--output", "out")
    assert not [name for name in files_in(dtrain.project / "out") if "large" in name]


@pytest.mark.sanitized
def test_a_replacement_takes_the_data_from_a_peer_and_checks_it(dtrain, run):
    write_data(dtrain)
    # As it was staged, before what the job changed in it is restored.
    run.launch(2, "--data", "data-set:/data", "--setup", "cp -r /data /var/staged")
    (dtrain.project / "data-set/large.bin").unlink()
    run.machine(0).host.path("/data/deep/a b").write_text("SMALL")
    run.delete(run.machine(1))
    run.wait_for_starts(4)
    assert files_in(run.machine(1).host.path("/var/staged")) == FILES
    assert "deep/a b: its checksum is wrong" in run.finish()


def test_another_laptop_replaces_a_node_with_only_its_peers_data(dtrain, run):
    write_data(dtrain)
    run.launch(2, "--data", "data-set")
    run.process.kill()
    shutil.rmtree(dtrain.project / "data-set")
    _, run.process = run.supervise_elsewhere()
    run.process.wait_to_say("supervising job")
    run.delete(run.machine(0))
    run.process.wait_to_say("attempt 2: starting")
    assert files_in(run.machine(0).host.path("/workspace/data-set")) == FILES
    run.finish()


def test_a_large_upload_is_priced_before_renting(dtrain, vast):
    vast.add_offer()
    with dtrain.write("set/large", b"").open("wb") as file:
        file.truncate(150_000_000)
    said = dtrain("launch", "--dry-run", "--data", "set", "--", "true").stderr
    assert re.search(r"143 MiB of data takes about 1m at 20 Mbit/s \(a guess\).* \$0\.0\d", said), (
        said
    )
    assert "cannot open it" in dtrain("launch", "--data", "sets", "--", "true", code=1).stderr
    assert "holds the code" in dtrain("launch", "--data", ".", "--", "true", code=2).stderr
    assert not vast.instances


@pytest.fixture
def keyless_nodes(dtrain):
    """Ask for it before any fixture that gives the laptop its keys."""
    dtrain.rent_local(2)


def test_nodes_fetch_from_s3_without_the_users_keys(dtrain, keyless_nodes, s3):
    bucket = s3.new_bucket()
    for name, data in FILES.items():
        s3.put(bucket, f"set/{name}", data)
    said = dtrain.deploy_shell("env", "--data", f"s3://{bucket}/set").stderr
    assert "of which 0 B came from this laptop" in said
    assert files_in(dtrain.workspace(1) / "set") == FILES
    assert s3.secret_key not in dtrain.finished_logs()
    assert s3.secret_key.encode() not in stored_on_nodes(dtrain)


@pytest.mark.parametrize("login", ["service_account_file", "authorized_user_file"])
def test_nodes_get_signed_urls_or_a_narrow_token_for_gcs(dtrain, keyless_nodes, gcs, login):
    dtrain.env["GOOGLE_APPLICATION_CREDENTIALS"] = str(getattr(gcs, login))
    for name, data in FILES.items():
        gcs.put("bucket", f"set/{name}", data)
    dtrain.deploy_shell("true", "--data", "gs://bucket/set")
    assert files_in(dtrain.workspace(1) / "set") == FILES
    users = {proof for _, path, proof in gcs.requests if "?prefix=" in path}
    nodes = {proof for _, path, proof in gcs.requests if "large.bin" in path}
    assert users and nodes and not users & nodes


def test_a_gated_model_reaches_the_nodes_and_its_token_does_not(dtrain):
    dtrain.rent_local(2)
    with Hub() as hub:
        hub.add_repo("me/model", FILES, access="gated")
        dtrain.env.update(hub.env, HF_TOKEN=hub.token)
        said = dtrain.deploy_shell("true", "--data", "hf://me/model").stderr
    assert "of which 5 B came from this laptop" in said
    assert files_in(dtrain.workspace(1) / "model") == FILES
    assert hub.token.encode() not in stored_on_nodes(dtrain)


def test_a_node_tells_what_the_source_answered_and_what_it_waits_for(dtrain):
    answers = []

    def respond(request):
        is_the_laptop = request.headers["Range"] == "bytes=0-0"
        return ranged(request, b"data", {}) if is_the_laptop or not answers else answers.pop(0)

    dtrain.rent_local(1)
    with contextlib.closing(Server(respond)) as server:
        flags = ["--data", f"{server.endpoint}/file"]
        answers += [Reply(400, {"error": "Not from there"})] * 2
        assert "Not from there (HTTP 400)" in dtrain.deploy_shell("true", *flags, code=1).stderr
        answers += [Reply(429, b"", {"Retry-After": 2})]
        said = dtrain.deploy_shell("true", *flags).stderr
    assert re.search("node 0: waiting .* for the source's rate limit", said)
    assert (dtrain.workspace(0) / "file").read_bytes() == b"data"


def launch_counter(dtrain, store, steps, *flags, code=0):
    counter = dtrain.counter("--style", "shards", "--steps", steps, "--pause", 0.01)
    done = dtrain(
        "launch",
        "--provider",
        "local",
        "-n",
        2,
        "--checkpoint-store",
        store,
        *flags,
        *counter,
        code=code,
    )
    return done.stdout + done.stderr


def test_a_new_cluster_goes_on_from_the_bucket(dtrain, s3):
    bucket = s3.new_bucket()
    store = f"s3://{bucket}/run"
    assert "access to it ends in 167h59m" in launch_counter(dtrain, store, 30)
    assert "--resume to go on" in launch_counter(dtrain, store, 50, code=1)
    assert launch_counter(dtrain, store, 50, "--resume").count("starts at 30 from 2 files") == 2
    assert "starting afresh would replace" in launch_counter(dtrain, store, 1, "--fresh", code=1)
    dtrain("data", "pull", store, "pulled")
    pulled = files_in(dtrain.project / "pulled")
    assert {name: data[:3] for name, data in pulled.items()} == {
        "shard-0": b"50\n",
        "shard-1": b"50\n",
    }
    assert "in the way" in dtrain("data", "pull", store, "pulled", code=1).stderr

    blocks = [key for key in s3.keys(bucket) if "block" in key and s3.get(bucket, key)]
    assert len(blocks) == 2
    newest = next(key for key in blocks if s3.get(bucket, key).startswith(b"50\n"))
    s3.put(bucket, newest, s3.get(bucket, newest).replace(b"..", b"::"))
    said = launch_counter(dtrain, store, 60, "--resume")
    assert "in the bucket is unusable" in said and re.search("starts at [34]0 from 2 files", said)
    assert "starts at 60" in launch_counter(dtrain, store, 61, "--resume")


def test_an_unchanged_file_is_not_sent_to_the_bucket_again(dtrain, gcs):
    script = """head -c 2000000 /dev/zero >ckpt/base
        for step in 1 2 3 4; do echo $step >ckpt/step; "$DTRAIN_AGENT" commit
            until [ -e "$0/go-$step" ]; do sleep 0.05; done
        done"""
    flags = ["--checkpoint-dir", "ckpt", "--settle", "off", "--checkpoint-store", "gs://bucket/run"]
    dtrain.rent_local(1)
    dtrain("deploy", *flags, "--", "sh", "-c", script, dtrain.folder)

    def puts(name):
        return [path for method, path, _ in gcs.requests if method == "PUT" and name in path]

    for step in range(1, 5):
        wait_for(lambda step=step: len(puts("/index")) > step, "the next index")
        (dtrain.folder / f"go-{step}").touch()
    dtrain("wait")
    assert sum(map(len, gcs.objects.values())) < 2_100_000
    dtrain("data", "pull", "gs://bucket/run", "pulled")
    assert files_in(dtrain.project / "pulled") == {"base": bytes(2_000_000), "step": b"4\n"}
    dtrain("destroy", "--discard")  # while the bucket is there


@pytest.mark.slow
def test_a_supervisor_renews_a_token_that_runs_out(dtrain, gcs):
    dtrain.env["GOOGLE_APPLICATION_CREDENTIALS"] = str(gcs.authorized_user_file)
    gcs.tokens.lifetime = 6
    counter = dtrain.counter()
    launch = dtrain.start(
        "launch", "--provider", "local", "--checkpoint-store", "gs://bucket/run", *counter
    )

    def tokens_used():
        return {
            proof for method, path, proof in gcs.requests if method == "POST" and "block-" in path
        }

    wait_for(lambda: len(tokens_used()) >= 3, "new tokens")
    (dtrain.workspace(0) / "finish").touch()
    assert re.search(r"ends in [\d.]+s, unless a supervisor is awake", launch.finish())


def test_a_short_lived_token_is_not_fetched_anew_for_every_url(dtrain, gcs):
    dtrain.env["GOOGLE_APPLICATION_CREDENTIALS"] = str(gcs.authorized_user_file)
    gcs.tokens.lifetime = 230  # less than the margin by which a long-lived one is renewed
    dtrain.rent_local(1)
    dtrain.deploy_shell("true", "--checkpoint-dir", "ckpt", "--checkpoint-store", "gs://bucket/run")
    assert [path for _, path, _ in gcs.requests].count("/v1/token") == 1
    dtrain("destroy", "--discard", "--yes")  # while the bucket is there


def test_a_bucket_that_cannot_be_written_is_found_before_renting(dtrain, s3):
    dtrain.env["AWS_SECRET_ACCESS_KEY"] = "wrong"
    assert "HTTP 403" in launch_counter(dtrain, f"s3://{s3.new_bucket()}", 1, code=1)
    assert "neither s3:// nor gs://" in launch_counter(dtrain, "ckpt", 1, code=2)
    assert not (dtrain.home / "clusters/default/local").exists()
