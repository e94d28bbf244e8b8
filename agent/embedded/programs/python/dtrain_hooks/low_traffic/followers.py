"""A node's other ranks, which take every merge from its first at the same point as that does."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable

import torch

from dtrain_hooks.low_traffic import codec
from dtrain_hooks.low_traffic.exchange import Merge
from dtrain_hooks.low_traffic.links import Link, start_thread
from dtrain_hooks.low_traffic.recipe import Cause
from dtrain_hooks.low_traffic.rounds import Rounds

LAST_CALL_S = 10  # after a failure they may be waiting for the first rank in a collective


def send_merge(link: Link, merge: Merge) -> None:
    is_copy = merge.anchor is not None
    link.send(merge.statistics, is_copy=is_copy, was_rejected=merge.was_rejected)
    for part in [merge.anchor] if is_copy else [merge.update, merge.own_change]:
        link.send(part, is_part=True)
    link.receive()  # until which the anchor must stay as it is


def receive_merge(link: Link) -> Merge | None:
    fields, data, _ = link.receive()
    if "is_copy" not in fields:
        return None
    statistics = data.view(torch.float32) if len(data) else None
    merge = Merge(codec.empty(0), codec.empty(0), statistics, None, fields["was_rejected"])
    if fields["is_copy"]:
        merge.anchor = link.receive().data.view(torch.float32).view(-1, codec.BLOCK)
    else:
        merge.update = link.receive().data.view(-1, codec.ROW_BYTES)
        merge.own_change = link.receive().data.view(-1, codec.ROW_BYTES)
    link.send(received=True)
    return merge


class Leader:
    """The first rank's side. It has the same methods as a follower's."""

    def __init__(self, rounds: Rounds, links: list[Link], apply: Callable[[Merge], None]) -> None:
        self.rounds, self.links, self.apply = rounds, links, apply
        self.threads = [self.attend(rank) for rank in range(1, 1 + len(links))]

    def attend(self, rank: int) -> threading.Thread:
        rounds, link = self.rounds, self.links[rank - 1]

        def answer() -> None:
            with contextlib.suppress(ConnectionError):
                while True:
                    with rounds.changed:
                        rounds.changed.wait_for(lambda: link.inbox or link.has_ended)
                    request = link.receive().fields
                    if "cause" in request:
                        rounds.settle(**request)
                    else:
                        rounds.await_begun(request["step"])
                    rounds.apply_granted(lambda merge: send_merge(link, merge), rank)
                    link.send(is_all=True)

        return start_thread(answer)

    def begin_step(self, step: int, is_replaced: bool) -> None:
        self.rounds.begin_step(self.apply, is_replaced)

    def settle(self, step: int, cause: Cause, steps_since: int) -> None:
        with self.rounds.tally.waiting():
            self.rounds.settle(step, cause, steps_since)
        with self.rounds.access:
            self.rounds.apply_granted(self.apply)

    def close(self, is_orderly: bool) -> None:
        with self.rounds.changed:
            have_left = lambda: all(link.has_ended for link in self.links)  # noqa: E731
            self.rounds.changed.wait_for(have_left, LAST_CALL_S if is_orderly else 0)
        self.rounds.close(is_orderly)
        for link in self.links:
            link.cut()
        for thread in self.threads:
            thread.join()


class Follower:
    def __init__(self, link: Link, apply: Callable[[Merge], None]) -> None:
        self.link, self.apply = link, apply

    def ask(self, **request: object) -> None:
        self.link.send(None, **request)
        while merge := receive_merge(self.link):
            self.apply(merge)

    def begin_step(self, step: int, is_replaced: bool) -> None:
        self.ask(step=step)

    def settle(self, step: int, cause: Cause, steps_since: int) -> None:
        with contextlib.suppress(ConnectionError):  # the first rank has finished, and left
            self.ask(step=step, cause=cause, steps_since=steps_since)

    def close(self, is_orderly: bool) -> None:
        self.link.cut()
