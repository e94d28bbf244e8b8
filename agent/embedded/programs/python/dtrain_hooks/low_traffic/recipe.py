"""How long a round is, and what is made of the nodes' mean change."""

from __future__ import annotations

import math
import os
import statistics
from collections import deque
from typing import Any

from torch.optim import Optimizer

from dtrain_hooks import LOW_TRAFFIC_VARIABLE
from dtrain_hooks.low_traffic.meeting import Place

LONG_AGO = 1 << 40
GROWTH = 20  # a round lasts at most this part of the steps so far
USUAL_STEPS = 25
HEADROOM = 1.5  # a round's length over that of its exchange
RECENT = 9


class Recipe:
    def __init__(self, place: Place) -> None:
        self.fixed_steps = int(os.environ[LOW_TRAFFIC_VARIABLE])
        self.steps_before = 0  # in the run's earlier attempts
        self.steps_s: deque[float] = deque(maxlen=RECENT)
        self.exchanges_s: deque[float] = deque(maxlen=3)
        self.step_s = self.exchange_s = 0.0  # as all nodes see them

    def find_steps_before(self, optimizer: Optimizer, has_loaded_any: bool) -> None:
        """Before its first step. A script that was given a save may yet not have loaded it."""
        counts = [int(state["step"]) for state in optimizer.state.values() if "step" in state]
        is_resumed = has_loaded_any and "DTRAIN_CHECKPOINT" in os.environ
        if counts:
            found = max(counts)
        elif is_resumed or optimizer.state:
            found = int(os.environ.get("DTRAIN_CHECKPOINT_STEP", GROWTH * USUAL_STEPS))
        else:
            found = 0
        self.steps_before = max(self.steps_before, found)

    def note_step(self, seconds: float | None) -> None:
        if seconds is not None:
            self.steps_s.append(seconds)

    def note_exchange(self, seconds: float) -> None:
        self.exchanges_s.append(seconds)

    def own_figures(self) -> dict[str, float]:
        return {
            "steps_before": self.steps_before,
            "step_s": statistics.median(tuple(self.steps_s) or [0]),
            "exchange_s": statistics.median(self.exchanges_s or [0]),
        }

    def hear(self, offers: list[Any]) -> None:
        """The slowest node sets the pace, and it alone has waited for nothing but the network."""
        self.steps_before = max(self.steps_before, *(offer["steps_before"] for offer in offers))
        self.step_s = max(offer["step_s"] for offer in offers)
        self.exchange_s = min(offer["exchange_s"] for offer in offers)

    def length(self, step: int) -> int:
        """Of the round that begins after this attempt's `step`."""
        if self.fixed_steps:
            return self.fixed_steps
        for_link = math.ceil(HEADROOM * self.exchange_s / self.step_s) if self.step_s else 0
        return max(1, min((self.steps_before + step) // GROWTH, max(USUAL_STEPS, for_link)))

    def is_due(self, offered_step: int, step: int) -> bool:
        return step >= offered_step + self.length(offered_step)

    is_overdue = is_due

    def is_worth_a_round(self, cause: str, steps_since: int, step: int) -> bool:
        return cause == "end" or steps_since >= self.length(step) * (
            2 if cause == "evaluation" else 1
        )

    def expected_wait_s(self) -> float:
        return 3 * self.step_s + self.exchange_s

    def momentum(self, offers: list[Any]) -> float:
        return 0.0
