"""Giving every node one node's tensors, by sending only those whose hashes differ."""

from __future__ import annotations

import hashlib

import torch
from torch import Tensor

from dtrain_hooks.low_traffic.links import Link, memory_of
from dtrain_hooks.low_traffic.refusals import refuse

IN_FLIGHT_BYTES = 256 << 20  # to each node; it bounds the copies in host memory


def bytes_of(tensor: Tensor) -> Tensor:
    return tensor.data.cpu().contiguous().view(-1).view(torch.uint8)


def fingerprint(tensor: Tensor) -> str:
    data = bytes_of(tensor)
    return hashlib.sha256(memory_of(data) if len(data) else b"").hexdigest()[:32]


def describe(tensors: dict[str, Tensor]) -> list[str]:
    return [f"{name} {list(tensor.shape)} {tensor.dtype}" for name, tensor in tensors.items()]


def check_same_model(own: list[str], theirs: list[str], source: str) -> None:
    if own != theirs:
        ours, other = next(
            pair
            for pair in zip([*own, "nothing more"], [*theirs, "nothing more"])  # noqa: B905
            if pair[0] != pair[1]
        )
        refuse(f"the nodes' models differ: this one has {ours}, where {source} has {other}")


def give(tensors: dict[str, Tensor], peers: list[Link]) -> None:
    listed = list(tensors.values())
    hashes = [fingerprint(tensor) for tensor in listed]
    for peer in peers:
        peer.send(model=describe(tensors), hashes=hashes)
    wanted = {peer: set(peer.receive().fields["wanted"]) for peer in peers}
    in_flight = 0
    for index in sorted(set().union(*wanted.values())):
        data = bytes_of(listed[index]).clone()
        in_flight += len(data)
        takers = [peer for peer in peers if index in wanted[peer]]
        is_full = in_flight > IN_FLIGHT_BYTES
        for peer in takers:
            peer.send(data, wants_receipt=is_full)
        if is_full:
            in_flight = 0
            for peer in takers:
                peer.receive()


def take(tensors: dict[str, Tensor], source: Link) -> None:
    listed = list(tensors.values())
    hashes = [fingerprint(tensor) for tensor in listed]
    offer = source.receive().fields
    check_same_model(describe(tensors), offer["model"], source.name)
    wanted = [index for index, own in enumerate(hashes) if own != offer["hashes"][index]]
    source.send(wanted=wanted)
    for index in wanted:
        message, tensor = source.receive(), listed[index]
        tensor.data.copy_(message.data.view(tensor.dtype).view(tensor.shape))
        if message.fields["wants_receipt"]:
            source.send(received=index)


def agree(tensors: dict[str, Tensor], peers: dict[int, Link], source: int) -> None:
    """`source` is a position, and is this node's if it is not among the peers."""
    if source in peers:
        take(tensors, peers[source])
    else:
        give(tensors, list(peers.values()))
