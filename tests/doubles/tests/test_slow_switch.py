"""The long links delay and limit. A busy machine only makes them slower, so these are floors."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from real.long_link import LongLinks, address
from real.netns import socket_in
from support import PATIENCE

pytestmark = pytest.mark.usefixtures("namespaces")

MEGABITS = 40
SIZE = 2_000_000


def connect(net, source, target):
    with socket_in(net.nodes[target]) as listener:
        listener.bind((address(target), 0))
        listener.listen()
        near = socket_in(net.nodes[source])
        near.settimeout(PATIENCE)
        near.connect(listener.getsockname())
        return near, listener.accept()[0]


def transfer(ends):
    near, far = ends
    with near, far, far.makefile("rb") as stream, ThreadPoolExecutor(1) as sender:
        sender.submit(near.sendall, bytes(SIZE))
        assert stream.read(SIZE) == bytes(SIZE)


def test_any_two_nodes_are_a_round_trip_apart():
    with LongLinks(4, MEGABITS, 50) as net:
        for pair in itertools.combinations(range(4), 2):
            near, far = connect(net, *pair)
            with near, far:
                began = time.monotonic()
                near.sendall(b"?")
                far.sendall(far.recv(1))
                assert near.recv(1) == b"?"
                assert time.monotonic() - began >= 0.05


@pytest.mark.parametrize("pairs", [[(0, 1), (0, 2)], [(1, 0), (2, 0)]], ids=["out", "in"])
def test_a_node_shares_its_link_among_its_peers(pairs):
    with LongLinks(3, MEGABITS, 10) as net, ThreadPoolExecutor() as threads:
        connections = [connect(net, *pair) for pair in pairs]
        began = time.monotonic()
        list(threads.map(transfer, connections))
        assert time.monotonic() - began >= 2 * SIZE * 8 / (MEGABITS * 1e6)
        for index in range(3):
            payload = SIZE * sum(source == index for source, _ in pairs)
            assert payload * 1.04 <= net.sent_bytes(index) < 2 * payload + SIZE / 4


def test_a_node_may_be_alone():
    with LongLinks(1, MEGABITS, 50) as net:
        transfer(connect(net, 0, 0))
        assert net.sent_bytes(0) == 0
