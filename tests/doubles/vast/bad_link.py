"""Loss and delay on an instance's link, with no need of netem, which many kernels lack."""

import collections
import contextlib
import fcntl
import os
import select
import struct
import threading
import time

from doubles.vast.network import CONTAINER_ADDRESS
from real.netns import open_in

TUN = "/dev/net/tun"
TUNSETIFF = 0x400454CA
IFF_TUN_WITHOUT_HEADER = 0x1001
DEVICE = "slow0"

LOSS_RULES = """
table ip loss {{
    chain in {{ type filter hook input priority 0; iif != lo numgen random mod 100 < {0} drop; }}
    chain out {{
        type filter hook postrouting priority 0; oif != lo numgen random mod 100 < {0} drop
    }}
}}"""


@contextlib.contextmanager
def losing(instance, percent):
    """Of the packets in each direction."""
    instance.host.network.firewall(LOSS_RULES.format(percent))
    try:
        yield
    finally:
        if not instance.destroyed:
            instance.host.network.firewall()


def _add_device(namespace):
    """It and its routes go when the file is closed."""
    device = open_in(namespace, lambda: open(TUN, "r+b", buffering=0))  # noqa: SIM115
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", DEVICE.encode(), IFF_TUN_WITHOUT_HEADER))
    namespace.run(f"ip link set {DEVICE} up")
    # Packets come back by another way than they left.
    filters = (f"/proc/sys/net/ipv4/conf/{name}/rp_filter" for name in ("all", "eth0", DEVICE))
    namespace.run(f"tee {' '.join(filters)}", stdin="0")
    return device


class Delay(threading.Thread):
    """A context manager. What the instance sends reaches its router by way of this thread."""

    def __init__(self, instance, seconds):
        super().__init__(daemon=True)
        self.packets = 0
        self._seconds = seconds
        self._is_over = False
        self._inlet = _add_device(instance.host.network)
        self._outlet = _add_device(instance.router)
        instance.host.network.run(
            f"ip route add 198.18.0.0/16 dev {DEVICE} src {CONTAINER_ADDRESS}"
        )

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self._is_over = True
        self.join()
        self._inlet.close()
        self._outlet.close()

    def run(self):
        held = collections.deque()
        while not self._is_over:
            pause = max(held[0][0] - time.monotonic(), 0) if held else self._seconds
            if select.select([self._inlet], [], [], pause)[0]:
                held.append(
                    (time.monotonic() + self._seconds, os.read(self._inlet.fileno(), 2**16))
                )
            while held and held[0][0] <= time.monotonic():
                self._outlet.write(held.popleft()[1])
                self.packets += 1
