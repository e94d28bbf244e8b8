"""Checkpoints under `dtrain-agent run`."""

import shutil
import signal

import pytest

from support import AGENT, COUNTER, files_in, is_alive, leave_order, wait_for
from support.middlebox import free_ports
from support.standalone import TOKEN

pytestmark = pytest.mark.quick

FAST = ["--pause", 0.01]


def counter(folder, *arguments, flags=()):
    return ["--checkpoint-dir", folder, "--settle", "200ms", *flags, COUNTER, *FAST, *arguments]


@pytest.mark.parametrize("is_slow_to_die", [False, True])
def test_a_torn_save_is_undone_even_after_the_agent_was_killed(dtrain, nodes, is_slow_to_die):
    flags = ["--resume-args", "--resume {checkpoint}"]
    agent = nodes.start_alone(
        *counter("ckpt", "--style", "in-place", "--save-every", 40, flags=flags)
    )
    agent.wait_to_say("committed checkpoint")
    leave_order(dtrain.project, "tear")
    agent.wait_to_say("stuck in a save")
    agent.send_signal(signal.SIGSTOP if is_slow_to_die else signal.SIGKILL)
    successor = nodes.start_alone(
        *counter("ckpt", "--style", "in-place", "--steps", 1, flags=flags)
    )
    if is_slow_to_die:
        successor.wait_to_say("waiting for an earlier agent")
        agent.kill()
    said = successor.finish()
    assert "moved 1 file" in said and "starts at 0" not in said
    assert f"told to resume from {dtrain.project}/ckpt/last" in said


@pytest.mark.slow
def test_a_folder_that_another_job_holds_fails_the_job(dtrain, nodes):
    nodes.start_alone(*counter("ckpt")).wait_to_say("committed checkpoint")
    said = nodes.start_alone(*counter("ckpt", "--steps", 1)).finish(code=1)
    assert f"another agent still holds {dtrain.project}/ckpt" in said and "starts at" not in said


def test_runs_follow_on_until_the_folder_is_deleted(dtrain, nodes):
    for start, steps in [(0, 3), (3, 5), (5, 6)]:
        assert (
            f"starts at {start} " in nodes.start_alone(*counter("ckpt", "--steps", steps)).finish()
        )
    shutil.rmtree(dtrain.project / "ckpt")
    assert "starts at 0 " in nodes.start_alone(*counter("ckpt", "--steps", 1)).finish()


def test_the_working_folder_itself_may_be_named(dtrain, nodes):
    agent = nodes.start_alone(*counter(".", "--style", "in-place", "--save-every", 40))
    agent.wait_to_say("committed checkpoint")
    leave_order(dtrain.project, "tear")
    agent.wait_to_say("stuck in a save")
    agent.kill()
    said = nodes.start_alone(*counter(".", "--style", "in-place", "--steps", 1)).finish()
    assert "starts at 0" not in said


def test_a_volume_keeps_the_copies_inside_itself(dtrain, nodes, namespaces):
    script = 'mkdir ckpt; mount -t tmpfs none ckpt; "$@" 3 && "$@" 5 && ls -A ckpt'
    launcher = ("unshare", "--mount", "sh", "-c", script, "-", AGENT, "run")
    said = nodes.start_alone(*counter("ckpt", "--steps"), launcher=launcher).finish()
    assert "starts at 3 from 1 files" in said and said.endswith(".dtrain\nlast\n")
    assert not (dtrain.project / "ckpt.dtrain").exists()


@pytest.mark.parametrize("lost", [0, 1])
def test_a_node_that_comes_back_empty_gets_every_shard(dtrain, nodes, lost):
    def start(rank):
        return nodes.start(rank, *counter(f"disk-{rank}/ckpt", "--style", "shards", "--saves", 1))

    agents = [start(0), start(1)]
    agents[0].wait_to_say("committed checkpoint")
    agents[lost].terminate()
    agents[lost].finish(code=143)
    agents[1 - lost].finish(code=1)
    shutil.rmtree(dtrain.project / f"disk-{lost}")
    for agent in [start(0), start(1)]:
        agent.wait_to_say("starts at 20 from 2 files")


@pytest.mark.slow
def test_a_node_that_is_signalled_in_a_restore_finishes_it(dtrain, nodes):
    """Or its results would be listed with the checkpoint partly there."""
    names = [f"shard-{number}" for number in range(8)]
    for name in names:
        dtrain.write(f"disk-0/ckpt/{name}", name * 4_000_000)
    agents = [
        nodes.start(rank, "--checkpoint-dir", f"disk-{rank}/ckpt", "--no-python", "sleep", 1000)
        for rank in (0, 1)
    ]
    restored = dtrain.project / "disk-1/ckpt"
    wait_for(lambda: list(restored.glob("*")), "the restore to begin")
    agents[1].terminate()
    agents[1].finish(code=143)
    assert sorted(path.name for path in restored.iterdir()) == names


