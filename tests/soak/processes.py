"""What processes hold, as /proc shows it."""

import contextlib
import os
import re
from pathlib import Path
from typing import NamedTuple

SPOOL_SEGMENT = re.compile(r"/jobs/.*/logs/\w+\.v1$|^/memfd:dtrain-log")


class Usage(NamedTuple):
    descriptors: int
    threads: int
    resident_kib: int
    descendants: int


def descendants(pid):
    """Zombies included."""
    children = []
    for task in Path(f"/proc/{pid}/task").glob("*"):
        with contextlib.suppress(OSError):
            children += map(int, (task / "children").read_text().split())
    return [*children, *(below for child in children for below in descendants(child))]


def command_of(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ")
    except OSError:
        return ""


def rank_of(pid):
    return int(re.findall(r"\0RANK=(\d+)", "\0" + Path(f"/proc/{pid}/environ").read_text())[0])


def running(machine, pattern):
    return [pid for pid in descendants(machine.host.pid) if re.match(pattern, command_of(pid))]


def listening_ports(machine):
    sockets = machine.host.network.run("ss -Hltn").splitlines()
    return {int(line.split()[3].rpartition(":")[2]) for line in sockets}


def inhabitants(namespace):
    """The commands that run in a network namespace, but for the one that holds it open."""
    wanted, found = os.readlink(f"/proc/{namespace.pid}/ns/net"), []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.readlink(process / "ns/net") == wanted and int(process.name) != namespace.pid:
                found.append(command_of(process.name))
    return found


def open_files(pid):
    names = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            names.append(os.readlink(link))
    return sorted(names)


def usage_of(pid):
    """A log may gain segments, each of which is rightly open once."""
    files = open_files(pid)
    segments = set(filter(SPOOL_SEGMENT.search, files))
    status = dict(re.findall(r"(\w+):\s+(\d+)", Path(f"/proc/{pid}/status").read_text()))
    return Usage(
        len(files) - len(segments),
        int(status["Threads"]),
        int(status["VmRSS"]),
        len(descendants(pid)),
    )
