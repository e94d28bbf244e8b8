"""A cap on a program's memory, so that one that would take all there is fails instead."""

import contextlib
import functools
import os
import re

from support import DTRAIN

MIB = 2**20
USUAL_MIB = 16
STACK_BYTES = 512 * 1024  # the wc of coreutils 9.7 needs more than half of this


@functools.cache
def is_sanitized():
    return bool(re.search(rb"__[at]san_init", DTRAIN.read_bytes()))


def cap_command(mib=USUAL_MIB):
    """What goes before a command. Sanitizers reserve terabytes, so they run with no cap."""
    if is_sanitized():
        return []
    # Stacks count as data, and nng starts up to three threads for each core.
    data = mib * MIB + 3 * os.cpu_count() * STACK_BYTES
    return ["prlimit", f"--data={data}", f"--stack={STACK_BYTES}", "--core=0"]


@contextlib.contextmanager
def capped(laptop, mib=USUAL_MIB):
    before, laptop.enter = laptop.enter, [*laptop.enter, *cap_command(mib)]
    try:
        yield laptop
    finally:
        laptop.enter = before
