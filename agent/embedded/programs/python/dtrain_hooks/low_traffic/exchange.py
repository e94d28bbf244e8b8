"""One round between the nodes.

Each node owns a slice of the vector. It is sent that slice of every node's change, makes an update
of their mean, and sends the update to all. So no number is rounded more than twice, and every node
adds the same bits to its anchor, which is the weights that they share.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dtrain_hooks.low_traffic import codec
from dtrain_hooks.low_traffic.agreement import agree
from dtrain_hooks.low_traffic.links import Link
from dtrain_hooks.low_traffic.meeting import Place
from dtrain_hooks.low_traffic.recipe import Push
from dtrain_hooks.low_traffic.weights import Weights

HASHED_BLOCKS = 1 << 14


@dataclass
class Offer:
    """A node's part in a round."""

    step: int
    change: Tensor  # from the anchor, encoded
    statistics: Tensor
    is_whole: bool = True  # it is all the node's work up to that step
    is_finite: bool = True
    replaces: bool = False  # these weights are to become the anchor as they are
    fields: dict[str, int] = field(default_factory=dict)  # what else the others are told


@dataclass
class Merge:
    """What a round does to one node's weights. With an anchor, they become that."""

    update: Tensor
    own_change: Tensor
    statistics: Tensor | None = None
    anchor: Tensor | None = None
    was_rejected: bool = False

    def applied(self, values: Tensor, chunk: slice) -> Tensor:
        """What rounding kept out of the node's change stays in its weights, for the next round."""
        if self.anchor is not None:
            return values.copy_(self.anchor[chunk])
        update = codec.decode(self.update[chunk].to(values.device))
        return values.add_(update.sub_(codec.decode(self.own_change[chunk].to(values.device))))


class Outcome(NamedTuple):
    merge: Merge
    offers: list[dict[str, Any]]  # the nodes' fields, by position
    drift: float = math.nan  # the replicas' distance from their mean, over the weights' length
    mean_norm: float = 0


class Exchange:
    def __init__(self, weights: Weights, place: Place, peers: dict[int, Link]) -> None:
        self.weights, self.peers, self.position = weights, peers, place.position
        count, ranks = len(place.nodes), sum(len(node.ranks) for node in place.nodes)
        self.shares = [len(node.ranks) / ranks for node in place.nodes]
        ends = [weights.blocks * position // count for position in range(count + 1)]
        self.slices = [slice(ends[position], ends[position + 1]) for position in range(count)]
        self.own = self.slices[self.position]
        self.anchor = torch.zeros(weights.blocks, codec.BLOCK, dtype=torch.float32, device="cpu")
        self.velocity = torch.zeros_like(self.anchor[self.own])
        self.unsent = torch.zeros_like(self.velocity)  # what rounding has kept out of the updates

    def swap(self, parts: list[Tensor], **fields: object) -> tuple[list[Any], list[Tensor]]:
        """Sends each node its part. Returns what each sent here, this one included."""
        for position, peer in self.peers.items():
            peer.send(parts[position], **fields)
        heard, data = [fields] * len(parts), list(parts)
        for position, peer in self.peers.items():
            heard[position], data[position], _ = peer.receive()
        return heard, data

    def begin(self, offer: Offer, **fields: object) -> tuple[list[Any], list[Tensor]]:
        statistics = offer.statistics.view(torch.uint8)
        parts = [torch.cat([statistics, offer.change[part].view(-1)]) for part in self.slices]
        own = {"step": offer.step, "is_finite": offer.is_finite, "replaces": offer.replaces}
        return self.swap(parts, **own, **offer.fields, **fields)

    def replace_anchor(self, offers: list[Any]) -> Outcome:
        source = next(position for position, offer in enumerate(offers) if offer["replaces"])
        parts = {
            str(first): part for first, part in enumerate(torch.split(self.anchor, HASHED_BLOCKS))
        }
        agree(parts, self.peers, source)
        self.velocity.zero_()
        self.unsent.zero_()
        return Outcome(Merge(codec.empty(0), codec.empty(0), anchor=self.anchor), offers)

    def mean_statistics(self, statistics: list[Tensor]) -> Tensor | None:
        total, shares = torch.zeros_like(statistics[0]), 0.0
        for position, values in enumerate(statistics):
            if values.isfinite().all():
                total += values * self.shares[position]
                shares += self.shares[position]
        return total / shares if shares and len(total) else None

    def make_update(self, changes: list[Tensor], push: Push) -> tuple[Tensor, list[float]]:
        """For this node's slice, with the squares of its changes, their mean and its anchor."""
        device, update = self.weights.device, codec.empty(len(self.velocity))
        squares = torch.zeros(3, dtype=torch.float32, device=device)
        for chunk in self.weights.chunks(0, len(update)):
            velocity = self.velocity[chunk].to(device)
            mean = torch.zeros_like(velocity)
            for position, rows in enumerate(changes):
                change = codec.decode(rows[chunk].to(device))
                mean.add_(change, alpha=self.shares[position])
                squares[0] += change.norm() ** 2 * self.shares[position]
            squares[1] += mean.norm() ** 2
            squares[2] += self.anchor[self.own][chunk].to(device).norm() ** 2
            velocity.mul_(push.decay).add_(mean, alpha=push.intake)
            wanted = mean.add_(velocity, alpha=push.share).add_(self.unsent[chunk].to(device))
            rows = codec.encode(wanted)
            update[chunk], self.velocity[chunk] = rows, velocity
            self.unsent[chunk] = wanted.sub_(codec.decode(rows))
        return update, squares.tolist()

    def finish(self, offer: Offer, offers: list[Any], data: list[Tensor], push: Push) -> Outcome:
        size = offer.statistics.numel() * offer.statistics.element_size()
        statistics = self.mean_statistics(
            [part[:size].clone().view(torch.float32) for part in data]
        )
        changes = [part[size:].view(-1, codec.ROW_BYTES) for part in data]
        own_update, squares = self.make_update(changes, push)
        heard, parts = self.swap([own_update.view(-1)] * len(data), squares=squares)
        update = torch.cat(parts).view(-1, codec.ROW_BYTES)
        each_one, mean, anchor = (sum(node["squares"][at] for node in heard) for at in range(3))
        drift = math.sqrt(max(each_one - mean, 0) / anchor) if anchor else math.nan
        self.move_anchor(update)
        merge = Merge(update, offer.change, statistics)
        if not offer.is_finite:
            merge.anchor, merge.was_rejected = self.anchor, True
        return Outcome(merge, offers, drift, math.sqrt(mean))

    def move_anchor(self, update: Tensor) -> None:
        device = self.weights.device
        for chunk in self.weights.chunks():
            self.anchor[chunk] += codec.decode(update[chunk].to(device)).cpu()
