"""Running --low-traffic jobs with no coordinator, and reading what their ranks show."""

import json
import re
import textwrap

from support import REPOSITORY, pytorch_python, transformers_folder
from support.middlebox import free_ports

WORKERS = REPOSITORY / "tests/workers"


def python_env():
    return {"PYTHON_EXEC": str(pytorch_python()), "OMP_NUM_THREADS": "1"}


def framework_env():
    return {**python_env(), "PYTHONPATH": transformers_folder(), "HF_HUB_OFFLINE": "1"}


def write_pushes(dtrain, loop):
    dtrain.write("train.py", (WORKERS / "pushes.py").read_text() + textwrap.dedent(loop))


def start(nodes, *arguments, workers=(1, 1), env=None):
    nodes.ports, nodes.boxes = free_ports(len(workers)), []
    return [
        nodes.start(
            rank, "--nproc-per-node", count, "--low-traffic", *arguments, **(env or python_env())
        )
        for rank, count in enumerate(workers)
    ]


def run(nodes, *arguments, code=0, **named):
    """Returns all that the nodes said."""
    return "".join([agent.finish(code) for agent in start(nodes, *arguments, **named)])


def shown(said, label):
    """By rank."""
    found = [json.loads(line) for line in re.findall(r"shown (\{.*?\})", said)]
    return sorted((each for each in found if each["label"] == label), key=lambda each: each["rank"])


def are_equal(shows, ranks):
    return len(shows) == ranks and len({each["hash"] for each in shows}) == 1


def rounds_in(said):
    return int(re.findall(r"low traffic: up to round (\d+)", said)[-1])
