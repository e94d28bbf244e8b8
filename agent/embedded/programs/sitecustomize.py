"""Makes Lightning's Rich bar, which is silent in a log, print a plain line as it moves.

Python runs this at its start, because the agent has put this folder first on PYTHONPATH. It takes
the folder off again, so the script and its children see neither.
"""

import contextlib
import functools
import os
import sys
import time

TYPE_CHECKING = False  # importing `typing` would slow the start of every worker
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

BAR_MODULES = (
    "lightning.pytorch.callbacks.progress.rich_progress",
    "pytorch_lightning.callbacks.progress.rich_progress",
)
PAUSE_S = 1


def describe(bar: "Any") -> str:
    task = bar.train_progress_bar
    total = "?" if task.total == float("inf") else int(task.total)
    words = [task.description.strip(), f"[{int(task.completed)}/{total}]"]
    if task.speed:
        words.append(f"{task.speed:.3g}it/s" if task.speed < 1 else f"{task.speed:.2f}it/s")
    # As the bar has them already: computing a metric again might need the other ranks.
    for name, value in bar._metric_component._metrics.items():
        words.append(f"{name}: {value:.4g}" if isinstance(value, float) else f"{name}: {value}")
    return " ".join(words)


def with_report(on_train_batch_end: "Callable[..., None]") -> "Callable[..., None]":
    """Only a finished batch prints, so a job that hangs still falls silent."""
    due = 0.0

    @functools.wraps(on_train_batch_end)
    def report(bar: "Any", *arguments: object, **named: object) -> None:
        nonlocal due
        on_train_batch_end(bar, *arguments, **named)
        with contextlib.suppress(Exception):  # another version's bar must not stop the training
            if bar.is_enabled and not bar.progress.console.is_terminal and time.monotonic() >= due:
                due = time.monotonic() + PAUSE_S
                # With the return last, whatever the script prints next starts a clean line.
                os.write(2, f"{describe(bar)}\r".encode())

    return report


class ImportWatcher:
    """Finds no module. It only learns, from Lightning's later imports, that the bar is defined."""

    def __init__(self) -> None:
        self.awaited = set(BAR_MODULES)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        for module in list(self.awaited):
            bar: Any = getattr(sys.modules.get(module), "RichProgressBar", None)
            if hasattr(bar, "on_train_batch_end"):
                self.awaited.discard(module)
                bar.on_train_batch_end = with_report(bar.on_train_batch_end)


def leave_the_path() -> None:
    own = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != own]
    sys.path_importer_cache.pop(own, None)
    given = os.environ.pop("PYTHONPATH", "").split(os.pathsep)
    others = [folder for folder in given if os.path.abspath(folder) != own]
    if others or len(given) > 1:  # the agent names the folder twice in place of an empty value
        os.environ["PYTHONPATH"] = os.pathsep.join(others)


leave_the_path()
sys.meta_path.insert(0, ImportWatcher())
# The installation's own, which this one hid. Python expects the ImportError if there is none.
del sys.modules["sitecustomize"]
import sitecustomize  # noqa: E402, F401
