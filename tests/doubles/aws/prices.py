"""Made-up prices, in the shapes that AWS gives them. Other types have none."""

import json

from doubles.web import Reply

ON_DEMAND = {
    "g4dn.xlarge": 0.5,
    "g4dn.12xlarge": 4.0,
    "g4ad.xlarge": 0.3,
    "g5g.xlarge": 0.4,
    "g5.xlarge": 1.0,
    "g6.xlarge": 0.8,
    "p4d.24xlarge": 22.0,
    "p6-b300.48xlarge": 140.0,
    "m5.large": 0.1,
    "t3.nano": 0.0052,
}
SPOT_SHARE = {"a": 0.40, "b": 0.42, "c": 0.44}
DISK_A_GB_MONTH = 0.073
DISK_A_GIBPS_MONTH = 0.0365 * 1024
DISK_AN_IOPS_MONTH = 0.00365
LINUX = {
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}
# What the list also holds for each type, at other prices.
VARIANTS = [
    {"operatingSystem": "Windows"},
    {"tenancy": "Dedicated"},
    {"preInstalledSw": "SQL Std"},
    {"capacitystatus": "UnusedCapacityReservation"},
    {"marketoption": "CapacityBlock"},
]
PAGE = 4


def spot_history(call):
    """A price that has just changed comes with the one before it."""
    rows = [
        f"<item><instanceType>{kind}</instanceType><spotPrice>{price:.6f}</spotPrice>"
        f"<timestamp>2030-01-0{day}T00:00:00.000Z</timestamp>"
        f"<availabilityZone>{call.region}{zone}</availabilityZone></item>"
        for kind in call.values("InstanceType.")
        if kind in ON_DEMAND
        for zone, share in SPOT_SHARE.items()
        for day, price in ((1, 9), (2, ON_DEMAND[kind] * share))
    ]
    body = f"<spotPriceHistorySet>{''.join(rows)}</spotPriceHistorySet><nextToken/>"
    return Reply(200, f"<{call.action}Response>{body}</{call.action}Response>".encode())


def catalogue():
    yield {"productFamily": "Storage", "volumeApiName": "io2"}, 9
    yield {"productFamily": "Storage", "volumeApiName": "gp3"}, DISK_A_GB_MONTH
    yield {"productFamily": "Provisioned Throughput", "volumeApiName": "gp3"}, DISK_A_GIBPS_MONTH
    yield {"productFamily": "System Operation", "volumeApiName": "gp3"}, DISK_AN_IOPS_MONTH
    for kind, price in ON_DEMAND.items():
        family = "GPU instance" if kind[0] in "gp" else "General purpose"
        plain = {**LINUX, "instanceType": kind, "instanceFamily": family}
        yield from (({**plain, **variant}, 9) for variant in VARIANTS)
        yield plain, price


def terms(attributes, price):
    rate = {"pricePerUnit": {"USD": f"{price:.10f}"}}
    if attributes.get("productFamily") == "Provisioned Throughput":
        rate["unit"] = "GiBps-mo"
    return {"OnDemand": {"A.B": {"priceDimensions": {"A.B.C": rate}}}}


def products(call):
    wanted = {term["Field"]: term["Value"] for term in call.fields["Filters"]}
    assert wanted.pop("regionCode") and call.region == "us-east-1"
    found = [
        {"product": {"attributes": attributes}, "terms": terms(attributes, price)}
        for attributes, price in catalogue()
        if wanted.items() <= attributes.items()
    ]
    end = int(call.fields.get("NextToken", 0)) + PAGE
    more = {"NextToken": str(end)} if end < len(found) else {}
    return Reply(200, {"PriceList": list(map(json.dumps, found[end - PAGE : end])), **more})
