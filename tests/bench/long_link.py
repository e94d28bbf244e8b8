"""How much of a long, fast link Gloo fills through the encrypted mesh.

usage: python3 -m bench.long_link [ANOTHER_AGENT]
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from real.long_link import LongLinks
from support import AGENT, REPOSITORY, pytorch_python
from support.far_nodes import FarNodes

MEGABITS = 1000
ROUND_TRIP_MS = 80
WORKER = REPOSITORY / "tests/workers/large_messages.py"


def measure(agent):
    """For each kind of traffic, the Mbit/s of its rounds."""
    with (
        tempfile.TemporaryDirectory() as folder,
        LongLinks(2, MEGABITS, ROUND_TRIP_MS) as net,
        FarNodes(net, Path(folder), agent) as nodes,
    ):
        nodes.env.update(PYTHON_EXEC=str(pytorch_python()), OMP_NUM_THREADS="1")
        nodes.start("--mesh", "on", WORKER)
        nodes.finish(patience=900)
        return json.loads((Path(folder) / "rates.json").read_text())


def main(other_agent=None):
    print(f"\n{MEGABITS} Mbit/s and {ROUND_TRIP_MS} ms, encrypted mesh: Mbit/s of tensors each way")
    print("Medians and ranges. Packet headers take 4.4% of the link.")
    for name, agent in {"this build": AGENT, "the other": other_agent}.items():
        for kind, rates in measure(agent).items() if agent else ():
            median = statistics.median(rates)
            spread = f"({min(rates):.0f}-{max(rates):.0f} in {len(rates)})"
            print(f"{name:11} {kind:30} {median:4.0f} {spread:15} {median / MEGABITS:6.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
