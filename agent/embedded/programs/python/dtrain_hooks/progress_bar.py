"""Makes Lightning's Rich bar, which is silent in a log, print a plain line as it moves."""

from __future__ import annotations

import contextlib
import functools
import os
import time
from collections.abc import Callable
from typing import Any

PAUSE_S = 1


def describe(bar: Any) -> str:
    task = bar.train_progress_bar
    total = "?" if task.total == float("inf") else int(task.total)
    words = [task.description.strip(), f"[{int(task.completed)}/{total}]"]
    if task.speed:
        words.append(f"{task.speed:.3g}it/s" if task.speed < 1 else f"{task.speed:.2f}it/s")
    # As the bar has them already: computing a metric again might need the other ranks.
    for name, value in bar._metric_component._metrics.items():
        words.append(f"{name}: {value:.4g}" if isinstance(value, float) else f"{name}: {value}")
    return " ".join(words)


def with_report(on_train_batch_end: Callable[..., None]) -> Callable[..., None]:
    """Only a finished batch prints, so a job that hangs still falls silent."""
    due = 0.0

    @functools.wraps(on_train_batch_end)
    def report(bar: Any, *arguments: object, **named: object) -> None:
        nonlocal due
        on_train_batch_end(bar, *arguments, **named)
        with contextlib.suppress(Exception):  # another version's bar must not stop the training
            if bar.is_enabled and not bar.progress.console.is_terminal and time.monotonic() >= due:
                due = time.monotonic() + PAUSE_S
                # With the return last, whatever the script prints next starts a clean line.
                os.write(2, f"{describe(bar)}\r".encode())

    return report


def patch(rich_progress: Any) -> None:
    bar: Any = getattr(rich_progress, "RichProgressBar", None)
    if hasattr(bar, "on_train_batch_end"):
        bar.on_train_batch_end = with_report(bar.on_train_batch_end)
