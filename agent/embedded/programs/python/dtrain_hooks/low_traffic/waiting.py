"""How a script waits for the thread that runs the rounds, and when it gives up."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable

from dtrain_hooks import agent
from dtrain_hooks.low_traffic.links import Link

LOOK_S = 0.25
STOPPING_PATIENCE_S = 3
REMINDER_S = 60


class Waiter:
    def __init__(self, peers: list[Link], changed: threading.Condition) -> None:
        self.peers, self.changed = peers, changed
        self.failure: Exception | None = None  # of that thread
        self.has_warned = False
        self.is_alone = False  # the job is being stopped, and its script may yet want to save

    def missing(self) -> str:
        awaited = [peer.name for peer in self.peers if peer.is_awaited]
        return ", ".join(awaited or [peer.name for peer in self.peers])

    def say_work_is_missing(self) -> None:
        if self.has_warned and (self.failure or self.is_alone):  # nothing has changed since
            return
        self.has_warned = True
        is_own_fault = self.failure and not isinstance(self.failure, ConnectionError)
        why = self.failure if is_own_fault else f"no answer from {self.missing()}"
        agent.say(
            "--low-traffic: the weights at hand hold the other nodes' work only up to the last "
            f"round: {why}"
        )

    def wait(self, is_done: Callable[[], object], patience_s: float = math.inf) -> bool:
        """Gives up when no node has been heard for so long, or soon after the job is stopped."""
        began_at, stopping_at, has_reminded = time.monotonic(), math.inf, False
        while True:
            with self.changed:
                if self.changed.wait_for(
                    lambda: is_done() or self.failure or self.is_alone, LOOK_S
                ):
                    return bool(is_done())
            now = time.monotonic()
            silent_s = now - max(began_at, *(peer.heard_at for peer in self.peers))
            if stopping_at == math.inf and agent.is_stopping():
                stopping_at = now
            self.is_alone |= now - stopping_at > STOPPING_PATIENCE_S
            if silent_s > patience_s:
                return False
            if silent_s > REMINDER_S and not has_reminded:
                has_reminded = True
                agent.say(f"--low-traffic: a round is waiting for {self.missing()}")
