"""How long a round is, and what is made of the nodes' mean change.

A replica learns from its own share of the batch, so its steps are noisier and shorter than DDP's.
The mean takes the noise out, and a push along the recent means makes up the length. Both go wrong
in a run's first steps, where the weights change fastest: there the rounds are short, and a model
that is still taking shape gets no push.

docs/performance.md has what this keeps of DDP's gain.
"""

from __future__ import annotations

import math
import os
import statistics
from collections import deque
from typing import Any, Literal, NamedTuple

from torch.optim import Optimizer

from dtrain_hooks import LOW_TRAFFIC_VARIABLE

# Why a script wants all nodes' work now: it evaluates, takes the state, writes a file or ends.
Cause = Literal["evaluation", "state", "file", "end"]

USUAL_STEPS, GROWN_AT_STEP = 25, 2500
# At first a round is this part of the steps so far, or the second where the link cannot keep up.
GROWTH, SLOW_LINK_GROWTH = 40, 20
HEADROOM = 1.5  # a round's length over that of its exchange
RECENT = 9

# Adam's steps on a batch M times as large are up to sqrt(M) times as long. The push at first makes
# up that difference. As the rounds grow, so does what is lost by drifting apart, and it doubles.
FULL_PUSH, FULL_PUSH_STEPS, MOST_PUSH = 2, 500, 5
MEMORY_STEPS = 20  # for which the velocity is kept, for each unit of push
PUSH_AFTER_STEPS, PUSH_AFTER_ROUNDS = 100, 12
SMALL_STEP = 0.001  # of the weights' length; smaller steps only tune a model that has its shape


class Push(NamedTuple):
    """velocity = decay * velocity + intake * mean, and update = mean + share * velocity."""

    decay: float
    intake: float
    share: float


class Recipe:
    def __init__(self, shares: list[float], model_norm: float) -> None:
        self.fixed_steps = int(os.environ[LOW_TRAFFIC_VARIABLE])
        replicas = 1 / sum(share * share for share in shares)  # fewer, if some count for little
        self.shortfall = math.sqrt(replicas) - 1
        self.model_norm = model_norm
        self.steps_before = 0  # in the run's earlier attempts
        self.steps_s: deque[float] = deque(maxlen=RECENT)
        self.exchanges_s: deque[float] = deque(maxlen=3)
        # From here on, as all nodes see them.
        self.step_s = self.exchange_s = 0.0
        self.step = self.steps_in_round = 0
        self.is_tuning = False

    def find_steps_before(self, optimizer: Optimizer, has_loaded_any: bool) -> None:
        """Before its first step. A script that was given a save may yet not have loaded it."""
        counts = [int(state["step"]) for state in optimizer.state.values() if "step" in state]
        is_resumed = has_loaded_any and "DTRAIN_CHECKPOINT" in os.environ
        if counts:
            found = max(counts)
        elif is_resumed or optimizer.state:
            found = int(os.environ.get("DTRAIN_CHECKPOINT_STEP", GROWN_AT_STEP))
        else:
            found = 0
        self.steps_before = max(self.steps_before, found)

    def note_step(self, seconds: float | None) -> None:
        if seconds is not None:
            self.steps_s.append(seconds)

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
        step = min(offer["step"] for offer in offers)
        self.step, self.steps_in_round = step, step - self.step

    def note_round(self, seconds: float, mean_norm: float) -> None:
        self.exchanges_s.append(seconds)
        if self.steps_in_round:
            self.is_tuning = mean_norm < SMALL_STEP * self.model_norm * self.steps_in_round**0.5

    def length(self, step: int) -> int:
        """Of the round that begins after this attempt's `step`."""
        if self.fixed_steps:
            return self.fixed_steps
        done = self.steps_before + step
        for_link = math.ceil(HEADROOM * self.exchange_s / self.step_s) if self.step_s else 0
        grown = int(USUAL_STEPS * math.sqrt(min(done / GROWN_AT_STEP, 1)))
        return max(1, min(1 + done // GROWTH, grown), min(for_link, done // SLOW_LINK_GROWTH))

    def is_due(self, offered_step: int, step: int) -> bool:
        return step >= offered_step + self.length(offered_step)

    def is_overdue(self, offered_step: int, step: int) -> bool:
        """A late merge takes out noise that the replica has shed already, and so adds it anew.

        That does harm while rounds are still short, so the shortest may not be late at all.
        """
        length = self.length(offered_step)
        may_be_late = length if self.fixed_steps else min(length * length // USUAL_STEPS, length)
        return step >= offered_step + may_be_late

    def is_worth_a_round(self, cause: Cause, steps_since: int, step: int) -> bool:
        """Such a round is waited for, which a script that asks all the time cannot afford.

        Yet ranks that each evaluate must see the same loss, or they would not stop together. Only
        an evaluation at every step is taken to be part of the training.
        """
        least_gap = {"end": 0, "evaluation": 2}.get(cause, self.length(step))
        return steps_since >= least_gap

    def expected_wait_s(self) -> float:
        return 3 * self.step_s + self.exchange_s

    def push(self) -> Push:
        """In long rounds this is Nesterov's momentum. In short ones that would follow the inner
        optimizer's own swings, so the velocity is kept for some steps however many rounds they are.
        """
        done, length = self.steps_before + self.step, self.length(self.step)
        is_early = done <= max(PUSH_AFTER_STEPS, PUSH_AFTER_ROUNDS * self.fixed_steps)
        if is_early and not self.is_tuning:
            return Push(0, 0, 0)
        growth = 1 + (FULL_PUSH - 1) * min(done / FULL_PUSH_STEPS, 1)
        push = min(self.shortfall * growth, MOST_PUSH)
        decay = max(math.exp(-length / (MEMORY_STEPS * max(push, 1))), push / (1 + push))
        share = min(self.steps_in_round / length, 1)  # a save may have cut the round short
        return Push(decay**share, (1 - decay) * push, share)
