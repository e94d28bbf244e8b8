"""What --low-traffic gains and what it costs. Arguments name parts, as `race` or `loss:lora`."""

import subprocess
import sys

from bench import long_link
from bench.figures import describe_machine
from bench.low_traffic import loss, pace, race
from support import REPOSITORY


def fill_a_long_link():
    released = subprocess.check_output([REPOSITORY / "scripts/find-released"], text=True)
    long_link.main(f"{released.strip()}/dtrain-agent")


PARTS = {"pace": pace.main, "loss": loss.main, "race": race.main, "link": fill_a_long_link}

print(f"On {describe_machine()}")
for name in sys.argv[1:] or PARTS:
    part, _, only = name.partition(":")
    PARTS[part](*filter(None, [only]))
