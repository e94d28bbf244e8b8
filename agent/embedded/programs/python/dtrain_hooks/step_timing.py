"""Tells the agent how much of each step exact DDP spends waiting for gradients.

DDP times its own first ten steps. This only reads those timers, and is gone after them.
"""

from __future__ import annotations

import contextlib
import statistics
import time
from typing import Any

from dtrain_hooks import agent

TIMED_STEPS = 10
WARM_UP_STEPS = 2  # in which code is compiled and the buckets are laid out again


class Timer:
    def __init__(self) -> None:
        self.steps = 0
        self.began_at = self.waited_s = 0.0
        self.lengths: list[float] = []
        self.waits: list[float] = []

    def end_step(self, means_ns: dict[str, int]) -> None:
        """`means_ns` has DDP's means over the steps so far."""
        exposed_ns = means_ns.get("avg_backward_comm_time", 0) - means_ns.get(
            "avg_backward_compute_comm_overlap_time", 0
        )
        now, waited_s = time.monotonic(), exposed_ns * self.steps / 1e9
        if self.steps > WARM_UP_STEPS:
            self.lengths.append(now - self.began_at)
            self.waits.append(max(waited_s - self.waited_s, 0))
            step_s, wait_s = statistics.median(self.lengths), statistics.median(self.waits)
            agent.tell(timing={"steps": len(self.waits), "step_s": step_s, "wait_s": wait_s})
        self.began_at, self.waited_s = now, waited_s
        self.steps += 1


def patch(torch: Any) -> None:
    with contextlib.suppress(AttributeError):  # another version of PyTorch goes unmeasured
        logger_class = torch.distributed.Logger
        original = logger_class.set_runtime_stats_and_log
        timer = Timer()
        timed: list[int] = []

        def before_each_step(logger: Any) -> None:
            original(logger)
            if not timed:
                timed.append(id(logger))  # of several models, the first
            if id(logger) in timed:
                with contextlib.suppress(AttributeError):
                    timer.end_step(logger._get_ddp_logging_data().ints_map)
                if timer.steps >= TIMED_STEPS:
                    logger_class.set_runtime_stats_and_log = original

        logger_class.set_runtime_stats_and_log = torch._disable_dynamo(before_each_step)
