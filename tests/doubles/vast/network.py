"""Where the API and the instances live: a private internet, or loopback alone."""

import contextlib
import itertools
import random
import socket
from typing import NamedTuple

from real.netns import Namespace, Switch, socket_in

API_ADDRESS = "198.18.0.1"
PROXY_ADDRESS = "198.18.0.2"
LAPTOP_ADDRESS = "198.18.0.3"
GATEWAY_ADDRESS = "172.17.0.1"
CONTAINER_ADDRESS = "172.17.0.2"
FIRST_IDENTITY_PORT = 70000
# Below the ephemeral range, so that a port that is the same inside and out is always free.
PUBLIC_PORTS = range(10000, 29000)

PROXY_RULES = """
table ip proxy {
    map routes { type inet_service : ipv4_addr; }
    chain inbound { type nat hook prerouting priority -100; dnat to tcp dport map @routes; }
    chain outbound { type nat hook postrouting priority 100; ct status dnat masquerade; }
}"""

ROUTER_RULES = """
table ip router {{
    chain inbound {{
        type nat hook prerouting priority -100
        {forwards}
    }}
    chain outbound {{ type nat hook postrouting priority 100; oifname "eth0" masquerade; }}
    chain to_router {{ type filter hook input priority 0; iifname "eth0" drop; }}
    chain through {{
        type filter hook forward priority 0; policy drop
        {drops}
        iifname != "eth0" accept
        ct state established,related accept
        ct status dnat accept
    }}
}}"""


class Mapping(NamedTuple):
    requested: int
    protocol: str
    public: int

    @property
    def inside(self):
        return self.public if self.requested >= FIRST_IDENTITY_PORT else self.requested


class Placement(NamedTuple):
    """An instance's addresses."""

    address: str
    mappings: list
    proxy_address: str
    proxy_port: int


def _enable_forwarding(namespace):
    namespace.run("tee /proc/sys/net/ipv4/ip_forward", stdin="1")


class Loopback:
    """For instances that are only records. Their ports are ours and refuse every connection."""

    api_address = "127.0.0.1"
    switch = laptop = None

    def __init__(self):
        self._reserved = []

    def api_socket(self):
        return socket.socket()

    client_socket = api_socket

    def new_address(self):
        return self.api_address

    def place(self, ports):
        while len(self._reserved) <= len(ports):
            self._reserved.append(socket.socket())
            self._reserved[-1].bind((self.api_address, 0))
        proxy_port, *public = (reserved.getsockname()[1] for reserved in self._reserved)
        mappings = [Mapping(*port, outside) for port, outside in zip(ports, public, strict=False)]
        return Placement(self.api_address, mappings, self.api_address, proxy_port)

    def close(self):
        for reserved in self._reserved:
            reserved.close()


class Internet:
    """A switch that joins the API, the SSH proxy, the laptop and every instance's router."""

    api_address = API_ADDRESS

    def __init__(self):
        self._host_numbers = itertools.count()
        self._proxy_ports = itertools.count(30000, 2)
        with contextlib.ExitStack() as cleanup:
            self.switch = cleanup.enter_context(contextlib.closing(Switch()))
            self._api, self._proxy, self.laptop = (
                self._join(cleanup, address)
                for address in (API_ADDRESS, PROXY_ADDRESS, LAPTOP_ADDRESS)
            )
            _enable_forwarding(self._proxy)
            self._proxy.firewall(PROXY_RULES)
            self._cleanup = cleanup.pop_all()

    def api_socket(self):
        return socket_in(self._api)

    def client_socket(self):
        return socket_in(self.laptop)

    def new_address(self):
        high, low = divmod(next(self._host_numbers), 250)
        return f"198.18.{high + 1}.{low + 1}"

    def place(self, ports):
        requested = {number for number, _ in ports}
        free = [port for port in PUBLIC_PORTS if port not in requested]
        # A generator of its own leaves a test's seeded sequence undisturbed.
        public = random.Random().sample(free, len(ports))
        mappings = [Mapping(*port, outside) for port, outside in zip(ports, public, strict=True)]
        return Placement(self.new_address(), mappings, PROXY_ADDRESS, next(self._proxy_ports))

    def add_proxy_route(self, port, address):
        self._proxy.run(f"nft add element ip proxy routes {{ {port} : {address} }}")

    def remove_proxy_route(self, port):
        self._proxy.run(f"nft delete element ip proxy routes {{ {port} }}")

    def close(self):
        self._cleanup.close()

    def _join(self, cleanup, address):
        namespace = cleanup.enter_context(contextlib.closing(Namespace()))
        self.switch.plug(namespace, f"{address}/16")
        return namespace


class Router(Switch):
    """One host's NAT: eth0 faces the internet, and bridge0 the container.

    Use configure() and not firewall(), which would take the port forwarding with it.
    """

    def __init__(self, internet, placement, proxy_port, container):
        super().__init__()
        self._internet = internet
        self._mappings = placement.mappings
        self._proxy_port = proxy_port
        self._state = {"direct": True, "proxy": True, "online": True, "blocked": ()}
        internet.switch.plug(self, f"{placement.address}/16")
        self.plug(container, f"{CONTAINER_ADDRESS}/16")
        self.run(f"ip address add {GATEWAY_ADDRESS}/16 dev bridge0")
        container.run(f"ip route add default via {GATEWAY_ADDRESS}")
        _enable_forwarding(self)
        internet.add_proxy_route(proxy_port, placement.address)

    def configure(self, **changes):
        """Silently drop traffic, that of open connections too, or let it pass again.

        direct, proxy: whether the mapped ports and the SSH proxy lead in.
        online: whether anything passes. blocked: addresses cut off in both directions.
        """
        if unknown := changes.keys() - self._state.keys():
            raise TypeError(f"not a router setting: {sorted(unknown)}")
        self._state.update(changes)
        rules = ROUTER_RULES.format(
            forwards="\n".join(self._forwards()), drops="\n".join(self._drops())
        )
        self.firewall(rules)

    def remap(self, mappings):
        self._mappings = mappings
        self.configure()

    def close(self):
        self._internet.remove_proxy_route(self._proxy_port)
        super().close()

    def _forwards(self):
        # The real proxy is a reverse tunnel; a forward that only the proxy may use acts alike.
        yield (
            f"ip saddr {PROXY_ADDRESS} tcp dport {self._proxy_port} dnat to {CONTAINER_ADDRESS}:22"
        )
        for port in self._mappings:
            yield (
                f'iifname "eth0" {port.protocol} dport {port.public} '
                f"dnat to {CONTAINER_ADDRESS}:{port.inside}"
            )

    def _drops(self):
        if not self._state["online"]:
            yield "drop"
        if not self._state["direct"]:
            yield f"ct status dnat ct original ip saddr != {PROXY_ADDRESS} drop"
        if not self._state["proxy"]:
            yield f"ct original ip saddr {PROXY_ADDRESS} drop"
        for address in self._state["blocked"]:
            yield f"ip saddr {address} drop"
            yield f"ip daddr {address} drop"
