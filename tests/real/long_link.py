"""Nodes that are far apart: real TCP stacks, joined by tests/doubles/slow_switch.c."""

import contextlib
import fcntl
import os
import struct
import subprocess

import support
from real.netns import Namespace, open_in

TUNSETIFF = 0x400454CA
TUNSETOFFLOAD = 0x400454D0
TAP_WITH_VIRTIO_HEADER = 0x0002 | 0x1000 | 0x4000
CHECKSUMS_AND_SEGMENTS = 0x01 | 0x02


def address(index):
    return f"10.77.0.{index + 1}"


def _hardware_address(index):
    return f"02:00:00:00:00:{index + 1:02x}"


class LongLinks:
    """A context manager. Node i has 10.77.0.(i+1)/24 on eth0.

    Each node's link carries `megabits` in each direction, headers included, and drops what would
    wait in its queue for longer than the round trip.
    """

    def __init__(self, count, megabits, round_trip_ms):
        self._count = count
        self._link = [str(megabits), str(round_trip_ms)]

    def __enter__(self):
        with contextlib.ExitStack() as cleanup:
            self.nodes = [
                cleanup.enter_context(contextlib.closing(Namespace())) for _ in range(self._count)
            ]
            taps = [self._add_tap(index, cleanup) for index in range(self._count)]
            self._switch = cleanup.enter_context(
                subprocess.Popen(
                    [support.BUILD / "tests/slow_switch", *self._link, *map(str, taps)],
                    pass_fds=taps,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    bufsize=0,
                )
            )
            self.sent_bytes(0)  # It answers once it runs.
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    def sent_bytes(self, index):
        """With the headers of every frame, and with what was dropped later."""
        self._switch.stdin.write(b"?")
        return int(self._switch.stdout.readline().split()[index])

    def _add_tap(self, index, cleanup):
        node = self.nodes[index]
        tap = open_in(node, lambda: os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK))
        cleanup.callback(os.close, tap)
        fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", b"eth0", TAP_WITH_VIRTIO_HEADER))
        fcntl.ioctl(tap, TUNSETOFFLOAD, CHECKSUMS_AND_SEGMENTS)
        commands = [
            f"link set eth0 address {_hardware_address(index)} txqueuelen 10000 addrgenmode none",
            f"address add {address(index)}/24 dev eth0",
            "link set eth0 up",
            # The switch passes no broadcasts.
            *(
                f"neighbour add {address(other)} lladdr {_hardware_address(other)} dev eth0"
                for other in range(self._count)
                if other != index
            ),
        ]
        node.run("ip -batch -", stdin="\n".join(commands) + "\n")
        return tap
