"""dtrain is upgraded on the laptop while the released build's agents run a job."""

import copy
import re
from pathlib import Path

import pytest

import released
from support import AGENT, files_in, is_alive, wait_for
from support.scripted import contents_of

# Each rank counts without a break, so that lines are on their way at every step of a test. It
# leaves a copy of each file in $CONTROL/written, for comparing with what comes home.
JOB = """
mkdir -p ckpt "$CONTROL/written/ckpt"
write() { head -c "$2" /dev/urandom | tee "$CONTROL/written/$1" >new-$RANK; mv new-$RANK "$1"; }
count_until() {
    until [ -e "$CONTROL/$1" ]; do line=$((line + 1)); echo "line $line"; sleep 0.02; done
}
save() { write ckpt/shard-$RANK 100000; echo "saved $1"; }
end() { save last; write model-$RANK.bin 3000000; echo "ended after $line"; exit; }
trap 'touch "$CONTROL/end"' TERM
save first
count_until save
save second
count_until end
end
"""
RANKS = (0, 1)
KEEPING = ["--checkpoint-dir", "ckpt", "--settle", "300ms"]


@pytest.fixture
def old(dtrain):
    """The same shell, project and DTRAIN_HOME, before the upgrade."""
    laptop = copy.copy(dtrain)
    laptop.program = released.programs() / "dtrain"
    return laptop


def released_agents(laptop):
    """The pids of both nodes' agents, which must be running the released build."""
    image = (released.programs() / "dtrain-agent").read_bytes()
    assert image != AGENT.read_bytes()
    pids = [node["agent"]["pid"] for node in laptop.json("status")["nodes"]]
    assert [Path(f"/proc/{pid}/exe").read_bytes() == image for pid in pids] == [True, True]
    return pids


def numbers(log, rank):
    return [int(number) for number in re.findall(rf"^\[rank {rank}\] line (\d+)$", log, re.M)]


def assert_whole(log):
    """Every line that a rank printed is there, once and in order."""
    for rank in RANKS:
        (last,) = re.findall(rf"^\[rank {rank}\] ended after (\d+)$", log, re.M)
        assert numbers(log, rank) == list(range(1, int(last) + 1))
        saves = re.findall(rf"^\[rank {rank}\] saved (\w+)$", log, re.M)
        assert saves == ["first", "second", "last"]


def assert_came_home(scripted):
    written = files_in(scripted.control / "written")
    assert sorted(written) == ["ckpt/shard-0", "ckpt/shard-1", "model-0.bin", "model-1.bin"]
    results = files_in(scripted.out)
    assert [name for name, data in written.items() if results.get(name) != data] == []
    assert_whole(results["all-ranks.log"].decode())


def test_a_deployed_job_is_followed_stopped_and_fetched(old, dtrain, scripted):
    old.rent_local(2)
    old("deploy", *KEEPING, *scripted.flags(JOB))
    wait_for(lambda: old.events("checkpoint"), "the first version")
    old.wait_for_log("line 10\n", times=2)
    agents = released_agents(old)
    job = old.json("status")["job"]

    status = dtrain.json("status")["job"]
    assert (status["id"], status["state"]) == (job["id"], "running")
    assert job["id"] in dtrain("status").stdout

    reader = dtrain.start("logs", "-f")
    reader.wait_to_say("line 10\n", times=2)
    scripted.release("save")
    reader.wait_to_say("saved second", times=2)
    assert released_agents(dtrain) == agents

    dtrain("stop")
    reader.finish()
    assert_whole(reader.out.read_text())
    assert dtrain.json("status")["job"]["state"] == "stopped"

    dtrain("fetch", "--output", scripted.out)
    assert_came_home(scripted)
    assert released_agents(dtrain) == agents

    dtrain("destroy")
    assert dtrain.json("status")["nodes"] == []
    wait_for(lambda: not any(map(is_alive, agents)), "the agents to end")


def test_a_killed_launch_is_supervised_to_its_end(old, dtrain, scripted):
    flags = ["--provider", "local", "-n", 2, "--output", scripted.out, *KEEPING]
    launch = old.start("launch", *flags, *scripted.flags(JOB))
    launch.wait_to_say("committed checkpoint")
    launch.wait_to_say("line 10\n", times=2)
    agents = released_agents(old)
    job = old.json("status")["job"]["id"]
    launch.kill()
    launch.wait()

    scripted.process = dtrain.start("supervise")
    scripted.process.wait_to_say(r"\] line \d+")
    scripted.release("save")
    scripted.process.wait_to_say("saved second", times=2)
    shards = [scripted.control / f"written/ckpt/shard-{rank}" for rank in RANKS]
    wait_for(
        lambda: {shard.read_bytes() for shard in shards} <= set(contents_of(scripted.cache)),
        "the second save on the laptop",
    )
    assert released_agents(dtrain) == agents

    scripted.release("end")
    scripted.finish()
    assert_came_home(scripted)
    receipt = dtrain.json("cost")
    assert (receipt["job"], receipt["state"], receipt["machines"]) == (job, "succeeded", 2)
    assert dtrain.json("status")["nodes"] == []
    wait_for(lambda: not any(map(is_alive, agents)), "the agents to end")


def test_a_job_is_replaced_with_the_settings_that_the_released_build_gave_it(old, dtrain):
    old.rent_local(1)
    old.write("train.sh", 'echo "$WORLD_SIZE $A $TORCHELASTIC_MAX_RESTARTS $*"; exec sleep 600')
    flags = ["--nproc-per-node", 2, "-e", "A=a", "--max-restarts", 7, *KEEPING]
    old("deploy", *flags, "--script", "train.sh", "--", "--lr", 1)
    said = dtrain("deploy", "--replace", "--script", "train.sh").stderr
    assert "--checkpoint-dir=ckpt --settle=300ms" in said
    dtrain.wait_for_log("2 a 7 --lr 1\n", times=2)
