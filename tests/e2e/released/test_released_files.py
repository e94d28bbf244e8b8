"""Stores, buckets and running jobs that the released build left behind."""

import pytest

from released import AGENT_AT_A_FIXED_PATH, unpack
from support import files_in

pytestmark = pytest.mark.quick

STORE = "gs://bucket/run"


def saved(step):
    return f"{step}\n..........\n{step}\n".encode()


def test_an_agent_goes_on_from_the_store_and_not_from_the_torn_folder(dtrain, nodes, namespaces):
    unpack("store", dtrain.project)
    assert (dtrain.project / "ckpt/last").read_bytes() == b"40\n.........."
    flags = ["--checkpoint-dir", "ckpt", "--resume-args", "--resume {checkpoint}"]
    script = ["counter.py", "--style", "in-place", "--size", 10, "--steps", 23]
    said = nodes.start_alone(*flags, *script, launcher=AGENT_AT_A_FIXED_PATH).finish()
    assert "told to resume from /mnt/ckpt/last\n" in said and "starts at 20 from 1 files" in said
    assert files_in(dtrain.project / "ckpt") == {"last": saved(23)}


@pytest.fixture
def bucket(dtrain, gcs):
    unpack("bucket", dtrain.folder / "objects")
    for name, data in files_in(dtrain.folder / "objects").items():
        gcs.put("bucket", f"run/{name}", data)


def test_a_bucket_is_pulled_as_it_always_was(dtrain, bucket):
    dtrain("data", "pull", STORE, "pulled")
    parts = ["model.bin", "optimizer.bin", "state.json"]
    assert files_in(dtrain.project / "pulled") == {
        f"checkpoint-40/{part}": saved(40) for part in parts
    }


def test_a_new_cluster_goes_on_from_the_bucket_and_adds_to_it(dtrain, bucket):
    counter = dtrain.counter("--style", "folder", "--size", 10, "--steps", 43)
    done = dtrain("launch", "--provider", "local", "--checkpoint-store", STORE, *counter)
    assert "starts at 40 from 3 files" in done.stdout
    dtrain("data", "pull", STORE, "pulled")
    models = (dtrain.project / "pulled").rglob("model.bin")
    assert {path.parent.name: path.read_bytes() for path in models} == {"checkpoint-43": saved(43)}


def test_a_nodes_job_goes_on_from_its_last_whole_save(dtrain):
    unpack("node", dtrain.home)
    assert (dtrain.workspace(0) / "ckpt/last").read_bytes() == b"40\n.........."
    waiting = dtrain.start("wait")
    dtrain.wait_for_log("starts at 20 from 1 files")
    dtrain.wait_for_log("saved 40")
    (dtrain.workspace(0) / "finish").touch()
    waiting.finish()
    assert "stuck in a save" in dtrain("logs").stdout, "the first attempt's log"
    dtrain("fetch", "--output", "out")
    assert (dtrain.project / "out/ckpt/last").read_bytes() in (saved(40), saved(60))


@pytest.fixture
def launched(dtrain):
    unpack("laptop", dtrain.home)
    run = dtrain.home / "clusters/default/run/run.json"
    run.write_text(run.read_text().replace("@PROJECT@", str(dtrain.project)))


def test_a_launch_goes_on_from_the_laptops_copy(dtrain, launched):
    supervisor = dtrain.start("supervise")
    supervisor.wait_to_say("starts at 20 from 1 files")
    supervisor.wait_to_say("saved 40")
    (dtrain.workspace(0) / "finish").touch()
    supervisor.finish()
    assert (dtrain.project / "out/ckpt/last").read_bytes() == saved(40)


def test_the_laptops_copy_comes_home_when_the_provider_lists_no_machine(dtrain, launched):
    (dtrain.home / "clusters/default/local/000000.json").unlink()
    assert "its machines have all gone" in dtrain("supervise", code=1).stderr
    for folder in ("ckpt", "ckpt.committed"):
        assert (dtrain.project / "out" / folder / "last").read_bytes() == saved(20)
