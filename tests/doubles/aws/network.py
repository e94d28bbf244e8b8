"""The laptop and the instances, on a network with no way out."""

import contextlib
import itertools
import socket
import threading

from doubles import web
from real.netns import Switch, socket_in
from support.middlebox import Middlebox

GATEWAY = "172.31.255.254"
# As dtrain's security group has it: from outside, SSH alone.
RULES = """
table ip internet {
    map instances { type ipv4_addr : ipv4_addr; }
    chain out { type nat hook output priority -100; tcp dport 22 dnat to ip daddr map @instances; }
    chain back {
        type nat hook prerouting priority -100
        tcp dport 22 dnat to ip daddr map @instances
    }
    chain hairpin { type nat hook postrouting priority 100; ct status dnat masquerade; }
    chain across { type filter hook forward priority 0; ip daddr 198.18.0.0/16 reject; }
    chain guard {
        type filter hook output priority 0
        oifname "bridge0" ct status dnat accept
        oifname "bridge0" drop
    }
}"""


class Server(web.Server):
    """On the loopback of a namespace, while its threads stay outside."""

    def __init__(self, namespace, respond, port=0):
        self._namespace, self._port = namespace, port
        super().__init__(respond)

    def server_bind(self):
        self.socket.close()
        self.socket = socket_in(self._namespace)
        self.server_address = ("127.0.0.1", self._port)
        super().server_bind()


class Tunnel:
    """Shows a port of our own loopback on that of a namespace."""

    def __init__(self, namespace, port):
        self._box = Middlebox(port)
        self._listener = socket_in(namespace)
        self._listener.bind(("127.0.0.1", port))
        self._listener.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._box.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while near := self._listener.accept()[0]:
                threading.Thread(target=self._box.join, args=(near,), daemon=True).start()


class Cloud(Switch):
    """The laptop's namespace, whose bridge is the VPC."""

    def __init__(self):
        super().__init__()
        self._numbers = itertools.count(1)
        self.run(f"ip address add {GATEWAY}/16 dev bridge0")
        self.run("ip route add 198.18.0.0/16 dev bridge0")
        self.run("tee /proc/sys/net/ipv4/ip_forward", stdin="1")
        self.firewall(RULES)

    def publish(self, private_address):
        """Return a new public address. moto's own are real ones, of somebody else."""
        address = f"198.18.0.{next(self._numbers)}"
        self.run(f"nft add element ip internet instances {{ {address} : {private_address} }}")
        return address
