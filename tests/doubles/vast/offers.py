"""Machines for rent: what each advertises, how its host really behaves, and search."""

import dataclasses
import re
import time

from doubles.vast import query
from doubles.vast.wire import invalid, number

HOURS_A_MONTH = 720

ADVERTISED = {
    "cluster_id": None,
    "resource_type": "gpu",
    "gpu_name": "RTX 4090",
    "num_gpus": 1,
    "gpu_ram": 24564,
    "gpu_frac": 0.25,
    "gpu_arch": "nvidia",
    "gpu_lanes": 16,
    "gpu_display_active": False,
    "compute_cap": 890,
    "cuda_max_good": 12.8,
    "driver_version": "570.86.16",
    "pci_gen": 4.0,
    "pcie_bw": 24.1,
    "total_flops": 81.4,
    "dlperf": 96.2,
    "cpu_arch": "amd64",
    "cpu_cores": 64,
    "cpu_cores_effective": 16.0,
    "cpu_ram": 64380,
    "has_avx": 1,
    "disk_space": 412.5,
    "disk_bw": 2900.0,
    "direct_port_count": 49,
    "static_ip": True,
    "hostname": None,
    "geolocation": "Texas, US",
    "inet_up": 712.4,
    "inet_down": 884.1,
    "inet_up_cost": 0.004,
    "inet_down_cost": 0.003,
    "dph_base": 0.32,  # The on-demand price; a bid search quotes min_bid in its place.
    "storage_cost": 0.18,
    "reliability": 0.9931,
    "verification": "verified",
    "rentable": True,
    "rented": False,
    "external": None,
    "vms_enabled": False,
    "duration": 1814400.0,
    "score": 281.7,
}


@dataclasses.dataclass(slots=True)
class Behaviour:
    """What a renter cannot tell from the offer."""

    gone: bool = False  # Still found by search, but create says no_such_ask.
    unavailable: bool = False  # The GPU is taken, so nothing can start now.
    actual_min_bid: float | None = None  # The floor has moved since the search.
    granted_disk: float | None = None
    boot_delay: float = 0  # Seconds of image pull, on the first boot.
    held: bool = False  # Loading until release().
    loading_status: str | None = "loading"  # or None or "created"
    loading_message: str | None = "a1b2c3d4e5f6: Downloading"
    fatal_message: str | None = None  # It never starts. With "", it does not say why.
    missing_image_message: str = (
        "Error response from daemon: manifest for {image} not found: manifest unknown"
    )
    # The intended status after either: "running" or "stopped". "cur_state" stops that field alone.
    after_failure: str = "running"
    outbid_while_loading: bool = False
    sshd_delay: float = 0  # Seconds of "running" before sshd and the port map appear.
    dead_direct: bool = False  # Every mapped port times out.
    dead_proxy: bool = False
    no_instance_key: bool = False  # CONTAINER_API_KEY is unset.
    gpus: list | None = None  # For nvidia_smi.install(), in place of the advertised ones.
    country_code: str | None = None  # For search, where geolocation does not end in one.
    real_disk_mib: int | None = None  # A disk that can fill up. It needs mounts.private().
    image_programs: dict | None = None  # The text of executable files, by their path.
    login_variables: dict | None = None  # For /etc/environment.


class Offer:
    def __init__(self, offer_id, address, overrides):
        hidden = {field.name for field in dataclasses.fields(Behaviour)}
        self.behaviour = Behaviour(**{k: v for k, v in overrides.items() if k in hidden})
        advertised = {k: v for k, v in overrides.items() if k not in hidden}
        given = {**ADVERTISED, **advertised}
        if given["resource_type"] == "disk":
            given["num_gpus"] = 0
        self.id = given.get("id", offer_id)
        derived = {
            "id": self.id,
            "ask_contract_id": self.id,
            "machine_id": 20000 + self.id % 10000,
            "host_id": 90000 + self.id % 10000,
            "public_ipaddr": address,
            "gpu_total_ram": (given["gpu_ram"] or 0) * (given["num_gpus"] or 0),
            "min_bid": given["dph_base"] and given["dph_base"] / 2,
            "end_date": given["duration"] and time.time() + given["duration"],
            "reliability2": given["reliability"],
        }
        if unknown := advertised.keys() - ADVERTISED.keys() - derived.keys():
            raise TypeError(f"not an offer field or host behaviour: {sorted(unknown)}")
        self.fields = {**derived, **given}

    @property
    def floor(self):
        return self.behaviour.actual_min_bid or self.fields["min_bid"] or 0

    def disk_rate(self, gigabytes):
        return gigabytes * (self.fields["storage_cost"] or 0) / HOURS_A_MONTH

    def quote(self, is_bid, gigabytes):
        base = self.fields["min_bid" if is_bid else "dph_base"]
        total = None if base is None else base + self.disk_rate(gigabytes)
        row = {
            **self.fields,
            "is_bid": is_bid,
            "dph_base": base,
            "storage_total_cost": self.disk_rate(gigabytes),
            "dph_total": total,
        }
        for ratio, amount in (("dlperf", "dlperf"), ("flops", "total_flops")):
            row[f"{ratio}_per_dphtotal"] = row[amount] / total if row[amount] and total else None
        return row

    def as_filtered(self, row):
        """Some columns are filtered in another form than they are returned in."""
        country = (row["geolocation"] or "").rpartition(",")[2].strip() or None
        driver = re.findall(r"\d+", row["driver_version"] or "")
        return {
            **row,
            "id": None,  # A filter on it finds nothing; ask_contract_id does.
            "verified": row["verification"] == "verified",
            "external": bool(row["external"]),
            "geolocation": self.behaviour.country_code or country,
            "driver_version": int("".join(part.zfill(3) for part in [*driver, "0", "0", "0"][:3])),
        }

    def gpus(self):
        """What nvidia-smi reports on this host."""
        if self.behaviour.gpus is not None:
            return self.behaviour.gpus
        name = self.fields["gpu_name"] or "Graphics Device"
        brand = "NVIDIA GeForce" if re.match(r"[RG]TX [1-5]0[5-9]0", name) else "NVIDIA"
        capability = self.fields["compute_cap"]
        readings = {
            "name": f"{brand} {name}",
            "memory.total": self.fields["gpu_ram"],
            "driver_version": self.fields["driver_version"],
            "compute_cap": capability and f"{capability / 100:.1f}",
            "pcie.link.width.current": self.fields["gpu_lanes"],
        }
        known = {field: value for field, value in readings.items() if value is not None}
        return [known] * (self.fields["num_gpus"] or 0)


def search(offers, body, cap, ignore_filters):
    if not isinstance(body, dict):
        raise invalid("the query must be an object")
    filters = dict(body)
    kind = filters.pop("type", "on-demand")
    gigabytes = number(filters.pop("allocated_storage", 8), "allocated_storage")
    limit = min(int(number(filters.pop("limit", 64), "limit")), cap)
    order = filters.pop("order", [["score", "desc"]])
    filters.pop("disable_bundling", None)
    if kind not in ("on-demand", "ondemand", "bid", "reserved"):
        raise invalid(f"unknown type {kind!r}")
    if not isinstance(order, list) or any(not isinstance(p, list) or len(p) != 2 for p in order):
        raise invalid("order must be a list of [field, direction]")
    query.check_filters(filters)
    rows = []
    for offer in offers:
        row = offer.quote(kind == "bid", gigabytes)
        if ignore_filters or query.matches(offer.as_filtered(row), filters):
            rows.append(row)
    return query.ordered(rows, order)[:limit]
