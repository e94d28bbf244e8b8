"""Finding out which ranks share a node, and connecting them, through PyTorch's own store."""

from __future__ import annotations

import contextlib
import datetime
import functools
import hmac
import itertools
import json
import os
import secrets
import socket
import threading
from dataclasses import dataclass
from typing import Any

import torch.distributed as dist

from dtrain_hooks.low_traffic.links import Link

SECRET_BYTES = 16
RANK_BYTES = 4
GREETING_S = 30

meetings = itertools.count()


@dataclass(frozen=True)
class Node:
    name: str
    ranks: list[int]  # the first leads the others


@dataclass(frozen=True)
class Place:
    nodes: list[Node]
    position: int  # of this node
    group: Any  # of this node's ranks

    @property
    def is_leader(self) -> bool:
        return dist.get_rank() == self.nodes[self.position].ranks[0]


def gather(own: object, ranks: list[int]) -> list[Any]:
    """What those ranks say. Every rank calls this, and in the same order."""
    store = dist.distributed_c10d._get_default_store()
    prefix = f"dtrain-low-traffic/{next(meetings)}"
    if dist.get_rank() in ranks:
        store.set(f"{prefix}/{dist.get_rank()}", json.dumps(own))
    return [json.loads(text) for text in store.multi_get([f"{prefix}/{rank}" for rank in ranks])]


@functools.lru_cache(maxsize=1)
def find_place(world: object) -> Place:
    """The ranks are asked, as a script may start its own processes and number them itself."""
    own = os.environ["DTRAIN_NODE_INDEX"]
    indexes = gather(own, list(range(dist.get_world_size())))
    ranks_of: dict[str, list[int]] = {}
    for rank, index in enumerate(indexes):
        ranks_of.setdefault(index, []).append(rank)
    nodes = [Node(f"node {index}", ranks) for index, ranks in ranks_of.items()]
    timeout = datetime.timedelta(seconds=Link.patience_s)  # the first rank may be taking in weights
    groups = [dist.new_group(node.ranks, timeout) for node in nodes]
    position = list(ranks_of).index(own)
    return Place(nodes, position, groups[position])


def own_address() -> tuple[socket.AddressFamily, str]:
    if "DTRAIN_MESH_ADDRESS" in os.environ:
        return socket.AF_INET, os.environ["DTRAIN_MESH_ADDRESS"]
    master = (os.environ["MASTER_ADDR"], os.environ["MASTER_PORT"])
    family, kind, _, _, address = socket.getaddrinfo(*master, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(address)  # sends nothing, but chooses the interface
        return family, probe.getsockname()[0]


def dial(card: dict[str, Any]) -> socket.socket:
    connection = socket.create_connection((card["host"], card["port"]), GREETING_S)
    connection.sendall(bytes.fromhex(card["secret"]) + dist.get_rank().to_bytes(RANK_BYTES, "big"))
    return connection


def admit(listener: socket.socket, secret: bytes, ranks: list[int]) -> dict[int, socket.socket]:
    admitted: dict[int, socket.socket] = {}
    listener.settimeout(Link.patience_s)
    while missing := [rank for rank in ranks if rank not in admitted]:
        try:
            connection = listener.accept()[0]
        except OSError as error:
            raise TimeoutError(f"ranks {missing} have not built their model") from error
        connection.settimeout(GREETING_S)
        greeting = b""
        with contextlib.suppress(OSError), connection.makefile("rb", buffering=0) as reader:
            while part := reader.read(SECRET_BYTES + RANK_BYTES - len(greeting)):
                greeting += part
        if hmac.compare_digest(greeting[:SECRET_BYTES], secret):
            admitted[int.from_bytes(greeting[SECRET_BYTES:], "big")] = connection
        else:
            connection.close()
    return admitted


def connect(place: Place, changed: threading.Condition) -> tuple[dict[int, Link], list[Link]]:
    """Links to the other nodes by position, and within this node. A follower gets only one."""
    leaders = [node.ranks[0] for node in place.nodes]
    if not place.is_leader:
        card = gather(None, leaders)[place.position]
        return {}, [Link(dial(card), f"rank {leaders[place.position]}", changed)]
    family, host = own_address()
    secret = secrets.token_bytes(SECRET_BYTES)
    followers = place.nodes[place.position].ranks[1:]
    with socket.create_server((host, 0), family=family, backlog=dist.get_world_size()) as listener:
        own = {"host": host, "port": listener.getsockname()[1], "secret": secret.hex()}
        cards = gather(own, leaders)
        sockets = {leaders[earlier]: dial(cards[earlier]) for earlier in range(place.position)}
        sockets.update(admit(listener, secret, leaders[place.position + 1 :] + followers))
    peers = {
        position: Link(sockets[node.ranks[0]], node.name, changed)
        for position, node in enumerate(place.nodes)
        if position != place.position
    }
    return peers, [Link(sockets[rank], f"rank {rank}", changed) for rank in followers]
