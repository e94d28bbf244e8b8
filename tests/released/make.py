"""Has the build in $DTRAIN_BUILD write the archives in this folder. See README.md."""

import contextlib
import gzip
import io
import os
import shutil
import signal
import tarfile
import tempfile
from pathlib import Path

from doubles.gcs import Gcs
from released import AGENT_AT_A_FIXED_PATH, HERE
from support import Laptop, is_alive, leave_order, wait_for
from support.standalone import Nodes

SAVING = ["--style", "in-place", "--saves", 2, "--size", 10, "--pause", 0.1]
# The agent's own binary, and a cache of ports and keys that mean nothing elsewhere.
LEFT_OUT = {"bin", "clusters/default/routes"}


def pack(name, dtrain, folder):
    """An archive keeps what git would not: times, modes and empty folders."""

    def choose(member):
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        return None if member.name in LEFT_OUT else member

    plain = io.BytesIO()
    with tarfile.open(fileobj=plain, mode="w") as archive:
        for path in sorted(folder.iterdir()):
            archive.add(path, path.name, filter=choose)
    assert os.fsencode(dtrain.folder) not in plain.getvalue(), f"{name} names this machine's path"
    (HERE / f"{name}.tar.gz").write_bytes(gzip.compress(plain.getvalue(), mtime=0))


def cut_power(*pids):
    for order in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, order)
    wait_for(lambda: not any(map(is_alive, pids)), "the processes to end")


def processes_of_the_node(dtrain):
    return dtrain.json("status")["nodes"][0]["agent"]["pid"], dtrain.workers()[0]["pid"]


def tear_the_second_save(workspace, said):
    wait_for(lambda: "committed checkpoint" in said(), "the first version")
    leave_order(workspace, "tear")
    wait_for(lambda: "stuck in a save" in said(), "the torn save")
    assert (workspace / "ckpt/last").read_text() == "40\n.........."


def make_store(dtrain):
    flags = [flag for flag in dtrain.counter(*SAVING) if flag not in ("--script", "--")]
    with contextlib.closing(Nodes(dtrain)) as nodes:
        agent = nodes.start_alone(*flags, launcher=AGENT_AT_A_FIXED_PATH)
        tear_the_second_save(dtrain.project, agent.said)
    pack("store", dtrain, dtrain.project)


def make_bucket(dtrain):
    """Two versions, of which the newer has the folder checkpoint-40."""
    saving = ["--style", "folder", "--steps", 40, "--size", 10]
    with Gcs(dtrain.folder / "gcs", requires_auth=True) as gcs:
        gcs.buckets.add("bucket")
        dtrain.env.update(gcs.env, GOOGLE_APPLICATION_CREDENTIALS=str(gcs.service_account_file))
        flags = ["--provider", "local", "--checkpoint-store", "gs://bucket/run"]
        dtrain("launch", *flags, *dtrain.counter(*saving))
        for (_, name), data in gcs.objects.items():
            dtrain.write(f"objects/{name}", data)
    pack("bucket", dtrain, dtrain.project / "objects/run")


def make_node(dtrain):
    dtrain.rent_local(1)
    dtrain("deploy", *dtrain.counter(*SAVING))
    tear_the_second_save(
        dtrain.workspace(0), lambda: "".join(dtrain.events()) + dtrain("logs").stdout
    )
    cut_power(*processes_of_the_node(dtrain))
    pack("node", dtrain, dtrain.home)


def make_laptop(dtrain):
    counter = dtrain.counter("--style", "in-place", "--saves", 1, "--size", 10)
    launch = dtrain.start("launch", "--provider", "local", "--output", "out", *counter)
    cluster = dtrain.home / "clusters/default"
    copies = cluster / "run/checkpoints/contents"
    wait_for(lambda: any(not path.suffix for path in copies.glob("*")), "the laptop's copy")
    cut_power(launch.pid, *processes_of_the_node(dtrain))
    shutil.rmtree(dtrain.workspace(0).parent)
    run = cluster / "run/run.json"

    run.write_text(run.read_text().replace(str(dtrain.project), "@PROJECT@"))
    pack("laptop", dtrain, dtrain.home)


if __name__ == "__main__":
    for make in (make_store, make_bucket, make_node, make_laptop):
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.closing(Laptop(Path(folder))) as dtrain,
        ):
            make(dtrain)
