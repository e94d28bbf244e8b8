"""Giving the holes in the C library's heap back to the system.

Small blocks that one thread makes and another frees stay in glibc's caches, between the script's
large tensors. Their places then cannot be joined or used again, and a worker on the CPU would grow
with the rounds by ten times the size of its model.
"""

from __future__ import annotations

import ctypes
import resource


class Heap:
    def __init__(self) -> None:
        self.malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # only glibc has it
        self.peak_kib = 0

    def trim_if_grown(self) -> None:
        """Not otherwise, as the script must fault in again any of those pages that it does use."""
        peak_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        if self.malloc_trim and peak_kib > self.peak_kib:
            self.malloc_trim(0)
        self.peak_kib = peak_kib
