"""What the account is being charged for."""

import threading
import time
from typing import NamedTuple


class Charge(NamedTuple):
    """Rates are in dollars an hour."""

    instance_id: int
    label: str | None
    gpu: float
    disk: float


class Ledger:
    def __init__(self):
        self._lock = threading.Lock()
        self._charges = {}
        self._dollars = {}  # by (instance id, "gpu" or "disk")
        self._settled_at = time.monotonic()

    def open(self):
        """A Charge for each instance that exists: GPU and disk while it runs, else disk alone."""
        with self._lock:
            return list(self._charges.values())

    def accrued(self, instance_id=None, kind=None):
        """Dollars so far: in all, or of one instance, or of one kind ("gpu" or "disk")."""
        with self._lock:
            self._settle()
            return sum(
                dollars
                for (its_id, its_kind), dollars in self._dollars.items()
                if instance_id in (None, its_id) and kind in (None, its_kind)
            )

    def advance(self, hours):
        """Bill the open charges as if this much time had passed."""
        with self._lock:
            self._settle(hours)

    def record(self, charge):
        with self._lock:
            self._settle()
            self._charges[charge.instance_id] = charge

    def close(self, instance_id):
        with self._lock:
            self._settle()
            del self._charges[instance_id]

    def _settle(self, extra_hours=0):
        now = time.monotonic()
        hours = (now - self._settled_at) / 3600 + extra_hours
        self._settled_at = now
        for charge in self._charges.values():
            for kind, rate in (("gpu", charge.gpu), ("disk", charge.disk)):
                account = (charge.instance_id, kind)
                self._dollars[account] = self._dollars.get(account, 0) + rate * hours
