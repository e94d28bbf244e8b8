"""Whom `dtrain-agent run` listens to, and whom it lets into its job."""

import subprocess

import pytest

from support import PATIENCE, wait_for
from support.middlebox import free_ports


def start(nodes, port, *words, rank=None, host="127.0.0.1"):
    place = ["--rdzv-backend", "c10d"] if rank is None else ["--node-rank", rank]
    endpoint = ["--nnodes", 2, "--rdzv-endpoint", f"{host}:{port}"]
    return nodes.start_alone(*endpoint, *place, *words, DTRAIN_TOKEN="")


def listening(port):
    lines = subprocess.check_output(["ss", "-Hltn", f"sport = :{port}"], text=True).splitlines()
    return [line.split()[3].rpartition(":")[0] for line in lines]


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
@pytest.mark.parametrize("rank", [0, None])
def test_nodes_that_meet_on_loopback_listen_nowhere_else(nodes, host, rank):
    (port,) = free_ports(1)
    start(nodes, port, "--no-python", "true", rank=rank, host=host)
    assert wait_for(lambda: listening(port)) == ["127.0.0.1"]


@pytest.mark.parametrize("ranks", [(0, 1), (None, None)])
@pytest.mark.parametrize("other", [["b.py", "--seed", "0"], ["a.py", "--seed", "1"], ["a.py"]])
def test_a_node_with_another_command_is_turned_away(dtrain, nodes, ranks, other):
    for name in ("a.py", "b.py", "elsewhere/a.py"):
        dtrain.write(name, "print('trai' + 'ned')")
    (port,) = free_ports(1)
    lead = start(nodes, port, "a.py", "--seed", "0", rank=ranks[0])
    wait_for(lambda: listening(port))
    stranger = start(nodes, port, *other, rank=ranks[1])
    stranger.wait_to_say("node 0 runs another command.*--mixed-commands")
    lead.wait_to_say("turned away a node")
    member = start(nodes, port, "elsewhere/a.py", "--seed", "0", rank=ranks[1])
    assert "trained" in lead.finish() and "trained" in member.finish()
    assert "trained" not in stranger.said()


@pytest.mark.parametrize(
    "words",
    [
        "a.py --lora-rank 1 --machine-rank {rank} --out=logs/node{rank}",
        "--mixed-commands a.py --seed {rank}",
    ],
)
def test_commands_may_differ_in_the_rank_or_when_that_is_asked_for(dtrain, nodes, words):
    dtrain.write("a.py", "")
    (port,) = free_ports(1)
    agents = [start(nodes, port, *words.format(rank=rank).split(), rank=rank) for rank in (0, 1)]
    assert [agent.wait(PATIENCE) for agent in agents] == [0, 0]
