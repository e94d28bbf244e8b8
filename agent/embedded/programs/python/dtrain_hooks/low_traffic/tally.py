"""What `dtrain status` and the receipt show of the rounds."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterator
from typing import ClassVar

from dtrain_hooks import agent
from dtrain_hooks.low_traffic.exchange import Outcome
from dtrain_hooks.low_traffic.links import Link
from dtrain_hooks.low_traffic.meeting import Place

REPORT_S = 1
MOST_REJECTIONS = 3  # in a row


class Tally:
    of_all_models: ClassVar[list[Tally]] = []  # the agent hears of the largest, and all their bytes

    def __init__(self, place: Place, peers: list[Link], gradient_bytes: int) -> None:
        self.place, self.peers = place, peers
        ranks = sum(len(node.ranks) for node in place.nodes)
        self.ring_bytes = 2 * gradient_bytes * (ranks - 1) / ranks
        self.all_reduces = self.rounds = self.length = 0
        self.drift = math.nan
        self.rejections = [0] * len(place.nodes)
        self.uncounted_bytes = sum(peer.sent_bytes for peer in peers)
        self.began_at = self.step_began_at = self.report_at = 0.0
        self.waited_s = self.waited_before_s = 0.0
        self.of_all_models.append(self)

    def sent_bytes(self) -> int:
        return sum(peer.sent_bytes for peer in self.peers) - self.uncounted_bytes

    @contextlib.contextmanager
    def not_counting(self) -> Iterator[None]:
        """For whole weights, which DDP would have had to send as well."""
        before = self.sent_bytes()
        yield
        self.uncounted_bytes += self.sent_bytes() - before

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        began_at = time.monotonic()
        yield
        self.waited_s += time.monotonic() - began_at

    def time_step(self) -> float | None:
        """How long the last one took, apart from waiting for the network."""
        now, is_first = time.monotonic(), not self.began_at
        length_s = now - self.step_began_at - (self.waited_s - self.waited_before_s)
        self.began_at = self.began_at or now
        self.step_began_at, self.waited_before_s = now, self.waited_s
        return None if is_first else length_s

    def note_round(self, outcome: Outcome, length: int) -> None:
        self.rounds, self.length, self.drift = self.rounds + 1, length, outcome.drift
        for position, offer in enumerate(outcome.offers):
            name = self.place.nodes[position].name
            self.rejections[position] = 0 if offer["is_finite"] else self.rejections[position] + 1
            if self.rejections[position] == MOST_REJECTIONS:
                raise FloatingPointError(
                    f"{name}'s weights were not finite in {MOST_REJECTIONS} rounds in a row"
                )
            if not offer["is_finite"] and self.place.position == 0:
                agent.tell(
                    alert=f"{name}'s weights were not finite in round {self.rounds}, so every node "
                    "has left its change out, and it goes on from the shared weights"
                )

    def report(self, is_last: bool = False) -> None:
        now = time.monotonic()
        if not self.rounds or (now < self.report_at and not is_last):
            return
        self.report_at = now + REPORT_S
        tallies = [tally for tally in self.of_all_models if tally.rounds]
        largest = max(reversed(tallies), key=lambda tally: tally.ring_bytes)
        agent.tell(
            rounds={
                "round": largest.rounds,
                "length": largest.length,
                "drift": largest.drift if math.isfinite(largest.drift) else None,
                "waited_s": sum(tally.waited_s for tally in tallies),
                "trained_s": now - tallies[0].began_at,
                "sent_bytes": sum(tally.sent_bytes() for tally in tallies),
                "ddp_bytes": sum(tally.all_reduces * tally.ring_bytes for tally in tallies),
            }
        )
