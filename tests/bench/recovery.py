"""On the vast double: dtrain's own share of a recovery, and a checkpoint's copy beside rsync's."""

import contextlib
import os
import random
import statistics
import tempfile
import time
from pathlib import Path

from doubles.vast import FakeVast
from support import Laptop, wait_for
from support.spot import Run, offer_machines

ROUNDS = 5
BOOT_SECONDS = (20, 30)  # Long enough for dtrain to have slowed its polling.
SAVER = """echo "began at $(date +%s.%N)"
[ $RANK != 0 ] || { head -c 1000000 /dev/urandom >ckpt/model; "$DTRAIN_AGENT" commit; }
exec sleep 1000"""
COPIER = """while [ $RANK = 0 ]; do
    if [ -e next ]; then mv next ckpt/model; "$DTRAIN_AGENT" commit; fi; sleep 0.01
done; exec sleep 1000"""
KEEPING = ["--checkpoint-dir", "ckpt", "--settle", "off"]
CACHE = "/root/.dtrain/nodes/vast/checkpoints"


@contextlib.contextmanager
def market():
    """In memory, as a disk's mood would swamp the difference."""
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as folder,
        FakeVast(Path(folder) / "vast") as vast,
    ):
        dtrain = Laptop(Path(folder))
        dtrain.use_vast(vast)
        try:
            yield dtrain, vast
        finally:
            dtrain.close()


def show(name, seconds):
    print(f"{name:44} {statistics.median(seconds):5.2f}  ({min(seconds):.2f}-{max(seconds):.2f})")


def recover(run, slot, silently):
    """Seconds from the preemption until the last worker has begun, less the new machine's boot."""
    vast, victim = run.vast, run.machine(slot)
    begun, rented = len(run.process.wait_to_say("began at")), len(vast.instances)
    for offer in vast.offers.values():
        offer.behaviour.boot_delay = random.uniform(*BOOT_SECONDS)
    if silently:
        victim.router.configure(online=False)
    lost_at = time.time()
    vast.preempt(victim.id)
    vast.wait_until(lambda: len(vast.instances) > rented)
    rented_at = time.time()
    vast.wait_running(max(vast.instances), timeout=60)
    booted_at = time.time()
    began_at = max(map(float, run.process.wait_to_say(r"began at ([\d.]+)", begun + 3)))
    run.process.wait_to_say("committed checkpoint", begun // 3 + 1)
    wait_for(lambda: all(holds_a_copy(run.machine(one)) for one in range(3)))
    return rented_at - lost_at + began_at - booted_at


def holds_a_copy(machine):
    return any(machine.host.path(f"{CACHE}/contents").glob("*"))


def measure_recoveries():
    with market() as (dtrain, vast):
        offer_machines(vast, 5)
        run = Run(dtrain, vast)
        run.process = dtrain.start("launch", "-n", 3, "--spot", *KEEPING, "--", "sh", "-c", SAVER)
        run.process.wait_to_say("committed checkpoint")
        print(
            f"\ndtrain's share of replacing one of 3 nodes: seconds, median and range of {ROUNDS}"
        )
        for name, silently in (("its connections are reset", False), ("it goes silent", True)):
            time.sleep(2)  # For the copies, so that no machine needs winning back.
            show(name, [recover(run, turn % 3, silently) for turn in range(ROUNDS)])


def moment_of(condition):
    while not condition():
        time.sleep(0.005)
    return time.time()


def copy_with_dtrain(source, target, sequence):
    """Seconds to hash it and copy it aside, and then to get it to the other node."""
    contents = target.host.path(f"{CACHE}/contents")
    known = set(contents.glob("*"))
    began_at = time.time()
    source.host.path("/workspace/fresh").rename(source.host.path("/workspace/next"))
    committed_at = moment_of(lambda: any(source.host.path(CACHE).glob(f"versions/*{sequence}")))
    whole_at = moment_of(lambda: any(not path.suffix for path in set(contents.glob("*")) - known))
    return committed_at - began_at, whole_at - committed_at


def copy_with_rsync(dtrain, target):
    ssh = f"ssh -i /tmp/key -p {target.public_port(22)} -o StrictHostKeyChecking=no"
    rsync = f"rsync -a -e '{ssh}' fresh {target.address}:/workspace/by-rsync"
    timed = f"date +%s.%N; {rsync} >/dev/null 2>&1 && date +%s.%N"
    began, ended = dtrain("run", "--node", 0, timed).stdout.splitlines()
    target.host.path("/workspace/by-rsync").unlink()
    return float(ended.split()[-1]) - float(began.split()[-1])


def write_fresh(machine):
    with machine.host.path("/workspace/fresh").open("wb") as file:
        file.writelines(os.urandom(1 << 20) for _ in range(1024))


def measure_copies():
    with market() as (dtrain, vast):
        source, target = dtrain.rent_vast(vast, 2)
        source.host.write("/tmp/key", (dtrain.folder / ".ssh/id_ed25519").read_text(), 0o600)
        target.host.write("/root/.bashrc", "")  # Its greeting would break rsync.
        dtrain.deploy_shell(COPIER, *KEEPING, "--keep-checkpoints", 1)
        rows = []
        for turn in range(ROUNDS):
            write_fresh(source)
            rows.append(copy_with_dtrain(source, target, turn + 1))
        # Last, as copies would give way to rsync's traffic for a while after it.
        dtrain("stop")
        write_fresh(source)
        rsync = [copy_with_rsync(dtrain, target) for _ in range(ROUNDS)]
        print(f"\n1 GiB from node to node: seconds, median and range of {ROUNDS}")
        aside, copy = zip(*rows, strict=True)
        show("rsync over ssh", rsync)
        show("dtrain, encrypted and verified", copy)
        show("before that, hashing it and copying it aside", aside)


if __name__ == "__main__":
    measure_copies()
    measure_recoveries()
