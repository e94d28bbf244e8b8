"""When a node takes part in a round, and when its ranks take in the outcome.

Any node may begin a round, by offering its change at some step. The others answer once they have
got as far, from a thread of their own if their script is busy elsewhere. So a round is no
collective, and one that only rank 0 wants cannot hang.

The ranks of a node must keep equal weights. So merges are granted between two steps, and once the
first rank has begun a step, no more are until it has ended.
"""

from __future__ import annotations

import dataclasses
import math
import threading
import time
from collections.abc import Callable

import torch

from dtrain_hooks import agent
from dtrain_hooks.low_traffic import codec
from dtrain_hooks.low_traffic.exchange import Exchange, Merge, Offer, Outcome
from dtrain_hooks.low_traffic.links import Link, start_thread
from dtrain_hooks.low_traffic.meeting import Place
from dtrain_hooks.low_traffic.recipe import Recipe
from dtrain_hooks.low_traffic.tally import Tally
from dtrain_hooks.low_traffic.weights import Weights

LOOK_S = 0.25
BEAT_S = 1
FOREIGN_WEIGHTS_S = 2  # after this a node whose script has put other weights in offers nothing
SAVE_PATIENCE_S = 10
STOPPING_PATIENCE_S = 3
REMINDER_S = 60


class Rounds:
    """Lives in the node's first rank, which has number 0 here. `changed` guards all of it."""

    def __init__(
        self, weights: Weights, place: Place, peers: dict[int, Link], changed: threading.Condition
    ) -> None:
        self.weights, self.peers, self.changed = weights, peers, changed
        self.exchange = Exchange(weights, place, peers)
        self.recipe = Recipe(place)
        self.tally = Tally(place, list(peers.values()), weights.gradient_bytes)
        self.access = threading.Lock()  # to the weights; taken before `changed`

        self.steps = 0
        self.begun = -1  # the steps that were done when the latest began
        self.asked = 0  # the latest step for which a rank here has wanted a round
        self.offer: Offer | None = None  # of the round under way
        self.offered = Offer(0, codec.empty(0), codec.empty(0), is_whole=False)  # the latest
        self.covered = 0  # every node's work up to this step is in the anchor
        self.merges: dict[int, Merge] = {}
        self.made = self.granted = 0
        self.taken = [0] * len(place.nodes[place.position].ranks)

        self.beat_at = 0.0
        self.failure: Exception | None = None
        self.is_closed = self.is_alone = False
        self.thread = start_thread(self.serve)

    # ---- Offers

    def wanted_step(self) -> int | None:
        """Between rounds, whatever has come from another node is its offer."""
        steps = [peer.inbox[0].fields["step"] for peer in self.peers.values() if peer.inbox]
        return min(steps + ([self.asked] if self.asked > self.covered else []), default=None)

    def owes_offer(self) -> bool:
        wanted = None if self.offer or self.begun < 0 else self.wanted_step()
        return wanted is not None and wanted <= self.steps

    def read_offer(self) -> Offer:
        """With `access`. Merges that this rank has yet to apply count as applied."""
        with self.changed:
            step = self.steps
            unapplied = [self.merges[index] for index in range(self.taken[0], self.made)]
        change = codec.empty(self.weights.blocks)
        for chunk in self.weights.chunks():
            values = self.weights.read(chunk)
            for merge in unapplied:
                values = merge.applied(values, chunk)
            change[chunk] = codec.encode(values.sub_(self.exchange.anchor[chunk].to(values.device)))
        is_finite = bool(codec.scales_of(change).isfinite().all())
        change = change if is_finite else change.zero_()
        return Offer(step, change, self.weights.read_statistics(), is_finite=is_finite)

    def post(self, offer: Offer) -> None:
        with self.changed:
            self.offer = self.offered = offer
            self.changed.notify_all()

    def offer_from_aside(self, is_late: bool) -> None:
        with self.access:
            with self.changed:
                if not self.owes_offer():
                    return
                stamp = self.weights.stamp
            with self.weights.aside(stamp):
                offer = self.read_offer() if self.weights.match(stamp) else None
                if offer and self.weights.match(stamp):
                    self.post(offer)
                elif is_late:  # its work goes into the next round
                    unknown = torch.full_like(self.weights.read_statistics(), math.nan)
                    nothing = codec.empty(self.weights.blocks)
                    self.post(Offer(self.steps, nothing, unknown, is_whole=False))

    def offer_as_anchor(self) -> None:
        self.await_round()
        with self.access:
            if self.offer:  # the other thread came first
                return
            anchor = torch.empty_like(self.exchange.anchor)
            for chunk in self.weights.chunks():
                anchor[chunk] = self.weights.read(chunk)
            self.exchange.anchor = anchor
            self.post(Offer(self.steps, codec.empty(0), codec.empty(0), replaces=True))

    # ---- The thread

    def next_offer(self) -> Offer | None:
        owed_since = None
        while True:
            with self.changed:
                if owed_since:
                    self.changed.wait_for(lambda: self.offer, LOOK_S)
                self.changed.wait_for(lambda: self.is_closed or self.offer or self.owes_offer())
                if self.is_closed or self.offer:
                    return None if self.is_closed else self.offer
            owed_since = owed_since or time.monotonic()
            self.offer_from_aside(time.monotonic() - owed_since > FOREIGN_WEIGHTS_S)

    def run_round(self, offer: Offer) -> Outcome:
        exchange, began_at = self.exchange, time.monotonic()
        offers, data = exchange.begin(offer, **self.recipe.own_figures())
        self.recipe.hear(offers)
        with self.changed:  # some rank may have yet to copy it
            is_lent = any(merge.anchor is exchange.anchor for merge in self.merges.values())
        exchange.anchor = exchange.anchor.clone() if is_lent else exchange.anchor
        if any(each["replaces"] for each in offers):
            sent_bytes = self.tally.sent_bytes()
            outcome = exchange.replace_anchor(offers)
            self.tally.start_bytes += self.tally.sent_bytes() - sent_bytes
            return outcome
        outcome = exchange.finish(offer, offers, data, self.recipe.momentum(offers))
        exchange.move_anchor(outcome.merge.update)
        if not offer.is_finite:
            outcome.merge.anchor = exchange.anchor
        self.recipe.note_exchange(time.monotonic() - began_at)
        self.tally.note_round(outcome, self.recipe.length(offer.step))
        return outcome

    def serve(self) -> None:
        try:
            while offer := self.next_offer():
                with self.weights.aside():
                    outcome = self.run_round(offer)
                with self.changed:
                    self.merges[self.made] = outcome.merge
                    self.made += 1
                    self.covered = min(each["step"] for each in outcome.offers)
                    self.offer = None
                    self.changed.notify_all()
                del outcome
                self.tally.report()
        except Exception as error:
            with self.changed:
                self.failure = error
                self.changed.notify_all()

    # ---- Waiting

    def silent_nodes(self) -> str:
        awaited = [peer.name for peer in self.peers.values() if peer.is_awaited]
        return ", ".join(awaited or [peer.name for peer in self.peers.values() if peer.has_ended])

    def wait(self, is_done: Callable[[], object], patience_s: float = math.inf) -> bool:
        """Gives up when no node has been heard for so long, or soon after the job is stopped."""
        began_at, stopping_at, has_reminded = time.monotonic(), math.inf, False
        while True:
            with self.changed:
                self.changed.wait_for(lambda: is_done() or self.failure or self.is_alone, LOOK_S)
                if is_done() or self.failure or self.is_alone:
                    return bool(is_done())
            now = time.monotonic()
            silent_s = now - max(began_at, *(peer.heard_at for peer in self.peers.values()))
            if stopping_at == math.inf and agent.is_stopping():
                stopping_at = now
            self.is_alone = now - stopping_at > STOPPING_PATIENCE_S
            if silent_s > patience_s:
                return False
            if silent_s > REMINDER_S and not has_reminded:
                has_reminded = True
                agent.say(f"--low-traffic: waiting for {self.silent_nodes()}")

    def await_round(self) -> None:
        """A job that is being stopped goes on alone, so that its script can still save."""
        with self.tally.waiting():
            offer = self.offer
            self.wait(lambda: not offer or self.offer is not offer)
        if self.failure and not self.is_alone:
            if not agent.is_stopping():
                raise self.failure
            self.is_alone = True

    # ---- For the node's ranks

    def apply_granted(self, apply: Callable[[Merge], None], rank: int = 0) -> None:
        while self.taken[rank] < self.granted:
            apply(self.merges[self.taken[rank]])
            with self.changed:
                self.taken[rank] += 1
                self.merges = {
                    index: merge for index, merge in self.merges.items() if index >= min(self.taken)
                }

    def end_step(self) -> None:
        with self.changed:
            self.steps += 1
            if self.owes_offer():
                self.changed.notify_all()
        if time.monotonic() >= self.beat_at:
            self.beat_at = time.monotonic() + BEAT_S
            for peer in self.peers.values():
                peer.send()

    def begin_step(self, apply: Callable[[Merge], None], is_replaced: bool) -> None:
        self.recipe.note_step(self.tally.time_step())
        if is_replaced:
            while not (self.offered.replaces and self.offered.step == self.steps or self.is_alone):
                self.offer_as_anchor()
            self.await_round()
        if self.offer and self.recipe.is_overdue(self.offered.step, self.steps):
            self.await_round()
        with self.access:
            with self.changed:
                is_due = not self.offer and self.recipe.is_due(self.offered.step, self.steps)
                must_offer = is_due or self.owes_offer()
            if must_offer:
                self.post(self.read_offer())
        if self.offer and self.recipe.is_overdue(self.offered.step, self.steps):
            self.await_round()
        with self.access:
            with self.changed:
                self.granted, self.begun = self.made, self.steps
                self.changed.notify_all()
            self.apply_granted(apply)
            self.weights.take_stamp()

    def await_begun(self, step: int) -> None:
        with self.changed:
            self.changed.wait_for(lambda: self.begun >= step or self.is_closed)

    def settle(self, step: int, cause: str, steps_since: int) -> None:
        """Grants every node's work up to `step`, unless the script asks for that too often."""
        with self.changed:
            wants_round = self.recipe.is_worth_a_round(cause, steps_since, step)
            wants_round |= cause == "file" and self.recipe.is_due(self.offered.step, step)
            rounds = self.made + bool(self.offer and cause == "file")
            if wants_round and self.begun < step:
                self.asked = step
                self.changed.notify_all()

        def is_done() -> bool:
            return self.begun >= step or (
                self.covered >= step if wants_round else self.made >= rounds
            )

        patience_s = math.inf if cause == "end" else SAVE_PATIENCE_S + self.recipe.expected_wait_s()
        if not self.wait(is_done, patience_s) and cause != "end":
            agent.say(
                f"--low-traffic: {self.silent_nodes()} does not answer, so the weights at hand "
                "hold the other nodes' work only up to the last round"
            )
        self.grant(step)

    def grant(self, step: int) -> None:
        with self.changed:
            if self.begun >= step:
                return
            is_whole = not self.offer and self.offered.step == step and self.offered.is_whole
            if is_whole and self.made > self.granted:  # then all nodes can have the very same bits
                last = self.merges[self.made - 1]
                self.merges[self.made - 1] = dataclasses.replace(last, anchor=self.exchange.anchor)
            self.granted = self.made

    def close(self, is_orderly: bool) -> None:
        with self.changed:
            self.is_closed = True
            self.changed.notify_all()
        for peer in self.peers.values():
            peer.end()
        if is_orderly:  # they answer once they have read all that was sent
            self.wait(lambda: all(peer.has_ended for peer in self.peers.values()), SAVE_PATIENCE_S)
        for peer in self.peers.values():
            peer.cut()
        self.thread.join()
        self.tally.report(is_last=True)
