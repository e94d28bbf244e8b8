"""A wall clock that a test can set, for programs that libfaketime can be preloaded into."""

from pathlib import Path

from real import mounts

LIBRARY = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
HOUR = 3600
YEAR = 365 * 24 * HOUR


def forbid_shared_memory():
    """libfaketime would leave files there, named by pids that the test hosts have in common."""
    mounts.add_disk(Path("/dev/shm"), 1, access="ro")


def variables(file):
    """The monotonic clocks run on, and old files keep their times, as when a real clock is set."""
    return {
        "LD_PRELOAD": str(LIBRARY),
        "FAKETIME_TIMESTAMP_FILE": str(file),
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",
        "NO_FAKE_STAT": "1",
        "FAKE_UTIME": "0",
    }


def set_ahead(file, seconds):
    """Of the real clock."""
    draft = file.with_suffix(".new")
    draft.write_text(f"{seconds:+}\n")
    draft.replace(file)