@pytest.mark.parametrize("token", [TOKEN, ""])
def test_nodes_that_see_one_folder_keep_one_copy(dtrain, nodes, token):
    nodes.token = token
    flags = ["--max-restarts", 1, "--resume-args", "--resume {checkpoint}"]
    agents = [nodes.start(rank, *counter("ckpt", "--saves", 1, flags=flags)) for rank in (0, 1)]
    agents[0].wait_to_say("committed checkpoint")
    leave_order(dtrain.project, "crash")
    for agent in agents:
        agent.wait_to_say("told to resume from .*ckpt/last\n.*starts at 20 ")
    assert [path.name for path in dtrain.project.glob("ckpt.*")] == ["ckpt.dtrain"]


def test_the_lead_looks_after_a_shared_folder_even_if_it_comes_last(dtrain, nodes):
    for start, steps in [(0, 3), (3, 5)]:
        job = counter("ckpt", "--steps", steps)
        member = nodes.start(1, *job)
        member.wait_to_say("command: ")
        lead = nodes.start(0, *job)
        assert f"starts at {start} " in lead.finish()
        member.finish()
        assert int((dtrain.project / "ckpt.dtrain/lock").read_text()) == 0


def test_saves_are_kept_when_a_shared_folder_passes_to_another_node(dtrain, nodes):
    script = """[ -e $1/first-$RANK ] || echo kept >$1/first-$RANK
        trap 'echo $2 >$1/shard-$RANK; exit' TERM
        echo "has $(cat $1/shard-$RANK $1/first-$RANK | xargs)."
        while :; do sleep 0.05; done"""
    nodes.ports = free_ports(3)
    lock = dtrain.project / "shared/ckpt.dtrain/lock"

    def start(rank, turn):
        folder = "shared/ckpt" if rank else "own/ckpt"
        keeping = ["--checkpoint-dir", folder, "--settle", "200ms", "--mixed-commands"]
        return nodes.start(rank, *keeping, "--no-python", "sh", "-c", script, "-", folder, turn)

    for turn, holder in enumerate([1, 1, 2, 1, 2]):
        lock.unlink(missing_ok=True)
        agents = [start(0, turn), start(holder, turn)]
        wait_for(lambda: lock.exists() and lock.read_text(), "a node to take the folder")
        agents.append(start(3 - holder, turn))
        for agent in agents:
            agent.wait_to_say(rf"has {turn - 1} kept\." if turn else r"has kept\.")
        for agent in agents:
            agent.terminate()
        wait_for(lambda ending=agents: all(one.poll() for one in ending), "the agents to end")
        assert "not kept" not in agents[0].said().lower()


@pytest.mark.parametrize(("token", "code"), [(TOKEN, 0), ("", 0), (TOKEN, 3)])
def test_a_shared_folder_is_judged_only_when_every_nodes_workers_have_ended(
    dtrain, nodes, s3, token, code
):
    nodes.token = token
    store = f"s3://{s3.new_bucket()}"
    keeping = ["--checkpoint-dir", "ckpt", "--checkpoint-store", store, "--settle", "off"]
    script = f"""await() {{ until [ -e $1 ]; do sleep 0.05; done; }}
        touch rank-$RANK; await rank-1; [ $RANK = 0 ] && echo "pid $$" && exit
        await go; echo late >ckpt/model; exit {code}"""
    lead = nodes.start(0, *keeping, "--no-python", "sh", "-c", script)
    wait_for((dtrain.project / "ckpt.dtrain/writers").exists, "the lead to take the folder")
    agents = [lead, nodes.start(1, *keeping, "--no-python", "sh", "-c", script)]
    (pid,) = lead.wait_to_say(r"(?m)^pid (\d+)")
    wait_for(lambda: not is_alive(pid), "the lead's worker to end")
    dtrain.write("go", "")
    for agent in agents:
        agent.finish(code)
    dtrain("data", "pull", store, "pulled", code=min(code, 1))
    assert files_in(dtrain.project / "pulled") == ({} if code else {"model": b"late\n"})


@pytest.mark.parametrize("token", [TOKEN, ""])
def test_new_nodes_go_on_from_the_bucket(dtrain, nodes, s3, token):
    nodes.token = token
    flags = ["--checkpoint-store", f"s3://{s3.new_bucket()}"]
    for start, steps in [(0, 3), (3, 5), (5, 6)]:
        agents = [
            nodes.start(rank, *counter(f"disk-{start}-{rank}", "--steps", steps, flags=flags))
            for rank in (0, 1)
        ]
        assert all(f"starts at {start} " in agent.finish() for agent in agents)


def test_a_bucket_that_cannot_be_read_is_not_taken_for_an_empty_one(nodes, s3):
    flags = ["--checkpoint-store", f"s3://{s3.new_bucket()}"]
    said = nodes.start_alone(*counter("ckpt", flags=flags), AWS_SECRET_ACCESS_KEY="x").finish(
        code=1
    )
    assert "cannot use s3://" in said and "starts at" not in said
