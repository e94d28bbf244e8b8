"""Nodes that are far apart: the mesh's lanes, and what NCCL and Gloo are told."""

import contextlib
import re
import subprocess
import sys

import pytest

from real.long_link import LongLinks, address
from support import PATIENCE, REPOSITORY, TALKER, pytorch_python, wait_for
from support.far_nodes import PORT, FarNodes

FAR_MS = 104
SHOW_SETTINGS = [
    "--no-python",
    "sh",
    "-c",
    "env | grep -E '^(NCCL_(SOCKET_NTHREADS|NSOCKS|BUFFSIZE)|DTRAIN_GLOO)' | sed 's/^/has /'",
]
SOCKETS = {"NCCL_SOCKET_NTHREADS": "2", "NCCL_NSOCKS_PERTHREAD": "3"}
BUFFER = {"NCCL_BUFFSIZE": str(16 << 20)}
THREADS = {"DTRAIN_GLOO_THREADS": "32"}
TRAINING = """
import hashlib, os, sys, torch, torch.distributed as dist

dist.init_process_group("gloo", sys.argv[1], rank=int(sys.argv[2]), world_size=3)
for threads in (2, 8 + dist.get_rank()):
    os.environ["DTRAIN_GLOO_THREADS"] = str(threads)
    group = dist.new_group()
    assert group._get_backend(torch.device("cpu")).options._threads == threads
    torch.manual_seed(0)
    layers = torch.nn.Sequential(*(torch.nn.Linear(200, 200) for _ in range(24)))
    model = torch.nn.parallel.DistributedDataParallel(
        layers, process_group=group, bucket_cap_mb=0.1
    )
    torch.manual_seed(dist.get_rank())
    for _ in range(3):
        model(torch.randn(4, 200)).square().sum().backward()
    gradients = torch.cat([weight.grad.flatten() for weight in layers.parameters()])
    print(hashlib.sha256(bytes(gradients.view(torch.uint8).tolist())).hexdigest())
dist.destroy_process_group()
"""


@pytest.fixture
def apart(namespaces, tmp_path):
    with contextlib.ExitStack() as cleanup:

        def make(count=2, round_trip_ms=FAR_MS):
            net = cleanup.enter_context(LongLinks(count, 500, round_trip_ms))
            nodes = cleanup.enter_context(FarNodes(net, tmp_path))
            nodes.env["PYTHON_EXEC"] = sys.executable
            return nodes

        yield make


def lanes(node):
    """The node's port of each connection on which it has sent a megabyte, the most used first."""
    table = node.run("ss --tcp --numeric --info --oneline dst 10.77.0.0/24")
    used = re.findall(r":(\d+) +\S+:\d+ .* bytes_acked:(\d{7,})", table)
    return [port for port, sent in sorted(used, key=lambda entry: -int(entry[1]))]


def block(node, match):
    node.firewall(
        "table ip test { chain in { type filter hook input priority 0; "
        f"{match} reject with tcp reset; }}; }}"
    )


def settings(nodes, *flags):
    nodes.start(*flags, *SHOW_SETTINGS)
    return [dict(re.findall(r"^has (\w+)=(.*)", log, re.MULTILINE)) for log in nodes.finish()]


@pytest.mark.sanitized
@pytest.mark.parametrize("route", ["direct", "calls back", "relays"])
def test_bytes_arrive_whole_and_in_order_over_several_lanes(apart, route):
    nodes = apart(3 if route == "relays" else 2)
    *_, acceptor, caller = nodes.net.nodes
    if route == "calls back":
        block(caller, f"tcp dport {PORT}")
    if route == "relays":
        block(acceptor, f"ip saddr {address(2)}")
        block(caller, f"ip saddr {address(1)}")
    nodes.start("--mesh", "on", TALKER, "pour")
    wait_for(lambda: min(len(lanes(acceptor)), len(lanes(caller))) > 1, "lanes both ways")
    (nodes.folder / "enough").touch()
    logs = "".join(nodes.finish())
    assert logs.count("whole and in order: True") == 2
    assert route == "direct" or route in logs
    wait_for(lambda: not lanes(acceptor) and not lanes(caller), "the lanes to close")


@pytest.mark.sanitized
@pytest.mark.parametrize("which", [0, -1], ids=["oldest", "newest"])
def test_cutting_one_lane_is_an_error_at_both_ends(apart, which):
    nodes = apart()
    receiver, sender = nodes.net.nodes
    nodes.start("--mesh", "on", "--node-timeout", 10 * PATIENCE, TALKER, "gush")
    wait_for(lambda: len(lanes(sender)) > 1, "a second lane")
    block(receiver, f"tcp sport {lanes(sender)[which]}")
    assert ["was told of the reset" in log for log in nodes.finish()] == [True, True]


def test_a_short_link_uses_one_connection(apart):
    nodes = apart(round_trip_ms=1)
    nodes.start("--mesh", "on", TALKER, "pour")
    wait_for(lambda: min(map(nodes.net.sent_bytes, range(2))) > 100e6, "100 MB each way")
    assert [len(lanes(node)) for node in nodes.net.nodes] == [1, 1]
    (nodes.folder / "enough").touch()
    assert "".join(nodes.finish()).count("whole and in order: True") == 2


@pytest.mark.parametrize(
    ("count", "round_trip_ms", "flags", "expected"),
    [
        (2, FAR_MS, ["--mesh", "on"], SOCKETS | BUFFER | THREADS),
        (2, FAR_MS, ["--mesh", "off"], SOCKETS | BUFFER),
        (3, FAR_MS, ["--mesh", "on", "--mesh-encrypt", "off"], SOCKETS),
        (2, 1, ["--mesh", "on"], {}),
    ],
    ids=["mesh", "plain", "three-workers", "short"],
)
def test_every_node_tunes_its_workers_alike(apart, count, round_trip_ms, flags, expected):
    assert settings(apart(count, round_trip_ms), *flags) == [expected] * count


def test_the_users_own_settings_win(apart):
    nodes = apart()
    own = {"NCCL_NSOCKS_PERTHREAD": "7", "DTRAIN_GLOO_THREADS": "3"}
    nodes.env.update(own)
    (nodes.folder / ".nccl.conf").write_text("NCCL_BUFFSIZE=1048576\n")
    assert settings(nodes, "--mesh", "on") == [own, own]


@pytest.mark.torch
@pytest.mark.alone  # three ranks with ten threads each crawl on cores that others are using
def test_more_threads_for_gloo_change_no_bit_of_a_gradient(tmp_path):
    hooks = REPOSITORY / "agent/embedded/programs/python"
    command = [pytorch_python(), "-B", "-c", TRAINING, f"file://{tmp_path}/store"]
    env = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "PYTHONPATH": hooks, **THREADS}
    with contextlib.ExitStack() as cleanup:
        ranks = []
        for rank in "012":
            worker = subprocess.Popen([*command, rank], env=env, stdout=subprocess.PIPE, text=True)
            ranks.append(cleanup.enter_context(worker))
            cleanup.callback(worker.kill)
        output = "".join(worker.communicate(timeout=PATIENCE)[0] for worker in ranks)
    digests = re.findall(r"^\w{64}$", output, re.MULTILINE)
    assert digests == digests[:1] * 6 and digests
