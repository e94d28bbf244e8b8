"""What each request may hold. Anything else is refused, as RunPod refuses it.

A rule is a type, a set of values, a regular expression, a range, a list of one rule, or a dict of
rules by name. A name that ends in "!" is required, and "*" stands for any name.
"""

import re

from doubles.runpod.wire import Refusal

POSITIVE = range(1, 2**31)
TEXT = re.compile(r".+", re.S)
NUMBER = re.compile(r"[1-9]\d*")
CONTAINER = {
    "args": str,
    "disk": POSITIVE,
    "env": {"*": str},
    "ports": [re.compile(r"\d+/(tcp|http)")],
    "registry": str,
}
PAGING = {"limit": NUMBER, "cursor": TEXT}

BODIES = {
    "create": {
        **CONTAINER,
        "name!": TEXT,
        "image!": TEXT,
        "cloud": {"SECURE", "COMMUNITY"},
        "dataCenterIds": [str],
        "gpu!": {"id!": str, "count": POSITIVE, "minCudaVersion": re.compile(r"\d+\.\d+")},
        "mounts": {"persistent": {"size!": range(10, 2**31), "path!": str}},
        "startSsh": bool,
    },
    "edit": {"name": TEXT},
    "action": {"action!": {"start", "stop", "restart", "terminate"}},
    "create_template": {**CONTAINER, "name!": TEXT, "image!": TEXT},
}
QUERIES = {
    "catalogue": {
        "include": {"AVAILABILITY"},
        "product": {"POD"},
        "cloud": {"SECURE", "COMMUNITY"},
        "count": NUMBER,
        "minCudaVersion": re.compile(r"\d+(\.\d+)?"),
    },
    "list": PAGING,
    "list_templates": PAGING,
    "logs": {"source": {"system", "container"}, "tail": re.compile(r"\d+")},
}


def check(request):
    found = [*violations(QUERIES.get(request.endpoint, {}), request.query, "query")]
    if request.endpoint in BODIES:
        found += violations(BODIES[request.endpoint], request.body, "body")
    if found:
        raise Refusal(422, "The request does not match the contract.", found)


def violations(rule, value, where):
    if isinstance(rule, dict) and isinstance(value, dict):
        yield from _violations_in_object(rule, value, where)
    elif isinstance(rule, list) and isinstance(value, list):
        for item in value:
            yield from violations(rule[0], item, f"{where}[]")
    elif not _fits(rule, value):
        yield f"{where} cannot be {value!r}"


def _violations_in_object(rules, value, where):
    for name in rules:
        if name.endswith("!") and name[:-1] not in value:
            yield f"{where}.{name[:-1]} is missing"
    for name, member in value.items():
        rule = rules.get(name, rules.get(f"{name}!", rules.get("*")))
        if rule is None:
            yield f"{where}.{name} is not a known field"
        else:
            yield from violations(rule, member, f"{where}.{name}")


def _fits(rule, value):
    if isinstance(rule, range):
        return type(value) is int and value in rule
    if isinstance(rule, re.Pattern):
        return isinstance(value, str) and rule.fullmatch(value)
    if isinstance(rule, set):
        return isinstance(value, str) and value in rule
    return type(value) is rule
