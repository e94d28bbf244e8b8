"""Lets Gloo work on many of DDP's buckets at once.

An all-reduce of Gloo's moves 2 MiB in a round trip, and PyTorch runs two at a time, which leaves a
long link mostly empty. More threads change nothing within an all-reduce, so every sum stays as it
was, and ranks may differ in how many they have.
"""

from __future__ import annotations

import contextlib
import os
from typing import Any


def choose_options(gloo: Any, timeout: Any) -> Any:
    """PyTorch's own choices, but for the threads. None leaves the choice to PyTorch."""
    with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError):
        names = os.environ["GLOO_SOCKET_IFNAME"].split(",")
        options = gloo._Options()
        options._threads = max(int(os.environ["DTRAIN_GLOO_THREADS"]), 2 * len(names))
        options._timeout = timeout
        options._devices = [gloo.create_device(interface=name) for name in names]
        return options
    return None


def patch(c10d: Any) -> None:
    """`c10d` is torch.distributed.distributed_c10d."""
    gloo = getattr(c10d, "ProcessGroupGloo", None)
    if gloo is None:
        return
    original = gloo.__init__

    def with_more_threads(group: Any, *arguments: Any, **named: Any) -> None:
        # Later releases name further switches, which are off unless the script has asked.
        in_use = [name for name, value in named.items() if value]
        is_plain_call = len(arguments) == 3 and in_use == ["timeout"]
        options = choose_options(gloo, named["timeout"]) if is_plain_call else None
        if options is None:
            original(group, *arguments, **named)
        else:
            original(group, *arguments, options)

    gloo.__init__ = with_more_threads
