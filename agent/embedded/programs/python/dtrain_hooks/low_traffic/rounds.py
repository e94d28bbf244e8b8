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
from typing import Any

import torch

from dtrain_hooks import agent
from dtrain_hooks.low_traffic import codec
from dtrain_hooks.low_traffic.exchange import Exchange, Merge, Offer, Outcome
from dtrain_hooks.low_traffic.heap import Heap
from dtrain_hooks.low_traffic.links import Link, start_thread
from dtrain_hooks.low_traffic.meeting import Place
from dtrain_hooks.low_traffic.recipe import USUAL_STEPS, Cause, Recipe
from dtrain_hooks.low_traffic.tally import Tally
from dtrain_hooks.low_traffic.waiting import LOOK_S, Waiter
from dtrain_hooks.low_traffic.weights import Weights

BEAT_S = 1
# Beyond its steps' own time. Then a script is taken to be waiting for another node.
IDLE_S, IDLE_IN_STEP_S = 2, 60
SAVE_PATIENCE_S = 10


class Rounds:
    """Lives in the node's first rank, which has number 0 here. `changed` guards all of it."""

    def __init__(
        self, weights: Weights, place: Place, peers: dict[int, Link], changed: threading.Condition
    ) -> None:
        self.weights, self.peers, self.changed = weights, list(peers.values()), changed
        self.exchange = Exchange(weights, place, peers)
        self.recipe = Recipe(self.exchange.shares, weights.model_norm)
        self.tally = Tally(place, self.peers, weights.gradient_bytes)
        self.waiter = Waiter(self.peers, changed)
        self.access = threading.Lock()  # to the weights; taken before `changed`

        self.steps = 0
        self.passes = 0  # forward ones, of which a node that skips a step still makes as many
        self.begun = -1  # the steps that were done when the latest began
        self.stepped_at = self.beat_at = 0.0
        self.last_step = math.inf  # once a rank here has ended
        self.is_closed = False

        self.offer: Offer | None = None  # of the round under way
        self.offered = Offer(0, codec.empty(0), codec.empty(0), is_whole=False)  # the latest
        self.asked = 0  # the latest step for which a rank here has wanted a round
        # Every node's work up to this step is in the anchor; or that of all but idle nodes is.
        self.covered = self.answered = 0
        self.first_end: int | None = None  # the step at which another node has ended

        self.merges: dict[int, Merge] = {}
        self.made = self.granted = 0
        self.replacement = (-1, 0)  # the latest merge that replaced the anchor, and at which step
        self.taken = [0] * len(place.nodes[place.position].ranks)
        self.thread = start_thread(self.serve)

    @property
    def has_ended(self) -> bool:
        """Another rank may end while this one, whose weights are offered, is still in its step."""
        return self.steps >= self.last_step

    # ---- Offers

    def is_idle(self) -> bool:
        limit_s = IDLE_IN_STEP_S if self.begun == self.steps else IDLE_S
        return time.monotonic() - self.stepped_at > limit_s + self.recipe.expected_wait_s()

    def is_level_with(self, other: dict[str, Any]) -> bool:
        """A node that has skipped steps may never get as far, and then answers with what it has."""
        has_stopped = other["is_for_save"] and other["passes"] <= self.passes and self.is_idle()
        return bool(other["step"] <= self.steps or self.has_ended or has_stopped)

    def has_caught_up(self, step: int, is_final: bool) -> bool:
        return (self.covered if is_final else self.answered) >= step

    def owes_offer(self) -> bool:
        if self.offer or self.begun < 0:
            return False
        # Between rounds, whatever has come from another node is its offer.
        waiting = [peer.inbox[0].fields for peer in self.peers if peer.inbox]
        is_asked = self.asked <= self.steps and not self.has_caught_up(self.asked, self.has_ended)
        return is_asked or any(map(self.is_level_with, waiting))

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
            offer.fields = {
                "is_for_save": not self.has_ended and self.asked > self.answered,
                "is_idle": self.is_idle(),
                "passes": self.passes,
                "has_ended": self.has_ended and offer.step == self.steps,
            }
            self.offer = self.offered = offer
            self.changed.notify_all()

    def offer_from_aside(self) -> None:
        with self.access:
            with self.changed:
                if not self.owes_offer():
                    return
                stamp = self.weights.stamp
            with self.weights.aside(stamp):
                offer = self.read_offer() if self.weights.match(stamp) else None
                if offer and self.weights.match(stamp):
                    self.post(offer)
                elif self.is_idle():  # with other weights in place, its work goes in the next round
                    unknown = torch.full_like(self.weights.read_statistics(), math.nan)
                    nothing = codec.empty(self.weights.blocks)
                    self.post(Offer(self.steps, nothing, unknown, is_whole=False))

    def has_been_forestalled(self) -> bool:
        """By a node that loaded weights at this very step. It may have trained on from them."""
        index, step = self.replacement
        return index >= self.taken[0] and step == self.steps

    def offer_as_anchor(self) -> None:
        while not self.waiter.is_alone:
            self.await_round()
            with self.access:
                if self.offer and not self.waiter.failure:  # the thread has answered meanwhile
                    continue
                if self.has_been_forestalled():
                    return
                anchor = torch.empty_like(self.exchange.anchor)
                for chunk in self.weights.chunks():
                    anchor[chunk] = self.weights.read(chunk)
                self.exchange.anchor = anchor
                self.post(Offer(self.steps, codec.empty(0), codec.empty(0), replaces=True))
                return

    # ---- The thread

    def next_offer(self) -> Offer | None:
        while True:
            with self.changed:
                if self.is_closed or self.offer:
                    return None if self.is_closed else self.offer
                if not self.owes_offer():
                    self.changed.wait(LOOK_S if any(peer.inbox for peer in self.peers) else None)
                    continue
            self.offer_from_aside()
            with self.changed:
                self.changed.wait_for(lambda: self.offer, LOOK_S)

    def run_round(self, offer: Offer) -> Outcome:
        exchange, began_at = self.exchange, time.monotonic()
        offers, data = exchange.begin(offer, **self.recipe.own_figures())
        self.recipe.hear(offers)
        with self.changed:  # some rank may have yet to copy it
            is_lent = any(merge.anchor is exchange.anchor for merge in self.merges.values())
        exchange.anchor = exchange.anchor.clone() if is_lent else exchange.anchor
        if any(each["replaces"] for each in offers):
            with self.tally.not_counting():
                return exchange.replace_anchor(offers)
        outcome = exchange.finish(offer, offers, data, self.recipe.push())
        self.recipe.note_round(time.monotonic() - began_at, outcome.mean_norm)
        self.tally.note_round(outcome, self.recipe.length(offer.step))
        return outcome

    def end_round(self, outcome: Outcome) -> None:
        offers = outcome.offers
        going_on = [each for each in offers if not each["has_ended"]]
        passes = self.offered.fields["passes"]
        behind = [each for each in going_on if not each["is_idle"] or each["passes"] < passes]
        with self.changed:
            self.merges[self.made] = outcome.merge
            if steps := [each["step"] for each in offers if each["replaces"]]:
                self.replacement = (self.made, steps[0])
            self.made += 1
            own = self.offered.step
            self.covered = min([own] + [each["step"] for each in going_on])
            self.answered = min([own] + [each["step"] for each in behind])
            self.first_end = min((one["step"] for one in offers if one["has_ended"]), default=None)
            self.offer = None
            self.changed.notify_all()

    def serve(self) -> None:
        heap = Heap()
        try:
            while offer := self.next_offer():
                with self.weights.aside():
                    self.end_round(self.run_round(offer))
                self.tally.report()
                heap.trim_if_grown()
        except Exception as error:
            for peer in self.peers:
                peer.end()
            with self.changed:
                self.waiter.failure = error
                self.changed.notify_all()

    # ---- For the node's ranks

    def is_left_near_the_end(self) -> bool:
        """By a node that has skipped a few steps, and all of whose work is in."""
        has_left = isinstance(self.waiter.failure, ConnectionError)
        return (
            has_left and self.first_end is not None and self.steps <= self.first_end + USUAL_STEPS
        )

    def await_round(self) -> None:
        offer = self.offer
        with self.tally.waiting():
            self.waiter.wait(lambda: not offer or self.offer is not offer)
        if self.waiter.failure and not (self.waiter.is_alone or self.is_left_near_the_end()):
            self.waiter.is_alone = agent.is_stopping()
            if not self.waiter.is_alone:
                raise self.waiter.failure

    def await_round_if_overdue(self) -> None:
        is_urgent = not self.offered.is_finite  # no step is of use until the weights are mended
        if self.offer and (is_urgent or self.recipe.is_overdue(self.offered.step, self.steps)):
            self.await_round()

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
            self.stepped_at = time.monotonic()
            if self.owes_offer():
                self.changed.notify_all()
        if self.stepped_at >= self.beat_at:
            self.beat_at = self.stepped_at + BEAT_S
            for peer in self.peers:
                peer.send()

    def begin_step(self, apply: Callable[[Merge], None], is_replaced: bool) -> None:
        self.recipe.note_step(self.tally.time_step())
        self.last_step = math.inf
        if is_replaced:
            self.offer_as_anchor()
            self.await_round()
        self.await_round_if_overdue()
        with self.access:
            with self.changed:
                is_due = not self.offer and self.recipe.is_due(self.offered.step, self.steps)
                must_offer = is_due or self.owes_offer()
            if must_offer:
                self.post(self.read_offer())
        self.await_round_if_overdue()
        with self.access:
            with self.changed:
                self.granted, self.begun = self.made, self.steps
                self.stepped_at = time.monotonic()
                self.changed.notify_all()
            self.apply_granted(apply)
            self.weights.take_stamp()

    def await_begun(self, step: int) -> None:
        with self.changed:
            self.changed.wait_for(lambda: self.begun >= step or self.is_closed)

    def settle(self, step: int, cause: Cause, steps_since: int) -> None:
        """Grants every node's work up to `step`, unless the script asks for that too often."""
        is_final = cause == "end"
        with self.changed:
            if self.begun >= step:
                return
            wants_round = self.recipe.is_worth_a_round(cause, steps_since, step)
            wants_round |= cause == "file" and self.recipe.is_due(self.offered.step, step)
            rounds = self.made + bool(self.offer and cause == "file")
            self.asked = step if wants_round else self.asked
            self.last_step = step if is_final else self.last_step
            self.changed.notify_all()

        def is_done() -> bool:
            has_all = self.has_caught_up(step, is_final) if wants_round else self.made >= rounds
            return has_all or self.begun >= step

        is_save = cause in ("state", "file")
        patience_s = SAVE_PATIENCE_S + self.recipe.expected_wait_s() if is_save else math.inf
        has_all = self.waiter.wait(is_done, patience_s) or self.is_left_near_the_end()
        if not has_all and (is_save or not agent.is_stopping()):
            self.waiter.say_work_is_missing()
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

    def abandon_step(self) -> None:
        """For a job that is being stopped, whose ranks need no longer keep equal weights."""
        with self.changed:
            self.begun = min(self.begun, self.steps - 1)

    def close(self, is_orderly: bool) -> None:
        if is_orderly:  # another node may yet save, and wants the work of this one
            with self.changed:
                self.asked = self.last_step = self.steps
                self.changed.notify_all()
            self.waiter.wait(lambda: not self.offer and not self.owes_offer(), SAVE_PATIENCE_S)
        with self.changed:
            self.is_closed = True
            self.changed.notify_all()
        for peer in self.peers:
            peer.end()
        if is_orderly:  # they answer once they have read all that was sent
            self.waiter.wait(lambda: all(peer.has_ended for peer in self.peers), SAVE_PATIENCE_S)
        for peer in self.peers:
            peer.cut()
        self.thread.join()
        self.tally.report(is_last=True)
