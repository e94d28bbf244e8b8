"""The body of a create call, checked."""

import re
from dataclasses import dataclass, field

from doubles.vast.wire import Refusal, invalid, number

PORT_KEY = re.compile(r"-p (?:\d+:)?(\d+)(?:/(tcp|udp))?")
RUNTYPE_WORD = re.compile(r"args|(ssh|jupyter)(_proxy|_direct?)?")
MOST_PORTS = 64
SMALLEST_DISK = 8.0


@dataclass
class Rental:
    image: str
    disk: float = SMALLEST_DISK
    bid: float | None = None  # None rents on demand.
    label: str | None = None
    runtype: str = "ssh"
    env: dict = field(default_factory=dict)
    onstart: str | None = None
    cancel_unavail: bool = True
    start: bool = True

    @property
    def ports(self):
        """The (number, protocol) pairs to map."""
        ports = [(22, "tcp")] if "_direc" in self.runtype else []
        for match in filter(None, map(PORT_KEY.fullmatch, self.env)):
            ports.append((int(match[1]), match[2] or "tcp"))
        return list(dict.fromkeys(ports))

    @property
    def variables(self):
        return {name: str(value) for name, value in self.env.items() if not name.startswith("-")}


def parse(body, onstart_limit):
    given = {name: value for name, value in body.items() if value is not None}
    kinds = {"image": str, "label": str, "onstart": str, "runtype": str, "env": dict}
    for name, kind in {**kinds, "cancel_unavail": bool}.items():
        if name in given and not isinstance(given[name], kind):
            raise invalid(f"{name} has the wrong type")
    if not given.get("image"):
        raise invalid("image is required")
    for name, limit in (("image", 1024), ("label", 256), ("onstart", onstart_limit)):
        if len(given.get(name, "").encode()) > limit:
            raise invalid(f"error 400/3471: invalid_args: {name} is longer than {limit}")
    bid = number(given["price"], "price") if "price" in given else None
    if bid is not None and not 0.001 <= bid <= 128:
        raise Refusal(400, "invalid_price", "price must be between 0.001 and 128")
    rental = Rental(
        **{name: given[name] for name in kinds if name in given},
        disk=max(number(given.get("disk", SMALLEST_DISK), "disk"), SMALLEST_DISK),
        bid=bid,
        cancel_unavail=given.get("cancel_unavail", bid is None),
        start=given.get("target_state") != "stopped",
    )
    if not all(map(RUNTYPE_WORD.fullmatch, rental.runtype.split(" "))):
        raise invalid(f"unknown runtype {rental.runtype!r}")
    if sum(len(name) + len(str(value)) for name, value in rental.env.items()) > 32768:
        raise invalid("env is longer than 32768")
    if len(rental.ports) > MOST_PORTS:
        raise invalid(f"at most {MOST_PORTS} ports can be mapped")
    if any(port == 0 or 65535 < port < 70000 for port, _ in rental.ports):
        raise invalid("a port is out of range")
    return rental
